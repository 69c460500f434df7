//! Chooses the hint that is printed after a failed release. The hint usually suggests a stronger
//! step, such as `--force` or `--disconnect`. We suggest `show` only if the upload may have
//! changed. Otherwise `show` would only suggest the release that has just failed.
//!
//! A stop signal is an entry in the store that asks a lock's holder to release the lock. To force a
//! lock means to remove it without the holder's agreement.

use super::Answers;
use crate::cli::next_step::{self, Adviser, Tried};
use crate::engine::release::{Activity, Harm, ReleaseOutcome, ReleasePlan, WhyNotDisconnected};
use crate::error::Hint;
use crate::lock::{Match, State, UploadId};
use crate::store::ErrorKind;

const END_IT_ELSEWHERE: &str = "end the client's connection at the proxy, or restart that server";

/// A group of uploads that failed in the same way, and so get the same hint.
struct Failed<'a> {
    answers: &'a Answers<'a>,
    /// The plan of the first upload.
    plan: &'a ReleasePlan,
    /// Builds the commands that we suggest for these uploads.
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
            locks: &plan.targets,
        };
        Failed { answers: self, plan, adviser }.hint(outcome)
    }
}

impl Failed<'_> {
    /// Returns the advice on what to do after this outcome, or `None` if there is no useful advice.
    fn hint(&self, outcome: &ReleaseOutcome) -> Option<Hint> {
        Some(match outcome {
            ReleaseOutcome::NotDisconnected(cause) => self.for_a_failed_disconnect(cause),
            ReleaseOutcome::NotConfirmed(harm) => self.suggest_confirming(*harm),
            ReleaseOutcome::NotForced(_) => self.for_a_live_writer(),
            ReleaseOutcome::Unseen(missing) => {
                let upload = (&self.plan.id, self.answers.pasted.unwrap_or(self.plan.id.as_str()));
                next_step::for_unseen_locks(missing, self.answers.suggestions, "release", upload)
                    .unwrap_or_else(|| missing.advice().into())
            }
            ReleaseOutcome::NotUnderstood => {
                "use that server's own tools; --force would remove the lock".into()
            }
            ReleaseOutcome::Obstructed => self.adviser.release("to remove it", &["--force"]),
            ReleaseOutcome::OperatorHold(_)
                if self.plan.targets.iter().all(|it| it.verdict.state == State::Stale) =>
            {
                let sweep = self.answers.suggestions.command("sweep", Some(self.plan.id.as_str()), &[]);
                Hint::command("the hold has expired. To remove it", &sweep)
            }
            ReleaseOutcome::OperatorHold(_) => {
                "ask its owner; unhold ends a durable hold, and release --force ends any hold"
                    .into()
            }
            ReleaseOutcome::Returned => END_IT_ELSEWHERE.into(),
            ReleaseOutcome::NotFreedByHead(_) if self.plan.targets.is_empty() => {
                "check that each URL is the one at which a replica of this store creates uploads. If a replica refuses, end the client's connection at the proxy".into()
            }
            ReleaseOutcome::NotFreedByHead(_) => self.adviser.release(
                "only the replica that has the upload can end its request, so name each replica with --server. Or, if the client is silent, end its connection",
                &["--disconnect"],
            ),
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
    fn suggest_confirming(&self, harm: Harm) -> Hint {
        let flags = self.answers.flags.iter().map(String::as_str);
        let flags: Vec<_> = flags.chain(["--yes"]).collect();
        let lead = match harm {
            Harm::Interruption(_) => "leave it, or to interrupt it anyway",
            Harm::Disconnect | Harm::Force => "to confirm it",
        };
        self.adviser.release(lead, &flags)
    }

    /// Returns the hint for a holder that has not released its lock. The first case that applies
    /// decides the hint.
    fn for_a_holder_that_stays(&self) -> Hint {
        let Self { answers: Answers { release, .. }, plan, .. } = self;
        // If a signal has suspended the holder's process, suggest `kill -CONT`.
        if let Some(hint) = self.adviser.continue_the_holder() {
            return hint;
        }
        // `plan.targets` are the locks that we tried to release.
        if plan.targets.iter().any(|target| target.artifact.belongs_to_an_operator()) {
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
        // `--disconnect` ends only the connections of uploads, so it cannot end a download.
        let disconnect = release.disconnect || plan.activity == Some(Activity::Download);
        let tried = Tried { signal: true, disconnect, force: release.force };
        self.adviser.way_to_free(None, tried).unwrap_or(END_IT_ELSEWHERE.into())
    }

    /// Returns the hint for an upload that is still being written. Forcing its lock is not safe, so
    /// the hint is to end the client's connection, or to continue the holder if it is suspended.
    fn for_a_live_writer(&self) -> Hint {
        // `host` is `None` unless the store is on a file system, and `--disconnect` works only
        // there.
        if self.answers.profile.host.is_none() {
            return END_IT_ELSEWHERE.into();
        }
        let lead = "if its client is silent, end that connection on the server's host";
        self.adviser
            .continue_the_holder()
            .unwrap_or_else(|| self.adviser.release(lead, &["--disconnect"]))
    }

    /// Returns the hint for a `--disconnect` that did not end any connection. `cause` says why.
    fn for_a_failed_disconnect(&self, cause: &WhyNotDisconnected) -> Hint {
        // If a signal has suspended the holder's process, suggest `kill -CONT`.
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
            WhyNotDisconnected::NoWriter => {
                self.signal_instead().unwrap_or_else(|| self.for_a_holder_that_stays())
            }
            WhyNotDisconnected::Forbidden(_) => {
                self.signal_instead().unwrap_or_else(|| self.adviser.disconnect_as_root())
            }
            WhyNotDisconnected::Unidentified(found) => self.for_an_unidentified_connection(found),
        }
    }

    /// Returns the hint for a `--disconnect` that could not safely end any connection. `found` is
    /// the result of the search for the upload's connection.
    fn for_an_unidentified_connection(&self, found: &Match) -> Hint {
        // If we know exactly which connection belongs to the upload, the disconnect failed only
        // because that connection had recent or unread data.
        let is_identified = found.is_counted() && !found.needs_other_uploads();
        if is_identified {
            return self.suggest_show_or_ls();
        }
        let adviser = &self.adviser;
        let hint = adviser.disconnect(Some(Ok(found))).or_else(|| self.signal_instead());
        hint.or_else(|| adviser.disconnect_by_hand(found)).unwrap_or(END_IT_ELSEWHERE.into())
    }

    /// Suggests a stop signal if the release has not sent one. On some servers a signal harms the
    /// clients (`signal_cost` is set). There, `--disconnect` without `--force` sends no signal.
    /// Returns `None` in all other cases.
    fn signal_instead(&self) -> Option<Hint> {
        let Answers { profile, release, .. } = self.answers;
        (profile.server.signal_cost.is_some() && !release.force).then(|| self.adviser.signal())
    }

    /// Suggests `show`, or `ls` for several uploads, so that the operator can see the current
    /// state. This is the hint when the state may have changed since the release was planned.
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
