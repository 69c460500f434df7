//! `hold --preempt` interrupts nothing healthy without a yes.

use std::fs;

use tuslock::lock::UploadId;

use crate::support::client::Patch;
use crate::support::peer::Peer;
use crate::support::proxy::Fault;
use crate::support::terminal::Terminal;
use crate::support::{Backend, Planted, Running, Site, eventually, now, secs};

on_backends!([minio]: a_hold_that_must_fail_signals_none_of_its_uploads);
with_each_peer!(a_moving_upload_is_interrupted_only_with_a_yes);

async fn a_moving_upload_is_interrupted_only_with_a_yes(peer: Peer, site: &Site) {
    let moving = Patch::begin(&peer, site).await.keep_moving();
    let log = site.scratch("audit.log");
    let hold = format!("hold {} --same-host --preempt --audit-log {}", moving.id, log.display());
    site.run(&format!("{hold} -- echo ran")).await.fails(4, "--yes");
    assert!(fs::read_to_string(log).unwrap().contains(r#""outcome":"not-confirmed""#));
    assert_eq!(moving.finish().await, Some(204));

    // The Java server that can be downloaded obeys no stop signal.
    if site.backend != Backend::Tusd {
        return;
    }
    let moving = Patch::begin(&peer, site).await.keep_moving();
    let hold = format!("hold {} --same-host --preempt --yes -- echo ran", moving.id);
    site.run(&hold).await.exits(0).on_stdout("ran");
}

async fn a_hold_that_must_fail_signals_none_of_its_uploads(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    site.plant_lease(&UploadId::new("a").unwrap(), "silent", now() + secs(600)).await;
    Planted::complete("b").plant_stalled(&site).await;
    let proxy = site.proxy(|_| Fault::None).await;
    site.tuslock_at(proxy.url(), "hold a b --preempt -- true").run().await.fails(4, "--yes");
    let writes = proxy.requests().into_iter().filter(|request| request.method == "PUT");
    assert_eq!(writes.filter(|request| !request.target.contains("tuslock-scratch")).count(), 0);
}

/// Starts a hold on a stalled upload called `a`, and returns once it has asked the holder.
async fn asking_a_stalled_holder(site: &Site) -> Running {
    Planted::abandoned("a").plant_stalled(site).await;
    let hold = site.tuslock("hold a --preempt --wait 10m -- echo ran").start();
    eventually("the signal", async || site.has("a.stop").await).await;
    hold
}

/// The hold goes on waiting after it has withdrawn its signal, and gets the lock once that is free.
async fn assert_withdraws_and_waits(site: &Site, hold: Running) {
    eventually("the withdrawal", async || !site.has("a.stop").await).await;
    site.destroy_lock(&UploadId::new("a").unwrap()).await;
    hold.finish().await.exits(0).on_stdout("ran");
}

#[tokio::test]
async fn the_signal_is_withdrawn_when_a_stalled_upload_moves() {
    let site = Site::new(Backend::Lease).await;
    let hold = asking_a_stalled_holder(&site).await;
    fs::write(site.path("uploads/a/data"), [b'x'; 200]).unwrap();
    assert_withdraws_and_waits(&site, hold).await;
}

#[tokio::test]
async fn the_signal_is_withdrawn_when_another_holder_comes() {
    let site = Site::new(Backend::Lease).await;
    let hold = asking_a_stalled_holder(&site).await;
    let lease = serde_json::json!({
        "holderId": "successor", "acquiredAt": now(), "expiresAt": now() + secs(600),
    });
    fs::write(site.scratch("lease.json"), lease.to_string()).unwrap();
    fs::rename(site.scratch("lease.json"), site.path("locks/a.lock/lease.json")).unwrap();
    assert_withdraws_and_waits(&site, hold).await;
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn a_terminal_is_asked() {
    let site = Site::new(Backend::Lease).await;
    let id = Planted::complete("a").plant_stalled(&site).await;
    let terminal = Terminal::open(&site, 120);
    let hold = "clear; tuslock hold a --preempt -- true; echo exit=$?";

    terminal.press(&[hold, "Enter"], "Interrupt 1 upload?").await;
    terminal.press(&["n", "Enter"], "exit=4").await;
    assert_eq!(site.names().await, ["a.lock"]);

    terminal.press(&["clear; echo $((6 * 7))nd", "Enter"], "42nd").await;
    terminal.press(&[hold, "Enter"], "Interrupt 1 upload?").await;
    terminal.tmux(&["send-keys", "y", "Enter"]);
    eventually("the signal", async || site.has("a.stop").await).await;
    site.destroy_lock(&id).await;
    terminal.wait_for("exit=0").await;
}
