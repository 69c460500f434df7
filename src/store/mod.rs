//! Opens stores, which are the places where servers keep their locks.
//!
//! A [`Registry`] opens the store at an [`Address`]. The [`engine`](crate::engine) then works on
//! the [`Store`], or on its read-only [`View`]. To support another kind of server, see
//! [`provider`](crate::provider).

pub(crate) mod abilities;
mod address;
mod buckets;
mod check;
pub(crate) mod clock;
mod composed;
mod discovery;
pub(crate) mod held_lock;
pub(crate) mod holds;
pub(crate) mod locks;
mod options;
pub(crate) mod profile;
pub(crate) mod provider;
mod recognition;
mod registry;
pub(crate) mod server;
pub(crate) mod settings;
mod throttle;

pub(crate) use self::abilities::{Diagnostics, ListedUpload, Pruning, StopSignals, Uploads};
pub use self::address::Address;
pub use self::check::{Check, Status};
pub(crate) use self::clock::{Node, StoreClock};
pub use self::composed::{Store, View};
pub use self::discovery::RunningStore;
pub(crate) use self::held_lock::{HeldLock, LeaseStore, release_with_retries};
pub(crate) use self::holds::{Applicant, SharedHolds, Turn};
pub use self::locks::Removal;
pub(crate) use self::locks::{Depth, LockStore, LockView, Scan, Taker};
pub use self::options::Options;
pub(crate) use self::options::Purpose;
pub(crate) use self::profile::InfoObject;
pub use self::profile::Profile;
pub(crate) use self::provider::{BucketProvider, Exclusion, Provider, Scheme, Sign};
pub use self::registry::Registry;
pub(crate) use self::server::{Flaw, Generation, Mixture, Server};
pub(crate) use self::settings::ALLOW_EMPTY;
pub use self::settings::Settings;
pub(crate) use self::settings::{Flag, Setting, SettingKind};
pub(crate) use self::throttle::{Checkpoint, Outage};
pub(crate) use crate::error::{Batches, return_if_refused};
pub use crate::error::{Error, ErrorKind, Outcome, Result};
