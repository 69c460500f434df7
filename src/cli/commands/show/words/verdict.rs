//! The message for each diagnosis. The output calls this message the verdict.
//!
//! A stop signal is an entry in the store that asks a lock's holder to release the lock. A hold is
//! a lock that an operator takes to keep the servers away from an upload. An upload is stalled if
//! it is locked but receives no bytes. To force a lock means to remove it without the holder's
//! agreement.

use std::time::Duration;

use super::{Shown, listed, silent};
use crate::cli::present::rows;
use crate::lock::{
    Diagnosis, InfoDamage, Match, MissingEvidence, OffsetMismatch, Owner, Remedy, Span, State,
    Trouble, Upload, WayOut, Work,
};
use crate::sys::host::RIGHTS_TO_SEE_OPEN_FILES;

/// The warning that we add when we suggest removing a lock by force.
const RISK: &str = "Forcing frees the upload, but a live writer may go on for a while.";

const NO_BYTE: &str = " No byte has arrived yet. If the client is sending, a proxy may be buffering its request. In nginx, set proxy_request_buffering off.";

impl Shown<'_> {
    /// Returns the diagnosis as a machine-readable name and a message.
    pub(super) fn verdict(&self) -> (&'static str, String) {
        match &self.examination.diagnosis {
            _ if self.is_a_common_name => ("no-such-upload", format!("Several uploads have that file name, such as {}. Give the id of one.", listed(self.near_matches))),
            Diagnosis::Uploading => ("uploading", "Uploading normally. No other request is accepted until this one ends.".into()),
            Diagnosis::Stalled(silence) => ("stalled", self.stalled(silence.duration())),
            Diagnosis::Suspended => ("stalled", "The holder has been stopped by a signal, and does nothing until it is continued.".into()),
            Diagnosis::Processing(work) => self.processing(*work),
            Diagnosis::Held => ("held", "Held. tuslock cannot see from here whether bytes are arriving, so release it only if its client is gone.".into()),
            Diagnosis::HolderDead(left) => (
                "holder-dead",
                format!("The holder has stopped renewing and looks dead. The upload will be free in {} by itself.", Span(*left)),
            ),
            Diagnosis::Orphaned => (
                "orphaned",
                format!("The holder is gone, and {}. The server respects the lock for as long as that pid lives, so no sweep removes it.", self.reason_of(State::Held)),
            ),
            Diagnosis::Unattended => self.unattended(),
            Diagnosis::StopIgnored(age) => ("stop-ignored", self.stop_ignored(*age)),
            Diagnosis::OperatorHold(owners) => ("operator-hold", operator_hold(owners)),
            Diagnosis::WrittenUnderAHold(owners) => (
                "operator-hold",
                format!("It is held by {}, but it is being written. Unless that is the operator's own work, a server ignores the hold.", rows::all_owners(owners)),
            ),
            Diagnosis::FarExpiry(left) => {
                let end = left.map_or("never ends".into(), |left| format!("ends in {}", Span(left)));
                ("expiry-implausible", format!("The lease {end}, which is implausibly far ahead: a clock is wrong, or no server wrote it. {RISK}"))
            }
            Diagnosis::Obstructed => ("obstructed", format!("Nobody holds it, but servers may be refused: there is {}.", self.reason_of(State::Foreign))),
            Diagnosis::Unknown => ("unknown", self.unknown()),
            Diagnosis::Unseen(missing) if self.upload().is_some_and(Upload::is_complete) => ("unknown", format!("The upload is complete. Whether it is locked is not known: {}.", missing.why)),
            Diagnosis::Unseen(missing) => ("unknown", unseen(missing) + self.note_if_empty()),
            Diagnosis::Troubled(trouble) => troubled(trouble, self.opening()),
            Diagnosis::InfoDamaged(InfoDamage::SetAside) => (
                "info-damaged",
                "A prune has set the upload aside and has not finished. Nothing is deleted, but servers answer 404 until a prune puts it back.".into(),
            ),
            Diagnosis::InfoDamaged(InfoDamage::Pruned) => (
                "info-damaged",
                "A prune has begun to delete the upload. Servers answer 404, so its client must start again.".into(),
            ),
            Diagnosis::InfoDamaged(InfoDamage::OfAnotherServer) => (
                "unknown",
                "Another kind of server has made this upload. State that server in the address, as in tusd:s3://… or node:s3://…".into(),
            ),
            Diagnosis::InfoDamaged(InfoDamage::KeptForDuplicates) => (
                "kept-for-duplicates",
                "The upload was deleted, but the server keeps its data for other uploads with the same content. Do not remove it: the server does that when the last of those uploads is deleted.".into(),
            ),
            Diagnosis::FailedSilently(failure) => silent::verdict(failure, self.upload()),
            Diagnosis::NoData => (
                "no-data",
                format!("{} data file is missing, so the upload cannot be resumed or downloaded. The application may have moved the file when the upload finished, or the file was lost: the store does not show which.", self.opening()),
            ),
            Diagnosis::Unassembled(parts) => (
                "unassembled",
                format!("The server stopped while it joined the parts of this upload, and does not continue that work. A request may still be at work if the disk is very slow. Otherwise its client must concatenate these parts again: {}", parts.join(", ")),
            ),
            Diagnosis::InfoDamaged(damage) => (
                "info-damaged",
                format!("{} info file {damage}, so the upload cannot be resumed. Restore that file, or have the client start again.", self.opening()),
            ),
            Diagnosis::OffsetMismatch(mismatch) => ("offset-mismatch", offset_mismatch(mismatch)),
            Diagnosis::NoSuchUpload => ("no-such-upload", self.no_such_upload()),
            Diagnosis::NotLocked(_) => ("not-locked", self.not_locked()),
        }
    }

    /// Begins a sentence about a problem that is not a lock. The sentence says "not locked" only if
    /// we can see the servers' locks.
    fn opening(&self) -> &'static str {
        if self.profile.identity.sees_locks().is_ok() { "Not locked, but the" } else { "The" }
    }

    /// Finds the first of the upload's entries (such as locks) that is in `state`. Returns the
    /// reason for that entry's state. Returns "" if there is no such entry.
    fn reason_of(&self, state: State) -> &str {
        self.first_in(state).map_or("", |finding| &finding.verdict.reason)
    }

    /// Returns the message for an upload whose holder is alive but has stored no bytes for `idle`.
    fn stalled(&self, idle: Duration) -> String {
        let stall = format!(
            "The upload has stalled. The holder is alive, but no bytes have reached the store for {}. No other request is accepted until the holder lets go.",
            Span(idle)
        );
        match self.how_to_free_a_stall() {
            Some(more) => format!("{stall} {more}"),
            None => stall,
        }
    }

    /// Explains how a stalled upload can be freed. Returns `None` if there is nothing special to
    /// say. That is the case when the upload needs no disconnect from this host, and a stop signal
    /// does not harm the client.
    fn how_to_free_a_stall(&self) -> Option<String> {
        if !self.profile.needs_a_disconnect() {
            return self.disconnect_or_signal_advice();
        }
        let rule = "While the holder waits for a silent client, only ending that connection frees the upload";
        Some(match (self.holder(), self.connection()) {
            (None, _) if self.examination.may_miss_the_holder => {
                format!("{rule}. No writer is visible, but {RIGHTS_TO_SEE_OPEN_FILES}.")
            }
            (None, _) => {
                format!("{rule}. No writer is visible here, so run tuslock on the server's host.")
            }
            (_, Some(Match::None | Match::Ambiguous(_) | Match::Shared(_))) => format!(
                "{rule}, but the connection cannot be identified with certainty. End it at the proxy, or wait for the server's read timeout."
            ),
            _ => format!("{rule}."),
        })
    }

    /// Explains whether to end the client's connection or to send a stop signal. This matters only
    /// for a server whose clients do not recover from a stop signal, so returns `None` for other
    /// servers.
    fn disconnect_or_signal_advice(&self) -> Option<String> {
        let cost = self.profile.server.signal_cost?;
        let why_not = match self.holder() {
            _ if self.can_disconnect() => {
                return Some("If its connection is ended, the client can resume by itself.".into());
            }
            Some(_) => "Its connection cannot be identified",
            None => "No writer is visible here",
        };
        Some(format!("{why_not}, so tuslock can only send a stop signal. That has a cost: {cost}."))
    }

    /// Returns the diagnosis name and the message for an upload that the server has locked for work
    /// other than receiving bytes. That work can be a download, or a hook (a program that the
    /// server runs, for example when an upload finishes).
    fn processing(&self, work: Work) -> (&'static str, String) {
        let risk = self.profile.server.risk_to_a_complete_upload;
        let process = self.examination.holder.as_ref().map(ToString::to_string).unwrap_or_default();
        let message = match work {
            Work::Download { is_idle: Some(true) } => "A download holds it, and has not moved while it was watched. A stop signal cannot end a download.".into(),
            Work::Download { .. } => "A download holds it, and no other request is accepted until the download ends.".into(),
            Work::Hook if !self.upload().is_some_and(Upload::is_complete) => format!(
                "{process} holds it, and does not have the data open. It may be running a hook that has moved the file or made it smaller. Wait, and do not release it: {risk}."
            ),
            Work::Hook => format!(
                "Every byte has arrived, and {process} does not have the data open. If that process is the server, a hook is running. Wait, and do not release the upload: {risk}. Otherwise the lock belongs to a dead server, and release --force removes it."
            ),
            Work::Unknown => format!(
                "Held, though every byte has arrived: a download or a hook is running. Wait, and do not release it: {risk}."
            ),
        };
        // The name is "processing" only for a complete upload. An unfinished upload, such as one
        // that is being downloaded, is reported as "held".
        (
            if self.upload().is_some_and(Upload::is_complete) { "processing" } else { "held" },
            message,
        )
    }

    /// Returns the diagnosis name and the message for an unattended lock. Such a lock still blocks
    /// the servers, although we see no request that uses it.
    fn unattended(&self) -> (&'static str, String) {
        if self.first_in(State::Stale).is_some() {
            let message =
                "The holder is gone, and its lock refuses every request until it is removed.";
            return ("orphaned", message.into());
        }
        let refusal = "Its lock refuses every request, and no writer is visible.";
        if self.upload().is_some_and(Upload::is_complete) {
            let risk = self.profile.server.risk_to_a_complete_upload;
            let advice = "So use release --force only when you have ruled that out.";
            return (
                "processing",
                format!("{refusal} Every byte has arrived, and {risk}. {advice}"),
            );
        }
        ("held", format!("{refusal} If a crash left the lock, it stays until it is removed."))
    }

    /// Returns the message and the advice for a holder that has ignored a stop signal. `age` is the
    /// age of that signal.
    fn stop_ignored(&self, age: Duration) -> String {
        let server = self.profile.server;
        // `AskOnly` marks a lock that only its holder can release.
        let is_forceable = !self.has_lock_that_ends_by(WayOut::AskOnly);
        let way_out = if self.is_moving() {
            "Bytes are still arriving, so leave it.".into()
        } else if self.holder().is_none() && is_forceable {
            RISK.into()
        } else {
            let can_disconnect = self.profile.needs_a_disconnect() || self.can_disconnect();
            let advice = self.how_to_free_a_stall().filter(|_| can_disconnect);
            advice.unwrap_or("The holder hangs: restart it.".into())
        };
        format!(
            "A stop signal has gone unanswered for {}. {}. {way_out}",
            Span(age),
            server.signal_ignored_by
        )
    }

    /// Returns the message for a lock that may or may not be held. If the lock can be removed by
    /// force, the message also helps the operator to decide whether that is safe.
    fn unknown(&self) -> String {
        let doubt =
            format!("Whether it is locked is not known: {}.", self.reason_of(State::Unknown));
        // `AskOrForce` marks a lock that can be removed by force.
        if !self.has_lock_that_ends_by(WayOut::AskOrForce) {
            return doubt;
        }
        let advice = if self.is_unnamed_hold() {
            "An operator's hold made the lock. Ask whether its command still runs.".into()
        } else if self.upload().is_some_and(Upload::is_complete) {
            let risk = self.profile.server.risk_to_a_complete_upload;
            format!(
                "Every byte has arrived, and {risk}. So use release --force only once no hook can be running."
            )
        } else if self.is_moving() {
            "Bytes arrived a moment ago, so the upload may be moving.".into()
        } else {
            let cost = self.profile.server.signal_cost;
            let cost =
                cost.map(|cost| format!(" For a live upload the signal has a cost: {cost}."));
            format!(
                "A live server obeys a stop signal. If no server responds, the lock belongs to a dead server, and only force removes it.{}",
                cost.unwrap_or_default()
            )
        };
        format!("{doubt} {advice}")
    }

    /// Whether an operator holds the upload with a kind of lock that cannot record who the operator
    /// is.
    pub(super) fn is_unnamed_hold(&self) -> bool {
        self.examination.findings.iter().any(|finding| finding.artifact.is_unnamed_hold)
    }

    /// Returns the message for an id that matches nothing, with any similar ids.
    fn no_such_upload(&self) -> String {
        let absence = "No upload or lock matches that id.";
        if self.near_matches.is_empty() {
            return format!(
                "{absence} It may have been finished and removed, or be in another store."
            );
        }
        format!("{absence} Near matches: {}", listed(self.near_matches))
    }

    /// Says that the upload is not locked, and names anything else that affects a resume.
    fn not_locked(&self) -> String {
        let upload = self.upload();
        let expired_at = upload.and_then(Upload::expires_at).filter(|at| *at < self.now);
        if let Some(at) = expired_at {
            let since = Span(self.now.since(at));
            if upload.is_some_and(Upload::is_complete) {
                format!(
                    "Not locked. The upload is complete, but it expired {since} ago, so the server may delete it."
                )
            } else {
                format!(
                    "Not locked, but the upload expired {since} ago. The server may refuse to resume it, or delete it."
                )
            }
        } else if upload.is_some_and(Upload::is_offset_behind)
            && self.profile.server.repairs_its_offset
        {
            "Not locked. The info file's offset is behind the data, as after a crash: the next PATCH fails but repairs the offset, and the one after it works.".into()
        } else {
            let blocks_nothing = match self.examination.findings[..] {
                [] => "",
                _ => " Nothing listed above blocks a request.",
            };
            let progress = match upload.map(Upload::is_complete) {
                Some(true) => " The upload is complete.",
                Some(false) => " The upload is paused, and its client can resume it.",
                None => "",
            };
            format!("Not locked.{blocks_nothing}{progress}{}", self.note_if_empty())
        }
    }

    /// Returns a sentence that names a common cause if no byte of the upload has arrived.
    fn note_if_empty(&self) -> &'static str {
        match self.upload() {
            Some(upload) if upload.data_size == Some(0) && !upload.is_complete() => NO_BYTE,
            _ => "",
        }
    }
}

