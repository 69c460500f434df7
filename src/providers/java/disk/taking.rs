//! Takes tuslock's own locks.
//!
//! Servers of version 2.x use a lease (a lock that expires unless it is renewed), and 1.x servers
//! use a kernel lock. We take both, unless the operator has chosen one mechanism. A "hold" is a
//! lock that an operator takes with tuslock.

use std::fs::File;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;

use super::barrier::{self, Barrier};
use super::provider::DiskMechanism;
use super::{kernel, lease};
use crate::error::{Error, ErrorKind, Outcome, Result, return_if_refused};
use crate::lock::{LeaseIntent, Mode, OwnerChange, Refusal, UploadId};
use crate::providers::folder::{FolderStore, OpenFolder, busy_if_deleted};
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
        let may_use_a_barrier = false;
        self.take(
            id,
            lease,
            self.take_kernel_lock(id, taker, Sharing::Exclusive, may_use_a_barrier),
        )
        .await
    }

    /// Takes the lease, the kernel lock or both, depending on the mechanism. If we get the lease
    /// but not the kernel lock, we release the lease again. The futures `lease` and `kernel` each
    /// take one of the two locks, and do nothing unless we await them.
    async fn take(
        &self,
        id: &UploadId,
        lease: impl Future<Output = Outcome<Box<dyn HeldLock>>>,
        kernel: impl Future<Output = Outcome<Box<dyn HeldLock>>>,
    ) -> Outcome<Box<dyn HeldLock>> {
        let mut lease = match self.mechanism {
            Some(DiskMechanism::Lease) => return lease.await,
            Some(DiskMechanism::Fcntl) => return kernel.await,
            None => return_if_refused!(lease.await?),
        };
        match kernel.await {
            Ok(Ok(kernel)) => Ok(Ok(self.both(id, lease, Some(kernel)))),
            failed => {
                // Errors are ignored: if the release fails too, the lease expires by itself.
                release_with_retries(lease.as_mut(), &self.store.root.profile.timing).await.ok();
                failed
            }
        }
    }

    fn both(
        &self,
        id: &UploadId,
        lease: Box<dyn HeldLock>,
        kernel: Option<Box<dyn HeldLock>>,
    ) -> Box<dyn HeldLock> {
        Box::new(LeaseAndKernelLock { store: self.store.clone(), id: id.clone(), lease, kernel })
    }

    /// Tries once to take the kernel lock that 1.x servers use. Creates the lock folder if it is
    /// missing.
    ///
    /// A barrier may be in the place of the lock file. Only an owner of the lease may use that
    /// barrier as its own. For everybody else, the upload is held.
    async fn take_kernel_lock(
        &self,
        id: &UploadId,
        taker: Taker,
        sharing: Sharing,
        may_use_a_barrier: bool,
    ) -> Outcome<Box<dyn HeldLock>> {
        let store = self.store.clone();
        let take = move |locks: &OpenFolder, id: &UploadId| {
            let attempt = kernel::acquire(locks, id, taker, sharing);
            match busy_if_deleted(attempt) {
                Err(_) if barrier::stands(locks, id)? => {
                    Ok(may_use_a_barrier.then(|| store.held_lock(id, Barrier)).ok_or(Refusal::Held))
                }
                taken => Ok(taken?.map(|locked| store.held_lock(id, locked))),
            }
        };
        Ok(self.store.on_new_lock(id, "lock", take).await?.unwrap_or(Err(Refusal::Busy)))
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
        let is_on_smb = !self.store.root.locks.mount.can_share_kernel_locks();
        match self.mechanism {
            None if is_durable && is_on_smb => {
                let why = "on SMB, a durable hold cannot keep a 1.x server out";
                Err(refusal(why).with_hint(
                    "if every server here uses lease folders (2.x), add --mechanism lease",
                ))
            }
            Some(DiskMechanism::Fcntl) if is_durable => {
                let why = "a kernel lock dies with its process, so it cannot be durable";
                Err(refusal(why).with_hint(
                    "remove --mechanism and the mechanism setting in the config file. A durable hold then keeps every server out",
                ))
            }
            Some(DiskMechanism::Fcntl) if mode == Mode::Option => {
                let why = "a kernel lock records no owners, so it cannot reserve the next write";
                Err(refusal(why).with_hint(
                    "leave out --mechanism, and the hold takes a lease as well as the kernel lock",
                ))
            }
            None | Some(DiskMechanism::Fcntl) if mode != Mode::Write && is_on_smb => {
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
        let may_use_a_barrier = self.mechanism.is_none();
        let kernel = self.take_kernel_lock(&id, taker, sharing, may_use_a_barrier);
        self.take(&id, applicant.join(), kernel).await
    }

    /// Tries to record that `applicant` is waiting for the lock. Returns a `HeldLock` that keeps
    /// its place in the queue until it is released, or `None` if the applicant was not queued.
    ///
    /// The lease passes from one hold to the next by itself. The kernel lock does not, so the place
    /// also has a kernel lock that keeps the servers out meanwhile.
    async fn try_queue(&self, applicant: Applicant) -> Result<Option<Box<dyn HeldLock>>> {
        let (store, id) = (&self.store, &applicant.id().clone());
        let lock =
            async |take: fn(&OpenFolder, &UploadId) -> io::Result<Option<kernel::Locked>>| {
                let locked = store.on_lock(id, "wait for", take).await?.flatten();
                Ok::<_, Error>(locked.map(|locked| store.held_lock(id, locked)))
            };
        match self.mechanism {
            Some(DiskMechanism::Lease) => applicant.queue().await,
            Some(DiskMechanism::Fcntl)
                if applicant.mode() == Mode::Write && !applicant.is_early() =>
            {
                lock(kernel::queue).await
            }
            Some(DiskMechanism::Fcntl) => lock(kernel::keep_servers_out).await,
            None => {
                let kernel = lock(kernel::keep_servers_out).await?;
                Ok(applicant.queue().await?.map(|place| self.both(id, place, kernel)))
            }
        }
    }
}

/// A lease, or a place in its queue, and a kernel lock on the same upload. We renew and release the
/// two together.
struct LeaseAndKernelLock {
    store: FolderStore,
    id: UploadId,
    lease: Box<dyn HeldLock>,
    /// `None` after we have released the kernel lock, and for a place that needs none.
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
        if let Some(lock_file) = self.files().first() {
            barrier::outlast_waiting_servers(&self.store, &self.id, lock_file).await;
        }
        let kernel = match self.kernel.take() {
            Some(mut kernel) => kernel.release().await,
            None => Ok(Ok(())),
        };
        return_if_refused!(self.lease.release().await?);
        kernel
    }
}
