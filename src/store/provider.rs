//! The trait that adds support for one kind of server and storage to tuslock.

use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::{Address, InfoObject, Options, Server, Setting, Store};
use crate::error::Result;
use crate::sys::FolderSample;

/// Opens the stores of one kind of server. Add a provider to a [`Registry`](super::Registry), so
/// that the registry can parse and open that provider's addresses.
#[async_trait]
pub trait Provider: Send + Sync {
    /// The scheme with which this provider's addresses begin.
    fn scheme(&self) -> Scheme;

    /// An example address for the help text, such as `s3://bucket/prefix`.
    fn example(&self) -> &'static str;

    /// Describes the kind of server that this provider supports.
    fn server(&self) -> &'static Server;

    /// The settings that this provider reads. Each one becomes a key in the config file, and may
    /// also become a flag.
    fn settings(&self) -> &'static [Setting] {
        &[]
    }

    /// Opens a store without writing to it, and fills in the [`Identity`](crate::lock::Identity) in
    /// its profile. For a folder, `sign` is what showed that the folder belongs to this server.
    async fn open(&self, address: &Address, options: &Options, sign: Option<Sign>)
    -> Result<Store>;

    /// Looks for a sign that this kind of server uses the folder. After a sure sign, a path without
    /// a scheme opens with this provider, and another provider's scheme is refused.
    fn recognise(&self, _folder: &FolderSample) -> Option<Sign> {
        None
    }

    /// Returns the store that the server's [`program`](Server::program) uses if it is started with
    /// these arguments.
    fn store_named_by(&self, _arguments: &[String]) -> Option<Address> {
        None
    }

    /// Returns the folder of the store that would have an upload's data at `file`. Returns `None`
    /// if the server keeps no data at such a path.
    fn store_of_data<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        file.parent().filter(|_| matches!(self.scheme(), Scheme::Folder(_)))
    }

    /// Returns the code for this server's uploads in a bucket, if it can store them there. Another
    /// provider owns the bucket's scheme, and finds the info object that leads here.
    fn in_buckets(&self) -> Option<&dyn BucketProvider> {
        None
    }

    /// Fails if `simulate` cannot make a replica (one simulated server) crash on this kind of
    /// store.
    fn check_simulated_crashes(&self) -> Result<()> {
        Ok(())
    }

    /// Prepares a simulation, in which several server replicas run inside this process. An
    /// implementation may set up the temporary store at `_scratch`, and may change `_options`.
    /// Returns how the store prevents two replicas from holding the same lock.
    async fn prepare_simulation(
        &self,
        _scratch: &Address,
        _options: &mut Options,
    ) -> Result<Exclusion> {
        Ok(Exclusion::Atomic)
    }
}

/// Opens the buckets of one kind of server. See [`Provider::in_buckets`].
#[async_trait]
pub trait BucketProvider: Send + Sync {
    /// The word before `://` in the addresses of such buckets.
    fn scheme(&self) -> &'static str;

    /// Whether this server has written `info`.
    fn has_written(&self, info: &InfoObject) -> bool;

    /// Opens the uploads below the prefix of `address`. `sign` is one of their info objects, or
    /// `None` if only the operator says that this server uses the bucket.
    async fn open(
        &self,
        address: &Address,
        options: &Options,
        sign: Option<&InfoObject>,
    ) -> Result<Store>;
}

/// Something in a folder that shows which server uses that folder.
#[derive(Clone, Debug)]
pub struct Sign {
    /// The folder of the store. This can be another folder than the one that has the sign.
    pub(crate) store: PathBuf,
    /// Whether the parent of that folder names the same store.
    pub(crate) is_also_the_parent: bool,
    pub(crate) evidence: String,
    pub(crate) is_sure: bool,
}

impl Sign {
    /// Creates a sign that no other server would leave. `evidence` says what was seen.
    pub fn sure(store: &Path, evidence: impl Into<String>) -> Self {
        Self { is_sure: true, ..Self::weak(store, evidence) }
    }

    /// Creates a sign that fits this server, but could also fit another one.
    pub fn weak(store: &Path, evidence: impl Into<String>) -> Self {
        Self {
            store: store.into(),
            is_also_the_parent: false,
            evidence: evidence.into(),
            is_sure: false,
        }
    }
}

/// How the addresses of a [`Provider`] begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// A plain path, or a `file:` URL.
    Path,
    /// A folder address of the form `name:/path`. The value is the name.
    Folder(&'static str),
    /// A bucket address of the form `name://bucket/prefix`.
    Bucket {
        /// The word before `://`.
        name: &'static str,
        /// The key prefix to use if the address has no prefix.
        default_prefix: &'static str,
    },
}

/// How a store prevents two server replicas from holding the same lock at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusion {
    /// A replica takes the lock with an atomic operation of the store.
    Atomic,
    /// A replica writes its lock, pauses, and reads the lock back. This works only if the pause is
    /// longer than the store's latency.
    Jitter,
    /// The replicas rely on conditional requests, but the store ignores the condition. So two
    /// replicas can get the same lock.
    IgnoredCondition,
}
