//! Keeps a waiting hold's places in the queues of its uploads.
//!
//! A hold takes its uploads one after another. While it waits for one, it also has a place on each
//! later upload that another hold has. Otherwise a server could get in when that other hold ends.

use std::collections::BTreeMap;

use futures::stream::{self, StreamExt};
use tokio::time::Instant;

use crate::lock::{Owner, Refusal, UploadId};
use crate::store::{HeldLock, Store, Turn, release_with_retries};

/// How many places we write at the same time.
const PLACES_AT_ONCE: usize = 16;

/// Returns when we must next renew a place that we take or renew now. We renew the place after a
/// third of its lifetime, so that there is time to retry.
pub(super) fn next_renewal(store: &Store) -> Instant {
    Instant::now() + store.profile().timing.life_of_a_place_in_queue() / 3
}

/// Our place in the queue of one upload, if we have one.
#[derive(Default)]
pub(super) struct Place {
    entry: Option<Box<dyn HeldLock>>,
    renew_at: Option<Instant>,
}

impl Place {
    pub fn is_taken(&self) -> bool {
        self.entry.is_some()
    }

    /// Takes the place, or renews it if that is due. If the renewal shows that we have lost the
    /// place, the next call takes a new one.
    pub async fn keep(&mut self, store: &Store, id: &UploadId, waiter: &Owner, turn: Turn) {
        // We look less often for a queue on the later uploads, because they may be many.
        let may_rest = self.is_taken() || turn == Turn::Later;
        if may_rest && self.renew_at.is_some_and(|at| Instant::now() < at) {
            return;
        }
        let Some(entry) = &mut self.entry else {
            self.renew_at = Some(next_renewal(store));
            self.entry = store.try_queue(id, waiter.clone(), turn).await.ok().flatten();
            return;
        };
        match entry.renew().await {
            Ok(Ok(())) => self.renew_at = Some(next_renewal(store)),
            Ok(Err(Refusal::Busy)) | Err(_) => {}
            Ok(Err(_)) => *self = Self::default(),
        }
    }

    /// Leaves the queue. A place that we fail to remove expires by itself.
    pub async fn leave(self, store: &Store) {
        if let Some(mut entry) = self.entry {
            release_with_retries(entry.as_mut(), &store.profile().timing).await.ok();
        }
    }
}

/// Our places on the uploads that the hold has not yet got.
pub(super) struct LaterPlaces(BTreeMap<UploadId, Place>);

impl LaterPlaces {
    pub fn new(ids: &[UploadId]) -> Self {
        Self(ids.iter().map(|id| (id.clone(), Place::default())).collect())
    }

    /// Takes or renews a place for `waiter` on each upload except `awaited`.
    pub async fn keep(&mut self, store: &Store, awaited: &UploadId, waiter: &Owner) {
        let others = self.0.iter_mut().filter(|(id, _)| *id != awaited);
        let writes: Vec<_> =
            others.map(|(id, place)| place.keep(store, id, waiter, Turn::Later)).collect();
        stream::iter(writes).buffer_unordered(PLACES_AT_ONCE).collect().await
    }

    /// Forgets the place on an upload that the hold has got.
    pub fn forget(&mut self, id: &UploadId) {
        self.0.remove(id);
    }

    pub async fn leave(self, store: &Store) {
        for place in self.0.into_values() {
            place.leave(store).await;
        }
    }
}
