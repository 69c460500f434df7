//! Describes the connections that may carry a stalled upload (one that is locked, but receives no
//! bytes).

use super::count;
use crate::lock::{Candidates, Match, Process, Span};
use crate::sys::host::listens_on_a_unix_socket;

/// Describes the result of the search for an upload's connection. `writer` is the server process
/// that is writing the upload.
pub fn describe(found: &Match, writer: &Process) -> String {
    // `connection()` returns `Some` only if we know exactly which connection carries the upload.
    match (found, found.connection()) {
        (Match::Silent(_), Some(only)) => {
            format!("its client is {}, silent for {}", only.peer, Span(only.silent_for))
        }
        (_, Some(only)) if only.has_queue => {
            format!("its client is {}, with bytes in flight", only.peer)
        }
        (_, Some(only)) => {
            format!("its client is {}, last active {} ago", only.peer, Span(only.silent_for))
        }
        (Match::Silent(group), None) => format!(
            "it is one of {} uploads that fell silent together, and their connections can only be ended together: {}",
            group.count,
            peers(group)
        ),
        (Match::Busy(group), None) => format!(
            "it is one of {} uploads whose connections cannot be told apart, and not all of those are silent: {}",
            group.count,
            peers(group)
        ),
        (Match::Shared(candidates), None) => format!(
            "its connection may carry other requests too, as HTTP/2 does. It may be the one from {}",
            peers(candidates)
        ),
        (Match::Ambiguous(candidates), None) => format!(
            "{writer} has more requests waiting than uploads, so a disconnect could end a request that is no upload. {} may belong to this upload: {}",
            count(candidates.count, "connection"),
            peers(candidates)
        ),
        (Match::None, None) if listens_on_a_unix_socket(writer.pid) => {
            format!("{writer} listens on a unix socket, and tuslock can end only TCP connections")
        }
        (Match::None, None) => {
            format!("no TCP connection that {writer} accepted can be carrying it")
        }
    }
}

/// Lists the client addresses of the possible connections. `candidates` stores only the first few
/// connections, so the text also says how many more there are.
fn peers(candidates: &Candidates) -> String {
    let named: Vec<_> = candidates.examples.iter().map(|it| it.peer.to_string()).collect();
    match candidates.count - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
