//! `tuslock hold` and `unhold`

mod barrier;
mod kernel_lock;
mod owners;
mod preempt;
mod safety;
mod supervisor;
mod tusd;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;

use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::Value;
use tuslock::engine::Locker;

use crate::support::proxy::Fault;
use crate::support::{Backend, Ran, Running, Site, Tuslock, eventually, id, in_time, secs};

const MODES: [&str; 3] = ["read", "option", "write"];

on_backends!([disk, minio, seaweedfs, ceph, azurite]:
    modes_share_as_the_table_says,
    racing_processes_never_form_a_forbidden_pair,
    opposite_orders_do_not_deadlock,
    an_option_upgrades_with_nobody_in_between,
    a_durable_hold_outlives_its_process,
    an_expired_hold_is_an_error_and_is_swept,
);
on_backends!([disk, fcntl, minio, garage, azurite]: nobody_is_interrupted_without_preempt);
on_backends!([disk, minio]: a_crashed_owner_blocks_only_for_its_own_lease);
on_backends!([minio]: failing_renewals_end_the_command_before_the_lease_does);
on_backends!([garage]: a_store_without_conditions_cannot_share);
on_backends!([azurite]: old_metadata_never_ends_a_servers_lease, a_short_lease_does_not_cut_a_long_one);

/// A `hold` whose command runs until it is told to end.
pub struct Holder {
    running: Running,
    /// The command's first line: by default the hold's id.
    pub hold: String,
}

impl Holder {
    pub async fn start(site: &Site, args: &str) -> Self {
        Self::try_start(site, args).await.unwrap()
    }

    /// Fails with how tuslock ended, if the command never ran.
    async fn try_start(site: &Site, args: &str) -> Result<Self, Ran> {
        Self::try_run(site.tuslock(&format!("hold {args} -- sh -c 'echo $TUSLOCK_HOLD; cat'")))
            .await
    }

    pub async fn run(command: Tuslock) -> Self {
        Self::try_run(command).await.unwrap()
    }

    pub async fn try_run(mut command: Tuslock) -> Result<Self, Ran> {
        command.0.stdin(Stdio::piped());
        let mut running = command.start();
        let hold = running.read_line().await;
        if hold.is_empty() { Err(running.finish().await) } else { Ok(Self { running, hold }) }
    }

    pub async fn end(self) -> Ran {
        self.running.finish().await
    }

    /// Waits for its end without causing it.
    pub async fn outlive(mut self) -> Ran {
        let _input = self.running.child.stdin.take();
        self.running.finish().await
    }
}

async fn owners(site: &Site) -> Vec<Value> {
    let locks = site.run("ls --json").await.exits(0).records("artifact");
    locks.iter().flat_map(|lock| lock["owners"].as_array().unwrap().clone()).collect()
}

pub async fn is_refused(site: &Site) -> bool {
    match Locker::new(site.open().await).try_lock(&id(1)).await.unwrap() {
        Ok(guard) => guard.release().await.unwrap().is_err(),
        Err(_) => true,
    }
}

async fn detach(site: &Site, args: &str) -> String {
    let ran = site.run(&format!("hold {args} --detach --mechanism lease")).await.exits(0);
    assert_eq!(ran.stdout.lines().count(), 1);
    assert_eq!(ran.stderr.contains("until a sweep"), site.backend == Backend::Azurite);
    ran.stdout.trim().into()
}

fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

async fn modes_share_as_the_table_says(backend: Backend) {
    let site = Site::new(backend).await;
    let mut table = Vec::new();
    for held in MODES {
        let holder = Holder::start(&site, &format!("{} --mode {held}", id(1))).await;
        assert!(is_refused(&site).await, "a server got past a {held} hold");
        for wanted in MODES {
            table.push(
                site.run(&format!("hold {} --mode {wanted} --wait 0s -- true", id(1)))
                    .await
                    .code
                    .unwrap(),
            );
        }
        assert_eq!(site.run("ls").await.stderr, "", "one hold is not a mixed store");
        holder.end().await.exits(0);
        site.assert_empty().await;
    }
    assert_eq!(table, [0, 0, 124, 0, 124, 124, 124, 124, 124]);
}

