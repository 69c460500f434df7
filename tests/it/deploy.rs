//! The examples in `docs/deploy`, each checked by its own tool or by running what it runs.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use crate::serve::Sidecar;
use crate::support::{Backend, Site, eventually, id, now, secs, setting, tuslock};

on_backends!([minio]: each_iam_policy_allows_its_job_and_no_more);

fn example(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "docs/deploy", name].iter().collect()
}

fn read(name: &str) -> String {
    fs::read_to_string(example(name)).unwrap()
}

#[track_caller]
fn succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// The arguments of an example's command, pointed at the site.
fn args_in(name: &str, command: &str, site: &Site) -> String {
    let example = read(name).replace(r#"args: ["#, "bin/tuslock ").replace(['"', ',', ']'], "");
    let (_, rest) = example.split_once(&format!("bin/tuslock {command}")).unwrap();
    let scratch = site.scratch("").display().to_string();
    format!("{command}{}", rest.lines().next().unwrap())
        .replace("/mnt/tus", &site.address)
        .replace("/var/log/tuslock/", &scratch)
        .replace("/var/lib/node_exporter/textfile/", &scratch)
}

async fn with_a_stale_lock() -> Site {
    let site = Site::new(Backend::Lease).await;
    site.plant_dead_lock(&id(1)).await;
    site.backdate("locks", secs(600));
    site
}

#[tokio::test]
async fn the_scheduled_commands_sweep() {
    for name in ["crontab", "tuslock-sweep.service", "cronjob.yaml"] {
        let site = with_a_stale_lock().await;
        tuslock(&args_in(name, "sweep", &site)).run().await.exits(0);
        site.assert_empty().await;
    }
}

#[tokio::test]
async fn the_sidecar_scans_and_sweeps() {
    let site = with_a_stale_lock().await;
    let on_loopback = args_in("sidecar.yaml", "serve", &site).replace("--listen :9747", "");
    let sidecar = Sidecar::start(tuslock(&on_loopback)).await;
    sidecar.wait_for_a_scan(true).await;
    eventually("the sweep", async || site.names().await.is_empty()).await;
}

#[tokio::test]
async fn each_alert_has_its_metrics_and_its_part_of_the_runbook() {
    let site = with_a_stale_lock().await;
    let ran = tuslock(&args_in("crontab", "ls", &site)).run().await.exits(0);
    assert_eq!(ran.stdout + &ran.stderr, "", "cron would mail this");
    let metrics = fs::read_to_string(site.scratch("tuslock-ls.prom")).unwrap();
    let alerts = read("alerts.yml");
    let words = alerts.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("tuslock_")) {
        assert!(metrics.contains(&format!("\n{name}{{")), "{name}");
    }

    let runbook = read("../runbook.md").to_lowercase();
    for alert in alerts.split("- alert: ").skip(1) {
        let anchor = alert.split_once("runbook.md#").unwrap().1.lines().next().unwrap();
        assert!(runbook.contains(&format!("\n## {}\n", anchor.replace('-', " "))), "{anchor}");
    }
}

#[tokio::test]
async fn the_unit_needs_no_locks_folder() {
    // To systemd, a dash says that the path may be missing.
    assert!(read("tuslock-sweep.service").contains("\nReadWritePaths=-/mnt/tus/locks "));
    let site = Site::new(Backend::Lease).await;
    fs::rename(site.path("locks"), site.path("uploads")).unwrap();
    site.run("sweep --quiet").await.exits(0);
}

#[test]
#[ignore = "needs systemd-analyze: tests/run"]
fn systemd_accepts_the_units() {
    let scratch = tempfile::tempdir().unwrap();
    let units = ["tuslock-sweep.service", "tuslock-sweep.timer"].map(|name| {
        let path = scratch.path().join(name);
        fs::write(
            &path,
            read(name).replace("/usr/local/bin/tuslock", env!("CARGO_BIN_EXE_tuslock")),
        )
        .unwrap();
        path
    });
    let output =
        Command::new("systemd-analyze").args(["verify", "--man=no"]).args(units).output().unwrap();
    assert!(
        output.status.success()
            && !String::from_utf8_lossy(&output.stderr).contains("tuslock-sweep"),
        "{output:?}"
    );
}

#[tokio::test]
#[ignore = "needs promtool: tests/run"]
async fn promtool_accepts_the_metrics_and_the_alerts_fire() {
    let site = Site::new(Backend::Lease).await;
    let path = site.scratch("tuslock.prom");
    site.run(&format!(r#"sweep -s '/odd "name\' --metrics-file {}"#, path.display()))
        .await
        .exits(1);
    succeeds(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(&path).unwrap()));
    succeeds(
        Command::new("promtool")
            .args(["test", "rules"])
            .arg(example("../../tests/data/alerts-test.yml")),
    );
}

/// Makes a user of MinIO who has the example policy `role`, and returns its access key. `fill_in`
/// replaces the placeholders.
pub fn user_with_policy(site: &Site, role: &str, fill_in: impl Fn(String) -> String) -> String {
    let secret = setting("AWS_SECRET_ACCESS_KEY");
    let admin =
        site.url().replace("://", &format!("://{}:{secret}@", setting("AWS_ACCESS_KEY_ID")));
    let mc = |args: &[&str]| {
        let mut mc = Command::new(setting("TUSLOCK_TEST_MC"));
        succeeds(
            mc.env("MC_HOST_test", &admin)
                .env("MC_CONFIG_DIR", site.scratch("mc"))
                .arg("admin")
                .args(args),
        );
    };
    let (name, file) = (format!("user-{}", fastrand::u32(..)), site.scratch("policy.json"));
    let filled_in = fill_in(read(&format!("iam-{role}.json")));
    let mut policy: serde_json::Value = serde_json::from_str(&filled_in).unwrap();
    // MinIO refuses a policy that names a key of AWS's KMS.
    let for_kms = policy["Statement"].as_array_mut().unwrap().pop().unwrap();
    assert_eq!(for_kms["Sid"], "OnlyForSseKms");
    fs::write(&file, policy.to_string()).unwrap();
    mc(&["user", "add", "test", &name, &secret]);
    mc(&["policy", "create", "test", &name, file.to_str().unwrap()]);
    mc(&["policy", "attach", "test", &name, "--user", &name]);
    name
}

async fn each_iam_policy_allows_its_job_and_no_more(backend: Backend) {
    let site = Site::new(backend).await;
    let prefix = site.address.trim_start_matches("s3://").trim_end_matches("locks");
    let (release, live) = (format!("release {} --no-wait", id(1)), now() + secs(600));
    let uploads = format!("--metadata-prefix {}metadata", prefix.trim_start_matches("tuslock/"));
    let sweep = format!("sweep --lock-age 0s {uploads}");
    let jobs = ["ls --uploads", &sweep, &release, "hold a -- true"];

    for (role, expected) in
        [("read", [0, 1, 1, 1]), ("sweep", [0, 0, 1, 0]), ("hold", [0, 0, 0, 0])]
    {
        let fill_in =
            |example: String| example.replace("BUCKET/", prefix).replace("BUCKET", "tuslock");
        let name = user_with_policy(&site, role, fill_in);
        site.plant_lease(&id(1), "live", live).await;
        site.plant_dead_lock(&id(2)).await;
        for (job, code) in jobs.iter().zip(expected) {
            site.tuslock(job).env("AWS_ACCESS_KEY_ID", &name).run().await.exits(code);
        }
        // The sweep removes this lease only after it has read that the upload is gone.
        assert_eq!(site.has(&format!("{}.lock", id(2))).await, role == "read");
    }
}
