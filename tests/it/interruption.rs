//! `release` interrupts nothing healthy without a yes, and forces no lock beside a writer.

use std::fs::{self, File};
use std::io::Write;

use serde_json::json;
use tuslock::engine::release::{Confirmation, Release, ReleaseOutcome};
use tuslock::lock::{Artifact, Kind, UploadId};

use crate::support::client::Patch;
use crate::support::peer::{Launch, Peer};
use crate::support::proxy::{Fault, Request};
use crate::support::{
    Backend, Planted, Ran, Running, Site, Wrapped, eventually, id, now, secs, shell,
};

with_each_peer!(a_moving_upload_is_left_without_a_yes);
on_backends!([lease, minio]: the_signal_is_withdrawn_when_bytes_arrive);
on_backends!([minio]: an_upload_is_read_at_most_once_a_second);

fn outcome(ran: &Ran) -> String {
    ran.record("release")["outcome"].as_str().unwrap().into()
}

/// An upload whose holder ignores stop signals, and has brought no bytes for `idle_secs`.
async fn plant_held(site: &Site, n: usize, idle_secs: u64) -> UploadId {
    let name = id(n).to_string();
    let id = Planted { idle: secs(idle_secs), ..Planted::abandoned(&name) }.plant(site).await;
    site.plant_lease(&id, "deaf", now() + secs(85)).await;
    id
}

fn flags_to_see_uploads(site: &Site) -> String {
    let prefix = site.address.split('/').nth(3).filter(|_| site.endpoint.is_some());
    prefix.map(|prefix| format!("--metadata-prefix {prefix}/metadata")).unwrap_or_default()
}

async fn add_bytes(site: &Site, id: &UploadId) {
    if site.endpoint.is_some() {
        site.raw.put(&site.info_name(id), json!({"offset": 500, "length": 1000}).to_string()).await;
        return;
    }
    File::options().append(true).open(site.data_path(id)).unwrap().write_all(b"more").unwrap();
}

async fn start_and_await_the_signal(site: &Site, id: &UploadId, flags: &str) -> Running {
    let release = site.tuslock(&format!("release {id} --json {flags}")).start();
    eventually("the signal", async || site.has(&format!("{id}.stop")).await).await;
    release
}

async fn a_moving_upload_is_left_without_a_yes(peer: Peer, site: &Site) {
    let moving = Patch::begin(&peer, site).await.keep_moving();
    for flags in ["", "--dry-run", "--no-wait", "--force", "--disconnect"] {
        let ran = site.run(&format!("release {} --json {flags}", moving.id)).await.exits(4);
        assert_eq!(outcome(&ran.on_stderr("is moving").on_stderr("--yes")), "not-confirmed");
        assert!(!site.has(&format!("{}.stop", moving.id)).await);
    }
    assert_eq!(moving.finish().await, Some(204));
}

#[tokio::test]
async fn the_stalled_uploads_of_a_run_go_on_and_one_hint_covers_the_rest() {
    let site = Site::new(Backend::Lease).await;
    let stalled = plant_held(&site, 1, 600).await;
    let moving = [plant_held(&site, 2, 0).await, plant_held(&site, 3, 0).await];
    let complete = Planted::complete("done").plant(&site).await;
    site.plant_lease(&complete, "deaf", now() + secs(85)).await;
    let log = site.scratch("audit.log");

    let ids = format!("{stalled} {} {} {complete}", moving[0], moving[1]);
    let ran = site.run(&format!("release {ids} --no-wait --audit-log {}", log.display())).await;
    let ran = ran.exits(4).on_stdout("4 uploads: 3 not-confirmed, 1 signalled");
    let signals = async || site.run("ls --json --kind stop").await.column("id");
    assert_eq!(signals().await, [stalled.as_str()]);
    assert_eq!(fs::read_to_string(log).unwrap().lines().count(), 2, "only the signal is a change");

    let [hint] = ran.stderr.lines().filter(|it| it.starts_with("hint: ")).collect::<Vec<_>>()[..]
    else {
        panic!("{ran:#?}")
    };
    shell(&hint[hint.find("tuslock release").unwrap()..]).run().await.exits(0);
    assert_eq!(signals().await.len(), 4);
}

#[tokio::test]
async fn the_library_refuses_by_default() {
    let site = Site::new(Backend::Lease).await;
    let store = site.open().await;
    let moving = plant_held(&site, 1, 0).await;
    let stalled = plant_held(&site, 2, 600).await;
    let run = async |release: &Release, id| {
        let plan = release.plan(&store, id).await.unwrap();
        release.run(&store, plan, |_| {}).await.unwrap()
    };

    let mut release = Release::default();
    release.wait = None;
    assert!(run(&release, &moving).await.lacks_confirmation());
    release.force = true;
    assert!(run(&release, &stalled).await.lacks_confirmation());
    assert_eq!(site.names().await.len(), 2);

    release.force = false;
    release.confirmation = Confirmation::OfThePlan;
    assert!(matches!(run(&release, &moving).await, ReleaseOutcome::Signalled));
}

