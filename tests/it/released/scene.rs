//! The folder in which the fixtures' arguments run. They depend on all that is in it.
//!
//! It is a store on disk with the [`Stored`] files of the first release, and with these:
//!
//! | Name | What |
//! |---|---|
//! | `held` | An upload that a server holds, and does not let go |
//! | `damaged` | The same, with an empty info file |
//! | `abandoned` | An unfinished upload that nobody has locked, or written for three days |
//! | `dead-1` to `dead-5` | Stale locks |
//! | `expired` | An upload under the expired hold `h-00000000dead` |
//! | `free` | A finished upload with no lock |
//! | `missing` | A path with nothing at it |
//! | `unreadable/` | Another store, with a lease that cannot be read |
//! | `unsweepable/` | Another store, with a stale lock that cannot be removed |
//! | `stalled/` | Another store, whose upload `stalled` is locked and open, and gets no bytes |
//! | `tusd/` | tusd's folder, with a live lock and the uploads `free` and `abandoned` |
//! | `tuspy/`, `tusdotnet/` | The folders of those servers, each with the upload `abandoned` |

use std::fs::File;
use std::time::Duration;

use serde_json::json;
use tuslock::lock::UploadId;

use super::release::RELEASE_8367156;
use super::stored::{Stored, lease_name};
use super::upgrades::upgraded;
use crate::support::{DAY, Planted, Site, Tuslock, now, secs, tuslock};

pub struct Scene {
    pub site: Site,
    /// The data of the stalled upload, which this process keeps open as its server would.
    _stalled_data: File,
}

impl Scene {
    pub async fn new() -> Self {
        let site = Stored::copy(&RELEASE_8367156).await.site;
        let scene = Self { _stalled_data: plant_stalled_store(&site).await, site };
        Planted::complete("free").plant(&scene.site).await;
        scene.plant_held_uploads().await;
        scene.plant_stale_locks().await;
        scene.plant_expired_hold().await;
        scene.plant_unreadable_store().await;
        scene.plant_unsweepable_store().await;
        scene.plant_tusd_store().await;
        scene.plant_abandoned_uploads().await;
        scene
    }

    /// The binary, in this folder and on its store. A hold's command finds it in `TUSLOCK`.
    pub fn tuslock(&self, args: &str) -> Tuslock {
        let mut command = tuslock(upgraded(args));
        command.0.current_dir(self.site.path(""));
        command.env("TUSLOCK_STORE", ".").env("TUSLOCK", env!("CARGO_BIN_EXE_tuslock"))
    }

    async fn plant_held_uploads(&self) {
        // With every key, since a field that is null has no type to compare.
        let info = json!({
            "offset": 100,
            "length": 1000,
            "ownerKey": "tenant-7",
            "encodedMetadata": "filename cmVwb3J0LnBkZg==",
            "expirationTimestamp": now() + secs(3600),
        });
        for (upload, info) in [("held", info.to_string()), ("damaged", String::new())] {
            let id = UploadId::new(upload).unwrap();
            self.site.plant_lease(&id, "server", now() + secs(120)).await;
            self.site.raw.put(&format!("uploads/{id}/info"), info).await;
            self.site.raw.put(&format!("uploads/{id}/data"), [0; 300]).await;
        }
    }

    async fn plant_stale_locks(&self) {
        for n in 1..=5 {
            let id = UploadId::new(&format!("dead-{n}")).unwrap();
            self.site.plant_dead_lock(&id).await;
            self.site.backdate(self.site.lock_name(&id), secs(600));
        }
    }

    async fn plant_expired_hold(&self) {
        let start = now() - secs(7200);
        let end = now() - secs(3600);
        let owner = json!({
            "hold": "h-00000000dead",
            "user": "ops",
            "host": "bastion",
            "mode": "write",
            "reason": "repair",
            "since": start,
            "uploads": 1,
            "durableUntil": end,
            "session": null,
        });
        let lease = json!({
            "holderId": "operator",
            "requestUri": "expired",
            "acquiredAt": start,
            "expiresAt": end,
            "tuslock": {"version": 1, "leaseId": "operator", "owners": [owner]},
        });
        self.site.raw.put(&lease_name("expired"), lease.to_string()).await;
        self.site.backdate("locks/expired.lock", secs(7200));
    }

    async fn plant_unreadable_store(&self) {
        let oversized_lease = vec![b' '; 1 << 20];
        self.site.raw.put("unreadable/locks/big.lock/lease.json", oversized_lease).await;
    }

    async fn plant_unsweepable_store(&self) {
        let lease = json!({"holderId": "dead-holder", "expiresAt": now() - secs(600)});
        self.site.raw.put("unsweepable/locks/dead.lock/lease.json", lease.to_string()).await;
        // A sweep removes only the files that servers write, so the folder stays.
        self.site.raw.put("unsweepable/locks/dead.lock/notes.txt", "").await;
        self.site.backdate("unsweepable", secs(600));
    }

    async fn plant_tusd_store(&self) {
        let live_pid = std::process::id();
        self.site.raw.put("tusd/free.info", r#"{"ID":"free","Size":0}"#).await;
        self.site.raw.put("tusd/free", "").await;
        self.site.raw.put("tusd/held.info", "{}").await;
        self.site.raw.put("tusd/held.lock", format!("{live_pid}\n")).await;
    }

    async fn plant_abandoned_uploads(&self) {
        let more = json!({"ownerKey": "tenant-7", "expirationTimestamp": now() - DAY});
        Planted { more, ..Planted::abandoned("abandoned") }.plant(&self.site).await;

        let tusds_info = json!({"ID": "abandoned", "Size": 9, "MetaData": {"filename": "a.pdf"}});
        let tuspys_info = json!({
            "metadata": {"filename": "a.pdf"}, "size": 9, "offset": 3,
            "created_at": "2026-01-01 00:00:00.000000", "expires": null, "is_final": false,
        });
        for (name, content) in [
            ("tusd/abandoned", "abc".into()),
            ("tusd/abandoned.info", tusds_info.to_string()),
            ("tuspy/abandoned", "abc".into()),
            ("tuspy/abandoned.info", tuspys_info.to_string()),
            ("tusdotnet/abandoned", "abc".into()),
            ("tusdotnet/abandoned.uploadlength", "9".into()),
            ("tusdotnet/abandoned.chunkstart", "0".into()),
            ("tusdotnet/abandoned.metadata", "filename YS5wZGY=".into()),
        ] {
            self.site.raw.put(name, content).await;
            self.site.backdate(name, DAY * 3);
        }
        // tuspyserver makes this folder when it takes its first lock.
        std::fs::create_dir(self.site.path("tuspy/.locks")).unwrap();
    }
}

/// Returns the upload's data, opened for writing.
async fn plant_stalled_store(site: &Site) -> File {
    const SILENCE: Duration = secs(600);
    let lease = json!({
        "holderId": "server",
        "requestUri": "/files/stalled",
        "acquiredAt": now() - SILENCE,
        "expiresAt": now() + secs(120),
    });
    site.raw.put("stalled/locks/stalled.lock/lease.json", lease.to_string()).await;
    site.raw.put("stalled/uploads/stalled/info", r#"{"offset":0,"length":9}"#).await;
    site.raw.put("stalled/uploads/stalled/data", "abc").await;
    site.backdate("stalled/uploads", SILENCE);
    File::options().append(true).open(site.path("stalled/uploads/stalled/data")).unwrap()
}
