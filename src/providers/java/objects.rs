//! What the objects around a bucket's locks show: its uploads, and which server uses it. tusd
//! keeps its cloud locks in memory, so its bucket would otherwise look perfectly idle.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use crate::lock::{BlindSpot, UploadId, Workaround};
use crate::providers::bucket::paged;
use crate::providers::tusd::TusdInfo;
use crate::store::{
    Batches, Check, Error, ErrorKind, Flag, LockView, Result, Setting, SettingKind, Settings,
};

/// So many objects that are named like an info file are read, to see whose they are.
const INFO_SAMPLE: usize = 3;

pub const METADATA_PREFIX: Setting = Setting {
    flags: &[Flag::global("Where a cloud store keeps the uploads' info [default: metadata/]")],
    is_repeated: true,
    ..Setting::new("metadata_prefix", SettingKind::Text("PREFIX"))
};

/// The prefix of the info objects, in the form that the servers give it.
pub fn metadata_root(settings: &Settings) -> Arc<str> {
    match settings.get(&METADATA_PREFIX).unwrap_or("metadata").trim().trim_matches('/') {
        "" => "".into(),
        prefix => format!("{prefix}/").into(),
    }
}

/// A page of keys, and the token of the next.
pub type Keys = (Vec<String>, Option<String>);

/// Reading a bucket or container outside its lock prefix.
pub trait Objects: LockView + Clone + 'static {
    fn keys(
        &self,
        prefix: &str,
        token: Option<String>,
    ) -> impl Future<Output = Result<Keys>> + Send;

    /// `None` if there is no such object, or if it is too large for an info file.
    fn info_file(&self, key: &str) -> impl Future<Output = Result<Option<Vec<u8>>>> + Send;
}

/// Which server has left its objects.
enum User {
    /// This is one of its info files.
    Tusd(String),
    Java,
    Nobody,
}

/// The uploads that have an info object below `metadata_root`. A store that has none there keeps
/// its uploads elsewhere, for all that we know.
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

/// An operator's rights may end at the lock prefix, and then nothing speaks against the store.
pub async fn blind_spot(store: &impl Objects, id: Option<&UploadId>) -> Result<Option<BlindSpot>> {
    let found = match id {
        Some(id) => tusds_upload(store, id).await,
        None => user(store).await.map(|user| match user {
            User::Tusd(key) => Some(in_memory(&key, None)),
            User::Java | User::Nobody => None,
        }),
    };
    match found {
        Err(error) if error.kind() != ErrorKind::Unavailable => Ok(None),
        found => found,
    }
}

/// On S3 tusd's id is `OBJECT+MULTIPART`, and its info is named after the object.
async fn tusds_upload(store: &impl Objects, id: &UploadId) -> Result<Option<BlindSpot>> {
    let root = &store.profile().root;
    let object = id.as_str().rsplit_once('+').map_or(id.as_str(), |(object, _)| object);
    for prefix in [parent_prefix(root), root] {
        let key = format!("{prefix}{object}.info");
        if let Some(content) = store.info_file(&key).await?
            && let Ok(info) = TusdInfo::parse(&content)
        {
            return Ok(Some(in_memory(&key, info.id())));
        }
    }
    Ok(None)
}

fn in_memory(key: &str, id: Option<UploadId>) -> BlindSpot {
    let why = format!(
        "{key} is tusd's. In the cloud tusd keeps its locks in memory, so these locks cannot be seen, released or held from outside"
    );
    BlindSpot { why, workaround: Workaround::SendHead(id) }
}

async fn user(store: &impl Objects) -> Result<User> {
    let (keys, _) = store.keys(parent_prefix(&store.profile().root), None).await?;
    let mut has_java_info = false;
    for key in keys.iter().filter(|key| key.ends_with(".info")).take(INFO_SAMPLE) {
        let Ok(Some(content)) = store.info_file(key).await else { continue };
        if TusdInfo::parse(&content).is_ok() {
            return Ok(User::Tusd(key.clone()));
        }
        has_java_info = true;
    }
    let is_javas = has_java_info || keys.iter().any(|key| key.ends_with(".lock"));
    Ok(if is_javas { User::Java } else { User::Nobody })
}

/// The prefix beside which a lock prefix lies: `app/` for `app/locks/`.
fn parent_prefix(prefix: &str) -> &str {
    &prefix[..prefix.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1)]
}

pub async fn check_server(store: &impl Objects) -> Check {
    const NAME: &str = "server";
    match user(store).await {
        Ok(User::Java) => Check::pass(
            NAME,
            "objects in or beside the lock prefix are named like tus-java-server's",
        ),
        Ok(User::Tusd(key)) => {
            let fix = "route all requests for an upload to one tusd; restarting it frees its locks";
            Check::fail(NAME, in_memory(&key, None).why, fix)
        }
        Ok(User::Nobody) => {
            let fix = "that is normal before going live; otherwise check the bucket and the prefix";
            Check::warn(NAME, "no sign of a tus server was seen", fix)
        }
        Err(error) => {
            let finding = format!("which server uses this store is not known: {error}");
            let fix = "if it is tusd, its locks are in its memory and cannot be seen";
            Check::warn(NAME, finding, fix)
        }
    }
}