async fn the_signal_is_withdrawn_when_bytes_arrive(backend: Backend) {
    let site = Site::new(backend).await;
    let id = plant_held(&site, 1, 600).await;
    let flags = flags_to_see_uploads(&site);
    // A bucket dates the upload by itself, and it counts as moving until that time is old enough.
    let dry_run = format!("release {id} --dry-run {flags}");
    eventually("no sign of movement", async || site.run(&dry_run).await.code == Some(0)).await;
    let release = start_and_await_the_signal(&site, &id, &flags).await;
    add_bytes(&site, &id).await;
    assert_eq!(outcome(&release.finish().await.exits(4)), "not-confirmed");
    assert_eq!(site.names().await, [format!("{id}.lock")]);
}

async fn an_upload_is_read_at_most_once_a_second(backend: Backend) {
    let site = Site::new(backend).await;
    let id = plant_held(&site, 1, 600).await;
    let proxy = site.proxy(|_: &Request| Fault::None).await;
    let release = format!("release {id} --yes --force --wait 3s {}", flags_to_see_uploads(&site));
    site.tuslock_at(proxy.url(), &release).run().await.exits(0);
    // To find the upload and to plan take a read each.
    let reads = proxy.count(|request| request.is("GET", ".info"));
    assert!((3..=7).contains(&reads), "{reads}");
}

#[tokio::test]
async fn a_yes_in_advance_covers_an_upload_that_begins_to_move_but_not_its_disconnect() {
    let site = Site::new(Backend::Lease).await;
    for (n, flags, code, expected) in [
        (1, "--yes --wait 3s", 3, "timed-out"),
        (2, "--yes --wait 3s --force", 3, "still-writing"),
        (3, "--yes --wait 60s --disconnect", 4, "not-confirmed"),
    ] {
        let id = plant_held(&site, n, 600).await;
        let release = start_and_await_the_signal(&site, &id, flags).await;
        add_bytes(&site, &id).await;
        assert_eq!(outcome(&release.finish().await.exits(code)), expected);
    }
    assert_eq!(site.names().await, [1, 2, 3].map(|n| format!("{}.lock", id(n))));
}

