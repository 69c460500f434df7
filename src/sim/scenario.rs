//! The scenarios that a simulation can play.

/// What happens in a simulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    /// A PATCH stalls, and a HEAD on another replica asks the holder to release the lock
    Resume,
    /// Many replicas compete for a few uploads
    Stampede,
    /// Holders die, and other replicas take over when the leases expire
    Crash,
    /// A holder freezes for longer than its lease
    Pause,
    /// The replicas' clocks disagree
    Skew,
    /// Sweeps run while replicas compete, stall and crash; pauses and clock differences stay within
    /// safe limits
    Sweep,
    /// Operators take, upgrade and resume holds while servers run; the run includes clock
    /// differences, pauses and crashes
    Holds,
}

impl Scenario {
    /// Returns whether servers die while holding a lock in this scenario.
    pub(super) fn has_crashes(self) -> bool {
        matches!(self, Self::Crash | Self::Sweep)
    }
}
