//! Chooses the hint after a failed release. The hint is usually a stronger form of release. It
//! suggests `show` only if the upload has changed, because otherwise `show` would suggest the
//! release that has just failed.

use super::Answers;
use crate::cli::next_step::{self, Adviser};
use crate::engine::{Activity, Harm, ReleaseOutcome, ReleasePlan, WhyNotDisconnected};
use crate::error::Hint;
use crate::lock::{Match, UploadId, WayOut};
use crate::store::ErrorKind;

const END_IT_ELSEWHERE: &str = "end the client's connection at the proxy, or restart that server";

/// A group of uploads that failed in the same way, and so get the same hint.
struct Failed<'a> {
    answers: &'a Answers<'a>,
    /// The plan of the first upload.
    plan: &'a ReleasePlan,
    adviser: Adviser<'a>,
}

impl Answers<'_> {
    /// Returns the hint for the uploads in `ids`. `plan` and `outcome` belong to the first upload.
    pub(super) fn hint(
        &self,
        plan: &ReleasePlan,
        ids: &[UploadId],
        outcome: &ReleaseOutcome,
    ) -> Option<Hint> {
        let adviser = Adviser {
            profile: self.profile,
            suggestions: self.suggestions,
            ids,
            stalled_for: self.release.stalled_for,
            holder: plan.process.as_ref(),
        };
        Failed { answers: self, plan, adviser }.hint(outcome)
    }
}

impl Failed<'_> {
    /// Returns the advice on what to do after this outcome, or `None` if there is no useful advice.
    fn hint(&self, outcome: &ReleaseOutcome) -> Option<Hint> {
        Some(match outcome {
            ReleaseOutcome::NotDisconnected(cause) => self.for_a_failed_disconnect(cause),
            ReleaseOutcome::NotConfirmed(harm) => self.confirm(*harm),
            ReleaseOutcome::NotForced(_) => self.for_a_live_writer(),
            ReleaseOutcome::Unseen(blind_spot) => {
                let pasted = self.answers.pasted.unwrap_or(self.plan.id.as_str());
                next_step::workaround(blind_spot, self.answers.suggestions, "release", pasted)?
            }
            ReleaseOutcome::NotUnderstood => {
                "use that server's own tools; --force would remove the lock".into()
            }
            ReleaseOutcome::Obstructed => self.adviser.release("to remove it", &["--force"]),
            ReleaseOutcome::OperatorHold(_) => {
                "ask its owner; unhold ends a durable hold, and release --force ends any hold"
                    .into()
            }
            ReleaseOutcome::Returned => END_IT_ELSEWHERE.into(),
            ReleaseOutcome::TimedOut { .. }
            | ReleaseOutcome::HolderUnknown
            | ReleaseOutcome::Unforceable(_)
            | ReleaseOutcome::StillWriting(_)
            | ReleaseOutcome::NoStopSignal => self.for_a_holder_that_stays(),
            ReleaseOutcome::Cancelled => return None,
            _ => self.suggest_show_or_ls(),
        })
    }

    /// Suggests the same release again, with `--yes` added.
    fn confirm(&self, harm: Harm) -> Hint {
        let flags = self.answers.flags.iter().map(String::as_str);
        let flags: Vec<_> = flags.chain(["--yes"]).collect();
        let lead = match harm {
            Harm::Interruption(_) => "leave it, or to interrupt it anyway",
            Harm::Disconnect | Harm::Force => "to confirm it",
        };
        self.adviser.release(lead, &flags)
    }

    /// Returns the hint for a holder that has not released its lock.
    fn for_a_holder_that_stays(&self) -> Hint {
        let Self { answers: Answers { release, .. }, plan, .. } = self;
        if let Some(hint) = self.adviser.continue_the_holder() {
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
            return self
                .adviser
                .release("no request seems to be using the lock. To remove it", &["--force"]);
        }
        if !release.disconnect && plan.activity != Some(Activity::Download) {
            if let Some(hint) = self.adviser.disconnect_if_preferred(None) {
                return hint;
            }
            if plan.writer().is_some() {
                return self.for_a_live_writer();
            }
        }
        if plan.has_target(WayOut::AskOrForce) && plan.writer().is_none() && !release.force {
            return self.adviser.force(&[]);
        }
        END_IT_ELSEWHERE.into()
    }

    /// Returns the hint for an upload that is still being written, so that forcing is not safe.
    fn for_a_live_writer(&self) -> Hint {
        if self.answers.profile.host.is_none() {
            return END_IT_ELSEWHERE.into();
        }
        let lead = "if its client is silent, end that connection on the server's host";
        self.adviser
            .continue_the_holder()
            .unwrap_or_else(|| self.adviser.release(lead, &["--disconnect"]))
    }

    /// Returns the hint after `--disconnect` has ended no connection.
    fn for_a_failed_disconnect(&self, cause: &WhyNotDisconnected) -> Hint {
        if let Some(hint) = self.adviser.continue_the_holder() {
            return hint;
        }
        match cause {
            WhyNotDisconnected::Moving => "leave it: its client is not silent".into(),
            WhyNotDisconnected::Stopped => self.suggest_show_or_ls(),
            WhyNotDisconnected::NoWriter if self.plan.process.is_some() => {
                self.for_a_holder_that_stays()
            }
            WhyNotDisconnected::Forbidden(error) if error.kind() == ErrorKind::Denied => {
                self.adviser.disconnect_as_root()
            }
            WhyNotDisconnected::NoWriter if self.plan.may_miss_the_process => {
                self.adviser.disconnect_as_root()
            }
            WhyNotDisconnected::NoWriter | WhyNotDisconnected::Forbidden(_) => {
                self.signal_instead().unwrap_or_else(|| self.adviser.disconnect_as_root())
            }
            WhyNotDisconnected::Unidentified(found) => self.for_an_unidentified_connection(found),
        }
    }

    /// Returns the hint after `--disconnect` could not identify a silent connection to end.
    fn for_an_unidentified_connection(&self, found: &Match) -> Hint {
        // The upload's connection was identified and could be ended alone, so the disconnect failed
        // only because the connection was not silent.
        if found.is_counted() && !found.needs_other_uploads() {
            return self.suggest_show_or_ls();
        }
        let adviser = &self.adviser;
        let hint = adviser.disconnect(Some(Ok(found))).or_else(|| self.signal_instead());
        hint.or_else(|| adviser.disconnect_by_hand(found)).unwrap_or(END_IT_ELSEWHERE.into())
    }

    /// Suggests a stop signal, if `--disconnect` did not send one because a stop signal harms this
    /// server's clients.
    fn signal_instead(&self) -> Option<Hint> {
        let Answers { profile, release, .. } = self.answers;
        (profile.server.signal_cost.is_some() && !release.force).then(|| self.adviser.signal())
    }

    /// Suggests `show`, or `ls` for several uploads, so that the operator can see the current
    /// state. This is the hint when the state has changed since the release was planned.
    fn suggest_show_or_ls(&self) -> Hint {
        let suggestions = self.answers.suggestions;
        if self.adviser.ids.len() > 1 {
            let list = suggestions.command("ls", None, &["--uploads"]);
            return Hint::command("see what the holders are doing", &list);
        }
        let show = suggestions.command("show", Some(self.plan.id.as_str()), &[]);
        Hint::command("see what the holder is doing", &show)
    }
}
