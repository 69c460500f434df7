//! Chooses the command for the "Next" line of `show`. The command must work for this kind of
//! server. It must also change what `show` reports, because otherwise the operator would get the
//! same advice again and again. If no such command exists, `show` suggests nothing.
//!
//! A stop signal is an entry in the store that asks a lock's holder to release the lock. A hold is
//! a lock that an operator takes to keep the servers away from an upload. An upload is stalled if
//! it is locked but receives no bytes. An entry is stale if nobody uses it any more. To force a
//! lock means to remove it without the holder's agreement.

use super::Shown;
use crate::cli::next_step::{self, Adviser, FoundConnection, SUGGESTED_WAIT, Tried};
use crate::cli::present::{printable, shell_command};
use crate::lock::{
    Diagnosis, InfoDamage, OffsetMismatch, Owner, Repair, Span, State, Trouble, Upload, WayOut,
    Work,
};

impl Shown<'_> {
    /// Returns the command that the operator should run next for this diagnosis, or `None` if no
    /// command would help.
    pub(super) fn next_command(&self) -> Option<String> {
        let has_stale_entry = self.first_in(State::Stale).is_some();
        match &self.examination.diagnosis {
            Diagnosis::Uploading
            | Diagnosis::HolderDead(_)
            | Diagnosis::Processing(Work::Download { is_idle: None }) => self.observe(),
            Diagnosis::Processing(Work::Download { is_idle: Some(true) }) | Diagnosis::Orphaned => {
                self.adviser().ask_briefly_and_force()?.into_command()
            }
            Diagnosis::Processing(_) => None,
            Diagnosis::StopIgnored(_) if self.is_moving() => None,
            stuck @ (Diagnosis::Suspended | Diagnosis::Stalled(_) | Diagnosis::StopIgnored(_)) => {
                self.way_to_free(matches!(stuck, Diagnosis::StopIgnored(_)))
            }
            Diagnosis::Held if self.holder().is_some() => self.observe(),
            Diagnosis::Held => self.adviser().signal().into_command(),
            Diagnosis::Unattended if !has_stale_entry => {
                // Servers respect the lock, but we see no request that uses it. Suggest force only
                // for an upload that was found and is unfinished. If the upload was not found, we
                // may be looking in the wrong folder, and so would not see a writer.
                let is_unfinished = self.upload().is_some_and(|upload| !upload.is_complete());
                is_unfinished.then(|| self.adviser().force_this_holder())?.into_command()
            }
            Diagnosis::OffsetMismatch(mismatch) => self.truncate_data(mismatch),
            Diagnosis::FarExpiry(_) | Diagnosis::Obstructed => {
                self.adviser().force_this_holder().into_command()
            }
            Diagnosis::OperatorHold(owners) if !has_stale_entry => self.unhold(owners),
            Diagnosis::Unknown => self.for_an_unknown_lock(),
            Diagnosis::FailedSilently(failure) => Some(match &failure.repair {
                Repair::Join(command)
                | Repair::Delete(command)
                | Repair::DeleteAndRestart(command) => command.clone(),
                Repair::DeleteThroughTheServer => {
                    next_step::request(&["--request", "DELETE"], self.id, self.pasted)
                }
            }),
            Diagnosis::Unseen(_) if self.upload().is_some_and(Upload::is_complete) => None,
            Diagnosis::Unseen(missing) => {
                let upload = (self.id, self.pasted);
                next_step::for_unseen_locks(missing, self.suggestions, "show", upload)?
                    .into_command()
            }
            Diagnosis::Troubled(Trouble::NoInodes) if self.examination.has_stale_elsewhere => {
                Some(self.with_same_thresholds("sweep", None, &[]))
            }
            Diagnosis::Troubled(Trouble::NoInodes | Trouble::NoSpace) => {
                Some(self.suggestions.command("uploads", None, &["--summary"]))
            }
            Diagnosis::NoSuchUpload if self.near_matches.is_empty() => Some(self.search()),
            // `prune` renames an upload ("sets it aside") before deleting it, and was interrupted
            // after the rename. The next prune either restores the name or deletes the upload. No
            // upload has been idle for ten years, so the prune that we suggest only restores the
            // name.
            Diagnosis::InfoDamaged(InfoDamage::SetAside) => {
                Some(self.for_upload("prune", &["--idle-for", "10y"]))
            }
            Diagnosis::InfoDamaged(InfoDamage::Pruned) => {
                Some(self.for_upload("prune", &["--idle-for", "1h"]))
            }
            Diagnosis::Troubled(Trouble::NotWritable { fix, .. }) => fix.clone(),
            _ => has_stale_entry
                .then(|| self.with_same_thresholds("sweep", Some(self.id.as_str()), &[])),
        }
    }

    /// Returns a command with which the operator can end the connection of a stuck upload by hand.
    /// tuslock does not run that command itself, because it is not certain which connection belongs
    /// to the upload. Returns `None` if no such command is needed or known.
    pub(super) fn command_by_hand(&self) -> Option<String> {
        let is_stuck =
            matches!(self.examination.diagnosis, Diagnosis::Stalled(_) | Diagnosis::StopIgnored(_));
        let found = self
            .connection()
            .filter(|_| is_stuck && !self.is_moving() && self.profile.needs_a_disconnect())?;
        self.adviser().disconnect_by_hand(found)?.into_command()
    }

    /// Returns an [`Adviser`], which builds suggested commands, for this upload.
    fn adviser(&self) -> Adviser<'_> {
        Adviser {
            profile: self.profile,
            suggestions: self.suggestions,
            ids: std::slice::from_ref(self.id),
            stalled_for: None,
            holder: self.examination.holder.as_ref(),
            locks: &self.examination.findings,
        }
    }

    /// Suggests how to free a stuck upload. `has_ignored_a_signal` says whether its holder has
    /// already ignored a stop signal.
    fn way_to_free(&self, has_ignored_a_signal: bool) -> Option<String> {
        let tried = Tried { signal: has_ignored_a_signal, ..Tried::default() };
        self.adviser().way_to_free(self.found_connection(), tried)?.into_command()
    }

    /// Whether `release --disconnect` can end the connection of the upload's visible writer.
    pub(super) fn can_disconnect(&self) -> bool {
        let connection = self.found_connection();
        connection.is_some() && self.adviser().disconnect(connection).is_some()
    }

    /// Returns the result of the search for the upload's connection.
    fn found_connection(&self) -> FoundConnection<'_> {
        self.examination.connection.as_ref().map(Result::as_ref)
    }

    /// Suggests what to do about a lock that may or may not be held. Suggests `doctor` if the lock
    /// could not be read. Otherwise returns `None` if the lock belongs to an operator's hold or the
    /// upload is complete, because force could then do harm.
    fn for_an_unknown_lock(&self) -> Option<String> {
        // `WayOut::Unknown` means that the lock could not be read.
        if self.has_lock_that_ends_by(WayOut::Unknown) {
            return Some(self.suggestions.command("doctor", None, &[]));
        }
        if self.is_unnamed_hold() || self.upload().is_some_and(Upload::is_complete) {
            return None;
        }
        if self.is_moving() {
            self.observe()
        } else {
            self.adviser().ask_briefly_and_force()?.into_command()
        }
    }

    /// Suggests `show --observe`. Returns `None` if this run already had `--observe`, because
    /// running it again would not help.
    fn observe(&self) -> Option<String> {
        let flags = ["--observe", &Span(SUGGESTED_WAIT).to_string()];
        self.period
            .is_none()
            .then(|| self.with_same_thresholds("show", Some(self.id.as_str()), &flags))
    }

    /// Suggests a command that truncates the upload's data to the server's saved offset. The
    /// command first locks the upload with `tuslock hold`. The client may resume before the
    /// operator runs the command, so `find` first checks that the size has not changed. Returns
    /// `None` if truncating cannot repair the upload.
    fn truncate_data(&self, mismatch: &OffsetMismatch) -> Option<String> {
        let data = self.upload()?.data_file.as_ref().filter(|_| mismatch.can_be_cut)?;
        let path = format!("{}{}", self.profile.data_root, data.name);
        let size = format!("{}c", mismatch.data_size);
        let offset = mismatch.saved_offset.to_string();
        let cut = ["find", &path, "-size", &size, "-exec", "truncate", "-s", &offset, "{}", "+"];
        Some(format!("{} -- {}", self.for_upload("hold", &[]), shell_command(cut)))
    }

    /// Suggests `unhold` for the first hold in `owners` that has no command running under it. If
    /// the operator asked about one hold, only that hold is considered. Returns `None` if there is
    /// no such hold.
    fn unhold(&self, owners: &[Owner]) -> Option<String> {
        let is_wanted = |owner: &&Owner| self.hold.is_none_or(|it| it.owner.hold == owner.hold);
        // `session` is the process that runs a command under the hold, if there is one.
        let unused = owners.iter().filter(is_wanted).find(|owner| owner.session.is_none())?;
        Some(self.suggestions.command("unhold", Some(&unused.hold), &[]))
    }

    /// Suggests a search with `uploads`, because the operator may have typed a file name or a
    /// customer's name. For a URL or a path, the search uses only the id in it.
    fn search(&self) -> String {
        let pasted = self.pasted.trim();
        let is_plain = !pasted.contains(['/', '?']) && printable(pasted) == pasted;
        self.suggestions.command(
            "uploads",
            Some(if is_plain { pasted } else { self.id.as_str() }),
            &[],
        )
    }

    /// Returns the command line `tuslock NAME ID` for this upload, with the flags in `extra`.
    fn for_upload(&self, name: &str, extra: &[&str]) -> String {
        self.suggestions.command(name, Some(self.id.as_str()), extra)
    }

    /// Builds a suggested command with the age flags (such as `--lock-age`) that `show` was given,
    /// so that both commands agree on what is stale.
    fn with_same_thresholds(&self, name: &str, subject: Option<&str>, extra: &[&str]) -> String {
        let mut flags = extra.to_vec();
        flags.extend(self.thresholds.iter().map(String::as_str));
        self.suggestions.command(name, subject, &flags)
    }
}