/// Returns the message for a data file whose size differs from the offset that the server has
/// saved. The message says whether truncating the file repairs the upload.
fn offset_mismatch(mismatch: &OffsetMismatch) -> String {
    let OffsetMismatch { saved_offset, data_size, can_be_cut } = mismatch;
    let consequence = if *can_be_cut {
        "This happens after a crash, and a resume would corrupt the file. Truncate the data to the offset before its client returns."
    } else {
        "Truncating cannot repair that, so the file is corrupt: delete the upload, and have its client start again."
    };
    format!(
        "Not locked, but the data has {data_size} bytes, and the server has saved an offset of {saved_offset}. {consequence}"
    )
}

/// Returns the message for an upload under an operator's hold, with the owners if they are known.
fn operator_hold(owners: &[Owner]) -> String {
    if owners.is_empty() {
        return "An operator's hold keeps the servers out until its command ends. This kind of lock does not record its owner.".into();
    }
    format!(
        "An operator's hold keeps the servers out: {}. Ask that person before you end the hold.",
        rows::all_owners(owners)
    )
}

/// Explains that we cannot see the upload's lock, and what the operator can do.
fn unseen(missing: &MissingEvidence) -> String {
    let advice = match &missing.remedy {
        Remedy::SendHead => {
            "If it is stuck, a HEAD request frees it: send that to the replica that holds it, or to each, and not through a load balancer".into()
        }
        _ => format!("To find out: {}", missing.advice()),
    };
    format!("Whether it is locked is not known: {}. {advice}.", missing.why)
}

/// Returns the diagnosis name and the message for a problem with the store, such as a full volume.
/// The message starts with `opening`.
fn troubled(trouble: &Trouble, opening: &str) -> (&'static str, String) {
    match trouble {
        Trouble::NoInodes => (
            "no-inodes",
            format!(
                "{opening} file system has no free inodes, so servers cannot create files and refuse every request. prune deletes abandoned uploads."
            ),
        ),
        Trouble::NoSpace => (
            "no-space",
            format!(
                "{opening} volume is full, so servers cannot lock or store anything. Grow it, or see where the space has gone: prune deletes abandoned uploads."
            ),
        ),
        Trouble::NotWritable { why, .. } => (
            "not-writable",
            format!("{opening} folder is not writable, so servers refuse every request: {why}."),
        ),
    }
}
