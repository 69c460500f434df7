//! What a kind of server and storage must bring in order to be used by tuslock.

use async_trait::async_trait;

use super::{Address, Options, Registry, Setting, Store};
use crate::error::Result;
use crate::sys::FolderSample;

/// Opens the stores of one kind of server. Add one to a [`Registry`] to make its addresses work.
#[async_trait]
pub trait Provider: Send + Sync {
    /// How the addresses of its stores begin.
    fn scheme(&self) -> Scheme;

    /// An example of an address for the help, such as `s3://bucket/prefix`.
    fn example(&self) -> &'static str;

    /// The name of its server in messages.
    fn server_name(&self) -> &'static str;

    /// The settings that it reads. Each becomes a key of the config file, and may become a flag.
    fn settings(&self) -> &'static [Setting] {
        &[]
    }

    /// Opens a store, and writes nothing. `registry` knows the other servers that a store could
    /// belong to.
    async fn open(
        &self,
        address: &Address,
        options: &Options,
        registry: &Registry,
    ) -> Result<Store>;

    /// Whether a folder shows signs of this server. Other providers then refuse to open it.
    fn recognises(&self, _folder: &FolderSample) -> bool {
        false
    }

    /// The name of the subfolder in which the server keeps its locks and nothing else, if it has one.
    fn lock_folder(&self) -> Option<&'static str> {
        None
    }

    /// Fails if `simulate` cannot make a replica crash on this kind of store.
    fn check_simulated_crashes(&self) -> Result<()> {
        Ok(())
    }

    /// Prepares the `scratch` place and the `options` for replicas that all run in this process.
    /// Returns what keeps those replicas from holding one lock together.
    async fn prepare_simulation(
        &self,
        _scratch: &Address,
        _options: &mut Options,
    ) -> Result<Exclusion> {
        Ok(Exclusion::Atomic)
    }
}

/// How the addresses of a [`Provider`] begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// A plain path, or a `file:` URL.
    Path,
    /// `name:/path`
    Folder(&'static str),
    /// `name://bucket/prefix`
    Bucket {
        /// The word before `://`.
        name: &'static str,
        /// The prefix of an address that gives none.
        default_prefix: &'static str,
    },
}

/// What keeps two replicas from holding one lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusion {
    /// An atomic operation of the store.
    Atomic,
    /// A pause before the lease is read back, which must be longer than the store's latency.
    Jitter,
    /// A condition that the replicas assume, and the store ignores.
    IgnoredCondition,
}
