//! The audit log that a release wrote is appended to, in lines with every field of the old.

use serde_json::Value;

use super::assert_no_breaks;
use super::fields::Fields;
use super::release::{RELEASE_B0F6E75, Release};
use super::stored::{SHARED_UPLOAD, Stored};
use crate::support::DAY;

on_each_release!(new_lines_of_a_hold_have_the_old_fields);

async fn new_lines_of_a_hold_have_the_old_fields(release: &Release) {
    let stored = Stored::copy(release).await;
    // As in the old log, a reader joins a hold, so there is evidence both before and after.
    let join = format!("hold {SHARED_UPLOAD} --mode read --detach --ttl 1h --reason scan");
    assert_logged_as_before(release, &stored, &join, "hold").await;
}

#[tokio::test]
async fn new_lines_of_a_prune_have_the_old_fields() {
    let stored = Stored::copy(&RELEASE_B0F6E75).await;
    let info = r#"{"ID":"abandoned","Size":9,"MetaData":{"filename":"a.pdf"}}"#;
    for (name, content) in [("tusd/abandoned.info", info), ("tusd/abandoned", "abc")] {
        stored.site.raw.put(name, content).await;
        stored.site.backdate(name, DAY * 9);
    }
    let prune = "prune abandoned --idle-for 7d --yes -s pruned";
    assert_logged_as_before(&RELEASE_B0F6E75, &stored, prune, "prune").await;
}

/// Runs `args`, and compares the lines that it logs with the old lines of the same `action`.
async fn assert_logged_as_before(release: &Release, stored: &Stored, args: &str, action: &str) {
    let audit_log = format!("--audit-log {}", stored.site.path("audit.log").display());
    stored.tuslock(args).args(&audit_log).run().await.exits(0);

    let old_lines = release.original("audit.log");
    let all_lines = stored.read("audit.log");
    let new_lines = all_lines.strip_prefix(&old_lines).expect("the old lines have changed");
    assert_no_breaks(&fields_of(action, new_lines).breaks_since(&fields_of(action, &old_lines)));
}

fn fields_of(action: &str, log: &str) -> Fields {
    let has_action = |line: &&str| serde_json::from_str::<Value>(line).unwrap()["action"] == action;
    let lines: Vec<_> = log.lines().filter(has_action).collect();
    Fields::of_lines(&lines.join("\n"), "phase")
}
