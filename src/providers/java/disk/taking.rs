//! Takes tuslock's own locks.
//!
//! Servers of version 2.x use a lease (a lock that expires unless it is renewed), and 1.x servers
//! use a kernel lock. We take both, unless the operator has chosen one mechanism. A "hold" is a
//! lock that an operator takes with tuslock.

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;

use super::provider::DiskMechanism;
use super::{kernel, lease};
use crate::error::{Error, ErrorKind, Outcome, Result, return_if_refused};
use crate::lock::{LeaseIntent, Mode, OwnerChange, Refusal, UploadId};
use crate::providers::folder::{FolderStore, OpenFolder};
use crate::store::{Applicant, HeldLock, LeaseStore, SharedHolds, Taker, release_with_retries};
use crate::sys::Sharing;

/// Takes and changes tuslock's own locks in a tus-java-server store.
#[derive(Clone)]
pub(super) struct OwnLocks {
    pub store: FolderStore,
    /// The kind of lock that we take. `None` means both a lease and a kernel lock.
    pub mechanism: Option<DiskMechanism>,
}

impl OwnLocks {
    /// Tries once to take the upload's lock exclusively. The lock does not record an operator as
    /// its owner.
    pub async fn try_acquire(&self, id: &UploadId, taker: Taker) -> Outcome<Box<dyn HeldLock>> {
        let lease = self.acquire_lease(id, self.store.root.clock.node());
        self.take(lease, self.take_kernel_lock(id, taker, Sharing::Exclusive)).await
    }

    /// Takes the lease, the kernel lock or both, depending on the mechanism. If we get the lease
    /// but not the kernel lock, we release the lease again. The futures `lease` and `kernel` each
    /// take one of the two locks, and do nothing unless we await them.
    async fn take(
        &self,
        lease: impl Future<Output = Outcome<Box<dyn HeldLock>>>,
        kernel: impl Future<Output = Outcome<Box<dyn HeldLock>>>,
    ) -> Outcome<Box<dyn HeldLock>> {
        let mut lease = match self.mechanism {
            Some(DiskMechanism::Lease) => return lease.await,
            Some(DiskMechanism::Fcntl) => return kernel.await,
            None => return_if_refused!(lease.await?),
        };
        match kernel.await {
            Ok(Ok(kernel)) => Ok(Ok(Box::new(LeaseAndKernelLock { lease, kernel: Some(kernel) }))),
            failed => {
                // Errors are ignored: if the release fails too, the lease expires by itself.
                release_with_retries(lease.as_mut(), &self.store.root.profile.timing).await.ok();
                failed
            }
        }
    }

    /// Tries once to take the kernel lock that 1.x servers use. Creates the lock folder if it is
    /// missing.
    async fn take_kernel_lock(
        &self,
        id: &UploadId,
        taker: Taker,
        sharing: Sharing,
    ) -> Outcome<Box<dyn HeldLock>> {
        let take =
            move |locks: &OpenFolder, id: &UploadId| kernel::acquire(locks, id, taker, sharing);
        let taken = self.store.on_new_lock(id, "lock", take).await?;
        Ok(taken.unwrap_or(Err(Refusal::Busy)).map(|locked| self.store.held_lock(id, locked)))
    }
}

#[async_trait]
impl LeaseStore for OwnLocks {
    /// Makes the change to the upload's lease that `intent` describes. A missing lock folder is
    /// created only if the change takes the lock. If the folder is still missing, the change is
    /// refused with `NotOurs`.
    async fn transact(&self, id: &UploadId, intent: LeaseIntent) -> Outcome {
        const VERB: &str = "write the lease of";
        let takes_the_lock = intent.takes_the_lock();
        let change = move |locks: &OpenFolder, id: &UploadId| lease::transact(locks, id, &intent);
        let outcome = if takes_the_lock {
            self.store.on_new_lock(id, VERB, change).await?
        } else {
            self.store.on_lock(id, VERB, change).await?
        };
        Ok(outcome.unwrap_or(Err(Refusal::NotOurs)))
    }
}

