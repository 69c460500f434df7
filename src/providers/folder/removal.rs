//! Removes entries in batches, with extra care for files on which servers take a kernel lock.
//!
//! A server opens such a lock file, and then keeps trying to lock it for a while. The server never
//! checks that the name still refers to the opened file. Suppose that we unlink a file, and the
//! server then locks it. The next request then creates and locks a new file, and both requests
//! write the upload at the same time. So after we unlink a lock file, we keep our own lock on it
//! until no other process has it open.

use std::cell::LazyCell;
use std::fs::File;
use std::io;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::lock::Permit;
use crate::store::Removal;
use crate::sys::{
    Folder, Job, TIME_TO_OPEN, Worker, descriptors, found, is_open_elsewhere, is_stale_handle,
};

/// How many threads work on a folder at the same time. The kernel locks a folder for each removal
/// in it, so more threads would only wait for that lock.
pub(super) const CONCURRENCY: usize = 4;
/// The longest time for which we keep our lock on a file after we have unlinked it. This is longer
/// than any server waits for a lock: tuspyserver waits longest, for 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(45);

/// The result of removing one entry.
pub struct FileRemoval {
    removal: Removal,
    /// A lock file that we have unlinked and still have locked. [`close_when_unused`] closes it.
    unlinked: Option<File>,
}

impl From<Removal> for FileRemoval {
    fn from(removal: Removal) -> Self {
        Self { removal, unlinked: None }
    }
}

/// Converts the result of a plain `unlink` or `rmdir` to a [`Removal`]. A missing entry counts as
/// gone. A stale NFS file handle (`ESTALE`) counts as a changed entry.
pub fn removal_of(unlinked: io::Result<()>) -> io::Result<Removal> {
    match found(unlinked) {
        Err(error) if is_stale_handle(&error) => Ok(Removal::Changed),
        unlinked => Ok(unlinked?.map_or(Removal::Gone, |()| Removal::Removed)),
    }
}

/// Unlinks the lock file `name`, unless another process has it open. The caller must already have
/// opened and locked the file, and passes it as `locked`.
///
/// If we cannot tell whether another process has the file open, `permit` (the permission to remove
/// this file) decides. We unlink the file only if `permit` allows a removal without that check.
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

/// Removes a batch of entries on a worker thread, and returns one result for each permit. A permit
/// is the permission to remove one entry.
///
/// `open` opens the folders once, and `remove` is then called with those folders for each permit.
/// `root` is the path of the lock folder, for error messages. If one removal hangs, the results of
/// the earlier removals are still returned.
pub(super) async fn remove_batch<F: Send + 'static>(
    worker: &Worker,
    root: String,
    permits: &[Permit],
    open: impl FnOnce() -> Result<F> + Send + 'static,
    remove: impl Fn(&F, &Permit) -> io::Result<FileRemoval> + Send + 'static,
) -> Vec<Result<Removal>> {
    let (finished, results) = mpsc::channel();
    let batch = permits.to_vec();
    // Limit the files that a batch keeps open, so that all batches together leave most file
    // descriptors free for the rest of the program.
    let max_open_files = descriptors::limit() / CONCURRENCY / 8;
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
            if unlinked.len() > max_open_files {
                close_when_unused(&mut unlinked, || job.report_progress());
            }
        }
        close_when_unused(&mut unlinked, || job.report_progress());
        Ok(())
    };
    let job_result = worker.run_job(remove_each).await;
    let mut results: Vec<_> = results.try_iter().collect();
    if let Err(error) = job_result {
        // Each permit that has no result yet gets the job's error.
        results.resize(permits.len(), Err(error));
    }
    results
}

/// Closes each of the `unlinked` files as soon as no other process has it open, or at the latest
/// after [`LONGEST_WAIT`]. Closing a file also unlocks it.
///
/// `on_progress` is called regularly, so that this wait is not mistaken for a hung mount.
fn close_when_unused(unlinked: &mut Vec<File>, on_progress: impl Fn()) {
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
        // Only one result is sent, so the second call of `remove` blocks until the timeout.
        let (answer, answers) = mpsc::channel();
        answer.send(Removal::Removed).unwrap();
        let remove = move |(): &(), _: &Permit| Ok(answers.recv().unwrap_or(Removal::Gone).into());
        let worker = Worker::new("/mnt/slow", Duration::from_millis(200));

        let permits = [stale(), stale(), stale()];
        let results = remove_batch(&worker, String::new(), &permits, || Ok(()), remove).await;
        let results: Vec<_> = results.into_iter().map(|it| it.map_err(|it| it.kind())).collect();
        let timed_out = Err(ErrorKind::Unavailable);
        assert_eq!(results, [Ok(Removal::Removed), timed_out, timed_out]);
    }
}
