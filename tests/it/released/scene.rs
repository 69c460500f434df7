//! The folder in which the fixtures' arguments run. They depend on all that is in it.
//!
//! It is a store on disk with the [`Stored`] files, and with these:
//!
//! | Name | What |
//! |---|---|
//! | `held` | An upload that a server holds, and does not let go |
//! | `damaged` | The same, with an empty info file |
//! | `dead-1` to `dead-5` | Stale locks |
//! | `expired` | An upload under the expired hold `h-00000000dead` |
//! | `free`, `missing` | Nothing: an upload with no lock, and a path |
//! | `unreadable/` | Another store, with a lease that cannot be read |
//! | `unsweepable/` | Another store, with a stale lock that cannot be removed |
//! | `tusd/` | tusd's folder, with a live lock |

use serde_json::json;
use tuslock::lock::UploadId;

use super::stored::{Stored, lease_name};
use crate::support::{Site, Tuslock, now, secs, tuslock};

pub struct Scene {
    pub site: Site,
}

impl Scene {
    pub async fn new() -> Self {
        let scene = Self { site: Stored::copy().await.site };
        scene.plant_held_uploads().await;
        scene.plant_stale_locks().await;
        scene.plant_expired_hold().await;
        scene.plant_unreadable_store().await;
        scene.plant_unsweepable_store().await;
        scene.plant_tusd_store().await;
        scene
    }

    /// The binary, in this folder and on its store. A hold's command finds it in `TUSLOCK`.
    pub fn tuslock(&self, args: &str) -> Tuslock {
        let mut command = tuslock(args);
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
        self.site.raw.put("tusd/held.info", "{}").await;
        self.site.raw.put("tusd/held.lock", format!("{live_pid}\n")).await;
    }
}
