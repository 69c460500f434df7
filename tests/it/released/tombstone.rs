//! An upload that a release's `prune` left half deleted is still recognised, and can be finished.

use super::release::RELEASE_B0F6E75;
use super::stored::Stored;
use crate::support::DAY;

const UPLOAD: &str = "1f3c1d2e4b5a69788796a5b4c3d2e1f1";

#[tokio::test]
async fn a_prune_finishes_it_on_tusd() {
    let stored = Stored::copy(&RELEASE_B0F6E75).await;
    let files = [format!("tusd/{UPLOAD}"), format!("tusd/.{UPLOAD}.gone")];
    for name in &files {
        stored.site.backdate(name, DAY * 9);
    }

    let prune = stored.tuslock("prune --all --idle-for 7d --yes -s pruned");
    let ran = prune.args("--json").run().await.exits(0);
    assert_eq!(ran.of_uploads("outcome"), [format!("{UPLOAD}=removed")]);
    for name in &files {
        assert!(!stored.site.path(name).exists(), "{name} is still there");
    }
}