async fn racing_processes_never_form_a_forbidden_pair(backend: Backend) {
    let site = Site::new(backend).await;
    let log = site.scratch("log");
    let racers = ["read", "read", "option", "option", "write", "write"].map(async |mode| {
        let script = format!("echo +{mode} >>{0}; sleep 0.1; echo -{mode} >>{0}", log.display());
        for _ in 0..2 {
            site.run(&format!("hold {} --mode {mode} --wait 100s -- sh -c '{script}'", id(1)))
                .await
                .exits(0);
        }
    });
    join_all(racers).await;

    let (log, mut inside) = (fs::read_to_string(log).unwrap(), Vec::new());
    for (sign, mode) in log.lines().map(|line| line.split_at(1)) {
        if sign == "-" {
            inside.swap_remove(inside.iter().position(|other| *other == mode).unwrap());
            continue;
        }
        let shares = |other: &&str| {
            matches!((mode, *other), ("read", "read" | "option") | ("option", "read"))
        };
        assert!(inside.iter().all(shares), "{mode} beside {inside:?}");
        inside.push(mode);
    }
    assert_eq!(log.lines().count(), 24);
    site.assert_empty().await;
}

async fn opposite_orders_do_not_deadlock(backend: Backend) {
    let site = Site::new(backend).await;
    for _ in 0..3 {
        let hold = async |first, second| {
            site.run(&format!("hold {} {} -- sleep 0.05", id(first), id(second))).await.exits(0)
        };
        tokio::join!(hold(1, 2), hold(2, 1));
    }
    site.assert_empty().await;
}

async fn nobody_is_interrupted_without_preempt(backend: Backend) {
    let site = Site::new(backend).await;
    let server = site.lock(&id(2)).await;
    let before = site.names().await;
    let both = format!("hold {} {} --best-effort", id(1), id(2));
    site.run(&format!("{both} --wait 500ms -- echo ran")).await.fails(124, id(2).as_str());
    assert_eq!(site.names().await, before, "the first upload is given back");
    assert!(futures::poll!(Box::pin(server.stop_requested())).is_pending());

    let preempting = site.tuslock(&format!("{both} --preempt -- sh -c 'exit 7'")).start();
    in_time(server.stop_requested()).await;
    assert_eq!(server.release().await.unwrap(), Ok(()));
    preempting.finish().await.exits(7);
    site.assert_empty().await;
}

async fn an_option_upgrades_with_nobody_in_between(backend: Backend) {
    let site = Site::new(backend).await;
    let option = detach(&site, &format!("{} --mode option --ttl 10m", id(1))).await;
    let reader = Holder::start(&site, &format!("{} --mode read", id(1))).await;
    let upgrade = format!("hold --resume {option} --mode write");
    site.run(&format!("{upgrade} --wait 0s")).await.fails(3, "still held by");
    let modes =
        async || owners(&site).await.iter().map(|owner| owner["mode"].clone()).collect::<Vec<_>>();
    assert_eq!(modes().await, ["option", "read"]);

    let upgrading = site.tuslock(&upgrade).start();
    reader.end().await.exits(0);
    site.run(&format!("hold {} --wait 0s -- true", id(1))).await.exits(124);
    upgrading.finish().await.exits(0);
    assert_eq!(modes().await, ["write"]);
    site.run(&format!("unhold {option}")).await.exits(0);
    site.assert_empty().await;
}

async fn a_durable_hold_outlives_its_process(backend: Backend) {
    let site = Site::new(backend).await;
    let hold =
        detach(&site, &format!("{} {} --ttl 1h --reason 'scan für Viren'", id(1), id(2))).await;
    assert!(is_refused(&site).await);
    site.run("sweep --lock-age 0s").await.exits(0).on_stdout("Removed 0");
    site.run("ls").await.on_stdout(&hold).on_stdout("scan für Viren");
    site.run(&format!("show {}", id(1))).await.on_stdout(&format!("tuslock unhold {hold}"));
    site.run(&format!("release {}", id(1))).await.fails(3, "scan für Viren");

    let expiry = async || owners(&site).await[0]["expires_at"].as_str().unwrap().to_owned();
    let first = expiry().await;
    site.run(&format!("hold --resume {} --ttl 2h", hold.to_uppercase())).await.exits(0);
    let extended = expiry().await;
    assert!(extended > first);

    let attached = Holder::start(&site, &format!("--resume {hold}")).await;
    assert_eq!(attached.hold, hold);
    site.run(&format!("hold --resume {hold} -- true")).await.fails(3, "running under the hold");
    site.run(&format!("unhold {hold}")).await.fails(3, "running under the hold");
    attached.end().await.exits(0);
    assert_eq!(expiry().await, extended);

    site.run(&format!("unhold {hold}")).await.exits(0).on_stdout("on 2 uploads");
    site.assert_empty().await;
    site.run(&format!("unhold {hold}")).await.fails(2, "there is no hold");
}

