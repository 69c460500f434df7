//! The audit log that a release wrote is appended to, in lines with every field of the old.

use super::assert_no_breaks;
use super::fields::Fields;
use super::stored::{SHARED_UPLOAD, Stored, original};

#[tokio::test]
async fn old_lines_stay_and_new_lines_have_their_fields() {
    let stored = Stored::copy().await;
    // As in the log's last two lines, a reader joins a hold, so there is evidence both times.
    let join = format!("hold {SHARED_UPLOAD} --mode read --detach --ttl 1h --reason scan");
    let audit_log = format!("--audit-log {}", stored.site.path("audit.log").display());
    stored.tuslock(&join).args(&audit_log).run().await.exits(0);

    let old_lines = original("audit.log");
    let all_lines = stored.read("audit.log");
    let new_lines = all_lines.strip_prefix(&old_lines).expect("the old lines have changed");
    let old = Fields::of_lines(&old_lines, "phase");
    let new = Fields::of_lines(new_lines, "phase");
    assert_no_breaks(&new.breaks_since(&old));
}
