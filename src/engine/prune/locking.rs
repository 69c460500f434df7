//! Takes the server's lock on an upload while the `prune` command deletes that upload.
//!
//! On a local disk, we can check that no process uses an upload even without the lock. So there we
//! take the lock if we can, and continue without it if we cannot. On other stores, only the lock
//! proves that nobody uses the upload. There the lock is required, and we must know that every
//! server respects it.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::sync::OnceCell;
use tokio::time::sleep;

use crate::engine::hold::{Hold, HoldRequest};
use crate::engine::scan::scan_entries;
use crate::engine::{Finding, inspect};
use crate::lock::{Kind, Mode, PrunePermit, WayOut};
use crate::store::{Error, ErrorKind, Result, Store, Taker, View};

/// If a process writes an upload without a lock, we wait this long and then check again. Even a
/// server that respects locks can be without one for a moment, between two requests.
const HANDOVER: Duration = Duration::from_millis(500);

/// The result of trying to lock one upload.
pub(super) enum Locked {
    ByUs(Hold),
    BySomebodyElse,
    /// The lock cannot be taken here, and the upload can be deleted safely without it.
    NotNeeded,
}

/// Takes the locks for one prune. Each check of the store runs only once, when it is first needed.
pub(super) struct Locking<'a> {
    store: &'a Arc<Store>,
    /// The saved result of the check that we can take locks on this store.
    is_possible: OnceCell<Result<()>>,
    /// The saved result of the check that we can take locks and that every server respects them.
    is_respected: OnceCell<Result<()>>,
}

impl<'a> Locking<'a> {
    pub fn new(store: &'a Arc<Store>) -> Self {
        Self { store, is_possible: OnceCell::new(), is_respected: OnceCell::new() }
    }

    /// Fails if the deletion needs the lock and a server might ignore that lock, or if a store
    /// without locks cannot delete safely. This check changes no upload and no lock, so a dry run
    /// can use it and refuses the same uploads as a real run.
    pub async fn check(&self, permit: &PrunePermit) -> Result<()> {
        if self.store.profile().prune_wait.is_some() {
            return self.is_possible.get_or_init(|| self.store.check_can_delete()).await.clone();
        }
        if !permit.needs_the_lock() {
            return Ok(());
        }
        let check = async || {
            self.check_is_possible().await?;
            check_servers_respect_our_lock(self.store).await
        };
        self.is_respected.get_or_init(check).await.clone().map_err(add_hint_why_lock_is_needed)
    }

    /// Tries once to lock the upload that `permit` allows us to delete. Does not wait, and does not
    /// ask a holder to release the lock. If locking fails with an error but the deletion does not
    /// need the lock, returns `NotNeeded`. An unavailable store is always an error.
    pub async fn lock(&self, operator: &HoldRequest, permit: &PrunePermit) -> Result<Locked> {
        let request = HoldRequest {
            wait: Duration::ZERO,
            preempt: false,
            taker: Taker::Prune,
            ..operator.clone()
        };
        let take = async {
            self.check_is_possible().await?;
            request.take_known(self.store, slice::from_ref(permit.id())).await
        };
        match take.await {
            Ok(Ok(hold)) => Ok(Locked::ByUs(hold)),
            Ok(Err(_)) => Ok(Locked::BySomebodyElse),
            Err(error) if permit.needs_the_lock() => Err(add_hint_why_lock_is_needed(error)),
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            Err(_) => Ok(Locked::NotNeeded),
        }
    }

    /// Fails if the servers keep their locks somewhere else, or if the store does not support a
    /// write hold. A hold is an operator's lock, and a prune takes it in write mode. The store is
    /// asked only once, and the answer is reused.
    async fn check_is_possible(&self) -> Result<()> {
        let check = async || {
            let is_durable = false;
            self.store.check_hold(Mode::Write, is_durable).await.map(drop)
        };
        self.is_possible.get_or_init(check).await.clone()
    }
}

/// If `error` says that the disk is full or that locking is unsupported, adds a hint. The hint says
/// what to do, and why `prune` needs the lock. Returns any other error unchanged.
fn add_hint_why_lock_is_needed(error: Error) -> Error {
    let way_out = match error.kind() {
        ErrorKind::Full => {
            "a lock needs 16 kB and 4 inodes, so first move some other file off this file system. Each deletion then makes room for the next lock"
        }
        ErrorKind::Unsupported => error.hint().unwrap_or("use the server's own cleanup"),
        _ => return error,
    };
    let hint = format!(
        "{way_out}. prune needs the server's lock on a shared mount, and for a user who is neither root nor the owner of the uploads"
    );
    error.with_hint(hint)
}

/// Scans the whole store, and fails at the first sign of a server that would ignore our lock.
async fn check_servers_respect_our_lock(view: &View) -> Result<()> {
    let mut batches = scan_entries(view, view.profile().policy());
    while let Some(findings) = batches.try_next().await? {
        for finding in &findings {
            check_respects_our_lock(view, finding).await?;
        }
    }
    Ok(())
}

/// Fails if `finding`, one entry from a scan of the store, shows a server that would ignore our
/// lock.
async fn check_respects_our_lock(view: &View, finding: &Finding) -> Result<()> {
    let Finding { artifact, verdict } = finding;
    let profile = view.profile();
    let refusal = |why: &str, hint| {
        let message =
            format!("our lock might not keep the servers out: {} {why}", profile.path(artifact));
        Err(Error::new(ErrorKind::Unsupported, message).with_hint(hint))
    };
    // `ForceOnly` means that an unknown kind of server wrote the lock.
    if finding.ends_by(WayOut::ForceOnly) {
        return refusal(&format!("is {}", verdict.reason), "use that server's own cleanup");
    }
    // The `mechanism` setting can make us take only one kind of lock. A server that uses the other
    // kind would not see our lock.
    let is_server_lock = artifact.kind == Kind::Lock && !artifact.belongs_to_an_operator();
    if is_server_lock && artifact.mechanism.is_some() && artifact.mechanism == profile.lock_left_out
    {
        return refusal(
            "is a server's lock of a kind that the mechanism setting leaves out",
            "to take both kinds of lock, remove --mechanism and the mechanism setting in the config file",
        );
    }
    if artifact.is_writer_without_lock() && still_has_no_lock(view, finding).await? {
        return refusal(
            "is being written with no lock, perhaps by a server that locks in memory",
            "if the server locks in memory, use the server's own cleanup. If its lock was removed by force, wait until ls no longer lists the writer",
        );
    }
    Ok(())
}

/// Waits for [`HANDOVER`], and returns whether the upload is still being written without a lock.
/// Returns true at once if `writer` has no upload id, because we then cannot check again.
async fn still_has_no_lock(view: &View, writer: &Finding) -> Result<bool> {
    let Some(id) = &writer.artifact.id else { return Ok(true) };
    sleep(HANDOVER).await;
    let findings = inspect(view, id, &view.profile().policy()).await?;
    Ok(findings.iter().any(|finding| finding.artifact.is_writer_without_lock()))
}
