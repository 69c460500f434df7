//! Checks whether tusd can lock in this folder, and whether we can tell from here if the pids in
//! its locks are alive.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::sleep;

use super::holder::can_look_at;
use crate::lock::{Artifact, Evidence, Liveness, STALL, name};
use crate::providers::folder::{self, FolderStore, Folders};
use crate::store::{Check, Depth, LockView, Result};
use crate::sys::Folder;

const NAME: &str = "pids";
/// The advice on how to run tusd that `doctor` shows with the pid check.
const ADVICE: &str =
    "Run every tusd that shares this folder on one host, in one pid namespace, as one user.";
/// We stop looking for suspect locks (see [`is_suspect`]) after we have found at least this many.
const MAX_SUSPECTS: usize = 20;
/// How long we wait to see whether an upload receives more bytes, after [`is_suspect`] has selected
/// its lock.
const WATCH_TIME: Duration = Duration::from_secs(3);

/// Checks that the file system supports hard links, which tusd needs to take a lock.
pub(super) async fn check_hard_links(store: &FolderStore) -> Result<Check> {
    const NAME: &str = "hard-links";
    let scratch = name::scratch_id(store.clock().node().uuid());
    let link = move |folders: &Arc<Folders>| {
        folder::try_on_scratch(&folders.locks()?.folder, &scratch, Folder::link)
    };
    Ok(match store.on_folders("write in", link).await? {
        Ok(()) => Check::pass(NAME, "hard links work, which tusd needs for its locks"),
        Err(cause) => Check::fail(
            NAME,
            format!(
                "a hard link cannot be made ({cause}), so tusd cannot lock, and answers every PATCH with 500"
            ),
            "use a file system with hard links, which Azure Files over SMB lacks, or tusd's own store for that cloud",
        ),
    })
}

/// Runs the `doctor` check for whether we can test the pids in locks. Warns if the servers may run
/// where we cannot see them. Fails if we rely on seeing them, but an upload has an unseen writer.
pub(super) async fn check_pids(store: &FolderStore) -> Result<Check> {
    let check = match &store.profile().identity.host {
        Err(missing) => {
            let finding = format!(
                "{}. So a lock can be checked only while its writer is visible, and sweep removes no lock",
                missing.why
            );
            Check::warn(NAME, finding, missing.advice())
        }
        Ok(host) => match unseen_writer(store).await? {
            Some(evidence) if host.value.is_our_namespace => Check::fail(
                NAME,
                format!("--same-host is wrong: {evidence}"),
                "leave out --same-host, or run tuslock on tusd's host",
            ),
            Some(evidence) => Check::fail(NAME, evidence, "run tuslock as root"),
            None => Check::pass(NAME, "the pids in locks are checked on this host"),
        },
    };
    Ok(check.with_setting(ADVICE))
}

/// Looks for an upload that receives bytes from a process that we cannot see. Returns a message
/// about the first such upload, or `None` if there is none.
///
/// One recent write proves nothing, because it may be the last write of a server that has just
/// died. So we wait, and check whether more bytes arrive.
async fn unseen_writer(store: &FolderStore) -> Result<Option<String>> {
    let mut suspects = Vec::new();
    let mut batches = store.scan(Depth::Full);
    while suspects.len() < MAX_SUSPECTS
        && let Some(artifacts) = batches.try_next().await?
    {
        suspects.extend(artifacts.into_iter().filter(is_suspect));
    }
    if suspects.is_empty() {
        return Ok(None);
    }
    sleep(WATCH_TIME).await;
    for before in suspects {
        let Some((id, pid)) = before.id.as_ref().zip(before.pid()) else { continue };
        let has_new_bytes = |now: &Artifact| {
            now.has_same_holder(&before) && now.last_bytes_at > before.last_bytes_at
        };
        if store.inspect(id).await?.iter().any(|now| has_new_bytes(now) && is_suspect(now)) {
            return Ok(Some(format!(
                "{id} is receiving bytes, but not from pid {pid} on this host, which its lock names"
            )));
        }
    }
    Ok(None)
}

/// Whether the lock's upload has received bytes recently, although the process with the lock's pid
/// cannot be the writer.
fn is_suspect(lock: &Artifact) -> bool {
    let has_recent_bytes = lock.last_bytes_at.is_some_and(|at| lock.seen_at.since(at) < STALL);
    let is_not_the_writer = match (&lock.evidence, &lock.process) {
        (Evidence::Pid(_, Liveness::Dead), _) => true,
        // We are allowed to see the process's open files, and the upload is not among them.
        (Evidence::Pid(..), Some(process)) => process.open.is_none() && can_look_at(process.pid),
        _ => false,
    };
    // `is_unnamed_hold` means that an operator took the lock with `tuslock hold`. The lock's pid
    // belongs to tuslock, which does not write the upload itself.
    has_recent_bytes && is_not_the_writer && !lock.is_unnamed_hold
}
