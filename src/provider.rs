//! What you need to support another kind of server. Code that only uses the built-in servers
//! rarely needs this module.
//!
//! Write a [`Provider`], which opens your stores, and add it to a
//! [`Registry`](crate::store::Registry).
//!
//! Implement the two traits that every store has, [`LockView`] and [`LockStore`]. The engine can
//! then wait for locks, renew them, remove abandoned ones, and take exclusive holds (locks for an
//! operator). Each further ability is a separate trait. Add it to the
//! [`Store`](crate::store::Store) if your server has that ability:
//!
//! | Trait | What it adds |
//! |---|---|
//! | [`StopSignals`] | Asking a holder to release its lock |
//! | [`Uploads`] | Showing the progress and file names of uploads, and detecting stalls |
//! | [`SharedHolds`] | Holds that operators share, and holds that outlive their process |
//! | [`Pruning`] | Deleting abandoned uploads |
//! | [`Diagnostics`] | Checks for `doctor` and `show` |
//!
//! A store must follow four rules:
//!
//! - Report what it has read, and let [`judge`] decide what that means.
//!   Report a failed read as [`Evidence::Unreadable`] or as an
//!   [`Error`](crate::store::Error), and never as a missing or expired lock.
//! - Remove an entry only if its [`Permit`](crate::lock::Permit) (the permission to remove it)
//!   still [covers](crate::lock::Permit::covers) it. Servers must not be able to change the entry
//!   between that check and the removal.
//! - Put a time limit on every request.
//! - If a call's future is dropped, the store must be in a state that a crash could also cause. The
//!   engine drops a call when a deadline has passed, or when
//!   [`interrupt`](crate::store::Options::interrupt) is cancelled and the store does not answer.
//!
//! `examples/custom_provider.rs` is a complete provider that passes the built-in providers' tests.

pub use crate::error::Batches;
pub use crate::lock::artifact::{BlobLease, BlobState, Evidence, KernelLock, Liveness, LockReport};
pub use crate::lock::change::{OwnerChange, Switch};
pub use crate::lock::lease::{Damage, Lease};
pub use crate::lock::owner_list::OwnerList;
pub use crate::lock::pasted::{IdSpelling, Pasted, SpelledId};
pub use crate::lock::prune::{PruneEvidence, PrunePermit};
pub use crate::lock::transition::{LeaseIntent, LeaseStep, next_lease_step};
pub use crate::lock::verdict::judge;
pub use crate::store::abilities::{Diagnostics, ListedUpload, Pruning, StopSignals, Uploads};
pub use crate::store::clock::{Node, StoreClock};
pub use crate::store::held_lock::{HeldLock, LeaseStore};
pub use crate::store::holds::{Applicant, SharedHolds};
pub use crate::store::locks::{Depth, LockStore, LockView, Scan, Taker};
pub use crate::store::profile::InfoObject;
pub use crate::store::provider::{BucketProvider, Exclusion, Provider, Scheme, Sign};
pub use crate::store::server::{Flaw, Generation, Mixture, Server};
pub use crate::store::settings::{Flag, Setting, SettingKind};
pub use crate::sys::FolderSample;
