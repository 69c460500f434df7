//! The checks that can refuse a new hold (an operator's lock on uploads) before we try to take any
//! lock.

use std::time::Duration;

use crate::engine::missing::blind_spot_of;
use crate::error::{Error, ErrorKind, Result};
use crate::lock::UploadId;
use crate::store::{Profile, View};
use crate::sys::descriptors;

const MAX_UPLOADS: usize = 256;

/// Checks a hold's lease, which is how long its locks last without a renewal. The lease must be
/// long enough to be renewed. It must also be short enough that a crash does not block the uploads
/// for hours.
pub(crate) fn check_lease(lease: Duration) -> Result<()> {
    if (1..=3600).contains(&lease.as_secs()) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Invalid, "a hold's lease must be from 1s to 1h"))
}

/// Fails if `uploads` is more than one hold may cover.
pub(crate) fn check_upload_count(uploads: usize) -> Result<()> {
    if uploads > MAX_UPLOADS {
        let message = format!("a hold covers at most {MAX_UPLOADS} uploads");
        return Err(Error::new(ErrorKind::Invalid, message)
            .with_hint("split the uploads between several holds"));
    }
    Ok(())
}

/// Fails if `uploads` is more than one hold may cover, or if the hold would need too many open
/// files. Also fails if the lease length in `profile` (the description of the store) is invalid. We
/// check the open files in advance. If a hold ran out of file descriptors halfway, it could not
/// even release its locks.
pub(super) fn check_size(profile: &Profile, uploads: usize) -> Result<()> {
    check_upload_count(uploads)?;
    check_lease(profile.timing.lease)?;
    let descriptors_for_locks = uploads * profile.descriptors_per_lock;
    let needed = descriptors_for_locks + profile.concurrency * descriptors::PER_CALL;
    // A hold on one upload is always allowed. `profile.concurrency` was already lowered to fit the
    // limit on open files, and some descriptors are kept in reserve.
    if needed <= profile.max_open_files || descriptors_for_locks <= profile.descriptors_per_lock {
        return Ok(());
    }
    let limit = descriptors::limit();
    let message =
        format!("a hold on {uploads} uploads needs more than the limit of {limit} open files");
    // Suggest a limit that would be high enough.
    let enough = (limit + needed - profile.max_open_files).next_power_of_two();
    Err(Error::new(ErrorKind::Unsupported, message)
        .with_hint(format!("raise it with ulimit -n {enough}, or hold fewer uploads")))
}

/// Fails if the uploads belong to a server that would not notice our locks.
pub(super) async fn check_is_seen(view: &View, ids: &[UploadId]) -> Result<()> {
    blind_spot_of(view, ids).await?.map_or(Ok(()), |blind_spot| Err(useless_hold(&blind_spot.why)))
}

/// Returns the error for a hold that the servers would ignore. `why` says why they would ignore it.
pub(crate) fn useless_hold(why: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("a hold would not keep the servers out: {why}"))
        .with_hint("stop the servers instead")
}
