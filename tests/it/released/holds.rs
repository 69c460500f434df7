//! The holds that a release stored are listed whole, and can be resumed, extended and ended.

use serde_json::{Value, json};
use tuslock::lock::Timestamp;

use super::assert_no_breaks;
use super::fields::Fields;
use super::stored::{OTHER_UPLOAD, SHARED_UPLOAD, Stored, lease_name, original};
use crate::support::{millis, now, secs};

const REPAIR_HOLD: &str = "h-7d8e78fbac90";
const BACKUP_HOLD: &str = "h-4b782f878d8b";

async fn owners(stored: &Stored, upload: &str) -> Vec<Value> {
    let ran = stored.tuslock("ls --json --state held").run().await.exits(0);
    let artifacts = ran.records("artifact");
    let lock = artifacts.iter().find(|artifact| artifact["id"] == upload).expect("it is not held");
    lock["owners"].as_array().unwrap().clone()
}

/// Fields that `owner` has besides the `expected` are additions.
#[track_caller]
fn assert_owner(owner: &Value, expected: &Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&owner[name], value, "{name} of {owner}");
    }
}

fn repair_owner(stored: &Stored) -> Value {
    json!({
        "hold": REPAIR_HOLD,
        "user": "ops",
        "host": "bastion",
        "mode": "option",
        "reason": "repair",
        "since": (stored.start + millis(473)).to_rfc3339(),
        "expires_at": (stored.end + millis(474)).to_rfc3339(),
        "durable": true,
        "attached": false,
    })
}

fn backup_owner(stored: &Stored) -> Value {
    json!({
        "hold": BACKUP_HOLD,
        "user": "ops",
        "host": "bastion",
        "mode": "read",
        "reason": "backup",
        "since": (stored.start + millis(514)).to_rfc3339(),
        "expires_at": (stored.end + millis(515)).to_rfc3339(),
        "durable": true,
        "attached": false,
    })
}

async fn assert_both_holds_stand(stored: &Stored) {
    let [repair, backup] = owners(stored, SHARED_UPLOAD).await.try_into().unwrap();
    assert_owner(&repair, &repair_owner(stored));
    assert_owner(&backup, &backup_owner(stored));
    let [repair] = owners(stored, OTHER_UPLOAD).await.try_into().unwrap();
    assert_owner(&repair, &repair_owner(stored));
}

#[tokio::test]
async fn they_are_listed_with_every_owner_field() {
    let stored = Stored::copy().await;
    assert_both_holds_stand(&stored).await;
}

#[tokio::test]
async fn a_command_runs_under_one_and_leaves_it_standing() {
    let stored = Stored::copy().await;
    let resume = format!("hold --resume {REPAIR_HOLD} -- printenv TUSLOCK_HOLD");
    let ran = stored.tuslock(&resume).run().await.exits(0);
    assert_eq!(ran.stdout.trim(), REPAIR_HOLD);
    assert_both_holds_stand(&stored).await;
}

#[tokio::test]
async fn one_is_extended_and_stored_with_every_field() {
    let stored = Stored::copy().await;
    let earliest_end = now() + secs(4 * 3600);
    stored.tuslock(&format!("hold --resume {REPAIR_HOLD} --ttl 5h")).run().await.exits(0);

    for upload in [SHARED_UPLOAD, OTHER_UPLOAD] {
        let owners = owners(&stored, upload).await;
        let repair = owners.iter().find(|owner| owner["hold"] == REPAIR_HOLD).unwrap();
        let end = humantime::parse_rfc3339(repair["expires_at"].as_str().unwrap()).unwrap();
        assert!(Timestamp::from(end) > earliest_end, "{repair}");

        let old = lease_fields(&original(&lease_name(upload)));
        let new = lease_fields(&stored.read(&lease_name(upload)));
        assert_no_breaks(&new.breaks_since(&old));
    }
}

fn lease_fields(lease: &str) -> Fields {
    Fields::of_value("lease", &serde_json::from_str(lease).unwrap())
}

/// The one stored field that `ls` does not show is the number of a hold's uploads.
#[tokio::test]
async fn one_that_has_lost_an_upload_is_not_resumed() {
    let stored = Stored::copy().await;
    stored.site.raw.destroy(&format!("locks/{OTHER_UPLOAD}.lock")).await;
    let ran = stored.tuslock(&format!("hold --resume {REPAIR_HOLD} --ttl 5h")).run().await;
    ran.exits(2).on_stderr("lost 1 of its 2");
}

#[tokio::test]
async fn they_are_ended_one_by_one() {
    let stored = Stored::copy().await;
    let ran = stored.tuslock(&format!("unhold {REPAIR_HOLD} --json")).run().await.exits(0);
    assert_eq!(ran.record("unhold")["ids"], json!([SHARED_UPLOAD, OTHER_UPLOAD]));
    let [backup] = owners(&stored, SHARED_UPLOAD).await.try_into().unwrap();
    assert_owner(&backup, &backup_owner(&stored));

    stored.tuslock(&format!("unhold {BACKUP_HOLD}")).run().await.exits(0);
    let ran = stored.tuslock("ls --json").run().await.exits(0);
    assert_eq!(ran.record("summary")["held"], 0);
}
