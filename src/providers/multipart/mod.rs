//! The store for servers that write each upload to S3 as a multipart upload, and that lock in
//! memory. tusd and Node's `@tus/server` work this way, and each supplies a [`Dialect`].
//!
//! An upload with the key `K` consists of:
//!
//! - `K.info`, which has its length and its metadata, and names the multipart upload;
//! - the parts of that multipart upload, until the server joins them into the object `K`;
//! - the *tail* `K.part`, which has the last bytes while they are too few for a part.
//!
//! The server reports the sum of the parts and the tail as the offset. If the multipart upload no
//! longer exists, the server reports that the upload is complete, and does not look for `K`.

mod checks;
mod freeing;
mod listing;
mod locks;
mod prune;
mod repair;
mod stored;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use self::freeing::WayToFree;
use self::repair::AwsCommand;
use super::s3::AwsBucket;
use super::s3::client::UserMetadata;
use crate::lock::name::SET_ASIDE_INFO;
use crate::lock::{Identity, InfoDamage, Known, Locking, ReasonToKeep, Timestamp, UploadInfo};
use crate::store::{
    Address, BucketProvider, InfoObject, Options, Profile, Result, Server, Setting, Store,
    StoreClock,
};

/// The default number of requests that we send at the same time.
const CONCURRENCY: usize = 64;
const INFO: &str = ".info";
const TAIL: &str = ".part";

/// What differs between the servers.
pub struct Dialect {
    pub server: &'static Server,
    /// Parses an info object. Fails if this server has not written it.
    pub parse: fn(&[u8], &UserMetadata) -> Result<ParsedInfo, InfoDamage>,
    /// If set, an upload's id is its name, this character, and the id of its multipart upload.
    /// Otherwise the id is only the name.
    pub id_separator: Option<char>,
    /// Set if the server remembers each upload's info until it restarts. With this setting, the
    /// operator states that no server does.
    pub cache_is_empty: Option<&'static Setting>,
}

/// What an info object says.
pub struct ParsedInfo {
    pub info: UploadInfo,
    /// The object's key without the server's prefix.
    pub name: String,
    /// The key of the finished object.
    pub key: String,
    pub bucket: Option<String>,
    pub multipart_id: String,
    /// When the upload was created, if the server also writes the info at later times.
    pub created_at: Option<Timestamp>,
    /// A reason not to prune the upload, such as a field that we do not know.
    pub objection: Option<ReasonToKeep>,
}

/// The uploads of one server in one bucket.
#[derive(Clone)]
struct MultipartStore(Arc<Shared>);

struct Shared {
    bucket: AwsBucket,
    dialect: &'static Dialect,
    /// Its `root` is the prefix that the server puts before each upload's name.
    profile: Profile,
    /// The prefix of all the keys that we work on. It begins with the profile's `root`.
    scope: String,
    clock: StoreClock,
    /// Whether a server may still remember an upload whose info object is gone.
    is_cached: bool,
    /// The safe way to free an upload's parts if `is_cached` is true. We test the store once.
    tested_way: OnceCell<WayToFree>,
    aws: AwsCommand,
}

impl std::ops::Deref for MultipartStore {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

#[async_trait]
impl BucketProvider for &'static Dialect {
    fn scheme(&self) -> &'static str {
        "s3"
    }

    fn has_written(&self, info: &InfoObject) -> bool {
        self.prefix_in(info).is_some()
    }

    async fn open(
        &self,
        address: &Address,
        options: &Options,
        sign: Option<&InfoObject>,
    ) -> Result<Store> {
        let (name, given) = address.require_bucket()?;
        // A server whose ids are whole keys has no prefix of its own.
        let stated = if self.id_separator.is_some() { given } else { "" };
        let root = sign.and_then(|sign| self.prefix_in(sign)).unwrap_or(stated);
        let scope = if root.starts_with(given) { root } else { given };
        let is_cached = self.cache_is_empty.is_some_and(|it| !options.settings.is_on(it));

        let address = format!("s3://{name}/{scope}");
        let mut profile = Profile::new(self.server, address, CONCURRENCY, options);
        profile.root = root.into();
        profile.identity = self.identity(sign);
        profile.has_silent_failures = true;
        profile.prune_wait = Some(prune::WAIT);
        profile.prune_note = is_cached.then_some(freeing::NOTE_ON_CACHES);

        let clock = options.clock();
        let store = MultipartStore(Arc::new(Shared {
            bucket: AwsBucket::connect(name, options, clock.clone()).await?,
            aws: AwsCommand::new(name, &options.settings),
            scope: scope.into(),
            dialect: self,
            profile,
            clock,
            is_cached,
            tested_way: OnceCell::new(),
        }));
        Ok(Store::new(store.clone())
            .with_uploads(store.clone())
            .with_pruning(store.clone())
            .with_diagnostics(store))
    }
}

impl Dialect {
    /// Returns the prefix that the server has put before the name in `info`. Returns `None` if this
    /// server has not written `info`.
    fn prefix_in<'a>(&self, info: &'a InfoObject) -> Option<&'a str> {
        let record = (self.parse)(&info.content, &UserMetadata::new()).ok()?;
        let stem = info.key.strip_suffix(INFO).or(info.key.strip_suffix(SET_ASIDE_INFO))?;
        stem.strip_suffix(&record.name)
    }

    fn identity(&self, sign: Option<&InfoObject>) -> Identity {
        let server = self.server.name;
        let stated = Identity::as_stated(server);
        let in_memory = format!("with a bucket, {server} keeps its locks in memory");
        Identity {
            server: sign.map_or(stated.server.clone(), |sign| {
                Known::because(server, format!("{} is an info object of {server}", sign.key))
            }),
            locking: Known::because(Locking::InMemory, in_memory),
            has_a_sure_sign: sign.is_some(),
            ..stated
        }
    }
}
