//! Whether tusd can lock in this folder, and whether its pids can be judged from here.

use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::sleep;

use super::entry::UploadFolder;
use super::holder::can_look_at;
use super::{SAME_HOST_HINT, TusdStore};
use crate::lock::{Artifact, Evidence, Liveness, STALL, name};
use crate::store::{Check, Depth, LockView, Result};
use crate::sys::{self, Folder};

const NAME: &str = "pids";
const SETTING: &str =
    "Run every tusd that shares this folder on one host, in one pid namespace, as one user.";
/// So many moving uploads without a visible writer are watched, for so long.
const WATCHED: usize = 20;
const WATCH_TIME: Duration = Duration::from_secs(3);

impl TusdStore {
    pub(super) async fn check_hard_links(&self) -> Result<Check> {
        const NAME: &str = "hard-links";
        let scratch = name::scratch_id(self.clock().node().uuid());
        let link =
            move |top: &UploadFolder| sys::try_on_scratch(&top.folder, &scratch, Folder::link);
        Ok(match self.on_root("write in", link).await? {
            Ok(()) => Check::pass(NAME, "a file can be linked, as tusd's lock needs"),
            Err(cause) => Check::fail(
                NAME,
                format!(
                    "a hard link cannot be made ({cause}), so tusd cannot lock, and answers every PATCH with 500"
                ),
                "use a file system with hard links, which Azure Files over SMB lacks, or tusd's own store for that cloud",
            ),
        })
    }

    pub(super) async fn check_pids(&self) -> Result<Check> {
        if !self.root.is_same_host {
            let finding =
                "a lock is judged only while its writer is visible, so none is ever swept";
            return Ok(Check::warn(NAME, finding, SAME_HOST_HINT).with_setting(SETTING));
        }
        let evidence = match self.server_in_a_container().await? {
            Some(server) => Some(format!("{server} uses this folder")),
            None => self.unseen_writer().await?,
        };
        let check = match evidence {
            Some(evidence) => Check::fail(
                NAME,
                format!("--same-host is wrong: {evidence}"),
                "leave out --same-host, or run tuslock in tusd's pid namespace",
            ),
            None => Check::pass(NAME, "they are judged as this host's, as --same-host says"),
        };
        Ok(check.with_setting(SETTING))
    }

    /// Bytes of a moment ago can be a dead server's last. Bytes that keep coming cannot.
    async fn unseen_writer(&self) -> Result<Option<String>> {
        let mut suspects = Vec::new();
        let mut batches = self.scan(Depth::Full);
        while suspects.len() < WATCHED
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
            let has_moved = |now: &Artifact| {
                now.has_same_holder(&before) && now.last_bytes_at > before.last_bytes_at
            };
            if self.inspect(id).await?.iter().any(|now| has_moved(now) && is_suspect(now)) {
                return Ok(Some(format!(
                    "bytes reach {id}, and not from its holder, pid {pid} here"
                )));
            }
        }
        Ok(None)
    }
}

/// Whether a lock's upload is moving, though its pid cannot be the writer.
fn is_suspect(lock: &Artifact) -> bool {
    let is_moving = lock.last_bytes_at.is_some_and(|at| lock.seen_at.since(at) < STALL);
    let is_not_the_writer = match (&lock.evidence, &lock.process) {
        (Evidence::Pid(_, Liveness::Dead), _) => true,
        (Evidence::Pid(..), Some(process)) => process.open.is_none() && can_look_at(process.pid),
        _ => false,
    };
    is_moving && is_not_the_writer && !lock.is_unnamed_hold
}
