//! How much may be open at once, within the limit on file descriptors.

use nix::sys::resource::{Resource, getrlimit};
use procfs::process::Process;

/// The most that one call to a store has open: a few folders and files, or three requests, each of
/// which may leave a spare connection.
pub const PER_CALL: usize = 6;
/// For the audit log, the terminal, name look-ups, credentials and the like.
const RESERVED: usize = 16;

/// The soft limit, which `ulimit -n` sets.
pub fn limit() -> usize {
    let soft_limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    soft_limit.try_into().unwrap_or(usize::MAX)
}

/// How many more descriptors the stores may open.
pub fn spare() -> usize {
    let open = Process::myself().and_then(|process| process.fd_count()).unwrap_or(0);
    limit().saturating_sub(open + RESERVED)
}
