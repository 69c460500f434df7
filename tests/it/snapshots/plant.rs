//! Files that look the same however slowly a test runs: ages are days, and leases last an hour.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use serde_json::json;
use tuslock::lock::Timestamp;

use crate::support::record_lock::try_posix_lock;
use crate::support::{Site, now, secs};

/// 100 of 1000 bytes of report.pdf.
pub const INFO: &str = r#"{"offset":100,"length":1000,"ownerKey":"tenant-7","encodedMetadata":"filename cmVwb3J0LnBkZg=="}"#;
/// Above the largest pid that Linux gives out.
pub const DEAD_PID: &str = "4194305\n";

/// Half an hour more, so that it prints as `3d` whether it grows or shrinks.
pub const fn days(count: u64) -> Duration {
    secs(count * 86_400 + 1800)
}

pub async fn file(site: &Site, name: &str, content: &str, age_days: u64) {
    site.raw.put(name, content).await;
    site.backdate(name, days(age_days));
}

/// An entry that stays young: what is dated ahead has an age of zero.
pub fn postdate(site: &Site, name: &str) {
    File::open(site.path(name)).unwrap().set_modified(SystemTime::now() + days(1)).unwrap();
}

pub fn lease_json(holder: &str, acquired_at: Timestamp, expires_at: Timestamp) -> String {
    let lease = json!({
        "holderId": holder,
        "requestUri": "/files/upload",
        "leaseDurationMs": 3_600_000,
        "acquiredAt": acquired_at,
        "expiresAt": expires_at,
    });
    lease.to_string()
}

/// A lease folder with this in its `lease.json`.
pub async fn lease_folder(site: &Site, id: &str, content: &str, age_days: u64) {
    site.raw.put(&format!("locks/{id}.lock/lease.json"), content).await;
    site.backdate(format!("locks/{id}.lock"), days(age_days));
}

pub async fn lease(site: &Site, id: &str, age_days: u64, expires_at: Timestamp) {
    let content = lease_json("server-one", now() - days(age_days), expires_at);
    lease_folder(site, id, &content, age_days).await;
}

pub async fn live_lease(site: &Site, id: &str, age_days: u64) {
    lease(site, id, age_days, now() + secs(3500)).await;
}

pub async fn dead_lease(site: &Site, id: &str, age_days: u64) {
    lease(site, id, age_days, now() - days(age_days)).await;
}

/// In one step, so that a running command never reads half of it.
pub fn replace_lease(site: &Site, id: &str, holder: &str, expires_at: Timestamp) {
    let staged = site.scratch("lease.json");
    fs::write(&staged, lease_json(holder, now() - days(1), expires_at)).unwrap();
    fs::rename(staged, site.path(format!("locks/{id}.lock/lease.json"))).unwrap();
}

/// Too large to read, for root too.
pub async fn unreadable_lease(site: &Site, id: &str) {
    lease_folder(site, id, &" ".repeat(70_000), 9).await;
}

/// A durable hold by `ops`, which covers so many `uploads` in all.
pub async fn hold(site: &Site, id: &str, hold: &str, uploads: usize, until: Timestamp) {
    let since = now() - days(5);
    let owner = json!({
        "hold": hold, "user": "ops", "host": "bastion", "mode": "write", "reason": "repair",
        "since": since, "uploads": uploads, "durableUntil": until, "session": null,
    });
    let lease = json!({
        "holderId": "roster", "leaseDurationMs": 30_000, "acquiredAt": since, "expiresAt": until,
        "tuslock": {"version": 1, "leaseId": "roster", "owners": [owner]},
    });
    lease_folder(site, id, &lease.to_string(), 5).await;
}

/// Locks a file as a 1.x server does, until the result is dropped.
pub async fn kernel_lock(site: &Site, id: &str, age_days: u64) -> File {
    let name = format!("locks/{id}");
    file(site, &name, "", age_days).await;
    let file = File::options().write(true).open(site.path(&name)).unwrap();
    assert!(try_posix_lock(&file));
    file
}

/// Locks the file `name` from a new process, which ends when its stdin is closed. Unlike the test
/// process, the new process has no TCP connections of other tests that tuslock could report.
pub fn lock_in_another_process(site: &Site, name: &str) -> Child {
    const SCRIPT: &str = "import fcntl, sys
file = open(sys.argv[1], 'r+')
fcntl.lockf(file, fcntl.LOCK_EX)
print(flush=True)
sys.stdin.read()";
    let mut python = Command::new("python3");
    python.args(["-c", SCRIPT]).arg(site.path(name)).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = python.spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

/// An upload with so many bytes of data, the last of them two days old.
pub async fn upload(site: &Site, id: &str, info: &str, bytes: usize) {
    file(site, &format!("uploads/{id}/info"), info, 2).await;
    file(site, &format!("uploads/{id}/data"), &"x".repeat(bytes), 2).await;
}

/// Whatever the umask, only its owner may write it.
pub fn close_to_others(site: &Site, name: &str) {
    fs::set_permissions(site.path(name), Permissions::from_mode(0o755)).unwrap();
}

/// One of each kind of entry. No two have one age, so every order is decided.
pub async fn clutter(site: &Site) {
    const UUID: &str = "0fbc099b-7c36-4185-9935-a8d4c80acb4f";
    live_lease(site, "live", 1).await;
    dead_lease(site, "dead", 2).await;
    lease_folder(site, "torn", r#"{"expires"#, 3).await;
    lease_folder(site, "endless", r#"{"holderId":"server-two"}"#, 4).await;
    hold(site, "kept", "h-kept", 1, now() + days(2)).await;
    file(site, "locks/asked.stop", "", 6).await;
    file(site, &format!("locks/staged.lock.stage.{UUID}/lease.json"), "{}", 7).await;
    site.backdate(format!("locks/staged.lock.stage.{UUID}"), days(7));
    fs::create_dir(site.path("locks/busy.mutex")).unwrap();
    site.backdate("locks/busy.mutex", days(8));
    file(site, "locks/blocked.lock", "123\n", 9).await;
    file(site, "locks/notes.txt", "notes", 10).await;
}