async fn an_expired_hold_is_an_error_and_is_swept(backend: Backend) {
    let site = Site::new(backend).await;
    let hold = detach(&site, &format!("{} --ttl 3s", id(1))).await;
    eventually("the expiry", async || {
        site.run("ls --json --lock-age 0s").await.column("state") == ["stale"]
    })
    .await;
    site.run(&format!("hold --resume {hold} --ttl 1h")).await.fails(2, "expired");
    if backend == Backend::Azurite {
        assert!(is_refused(&site).await);
        site.run(&format!("release {}", id(1))).await.fails(3, &hold);
    }
    site.run("sweep --lock-age 0s").await.exits(0).on_stdout("Removed 1");
    site.assert_empty().await;
}

async fn old_metadata_never_ends_a_servers_lease(backend: Backend) {
    let site = Site::new(backend).await;
    let hold = detach(&site, &format!("{} --ttl 3s", id(1))).await;
    let crate::support::Raw::Azure(container, prefix) = &site.raw else { unreachable!() };
    let blob = container.blob_client(format!("{prefix}{}", site.lock_name(&id(1))));
    blob.break_lease().lease_break_period(secs(0)).await.unwrap();
    let server = site.lock(&id(1)).await;
    tokio::time::sleep(secs(6)).await;

    assert_eq!(site.run("sweep --json --lock-age 0s").await.record("summary")["held"], 1);
    site.run(&format!("unhold {hold}")).await.fails(2, "there is no hold");
    assert_eq!(server.release().await.unwrap(), Ok(()));
}

async fn a_short_lease_does_not_cut_a_long_one(backend: Backend) {
    let site = Site::new(backend).await;
    let long = Holder::start(&site, &format!("{} --mode read --lease 60s", id(1))).await;
    let proxy = site.proxy(|_| Fault::None).await;
    let short = format!("hold {} --mode read --lease 15s -- true", id(1));
    site.tuslock_at(proxy.url(), &short).run().await.exits(0);
    let lengths = |range: std::ops::RangeInclusive<u8>| {
        proxy.count(|it| {
            it.headers
                .get("x-ms-lease-duration")
                .is_some_and(|length| range.contains(&length.to_str().unwrap().parse().unwrap()))
        })
    };
    assert_eq!((lengths(0..=30), lengths(31..=60)), (0, 2));
    long.end().await.exits(0);
}

async fn a_crashed_owner_blocks_only_for_its_own_lease(backend: Backend) {
    let site = Site::new(backend).await;
    let reader = detach(&site, &format!("{} --mode read --ttl 1h", id(1))).await;
    let crashed = Holder::start(&site, &format!("{} --mode option --lease 3s", id(1))).await;
    crashed.running.signal(Signal::SIGKILL);
    site.run(&format!("hold {} --mode option --wait 25s -- true", id(1))).await.exits(0);
    assert_eq!(
        owners(&site).await.iter().map(|owner| &owner["hold"]).collect::<Vec<_>>(),
        [&reader]
    );
}

async fn failing_renewals_end_the_command_before_the_lease_does(backend: Backend) {
    let site = Site::new(backend).await;
    let outage = site.scratch("outage");
    let marker = outage.clone();
    let proxy =
        site.proxy(move |_| if marker.exists() { Fault::Silence } else { Fault::None }).await;
    let script =
        format!("hold {} --lease 9s --timeout 3s -- sh -c 'echo $$; exec sleep 600'", id(1));
    let holder = Holder::run(site.tuslock_at(proxy.url(), &script)).await;
    fs::write(outage, "").unwrap();
    eventually("the command's end", async || !is_alive(&holder.hold)).await;
    assert!(is_refused(&site).await, "the command outlived the lease");
    holder.outlive().await.exits(125).on_stderr("could not be renewed in time");
}

async fn a_store_without_conditions_cannot_share(backend: Backend) {
    let site = Site::new(backend).await;
    site.run(&format!("hold {} --mode read -- true", id(1)))
        .await
        .fails(4, "ignores conditional writes");
    site.assert_empty().await;
}

