//! The least that a job on lease folders can cost: its system calls, with no judgement, no guard
//! and no output. Use it only on scratch stores.

use std::fs::{self, File};
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};

/// Reads every lease, as `ls` must.
pub fn ls(locks: &str) -> Duration {
    for_each_lease(locks, read_lease)
}

/// Removes every lease as `sweep` must: it reads the lease again while it has the servers' mutex.
pub fn sweep(locks: &str) -> Duration {
    for_each_lease(locks, |folder, name| {
        let mutex = name.replace(".lock", ".mutex");
        read_lease(folder, name);
        mkdirat(folder, &mutex, Mode::RWXU).unwrap();
        read_lease(folder, name);
        unlinkat(folder, format!("{name}/lease.json"), AtFlags::empty()).unwrap();
        unlinkat(folder, name, AtFlags::REMOVEDIR).unwrap();
        unlinkat(folder, &mutex, AtFlags::REMOVEDIR).unwrap();
    })
}

fn read_lease(folder: &File, name: &str) {
    let lease = openat(folder, format!("{name}/lease.json"), OFlags::NOFOLLOW, Mode::empty());
    let mut lease = File::from(lease.unwrap());
    let size = lease.metadata().unwrap().len();
    assert_eq!(lease.read(&mut [0; 4096]).unwrap() as u64, size);
}

/// Lists `locks`, and shares its entries among one thread for each core.
fn for_each_lease(locks: &str, work: fn(&File, &str)) -> Duration {
    let (started, folder) = (Instant::now(), File::open(locks).unwrap());
    let entries = fs::read_dir(locks).unwrap();
    let names = Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    let share = names.len().div_ceil(thread::available_parallelism().unwrap().get());
    thread::scope(|scope| {
        for names in names.chunks(share) {
            scope.spawn(|| names.iter().for_each(|name| work(&folder, name)));
        }
    });
    started.elapsed()
}
