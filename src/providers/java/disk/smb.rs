//! Reads leases on an SMB network share without making their renewal fail. A lease is a lock that
//! expires unless its holder renews it.
//!
//! A server renews its lease by renaming a new file over `lease.json`. On SMB that rename fails
//! while any process has the old file open, and the server then loses the lease. Each renewal also
//! updates the modification time of the lease's folder, and we can read that time safely. So we
//! open a server's lease only when the next renewal is not due soon.

use std::io;
use std::time::Duration;

use crate::lock::name::{self, LEASE_FILE};
use crate::lock::{Artifact, Evidence, Timing, UploadId};
use crate::providers::folder::OpenFolder;
use crate::sys::{FileType, found};

/// For this long after a renewal, a lease is safe to open. A server renews every 10 s, so our read
/// ends before the next renewal, even if our clock is wrong by 2 s.
const JUST_RENEWED: Duration = Duration::from_secs(4);
/// We pad the lease files that tuslock writes to a multiple of this size.
///
/// A server's lease is always smaller, so the size shows who wrote a lease. It is always safe to
/// open one of our own leases, because tuslock waits for readers to close the file when it renews a
/// lease.
const PADDED_SIZE: usize = 1024;

/// If it is not safe to open the lease of `id` now, returns a description of the lease (an
/// `Artifact`). The description is based only on the lease's folder. Returns `None` if the caller
/// may open the lease.
pub(super) fn unopened_lease(locks: &OpenFolder, id: &UploadId) -> io::Result<Option<Artifact>> {
    if !locks.folder.readers_block_a_rename() {
        return Ok(None);
    }
    let name = name::lock(id);
    let folder = locks.folder.stat(&name)?;
    let mut lease = locks.root().artifact(&name, Evidence::Unopened, &folder);
    // The folder's time shows the last renewal, and not when the holder took the lock.
    lease.is_older_than_its_holder = true;

    let server_timing = Timing::default();
    let age = lease.seen_at.since(folder.modified);
    let has_expired = age > server_timing.lease + server_timing.policy().margin;
    if folder.file_type != FileType::Folder || has_expired {
        return Ok(None);
    }
    // It is safe to open the lease just after a renewal has finished. But a renewal that is still
    // in progress has already updated the folder's time. Such a renewal still holds the upload's
    // mutex (an entry in the lock folder), so check that the mutex is gone.
    if age < JUST_RENEWED && found(locks.folder.stat(&name::mutex(id)))?.is_none() {
        return Ok(None);
    }
    let file = found(locks.folder.open_folder(&name)?.stat(LEASE_FILE))?;
    let is_from_a_server = file.is_some_and(|file| file.size % PADDED_SIZE as u64 != 0);
    Ok(is_from_a_server.then_some(lease))
}

/// On SMB, pads our lease with spaces, so that its size distinguishes it from a server's lease.
pub(super) fn mark_as_ours(locks: &OpenFolder, json: &mut Vec<u8>) {
    if locks.folder.readers_block_a_rename() {
        json.resize(json.len().next_multiple_of(PADDED_SIZE), b' ');
    }
}
