//! Finds a hold (an operator's lock on one or more uploads) in a store, and ends it.

use futures::StreamExt;

use super::{HoldOutcome, change_owners_of_all};
use crate::lock::{Owner, OwnerChange, Span, Timestamp, UploadId};
use crate::store::{Depth, Error, ErrorKind, Result, Store, View};

/// A hold as a store records it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredHold {
    /// The record that describes the hold. Each upload has its own copy, and this is the copy that
    /// expires first. Its mode is replaced with the lowest mode that the hold has on any upload.
    pub owner: Owner,
    /// The uploads that still record the hold, sorted by id.
    pub uploads: Vec<UploadId>,
    /// When the hold was read.
    pub seen_at: Timestamp,
}

impl StoredHold {
    /// Scans the store for the hold whose id is `hold`, and returns `None` if there is no such
    /// hold. The scan stops as soon as all the hold's uploads are found. Fails if some were not
    /// found and an entry could not be read, because that entry may record the hold.
    pub async fn find(view: &View, hold: &str) -> Result<Option<Self>> {
        let mut found: Option<Self> = None;
        let mut read_failure = None;
        let mut scan = view.scan(Depth::Full);
        while !found.as_ref().is_some_and(Self::is_whole)
            && let Some(batch) = scan.next().await
        {
            for artifact in batch? {
                if let Some(cause) = artifact.read_failure() {
                    read_failure =
                        Some(format!("cannot read {}: {cause}", view.profile().path(&artifact)));
                }
                let owner = artifact
                    .owners()
                    .iter()
                    .find(|owner| owner.hold.eq_ignore_ascii_case(hold.trim()));
                let Some((owner, id)) = owner.zip(artifact.id.clone()) else { continue };
                let stored = found.get_or_insert_with(|| Self {
                    owner: owner.clone(),
                    uploads: Vec::new(),
                    seen_at: artifact.seen_at,
                });
                stored.add(id, owner);
            }
        }
        let is_whole = found.as_ref().is_some_and(Self::is_whole);
        if !is_whole && let Some(message) = read_failure {
            return Err(Error::new(ErrorKind::Other, message)
                .with_hint("the hold may be recorded there; run tuslock as the server's user"));
        }
        Ok(found)
    }

    /// Adds the upload `id` to the hold. `owner` is the hold's record on that upload. Afterwards,
    /// `self.owner` is the record that expires first, with the lowest mode that we have seen.
    fn add(&mut self, id: UploadId, owner: &Owner) {
        // A listing can have a name twice, if its entry is replaced meanwhile.
        if let Err(index) = self.uploads.binary_search(&id) {
            self.uploads.insert(index, id);
        }
        // A hold's mode differs between its uploads while the operator is raising the mode.
        let lowest_so_far = self.owner.mode;
        let lowest =
            if owner.mode.is_lower_than(lowest_so_far) { owner.mode } else { lowest_so_far };
        if owner.expires_at() < self.owner.expires_at() {
            self.owner = owner.clone();
        }
        self.owner.mode = lowest;
    }

    /// Whether the hold is still recorded on every upload that it took.
    pub fn is_whole(&self) -> bool {
        self.uploads.len() >= self.owner.uploads
    }

    /// Returns a message if the hold has expired or has lost an upload. In both cases the hold has
    /// not kept the servers out the whole time.
    pub fn why_broken(&self, view: &View) -> Option<String> {
        let Owner { hold, uploads, .. } = &self.owner;
        if !self.owner.is_live(self.seen_at, &view.profile().policy()) {
            return Some(format!(
                "hold {hold} expired {} ago",
                Span(self.seen_at.since(self.owner.expires_at()))
            ));
        }
        let lost = uploads.saturating_sub(self.uploads.len());
        (lost > 0).then(|| format!("hold {hold} has lost {lost} of its {uploads} uploads"))
    }

    /// Fails if the hold is [broken](Self::why_broken). Such a hold cannot be resumed or changed.
    pub(crate) fn check_is_unbroken(&self, view: &View) -> Result<()> {
        let Some(why) = self.why_broken(view) else { return Ok(()) };
        Err(Error::new(ErrorKind::Invalid, why)
            .with_hint("end the hold with unhold, and take a new one"))
    }

    /// Ends the hold on each upload. Returns a refusal while a process is attached to the hold,
    /// that is, still renews it.
    pub async fn end(&self, store: &Store) -> HoldOutcome<()> {
        change_owners_of_all(store, &self.uploads, &OwnerChange::End(self.owner.hold.clone())).await
    }
}