#[tokio::test]
async fn signals_are_passed_on_and_the_status_comes_back() {
    let site = Site::new(Backend::Disk).await;
    let script =
        r#"hold a -- sh -c 'trap "exit 42" TERM; echo ready; while :; do sleep 0.05; done'"#;
    let holder = Holder::run(site.tuslock(script)).await;
    holder.running.signal(Signal::SIGTERM);
    holder.outlive().await.exits(42);
    site.run("hold a -- sh -c 'kill -9 $$'").await.exits(137);
    site.run("hold a -- no-such-program").await.fails(127, "cannot run no-such-program");
    site.assert_empty().await;
}

#[tokio::test]
async fn a_command_upgrades_the_option_that_it_runs_under() {
    let site = Site::new(Backend::Disk).await;
    let holder = Holder::start(&site, "a --mode option").await;
    site.run(&format!("hold --resume {} --ttl 1h", holder.hold))
        .await
        .fails(3, "running under the hold");
    site.run(&format!("hold --resume {} --mode write", holder.hold)).await.exits(0);
    site.run("hold a --mode read --wait 0s -- true").await.exits(124);
    holder.end().await.exits(0);
    site.assert_empty().await;
}

#[tokio::test]
async fn what_a_mechanism_cannot_give_is_refused_with_the_reason() {
    let (disk, tusd) = (Site::new(Backend::Disk).await, Site::new(Backend::Tusd).await);
    for (site, flags, code, why) in [
        (&disk, "--detach --ttl 1h --mechanism fcntl", 4, "dies with its process"),
        (&disk, "--mode option --mechanism fcntl -- true", 4, "records no owners"),
        (&disk, "--ttl 1h -- true", 2, "--detach"),
        (&disk, "", 2, "nothing to hold"),
        (&tusd, "--other-hosts -- true", 4, "another host"),
        (&tusd, "--same-host --mode read -- true", 4, "records no owners"),
    ] {
        site.run(&format!("hold {} {flags}", id(1))).await.fails(code, why);
        site.assert_empty().await;
    }
    disk.run("hold a --detach").await.exits(2).on_stderr("--ttl");
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_what_we_create_is_the_servers_to_use() {
    let site = Site::new(Backend::Disk).await;
    std::os::unix::fs::chown(site.path("locks"), Some(1234), Some(5678)).unwrap();
    fs::set_permissions(site.path("locks"), Permissions::from_mode(0o750)).unwrap();
    let strict =
        site.tuslock("hold a -- sh -c 'echo held; cat'").under("sh -c 'umask 077; exec \"$@\"' sh");
    let holder = Holder::run(strict).await;
    for (name, mode) in [("a", 0o640), ("a.lock", 0o750), ("a.lock/lease.json", 0o640)] {
        let made = site.path("locks").join(name).metadata().unwrap();
        assert_eq!((made.uid(), made.gid(), made.mode() & 0o777), (1234, 5678, mode), "{name}");
    }
    holder.end().await.exits(0);
}

#[tokio::test]
async fn nohup_is_respected() {
    let site = Site::new(Backend::Disk).await;
    let holder = Holder::run(site.tuslock("hold a -- sh -c 'echo held; cat'").under("nohup")).await;
    holder.running.signal(Signal::SIGHUP);
    site.run("hold a --wait 300ms -- true").await.exits(124);
    holder.end().await.exits(0);
}

#[tokio::test]
async fn what_a_killed_hold_left_does_not_hide_a_servers_kernel_lock() {
    let site = Site::new(Backend::Fcntl).await;
    let killed = Holder::start(&site, &format!("{} --lease 1s", id(1))).await;
    killed.running.signal(Signal::SIGKILL);
    eventually("the expiry", async || site.run("ls --json").await.column("state") == ["free"; 2])
        .await;
    let server = site.lock(&id(1)).await;
    let releasing = site.tuslock(&format!("release {}", id(1))).start();
    in_time(server.stop_requested()).await;
    assert_eq!(server.release().await.unwrap(), Ok(()));
    releasing.finish().await.exits(0);
}

#[tokio::test]
async fn a_file_that_only_has_the_name_of_a_mutex_is_not_broken() {
    let site = Site::new(Backend::Lease).await;
    let name = format!("locks/{}.mutex", id(1));
    fs::write(site.path(&name), "notes").unwrap();
    site.backdate(&name, secs(600));
    site.run(&format!("hold {} --wait 0s -- true", id(1))).await.on_stderr("is not a mutex");
    assert_eq!(fs::read_to_string(site.path(&name)).unwrap(), "notes");
}
