//! The interface to stores, which are the places where servers keep their locks.
//!
//! The [`engine`](crate::engine) works on a [`Store`], or on its read-only [`View`]. A [`Provider`]
//! builds stores for one kind of server, and a [`Registry`] finds the provider of an [`Address`].
//!
//! # Adding a store
//!
//! Implement the two traits that every store has, [`LockView`] and [`LockStore`]. The engine can
//! then wait for locks, renew them, remove abandoned ones, and take exclusive holds (locks for an
//! operator). Each further ability is a separate trait. Add it to the [`Store`] if your server has
//! that ability:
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
//! - Report what it has read, and let [`judge`](crate::lock::judge) decide what that means.
//!   Report a failed read as [`Evidence::Unreadable`](crate::lock::Evidence::Unreadable) or as an
//!   [`Error`], and never as a missing or expired lock.
//! - Remove an entry only if its [`Permit`](crate::lock::Permit) (the permission to remove it)
//!   still [covers](crate::lock::Permit::covers) it. Servers must not be able to change the entry
//!   between that check and the removal.
//! - Put a time limit on every request.
//! - If a call's future is dropped, the store must be in a state that a crash could also cause. The
//!   engine drops a call when a deadline has passed, or when [`Options::interrupt`] is cancelled
//!   and the store does not answer.
//!
//! `examples/custom_provider.rs` is a complete provider that passes the built-in providers' tests.

mod abilities;
mod address;
mod check;
mod clock;
mod composed;
mod held_lock;
mod holds;
mod locks;
mod options;
mod profile;
mod provider;
mod registry;
mod server;
mod settings;
mod throttle;

pub use self::abilities::{Diagnostics, ListedUpload, Pruning, StopSignals, Uploads};
pub use self::address::Address;
pub use self::check::{Check, Status};
pub use self::clock::{Node, StoreClock};
pub use self::composed::{Store, View};
pub(crate) use self::held_lock::release_with_retries;
pub use self::held_lock::{HeldLock, LeaseStore};
pub use self::holds::{Applicant, SharedHolds};
pub use self::locks::{Depth, LockStore, LockView, Removal, Scan, Taker};
pub use self::options::Options;
pub use self::profile::Profile;
pub use self::provider::{Exclusion, Provider, Scheme};
pub use self::registry::Registry;
pub use self::server::{Flaw, Generation, Mixture, Server};
pub use self::settings::{Flag, Setting, SettingKind, Settings};
pub(crate) use self::throttle::{Checkpoint, Outage};
pub(crate) use crate::error::return_if_refused;
pub use crate::error::{Batches, Error, ErrorKind, Outcome, Result};
pub use crate::sys::FolderSample;
