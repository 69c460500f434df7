//! Helps us stay within the process's limit on open file descriptors.

use nix::sys::resource::{Resource, getrlimit};
use procfs::process::Process;

/// The maximum number of descriptors that one call to a store has open. A call to a disk store
/// opens a few folders and files. A call to a cloud store runs three requests at once, and each
/// request may leave one extra connection open.
pub const PER_CALL: usize = 6;
/// The number of descriptors kept free for the audit log, the terminal, name look-ups, credentials
/// and similar uses.
const RESERVED: usize = 16;

/// Returns the soft limit on open descriptors, which `ulimit -n` sets.
pub fn limit() -> usize {
    let soft_limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    soft_limit.try_into().unwrap_or(usize::MAX)
}

/// Returns how many more descriptors the stores may open: the limit, minus those that are already
/// open, minus `RESERVED`.
pub fn spare() -> usize {
    let open = Process::myself().and_then(|process| process.fd_count()).unwrap_or(0);
    limit().saturating_sub(open + RESERVED)
}
