//! A credential in an upload's metadata or URL is shown only on request, and is never logged.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tuslock::lock::Timestamp;

use crate::support::terminal::Terminal;
use crate::support::{Backend, Planted, Site, now, secs};

/// Every secret of these tests has this in it. It is `dummy` in Base64.
const MARK: &str = "ZHVtbXk";
const JWT: &str = "eyJhbGciOiJub25lIn0.ZHVtbXk.ZHVtbXk";

on_backends!([lease, tusd, tuspy, tusdotnet]: a_token_in_the_metadata_is_hidden_and_still_found);

/// The upload `a`, abandoned, with this metadata in its server's form.
fn upload_with(site: &Site, metadata: &Value) -> Planted<'static> {
    let encode = |(key, value): (&String, &Value)| {
        format!("{key} {}", BASE64_STANDARD.encode(value.as_str().unwrap()))
    };
    let header = metadata.as_object().unwrap().iter().map(encode).collect::<Vec<_>>().join(",");
    let more = match site.backend {
        Backend::Tusd => json!({"MetaData": metadata}),
        Backend::Tuspy => json!({"metadata": metadata}),
        Backend::Tusdotnet => json!({"metadata": header}),
        _ => json!({"encodedMetadata": header}),
    };
    Planted { more, ..Planted::abandoned("a") }
}

/// Plants the upload `a` with a secret as its file name, in its owner key and in its metadata.
async fn plant_secrets_everywhere(site: &Site) {
    let name = format!("https://example.org/a.pdf?sig={MARK}");
    let mut upload = upload_with(site, &json!({"name": name, "customer": "acme-42", "pwd": MARK}));
    upload.more["ownerKey"] = JWT.into();
    upload.plant(site).await;
}

async fn plant_lease_with_a_token(site: &Site, expires_at: Timestamp) {
    let uri = format!("/files/a?access_token={MARK}&part=2");
    let lease = json!({"holderId": "server", "requestUri": uri, "expiresAt": expires_at});
    site.raw.put("locks/a.lock/lease.json", lease.to_string()).await;
}

/// Each command prints a secret with `--show-secrets`, and none without it.
async fn assert_shown_only_on_request(site: &Site, commands: &[&str]) {
    for args in commands {
        let ran = site.run(args).await.exits(0).on_stdout("[hidden]");
        assert!(!ran.stdout.contains(MARK) && !ran.stderr.contains(MARK), "{args}: {ran:?}");
        let ran = site.run(&format!("{args} --show-secrets")).await.exits(0).on_stdout(MARK);
        assert!(!ran.stdout.contains("[hidden]"), "{args}: {ran:?}");
    }
}

/// Runs a command with `--show-secrets`, and returns the last line that it logs.
async fn last_audit_line(site: &Site, args: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("audit.log");
    let flags = format!("--json --show-secrets --audit-log {}", path.display());
    site.run(&format!("{args} {flags}")).await.exits(0).on_stdout(MARK);
    let log = std::fs::read_to_string(path).unwrap();
    assert!(!log.contains(MARK), "{log}");
    serde_json::from_str(log.lines().last().unwrap()).unwrap()
}

async fn a_token_in_the_metadata_is_hidden_and_still_found(backend: Backend) {
    let site = Site::new(backend).await;
    let metadata = json!({"authorization": format!("Bearer {JWT}"), "customer": "acme-42"});
    upload_with(&site, &metadata).plant(&site).await;

    assert_shown_only_on_request(&site, &["uploads", "uploads --json", "show a --json"]).await;
    let found = site.run(&format!("uploads {MARK} --json")).await.exits(0).record("upload");
    assert_eq!(found["metadata"], json!({"authorization": "[hidden]", "customer": "acme-42"}));
    assert_eq!(site.run(&format!("uploads {JWT} --ids")).await.exits(0).stdout, "a\n");
    assert_eq!(site.run("uploads hidden --ids").await.exits(0).stdout, "");
}

#[tokio::test]
async fn a_file_name_an_owner_key_and_a_request_are_hidden_by_every_command() {
    let site = Site::new(Backend::Lease).await;
    plant_secrets_everywhere(&site).await;
    let prunes = ["prune a --idle-for 1d --dry-run", "prune a --idle-for 1d --dry-run --json"];
    assert_shown_only_on_request(&site, &prunes).await;

    plant_lease_with_a_token(&site, now() + secs(600)).await;
    let commands =
        ["ls --json", "ls --uploads", "ls --uploads --json", "show a", "show a --json", "uploads"];
    assert_shown_only_on_request(&site, &commands).await;
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_watch_shows_a_secret_only_on_request() {
    for (watch, shown) in [("tuslock watch", "[hidden]"), ("tuslock watch --show-secrets", MARK)] {
        let site = Site::new(Backend::Lease).await;
        plant_secrets_everywhere(&site).await;
        plant_lease_with_a_token(&site, now() + secs(600)).await;
        let terminal = Terminal::open(&site, 200);
        terminal.press(&[watch, "Enter"], &format!("a.pdf?sig={shown}")).await;
        let screen = terminal.press(&["Enter"], "Owner key").await;
        assert_eq!(screen.contains(MARK), shown == MARK, "{screen}");
    }
}

#[tokio::test]
async fn the_audit_log_of_a_prune_keeps_only_the_file_name_and_no_secret() {
    let site = Site::new(Backend::Lease).await;
    plant_secrets_everywhere(&site).await;
    let upload = &last_audit_line(&site, "prune a --idle-for 1d --yes").await["upload"];
    let name = "https://example.org/a.pdf?sig=[hidden]";
    assert_eq!(upload["metadata"], json!({"name": name}));
    assert_eq!((&upload["file_name"], &upload["owner_key"]), (&json!(name), &json!("[hidden]")));
}

#[tokio::test]
async fn the_audit_log_of_a_sweep_has_no_secret_of_the_request() {
    let site = Site::new(Backend::Lease).await;
    plant_lease_with_a_token(&site, now() - secs(600)).await;
    site.backdate("locks/a.lock", secs(600));
    let lock = &last_audit_line(&site, "sweep --yes").await["evidence"][0];
    assert_eq!(lock["request_uri"], "/files/a?access_token=[hidden]&part=2");
    assert_eq!(lock["lease"]["requestUri"], lock["request_uri"]);
}