#[tokio::test]
async fn a_holder_that_takes_the_signal_and_stores_its_last_bytes_is_released() {
    let site = Site::new(Backend::Lease).await;
    let id = plant_held(&site, 1, 600).await;
    let release = start_and_await_the_signal(&site, &id, "").await;
    fs::remove_file(site.path(format!("locks/{id}.stop"))).unwrap();
    add_bytes(&site, &id).await;
    // The holder takes longer than one that has not taken the signal would be given.
    tokio::time::sleep(secs(2)).await;
    fs::rename(site.path(format!("locks/{id}.lock")), site.scratch("gone")).unwrap();
    assert_eq!(outcome(&release.finish().await.exits(0)), "released");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a tus server: tests/run"]
async fn tusd_peer_runs_the_hooks_of_an_upload_that_completes_just_after_the_signal() {
    let site = Site::new(Backend::Tusd).await;
    let hooks = [
        ("pre-finish", "while [ -d ../hooks ] && [ ! -e ../go ]; do sleep 0.1; done"),
        ("post-finish", "touch ../finished"),
    ];
    // The test is about the time before tusd looks for the signal, so that time is made long.
    let flags = "-filelock-holder-poll-interval 1m";
    let peer = Launch { hooks: &hooks, flags, ..Launch::default() }.tusd(&site).await;
    let stalled = Patch::begin(&peer, &site).await;
    let id = stalled.id.clone();
    site.backdate("locks", secs(60));

    let release = start_and_await_the_signal(&site, &id, "").await;
    let operator = async {
        assert_eq!(outcome(&release.finish().await.exits(4)), "not-confirmed");
        assert!(!site.has(&format!("{id}.stop")).await);
        fs::write(site.scratch("go"), "").unwrap();
    };
    assert_eq!(tokio::join!(stalled.finish(), operator).0, Some(204));
    eventually("post-finish", async || site.scratch("finished").exists()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a tus server: tests/run"]
async fn tusd_peer_keeps_its_lock_under_force_while_it_writes() {
    let site = Site::new(Backend::Tusd).await;
    let flags = "-filelock-holder-poll-interval 1m";
    let peer = Launch { flags, ..Launch::default() }.tusd(&site).await;
    let silent = Patch::begin(&peer, &site).await;
    let force = format!("release {} --force --yes --wait 0s", silent.id);

    site.run(&format!("{force} --dry-run")).await.on_stdout("Nothing would be forced");
    let ran = site.run(&format!("{force} --json")).await.exits(3).on_stderr("--disconnect");
    assert_eq!(outcome(&ran), "still-writing");
    assert!(site.has(&format!("{}.lock", silent.id)).await);
    assert_eq!(silent.finish().await, Some(204));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a tus server: tests/run"]
async fn tusd_peer_keeps_a_hook_that_has_moved_or_shrunk_the_file() {
    for change in ["mv $data ../moved", "truncate -s 100 $data"] {
        let site = Site::new(Backend::Tusd).await;
        let pre_finish = format!(
            "data={}/$TUS_ID; {change}; touch ../began
             while [ -d ../hooks ] && [ ! -e ../go ]; do sleep 0.1; done",
            site.path("locks").display()
        );
        let hooks = [("pre-finish", pre_finish.as_str())];
        let peer = Launch { hooks: &hooks, ..Launch::default() }.tusd(&site).await;
        let id = peer.create().await;
        let operator = async {
            eventually("the hook", async || site.scratch("began").exists()).await;
            if site.data_path(&id).exists() {
                site.backdate(site.data_path(&id), secs(600));
            }
            site.run(&format!("release {id} --same-host")).await.fails(4, "post-finish never runs");
            site.run("release --stalled-for 1ms --same-host").await.on_stdout("No upload");
            assert_eq!(site.diagnosis(&format!("{id} --same-host")).await["next"], json!(null));
            fs::write(site.scratch("go"), "").unwrap();
        };
        assert_eq!(tokio::join!(peer.patch(&id, 0), operator).0, 204, "{change}");
    }
}

#[tokio::test]
async fn an_upload_whose_data_a_hook_has_put_elsewhere_is_seen_to_move() {
    let site = Site::new(Backend::Tusd).await;
    let elsewhere = site.scratch("elsewhere.bin");
    let info_path = site.path(format!("locks/{}.info", id(1)));
    let more = json!({"Storage": {"Type": "filestore", "Path": elsewhere, "InfoPath": info_path}});
    let id = Planted { more, ..Planted::abandoned(id(1).as_str()) }.plant(&site).await;
    fs::write(&elsewhere, "new bytes").unwrap();
    site.raw.put(&site.lock_name(&id), "4000000\n").await;
    site.run(&format!("release {id} --wait 0s --other-hosts")).await.fails(4, "is moving");
}

#[tokio::test]
async fn a_file_that_is_recorded_as_complete_needs_a_yes_however_small_it_is() {
    let site = Site::new(Backend::Lease).await;
    let id = Planted::complete("shrunk").plant(&site).await;
    File::options().write(true).open(site.data_path(&id)).unwrap().set_len(800).unwrap();
    site.backdate_upload(&id, secs(600));
    site.plant_lease(&id, "deaf", now() + secs(85)).await;
    site.run("release shrunk --wait 0s").await.fails(4, "is complete");
}

#[tokio::test]
async fn a_writer_that_comes_during_the_wait_keeps_a_servers_lock_but_no_hold() {
    let site = Site::new(Backend::Lease).await;
    let id = plant_held(&site, 1, 600).await;
    let release = start_and_await_the_signal(&site, &id, "--force --yes --wait 3s").await;
    let _writer = File::options().write(true).open(site.data_path(&id)).unwrap();
    assert_eq!(outcome(&release.finish().await.exits(3)), "still-writing");
    assert_eq!(site.names().await, [format!("{id}.lock")]);

    let held = Planted::abandoned("held").plant(&site).await;
    site.run("hold held --detach --ttl 1h --mechanism lease").await.exits(0);
    let repair = File::options().write(true).open(site.data_path(&held)).unwrap();
    let release = site.tuslock("release held --force --yes --json").start();
    eventually("the end of the hold", async || !site.has("held.lock").await).await;
    drop(repair);
    assert_eq!(outcome(&release.finish().await.exits(0)), "forced");
}

#[tokio::test]
async fn the_signal_is_withdrawn_whatever_a_store_calls_it() {
    let renamed: fn(Artifact) -> _ = |mut artifact| {
        artifact.name = format!("{}:{}", artifact.kind.as_str(), id(1));
        Some(artifact)
    };
    let unlisted: fn(Artifact) -> _ = |artifact| (artifact.kind != Kind::Stop).then_some(artifact);
    for disguise in [renamed, unlisted] {
        let site = Site::new(Backend::Custom).await;
        let mut store = Wrapped::new(&site);
        store.disguise = disguise;
        let store = store.into_store();
        let _holder = store.try_acquire(&id(1)).await.unwrap().unwrap();
        let mut release = Release::default();
        release.wait = Some(secs(0));
        let plan = release.plan(&store, &id(1)).await.unwrap();
        let released = release.run(&store, plan, |_| {}).await.unwrap();
        assert!(matches!(released, ReleaseOutcome::TimedOut { is_consumed: false }));
        assert_eq!(site.names().await, [format!("{}.lock", id(1))]);
    }
}
