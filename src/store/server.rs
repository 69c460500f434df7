//! How a kind of server behaves, and the words in which messages speak of it.

use crate::lock::{Artifact, IdSpelling, SpelledId, lower_case_uuid};

/// How a provider's server spells ids, and the words in which commands speak of it.
#[derive(Debug)]
pub struct Server {
    pub spelling: IdSpelling,
    /// Which generation of the server left an artifact, for `doctor`.
    pub generation: fn(&Artifact) -> Option<Generation>,
    /// A sentence, without its full stop, that says which holders never obey a stop signal.
    pub signal_ignored_by: &'static str,
    /// What a stop signal does to the client of a stalled upload, if that client does not recover
    /// from it. Such an upload is better freed by ending its connection, without a signal.
    pub signal_cost: Option<&'static str>,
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
    /// How to delete abandoned uploads, for a store on which `prune` does not work.
    pub cleanup_advice: &'static str,
    /// For a store on which servers can lock in two ways that do not exclude each other.
    pub mixture: Option<Mixture>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    /// What was seen, as in "lease folders (2.x)".
    pub seen: &'static str,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flaw {
    pub what: &'static str,
    pub fix: &'static str,
}

#[derive(Debug)]
pub struct Mixture {
    /// The two ways, as in "lease folders and kernel locks".
    pub both: &'static str,
    pub fix: &'static str,
}

impl Server {
    /// A server with a stop signal and no special behaviour. Start from this to describe another.
    pub const PLAIN: Self = Self {
        spelling: |pasted| SpelledId {
            on_storage: lower_case_uuid(pasted.last),
            as_written: pasted.last,
        },
        generation: |_| None,
        signal_ignored_by: "The holder may not look for one",
        signal_cost: None,
        needs_a_disconnect: false,
        mends_its_offset: true,
        risk_to_a_moving_upload: "its client must resume it",
        risk_to_a_complete_upload: "the application may be half way through its work on it",
        letting_go_late: "the server may be waiting for a silent client",
        risk_of_force: "Forcing does not stop a live request, which may go on writing beside the next one.",
        unforceable_lock: "lock",
        seeing_only_parts: "this store does not show every byte, so a slow client can look stalled",
        hold_warning: None,
        durable_hold_warning: None,
        cleanup_advice: "use the server's own cleanup",
        mixture: None,
    };
}

impl Generation {
    pub const fn sound(seen: &'static str) -> Self {
        Self { seen, flaw: None }
    }
}
