//! `sweep` unattended: limits, signals, metrics, the audit log and the config file.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::proxy::Fault;
use crate::support::{Backend, Site, eventually, id, now, secs, tuslock};

on_backends!([lease, minio, azurite]: the_cap_is_exact, two_sweeps_at_once_remove_each_lock_once);
on_backends!([minio, azurite]: the_deadline_ends_a_run_on_a_store_that_hangs, flags_beat_the_environment_which_beats_the_file);
on_backends!([minio]: a_slow_removal_leaves_its_mutex);

const SWEEP: &str = "sweep --lock-age 0s";

async fn with_dead_locks(backend: Backend, count: usize) -> Site {
    let site = Site::new(backend).await;
    for n in 0..count {
        site.plant_dead_lock(&id(n)).await;
    }
    site
}

fn audit_lines(site: &Site) -> Vec<Value> {
    fs::read_to_string(site.scratch("audit"))
        .unwrap()
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

fn metric(text: &str, name: &str, label: &str) -> Option<f64> {
    let line = text
        .lines()
        .find(|line| line.starts_with(&format!("tuslock_{name}{{")) && line.contains(label))?;
    line.rsplit(' ').next()?.parse().ok()
}

#[tokio::test]
async fn quiet_prints_nothing_on_success() {
    let site = with_dead_locks(Backend::Lease, 2).await;
    let ran = site.run(&format!("{SWEEP} --quiet")).await.exits(0);
    assert_eq!(ran.stdout + &ran.stderr, "");
    site.assert_empty().await;
}

async fn the_cap_is_exact(backend: Backend) {
    let site = with_dead_locks(backend, 7).await;
    site.run(&format!("{SWEEP} --max-delete 4"))
        .await
        .exits(4)
        .on_stderr("stopped at --max-delete 4");
    assert_eq!(site.names().await.len(), 3);
    site.run(&format!("{SWEEP} --max-delete 3")).await.exits(0);
    site.assert_empty().await;
}

async fn two_sweeps_at_once_remove_each_lock_once(backend: Backend) {
    let site = with_dead_locks(backend, 60).await;
    let sweep = async || {
        site.run(&format!("{SWEEP} --json")).await.exits(0).record("summary")["removed"]
            .as_u64()
            .unwrap()
    };
    let (first, second) = tokio::join!(sweep(), sweep());
    assert_eq!(first + second, 60);
    let mut left = site.names().await;
    // A busy machine can make a removal slow, and a slow removal leaves its mutex on MinIO.
    left.retain(|name| !(backend == Backend::Minio && name.ends_with(".mutex")));
    assert_eq!(left, [""; 0]);
}

/// A server may break a mutex after 5 s, and MinIO cannot delete one only if it is still ours.
async fn a_slow_removal_leaves_its_mutex(backend: Backend) {
    let site = with_dead_locks(backend, 1).await;
    let proxy = site.proxy(|request| {
        if request.method == "PUT" && request.target.contains(".mutex") {
            Fault::After(Box::pin(tokio::time::sleep(secs(5))))
        } else {
            Fault::None
        }
    });
    site.tuslock_at(proxy.await.url(), SWEEP).run().await.exits(0);
    assert_eq!(site.names().await, [format!("{}.mutex", id(0))]);
}

#[tokio::test]
async fn a_signal_or_the_deadline_ends_a_paced_run_with_a_true_report() {
    for (signal, code) in [(Some(Signal::SIGTERM), 143), (Some(Signal::SIGINT), 130), (None, 4)] {
        let site = with_dead_locks(Backend::Lease, 300).await;
        let deadline = if signal.is_some() { "" } else { "--deadline 1s" };
        let running = site.tuslock(&format!("{SWEEP} --json --rate 3 {deadline}")).start();
        eventually("a removal", async || site.names().await.len() < 300).await;
        signal.into_iter().for_each(|signal| running.signal(signal));

        let (summary, left) =
            (running.finish().await.exits(code).record("summary"), site.names().await);
        assert_eq!(
            (&summary["removed"], &summary["complete"]),
            (&(300 - left.len()).into(), &false.into())
        );
        assert!(!left.is_empty() && left.iter().all(|name| name.ends_with(".lock")));
    }
}

#[tokio::test]
async fn a_blocked_stdout_leaves_no_mutex_held_and_does_not_outlast_the_deadline() {
    let site = with_dead_locks(Backend::Lease, 3000).await;
    let mut running = site.tuslock(&format!("{SWEEP} --json --deadline 2s")).start();
    let _unread = running.child.stdout.take();
    running.finish().await.exits(1);
    let left = site.names().await;
    assert!(!left.is_empty() && left.iter().all(|name| name.ends_with(".lock")));
}

async fn the_deadline_ends_a_run_on_a_store_that_hangs(backend: Backend) {
    let site = with_dead_locks(backend, 1).await;
    let proxy = site
        .proxy(|request| if request.method == "DELETE" { Fault::Silence } else { Fault::None })
        .await;
    let sweep = site.tuslock_at(
        proxy.url(),
        &format!("{SWEEP} --deadline 2s --timeout 1h --s3-conditions delete"),
    );
    sweep.run().await.exits(1).on_stderr("had not answered by the deadline");

    let (silent, healthy) =
        (site.proxy(|_| Fault::Silence).await, with_dead_locks(Backend::Lease, 2).await);
    let both = format!("{SWEEP} --deadline 6s --timeout 1h -s {}", healthy.address);
    site.tuslock_at(silent.url(), &both)
        .run()
        .await
        .exits(1)
        .on_stderr(&format!("{}/ was not reached", site.address));
    healthy.assert_empty().await;
}

#[tokio::test]
async fn one_failing_store_does_not_stop_the_others_and_shows_in_the_metrics() {
    let (site, other) = (with_dead_locks(Backend::Lease, 2).await, Site::new(Backend::Lease).await);
    site.plant_stop(&id(9)).await;
    site.backdate("locks", secs(600));
    let path = site.scratch("tuslock.prom");
    let sweep = async || {
        other.run(&format!("sweep -s {} --metrics-file {}", site.address, path.display())).await
    };

    sweep().await.exits(0);
    let first = fs::read_to_string(&path).unwrap();
    assert_eq!(metric(&first, "removed", &site.address), Some(3.0));
    assert_eq!(
        metric(&first, "artifacts", &format!(r#"state="held",store="{}""#, site.address)),
        Some(0.0)
    );
    assert!(metric(&first, "oldest_stop_signal_seconds", &site.address) >= Some(599.0));
    assert!(!first.contains(id(1).as_str()));

    fs::remove_dir(other.path("locks")).unwrap();
    site.plant_dead_lock(&id(1)).await;
    site.backdate("locks", secs(600));
    sweep().await.exits(1).on_stderr("volume is mounted");
    site.assert_empty().await;
    let second = fs::read_to_string(&path).unwrap();
    let of_other = |text, name| metric(text, name, &other.address);
    assert_eq!(
        [
            of_other(&second, "run_success"),
            of_other(&second, "errors"),
            of_other(&second, "artifacts")
        ],
        [Some(0.0), Some(1.0), None]
    );
    assert_eq!(
        of_other(&second, "last_success_timestamp_seconds"),
        Some(of_other(&first, "last_success_timestamp_seconds").unwrap())
    );
    assert_eq!(metric(&second, "run_success", &site.address), Some(1.0));
}

#[tokio::test]
async fn every_change_is_logged_before_and_after() {
    let site = with_dead_locks(Backend::Lease, 1).await;
    site.plant_lease(&id(1), "h1", now() + secs(90)).await;
    fs::write(site.scratch("audit"), r#"{"torn":"#).unwrap();
    let logged = async |args: &str| {
        site.run(&format!("--audit-log {} {args}", site.scratch("audit").display())).await.exits(0)
    };
    logged(&format!("{SWEEP} --dry-run")).await;
    logged(SWEEP).await;
    logged(&format!("release {} --force --yes --wait 0s --reason 'ticket 7'", id(1))).await;
    logged("hold a -- true").await;
    let hold = logged("hold a --detach --ttl 1h --mechanism lease").await.stdout;
    logged(&format!("unhold {hold}")).await;

    let lines = audit_lines(&site);
    let text = |line: &Value, key: &str| line[key].as_str().unwrap_or("-").to_owned();
    let story: Vec<_> = lines
        .iter()
        .map(|line| ["command", "action", "phase", "outcome"].map(|key| text(line, key)).join(" "))
        .collect();
    let changes = [
        ("sweep remove", "removed"),
        ("release force", "forced"),
        ("hold hold", "held"),
        ("hold leave", "released"),
        ("hold hold", "held"),
        ("unhold unhold", "ended"),
    ];
    assert_eq!(
        story,
        changes
            .map(|(what, outcome)| [format!("{what} before -"), format!("{what} after {outcome}")])
            .concat()
    );
    assert!(lines.iter().all(|line| line["version"] == 1
        && ["at", "user", "host", "store", "id"].iter().all(|key| line[key].is_string())));
    assert_eq!(lines[0]["evidence"][0]["lease"]["holderId"], "dead-holder");
    assert_eq!([&lines[2]["reason"], &lines[2]["evidence"][0]["holder"]], ["ticket 7", "h1"]);
    assert_eq!(lines[10]["hold"], hold.trim());
}

#[tokio::test]
async fn the_lines_after_a_rotation_are_in_the_new_log() {
    let site = Site::new(Backend::Lease).await;
    let log = site.scratch("audit");
    for rotate in ["gzip -f $LOG", "mv $LOG $LOG.1; : >$LOG", "cp $LOG $LOG.1; : >$LOG"] {
        let hold =
            site.tuslock(&format!("hold a --audit-log {} -- sh -c '{rotate}'", log.display()));
        hold.env("LOG", &log).run().await.exits(0);
        let actions: Vec<_> =
            audit_lines(&site).iter().map(|line| line["action"].clone()).collect();
        assert_eq!(actions, ["leave", "leave"], "{rotate}");
    }
}

#[tokio::test]
async fn what_cannot_be_logged_is_not_done() {
    let site = with_dead_locks(Backend::Lease, 100).await;
    let hold = site.run("hold a --detach --ttl 1h --mechanism lease").await.stdout;
    let before = site.names().await;
    for log in ["/dev/full", "/nonexistent/audit"] {
        for command in
            [SWEEP, "release a --force --yes", "hold b -- true", &format!("unhold {hold}")]
        {
            site.run(&format!("--audit-log {log} {command}"))
                .await
                .exits(1)
                .on_stderr("cannot write the audit log");
            assert_eq!(site.names().await, before);
        }
    }
}

#[tokio::test]
async fn the_config_file_names_stores_and_a_default() {
    let site = with_dead_locks(Backend::Lease, 1).await;
    fs::create_dir(site.scratch("tuslock")).unwrap();
    let write = |text: &str| fs::write(site.scratch("tuslock/config.toml"), text).unwrap();
    let run = async |args| tuslock(args).env("XDG_CONFIG_HOME", site.scratch("")).run().await;
    write(
        "default = 'prod'\n[stores.prod]\naddress = '../storage'\nlock_age = '0s'\nmechanism = 'lease'\n",
    );
    assert_eq!(run("ls --json").await.exits(0).column("state"), ["stale"]);
    assert_eq!(run("ls --json -s prod --lock-age 1h").await.exits(0).column("state"), ["free"]);
    run("hold a --detach --ttl 1h").await.exits(0);
    run("ls -s prdo").await.fails(2, "it has: prod");
    let from_environment =
        tuslock("ls").env("XDG_CONFIG_HOME", site.scratch("")).env("TUSLOCK_STORE", "/nonexistent");
    from_environment.run().await.fails(2, "/nonexistent");

    write("[stores.prod]\naddress = '/mnt/tus'\nlockage = '1s'\n");
    run("ls -s prod").await.fails(2, "unknown field `lockage`");
    run("ls --config /nonexistent.toml").await.fails(2, "/nonexistent.toml");
}

async fn flags_beat_the_environment_which_beats_the_file(backend: Backend) {
    let site = Site::new(backend).await;
    let (file, environment, flag) = (
        site.proxy(|_| Fault::None).await,
        site.proxy(|_| Fault::None).await,
        site.proxy(|_| Fault::None).await,
    );
    let config = site.scratch("config.toml");
    fs::write(
        &config,
        format!("[stores.prod]\naddress = '{}'\nendpoint = '{}'", site.address, file.endpoint),
    )
    .unwrap();
    let ls = || tuslock("ls -s prod").env("TUSLOCK_CONFIG", &config);
    let with_environment = || match backend {
        Backend::Azurite => {
            let key = crate::support::setting("AZURE_STORAGE_KEY");
            ls().env(
                "AZURE_STORAGE_CONNECTION_STRING",
                format!(
                    "AccountName=tuslock;AccountKey={key};BlobEndpoint={};",
                    environment.endpoint
                ),
            )
        }
        _ => ls().env("AWS_ENDPOINT_URL", &environment.endpoint),
    };
    let requests = || {
        [&file, &environment, &flag]
            .map(|proxy| proxy.count(|it| it.target.contains("locks")).min(1))
    };
    ls().run().await.exits(0);
    assert_eq!(requests(), [1, 0, 0]);
    with_environment().run().await.exits(0);
    assert_eq!(requests(), [1, 1, 0]);
    with_environment().args(&format!("--endpoint {}", flag.endpoint)).run().await.exits(0);
    assert_eq!(requests(), [1, 1, 1]);
}

#[tokio::test]
async fn a_dry_run_leaves_the_real_sweeps_success_in_the_metrics() {
    let site = Site::new(Backend::Lease).await;
    let path = site.scratch("tuslock.prom");
    let sweep =
        async |flags| site.run(&format!("sweep {flags} --metrics-file {}", path.display())).await;
    let of_the_real =
        |name| metric(&fs::read_to_string(&path).unwrap(), name, r#"command="sweep","#);
    sweep("").await.exits(0);
    let last_success = of_the_real("last_success_timestamp_seconds");
    assert!(last_success.is_some());

    sweep("--dry-run").await.exits(0);
    assert_eq!(of_the_real("last_success_timestamp_seconds"), last_success);
    sweep("--dry-run --config /nonexistent").await.exits(2);
    assert_eq!(of_the_real("run_success"), None);

    site.run(&format!("ls --metrics-file {}", path.display())).await.exits(0);
    assert_eq!(of_the_real("last_success_timestamp_seconds"), None);
}

#[tokio::test]
async fn a_removal_that_was_put_off_is_reported_when_the_cap_ends_the_run() {
    let site = with_dead_locks(Backend::Lease, 3).await;
    site.backdate("locks", secs(600));
    fs::create_dir(site.path(format!("locks/{}.mutex", id(1)))).unwrap();
    let sweep = format!("sweep {} {} {} --json --max-delete 1", id(1), id(2), id(3));
    let summary = site.run(&sweep).await.exits(4).record("summary");
    assert_eq!([&summary["removed"], &summary["busy"]], [1, 1], "{summary}");
}
