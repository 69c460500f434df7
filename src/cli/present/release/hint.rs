//! The next step after a release that failed. It is a stronger release, and is `show` only if the
//! upload has changed: otherwise `show` would advise the same release again.

use super::Answers;
use crate::cli::present::{Suggestions, connection, missing};
use crate::engine::{Activity, Harm, ReleaseOutcome, ReleasePlan, WhyNotDisconnected};
use crate::error::Hint;
use crate::lock::{Match, ProcessState, UploadId, WayOut};
use crate::store::ErrorKind;

const END_IT_ELSEWHERE: &str = "end the client's connection at the proxy, or restart that server";
/// A command names up to so many uploads. With more, it reads their ids from stdin.
const IDS_IN_A_COMMAND: usize = 10;

/// Finds the next step for uploads that have failed in the same way.
pub(super) struct Adviser<'a> {
    pub answers: &'a Answers<'a>,
    /// The plan of the first upload.
    pub plan: &'a ReleasePlan,
    pub ids: &'a [UploadId],
}

impl Adviser<'_> {
    pub fn hint(&self, outcome: &ReleaseOutcome) -> Option<Hint> {
        Some(match outcome {
            ReleaseOutcome::NotDisconnected(hindrance) => self.past(hindrance),
            ReleaseOutcome::NotConfirmed(harm) => self.confirm(*harm),
            ReleaseOutcome::NotForced(_) => self.past_a_writer(),
            ReleaseOutcome::Unseen(blind_spot) => {
                let pasted = self.answers.pasted.unwrap_or(self.plan.id.as_str());
                missing::workaround(blind_spot, self.answers.suggestions, "release", pasted)?
            }
            ReleaseOutcome::NotUnderstood => {
                "use that server's own tools; --force would remove the lock".into()
            }
            ReleaseOutcome::Obstructed => self.release("to remove it", &["--force"]),
            ReleaseOutcome::OperatorHold(_) => {
                "ask its owner; unhold ends a durable hold, and release --force any hold".into()
            }
            ReleaseOutcome::Returned => END_IT_ELSEWHERE.into(),
            ReleaseOutcome::TimedOut { .. }
            | ReleaseOutcome::HolderUnknown
            | ReleaseOutcome::Unforceable(_)
            | ReleaseOutcome::StillWriting(_)
            | ReleaseOutcome::NoStopSignal => self.for_a_holder_that_stays(),
            ReleaseOutcome::Cancelled => return None,
            _ => self.look_again(),
        })
    }

    /// The same release again, with a yes.
    fn confirm(&self, harm: Harm) -> Hint {
        let flags = self.answers.flags.iter().map(String::as_str);
        let flags: Vec<_> = flags.chain(["--yes"]).collect();
        let lead = match harm {
            Harm::Interruption(_) => "leave it, or to interrupt it all the same",
            Harm::Disconnect | Harm::Force => "to confirm it",
        };
        self.release(lead, &flags)
    }

    fn for_a_holder_that_stays(&self) -> Hint {
        let Self { answers: Answers { profile, release, .. }, plan, .. } = self;
        let why = profile.server.letting_go_late;
        if let Some(hint) = self.continue_it() {
            return hint;
        }
        if plan.targets.iter().any(|target| target.artifact.is_operators()) {
            return "it is an operator's hold, which lasts until its command ends".into();
        }
        if plan.why_holder_is_unseen().is_some() {
            return "run it on the server's host; if every server runs there, with --same-host"
                .into();
        }
        if plan.activity == Some(Activity::Complete) {
            return "every byte has arrived, so wait for the download or the hook to end".into();
        }
        if plan.activity == Some(Activity::Hook) {
            return "wait for the hook to end".into();
        }
        if plan.targets.iter().all(|target| target.verdict.is_unattended) {
            return self.release("no request is seen behind the lock. To remove it", &["--force"]);
        }
        if !release.disconnect && plan.activity != Some(Activity::Download) {
            if profile.needs_a_disconnect() {
                let lead = format!("{why}. To end it, on the server's host");
                return self.release(&lead, &["--disconnect"]);
            }
            if plan.writer().is_some() {
                return self.past_a_writer();
            }
        }
        if plan.has_target(WayOut::AskOrForce) && plan.writer().is_none() && !release.force {
            let lead = format!("{why}. To remove the lock, though a live holder would go on");
            return self.release(&lead, &["--force"]);
        }
        END_IT_ELSEWHERE.into()
    }

    fn past_a_writer(&self) -> Hint {
        if self.answers.profile.host.is_none() {
            return END_IT_ELSEWHERE.into();
        }
        let lead = "if its client is silent, end that connection on the server's host";
        self.continue_it().unwrap_or_else(|| self.release(lead, &["--disconnect"]))
    }

    fn past(&self, hindrance: &WhyNotDisconnected) -> Hint {
        if let Some(hint) = self.continue_it() {
            return hint;
        }
        match hindrance {
            WhyNotDisconnected::Moving => "leave it: its client is not silent".into(),
            WhyNotDisconnected::Stopped => self.look_again(),
            WhyNotDisconnected::NoWriter if self.plan.process.is_some() => {
                self.for_a_holder_that_stays()
            }
            WhyNotDisconnected::Forbidden(error) if error.kind() == ErrorKind::Denied => {
                self.as_root()
            }
            WhyNotDisconnected::NoWriter if self.plan.may_miss_the_process => self.as_root(),
            WhyNotDisconnected::NoWriter | WhyNotDisconnected::Forbidden(_) => {
                self.signal_instead().unwrap_or_else(|| self.as_root())
            }
            WhyNotDisconnected::Unidentified(found) => self.past_a_doubt(found),
        }
    }

    fn past_a_doubt(&self, found: &Match) -> Hint {
        if found.needs_other_uploads() {
            let command = connection::disconnect_all_command(self.answers.suggestions);
            return Hint::command("to free all of them once they are silent", &command);
        }
        if found.is_counted() {
            return self.look_again();
        }
        let by_hand = || {
            let writer = self.plan.writer().filter(|_| self.ids.len() == 1)?;
            let lead =
                "wait for the server's read timeout, or if you accept that each is ended, as root";
            Some(Hint::command(lead, &connection::reset_command(found, writer)?))
        };
        self.signal_instead().or_else(by_hand).unwrap_or(END_IT_ELSEWHERE.into())
    }

    /// The stop signal that a disconnect has left out because of its cost.
    fn signal_instead(&self) -> Option<Hint> {
        let Answers { profile, release, .. } = self.answers;
        let cost = profile.server.signal_cost.filter(|_| !release.force)?;
        let lead = format!("from here only a stop signal can free it, but {cost}. To send one");
        Some(self.release(&lead, &[]))
    }

    fn as_root(&self) -> Hint {
        let suggestions = self.answers.suggestions.for_store(&self.answers.profile.address);
        let (note, command) = self.release_command(&suggestions, &["--disconnect"]);
        let lead = format!("as root on the server's host, and outside any container{note}");
        Hint::command(&lead, &format!("sudo {command}"))
    }

    /// For when the upload is no longer what it was.
    fn look_again(&self) -> Hint {
        let suggestions = self.answers.suggestions;
        if self.ids.len() > 1 {
            let list = suggestions.command("ls", None, &["--uploads"]);
            return Hint::command("see what the holders are doing", &list);
        }
        let show = suggestions.command("show", Some(self.plan.id.as_str()), &[]);
        Hint::command("see what the holder is doing", &show)
    }

    fn continue_it(&self) -> Option<Hint> {
        let holder = self.plan.process.as_ref().filter(|it| it.state == ProcessState::Stopped)?;
        let lead = format!("{holder} has been stopped by a signal. To continue it");
        Some(Hint::command(&lead, &format!("kill -CONT {}", holder.pid)))
    }

    fn release(&self, lead: &str, flags: &[&str]) -> Hint {
        let (note, command) = self.release_command(self.answers.suggestions, flags);
        Hint::command(&format!("{lead}{note}"), &command)
    }

    /// A release of all these uploads, and what the words before it must add.
    fn release_command(&self, suggestions: &Suggestions, flags: &[&str]) -> (&'static str, String) {
        let release = |subject, more: &[&str]| suggestions.command("release", subject, more);
        match (self.ids, self.answers.release.stalled_for) {
            ([id], None) => ("", release(Some(id.as_str()), flags)),
            (_, Some(limit)) => {
                let limit = humantime::format_duration(limit).to_string();
                ("", release(None, &[&["--stalled-for", &limit], flags].concat()))
            }
            (ids, None) if ids.len() <= IDS_IN_A_COMMAND => {
                let has_a_dash = ids.iter().any(|id| id.as_str().starts_with('-'));
                let mut words = flags.to_vec();
                words.extend(has_a_dash.then_some("--"));
                words.extend(ids.iter().map(UploadId::as_str));
                ("", release(None, &words))
            }
            (_, None) => (", with their ids on stdin", release(None, &[flags, &["-"]].concat())),
        }
    }
}
