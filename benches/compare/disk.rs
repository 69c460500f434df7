//! Lease folders, on tmpfs and on the file system that holds `target`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, UNIX_EPOCH};

use tempfile::TempDir;
use tuslock::engine::Locker;
use tuslock::lock::UploadId;
use tuslock::store::{Address, Options};

use crate::floor;
use crate::measure::{
    LONG_AGO, ROUNDS, Run, compare, ids, lease, median, peak_mb, report, run, shell, tuslock,
};

pub const TMPFS: &str = "/dev/shm";
const DISK: &str = env!("CARGO_TARGET_TMPDIR");
const PROCESSES: usize = 1000;
const ARTIFACT: &str = r#"{"type":"artifact""#;

struct Store(TempDir);

impl Store {
    fn of_expired_leases(within: &str, count: usize) -> Self {
        Self::of_leases(within, count, LONG_AGO)
    }

    fn of_leases(within: &str, count: usize, expires_at: u64) -> Self {
        let store = Self(tempfile::tempdir_in(within).unwrap());
        let (locks, then) =
            (store.0.path().join("locks"), UNIX_EPOCH + Duration::from_millis(LONG_AGO));
        fs::create_dir(&locks).unwrap();
        for id in ids(count) {
            let folder = locks.join(format!("{id}.lock"));
            fs::create_dir(&folder).unwrap();
            let mut file = File::create(folder.join("lease.json")).unwrap();
            file.write_all(lease(&id, expires_at).as_bytes()).unwrap();
            file.set_modified(then).unwrap();
            File::open(folder).unwrap().set_modified(then).unwrap();
        }
        nix::unistd::syncfs(File::open(locks).unwrap()).unwrap();
        store
    }

    fn locks(&self) -> String {
        format!("{}/locks", self.0.path().display())
    }

    fn tuslock(&self, args: &str) -> Run {
        run(tuslock(&format!("{args} -s {}", self.locks())), ARTIFACT)
    }

    /// `show` and `release` of an upload that has data, so that the process table is read.
    fn point_times(&self, id: &str) -> [Duration; 2] {
        let upload = self.0.path().join("uploads").join(id);
        fs::create_dir_all(&upload).unwrap();
        File::create(upload.join("data")).unwrap().set_modified(UNIX_EPOCH).unwrap();
        let running = procfs::process::all_processes().unwrap().count();
        let sleep = || Command::new("sleep").arg("600").spawn().unwrap();
        let sleepers: Vec<_> = (running..PROCESSES).map(|_| sleep()).collect();
        let times = ["show", "release"]
            .map(|command| median((0..21).map(|_| self.tuslock(&format!("{command} {id}")).time)));
        for mut sleeper in sleepers {
            sleeper.kill().unwrap();
            sleeper.wait().unwrap();
        }
        fs::remove_dir_all(self.0.path().join("uploads")).unwrap();
        times
    }

    fn assert_empty(&self) {
        assert_eq!(fs::read_dir(self.locks()).unwrap().count(), 0);
    }
}

pub fn against_find() {
    let (count, store) = (100_000, Store::of_expired_leases(TMPFS, 100_000));
    let pairs = [(); ROUNDS].map(|()| {
        let find = format!("find {} -name lease.json -exec cat {{}} + | jq -c .", store.locks());
        let (ours, theirs) = (store.tuslock("ls --json"), run(shell(&find), "holderId"));
        assert_eq!((ours.count, theirs.count), (count, count));
        (ours.time, theirs.time)
    });
    compare("ls --json, 100,000 leases on tmpfs", "find, cat and jq", &pairs, 1.0 / 6.0);

    let pairs = [(); ROUNDS].map(|()| (store.tuslock("ls --json").time, floor::ls(&store.locks())));
    compare("ls --json, 100,000 leases on tmpfs", "the floor", &pairs, 1.5);

    for (name, within, limit) in [("tmpfs", TMPFS, 1.0), ("disk", DISK, 1.6)] {
        let emptied = |remove: &dyn Fn(&Store) -> Duration| {
            let store = Store::of_expired_leases(within, 20_000);
            let time = remove(&store);
            store.assert_empty();
            time
        };
        let find = |store: &Store| {
            run(shell(&format!("find {} -mindepth 1 -delete", store.locks())), "\n").time
        };
        let rounds = [(); ROUNDS].map(|()| {
            let ours = emptied(&|store| store.tuslock("sweep --quiet").time);
            (ours, emptied(&find), emptied(&|store| floor::sweep(&store.locks())))
        });
        let job = format!("sweep, 20,000 leases on {name}");
        compare(&job, "find -delete", &rounds.map(|(ours, find, _)| (ours, find)), limit);
        compare(&job, "the floor", &rounds.map(|(ours, _, floor)| (ours, floor)), 1.25);
    }
}

