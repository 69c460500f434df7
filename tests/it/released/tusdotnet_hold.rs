//! The hold that a release stored in a lock file of tusdotnet is listed, extended and ended.

use serde_json::{Value, json};
use tuslock::lock::Timestamp;

use super::assert_no_breaks;
use super::fields::Fields;
use super::holds::assert_owner;
use super::release::RELEASE_B0F6E75;
use super::stored::Stored;
use crate::support::{millis, now, secs};

const HOLD: &str = "h-79c66a60ba66";
const LOCK_FILE: &str = "dotnet/markers/4a8e590ac39745b0b8d1e017c9a71635.lock";

async fn only_owner(stored: &Stored) -> Value {
    let lock = stored.tuslock("ls --json -s dotnet").run().await.exits(0).record("artifact");
    assert_eq!(lock["state"], "held");
    let [owner] = lock["owners"].as_array().unwrap().clone().try_into().unwrap();
    owner
}

#[tokio::test]
async fn it_is_listed_with_every_owner_field() {
    let stored = Stored::copy(&RELEASE_B0F6E75).await;
    let expected = json!({
        "hold": HOLD,
        "user": "ops",
        "host": "bastion",
        "mode": "write",
        "reason": "repair",
        "since": (stored.start + millis(530)).to_rfc3339(),
        "expires_at": (stored.end + millis(530)).to_rfc3339(),
        "durable": true,
        "attached": false,
    });
    assert_owner(&only_owner(&stored).await, &expected);
}

#[tokio::test]
async fn it_is_extended_and_stored_with_every_field() {
    let stored = Stored::copy(&RELEASE_B0F6E75).await;
    let earliest_end = now() + secs(4 * 3600);
    stored.tuslock(&format!("hold --resume {HOLD} --ttl 5h -s dotnet")).run().await.exits(0);

    let owner = only_owner(&stored).await;
    let end = humantime::parse_rfc3339(owner["expires_at"].as_str().unwrap()).unwrap();
    assert!(Timestamp::from(end) > earliest_end, "{owner}");
    let old = Fields::of_lines(&RELEASE_B0F6E75.original(LOCK_FILE), "type");
    assert_no_breaks(&Fields::of_lines(&stored.read(LOCK_FILE), "type").breaks_since(&old));
}

#[tokio::test]
async fn it_is_ended() {
    let stored = Stored::copy(&RELEASE_B0F6E75).await;
    stored.tuslock(&format!("unhold {HOLD} -s dotnet")).run().await.exits(0);
    assert!(!stored.site.path(LOCK_FILE).exists());
}
