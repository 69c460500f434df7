//! What a store is opened with, and what it says of itself.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use super::{Error, ErrorKind, Node, REGISTRY, Result, Server, StoreClock};
use crate::lock::{Artifact, IdStyle, Mechanism, Policy, Timing, Upload};
use crate::providers::java;
use crate::sys::descriptors;
use crate::sys::host::Host;

/// Settings for opening a store. Each provider takes those that apply to it. Secrets are not
/// among them: they come from the environment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The limit for one request, or on disk for one entry.
    pub timeout: Duration,
    /// How many requests, or on disk how many threads, work at once.
    pub concurrency: Option<NonZeroUsize>,
    /// How our own locks behave.
    pub timing: Timing,
    /// Our clock and randomness.
    pub node: Node,
    /// Whether to correct our clock by the store's. Servers do not.
    pub use_store_clock: bool,
    /// Disk: the one kind of lock to take. Without it both are taken, since they do not exclude
    /// each other.
    pub mechanism: Option<DiskMechanism>,
    /// Disk and tusd: the servers' user, as a name, a uid or `uid:gid`. Without it, the owner of
    /// what they have made.
    pub server_user: Option<String>,
    /// Disk and tusd: whether we share every server's host and pid namespace, so that its pids and
    /// kernel locks can be judged on any mount.
    pub same_host: bool,
    /// S3 and Azure: the prefix of the uploads' info objects.
    pub metadata_prefix: String,
    /// S3 and Azure: the service's URL.
    pub endpoint: Option<Url>,
    /// S3: the conditions that the store honours. Without it a probe finds out.
    pub conditions: Option<Conditions>,
    /// S3: the bucket's region.
    pub region: Option<String>,
    /// S3: the AWS profile.
    pub profile: Option<String>,
    /// Azure: the storage account.
    pub account: Option<String>,
    /// How many descriptors its calls may have open at once. It lowers the concurrency.
    pub(crate) descriptors: usize,
    /// The process that a lock which is a pid names. It must outlive whatever writes under it.
    pub(crate) holder_pid: u32,
    /// Whether locks are taken in order to delete their uploads.
    pub(crate) is_pruning: bool,
    /// Whether the operator has confirmed that nothing makes a finished upload's file smaller.
    pub(crate) trusts_sizes: bool,
    /// Whether the operator asked to see the credentials that clients sent with their uploads.
    pub(crate) shows_secrets: bool,
    /// The providers' settings that have no field above.
    pub(crate) settings: BTreeMap<&'static str, String>,
    /// The keys of the settings that were given as flags, and so beat the environment.
    pub(crate) flags: BTreeSet<&'static str>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            concurrency: None,
            timing: Timing::default(),
            node: Node::default(),
            use_store_clock: true,
            mechanism: None,
            server_user: None,
            same_host: false,
            metadata_prefix: "metadata/".into(),
            endpoint: None,
            conditions: None,
            region: None,
            profile: None,
            account: None,
            descriptors: usize::MAX,
            holder_pid: std::process::id(),
            is_pruning: false,
            trusts_sizes: false,
            shows_secrets: false,
            settings: BTreeMap::new(),
            flags: BTreeSet::new(),
        }
    }
}

impl Options {
    /// Sets a provider's setting by its key in the config file, such as `lock_dir`.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let Some(setting) = REGISTRY.settings().into_iter().find(|it| it.key == key) else {
            return Err(Error::new(ErrorKind::Invalid, format!("no provider has a setting {key}")));
        };
        setting.set(self, value)
    }

    /// Two services can each have a bucket of one name.
    pub(crate) fn is_same_service(&self, other: &Self) -> bool {
        self.endpoint == other.endpoint
            && self.profile == other.profile
            && self.account == other.account
            && self.settings == other.settings
    }

    /// For a simulation, in which we are the servers.
    pub(crate) fn act_as_the_servers(&mut self) {
        self.same_host = true;
        self.server_user = None;
    }

    pub(crate) fn clock(&self) -> StoreClock {
        let new =
            if self.use_store_clock { StoreClock::new } else { StoreClock::ignoring_the_store };
        new(self.node.clone())
    }

    /// The metadata prefix as the servers normalise it.
    pub(crate) fn metadata_root(&self) -> Arc<str> {
        match self.metadata_prefix.trim().trim_matches('/') {
            "" => "".into(),
            prefix => format!("{prefix}/").into(),
        }
    }

    pub(crate) fn profile(
        &self,
        server: &'static Server,
        address: String,
        root: String,
        concurrency: usize,
    ) -> Profile {
        let wanted = self.concurrency.map_or(concurrency, NonZeroUsize::get);
        let affordable = (self.descriptors / descriptors::PER_CALL).max(1);
        Profile {
            server,
            root,
            timing: self.timing.clone(),
            concurrency: wanted.min(affordable),
            shows_secrets: self.shows_secrets,
            ..Profile::new(address)
        }
    }
}

