//! Finds the process that has a BSD `flock` on a file, by reading `/proc/locks`. No system call can
//! test for such a lock without taking it.

use std::io;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use procfs::{Lock, LockKind, LockType};
use rustix::fs::makedev;

use super::table::is_in_the_outermost_namespace;
use crate::lock::Timestamp;
use crate::sys::{Mount, Stat};

/// The longest time that we expect between a request creating or changing its lock file and that
/// request taking the `flock`.
const TIME_TO_LOCK: Duration = Duration::from_millis(100);
/// The maximum age of a snapshot, so that a long scan does not report locks released long ago.
const TABLE_LIFE: Duration = Duration::from_secs(1);

/// A cached snapshot of `/proc/locks`. Reading that file briefly blocks all file locking on the
/// machine, so we reuse a snapshot for as long as possible.
#[derive(Default)]
pub struct Flocks(Mutex<Option<Table>>);

/// The exclusive `flock`s that `/proc/locks` listed at the time `read_at`.
struct Table {
    read_at: Timestamp,
    exclusive: Vec<Lock>,
}

/// An exclusive `flock`.
pub struct Flock {
    pub pid: Option<i32>,
}

impl Flocks {
    /// Whether `/proc/locks` lists every `flock` on `mount`. It omits the locks of other hosts, and
    /// of processes outside our pid namespace.
    pub fn shows_all_on(mount: &Mount) -> bool {
        mount.is_local() && is_in_the_outermost_namespace()
    }

    /// Finds the exclusive `flock` on `file`, if there is one.
    ///
    /// `traced_at` is the time of the last sign of a request that may have the lock, such as the
    /// modification time of its lock file. A snapshot is reused only if it was taken late enough to
    /// include that request's lock.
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

/// Reads all exclusive `flock`s from `/proc/locks`.
fn read_exclusive() -> io::Result<Vec<Lock>> {
    let mut locks = procfs::locks().map_err(io::Error::other)?;
    locks.retain(|lock| lock.lock_type == LockType::FLock && matches!(lock.kind, LockKind::Write));
    Ok(locks)
}
