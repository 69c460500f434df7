//! Lists the uploads by their info objects. A listing of the multipart uploads would miss the
//! uploads that have lost theirs, and MinIO does not filter that listing by a prefix.

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use tokio_util::task::AbortOnDropHandle;

use super::stored::{MAX_HEAD_START, Seen};
use super::{INFO, MultipartStore, TAIL};
use crate::lock::name::SET_ASIDE_INFO;
use crate::lock::{Upload, UploadId};
use crate::providers::bucket::paged;
use crate::providers::s3::client::{Bucket, Listed};
use crate::store::{Batches, ErrorKind, ListedUpload, Result, Uploads};

/// The most uploads that we pass on together.
const BATCH: usize = 256;

/// An upload that a listing has shown.
#[derive(Debug)]
struct Found {
    /// The key of its info, without the suffix.
    stem: String,
    is_set_aside: bool,
    seen: Seen,
    /// Whether the upload's object is as new as the info, which shows that the upload is finished.
    is_finished: bool,
}

/// Pairs each info with its upload's object, in a listing that is sorted by key.
#[derive(Default)]
struct Pairing {
    /// The earlier objects whose keys are the start of the latest key. All the keys between `K` and
    /// `K.info` begin with `K`, so `K` is still here when its info comes.
    starts: Vec<Listed>,
}

impl Pairing {
    /// Returns the uploads whose info is on `page`.
    fn next_page(&mut self, page: &[Listed]) -> Vec<Found> {
        let is_sorted = page.is_sorted_by_key(|entry| &entry.key);
        let with_its_tail = |mut found: Found| {
            // A key that would sort after the last one may be on the next page.
            let position = page.binary_search_by_key(&&[&found.stem, TAIL].concat(), |it| &it.key);
            found.seen.has_no_tail = is_sorted && position.is_err_and(|it| it < page.len());
            found
        };
        page.iter().filter_map(|entry| self.next(entry.clone())).map(with_its_tail).collect()
    }

    fn next(&mut self, entry: Listed) -> Option<Found> {
        self.starts.retain(|earlier| entry.key.starts_with(&earlier.key));
        let earlier = |key: &str| self.starts.iter().find(|earlier| earlier.key == key);
        // If an upload has its info in place, a copy that was set aside does not count.
        let set_aside = entry.key.strip_suffix(SET_ASIDE_INFO);
        let set_aside = set_aside.filter(|stem| earlier(&[stem, INFO].concat()).is_none());
        let found = entry.key.strip_suffix(INFO).or(set_aside).map(|stem| Found {
            stem: stem.into(),
            is_set_aside: set_aside.is_some(),
            seen: Seen { object: earlier(stem).cloned(), has_no_tail: false },
            is_finished: earlier(stem).is_some_and(|object| {
                object.modified.map(|at| at + MAX_HEAD_START) >= entry.modified
            }),
        });
        self.starts.push(entry);
        found
    }
}

#[async_trait]
impl Uploads for MultipartStore {
    async fn upload(&self, id: &UploadId) -> Result<Option<Upload>> {
        let Some(info) = self.find_info(id).await? else { return Ok(None) };
        let whole_id = Some(self.id_of(&info)).filter(|whole| whole != id && info.record.is_ok());
        Ok(Some(Upload { whole_id, ..self.describe(&info, Seen::default()).await? }))
    }

    fn upload_ids(&self, start: &str) -> Batches<UploadId> {
        let separator = self.dialect.id_separator;
        let start = self.stem_of(start.split(|c| Some(c) == separator).next().unwrap_or(start));
        let prefix = if start.starts_with(&self.scope) { start } else { self.scope.clone() };
        let read_id = |store: Self, found: Found| async move {
            // Only the info has the id of the multipart upload.
            if store.dialect.id_separator.is_none() {
                return Ok(UploadId::new(&found.stem).ok());
            }
            let info = store.read_info(&found.stem, found.is_set_aside).await?;
            Ok(info.map(|info| store.id_of(&info)))
        };
        self.read_each(self.find_all(prefix), self.profile.concurrency, read_id)
    }

