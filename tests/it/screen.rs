//! `watch` on a terminal.

use std::fs;

use crate::support::client::Patch;
use crate::support::peer::Peer;
use crate::support::terminal::Terminal;
use crate::support::{Backend, Planted, Site, secs};

const WATCH: &str = "tuslock watch --interval 200ms";
const KEYS: &str = "q quit";

async fn incident() -> Site {
    let site = Site::new(Backend::Lease).await;
    let stalled = |id, file_name, seconds| Planted {
        file_name,
        idle: secs(seconds),
        ..Planted::abandoned(id)
    };
    stalled("a1", "brief.mov", 120).plant_stalled(&site).await;
    stalled("b2", "long\u{1b}[2J.iso", 900).plant_stalled(&site).await;
    Planted { file_name: "done.zip", ..Planted::complete("a0") }.plant_stalled(&site).await;
    site
}

fn small_terminal(site: &Site) -> Terminal<'_> {
    let terminal = Terminal::open(site, 80);
    terminal.resize(80, 24);
    terminal
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_stalls_come_first_and_the_screen_survives_a_resize() {
    let site = incident().await;
    let terminal = small_terminal(&site);
    terminal.press(&[WATCH, "Enter"], "3 locked, 2 stalled").await;
    let screen = terminal.wait_for(KEYS).await;
    let rows: Vec<_> = screen.lines().skip_while(|line| !line.contains("HOLDER")).collect();
    for (row, words) in [
        (rows[0], &["STATE", "FILE", "DONE", "RATE", "IDLE"][..]),
        (rows[1], &["stalled", "b2", "long", "10%", "15m", "b2-hold"]),
        (rows[2], &["stalled", "a1", "brief.mov"]),
        (rows[3], &["held", "a0", "done.zip", "100%"]),
    ] {
        assert!(words.iter().all(|word| row.contains(word)), "no {words:?} in\n{screen}");
    }

    terminal.resize(5, 2);
    Planted::abandoned("c3").plant_stalled(&site).await;
    terminal.resize(140, 40);
    terminal.wait_for("4 locked, 3 stalled").await;
    terminal.wait_for("acquired").await;
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_a_filter_finds_the_upload_and_enter_diagnoses_it() {
    let site = incident().await;
    let terminal = small_terminal(&site);
    terminal.press(&[WATCH, "Enter"], "1 of 3").await;
    // Its letters are keys too, and must not act as such.
    terminal.press(&["/", "BRIEF", "Enter"], "1 of 1").await;
    terminal.press(&["Enter"], "Verdict").await;
    assert!(terminal.wait_for("Next").await.contains("tuslock release a1"));
    terminal.press(&["q"], "1 of 1").await;
    terminal.press(&["/", "rqd", "Enter"], "No locked upload matches").await;
    terminal.press(&["Escape"], "of 3").await;
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_a_store_that_fails_is_marked_and_keeps_its_rows() {
    let site = incident().await;
    let terminal = small_terminal(&site);
    terminal.press(&[WATCH, "Enter"], "3 locked").await;
    fs::rename(site.path(""), site.scratch("away")).unwrap();
    assert!(terminal.wait_for("NOT CURRENT").await.contains("brief.mov"));
    fs::rename(site.scratch("away"), site.path("")).unwrap();
    terminal.wait_for("3 locked").await;
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_the_terminal_is_restored_however_it_ends() {
    let site = incident().await;
    let terminal = small_terminal(&site);
    let pid_file = site.scratch("pid");
    let watch = format!("sh -c 'echo $$ >{}; exec {WATCH}'", pid_file.display());
    for (n, ending) in ["q", "C-c", "-TERM", "-QUIT", "C-z"].into_iter().enumerate() {
        let report = format!("stty -a | grep -c ' icanon' | sed s/^/cooked{n}=/");
        terminal.press(&[&format!("{watch}; {report}"), "Enter"], KEYS).await;
        if ending.starts_with('-') {
            let pid = fs::read_to_string(&pid_file).unwrap();
            terminal.tmux(&["run-shell", &format!("kill {ending} {pid}")]);
        } else {
            terminal.tmux(&["send-keys", ending]);
        }
        terminal.wait_for(&format!("cooked{n}=1")).await;
        let modes = terminal.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]);
        assert_eq!(modes, "0 1\n", "after {ending}");
    }
    terminal.press(&["fg", "Enter"], KEYS).await;
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_a_pipe_and_json_still_get_lines() {
    let site = incident().await;
    let terminal = Terminal::open(&site, 200);
    let piped = terminal.press(&[&format!("{WATCH} | cat"), "Enter"], "b2-hold").await;
    assert!(!piped.contains(KEYS));
    terminal.press(&["C-c"], "^C").await;
    terminal.press(&[&format!("{WATCH} --json"), "Enter"], r#""event":"acquired""#).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tmux and tusd: tests/run"]
async fn in_tmux_a_key_asks_and_then_frees_an_upload_of_the_tusd_peer() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let patch = Patch::silent(&peer, &site).await;
    let log = site.scratch("audit");
    let terminal = small_terminal(&site);
    let watch = format!("{WATCH} --audit-log {}", log.display());
    terminal.press(&[&watch, "Enter"], "report.pdf").await;

    terminal.press(&["r"], "report.pdf: Interrupt 1 upload?").await;
    terminal.press(&["n"], "nothing was changed").await;
    terminal.wait_for("Press any key").await;
    assert!(site.has(&format!("{}.lock", patch.id)).await);
    terminal.press(&["Space"], KEYS).await;

    terminal.press(&["r"], "[y/N]").await;
    terminal.press(&["y"], "released after").await;
    assert!(fs::read_to_string(log).unwrap().contains(r#""action":"signal""#));
    terminal.press(&["Space"], "0 locked").await;
    peer.resume(&patch.id).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tmux and tusd: tests/run"]
async fn in_tmux_one_key_frees_every_stalled_upload_of_the_tusd_peer_and_no_other() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let _silent = [Patch::silent(&peer, &site).await, Patch::silent(&peer, &site).await];
    let moving = Patch::begin(&peer, &site).await.keep_moving();
    let terminal = small_terminal(&site);
    terminal.press(&[WATCH, "Enter"], "3 locked, 2 stalled").await;
    terminal.press(&["?"], "every stalled upload").await;
    terminal.press(&["q"], KEYS).await;

    terminal.press(&["/", "report .pdf", "Enter", "R"], "Interrupt 3 uploads?").await;
    terminal.press(&["n"], "Press any key").await;
    terminal.press(&["Space"], KEYS).await;
    terminal.press(&["/", "BSpace", "x", "Enter"], "No locked upload matches").await;
    terminal.press(&["Escape"], "of 3").await;

    terminal.press(&["R"], "Interrupt 2 uploads?").await;
    terminal.press(&["y"], "2 released").await;
    assert_eq!(moving.finish().await, Some(204));
}
