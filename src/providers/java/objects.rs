//! Reads the objects outside a bucket's lock prefix, such as the uploads' info files.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use crate::lock::UploadId;
use crate::providers::bucket::paged;
use crate::store::{Batches, Error, Flag, LockView, Result, Setting, SettingKind, Settings};

pub const METADATA_PREFIX: Setting = Setting {
    flags: &[Flag::global(
        "Where a cloud store keeps the uploads' info [default: metadata/ beside the locks, or at the top]",
    )],
    is_repeated: true,
    ..Setting::new("metadata_prefix", SettingKind::Text("PREFIX"))
};

/// Returns the prefix of the uploads' info objects, in the same form that the servers use. The
/// result is either empty, or has no leading slash and exactly one trailing slash.
pub fn metadata_root(settings: &Settings) -> Arc<str> {
    match settings.get(&METADATA_PREFIX).unwrap_or("metadata").trim().trim_matches('/') {
        "" => "".into(),
        prefix => format!("{prefix}/").into(),
    }
}

/// How many names we list under one prefix, to find out which server uses it.
pub const SAMPLE: u16 = 50;

/// One page of keys, and the continuation token for the next page.
pub type Keys = (Vec<String>, Option<String>);

/// An object among the first ones under a prefix.
pub struct Sampled {
    pub key: String,
    /// An upload's info, if the listing shows one in the object's metadata.
    pub info: Option<String>,
}

/// Read access to a bucket or container outside its lock prefix.
pub trait Objects: LockView + Clone + 'static {
    /// Lists one page of the keys below `prefix`. `token` is `None` for the first page.
    fn keys(
        &self,
        prefix: &str,
        token: Option<String>,
    ) -> impl Future<Output = Result<Keys>> + Send;

    /// Lists the first [`SAMPLE`] objects below `prefix`, in one request.
    fn sample(&self, prefix: &str) -> impl Future<Output = Result<Vec<Sampled>>> + Send;

    /// Lists the first [`SAMPLE`] names one level below `prefix`. A name that ends with a slash
    /// stands for all the keys below it.
    fn level(&self, prefix: &str) -> impl Future<Output = Result<Vec<String>>> + Send;

    /// Reads a small object. Returns `None` if the object is missing. If the object is too large to
    /// be an info file, a store returns either `None` or only the first part of the object.
    fn content(&self, key: &str) -> impl Future<Output = Result<Option<Vec<u8>>>> + Send;
}

/// Lists the uploads whose ids begin with `start`, by their info objects below `metadata_root`.
/// Fails if the listing has only one page and shows no upload, because the server may keep its
/// uploads in another place.
pub fn upload_ids(store: &impl Objects, metadata_root: &str, start: &str) -> Batches<UploadId> {
    let store = store.clone();
    let (root, prefix) = (metadata_root.to_owned(), format!("{metadata_root}{start}"));
    let read_page = move |token: Option<String>| {
        let store = store.clone();
        let (root, prefix) = (root.clone(), prefix.clone());
        async move {
            let is_first = token.is_none();
            let (keys, next) = store.keys(&prefix, token).await?;
            let names =
                keys.iter().filter_map(|key| key.strip_prefix(&root)?.strip_suffix(".info"));
            let ids: Vec<_> = names.flat_map(UploadId::new).collect();
            if is_first && ids.is_empty() && next.is_none() {
                return Err(Error::shows_no_uploads());
            }
            Ok((ids, next))
        }
    };
    // No request is made until the first batch is asked for.
    stream::once(async { Ok::<_, Error>(paged(read_page)) }).try_flatten().boxed()
}
