//! Removing entries in batches, and the care that a file needs if servers take a kernel lock on it.
//!
//! A server opens such a file, and then tries to lock it for a while. It never checks that the name
//! still leads there. If it locked a file that we had unlinked, the next request would lock a new
//! file, and both would write. So we keep our own lock until nobody else has the old file open.

use std::cell::LazyCell;
use std::fs::File;
use std::io;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::root::CONCURRENCY;
use crate::error::{Error, Result};
use crate::lock::Permit;
use crate::store::Removal;
use crate::sys::{
    Folder, Job, TIME_TO_OPEN, Worker, descriptors, found, has_errno, is_open_elsewhere,
};

/// No server waits so long for a lock. tuspyserver waits longest, for 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(45);

/// What came of the removal of one entry.
pub struct FileRemoval {
    removal: Removal,
    /// A lock file that has lost its name. It goes to [`outlast_waiters`].
    unlinked: Option<File>,
}

impl From<Removal> for FileRemoval {
    fn from(removal: Removal) -> Self {
        Self { removal, unlinked: None }
    }
}

/// The outcome of an unlink that nothing guards.
pub fn removal_of(unlinked: io::Result<()>) -> io::Result<Removal> {
    match found(unlinked) {
        Err(error) if has_errno(&error, &[Errno::ESTALE]) => Ok(Removal::Changed),
        unlinked => Ok(unlinked?.map_or(Removal::Gone, |()| Removal::Removed)),
    }
}

/// Unlinks the lock file `name`, which the caller has open as `locked` and has locked.
pub fn unlink_lock_file(
    folder: &Folder,
    name: &str,
    locked: File,
    permit: &Permit,
) -> io::Result<FileRemoval> {
    match folder.is_open_elsewhere(&locked)? {
        Some(true) => Ok(Removal::Busy.into()),
        Some(false) => {
            Ok(FileRemoval { removal: removal_of(folder.unlink(name))?, unlinked: Some(locked) })
        }
        None if permit.needs_no_guard() => Ok(removal_of(folder.unlink(name))?.into()),
        None => Ok(Removal::Unguarded.into()),
    }
}

/// Runs `remove` on each permit, with the folders that `open` returns. `root` is the path of the lock
/// folder, for error messages. If one removal hangs, the earlier ones keep their results.
pub(super) async fn remove_batch<F: Send + 'static>(
    worker: &Worker,
    root: String,
    permits: &[Permit],
    open: impl FnOnce() -> Result<F> + Send + 'static,
    remove: impl Fn(&F, &Permit) -> io::Result<FileRemoval> + Send + 'static,
) -> Vec<Result<Removal>> {
    let (finished, results) = mpsc::channel();
    let batch = permits.to_vec();
    // All batches together must leave most descriptors to the rest of the program.
    let most_open = descriptors::limit() / CONCURRENCY / 8;
    let remove_each = move |job: &Job| {
        let folders = LazyCell::new(open);
        let mut unlinked = Vec::new();
        for permit in job.work_through(batch) {
            let name = &permit.artifact().name;
            let failed = |cause| Error::io(format_args!("remove {root}{name}"), &cause);
            let folders = folders.as_ref().map_err(Error::clone);
            let result = folders.and_then(|folders| remove(folders, &permit).map_err(failed));
            let result = result.map(|removed| {
                unlinked.extend(removed.unlinked);
                removed.removal
            });
            // Sending fails only if the job has timed out, and then nobody needs the result.
            finished.send(result).ok();
            if unlinked.len() > most_open {
                outlast_waiters(&mut unlinked, || job.report_progress());
            }
        }
        outlast_waiters(&mut unlinked, || job.report_progress());
        Ok(())
    };
    let ending = worker.run_job(remove_each).await;
    let mut results: Vec<_> = results.try_iter().collect();
    if let Err(error) = ending {
        results.resize(permits.len(), Err(error));
    }
    results
}

/// Closes each of the `unlinked` files, and so unlocks it, once nobody else has it open.
/// `on_progress` is called throughout, to show that the wait is no hung mount.
fn outlast_waiters(unlinked: &mut Vec<File>, on_progress: impl Fn()) {
    let started = Instant::now();
    while !unlinked.is_empty() && started.elapsed() < LONGEST_WAIT {
        on_progress();
        thread::sleep(TIME_TO_OPEN);
        unlinked.retain(|file| !matches!(is_open_elsewhere(file), Ok(Some(false))));
    }
    unlinked.clear();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;
    use crate::lock::fixtures::{NOW, artifact, lease_until};
    use crate::lock::{Kind, Policy};

    #[tokio::test]
    async fn removals_before_one_that_hangs_keep_their_results() {
        let stale = || {
            let lease = artifact(Kind::Lock, lease_until(-900_000), 900_000);
            Permit::if_stale(lease, NOW, &Policy::default(), |_, _| {}).unwrap()
        };
        let (answer, answers) = mpsc::channel();
        answer.send(Removal::Removed).unwrap();
        let remove = move |(): &(), _: &Permit| Ok(answers.recv().unwrap_or(Removal::Gone).into());
        let worker = Worker::new("/mnt/slow", Duration::from_millis(200));

        let permits = [stale(), stale(), stale()];
        let results = remove_batch(&worker, String::new(), &permits, || Ok(()), remove).await;
        let results: Vec<_> = results.into_iter().map(|it| it.map_err(|it| it.kind())).collect();
        let unanswered = Err(ErrorKind::Unavailable);
        assert_eq!(results, [Ok(Removal::Removed), unanswered, unanswered]);
    }
}
