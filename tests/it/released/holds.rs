//! The holds that a release stored are listed whole, and can be resumed, extended and ended.

use serde_json::{Value, json};
use tuslock::lock::Timestamp;

use super::assert_no_breaks;
use super::fields::Fields;
use super::release::Release;
use super::stored::{OTHER_UPLOAD, SHARED_UPLOAD, Stored, lease_name};
use crate::support::{millis, now, secs};

on_each_release!(
    they_are_listed_with_every_owner_field,
    a_command_runs_under_one_and_leaves_it_standing,
    one_is_extended_and_stored_with_every_field,
    one_that_has_lost_an_upload_is_not_resumed,
    they_are_ended_one_by_one,
);

async fn owners(stored: &Stored, upload: &str) -> Vec<Value> {
    let ran = stored.tuslock("ls --json --state held").run().await.exits(0);
    let artifacts = ran.records("artifact");
    let lock = artifacts.iter().find(|artifact| artifact["id"] == upload).expect("it is not held");
    lock["owners"].as_array().unwrap().clone()
}

/// Fields that `owner` has besides the `expected` are additions.
#[track_caller]
pub fn assert_owner(owner: &Value, expected: &Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&owner[name], value, "{name} of {owner}");
    }
}

fn repair_owner(release: &Release, stored: &Stored, start_millis: u64) -> Value {
    json!({
        "hold": release.repair.id,
        "user": "ops",
        "host": "bastion",
        "mode": "option",
        "reason": "repair",
        "since": (stored.start + millis(start_millis)).to_rfc3339(),
        "expires_at": (stored.end + millis(release.repair.end_millis)).to_rfc3339(),
        "durable": true,
        "attached": false,
    })
}

fn backup_owner(release: &Release, stored: &Stored) -> Value {
    json!({
        "hold": release.backup.id,
        "user": "ops",
        "host": "bastion",
        "mode": "read",
        "reason": "backup",
        "since": (stored.start + millis(release.backup.start_millis)).to_rfc3339(),
        "expires_at": (stored.end + millis(release.backup.end_millis)).to_rfc3339(),
        "durable": true,
        "attached": false,
    })
}

async fn assert_both_holds_stand(release: &Release, stored: &Stored) {
    let [repair, backup] = owners(stored, SHARED_UPLOAD).await.try_into().unwrap();
    assert_owner(&repair, &repair_owner(release, stored, release.repair.start_millis));
    assert_owner(&backup, &backup_owner(release, stored));
    let [repair] = owners(stored, OTHER_UPLOAD).await.try_into().unwrap();
    assert_owner(&repair, &repair_owner(release, stored, release.second_repair_start_millis));
}

async fn they_are_listed_with_every_owner_field(release: &Release) {
    let stored = Stored::copy(release).await;
    assert_both_holds_stand(release, &stored).await;
}

async fn a_command_runs_under_one_and_leaves_it_standing(release: &Release) {
    let stored = Stored::copy(release).await;
    let resume = format!("hold --resume {} -- printenv TUSLOCK_HOLD", release.repair.id);
    let ran = stored.tuslock(&resume).run().await.exits(0);
    assert_eq!(ran.stdout.trim(), release.repair.id);
    assert_both_holds_stand(release, &stored).await;
}

async fn one_is_extended_and_stored_with_every_field(release: &Release) {
    let stored = Stored::copy(release).await;
    let earliest_end = now() + secs(4 * 3600);
    stored.tuslock(&format!("hold --resume {} --ttl 5h", release.repair.id)).run().await.exits(0);

    for upload in [SHARED_UPLOAD, OTHER_UPLOAD] {
        let owners = owners(&stored, upload).await;
        let repair = owners.iter().find(|owner| owner["hold"] == release.repair.id).unwrap();
        let end = humantime::parse_rfc3339(repair["expires_at"].as_str().unwrap()).unwrap();
        assert!(Timestamp::from(end) > earliest_end, "{repair}");

        let old = lease_fields(&release.original(&lease_name(upload)));
        let new = lease_fields(&stored.read(&lease_name(upload)));
        assert_no_breaks(&new.breaks_since(&old));
    }
}

fn lease_fields(lease: &str) -> Fields {
    Fields::of_value("lease", &serde_json::from_str(lease).unwrap())
}

/// The one stored field that `ls` does not show is the number of a hold's uploads.
async fn one_that_has_lost_an_upload_is_not_resumed(release: &Release) {
    let stored = Stored::copy(release).await;
    stored.site.raw.destroy(&format!("locks/{OTHER_UPLOAD}.lock")).await;
    let ran = stored.tuslock(&format!("hold --resume {} --ttl 5h", release.repair.id)).run().await;
    ran.exits(2).on_stderr("lost 1 of its 2");
}

async fn they_are_ended_one_by_one(release: &Release) {
    let stored = Stored::copy(release).await;
    let ran = stored.tuslock(&format!("unhold {} --json", release.repair.id)).run().await.exits(0);
    assert_eq!(ran.record("unhold")["ids"], json!([SHARED_UPLOAD, OTHER_UPLOAD]));
    let [backup] = owners(&stored, SHARED_UPLOAD).await.try_into().unwrap();
    assert_owner(&backup, &backup_owner(release, &stored));

    stored.tuslock(&format!("unhold {}", release.backup.id)).run().await.exits(0);
    // The folder now has no file of its own, and the samples of other servers lie below it.
    let ran = stored.tuslock("ls --json --allow-empty").run().await.exits(0);
    assert_eq!(ran.record("summary")["held"], 0);
}
