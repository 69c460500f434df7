//! Requests to the real servers, aimed at the moment at which tuslock removes something.
//! `TUSLOCK_AIMED=2000 tests/run aimed:: --nocapture` is the long run.

use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::join_all;
use reqwest::Method;
use tokio::time::sleep;

use crate::prune::head;
use crate::support::guest::report;
use crate::support::peer::Peer;
use crate::support::{DAY, Site, millis};
use crate::takeovers::{SWEEP, plant_stale_lock};

with_each_peer!(and_tuspy: a_prune_loses_no_acknowledged_byte, a_sweep_lets_no_second_writer_in);

/// So many stale locks go into one sweep.
const LOCKS: usize = 16;

fn count() -> usize {
    std::env::var("TUSLOCK_AIMED").map_or(40, |text| text.parse().unwrap())
}

/// Finds the time from tuslock's start at which a request wins as often as it loses.
struct Aim {
    delay: Duration,
    step: Duration,
    dice: Rng,
}

impl Aim {
    fn new() -> Self {
        Self { delay: millis(20), step: millis(10), dice: Rng::with_seed(1) }
    }

    async fn wait(&mut self) {
        sleep(self.delay + Duration::from_micros(self.dice.u64(..2000))).await;
    }

    fn correct(&mut self, was_early: bool) {
        self.delay =
            if was_early { self.delay + self.step } else { self.delay.saturating_sub(self.step) };
        self.step = self.step.mul_f64(0.9).max(millis(1));
    }
}

async fn a_prune_loses_no_acknowledged_byte(peer: Peer, site: &Site) {
    let mut aim = Aim::new();
    let (mut tries, mut removed, mut put_back) = (0, 0, 0);
    while tries < count() || removed == 0 || removed == tries {
        tries += 1;
        assert!(tries < count() + 500, "{removed} of {tries} uploads were removed");
        let id = peer.create().await;
        site.backdate_upload(&id, DAY * 3);
        // Without --same-host, the prune has no lock on tusd.
        let prune = format!("prune {id} --idle-for 1d --ignore-expiry --trust-sizes --yes --json");
        let prune = site.tuslock(&prune).start();
        aim.wait().await;
        let status = peer.try_patch(&id).await;
        let outcome = prune.finish().await.exits(0).record("upload")["outcome"].clone();

        if outcome == "removed" {
            assert_ne!(
                status,
                Some(204),
                "the server acknowledged bytes of {id}, which is deleted"
            );
            assert_eq!(head(&peer, &id).await, 404);
        } else if status == Some(204) {
            peer.assert_whole(&id).await;
        } else {
            peer.resume(&id).await;
        }
        peer.request(Method::DELETE, id.as_str()).send().await.unwrap();
        removed += usize::from(outcome == "removed");
        put_back += usize::from(outcome == "changed");
        aim.correct(outcome != "removed");
    }
    let server = site.backend;
    report(&format!("{server:?}: {tries} prunes, {removed} removed, {put_back} changed meanwhile"));
}

async fn a_sweep_lets_no_second_writer_in(peer: Peer, site: &Site) {
    let mut aim = Aim::new();
    let (mut removed, mut taken_first, mut refused) = (0, 0, 0);
    let started = Instant::now();
    while removed < count() {
        assert!(removed > 0 || started.elapsed().as_secs() < 300, "no lock was ever removed");
        let ids = join_all((0..LOCKS).map(|_| peer.create())).await;
        for id in &ids {
            plant_stale_lock(site, id).await;
        }
        let sweep = site.tuslock(SWEEP).start();
        aim.wait().await;
        let requests = join_all(ids.iter().map(|id| peer.begin_writing(id))).await;
        let outcomes = sweep.finish().await.exits(0).column("outcome");

        for request in requests {
            let is_writing = request.is_writing(site).await;
            let has_its_lock = site.path(site.lock_name(&request.id)).exists();
            assert!(has_its_lock || !is_writing, "{} is written without a lock", request.id);
            refused += usize::from(!is_writing);
        }
        let removed_now = outcomes.iter().filter(|outcome| *outcome == "removed").count();
        removed += removed_now;
        taken_first += LOCKS - removed_now;
        aim.correct(removed_now < LOCKS * 3 / 4);
    }
    let server = site.backend;
    report(&format!("{server:?}: {removed} removed, {taken_first} taken first, {refused} refused"));
}
