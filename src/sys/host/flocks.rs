//! Who has a BSD `flock` on a file. No system call tells that, short of taking the lock.

use std::io;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use procfs::{Lock, LockKind, LockType};
use rustix::fs::makedev;

use super::table::is_in_the_outermost_namespace;
use crate::lock::Timestamp;
use crate::sys::{Mount, Stat};

/// A request takes its lock within this long of the trace that it leaves.
const TIME_TO_LOCK: Duration = Duration::from_millis(100);
/// A long scan must not report a lock that has long gone.
const TABLE_LIFE: Duration = Duration::from_secs(1);

/// A reading of `/proc/locks`. That stalls every lock on the machine for a moment, so one serves
/// for as long as it can.
#[derive(Default)]
pub struct Flocks(Mutex<Option<Table>>);

struct Table {
    read_at: Timestamp,
    exclusive: Vec<Lock>,
}

/// An exclusive `flock`.
pub struct Flock {
    pub pid: Option<i32>,
}

impl Flocks {
    /// `/proc/locks` leaves out the locks of other hosts, and of processes outside our pid namespace.
    pub fn shows_all_on(mount: &Mount) -> bool {
        mount.is_local() && is_in_the_outermost_namespace()
    }

    /// `traced_at` is when a request that may have the lock last showed itself.
    pub fn on(
        &self,
        file: &Stat,
        mount: &Mount,
        traced_at: Timestamp,
    ) -> io::Result<Option<Flock>> {
        let now = Timestamp::from(SystemTime::now());
        let is_current = |table: &Table| {
            table.read_at > traced_at + TIME_TO_LOCK && now.since(table.read_at) < TABLE_LIFE
        };
        let mut latest = self.0.lock();
        let table = match latest.take().filter(is_current) {
            Some(table) => table,
            None => Table { read_at: now, exclusive: read_exclusive()? },
        };
        let is_on_the_file = |lock: &&Lock| {
            let device = makedev(lock.devmaj, lock.devmin);
            lock.inode == file.id.inode
                && (device == file.id.device || Some(device) == mount.device)
        };
        let lock = latest.insert(table).exclusive.iter().find(is_on_the_file);
        Ok(lock.map(|lock| Flock { pid: lock.pid.filter(|&pid| pid > 0) }))
    }
}

fn read_exclusive() -> io::Result<Vec<Lock>> {
    let mut locks = procfs::locks().map_err(io::Error::other)?;
    locks.retain(|lock| lock.lock_type == LockType::FLock && matches!(lock.kind, LockKind::Write));
    Ok(locks)
}
