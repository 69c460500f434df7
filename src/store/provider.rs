//! What a kind of server brings to tuslock. A provider is one folder beside this file, and one
//! line in the [registry](super::registry).

use std::sync::Arc;

use async_trait::async_trait;

use super::{Location, LockStore, Options, Result, Setting};
use crate::lock::{Artifact, Spelling};
use crate::sys::Sample;

#[async_trait]
pub(crate) trait Provider: Sync {
    fn scheme(&self) -> Scheme;

    /// How to write an address, as in `s3://bucket/prefix`.
    fn example(&self) -> &'static str;

    /// What its server is called, if not by its scheme.
    fn server_name(&self) -> &'static str {
        match self.scheme() {
            Scheme::Folder(name) => name,
            Scheme::Path | Scheme::Bucket(_) => "tus-java-server",
        }
    }

    /// Each becomes a key of the config file, and may become a flag.
    fn settings(&self) -> &'static [Setting] {
        &[]
    }

    /// Whether a folder shows signs of being its server's. Another provider then refuses it.
    fn recognises(&self, _folder: &Sample) -> bool {
        false
    }

    /// The name of the folder within a store where its server keeps the locks, and nothing else.
    fn lock_folder(&self) -> Option<&'static str> {
        None
    }

    /// Opens a store, and writes nothing. The store's profile carries the [`Server`].
    async fn open(&self, location: &Location, options: &Options) -> Result<Arc<dyn LockStore>>;

    /// Fails, saying why, if a simulated replica's lock would outlive its crash.
    fn check_simulated_crashes(&self) -> Result<()> {
        Ok(())
    }

    /// Fits `options` to replicas that share this process and the `scratch` place, and says what
    /// keeps them apart there.
    async fn prepare_scratch(
        &self,
        _scratch: &Location,
        _options: &mut Options,
    ) -> Result<Exclusion> {
        Ok(Exclusion::Atomic)
    }
}

/// How a provider's addresses start, and what follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    /// A bare path, or a `file:` URL.
    Path,
    /// `name:/path`
    Folder(&'static str),
    /// `name://bucket/prefix`
    Bucket(&'static str),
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

/// How a provider's server spells ids, and the words in which commands speak of it.
#[derive(Debug)]
pub(crate) struct Server {
    pub spelling: Spelling,
    /// Which generation of the server left an artifact, for `doctor`.
    pub generation: fn(&Artifact) -> Option<Generation>,
    /// `None` if its holders cannot be asked to let go. No stop signal is then written.
    pub stop_signal: Option<StopSignal>,
    /// Whether a holder that waits for a silent client lets go only when that connection ends.
    pub needs_a_disconnect: bool,
    /// Whether it copes with data that is longer than the offset that it saved, as after a crash.
    pub mends_its_offset: bool,
    /// What happens to a client whose upload is interrupted while it moves.
    pub risk_to_a_moving_upload: &'static str,
    /// What happens if the holder of a complete upload is interrupted.
    pub risk_to_a_complete_upload: &'static str,
    /// Why a holder may be slow to let go.
    pub letting_go_late: &'static str,
    /// A sentence on what a live holder does after its lock was forced.
    pub risk_of_force: &'static str,
    /// What a lock that cannot be forced is called.
    pub unforceable_lock: &'static str,
    /// Why an upload may look stalled where the store does not show every byte.
    pub seeing_only_parts: &'static str,
    /// A warning for whoever makes a hold.
    pub hold_warning: Option<&'static str>,
    /// A warning for whoever makes a durable hold.
    pub durable_hold_warning: Option<&'static str>,
    /// For a store on which servers can lock in two ways that do not exclude each other.
    pub mixture: Option<Mixture>,
}

#[derive(Debug)]
pub(crate) struct StopSignal {
    /// A sentence, without its full stop, on which holders never obey it.
    pub ignored_by: &'static str,
    /// What a signal costs the client of a stalled upload, if that client does not recover from it.
    /// Such an upload is better freed by ending its connection, with no signal before that.
    pub cost: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation {
    /// What was seen, as in "lease folders (2.x)".
    pub seen: &'static str,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Flaw {
    pub what: &'static str,
    pub fix: &'static str,
}

#[derive(Debug)]
pub(crate) struct Mixture {
    /// The two ways, as in "lease folders and kernel locks".
    pub both: &'static str,
    pub fix: &'static str,
}

impl Server {
    pub fn has_stop_signal(&self) -> bool {
        self.stop_signal.is_some()
    }

    pub fn cost_of_a_signal(&self) -> Option<&'static str> {
        self.stop_signal.as_ref()?.cost
    }

    pub fn ignoring_a_signal(&self) -> &'static str {
        self.stop_signal.as_ref().map_or("This server has no stop signal", |it| it.ignored_by)
    }
}

impl Generation {
    pub const fn sound(seen: &'static str) -> Self {
        Self { seen, flaw: None }
    }
}