    fn uploads(&self, concurrency: usize) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        self.read_each(self.find_all(self.scope.clone()), concurrency, Self::read_found)
    }

    fn unfinished_uploads(&self, concurrency: usize) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        let all = self.find_all(self.scope.clone());
        let unfinished = all.try_filter(|found| future::ready(!found.is_finished));
        self.read_each(unfinished, concurrency, Self::read_found)
    }
}

impl MultipartStore {
    /// Lists the uploads whose keys begin with `prefix`. No request is sent before the first is
    /// asked for.
    fn find_all(&self, prefix: String) -> impl Stream<Item = Result<Found>> + Send + use<> {
        let store = self.clone();
        let read_page = move |token: Option<String>| {
            let (store, prefix) = (store.clone(), prefix.clone());
            async move {
                let page = store.bucket.list(&prefix, token.as_deref()).await?;
                Ok((page.objects, page.next))
            }
        };
        let mut pairing = Pairing::default();
        let pair = move |page: Vec<Listed>| stream::iter(pairing.next_page(&page)).map(Ok);
        stream::once(async { paged(read_page) }).flatten().map_ok(pair).try_flatten()
    }

    /// Calls `read` for each of the `found` uploads. Each call is a task of its own, so that its
    /// requests do not time out while our caller is busy.
    fn read_each<T, F>(
        &self,
        found: impl Stream<Item = Result<Found>> + Send + 'static,
        concurrency: usize,
        read: impl Fn(Self, Found) -> F + Send + 'static,
    ) -> Batches<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<Option<T>>> + Send + 'static,
    {
        let store = self.clone();
        let start = move |found| {
            let task = AbortOnDropHandle::new(tokio::spawn(read(store.clone(), found)));
            async { task.await? }
        };
        let results = found.map_ok(start).try_buffer_unordered(concurrency).ready_chunks(BATCH);
        results.map(|batch| batch.into_iter().filter_map(Result::transpose).collect()).boxed()
    }

    /// Reads one listed upload. That takes one request if the upload is finished. Fails only if the
    /// store does not answer, and returns any other error with the upload.
    async fn read_found(self, found: Found) -> Result<Option<ListedUpload>> {
        let Found { stem, is_set_aside, seen, .. } = found;
        let name = stem.strip_prefix(&self.profile.root).unwrap_or(&stem);
        let mut id = UploadId::new(name).unwrap_or_else(|_| UploadId::standing_for(name));
        let read = async {
            let Some(info) = self.read_info(&stem, is_set_aside).await? else { return Ok(None) };
            id = self.id_of(&info);
            // A customer's file may be called `x.info`. It then has an info of its own.
            let its_own_info = [&stem, INFO, INFO].concat();
            if info.record.is_err() && self.bucket.stat(&its_own_info).await?.is_some() {
                return Ok(None);
            }
            self.describe(&info, seen).await.map(Some)
        };
        match read.await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            upload => Ok(upload.transpose().map(|upload| (id, upload))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_info_is_paired_with_its_object_whatever_sorts_between_them() {
        let mut keys = [
            "a",
            "a-2",
            "a-2.info",
            "a.b.info",
            "a.info",
            "a.info.tuslock-away",
            "a.part",
            "b.info.tuslock-away",
            "c",
        ];
        keys.sort_unstable();
        let mut pairing = Pairing::default();
        let entry =
            |key: &str| Listed { key: key.into(), size: 0, modified: None, etag: String::new() };
        let found = keys.into_iter().filter_map(|key| pairing.next(entry(key)));
        let found: Vec<_> =
            found.map(|it| (it.stem, it.seen.object.is_some(), it.is_set_aside)).collect();
        let expected =
            [("a-2", true, false), ("a.b", false, false), ("a", true, false), ("b", false, true)];
        assert_eq!(found, expected.map(|(stem, object, aside)| (stem.to_owned(), object, aside)));
    }

    #[test]
    fn a_tail_counts_as_missing_only_if_it_would_be_on_the_page() {
        let entry =
            |key: &str| Listed { key: key.into(), size: 0, modified: None, etag: String::new() };
        let page = ["a.info", "a.part", "b.info", "c.info"].map(entry);
        let found = Pairing::default().next_page(&page);
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| it.seen.has_no_tail)),
            [false, true, false]
        );
    }
}
