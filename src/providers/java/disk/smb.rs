//! Reading leases on SMB without breaking them.
//!
//! A server renews its lease by renaming a new file over `lease.json`. On SMB that fails while
//! somebody has the old file open, and the server then loses the lease. Each renewal also sets the
//! time of the lease's folder, and we can read that time safely. So we open a server's lease only
//! when the next renewal is far away.

use std::io;
use std::time::Duration;

use crate::lock::name::{self, LEASE_FILE};
use crate::lock::{Artifact, Evidence, Timing, UploadId};
use crate::providers::folder::OpenFolder;
use crate::sys::{FileType, found};

/// A server renews every 10 s. This much after a renewal there is still time to read the lease,
/// even if our clock is 2 s off.
const JUST_RENEWED: Duration = Duration::from_secs(4);
/// Our own leases are padded to a multiple of this size, which no server's lease reaches. Our
/// renewals wait for readers, so a lease of such a size can be opened at any time.
const PADDED_SIZE: usize = 1024;

/// The artifact for the lease of `id`, if that must not be opened now.
pub(super) fn unopened_lease(locks: &OpenFolder, id: &UploadId) -> io::Result<Option<Artifact>> {
    if !locks.folder.readers_block_a_rename() {
        return Ok(None);
    }
    let name = name::lock(id);
    let folder = locks.folder.stat(&name)?;
    let mut lease = locks.root().artifact(&name, Evidence::Unopened, &folder);
    // The folder's time is that of the last renewal, and not that of the holder's arrival.
    lease.is_inherited = true;

    let servers = Timing::default();
    let age = lease.seen_at.since(folder.modified);
    let has_run_out = age > servers.lease + servers.policy().margin;
    if folder.file_type != FileType::Folder || has_run_out {
        return Ok(None);
    }
    // A renewal that is under way has already set the folder's time, and still has the mutex.
    if age < JUST_RENEWED && found(locks.folder.stat(&name::mutex(id)))?.is_none() {
        return Ok(None);
    }
    let file = found(locks.folder.open_folder(&name)?.stat(LEASE_FILE))?;
    let is_a_servers = file.is_some_and(|file| file.size % PADDED_SIZE as u64 != 0);
    Ok(is_a_servers.then_some(lease))
}

/// Pads a lease of ours with spaces on SMB, so that its size tells it from a server's.
pub(super) fn mark_as_ours(locks: &OpenFolder, json: &mut Vec<u8>) {
    if locks.folder.readers_block_a_rename() {
        json.resize(json.len().next_multiple_of(PADDED_SIZE), b' ');
    }
}
