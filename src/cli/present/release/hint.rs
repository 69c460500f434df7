//! The next step after a release that failed. It is always a stronger one, and never `show`, which
//! would advise the same release again.

use super::Answers;
use crate::cli::present::{connection, missing};
use crate::engine::{Activity, Hindrance, ReleaseOutcome, ReleasePlan, Released};
use crate::lock::{Match, ProcessState, WayOut};
use crate::store::Hint;

const END_IT_ELSEWHERE: &str = "end the client's connection at the proxy, or restart that server";

impl Answers<'_> {
    pub(super) fn hint(&self, plan: &ReleasePlan, outcome: &ReleaseOutcome) -> Option<Hint> {
        let released = match outcome {
            ReleaseOutcome::Common(released) => released,
            ReleaseOutcome::NotDisconnected(hindrance) => return Some(self.past(plan, hindrance)),
            ReleaseOutcome::StillWriting(_) | ReleaseOutcome::NoStopSignal => {
                return Some(self.for_a_holder_that_stays(plan));
            }
            ReleaseOutcome::Unseen(blind_spot) => {
                let pasted = self.pasted.unwrap_or(plan.id.as_str());
                return missing::way_round(blind_spot, self.suggestions, "release", pasted);
            }
            ReleaseOutcome::NotUnderstood => {
                return Some("use that server's own tools; --force would remove the lock".into());
            }
            ReleaseOutcome::Disconnected { .. } | ReleaseOutcome::NotStalled => {
                return Some(self.look_again(plan));
            }
        };
        Some(match released {
            Released::Obstructed => {
                Hint::command("to remove it", &self.release_with(plan, "--force"))
            }
            Released::OperatorHold(_) => {
                "ask its owner; unhold ends a durable hold, and release --force any hold".into()
            }
            Released::Returned => END_IT_ELSEWHERE.into(),
            Released::TimedOut { .. } | Released::HolderUnknown | Released::Unforceable(_) => {
                self.for_a_holder_that_stays(plan)
            }
            Released::Cancelled => return None,
            _ => self.look_again(plan),
        })
    }

    fn for_a_holder_that_stays(&self, plan: &ReleasePlan) -> Hint {
        let server = self.profile.server;
        let why = server.letting_go_late;
        if let Some(hint) = continue_it(plan) {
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
        if plan.targets.iter().all(|target| target.verdict.is_unattended) {
            let lead = "no request is seen behind the lock. To remove it";
            return Hint::command(lead, &self.release_with(plan, "--force"));
        }
        let would_help = self.profile.needs_a_disconnect() && !self.release.disconnect;
        if would_help && plan.activity != Some(Activity::Download) {
            let lead = format!("{why}. To end it, on the server's host");
            return Hint::command(&lead, &self.release_with(plan, "--disconnect"));
        }
        if plan.has_target(WayOut::AskOrForce) && plan.writer().is_none() && !self.release.force {
            let lead = format!("{why}. To remove the lock, though a live holder would go on");
            return Hint::command(&lead, &self.release_with(plan, "--force"));
        }
        END_IT_ELSEWHERE.into()
    }

    fn past(&self, plan: &ReleasePlan, hindrance: &Hindrance) -> Hint {
        let as_root = || {
            self.suggestions.as_root(&self.profile.address, "release", &plan.id, &["--disconnect"])
        };
        if let Some(hint) = continue_it(plan) {
            return hint;
        }
        match hindrance {
            Hindrance::Moving => "leave it: its client is not silent".into(),
            Hindrance::NoWriter if plan.process.is_some() => self.for_a_holder_that_stays(plan),
            Hindrance::NoWriter | Hindrance::Forbidden(_) => {
                Hint::command("as root on the server's host, and outside any container", &as_root())
            }
            Hindrance::Unidentified(Match::Busy(_)) => self.look_again(plan),
            Hindrance::Unidentified(found) => {
                let reset =
                    plan.writer().and_then(|it| connection::reset_command(found.connections(), it));
                let lead = "wait for the server's read timeout, or if you accept that each is ended, as root";
                reset.map_or(END_IT_ELSEWHERE.into(), |reset| Hint::command(lead, &reset))
            }
        }
    }

    /// For when the upload is no longer what it was.
    fn look_again(&self, plan: &ReleasePlan) -> Hint {
        let show = self.suggestions.command("show", Some(plan.id.as_str()), &[]);
        Hint::command("see what the holder is doing", &show)
    }

    fn release_with(&self, plan: &ReleasePlan, flag: &str) -> String {
        self.suggestions.command("release", Some(plan.id.as_str()), &[flag])
    }
}

fn continue_it(plan: &ReleasePlan) -> Option<Hint> {
    let holder = plan.process.as_ref().filter(|it| it.state == ProcessState::Stopped)?;
    let lead = format!("{holder} has been stopped by a signal. To continue it");
    Some(Hint::command(&lead, &format!("kill -CONT {}", holder.pid)))
}
