//! The examples in `docs/deploy`, each checked by its own tool or by running what it runs.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use crate::serve::Sidecar;
use crate::support::{
    Backend, Planted, Site, Tuslock, eventually, id, now, secs, setting, tuslock,
};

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

/// The arguments of an example's command, with its files in the site's scratch folder.
fn args_in(name: &str, command: &str, site: &Site) -> String {
    let example = read(name).replace("args: [", "bin/tuslock ").replace(['"', ',', ']'], "");
    let (_, rest) = example.split_once(&format!("bin/tuslock {command}")).unwrap();
    let scratch = site.scratch("").display().to_string();
    format!("{command}{}", rest.lines().next().unwrap())
        .replace("/var/log/tuslock/", &scratch)
        .replace("/var/lib/tuslock/", &scratch)
        // `Sidecar` chooses the address.
        .replace("--listen :9747", "")
}

/// An example's command, with a config file that names the site.
fn job(name: &str, command: &str, site: &Site) -> Tuslock {
    let path = site.scratch("config.toml");
    // The tests may run in a container, where tuslock cannot tell that it sees every server.
    let store = format!("address = \"{}\"\nsame_host = true", site.address);
    fs::write(&path, format!("default = \"tus\"\n[stores.tus]\n{store}\n")).unwrap();
    tuslock(&args_in(name, command, site)).env("TUSLOCK_CONFIG", path)
}

async fn with_a_stale_lock(backend: Backend) -> Site {
    let site = Site::new(backend).await;
    let id = Planted::abandoned(id(1).as_str()).plant(&site).await;
    site.plant_dead_lock(&id).await;
    site.backdate("locks", secs(600));
    site
}

async fn has_its_lock(site: &Site) -> bool {
    site.names().await.contains(&format!("{}.lock", id(1)))
}

#[tokio::test]
async fn the_scheduled_commands_sweep() {
    for backend in [Backend::Lease, Backend::Tusd] {
        for name in ["crontab", "tuslock-sweep.service", "cronjob.yaml"] {
            let site = with_a_stale_lock(backend).await;
            job(name, "sweep", &site).run().await.exits(0);
            // A pod of its own cannot judge tusd's pids, whatever the sidecar's config file says.
            let stays = backend == Backend::Tusd && name == "cronjob.yaml";
            assert_eq!(has_its_lock(&site).await, stays, "{name} on {backend:?}");
        }
    }
}

#[tokio::test]
async fn the_sidecar_scans_and_sweeps_and_the_service_scans() {
    for backend in [Backend::Lease, Backend::Tusd] {
        let site = with_a_stale_lock(backend).await;
        let service = Sidecar::start(job("tuslock-serve.service", "serve", &site)).await;
        assert!(service.wait_for_a_scan(true).await.contains("\ntuslock_stalled_uploads{"));
        assert!(has_its_lock(&site).await);

        let sidecar = Sidecar::start(job("sidecar.yaml", "serve", &site)).await;
        sidecar.wait_for_any_scan().await;
        eventually("the sweep", async || !has_its_lock(&site).await).await;
    }
}

#[tokio::test]
async fn the_crontab_is_silent_and_writes_each_gauge_of_the_alerts() {
    for backend in [Backend::Lease, Backend::Tusd] {
        let site = with_a_stale_lock(backend).await;
        let mut metrics = String::new();
        for command in ["ls", "uploads", "sweep"] {
            let ran = job("crontab", command, &site).run().await.exits(0);
            assert_eq!(ran.stdout + &ran.stderr, "", "cron would mail this");
            let file = site.scratch(&format!("tuslock-{command}.prom"));
            metrics.push_str(&fs::read_to_string(file).unwrap());
        }
        let alerts = read("alerts.yml");
        let words = alerts.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        for name in words.filter(|word| word.starts_with("tuslock_")) {
            assert!(metrics.contains(&format!("\n{name}{{")), "{name}");
        }
        for matcher in alerts.split("{state=").skip(1) {
            for state in matcher.split('"').nth(1).unwrap().split('|') {
                assert!(metrics.contains(&format!("state=\"{state}\"")), "{state}");
            }
        }
    }
}

#[test]
fn each_alert_is_documented_and_tested_and_has_its_part_of_the_runbook() {
    let (page, tests) = (read("../deploying.md"), read("../../tests/data/alerts-test.yml"));
    let runbook = read("../runbook.md").to_lowercase();
    for alert in read("alerts.yml").split("- alert: ").skip(1) {
        let name = alert.lines().next().unwrap();
        assert!(page.contains(name) && tests.contains(name), "{name}");
        let anchor = alert.split_once("runbook.md#").unwrap().1.lines().next().unwrap();
        assert!(runbook.contains(&format!("\n## {}\n", anchor.replace('-', " "))), "{anchor}");
    }
}

#[test]
fn the_set_up_makes_each_folder_of_the_crontab() {
    let page = read("../deploying.md");
    let made: Vec<_> = page.lines().filter(|line| line.starts_with("install -d ")).collect();
    for path in read("crontab").split_whitespace().filter(|word| word.starts_with("/var/")) {
        let (folder, _) = path.rsplit_once('/').unwrap();
        assert!(made.iter().any(|line| line.split(' ').any(|word| word == folder)), "{folder}");
    }
}

#[test]
fn the_manifests_are_restricted_and_the_sidecar_leaves_the_server_alone() {
    for name in ["cronjob.yaml", "sidecar.yaml"] {
        for rule in [
            "runAsNonRoot: true",
            "allowPrivilegeEscalation: false",
            "capabilities: {drop: [ALL]}",
            "seccompProfile: {type: RuntimeDefault}",
        ] {
            assert!(read(name).contains(rule), "{name} lacks {rule}");
        }
    }
    let sidecar = read("sidecar.yaml");
    // The first container is the default one, and `-` means the end of the list.
    assert!(sidecar.contains("path: /spec/template/spec/containers/-\n"));
    assert!(!sidecar.contains("prometheus.io"));
    assert!(sidecar.contains(r#""--listen", ":9747""#));
}

#[tokio::test]
async fn the_unit_needs_no_locks_folder() {
    let site = Site::new(Backend::Lease).await;
    fs::rename(site.path("locks"), site.path("uploads")).unwrap();
    job("tuslock-sweep.service", "sweep", &site).run().await.exits(0);
}

#[test]
#[ignore = "needs systemd-analyze: tests/run"]
fn systemd_accepts_the_units() {
    let scratch = tempfile::tempdir().unwrap();
    let names = ["tuslock-sweep.service", "tuslock-sweep.timer", "tuslock-serve.service"];
    let units = names.map(|name| {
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
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && !names.iter().any(|name| complaints.contains(*name)),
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
