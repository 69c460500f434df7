//! The checks that can refuse a new hold (an operator's lock on uploads) before we try to take any
//! lock.

use std::slice;
use std::time::Duration;

use futures::future::try_join_all;

use crate::engine::Ability;
use crate::engine::missing::{has_uploads, near_matches, no_such_upload};
use crate::engine::resolve::look_up;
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

/// Fails if a lock on one of the `ids` would keep no server away from an upload. That is so if
/// nothing shows that the upload is the server's, or if the id names no upload at all.
///
/// A store without any upload accepts every id, so that an operator can try holds on a new store.
pub(super) async fn check_are_uploads(view: &View, ids: &[UploadId]) -> Result<()> {
    Ability::Hold.check(view)?;
    let check = async |id| {
        let upload = view.upload(id).await;
        let found = upload.as_ref().ok().and_then(Option::as_ref);
        view.identity().check_is_the_servers(found).map_err(Error::useless_hold)?;
        let is_missing = found.is_none() && look_up(view, id).await?.missing.is_some();
        Ok::<_, Error>(is_missing.then_some(id))
    };
    let missing = try_join_all(ids.iter().map(check)).await?;
    match missing.into_iter().flatten().next() {
        Some(id) if has_uploads(view).await == Some(true) => {
            let near = near_matches(view, slice::from_ref(id)).await;
            Err(no_such_upload(view, id, &near))
        }
        _ => Ok(()),
    }
}
