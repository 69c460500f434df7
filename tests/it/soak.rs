//! Holders and sweepers as processes, killed and stopped at random.
//! `TUSLOCK_SOAK=10m tests/run soak` is the long run; by default it lasts seconds.

use std::cell::Cell;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::join_all;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::support::witness::Witness;
use crate::support::{Backend, Ran, Raw, Site, Tuslock, eventually, id, millis, secs};

on_backends!([disk, fcntl, tusd, seaweedfs, azurite]: no_two_commands_overlap_and_nothing_is_left);

const UPLOADS: usize = 12;
/// On Azure a holder that is killed leaves little to sweep, so more is planted.
const AZURE_REMOVALS: u64 = 200;

struct Soak {
    site: Site,
    end: Instant,
    /// Short enough to be outlasted by a stop, and long enough for the store under this load.
    lease: Duration,
    holds: Cell<u64>,
    kills: Cell<u64>,
    stops: Cell<u64>,
    removals: Cell<u64>,
}

fn add(counter: &Cell<u64>, amount: u64) {
    counter.set(counter.get() + amount);
}

impl Soak {
    /// Each command leaves processes in groups and sessions of their own. They all have the
    /// upload's witness, so the next command exits 99 if one of them is still alive.
    fn hold(&self, upload: usize, work: Duration) -> Tuslock {
        let witness = Witness::new(self.site.scratch(id(upload).as_str()));
        let script = format!("{}; echo started; sleep {}", witness.escapists(), work.as_secs_f64());
        let mechanism = if self.site.backend == Backend::Fcntl { "--mechanism fcntl" } else { "" };
        self.site.tuslock(&format!(
            "hold {} --lease {}s --wait 300ms --timeout 40s --same-host {mechanism} -- sh -c {}",
            id(upload),
            self.lease.as_secs(),
            shlex::try_quote(&script).unwrap()
        ))
    }

    fn sweep(&self) -> Tuslock {
        self.site.tuslock("sweep --json --lock-age 0s --stop-age 0s --timeout 40s --same-host")
    }

    fn goes_on(&self) -> bool {
        let wants_removals =
            self.site.backend == Backend::Azurite && self.removals.get() < AZURE_REMOVALS;
        let is_overdue = Instant::now() > self.end + secs(120);
        Instant::now() < self.end || wants_removals && !is_overdue
    }

    /// Older servers leave a blob for each upload, also for those that the holds contend for. The
    /// service refuses to overwrite one that is leased.
    async fn keep_leaving_blobs(&self) {
        let Raw::Azure(container, prefix) = &self.site.raw else { return };
        for round in (0..).take_while(|_| self.goes_on()) {
            // Every ten minutes Azurite frees the deleted blobs, and meanwhile it answers nothing.
            // After very many blobs that takes minutes, so a long run leaves fewer.
            if self.removals.get() < AZURE_REMOVALS || round % 30 == 0 {
                for upload in 0..UPLOADS * 4 {
                    let name = format!("{prefix}{}", self.site.lock_name(&id(upload)));
                    container.blob_client(name).put_block_blob("lock").await.ok();
                }
            }
            sleep(secs(2)).await;
        }
    }

    async fn contend(&self, seed: u64) {
        let mut dice = Rng::with_seed(seed);
        let mut extra_tries = 0..100;
        while self.goes_on() || self.holds.get() == 0 {
            assert!(self.goes_on() || extra_tries.next().is_some(), "no hold was ever granted");
            let upload = dice.usize(..UPLOADS);
            match dice.u8(..20) {
                0 => self.stop_a_hold(upload).await,
                1..5 => self.kill_a_hold(upload, &mut dice).await,
                _ => self.count(self.hold(upload, millis(100)).run().await),
            }
        }
    }

    /// A lock that is removed under its holder shows as 125.
    fn count(&self, ran: Ran) {
        if ran.code != Some(124) {
            ran.exits(0);
            add(&self.holds, 1);
        }
    }

    /// By turns at any moment of its life, and while its command runs.
    async fn kill_a_hold(&self, upload: usize, dice: &mut Rng) {
        let mut running = self.hold(upload, secs(1)).start();
        if dice.bool() {
            running.read_line().await;
        }
        sleep(millis(dice.u64(..400))).await;
        running.signal(Signal::SIGKILL);
        let ran = running.finish().await;
        if ran.code.is_some() { self.count(ran) } else { add(&self.kills, 1) }
    }

    /// Its command would run on for ever, and others take the upload once the lease has run out.
    async fn stop_a_hold(&self, upload: usize) {
        let mut running = self.hold(upload, secs(200)).start();
        if running.read_line().await.is_empty() {
            return self.count(running.finish().await);
        }
        running.signal(Signal::SIGSTOP);
        sleep(self.lease + secs(3)).await;
        let next = self.hold(upload, millis(100)).run().await;
        running.signal(Signal::SIGCONT);
        self.count(next);
        running.finish().await.exits(125);
        add(&self.stops, 1);
    }

    async fn keep_sweeping(&self, seed: u64) {
        let mut dice = Rng::with_seed(seed);
        while self.goes_on() {
            let running = self.sweep().start();
            if dice.u8(..5) == 0 {
                sleep(millis(dice.u64(..400))).await;
                running.signal(Signal::SIGKILL);
            }
            let ran = running.finish().await;
            if ran.code.is_some() {
                add(&self.removals, ran.exits(0).record("summary")["removed"].as_u64().unwrap());
            }
            sleep(millis(200)).await;
        }
    }
}

async fn no_two_commands_overlap_and_nothing_is_left(backend: Backend) {
    let length = std::env::var("TUSLOCK_SOAK")
        .map_or(secs(6), |text| humantime::parse_duration(&text).unwrap());
    let site = Site::new(backend).await;
    let soak = Soak {
        end: Instant::now() + length,
        lease: secs(if site.endpoint.is_some() { 15 } else { 6 }),
        site,
        holds: Cell::new(0),
        kills: Cell::new(0),
        stops: Cell::new(0),
        removals: Cell::new(0),
    };
    let contenders = join_all((0..4).map(|seed| soak.contend(seed)));
    let sweepers = join_all((4..6).map(|seed| soak.keep_sweeping(seed)));
    tokio::join!(contenders, sweepers, soak.keep_leaving_blobs());
    if backend == Backend::Azurite {
        assert!(soak.removals.get() >= AZURE_REMOVALS, "only {:?} removals", soak.removals);
    }

    eventually("an empty store", async || {
        sleep(secs(1)).await;
        soak.sweep().run().await.exits(0);
        soak.site.names().await.is_empty()
    })
    .await;
    let [holds, kills, stops, removals] =
        [&soak.holds, &soak.kills, &soak.stops, &soak.removals].map(Cell::get);
    #[expect(clippy::print_stderr, reason = "the figures of a long run")]
    {
        eprintln!(
            "{backend:?}: {holds} holds, {kills} killed, {stops} stopped, {removals} removals"
        );
    }
}
