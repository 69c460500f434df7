//! Tests whether the file system supports the operations that the servers' locks depend on.

use std::io;

use super::kernel;
use super::mutex::Mutex;
use crate::lock::{Refusal, UploadId};
use crate::providers::folder::{self, OpenFolder};
use crate::store::{Check, Taker};
use crate::sys::{Folder, Sharing, found};

/// How many threads try to create the same folder at the same time.
const RACERS: usize = 4;
/// How many times the threads race to create the folder.
const ROUNDS: usize = 25;

/// Tests whether `mkdir`, `rename` and kernel locks work as the servers need. The temporary entries
/// of these tests are named after `scratch`. This id is made up by tuslock and has no real upload.
pub(super) fn exclusion(locks: &OpenFolder, scratch: &UploadId) -> io::Result<Vec<Check>> {
    Ok(vec![
        check_mkdir(locks, scratch)?,
        check_rename(locks, scratch)?,
        check_fcntl(locks, scratch)?,
    ])
}

/// Checks that exactly one thread succeeds when several create the same folder at the same time.
fn check_mkdir(locks: &OpenFolder, scratch: &UploadId) -> io::Result<Check> {
    const NAME: &str = "mkdir-exclusion";
    for _ in 0..ROUNDS {
        let start = std::sync::Barrier::new(RACERS);
        let race = || {
            start.wait();
            Mutex::try_take(locks, scratch)
        };
        let taken: io::Result<Vec<_>> = std::thread::scope(|scope| {
            let racers: Vec<_> = (0..RACERS).map(|_| scope.spawn(race)).collect();
            racers.into_iter().filter_map(|racer| racer.join().ok()).collect()
        });
        let winners = taken?.iter().flatten().count();
        if winners != 1 {
            let finding = format!(
                "{winners} of {RACERS} racing mkdirs won, so lease folders do not work as locks"
            );
            return Ok(Check::fail(NAME, finding, "move the store to a POSIX file system"));
        }
    }
    let finding =
        format!("each race of {RACERS} mkdirs on this host had one winner, in {ROUNDS} rounds");
    Ok(Check::pass(NAME, finding))
}

/// Checks that a rename can replace an existing file. Servers need this to renew a lease (a lock
/// that expires).
fn check_rename(locks: &OpenFolder, scratch: &UploadId) -> io::Result<Check> {
    const NAME: &str = "rename";
    let fix = "move the store to a POSIX file system";
    Ok(match folder::try_on_scratch(&locks.folder, scratch, replace)? {
        Ok(()) => {
            Check::pass(NAME, "a rename can replace a file, which is needed to renew a lease")
        }
        Err(cause) => Check::fail(
            NAME,
            format!("a rename cannot replace a file, so no lease can be renewed: {cause}"),
            fix,
        ),
    })
}

/// Creates the file `to`, and then renames `from` over it.
fn replace(folder: &Folder, from: &str, to: &str) -> io::Result<()> {
    folder.create_file(to)?;
    folder.rename(from, to)
}

/// Checks that a second kernel lock on the same file is refused.
fn check_fcntl(locks: &OpenFolder, scratch: &UploadId) -> io::Result<Check> {
    const NAME: &str = "fcntl-exclusion";
    let take = || kernel::acquire(locks, scratch, Taker::Server, Sharing::Exclusive);
    // The first lock is kept while the second is tried.
    let is_exclusive =
        take().and_then(|first| Ok(take()?.err() == Some(Refusal::Held) && first.is_ok()));
    found(locks.folder.unlink(scratch.as_str()))?;
    let finding = match is_exclusive {
        Ok(true) => return Ok(Check::pass(NAME, "a second kernel lock on this host is refused")),
        Ok(false) => {
            "two kernel locks were granted at once, so 1.x servers do not keep each other out"
                .into()
        }
        Err(cause) => format!("a kernel lock cannot be taken: {cause}"),
    };
    Ok(Check::fail(NAME, finding, "use lease folders (2.x), or a mount with POSIX locks"))
}
