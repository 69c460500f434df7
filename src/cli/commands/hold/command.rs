//! Runs the operator's command under a hold, and releases the hold after all the command's
//! processes end. A hold is a set of locks that keeps servers away from uploads.

use std::path::Path;

use futures::FutureExt;
use nix::sys::signal::Signal;

use super::HOLD_VARIABLE;
use super::args::SESSION_VARIABLE;
use super::holding::Holding;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::count;
use crate::cli::supervise::{CommandEnd, CommandOutcome, Job, Supervisor, Survivors};
use crate::engine::hold::{Denied, Hold};
use crate::lock::Refusal;

const SHELLS: [&str; 8] = ["sh", "ash", "bash", "dash", "fish", "ksh", "tcsh", "zsh"];

impl Holding<'_> {
    /// Runs the command through the [`Supervisor`] process, and then releases the hold. If one of
    /// the command's processes cannot be killed, we do not release the locks, and they stay until
    /// they expire. In that case `supervisor` is set to `None`, so that the caller does not kill
    /// the supervisor, the second process that watches the command.
    pub async fn run_command(
        &self,
        hold: Hold,
        supervisor: &mut Option<Supervisor>,
    ) -> Result<Exit, Failure> {
        let ran = match supervisor {
            Some(supervisor) => self.run_under_supervisor(&hold, supervisor).await,
            // Without a supervisor there is no command to run, so the exit status is 0.
            None => return self.release_hold(hold, Ok(0)).await,
        };
        match ran {
            Ok(CommandEnd { survivors: Some(survivors), .. }) => {
                supervisor.take();
                Err(self.abandon(hold, &survivors).await)
            }
            ran => {
                let status = ran.and_then(|ran| self.exit_status(ran, &hold));
                self.release_hold(hold, status).await
            }
        }
    }

    /// Tells the supervisor to run the command, and returns how the command ended. The supervisor
    /// is a second process, which ends the command if the hold is lost or tuslock dies. Fails
    /// without running the command if a lock is already lost or a signal has arrived.
    async fn run_under_supervisor(
        &self,
        hold: &Hold,
        supervisor: &mut Supervisor,
    ) -> Result<CommandEnd, Failure> {
        let context = self.context;
        if self.runs_a_shell() {
            context.ui.note_aside(&format!(
                "This shell runs under the hold {} on {}. To leave the shell, type exit.",
                hold.id(),
                count(self.ids.len(), "upload")
            ));
        }
        // Write out our pending messages, so that they appear before the command's output.
        context.ui.streams().settle_messages();
        if let Some((id, loss)) = hold.lost().now_or_never() {
            return Err(lost(format!("{id}: {loss}, so the command was not run")));
        }
        // From now on, signals such as Ctrl-C go to `signals`, and the supervisor passes them to
        // the command. `divert` returns `None` if a signal has already arrived.
        let signals = context.interrupt.divert().ok_or_else(|| self.interruption())?;
        let timing = &self.store.profile().timing;
        let job = Job {
            command: self.args.command.clone(),
            variables: vec![
                (HOLD_VARIABLE.into(), hold.id().into()),
                (SESSION_VARIABLE.into(), hold.token().into()),
            ],
            time_to_end: timing.time_to_end(),
        };
        let ran = supervisor.run(job, hold, timing, signals, &context.ui).await;
        let ran = ran.map_err(|cause| Failure::io("hand the command to its supervisor", cause))?;
        // A signal that arrived while the command ran was meant to stop tuslock too. Handle the
        // signal now. Then tuslock exits even if the store does not respond while we release the
        // hold.
        if let Some(signal) = ran.signal {
            context.interrupt.raise(signal);
        }
        Ok(ran)
    }

    /// Whether the command is a shell in which the operator will type.
    fn runs_a_shell(&self) -> bool {
        let Some((program, arguments)) = self.args.command.split_first() else { return false };
        let name = Path::new(program).file_name().unwrap_or_default();
        let has_a_script = arguments.iter().any(|it| !it.as_encoded_bytes().starts_with(b"-"));
        SHELLS.iter().any(|shell| name == *shell) && !has_a_script && self.context.ui.can_ask()
    }

    /// Returns the command's exit status, or an error if the command could not run to its end.
    fn exit_status(&self, ran: CommandEnd, hold: &Hold) -> Result<i32, Failure> {
        match ran.outcome {
            CommandOutcome::Finished(status) => {
                // `ran.ended` counts the processes that the command left running. Those processes
                // were then terminated.
                if ran.ended > 0 {
                    let leftovers = count(ran.ended, "leftover");
                    self.context.ui.note_aside(&format!("Ended {leftovers} of the command."));
                }
                Ok(status)
            }
            CommandOutcome::NotStarted { is_missing, cause } => Err(Failure::new(
                // As in a shell, 127 means "not found" and 126 means "cannot be run".
                Exit::Command(if is_missing { 127 } else { 126 }),
                cause,
                "check the command after --",
            )),
            CommandOutcome::LockLost { has_started } => {
                let cause = hold.impending_loss().map(|(id, loss)| format!("{id}: {loss}"));
                let fate = if has_started { "ended" } else { "not run" };
                Err(lost(format!("{}, so the command was {fate}", cause.unwrap_or_default())))
            }
            CommandOutcome::Unwatched => Err(Failure::new(
                Exit::Lost,
                "tuslock was stopped or asleep and could not watch the locks, so the command was ended",
                "check what the command had done before you run it again",
            )),
            CommandOutcome::SupervisorLost => Err(Failure::new(
                Exit::Signalled(Signal::SIGKILL as i32),
                "the command's supervisor was killed, so the command was killed too",
                "check what the command had done before you run it again",
            )),
        }
    }

    /// Releases the hold, and returns the command's `status`. Fails if we find that a lock was lost
    /// while the command ran.
    async fn release_hold(
        &self,
        hold: Hold,
        status: Result<i32, Failure>,
    ) -> Result<Exit, Failure> {
        // Release our locks even if the audit log cannot be written.
        let id = hold.id().to_owned();
        self.warn_if_not_logged(self.audit.before("leave", Some(&id)).await);
        let released = hold.release().await;
        let outcome = if matches!(released, Ok(Ok(()))) { "released" } else { "not-released" };
        let ended = status.as_ref().map(|_| outcome);
        self.warn_if_not_logged(self.audit.after("leave", Some(&id), ended).await);

        let status = status?;
        let ui = &self.context.ui;
        match released {
            Ok(Ok(())) if self.runs_a_shell() => ui.note_aside(&match self.args.resume {
                Some(_) => {
                    format!("The hold {id} stays. When the repair is done, end it with unhold.")
                }
                None => format!("The hold {id} has ended."),
            }),
            Ok(Ok(())) => {}
            Ok(Err(
                denied @ Denied {
                    refusal: Refusal::NotOurs | Refusal::Expired | Refusal::Bypassed(_),
                    ..
                },
            )) => {
                return Err(lost(format!(
                    "{denied} while the command ran; it ended with status {status}"
                )));
            }
            Ok(Err(denied)) => {
                ui.warn(&format!("{denied}, so the lock stays until its lease ends"))
            }
            Err(error) => ui.warn(&format!("{error}, so the lock stays until its lease ends")),
        }
        Ok(Exit::Command(status))
    }

    /// Stops renewing the locks but does not release them, because some of the command's processes
    /// (`survivors`) are still running. The locks then block the servers until they expire. Returns
    /// the error to report.
    async fn abandon(&self, hold: Hold, survivors: &Survivors) -> Failure {
        let id = hold.id().to_owned();
        let failure = Failure::new(
            Exit::Lost,
            format!("the hold is over, but the command has left {survivors} running"),
            "end it as the user who runs it, then check the upload",
        );
        self.warn_if_not_logged(self.audit.before("leave", Some(&id)).await);
        hold.abandon().await;
        self.warn_if_not_logged(self.audit.after("leave", Some(&id), Err(&failure)).await);
        failure
    }
}

/// Returns the error for a hold that has lost a lock.
fn lost(message: String) -> Failure {
    Failure::new(
        Exit::Lost,
        message,
        "a server may have written the upload meanwhile: check it before you try again",
    )
}
