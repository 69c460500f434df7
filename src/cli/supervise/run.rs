//! What tuslock does while the command of `tuslock hold` runs. A child process, the supervisor,
//! runs the command, and ends it by a deadline. tuslock extends that deadline, forwards signals,
//! and lets the command use the terminal.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::deadline::Deadline;
use super::descendants::{Descendants, signal_all};
use super::link::{self, Ending, Job, Link, Order, Report, Survivors};
use super::terminal::Terminal;
use super::{Supervisor, TIME_TO_DIE};
use crate::cli::term::Ui;
use crate::engine::hold::Hold;
use crate::lock::Timing;

/// If tuslock sends no message to the supervisor, the command may keep running for at least this
/// long. This minimum applies even if the locks are renewed much more often, because a busy machine
/// can pause tuslock for this long.
const MIN_ALLOWED_PAUSE: Duration = Duration::from_secs(2);
/// The time between two attempts to kill the remaining processes.
const KILL_INTERVAL: Duration = Duration::from_millis(5);

/// How a command, and all the processes that it started, ended.
pub struct CommandEnd {
    pub outcome: CommandOutcome,
    /// How many processes were still running when the command ended, and had to be terminated.
    pub ended: usize,
    /// The processes that could not be killed. No lock may be released while they are running.
    pub survivors: Option<Survivors>,
    /// The first signal that asked the command to end.
    pub signal: Option<Signal>,
}

/// Why the command ended, or why it never started.
pub enum CommandOutcome {
    /// The command ended by itself, with this exit status.
    Finished(i32),
    NotStarted {
        is_missing: bool,
        cause: String,
    },
    /// The command was terminated or never started, because a lock was lost or about to expire.
    LockLost {
        has_started: bool,
    },
    /// The command was terminated because tuslock could not check the locks: a signal stopped
    /// tuslock, or the machine was suspended.
    Unwatched,
    /// The supervisor died, so tuslock killed the command.
    SupervisorLost,
}

impl Supervisor {
    /// Tells the supervisor to run the command in `job` while `hold` (the operator's set of locks)
    /// is renewed. Forwards `signals` to the command, and returns how the command ended.
    pub async fn run(
        &mut self,
        job: Job,
        hold: &Hold,
        timing: &Timing,
        signals: UnboundedReceiver<Signal>,
        ui: &Ui,
    ) -> io::Result<CommandEnd> {
        link::send_files(&self.socket, hold.files())?;
        let child_signals = signal(SignalKind::child())?;
        // While tuslock is paused, it cannot notice that `release --force` has removed a lock.
        // `release --force` expects a holder to notice within one renewal period. So the command in
        // `job` may keep running for one such period while tuslock is paused.
        let allowed_pause = timing.renewal().max(MIN_ALLOWED_PAUSE);
        let mut run = Run {
            link: self.link.insert(Link::new(self.socket.try_clone()?)?),
            descendants: &self.descendants,
            supervisor: self.pid,
            hold,
            ui,
            time_to_end: job.time_to_end,
            allowed_pause,
            pause_deadline: Deadline::after_steady(allowed_pause),
            was_paused: false,
            terminal: Terminal::default(),
            wants_terminal: false,
            command: None,
            signal: None,
            ending_with_survivors: None,
        };
        if io::stdin().is_terminal() {
            // Put the command's process group in the foreground, so that it can use the terminal.
            run.terminal.lend(run.supervisor);
        }
        let deadline = run.next_deadline();
        run.link.send(Order::Run(job, deadline));
        Ok(run.wait_for_command(signals, child_signals).await)
    }
}

/// tuslock's state while the supervisor runs the command.
struct Run<'a> {
    link: &'a mut Link<Order, Report>,
    descendants: &'a Descendants,
    /// The supervisor's pid, which is also the id of the command's process group.
    supervisor: Pid,
    hold: &'a Hold,
    ui: &'a Ui,
    /// How long the command has between SIGTERM and SIGKILL.
    time_to_end: Duration,
    /// How long the command may keep running while tuslock sends nothing to the supervisor.
    allowed_pause: Duration,
    /// The time by which the command must have ended if tuslock sends nothing more to the
    /// supervisor. It is `allowed_pause` after tuslock last sent a deadline.
    pause_deadline: Deadline,
    /// Whether tuslock was ever paused for so long that the supervisor began to end the command.
    was_paused: bool,
    terminal: Terminal,
    /// Whether the command is stopped because it is waiting for the terminal.
    wants_terminal: bool,
    /// The command's pid. `None` until the supervisor reports that the command has started.
    command: Option<Pid>,
    /// The first signal that asked the command to end.
    signal: Option<Signal>,
    /// The command's result, kept while we wait for the processes that survived SIGKILL.
    ending_with_survivors: Option<Ending>,
}

