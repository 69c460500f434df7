//! The locking engine of tuslock: it reads, takes and removes the upload locks of tus servers,
//! beside those servers while they run.
//!
//! # What is not guaranteed
//!
//! - A lock fences the lease, not the upload's bytes. A holder that is paused past its lease, or
//!   whose lock is forced, can still write. Call [`Guard::check`](engine::Guard::check) before
//!   each write to narrow that; nothing closes it.
//! - On an S3 store without conditional writes, exclusion rests on a pause being longer than the
//!   store's latency.
//!
//! `docs/safety.md` has the details.
//!
//! # What is
//!
//! - A [`LockView`](store::LockView) cannot write, and takes no lock or mutex.
//! - A read that failed is never "expired".
//! - A removal needs a [`Permit`](lock::Permit), which only a stale verdict or a forced release
//!   makes, and happens only if the evidence in it still stands.
//!
//! # Modules
//!
//! Imports run one way: [`engine`] → [`store`] → [`lock`].
//!
//! # Example
//!
//! ```
//! use tuslock::engine::{self, Locker};
//! use tuslock::lock::UploadId;
//! use tuslock::store::{Address, Options};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let storage = tempfile::tempdir()?;
//! # std::fs::create_dir(storage.path().join("locks"))?;
//! # let path = storage.path().to_owned();
//! let store = Address::Disk(path).open(&Options::default()).await?;
//! let id = UploadId::new("85d3c383-91e2-4b68-af73-fd056aad3155")?;
//!
//! // The outer error is the store failing, the inner one somebody else holding the lock.
//! let guard = Locker::new(store.clone()).try_lock(&id).await??;
//! assert_eq!(engine::is_locked(&*store, &id).await?, Some(true));
//! guard.release().await??;
//! assert_eq!(engine::is_locked(&*store, &id).await?, Some(false));
//! # Ok(())
//! # }
//! ```

pub mod cli;
pub mod engine;
mod error;
pub mod lock;
mod providers;
mod sim;
pub mod store;
mod sys;
