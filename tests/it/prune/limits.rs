//! The limits, the audit log, the metrics and the question.

use std::fs;

use serde_json::Value;

use super::PRUNE;
use crate::support::terminal::Terminal;
use crate::support::{Backend, Planted, Site};

async fn three_abandoned() -> Site {
    let site = Site::new(Backend::Lease).await;
    for id in ["a", "b", "c"] {
        Planted::abandoned(id).plant(&site).await;
    }
    site
}

fn uploads_left(site: &Site) -> usize {
    site.path("uploads").read_dir().unwrap().count()
}

#[tokio::test]
async fn the_cap_is_exact_and_each_deletion_is_logged_and_counted() {
    let site = three_abandoned().await;
    let (log, metrics) = (site.scratch("audit"), site.scratch("metrics"));
    let files = format!("--audit-log {} --metrics-file {}", log.display(), metrics.display());
    let ran = site.run(&format!("{PRUNE} --all --yes --max-delete 2 --reason full {files}")).await;
    ran.exits(4).on_stderr("--max-delete");
    assert_eq!(uploads_left(&site), 1);

    let log = fs::read_to_string(log).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let phases: Vec<_> = lines.iter().map(|line| line["phase"].as_str().unwrap()).collect();
    assert_eq!(phases, ["before", "after", "before", "after"]);
    assert!(lines.iter().all(|line| line["action"] == "prune" && line["reason"] == "full"));
    assert_eq!(lines[0]["upload"]["file_name"], "report.pdf");
    assert_eq!(lines[1]["outcome"], "removed");
    let sample =
        format!("tuslock_removed_bytes{{command=\"prune\",store=\"{}\"}} 200", site.address);
    assert!(fs::read_to_string(metrics).unwrap().contains(&sample));
}

#[tokio::test]
async fn what_cannot_be_logged_is_not_deleted() {
    let site = three_abandoned().await;
    site.run(&format!("{PRUNE} --all --yes --audit-log /dev/full")).await.exits(1);
    assert_eq!(uploads_left(&site), 3);
    site.assert_empty().await;
}

#[tokio::test]
async fn the_deadline_ends_a_paced_run() {
    let site = three_abandoned().await;
    let ran = site.run(&format!("{PRUNE} --all --yes --rate 1 --deadline 1500ms")).await.exits(4);
    assert!(uploads_left(&site) > 0, "{ran:?}");
    site.assert_empty().await;
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_it_shows_the_bytes_asks_and_judges_again_after_the_answer() {
    let site = three_abandoned().await;
    let terminal = Terminal::open(&site, 100);
    let ask = ["clear; tuslock prune --all --idle-for 1d; echo exit=$?", "Enter"];
    terminal.press(&ask, "Delete 3 unfinished uploads permanently, and free 300 B?").await;
    terminal.press(&["n", "Enter"], "exit=4").await;
    assert_eq!(uploads_left(&site), 3);

    terminal.press(&["clear; echo cleared=$?", "Enter"], "cleared=0").await;
    terminal.press(&ask, "free 300 B?").await;
    fs::write(site.path("uploads/b/data"), "its client is back").unwrap();
    let never_shown = Planted::abandoned("d").plant(&site).await;
    assert!(terminal.press(&["y", "Enter"], "exit=0").await.contains("Removed 2 uploads"));
    assert!(site.has_upload(&never_shown) && site.path("uploads/b/data").exists());
}
