//! Reads `/proc/locks`, the kernel's list of the file locks on this host.

use std::fs::File;
use std::io::{self, Read};

use procfs::{FromBufRead, Lock, LockKind, Locks};

use crate::sys::found;

/// Room for a usual list, so that the kernel writes as much of it as it can in one piece.
const USUAL_BYTES: usize = 64 * 1024;

/// Reads the write locks that processes hold now. The result can have a lock twice.
pub(super) fn write_locks() -> io::Result<Vec<Lock>> {
    let mut list = String::with_capacity(USUAL_BYTES);
    // The kernel writes a long list in pieces. If a lock is released between two pieces, another
    // lock is left out. So we read the list twice.
    for _ in 0..2 {
        // "Not found" must not reach the callers. They would take it to mean that the lock file is
        // gone.
        let mut file = found(File::open("/proc/locks"))?.ok_or_else(|| {
            io::Error::other("there is no /proc/locks, as under systemd's ProcSubset=pid")
        })?;
        file.read_to_string(&mut list)?;
    }
    write_locks_in(&list)
}

/// Parses the write locks in `list`, which has the format of `/proc/locks`.
///
/// A line with `->` describes a process that only waits for a lock, so we skip that line. Such a
/// line may also have `<none>` in place of a file, and the parser would then reject the whole list.
fn write_locks_in(list: &str) -> io::Result<Vec<Lock>> {
    let held: String = list.split_inclusive('\n').filter(|line| !line.contains("->")).collect();
    let Locks(mut locks) = Locks::from_buf_read(held.as_bytes()).map_err(io::Error::other)?;
    locks.retain(|lock| matches!(lock.kind, LockKind::Write));
    Ok(locks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_waits_is_no_holder_and_hides_no_lock() {
        let list = "1: LEASE  BREAKING  READ 10 fe:01:7 0 EOF\n\
                    1: -> LEASE  BREAKER   WRITE 11 <none>:0 0 EOF\n\
                    2: FLOCK  ADVISORY  WRITE 12 fe:01:8 0 EOF\n\
                    2: -> FLOCK  ADVISORY  WRITE 13 fe:01:8 0 EOF\n";
        let holders: Vec<_> = write_locks_in(list).unwrap().iter().map(|lock| lock.pid).collect();
        assert_eq!(holders, [Some(12)]);
    }
}
