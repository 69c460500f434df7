//! Lists a store's uploads, both locked and unlocked.

mod filter;
mod status;
pub(super) mod term;
mod tracker;
mod usage;

use std::collections::HashSet;

use futures::future::try_join_all;
use futures::{Stream, StreamExt, TryStreamExt, stream};

pub use self::filter::UploadFilter;
pub use self::status::{UploadState, UploadStatus};
pub(crate) use self::tracker::{Tracked, Tracker};
pub use self::usage::UploadTotal;
pub(crate) use self::usage::Usage;
use super::scan::scan_entries;
use super::{Ability, inspect};
use crate::lock::{STALL, Timestamp, Upload, UploadId};
use crate::store::{Error, ListedUpload, Result, View};

/// Returns the uploads that match `filter`, in batches and in no particular order. After an error
/// the list is incomplete.
pub async fn list_uploads<'a>(
    view: &'a View,
    filter: &'a UploadFilter,
) -> Result<impl Stream<Item = Result<Vec<UploadStatus>>> + Unpin + 'a> {
    Ability::ListUploads.check(view)?;
    let locks = Locks::read(view).await?;
    let batches = stream::try_unfold((view.uploads(), locks), async |(mut uploads, locks)| {
        let Some(batch) = uploads.try_next().await? else { return Ok(None) };
        let statuses = locks.statuses(view, filter, batch).await?;
        Ok(Some((statuses, (uploads, locks))))
    });
    Ok(Box::pin(batches))
}

/// Counts all the uploads of a store. Also returns how many of them could not be read.
pub(crate) async fn count_uploads(view: &View) -> Result<(Usage, u64)> {
    let (mut usage, mut unreadable, every_upload) = (Usage::default(), 0, UploadFilter::default());
    let mut batches = list_uploads(view, &every_upload).await?;
    while let Some(statuses) = batches.try_next().await? {
        for status in &statuses {
            usage.add(status);
            unreadable += u64::from(status.failure.is_some());
        }
    }
    Ok((usage, unreadable))
}

/// Finds the uploads that have failed silently, among `ids` or else in the whole store. Fails if an
/// upload cannot be read, because that upload may be one of them.
pub(super) async fn silent_failures(
    view: &View,
    ids: Option<&[UploadId]>,
) -> Result<Vec<UploadStatus>> {
    let mut batches = match ids {
        None => view.unfinished_uploads(),
        Some(ids) => {
            let read = async |id: &UploadId| {
                Ok(Vec::from_iter(view.upload(id).await?.map(|it| (id.clone(), Ok(it)))))
            };
            let uploads = try_join_all(ids.iter().map(read)).await;
            stream::iter([uploads.map(|it| it.concat())]).boxed()
        }
    };
    let mut failures = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        for (id, upload) in batch {
            let status = UploadStatus::new(view, id, Ok(Some(upload?)), &[]);
            failures.extend(status.state.is_a_silent_failure().then_some(status));
        }
    }
    Ok(failures)
}

/// Reads the status of one upload. An upload that does not exist is not an error.
pub(super) async fn status_of(view: &View, id: &UploadId) -> Result<UploadStatus> {
    let findings = inspect(view, id, &view.profile().policy()).await?;
    Ok(UploadStatus::new(view, id.clone(), view.upload(id).await, &findings))
}

/// The uploads that were locked when the listing began. The listing uses this set to avoid looking
/// up the lock of each unlocked upload.
struct Locks {
    ids: HashSet<UploadId>,
    read_at: Timestamp,
}

impl Locks {
    /// Scans the store, and records the id of each upload that has a lock. Any other entry counts
    /// too, if it may keep a server from taking the lock.
    async fn read(view: &View) -> Result<Self> {
        let read_at = view.clock().earliest();
        let mut ids = HashSet::new();
        let mut batches = scan_entries(view, view.profile().policy());
        while let Some(findings) = batches.try_next().await? {
            let locks = findings.into_iter().filter(|finding| finding.is_in_the_way());
            ids.extend(locks.filter_map(|lock| lock.artifact.id));
        }
        Ok(Self { ids, read_at })
    }

    /// Returns the status of each upload in `batch` that matches `filter` or cannot be read. Reads
    /// the locks again only for the uploads that may have one.
    async fn statuses(
        &self,
        view: &View,
        filter: &UploadFilter,
        mut batch: Vec<ListedUpload>,
    ) -> Result<Vec<UploadStatus>> {
        // Keep an upload that cannot be read, because it may be the one that the operator wants.
        batch.retain(|(id, upload)| {
            upload.as_ref().map_or(true, |it| filter.has_text(id, Some(it)))
        });
        let (may_be_locked, unlocked): (Vec<_>, Vec<_>) =
            batch.into_iter().partition(|listed| self.may_have_a_lock(listed));
        let policy = view.profile().policy();
        let status_with_fresh_locks = async |(id, upload): ListedUpload| {
            let findings = inspect(view, &id, &policy).await?;
            Ok::<_, Error>(UploadStatus::new(view, id, upload.map(Some), &findings))
        };
        let mut statuses =
            try_join_all(may_be_locked.into_iter().map(status_with_fresh_locks)).await?;
        for (id, upload) in unlocked {
            statuses.push(UploadStatus::new(view, id, upload.map(Some), &[]));
        }
        statuses.retain(|status| status.failure.is_some() || filter.admits(status));
        Ok(statuses)
    }

    /// Whether the upload may have a lock. True if it was locked when we read the locks. Also true
    /// if it was written shortly before that time or later. In that case, a new request may have
    /// locked the upload after we read the locks.
    fn may_have_a_lock(&self, (id, upload): &ListedUpload) -> bool {
        let written_at = upload.as_ref().ok().and_then(Upload::written_at);
        self.ids.contains(id) || written_at > Some(self.read_at - STALL)
    }
}
