//! What a store says about itself.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::{Options, Server};
use crate::lock::{Artifact, Mechanism, Policy, Timing, Upload};
use crate::sys::descriptors;
use crate::sys::host::Host;

/// What a store is, and how the engine must treat it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The place that is read, for people: `s3://tus/locks/`.
    pub address: String,
    /// What goes before an artifact's name to make its path or key.
    pub root: String,
    /// A doubt about whether this is the store that was meant.
    pub warning: Option<String>,
    /// How our own locks behave on it.
    pub timing: Timing,
    /// How many calls may be under way at once.
    pub concurrency: usize,
    /// How many permits one call to `remove_all` should get.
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
    /// See [`Options::max_open_files`].
    pub(crate) max_open_files: usize,
    /// How many descriptors a lock of ours keeps open.
    pub(crate) descriptors_per_lock: usize,
    /// Whether a finished upload can be told from an unfinished one. That is so if the server
    /// records it, or if the operator has confirmed that the sizes of the files are right.
    pub(crate) can_tell_finished: bool,
    /// A kind of lock that servers can use here, and that we were told not to take.
    pub(crate) lock_left_out: Option<Mechanism>,
}

impl Profile {
    /// The profile of a store with no special behaviour. `concurrency` is the store's default,
    /// which `options` may change.
    pub fn new(
        server: &'static Server,
        address: String,
        concurrency: usize,
        options: &Options,
    ) -> Self {
        let wanted = options.concurrency.map_or(concurrency, NonZeroUsize::get);
        let affordable = (options.max_open_files / descriptors::PER_CALL).max(1);
        Self {
            address,
            root: String::new(),
            warning: None,
            timing: options.timing.clone(),
            concurrency: wanted.min(affordable),
            batch: 1,
            has_silent_handover: false,
            holder_can_return: false,
            holds_outlive_expiry: false,
            server,
            shows_secrets: options.shows_secrets,
            data_root: String::new(),
            host: None,
            renews_under_a_mutex: false,
            signal_delay: Duration::ZERO,
            max_open_files: options.max_open_files,
            descriptors_per_lock: 0,
            can_tell_finished: true,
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
