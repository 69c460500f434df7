//! How findings read in a table.

use tuslock::engine::Finding;
use tuslock::lock::{Artifact, Kind, Span};

use crate::cli::output::Cell;

pub const HEADINGS: [&str; 6] = ["ID", "KIND", "STATE", "OWNER", "AGE", "LEFT"];
const SHORT_OWNER: usize = 8;

pub fn cells(finding: &Finding) -> Vec<Cell> {
    let artifact = &finding.artifact;
    vec![
        subject(artifact).into(),
        artifact.kind.as_str().into(),
        finding.verdict.state.into(),
        owner(artifact).into(),
        artifact.age().into(),
        finding.time_left().into(),
    ]
}

/// The upload's id, or the whole name of a foreign entry.
pub fn subject(artifact: &Artifact) -> &str {
    match &artifact.id {
        Some(id) if artifact.kind != Kind::Foreign => id.as_str(),
        _ => &artifact.name,
    }
}

/// Short enough for a column, and for a server's holder enough for `release --holder`.
pub fn owner(artifact: &Artifact) -> Option<String> {
    let owner = match (artifact.owners(), artifact.pid()) {
        ([], Some(pid)) => return Some(format!("pid {pid}")),
        ([], None) => artifact.holder()?,
        ([owner], _) => owner.user.clone(),
        (owners, _) => return Some(format!("{} holds", owners.len())),
    };
    Some(owner.chars().take(SHORT_OWNER).collect())
}

/// The reason, and then each operator who holds the lock.
pub fn notes(finding: &Finding) -> Vec<String> {
    let now = finding.artifact.seen_at;
    let owners = finding.artifact.owners().iter().map(|owner| match owner.expires_at() {
        expiry if expiry < now => format!("{owner}, expired"),
        expiry => format!("{owner}, {} left", Span(expiry.since(now))),
    });
    [finding.verdict.reason.clone()].into_iter().chain(owners).collect()
}
