//! A scratch copy of the files that a release wrote, such as its config, holds and audit log.

use std::fs;

use tuslock::lock::Timestamp;

use super::release::Release;
use super::upgrades::upgraded;
use crate::support::{Backend, Site, Tuslock, now, secs, tuslock};

/// The upload that is under both holds.
pub const SHARED_UPLOAD: &str = "5b0e7c52-9a41-4d0c-8f36-2c7d1e9a4b10";
/// The upload that is only under the repair hold.
pub const OTHER_UPLOAD: &str = "c3a9d6e1-47f2-4b85-a0d3-9e6f2b8c7a54";

pub struct Stored {
    pub site: Site,
    /// The whole second in which the holds begin: a minute ago.
    pub start: Timestamp,
    /// The whole second in which they end: in an hour.
    pub end: Timestamp,
}

impl Stored {
    /// The holds are moved to the present, so that they never expire. No other byte changes.
    pub async fn copy(release: &Release) -> Self {
        let site = Site::new(Backend::Lease).await;
        let start = epoch_seconds(now() - secs(60));
        let end = epoch_seconds(now() + secs(3600));
        for name in release.stored_names() {
            let mut content = release.original(&name);
            if name.contains(".lock") {
                content = content
                    .replace(release.start_second, &start.to_string())
                    .replace(release.end_second, &end.to_string());
            }
            site.raw.put(&name, content).await;
        }
        let start = Timestamp::from_millis(start * 1000);
        let end = Timestamp::from_millis(end * 1000);
        Self { site, start, end }
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.site.path(name)).unwrap()
    }

    /// The binary with this config file, whose default store has the holds.
    pub fn tuslock(&self, args: &str) -> Tuslock {
        tuslock(upgraded(args)).env("TUSLOCK_CONFIG", self.site.path("config.toml"))
    }
}

pub fn lease_name(upload: &str) -> String {
    format!("locks/{upload}.lock/lease.json")
}

fn epoch_seconds(time: Timestamp) -> i64 {
    time.millis() / 1000
}
