//! Tests of the engine on virtual time. A wait of an hour takes no real time here, so these tests
//! can show exactly when something happens, and that something else never does.

mod prune;
mod release;
mod resolve;
mod store;
mod sweep;

use std::time::Duration;

use crate::lock::UploadId;

fn id(number: usize) -> UploadId {
    UploadId::new(&format!("upload-{number}")).unwrap()
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