#[async_trait]
impl SharedHolds for OwnLocks {
    async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        self.change_lease_owners(id, change, self.store.root.clock.node()).await
    }

    /// Fails if the chosen kind of lock cannot provide a hold in this `mode`. `is_durable` says
    /// whether the hold must last after this process has ended.
    async fn check_mode(&self, mode: Mode, is_durable: bool) -> Result<()> {
        let refusal = |why| Error::new(ErrorKind::Unsupported, why);
        match self.mechanism {
            None if is_durable => {
                let why = "a durable hold cannot keep a 1.x server out: its kernel lock would die with this process";
                Err(refusal(why).with_hint(
                    "if every server here uses lease folders (2.x), add --mechanism lease",
                ))
            }
            Some(DiskMechanism::Fcntl) if is_durable => {
                let why = "a kernel lock dies with its process, so it cannot be durable";
                Err(refusal(why)
                    .with_command("run a command under it instead", "tuslock hold ID -- CMD"))
            }
            Some(DiskMechanism::Fcntl) if mode == Mode::Option => {
                let why = "a kernel lock records no owners, so it cannot reserve the next write";
                Err(refusal(why).with_hint(
                    "leave out --mechanism, and the hold takes a lease as well as the kernel lock",
                ))
            }
            None | Some(DiskMechanism::Fcntl) if mode != Mode::Write && !self.store.root.locks.mount.can_share_kernel_locks() => {
                Err(refusal("on SMB, operators cannot share a kernel lock safely").with_hint(
                    "use --mode write, or if every server uses lease folders (2.x), add --mechanism lease",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Tries once to take the lock for `applicant` (the operator's process that asks for it). If
    /// other operators hold the lock, tries to share it with them. Refuses while a process is
    /// writing the upload without a lock.
    async fn try_join(&self, applicant: Applicant, taker: Taker) -> Outcome<Box<dyn HeldLock>> {
        let id = applicant.id().clone();
        if self.store.has_writer_without_lock(&id).await? {
            return Ok(Err(Refusal::Held));
        }
        let sharing =
            if applicant.mode() == Mode::Write { Sharing::Exclusive } else { Sharing::Shared };
        self.take(applicant.join(), self.take_kernel_lock(&id, taker, sharing)).await
    }

    /// Tries to record that `applicant` is waiting for the lock. Returns a `HeldLock` that keeps
    /// its place in the queue until it is released, or `None` if the applicant was not queued. If
    /// we use kernel locks without leases, only an exclusive hold (`Mode::Write`) can wait in the
    /// queue.
    async fn try_queue(&self, applicant: Applicant) -> Result<Option<Box<dyn HeldLock>>> {
        if self.mechanism != Some(DiskMechanism::Fcntl) {
            return applicant.queue().await;
        }
        if applicant.mode() != Mode::Write {
            return Ok(None);
        }
        let queued = self.store.on_lock(applicant.id(), "wait for", kernel::queue).await?;
        Ok(queued.flatten().map(|locked| self.store.held_lock(applicant.id(), locked)))
    }
}

/// A lease and a kernel lock on the same upload, which we renew and release together.
struct LeaseAndKernelLock {
    lease: Box<dyn HeldLock>,
    /// The kernel lock, or `None` after we have released it.
    kernel: Option<Box<dyn HeldLock>>,
}

#[async_trait]
impl HeldLock for LeaseAndKernelLock {
    fn files(&self) -> Vec<Arc<File>> {
        self.kernel.as_ref().map(|kernel| kernel.files()).unwrap_or_default()
    }

    /// Renews the kernel lock, and then the lease. If the first renewal is refused, returns that
    /// refusal and does not renew the lease.
    async fn renew(&mut self) -> Outcome {
        if let Some(kernel) = &mut self.kernel {
            return_if_refused!(kernel.renew().await?);
        }
        self.lease.renew().await
    }

    /// Releases the kernel lock first, so that the next holder of the lease finds the kernel lock
    /// free.
    async fn release(&mut self) -> Outcome {
        let kernel = match self.kernel.take() {
            Some(mut kernel) => kernel.release().await,
            None => Ok(Ok(())),
        };
        return_if_refused!(self.lease.release().await?);
        kernel
    }
}
