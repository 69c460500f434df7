//! Describes how a kind of server behaves, and provides the server-specific parts of messages.

use crate::lock::{Artifact, IdSpelling, SpelledId, lower_case_uuid};

/// Describes one kind of tus server, such as tusd: how it behaves and how it formats upload ids.
/// Also holds the text about this server that commands put into their messages.
#[derive(Debug)]
pub struct Server {
    /// The server's name in messages and in JSON records.
    pub name: &'static str,
    /// The command name of the server's processes. `None` if the server is a library, which runs
    /// inside an application of any name.
    pub program: Option<&'static str>,
    /// Converts text that an operator has pasted into the id that this server uses.
    pub spelling: IdSpelling,
    /// Returns the range of server versions that created an artifact (a lock or another entry in
    /// the store), or `None` if that is unknown. The `doctor` command uses this.
    pub generation: fn(&Artifact) -> Option<Generation>,
    /// A sentence that names the holders who ignore a stop signal (a request to release the lock).
    /// Leave out the final full stop.
    pub signal_ignored_by: &'static str,
    /// Text that says how a stop signal harms the client of a stalled upload. A stalled upload
    /// receives no more data. Set this only if the client does not recover from the signal. For
    /// such a server, it is better to end the connection and send no signal.
    pub signal_cost: Option<&'static str>,
    /// Whether the server keeps its lock until the connection ends, when a client has stopped
    /// sending data.
    pub needs_a_disconnect: bool,
    /// Whether the server recovers when an upload's data is longer than the saved offset. A crash
    /// can cause that.
    pub repairs_its_offset: bool,
    /// Text that says what happens to a client if its upload is interrupted while data is arriving.
    pub risk_to_a_moving_upload: &'static str,
    /// Text that says what can go wrong if the holder of a complete upload is interrupted.
    pub risk_to_a_complete_upload: &'static str,
    /// Text that says why a holder may be slow to release its lock.
    pub why_release_is_slow: &'static str,
    /// A sentence that says what a running holder does after we remove its lock by force (without
    /// asking the holder).
    pub risk_of_force: &'static str,
    /// Some locks cannot be removed by force. Messages use this name for them, such as "kernel
    /// lock".
    pub unforceable_lock: &'static str,
    /// Text that says why an active upload may look stalled, when we cannot see each byte arrive.
    pub why_progress_is_hidden: &'static str,
    /// A warning to show to an operator who creates a hold, which locks an upload against servers.
    pub hold_warning: Option<&'static str>,
    /// A warning to show to an operator who creates a durable hold, which outlives its process.
    pub durable_hold_warning: Option<&'static str>,
    /// Advice on how to delete abandoned uploads, for a store that does not support `prune`.
    pub cleanup_advice: &'static str,
    /// Servers may use two locking mechanisms that do not block each other. `doctor` then shows
    /// this text. `None` if that cannot happen on this store.
    pub mixture: Option<Mixture>,
}

/// A range of server versions. `doctor` recognises them from the artifacts that they create.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    /// A description of those artifacts and versions, such as "lease folders (2.x)".
    pub seen: &'static str,
    /// A known problem of these versions, if they have one.
    pub flaw: Option<Flaw>,
}

/// A known problem of a [`Generation`] of servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flaw {
    /// A description of the problem.
    pub what: &'static str,
    /// What the operator should do to fix the problem.
    pub fix: &'static str,
}

/// Servers may use two locking mechanisms that do not block each other. `doctor` then shows this
/// text.
#[derive(Debug)]
pub struct Mixture {
    /// The names of the two mechanisms, such as "lease folders and kernel locks".
    pub both: &'static str,
    /// What the operator should do to fix the problem.
    pub fix: &'static str,
}

impl Server {
    /// A server that has a stop signal and no special behaviour. Use these values as defaults when
    /// you describe a new server.
    pub const PLAIN: Self = Self {
        name: "a tus server",
        program: None,
        spelling: |pasted| SpelledId {
            on_storage: lower_case_uuid(pasted.last),
            as_written: pasted.last,
        },
        generation: |_| None,
        signal_ignored_by: "The holder may not check for stop signals",
        signal_cost: None,
        needs_a_disconnect: false,
        repairs_its_offset: true,
        risk_to_a_moving_upload: "its client must resume it",
        risk_to_a_complete_upload: "the application may still be processing it",
        why_release_is_slow: "the server may be waiting for a silent client",
        risk_of_force: "Forcing does not stop a live request, which may go on writing at the same time as the next request.",
        unforceable_lock: "lock",
        why_progress_is_hidden: "this store does not show every byte, so a slow client can look stalled",
        hold_warning: None,
        durable_hold_warning: None,
        cleanup_advice: "use the server's own cleanup",
        mixture: None,
    };
}

impl Generation {
    /// Creates a range of versions that has no known problem. `seen` describes those versions and
    /// the entries that they create.
    pub const fn without_flaw(seen: &'static str) -> Self {
        Self { seen, flaw: None }
    }
}
