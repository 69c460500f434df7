//! The orders in which `ls` can sort its rows.

use std::cmp::Reverse;
use std::time::Duration;

use crate::cli::present::rows;
use crate::engine::Finding;
use crate::lock::{Kind, State, Timestamp, UploadId};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Order {
    /// Held locks first; within each state, the oldest first
    State,
    /// Oldest first
    Age,
    /// By upload id
    Id,
    /// Soonest to expire first
    Expires,
    /// Locks first
    Kind,
    /// By holder
    Owner,
}

/// The key by which a row is sorted. The second part is the artifact's name, which decides the
/// order if the first parts are equal.
pub type Rank = (RankBy, Box<str>);

/// The main part of a row's sort key, with one variant for each [`Order`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum RankBy {
    State(State, Reverse<Option<Duration>>),
    Age(Reverse<Option<Duration>>),
    Id(Option<UploadId>),
    /// The flag is true for an artifact that never expires, so that it sorts last.
    Expiry(bool, Option<Timestamp>),
    Kind(Kind),
    Owner(Option<String>),
}

impl Order {
    /// Returns the key by which a finding is sorted in this order.
    pub fn rank(self, Finding { artifact, verdict }: &Finding) -> Rank {
        let by = match self {
            Self::State => RankBy::State(verdict.state, Reverse(artifact.age())),
            Self::Age => RankBy::Age(Reverse(artifact.age())),
            Self::Id => RankBy::Id(artifact.id.clone()),
            Self::Expires => RankBy::Expiry(artifact.expires_at().is_none(), artifact.expires_at()),
            Self::Kind => RankBy::Kind(artifact.kind),
            Self::Owner => RankBy::Owner(rows::holder(artifact)),
        };
        (by, artifact.name.as_str().into())
    }
}
