//! Prunes in a loop, killed at random, among clients that pause, resume and finish.
//! `TUSLOCK_SOAK_CLIENTS=200 tests/run prune::soak --nocapture` is the long run.

use std::cell::Cell;

use fastrand::Rng;
use futures::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, timeout};
use tuslock::lock::UploadId;

use super::crashes::let_its_locks_run_out;
use super::{PRUNE, head};
use crate::support::client::status;
use crate::support::guest::report;
use crate::support::peer::{LENGTH, Peer, file};
use crate::support::{DAY, Site, millis, secs};

with_each_peer!(only_the_abandoned_go_and_no_client_gets_a_wrong_offset);

const PIECE: usize = LENGTH / 4;

struct Soak<'a> {
    peer: Peer,
    site: &'a Site,
    clients_at_work: Cell<u64>,
    restarts: Cell<u64>,
}

impl Soak<'_> {
    /// Where the server says to resume. `None` if it has no such upload.
    async fn offset(&self, id: &UploadId) -> Option<usize> {
        for _ in 0..1200 {
            let reply = self.peer.request(Method::HEAD, id.as_str()).send().await.unwrap();
            if reply.status() == 404 {
                return None;
            }
            if let Some(offset) = reply.headers().get("upload-offset") {
                return Some(offset.to_str().unwrap().parse().unwrap());
            }
            sleep(millis(100)).await;
        }
        panic!("the server never gave the offset of {id}")
    }

    /// Half way through, the upload looks abandoned to all but its lock. False if it was refused.
    async fn send_piece(&self, id: &UploadId, offset: usize, dice: &mut Rng) -> bool {
        let (first, second) = file()[offset..][..PIECE].split_at(PIECE / 2);
        let mut connection = self.peer.begin_patch_at(id, offset, PIECE).await;
        connection.write_all(first).await.ok();
        // tusd answers no refusal before it has the whole body, so that can only be waited out.
        let patience = Instant::now() + secs(3);
        let stored = || self.site.data_path(id).metadata().map_or(0, |data| data.len());
        let is_being_written = loop {
            if stored() == (offset + first.len()) as u64 {
                break true;
            }
            let is_answered = timeout(millis(25), connection.peek(&mut [0])).await.is_ok();
            if is_answered || Instant::now() > patience {
                break false;
            }
        };
        if is_being_written {
            self.site.backdate_upload(id, DAY * 3);
            sleep(millis(dice.u64(..600))).await;
            assert!(self.site.has_upload(id), "{id} was removed while it was in use");
        }
        connection.write_all(second).await.ok();
        let is_stored = status(&mut connection).await == Some(204);
        assert!(is_stored || !is_being_written, "the request that was writing {id} failed");
        is_stored
    }

    /// Once, it may pause for so long that its upload is fair game. It then starts again on a 404.
    async fn upload(&self, seed: u64) -> UploadId {
        let mut dice = Rng::with_seed(seed);
        sleep(millis(dice.u64(..=seed * 200))).await;
        let mut id = self.peer.create().await;
        let mut sent = 0;
        let mut may_be_pruned = false;
        let mut pauses_for_days = seed.is_multiple_of(3);
        while sent < LENGTH {
            let Some(offset) = self.offset(&id).await else {
                assert!(may_be_pruned, "{id} was removed, though its client had just written it");
                self.restarts.set(self.restarts.get() + 1);
                id = self.peer.create().await;
                sent = 0;
                may_be_pruned = false;
                continue;
            };
            assert_eq!(offset, sent, "the offset of {id}");
            if !self.send_piece(&id, offset, &mut dice).await {
                continue;
            }
            sent += PIECE;
            may_be_pruned = std::mem::take(&mut pauses_for_days);
            if may_be_pruned {
                self.site.backdate_upload(&id, DAY * 3);
            }
            sleep(millis(dice.u64(..1500))).await;
        }
        self.site.backdate_upload(&id, DAY * 3);
        self.clients_at_work.set(self.clients_at_work.get() - 1);
        id
    }

    async fn abandon(&self, seed: u64) -> UploadId {
        sleep(millis(seed * 200)).await;
        let id = self.peer.create().await;
        let mut connection = self.peer.begin_patch_at(&id, 0, PIECE).await;
        connection.write_all(&file()[..PIECE]).await.unwrap();
        assert_eq!(status(&mut connection).await, Some(204));
        self.site.backdate_upload(&id, DAY * 3);
        id
    }

    /// Returns how many runs there were, and how many of them were killed.
    async fn keep_pruning(&self) -> (u64, u64) {
        let mut dice = Rng::with_seed(1);
        let mut runs = 0;
        let mut kills = 0;
        while self.clients_at_work.get() > 0 {
            runs += 1;
            let mut running = self.site.tuslock(&prune()).start();
            if dice.bool() {
                // A removal is printed at once, so the kill falls among the removals.
                running.read_line().await;
                sleep(millis(dice.u64(..10))).await;
                running.signal(Signal::SIGKILL);
            }
            let ran = running.finish().await;
            if ran.code.is_some() {
                ran.exits(0);
            } else {
                kills += 1;
            }
        }
        (runs, kills)
    }
}

fn prune() -> String {
    format!("{PRUNE} --all --yes --ignore-expiry")
}

async fn only_the_abandoned_go_and_no_client_gets_a_wrong_offset(peer: Peer, site: &Site) {
    let clients = std::env::var("TUSLOCK_SOAK_CLIENTS").map_or(12, |text| text.parse().unwrap());
    let soak = Soak { peer, site, clients_at_work: Cell::new(clients), restarts: Cell::new(0) };
    // Java makes its folders at its first requests, and prune refuses a store without them.
    let first = soak.abandon(0).await;
    let (finished, mut abandoned, (runs, kills)) = tokio::join!(
        join_all((0..clients).map(|seed| soak.upload(seed))),
        join_all((1..clients).map(|seed| soak.abandon(seed))),
        soak.keep_pruning(),
    );
    abandoned.push(first);
    let_its_locks_run_out(site);
    site.run(&prune()).await.exits(0);

    for id in &finished {
        soak.peer.assert_whole(id).await;
    }
    for id in &abandoned {
        assert_eq!(head(&soak.peer, id).await, 404);
        assert!(!site.data_path(id).exists());
    }
    let listed = site.run("uploads --json").await.exits(0);
    assert_eq!(listed.records("upload").len(), finished.len(), "{:?}", listed.of_uploads("state"));
    let restarts = soak.restarts.get();
    report(&format!("{clients} clients, {restarts} restarts, {runs} prunes, {kills} killed"));
}
