//! Reads the objects outside a bucket's lock prefix, to list the uploads and to find out which
//! server uses the bucket.
//!
//! The server matters because tusd keeps its locks in memory when it uses a cloud store. Without
//! this check, a busy tusd bucket would look idle.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use crate::lock::{BlindSpot, UploadId, Workaround};
use crate::providers::bucket::paged;
use crate::providers::tusd::TusdInfo;
use crate::store::{
    Batches, Check, Error, ErrorKind, Flag, LockView, Result, Setting, SettingKind, Settings,
};

/// We read at most this many `.info` objects to find out which server wrote them.
const INFO_SAMPLE: usize = 3;

pub const METADATA_PREFIX: Setting = Setting {
    flags: &[Flag::global("Where a cloud store keeps the uploads' info [default: metadata/]")],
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

/// One page of keys, and the continuation token for the next page.
pub type Keys = (Vec<String>, Option<String>);

/// Read access to a bucket or container outside its lock prefix.
pub trait Objects: LockView + Clone + 'static {
    /// Lists one page of the keys below `prefix`. `token` is `None` for the first page.
    fn keys(
        &self,
        prefix: &str,
        token: Option<String>,
    ) -> impl Future<Output = Result<Keys>> + Send;

    /// Reads an info object. Returns `None` if the object is missing. If the object is too large to
    /// be an info file, a store returns either `None` or only the first part of the object.
    fn info_file(&self, key: &str) -> impl Future<Output = Result<Option<Vec<u8>>>> + Send;
}

/// The server that wrote the objects in a bucket.
enum DetectedServer {
    /// tusd, with the key of one of its info files.
    Tusd(String),
    Java,
    /// No object shows that a tus server uses the bucket.
    Nobody,
}

/// Lists the uploads that have an info object below `metadata_root`. Fails if the listing has only
/// one page and shows no upload, because the server may keep its uploads in another place.
pub fn upload_ids(store: &impl Objects, metadata_root: &str) -> Batches<UploadId> {
    let store = store.clone();
    let root = metadata_root.to_owned();
    let read_page = move |token: Option<String>| {
        let store = store.clone();
        let root = root.clone();
        async move {
            let is_first = token.is_none();
            let (keys, next) = store.keys(&root, token).await?;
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

/// Returns a blind spot (a reason why we cannot see the locks) if the store, or the upload `id`,
/// belongs to tusd.
///
/// Fails only if the store is unavailable. Other errors are ignored, because an operator may have
/// permission to read only the lock prefix. A denied read outside that prefix does not show whether
/// tusd uses the store.
pub async fn blind_spot(store: &impl Objects, id: Option<&UploadId>) -> Result<Option<BlindSpot>> {
    let found = match id {
        Some(id) => tusd_blind_spot(store, id).await,
        None => detect_server(store).await.map(|server| match server {
            DetectedServer::Tusd(key) => Some(locks_in_memory(&key, None)),
            DetectedServer::Java | DetectedServer::Nobody => None,
        }),
    };
    match found {
        Err(error) if error.kind() != ErrorKind::Unavailable => Ok(None),
        found => found,
    }
}

/// Returns a blind spot if tusd has an info object for `id`. On S3, a tusd id has the form
/// `OBJECT+MULTIPART`, and the info object is named after the `OBJECT` part.
async fn tusd_blind_spot(store: &impl Objects, id: &UploadId) -> Result<Option<BlindSpot>> {
    let root = &store.profile().root;
    let object = id.as_str().rsplit_once('+').map_or(id.as_str(), |(object, _)| object);
    for prefix in [parent_prefix(root), root] {
        let key = format!("{prefix}{object}.info");
        if let Some(content) = store.info_file(&key).await?
            && let Ok(info) = TusdInfo::parse(&content)
        {
            return Ok(Some(locks_in_memory(&key, info.id())));
        }
    }
    Ok(None)
}

/// Builds the blind spot for a tusd server, which keeps the locks in its memory. `key` is the tusd
/// info file that we found, and `id` is the upload id in that file, if it is known.
fn locks_in_memory(key: &str, id: Option<UploadId>) -> BlindSpot {
    let why = format!(
        "{key} is tusd's info file. On a cloud store tusd keeps its locks in memory, so these locks cannot be seen, released or held from outside"
    );
    BlindSpot { why, workaround: Workaround::SendHead(id) }
}

/// Guesses which server uses the store. Lists one page of the objects below the parent of the lock
/// prefix, and reads a few of the `.info` objects on that page.
async fn detect_server(store: &impl Objects) -> Result<DetectedServer> {
    let (keys, _) = store.keys(parent_prefix(&store.profile().root), None).await?;
    let mut has_java_info = false;
    for key in keys.iter().filter(|key| key.ends_with(".info")).take(INFO_SAMPLE) {
        let Ok(Some(content)) = store.info_file(key).await else { continue };
        if TusdInfo::parse(&content).is_ok() {
            return Ok(DetectedServer::Tusd(key.clone()));
        }
        has_java_info = true;
    }
    let is_java = has_java_info || keys.iter().any(|key| key.ends_with(".lock"));
    Ok(if is_java { DetectedServer::Java } else { DetectedServer::Nobody })
}

/// Returns the parent of a prefix, such as `app/` for `app/locks/`.
fn parent_prefix(prefix: &str) -> &str {
    &prefix[..prefix.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1)]
}

/// Runs the `doctor` check that reports which server uses the store.
pub async fn check_server(store: &impl Objects) -> Check {
    const NAME: &str = "server";
    match detect_server(store).await {
        Ok(DetectedServer::Java) => Check::pass(
            NAME,
            "objects in or beside the lock prefix are named like tus-java-server's",
        ),
        Ok(DetectedServer::Tusd(key)) => {
            let fix = "route all requests for an upload to one tusd; restarting it frees its locks";
            Check::fail(NAME, locks_in_memory(&key, None).why, fix)
        }
        Ok(DetectedServer::Nobody) => {
            let fix = "that is normal before going live; otherwise check the bucket and the prefix";
            Check::warn(NAME, "no sign of a tus server was seen", fix)
        }
        Err(error) => {
            let finding = format!("cannot tell which server uses this store: {error}");
            let fix = "if it is tusd, its locks are in its memory and cannot be seen";
            Check::warn(NAME, finding, fix)
        }
    }
}
