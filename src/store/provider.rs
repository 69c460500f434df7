//! The trait that adds support for one kind of server and storage to tuslock.

use async_trait::async_trait;

use super::{Address, Options, Registry, Setting, Store};
use crate::error::Result;
use crate::sys::FolderSample;

/// Opens the stores of one kind of server. Add a provider to a [`Registry`], so that the registry
/// can parse and open that provider's addresses.
#[async_trait]
pub trait Provider: Send + Sync {
    /// The scheme with which this provider's addresses begin.
    fn scheme(&self) -> Scheme;

    /// An example address for the help text, such as `s3://bucket/prefix`.
    fn example(&self) -> &'static str;

    /// The server's name, as shown in messages.
    fn server_name(&self) -> &'static str;

    /// The settings that this provider reads. Each one becomes a key in the config file, and may
    /// also become a flag.
    fn settings(&self) -> &'static [Setting] {
        &[]
    }

    /// Opens a store without writing to it. Use `registry` to check whether the store belongs to
    /// another kind of server.
    async fn open(
        &self,
        address: &Address,
        options: &Options,
        registry: &Registry,
    ) -> Result<Store>;

    /// Whether the folder looks like it belongs to this kind of server. If so, the registry refuses
    /// to open the folder with another provider, unless that provider also recognises it.
    fn recognises(&self, _folder: &FolderSample) -> bool {
        false
    }

    /// The name of the subfolder that contains only the locks, if the server has such a folder.
    fn lock_folder(&self) -> Option<&'static str> {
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
