//! The library behind the `tuslock` command. It reads, takes and removes the upload locks of tus
//! servers, and it is safe to use while those servers run.
//!
//! # Where to start
//!
//! - [`store`] opens a store from its [`Address`](store::Address). A store is the place where a
//!   server keeps its locks, such as a folder or a bucket.
//! - [`engine`] has the operations: scan, diagnose, release, sweep, hold and prune. The command
//!   line calls the same functions, so you get the same answers and the same refusals.
//! - [`lock`] has the data that those operations work with. It does no I/O.
//! - [`tus`] names running servers, for the operations that send them requests.
//! - [`provider`] has the traits with which you add support for another kind of tus server.
//! - [`cli`] runs the command line, with the providers that you give it.
//!
//! # What is guaranteed
//!
//! - A [`View`](store::View), the read-only handle to a store, creates, changes and removes nothing
//!   in the store. In two cases the only way to see a kernel lock is to take it for an instant. One
//!   is SMB. The other is tuspyserver, when we run in a container or on a shared mount.
//! - A lock that could not be read is never treated as expired.
//! - A removal needs a [`Permit`](lock::Permit). A permit is created only for an entry that was
//!   judged stale (no longer in use), or for a forced release. A forced release removes a lock
//!   without its holder's agreement. The store removes the entry only if it has not changed since
//!   it was judged.
//!
//! # What is not guaranteed
//!
//! - A lock says who may write an upload, but it does not block writes to the upload's data. A
//!   holder can still write after it was paused for so long that its lock expired, or after its
//!   lock was removed by force. Call [`Guard::check`](engine::Guard::check) before each write. That
//!   reduces the risk, but nothing can remove it: the lock can still be lost between the check and
//!   the write.
//! - On an S3 store without conditional writes, two processes can both take the same lock. Each
//!   process pauses for a random time while it takes the lock, and that prevents the conflict only
//!   if the pause is longer than the store's latency.
//!
//! `docs/dev/guards.md` has the details.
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
pub mod provider;
mod providers;
mod sim;
pub mod store;
mod sys;
pub mod tus;