impl Run<'_> {
    /// Runs until the command has ended, and returns how it ended. Meanwhile extends the
    /// supervisor's deadline, forwards `signals`, and ends the command if a lock is lost.
    /// `child_signals` is the stream of SIGCHLD.
    async fn wait_for_command(
        &mut self,
        mut signals: UnboundedReceiver<Signal>,
        mut child_signals: tokio::signal::unix::Signal,
    ) -> CommandEnd {
        let hold = self.hold;
        let mut loss = pin!(hold.lost());
        let mut stop_requests = hold.stop_requests();
        let mut tick = interval(self.time_to_end / 2);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = &mut loss => return self.end_the_command().await,
                _ = tick.tick() => {
                    let deadline = self.next_deadline();
                    self.link.send(Order::EndBy(deadline));
                    // A shell's `fg` gives us the terminal without sending a signal, so check on
                    // every tick whether we can now pass the terminal to the command.
                    self.lend_terminal_if_wanted();
                }
                report = self.link.receive() => {
                    let Some(report) = report else {
                        return self.kill_remaining(CommandOutcome::SupervisorLost).await;
                    };
                    if let Some(end) = self.on_report(report) {
                        return end;
                    }
                }
                // Signals stay in the queue until the command has started.
                Some(signal) = signals.recv(), if self.command.is_some() => {
                    if let Some(end) = self.on_signal(signal) {
                        return end;
                    }
                }
                // A signal that stops the command's process group also stops the supervisor. The
                // supervisor must keep running, so continue it.
                _ = child_signals.recv() => {
                    kill(self.supervisor, Signal::SIGCONT).ok();
                }
                Some(id) = stop_requests.next() => {
                    self.ui.note_aside(&format!("A client is asking for {id}. The hold stays."));
                }
            }
        }
    }

    /// Returns the next deadline for the supervisor. It is the earlier of two times: when the locks
    /// may expire, and `allowed_pause` from now. Also sets `was_paused` if this call comes too
    /// late. In that case, the supervisor has already begun to end the command.
    fn next_deadline(&mut self) -> Deadline {
        // The supervisor begins to end the command `time_to_end` before the deadline.
        self.was_paused |= self.pause_deadline.time_left() <= self.time_to_end;
        self.pause_deadline = Deadline::after_steady(self.allowed_pause);
        Deadline::after(|| self.hold.time_left()).earlier_of(self.pause_deadline)
    }

    /// Forwards a signal to the command, and returns `None`. The exception is when we are only
    /// waiting for processes that survived SIGKILL. If the signal then asks us to end, returns the
    /// final result instead.
    fn on_signal(&mut self, signal: Signal) -> Option<CommandEnd> {
        let asks_to_end = !matches!(signal, Signal::SIGUSR1 | Signal::SIGUSR2);
        if asks_to_end {
            self.signal.get_or_insert(signal);
            if let Some(ending) = self.ending_with_survivors.take() {
                return Some(self.final_result(ending));
            }
        }
        self.forward(signal);
        None
    }

    /// Handles a report from the supervisor. Returns the final result if this is the last report.
    fn on_report(&mut self, report: Report) -> Option<CommandEnd> {
        match report {
            Report::Started { pid } => self.command = Some(Pid::from_raw(pid)),
            Report::Stopped { signal } => self.on_stopped(Signal::try_from(signal).ok()?),
            Report::NotStarted { is_missing, cause } => {
                let outcome = CommandOutcome::NotStarted { is_missing, cause };
                return Some(CommandEnd { outcome, ..self.final_result(Ending::default()) });
            }
            Report::Ended(ending) => {
                // We keep waiting only if the command ended by itself and left processes that
                // cannot be killed.
                let (Some(_), Some(survivors)) = (ending.status, &ending.survivors) else {
                    return Some(self.final_result(ending));
                };
                self.ui.warn(&format!(
                    "the command has left {survivors} running, which cannot be ended from here. The hold stays until nothing is left running"
                ));
                // Dropping the old `Terminal` puts our process group back in the foreground.
                self.terminal = Terminal::default();
                self.ending_with_survivors = Some(ending);
            }
        }
        None
    }

    /// Builds the final result from the supervisor's report. If the command did not end by itself,
    /// the outcome says why it was terminated.
    fn final_result(&self, Ending { status, ended, survivors }: Ending) -> CommandEnd {
        let is_lost = self.hold.lost().now_or_never().is_some();
        let outcome = match status {
            Some(status) => CommandOutcome::Finished(status),
            None if self.was_paused && !is_lost => CommandOutcome::Unwatched,
            None => CommandOutcome::LockLost { has_started: self.command.is_some() },
        };
        CommandEnd { outcome, ended, survivors, signal: self.signal }
    }

    /// Ends the command after a lock was lost, by sending the supervisor an earlier deadline. If
    /// the supervisor does not finish in time, kills the processes directly.
    async fn end_the_command(&mut self) -> CommandEnd {
        let time_left = || self.hold.time_left().min(self.time_to_end);
        self.link.send(Order::EndBy(Deadline::after(time_left)));
        let time_allowed = time_left() + TIME_TO_DIE / 10;
        // This future returns true when the supervisor reports that all processes have ended, and
        // false if the supervisor has died.
        let ending = async {
            while let Some(report) = self.link.receive().await {
                match report {
                    Report::Started { pid } => self.command = Some(Pid::from_raw(pid)),
                    Report::Ended(ending) if ending.survivors.is_none() => return true,
                    _ => {}
                }
            }
            false
        };
        let has_ended = timeout(time_allowed, ending).await.unwrap_or(false);
        let end = self.final_result(Ending::default());
        if has_ended { end } else { self.kill_remaining(end.outcome).await }
    }

    /// Kills the command's remaining processes, and returns the final result with `outcome`. We
    /// need this when the supervisor has died or failed to kill them. Gives up after `TIME_TO_DIE`,
    /// and lists the processes that are still running in the result.
    async fn kill_remaining(&self, outcome: CommandOutcome) -> CommandEnd {
        let give_up_at = Instant::now() + TIME_TO_DIE;
        let mut was_empty = false;
        loop {
            let running =
                signal_all(&self.descendants.started_by(self.supervisor), Signal::SIGKILL);
            // One scan of /proc can miss the child of a process that forks and exits during the
            // scan. So we need two empty scans in a row.
            let is_empty = running.is_empty();
            if (is_empty && was_empty) || Instant::now() >= give_up_at {
                let survivors = (!is_empty).then_some(Survivors(running));
                return CommandEnd { outcome, ended: 0, survivors, signal: self.signal };
            }
            was_empty = is_empty;
            sleep(KILL_INTERVAL).await;
        }
    }

    /// Sends `signal` to the supervisor's process group. Some commands, such as a shell or
    /// `timeout`, create their own process group, so the signal goes to that group too. Also sends
    /// SIGCONT, so that stopped processes handle the signal.
    fn forward(&self, signal: Signal) {
        for group in [self.supervisor].into_iter().chain(self.command) {
            if killpg(group, signal).is_ok() {
                killpg(group, Signal::SIGCONT).ok();
            }
        }
    }

    /// Handles a command that was stopped by the signal `cause`. Tries to continue the command
    /// after Ctrl-Z, or after it used the terminal from the background. A stopped command would
    /// keep the lock forever.
    fn on_stopped(&mut self, cause: Signal) {
        match cause {
            Signal::SIGTSTP if self.terminal.is_lent() => {
                self.ui.note_aside("A command under a hold cannot be suspended.");
                self.forward(Signal::SIGCONT);
            }
            // A command may need the terminal even if its stdin is redirected. For example, sudo
            // asks for a password there.
            Signal::SIGTTIN | Signal::SIGTTOU => {
                self.wants_terminal = true;
                self.lend_terminal_if_wanted();
            }
            _ => {}
        }
    }

    /// If the command is stopped because it needs the terminal, tries to put it in the foreground.
    /// Continues the command if that worked.
    fn lend_terminal_if_wanted(&mut self) {
        if !self.wants_terminal {
            return;
        }
        let group = getpgid(self.command).unwrap_or(self.supervisor);
        if self.terminal.lend(group) {
            self.wants_terminal = false;
            self.forward(Signal::SIGCONT);
        }
    }
}