/// Measures the peak after two whole polls. The first prints every lease, and the second is the
/// one that notices a lease that we have removed.
pub fn watch_memory() {
    let count = 300_000;
    let in_an_hour = UNIX_EPOCH.elapsed().unwrap() + Duration::from_hours(1);
    let store = Store::of_leases(TMPFS, count, in_an_hour.as_millis() as u64);
    let mut watch = tuslock(&format!("watch --json -s {}", store.locks()));
    let mut watch = watch.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut events = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(events.by_ref().take(count).filter(|it| it.contains("acquired")).count(), count);
    fs::remove_dir_all(format!("{}/{}.lock", store.locks(), ids(1).collect::<String>())).unwrap();
    assert!(events.any(|event| event.contains("released") || event.contains("expired")));
    let peak = peak_mb(watch.id()).unwrap();
    watch.kill().unwrap();
    watch.wait().unwrap();
    report("watch, 300,000 held leases", &format!("peak {peak:.0} MB"), "200 MB", peak <= 200.0);
}

pub fn at_scale() {
    let [small, large] = [100_000, 1_000_000].map(|count| {
        let store = Store::of_expired_leases(TMPFS, count);
        let id = ids(1).collect::<String>();
        let point = store.point_times(&id);
        let runs = [store.tuslock("ls --json"), store.tuslock("sweep --json")];
        assert_eq!([runs[0].count, runs[1].count, runs[1].summary("removed")], [count; 3]);
        store.assert_empty();
        (runs, point)
    });
    for (index, command) in ["ls --json", "sweep --json"].into_iter().enumerate() {
        let (small, large) = (&small.0[index], &large.0[index]);
        let growth = large.time.div_duration_f64(small.time);
        let figures = format!(
            "{:.2?}, {growth:.1} times that of 100,000; peak {:.0} MB; first line after {:.1?}",
            large.time, large.peak_mb, large.first_line
        );
        let is_met =
            large.peak_mb < 50.0 && growth < 13.0 && large.first_line < Duration::from_millis(250);
        report(
            &format!("{command}, a million leases"),
            &figures,
            "under 50 MB, linear, at once",
            is_met,
        );
    }
    for (index, command) in ["show", "release"].into_iter().enumerate() {
        let (small, large) = (small.1[index], large.1[index]);
        let figures = format!("{large:.1?} among a million leases, {small:.1?} among 100,000");
        report(
            &format!("{command}, start to end, among {PROCESSES} processes"),
            &figures,
            "under 30 ms",
            large.max(small) < Duration::from_millis(30),
        );
    }
}

pub fn long_table() {
    let store = Store::of_expired_leases(TMPFS, 250_000);
    let table = run(tuslock(&format!("ls -s {}", store.locks())), "  stale  ");
    assert_eq!(table.count, 250_000);
    let figures = format!("{:.2?}; peak {:.0} MB", table.time, table.peak_mb);
    report("a table of 250,000 rows", &figures, "150 MB", table.peak_mb <= 150.0);
}

pub async fn release_latency() {
    let store = Store::of_expired_leases(TMPFS, 0);
    let mut options = Options::default();
    options.timing.poll = Duration::from_millis(5);
    let locker = Locker::new(Address::Disk(store.locks().into()).open(&options).await.unwrap());
    let mut slowest = Duration::ZERO;
    for phase in 0..20 {
        let guard = locker.try_lock(&UploadId::new("a").unwrap()).await.unwrap().unwrap();
        let mut release =
            tuslock(&format!("release a --quiet -s {}", store.locks())).spawn().unwrap();
        guard.stop_requested().await;
        tokio::time::sleep(Duration::from_millis(phase * 10)).await;
        let left = Instant::now();
        guard.release().await.unwrap().unwrap();
        assert!(release.wait().unwrap().success());
        slowest = slowest.max(left.elapsed());
    }
    let figures = format!("{slowest:.0?} at worst, of 20");
    report(
        "release, from the holder's leaving",
        &figures,
        "250 ms",
        slowest < Duration::from_millis(250),
    );
}