/// The two ways in which Java servers lock on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DiskMechanism {
    /// Lease folders, as from 2.0.0
    Lease,
    /// Kernel locks, as in every 1.0.0-x
    Fcntl,
}

/// The conditions that an S3 store honours, and so how a lease is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conditions {
    /// None: read again, then delete. A holder who comes between the two loses its lock.
    None,
    /// On PUT only: swap in a short lease of our own, then delete that.
    Put,
    /// On PUT and DELETE: delete the version that was judged.
    Delete,
}

/// What a store is, and how the engine must treat it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The place that is read, for people: `s3://tus/locks/`.
    pub address: String,
    /// What goes before an artifact's name to make its path or key.
    pub root: String,
    /// A doubt about whether this is the store that was meant.
    pub caveat: Option<String>,
    /// How ids become names.
    pub id_style: IdStyle,
    /// How our own locks behave on it.
    pub timing: Timing,
    /// How many calls may be under way at once.
    pub concurrency: usize,
    /// How many permits one call to `evict_all` should get.
    pub batch: usize,
    /// Whether a lock can change hands with no trace but a consumed stop signal.
    pub has_silent_handover: bool,
    /// Whether a live holder may write its lock again after a forced removal.
    pub holder_can_return: bool,
    /// Whether a durable hold keeps servers out after its expiry, until it is removed.
    pub holds_outlive_expiry: bool,
    pub(crate) server: &'static Server,
    /// Whether the operator asked to see the credentials that clients sent with their uploads.
    pub(crate) shows_secrets: bool,
    /// What goes before the name of an upload's data to make its path, where a repair may need it.
    pub(crate) data_root: String,
    /// For a store on a file system, whose writers may run here.
    pub(crate) host: Option<Host>,
    /// Whether a renewal may have to wait for a mutex that a crash has left.
    pub(crate) renews_under_a_mutex: bool,
    /// How much later than we write it a server may see a stop signal.
    pub(crate) signal_delay: Duration,
    /// How many descriptors a lock of ours keeps open.
    pub(crate) descriptors_per_lock: usize,
    /// Whether the server records that an upload has finished. If not, only its size shows that.
    pub(crate) records_completion: bool,
    /// A kind of lock that servers can use here, and that we were told not to take.
    pub(crate) lock_left_out: Option<Mechanism>,
}

impl Profile {
    /// The profile of a store with no quirks.
    pub fn new(address: String) -> Self {
        Self {
            address,
            root: String::new(),
            caveat: None,
            id_style: IdStyle::Java,
            timing: Timing::default(),
            concurrency: 16,
            batch: 1,
            has_silent_handover: false,
            holder_can_return: false,
            holds_outlive_expiry: false,
            server: &java::SERVER,
            shows_secrets: false,
            data_root: String::new(),
            host: None,
            renews_under_a_mutex: false,
            signal_delay: Duration::ZERO,
            descriptors_per_lock: 0,
            records_completion: true,
            lock_left_out: None,
        }
    }

    /// `upload` as the operator may see it: its secrets stay hidden unless they were asked for.
    pub(crate) fn for_display(&self, mut upload: Upload) -> Upload {
        if self.shows_secrets {
            upload.reveal_secrets();
        }
        upload
    }

    /// The thresholds that go with its timing.
    pub(crate) fn policy(&self) -> Policy {
        self.timing.policy()
    }

    /// A disk does. The cloud shows an upload's bytes only once they make a whole part.
    pub(crate) fn shows_every_byte(&self) -> bool {
        self.host.is_some()
    }

    /// Whether only the end of its client's connection frees a stalled upload, and we could end it.
    pub(crate) fn needs_a_disconnect(&self) -> bool {
        self.host.is_some() && self.server.needs_a_disconnect
    }

    /// An artifact's path or key.
    pub fn path(&self, artifact: &Artifact) -> String {
        [self.root.as_str(), &artifact.name].concat()
    }
}
