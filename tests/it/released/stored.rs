//! A scratch copy of the files that release 8367156 wrote: a config, two holds and an audit log.

use std::fs;
use std::path::Path;

use tuslock::lock::Timestamp;

use super::RELEASES;
use crate::support::{Backend, Site, Tuslock, now, secs, tuslock};

/// The upload that is under both holds.
pub const SHARED_UPLOAD: &str = "5b0e7c52-9a41-4d0c-8f36-2c7d1e9a4b10";
/// The upload that is only under the repair hold.
pub const OTHER_UPLOAD: &str = "c3a9d6e1-47f2-4b85-a0d3-9e6f2b8c7a54";

/// The seconds in which the fixture's holds begin and end.
const FIXTURE_START: &str = "1798221146";
const FIXTURE_END: &str = "2082239546";

pub struct Stored {
    pub site: Site,
    /// The whole second in which the holds begin: a minute ago.
    pub start: Timestamp,
    /// The whole second in which they end: in an hour.
    pub end: Timestamp,
}

impl Stored {
    /// The holds are moved to the present, so that they never expire. No other byte changes.
    pub async fn copy() -> Self {
        let site = Site::new(Backend::Lease).await;
        for name in ["config.toml", "audit.log"] {
            site.raw.put(name, original(name)).await;
        }
        let start = epoch_seconds(now() - secs(60));
        let end = epoch_seconds(now() + secs(3600));
        for upload in [SHARED_UPLOAD, OTHER_UPLOAD] {
            let name = lease_name(upload);
            let lease = original(&name)
                .replace(FIXTURE_START, &start.to_string())
                .replace(FIXTURE_END, &end.to_string());
            site.raw.put(&name, lease).await;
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
        tuslock(args).env("TUSLOCK_CONFIG", self.site.path("config.toml"))
    }
}

/// A file as the release wrote it.
pub fn original(name: &str) -> String {
    let path = Path::new(RELEASES).join("8367156/stored").join(name);
    fs::read_to_string(path).unwrap()
}

pub fn lease_name(upload: &str) -> String {
    format!("locks/{upload}.lock/lease.json")
}

fn epoch_seconds(time: Timestamp) -> i64 {
    time.millis() / 1000
}
