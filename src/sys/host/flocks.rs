//! Finds the process that has a BSD `flock` on a file, by reading `/proc/locks`. No system call can
//! test for such a lock without taking it.

use std::io;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use procfs::{Lock, LockType};
use rustix::fs::makedev;

use super::lock_list::write_locks;
use super::table::{is_in_the_outermost_namespace, regular_files_of};
use crate::lock::Timestamp;
use crate::sys::{Mount, Stat};

/// A server first creates or changes its lock file, and then takes the `flock`. This is the longest
/// delay that we expect between those two steps.
const TIME_TO_LOCK: Duration = Duration::from_millis(100);
/// The maximum age of a snapshot of `/proc/locks`. Without a limit, a long scan would report locks
/// that were released long ago.
const MAX_SNAPSHOT_AGE: Duration = Duration::from_secs(1);

/// A cached snapshot of `/proc/locks`. Reading that file briefly blocks all file locking on the
/// machine, so we reuse a snapshot for as long as possible.
#[derive(Default)]
pub struct Flocks(Mutex<Option<Snapshot>>);

/// The exclusive `flock`s that `/proc/locks` listed at the time `read_at`.
struct Snapshot {
    read_at: Timestamp,
    exclusive: Vec<Lock>,
}

/// An exclusive `flock`.
pub struct Flock {
    /// The process that has the lock, or `None` if `/proc/locks` gives no usable pid.
    pub pid: Option<i32>,
}

impl Flocks {
    /// Whether `/proc/locks` lists every `flock` on `mount`. That file omits the locks of other
    /// hosts, and of processes outside our pid namespace.
    pub fn shows_all_on(mount: &Mount) -> bool {
        mount.is_local() && is_in_the_outermost_namespace()
    }

    /// Finds the exclusive `flock` on `file`, if there is one.
    ///
    /// `last_activity_at` is when we last saw activity from a request that may have the lock. For
    /// example, it can be the modification time of the lock file. We reuse the cached snapshot only
    /// if it is recent, and was taken after that request had time to take its lock.
    pub fn on(
        &self,
        file: &Stat,
        mount: &Mount,
        last_activity_at: Timestamp,
    ) -> io::Result<Option<Flock>> {
        let now = Timestamp::from(SystemTime::now());
        let is_current = |table: &Snapshot| {
            table.read_at > last_activity_at + TIME_TO_LOCK
                && now.since(table.read_at) < MAX_SNAPSHOT_AGE
        };
        let mut latest = self.0.lock();
        let table = match latest.take().filter(is_current) {
            Some(table) => table,
            None => Snapshot { read_at: now, exclusive: read_exclusive()? },
        };
        // On btrfs and overlayfs, `/proc/locks` shows the mount's device number, which differs from
        // the file's. So we accept both.
        let is_on_the_file = |lock: &&Lock| {
            let device = makedev(lock.devmaj, lock.devmin);
            // Two subvolumes of one btrfs can use the same inode number. So we also check that the
            // lock's process has this file open, if we may see its files.
            let has_it_open = || {
                let files = lock.pid.and_then(|pid| regular_files_of(pid).ok());
                files.is_none_or(|files| files.iter().any(|(id, _)| *id == file.id))
            };
            lock.inode == file.id.inode
                && (device == file.id.device
                    || Some(device) == mount.device && (mount.kind != "btrfs" || has_it_open()))
        };
        let lock = latest.insert(table).exclusive.iter().find(is_on_the_file);
        Ok(lock.map(|lock| Flock { pid: lock.pid.filter(|&pid| pid > 0) }))
    }
}

/// Reads all exclusive `flock`s from `/proc/locks`.
fn read_exclusive() -> io::Result<Vec<Lock>> {
    let mut locks = write_locks()?;
    locks.retain(|lock| lock.lock_type == LockType::FLock);
    Ok(locks)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lock is real. The second file is described as btrfs describes a file in another
    /// subvolume: it has the same inode number, and a device number of its own.
    #[test]
    fn a_lock_in_another_subvolume_of_btrfs_is_not_taken_for_this_files() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().lock().unwrap();
        let (locked, mut mount) = (Stat::of_path(file.path()).unwrap(), Mount::of(file.path()));
        mount.kind = "btrfs".into();
        let mut twin = locked;
        twin.id.device = u64::MAX;

        let is_locked =
            |file| Flocks::default().on(file, &mount, locked.modified).unwrap().is_some();
        assert!(is_locked(&locked));
        assert!(!is_locked(&twin));
    }
}
