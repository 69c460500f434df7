//! Checks whether tusd can lock in this folder, and whether we can tell from here if the pids in
//! its locks are alive.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use nix::unistd::Uid;
use tokio::time::sleep;

use super::holder::{self, can_look_at};
use crate::error::{Error, ErrorKind};
use crate::lock::{Artifact, Evidence, Liveness, Process, STALL, UploadId, name};
use crate::providers::folder::{self, FolderStore, Folders, OpenFolder};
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

const SAME_HOST_HINT: &str = "run tuslock on tusd's host or in its container, and add --same-host";

/// Finds a tusd that uses this folder from another pid namespace.
async fn server_in_a_container(store: &FolderStore) -> Result<Option<Process>> {
    store.on_folders("read", |folders| Ok(holder::server_in_a_container(folders).cloned())).await
}

/// Fails unless tusd runs on our host and in our pid namespace. Only then can tusd see that the pid
/// which we write in a lock is alive.
pub(super) async fn check_same_host(store: &FolderStore) -> Result<()> {
    let why = "a tusd lock is a pid, which means nothing to a server on another host or in another container";
    if let Some(server) = server_in_a_container(store).await? {
        let hint = format!(
            "run tuslock with --same-host in that container, or under nsenter --target {} --pid --mount",
            server.pid
        );
        let why = format!("{why}, and {server} uses this folder");
        return Err(Error::new(ErrorKind::Unsupported, why).with_hint(hint));
    }
    if !store.root.settings.is_same_host {
        return Err(Error::new(ErrorKind::Unsupported, why).with_hint(SAME_HOST_HINT));
    }
    Ok(())
}

/// Fails unless tusd has permission to send a signal to our process. tusd tests a pid by sending a
/// signal, and treats the process as dead if it gets "permission denied".
pub(super) async fn check_same_user(store: &FolderStore, id: &UploadId) -> Result<()> {
    let find = |parent: &OpenFolder, id: &UploadId| {
        parent.folders.likely_server_user(Some(id), &parent.folder)
    };
    let server = store.on_lock(id, "read", find).await?;
    let ours = Uid::effective().as_raw();
    // tusd may send us a signal if it runs as root (uid 0) or as our user. If we do not know its
    // user, the check passes too.
    let Some(uid) = server.map(|user| user.uid()).filter(|&uid| uid != 0 && uid != ours) else {
        return Ok(());
    };
    let why = format!(
        "tusd runs as uid {uid} and treats another user's process as dead, so it would take the lock from us"
    );
    let hint = "run tuslock as tusd's user, or name that user with --server-user";
    Err(Error::new(ErrorKind::Unsupported, why).with_hint(hint))
}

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

/// Runs the `doctor` check for whether we can test the pids in locks. Warns if `--same-host` is not
/// set. Fails if the flag is set, but we find a server in another pid namespace or on another host.
pub(super) async fn check_pids(store: &FolderStore) -> Result<Check> {
    if !store.root.settings.is_same_host {
        let finding = "without --same-host, a lock can be checked only while its writer is visible, so sweep removes no lock";
        return Ok(Check::warn(NAME, finding, SAME_HOST_HINT).with_setting(ADVICE));
    }
    let evidence = match server_in_a_container(store).await? {
        Some(server) => Some(format!("{server} uses this folder")),
        None => unseen_writer(store).await?,
    };
    let check = match evidence {
        Some(evidence) => Check::fail(
            NAME,
            format!("--same-host is wrong: {evidence}"),
            "leave out --same-host, or run tuslock in tusd's pid namespace",
        ),
        None => Check::pass(
            NAME,
            "the pids in locks are checked on this host, because --same-host is set",
        ),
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
