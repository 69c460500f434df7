//! The trait that adds support for one kind of server and storage to tuslock.

use async_trait::async_trait;

use super::{Address, Options, Registry, Setting, Store};
use crate::error::Result;
use crate::sys::FolderSample;

/// Opens the stores of one kind of server. Add one to a [`Registry`] to make its addresses work.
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

    /// Whether the folder looks like one of this server's. If so, the registry refuses to open it
    /// with a provider that does not recognise it.
    fn recognises(&self, _folder: &FolderSample) -> bool {
        false
    }

    /// The name of the subfolder that contains only the locks, if the server has such a folder.
    fn lock_folder(&self) -> Option<&'static str> {
        None
    }

    /// Fails if `simulate` cannot make a replica crash on this kind of store.
    fn check_simulated_crashes(&self) -> Result<()> {
        Ok(())
    }

    /// Prepares the temporary store at `scratch`, and the `options`, for simulated replicas that
    /// all run in this process. Returns the method that prevents two replicas from holding the same
    /// lock.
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
        /// The prefix of an address that gives none.
        default_prefix: &'static str,
    },
}

/// The method that prevents two replicas from holding the same lock at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusion {
    /// An atomic operation of the store.
    Atomic,
    /// A replica writes its lease, pauses, and reads the lease back. This works only if the pause
    /// is longer than the store's latency.
    Jitter,
    /// The replicas rely on conditional requests, but the store ignores the condition.
    IgnoredCondition,
}
