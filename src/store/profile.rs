//! The description that a store gives of itself.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::{Options, Server};
use crate::lock::{Artifact, Identity, Mechanism, Policy, Timing, Upload};
use crate::sys::descriptors;
use crate::sys::host::Host;

/// Describes a store, and tells the engine how to treat it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The location of the locks, which identifies the store in JSON. For example,
    /// `s3://tus/locks/`.
    pub address: String,
    /// What we call the store in sentences. This is the address, unless the locks are only one
    /// folder of the store.
    pub name: String,
    /// The prefix that turns the name of an entry in the store into its full path or key.
    pub root: String,
    /// Which server uses the store, and the evidence for that.
    pub identity: Identity,
    /// How long our own locks last on this store without renewal, and their other durations.
    pub timing: Timing,
    /// The maximum number of calls that may run at once.
    pub concurrency: usize,
    /// The maximum number of items in one call to
    /// [`LockStore::remove_all`](super::LockStore::remove_all) or
    /// [`Pruning::read_all_for_prune`](super::Pruning::read_all_for_prune).
    pub batch: usize,
    /// Whether a lock can look exactly the same after it has passed to a new holder. We then see
    /// the change only because the old holder has removed the stop signal. A stop signal is an
    /// entry that asks the holder to release the lock.
    pub has_silent_handover: bool,
    /// Whether a running holder may write its lock again after we remove the lock by force (without
    /// asking the holder).
    pub holder_can_return: bool,
    /// Whether a durable hold keeps blocking the servers after it has expired, until somebody
    /// removes it. A durable hold is an operator's lock that stays after the operator's process
    /// ends.
    pub holds_outlive_expiry: bool,
    /// Whether we can see each byte of an upload as soon as the server writes it, as we can on
    /// disk. We need this to distinguish a stalled upload (one whose client has stopped sending)
    /// from a slow one.
    pub shows_every_byte: bool,
    pub(crate) server: &'static Server,
    /// Whether the operator asked to see the credentials that clients sent with their uploads.
    pub(crate) shows_secrets: bool,
    /// The prefix that turns the name of an upload's data file into its full path. Used in
    /// messages, such as a suggested repair command.
    pub(crate) data_root: String,
    /// Access to this host's processes, which may be the ones that write the uploads. `None` unless
    /// the store is on a file system.
    pub(crate) host: Option<Host>,
    /// Whether renewing a lock needs a mutex, which is a second, short lock in the store. A renewal
    /// may then have to wait for a mutex that a crashed process has left behind.
    pub(crate) renews_under_a_mutex: bool,
    /// The longest delay before a server sees a stop signal that we wrote.
    pub(crate) signal_delay: Duration,
    /// See [`Options::max_open_files`].
    pub(crate) max_open_files: usize,
    /// The number of descriptors that stay open for each lock that we hold.
    pub(crate) descriptors_per_lock: usize,
    /// Whether we can distinguish finished uploads from unfinished ones. We can if the server
    /// records that an upload has finished. We also can if the operator has confirmed that the file
    /// sizes are reliable.
    pub can_tell_finished: bool,
    /// A locking mechanism that our settings exclude, although servers can use it on this store.
    /// `None` if the settings exclude no mechanism.
    pub(crate) lock_left_out: Option<Mechanism>,
    /// The info of another server's upload, if opening the bucket has found one.
    pub(crate) foreign_info: Option<InfoObject>,
    /// Whether uploads can fail here without their clients noticing, so that `watch` looks for
    /// that.
    pub(crate) has_silent_failures: bool,
    /// Set if nothing shows whether a request is using an upload. A prune then takes no lock. It
    /// [sets the upload aside](super::Pruning::set_aside), and waits this long before it deletes.
    pub prune_wait: Option<Duration>,
    /// What an operator must know about the uploads that a prune has deleted here.
    pub(crate) prune_note: Option<&'static str>,
}

/// An upload's info that was found in a bucket, and that the bucket's first provider cannot read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InfoObject {
    /// The object's key.
    pub key: String,
    /// The object's content.
    pub content: Vec<u8>,
    /// The prefix that the operator meant, which contains the object.
    pub(crate) scope: String,
}

impl Profile {
    /// Creates the profile of a store with no special behaviour. `concurrency` is the store's
    /// default, which `options` may override. The concurrency is lowered if it would need more open
    /// files than `options` allows.
    pub fn new(
        server: &'static Server,
        address: String,
        concurrency: usize,
        options: &Options,
    ) -> Self {
        let wanted = options.concurrency.map_or(concurrency, NonZeroUsize::get);
        let allowed_by_file_limit = (options.max_open_files / descriptors::PER_CALL).max(1);
        Self {
            name: address.clone(),
            address,
            root: String::new(),
            identity: Identity::as_stated(server.name),
            timing: options.timing.clone(),
            concurrency: wanted.min(allowed_by_file_limit),
            batch: 1,
            has_silent_handover: false,
            holder_can_return: false,
            holds_outlive_expiry: false,
            shows_every_byte: false,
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
            foreign_info: None,
            has_silent_failures: false,
            prune_wait: None,
            prune_note: None,
        }
    }

    /// Prepares `upload` for display. Its secrets stay hidden unless the operator asked to see
    /// them.
    pub(crate) fn for_display(&self, mut upload: Upload) -> Upload {
        if self.shows_secrets {
            upload.reveal_secrets();
        }
        upload
    }

    /// Returns the time limits that decide when a lock counts as abandoned. The limits are derived
    /// from this store's timing.
    pub(crate) fn policy(&self) -> Policy {
        self.timing.policy()
    }

    /// Whether we should free a stalled upload by ending its client's connection. This is true if
    /// the server releases the lock in no other way, and may be running on this host. We can end
    /// connections only on this host.
    pub(crate) fn needs_a_disconnect(&self) -> bool {
        self.host.is_some() && self.server.needs_a_disconnect
    }

    /// Returns the full path or key of `artifact`, which is an entry in this store.
    pub fn path(&self, artifact: &Artifact) -> String {
        [self.root.as_str(), &artifact.name].concat()
    }
}
