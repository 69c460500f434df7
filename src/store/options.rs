//! The options for opening a store.

use std::num::NonZeroUsize;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Node, Settings, StoreClock};
use crate::lock::Timing;

/// Options for opening a store. Secrets are not options: they are read from the environment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The time limit for one request. For a store on disk, the limit applies to each entry.
    pub timeout: Duration,
    /// How many requests may run at once. For a store on disk, this is the number of threads. With
    /// `None`, the store uses its own default.
    pub concurrency: Option<NonZeroUsize>,
    /// How many files and connections the store may have open. A low limit lowers the concurrency.
    pub max_open_files: usize,
    /// How long our own locks last without renewal, and the other durations that those locks use.
    pub timing: Timing,
    /// Our clock, and our source of random numbers.
    pub node: Node,
    /// Whether to take the store's clock into account as well as ours. Tus servers use only their
    /// own clock.
    pub use_store_clock: bool,
    /// The pid that we write into the lock files of tusd (the Go tus server). That process must
    /// keep running for as long as any writer relies on the lock.
    pub holder_pid: u32,
    /// Whether to show the credentials that clients have sent with their uploads.
    pub shows_secrets: bool,
    /// The settings that apply only to some kinds of store, such as `endpoint` or `same_host`.
    pub settings: Settings,
    /// Cancel this token when the program is asked to exit. If the store then gives no answer for
    /// five seconds, all calls fail. This way a dead store cannot keep the program running.
    pub interrupt: CancellationToken,
    pub(crate) purpose: Purpose,
}

/// Why a store is opened. This decides how closely we look at it, and whether it may be new.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To work on the store. We identify only what a decision depends on.
    Work,
    /// To describe the store, as `doctor` does. We identify all that we can, and accept an empty
    /// folder.
    Describe,
    /// To use a temporary store that we make ourselves, or to find the place for one.
    Scratch,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            concurrency: None,
            max_open_files: usize::MAX,
            timing: Timing::default(),
            node: Node::default(),
            use_store_clock: true,
            holder_pid: std::process::id(),
            shows_secrets: false,
            settings: Settings::default(),
            interrupt: CancellationToken::new(),
            purpose: Purpose::Work,
        }
    }
}

impl Options {
    /// Creates the clock for a store that is opened with these options.
    pub fn clock(&self) -> StoreClock {
        let create_clock =
            if self.use_store_clock { StoreClock::new } else { StoreClock::ignoring_the_store };
        create_clock(self.node.clone())
    }
}
