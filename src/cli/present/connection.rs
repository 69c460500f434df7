//! What is said of the connections that may carry a stalled upload.

use super::count;
use crate::lock::{Connection, Match, Process, Span};

pub fn describe(found: &Match, writer: &Process) -> String {
    match found {
        Match::One(only) => {
            format!("its client is {}, silent for {}", only.peer, Span(only.silent_for))
        }
        Match::Busy(only) if only.has_queue => {
            format!("its client is {}, with bytes in flight", only.peer)
        }
        Match::Busy(only) => {
            format!("its client is {}, last heard {} ago", only.peer, Span(only.silent_for))
        }
        Match::Shared(only) => format!(
            "only the connection from {} fell silent with it, and that may be another upload's, or carry several as HTTP/2 does",
            only.peer
        ),
        Match::Several(several) => {
            let peers: Vec<_> = several.iter().map(|it| it.peer.to_string()).collect();
            let connections = count(several.len(), "connection");
            format!("{connections} fell silent with it: {}", peers.join(", "))
        }
        Match::None => format!("no connection that {writer} accepted fell silent with it"),
    }
}

/// The command that ends these connections, for an operator who knows more than we do.
pub fn reset_command(connections: &[Connection], writer: &Process) -> Option<String> {
    let filter = |it: &Connection| format!("( src {} and dst {} )", it.local, it.peer);
    let filters: Vec<_> = connections.iter().map(filter).collect();
    let pid = writer.pid;
    (!filters.is_empty()).then(|| format!("nsenter -t {pid} -n ss -tK '{}'", filters.join(" or ")))
}
