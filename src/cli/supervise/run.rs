//! What tuslock does while the command runs: it extends the supervisor's deadline, forwards
//! signals, and lets the command use the terminal.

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
use crate::engine::Hold;
use crate::lock::Timing;

/// The command may keep running for at least this long without a message from tuslock to the
/// supervisor. Even if the lease is very short, a busy machine may not schedule tuslock for this
/// long.
const SHORTEST_ABSENCE: Duration = Duration::from_secs(2);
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
    /// The command was terminated because tuslock could not watch the locks: tuslock was stopped,
    /// or the machine was suspended.
    Unwatched,
    /// The supervisor died, so tuslock killed the command.
    SupervisorLost,
}

impl Supervisor {
    /// Has the supervisor run the command in `job` while `hold` keeps the locks, and forwards
    /// `signals` to the command. Returns how the command ended.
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
        // While tuslock is paused, it cannot notice that `release --force` has removed a lock. That
        // command expects a holder to notice within one renewal period. So our command may keep
        // running for one such period while tuslock is paused.
        let longest_absence = timing.renewal().max(SHORTEST_ABSENCE);
        let mut run = Run {
            link: self.link.insert(Link::new(self.socket.try_clone()?)?),
            descendants: &self.descendants,
            supervisor: self.pid,
            hold,
            ui,
            time_to_end: job.time_to_end,
            longest_absence,
            absence_deadline: Deadline::after_steady(longest_absence),
            was_absent: false,
            terminal: Terminal::default(),
            wants_terminal: false,
            command: None,
            signal: None,
            ending_with_survivors: None,
        };
        if io::stdin().is_terminal() {
            run.terminal.lend(run.supervisor);
        }
        let deadline = run.next_deadline();
        run.link.send(Order::Run(job, deadline));
        Ok(run.until_the_end(signals, child_signals).await)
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
    time_to_end: Duration,
    /// How long the command may keep running while tuslock sends nothing to the supervisor.
    longest_absence: Duration,
    /// When the command must have ended if tuslock sends nothing more to the supervisor:
    /// `longest_absence` after tuslock last sent a deadline.
    absence_deadline: Deadline,
    /// Whether tuslock was ever paused for so long that the supervisor began to end the command.
    was_absent: bool,
    terminal: Terminal,
    /// Whether the command is stopped because it is waiting for the terminal.
    wants_terminal: bool,
    command: Option<Pid>,
    signal: Option<Signal>,
    /// The command's result, kept while we wait for the processes that survived SIGKILL.
    ending_with_survivors: Option<Ending>,
}

impl Run<'_> {
    /// Runs until the command has ended, and returns how it ended. Meanwhile extends the
    /// supervisor's deadline, forwards `signals`, and ends the command if a lock is lost.
    /// `child_signals` is the stream of SIGCHLD.
    async fn until_the_end(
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
                    // every tick.
                    self.lend_terminal_if_wanted();
                }
                report = self.link.receive() => {
                    let Some(report) = report else { return self.take_over(CommandOutcome::SupervisorLost).await };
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

    /// Returns the next deadline for the supervisor: when the locks may expire, or
    /// `longest_absence` from now if that is earlier.
    fn next_deadline(&mut self) -> Deadline {
        self.was_absent |= self.absence_deadline.time_left() <= self.time_to_end;
        self.absence_deadline = Deadline::after_steady(self.longest_absence);
        Deadline::after(|| self.hold.time_left()).earlier_of(self.absence_deadline)
    }

    /// Forwards a signal to the command, and returns `None`. There is one exception: if we are only
    /// waiting for processes that survived SIGKILL, and the signal asks us to end, returns the
    /// final result instead.
    fn on_signal(&mut self, signal: Signal) -> Option<CommandEnd> {
        let asks_to_end = !matches!(signal, Signal::SIGUSR1 | Signal::SIGUSR2);
        if asks_to_end {
            self.signal.get_or_insert(signal);
            if let Some(ending) = self.ending_with_survivors.take() {
                return Some(self.result(ending));
            }
        }
        self.pass_on(signal);
        None
    }

    /// Handles a report from the supervisor. Returns the final result if this is the last report.
    fn on_report(&mut self, report: Report) -> Option<CommandEnd> {
        match report {
            Report::Started { pid } => self.command = Some(Pid::from_raw(pid)),
            Report::Stopped { signal } => self.wake(Signal::try_from(signal).ok()?),
            Report::NotStarted { is_missing, cause } => {
                let outcome = CommandOutcome::NotStarted { is_missing, cause };
                return Some(CommandEnd { outcome, ..self.result(Ending::default()) });
            }
            Report::Ended(ending) => {
                let (Some(_), Some(survivors)) = (ending.status, &ending.survivors) else {
                    return Some(self.result(ending));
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
    fn result(&self, Ending { status, ended, survivors }: Ending) -> CommandEnd {
        let is_lost = self.hold.lost().now_or_never().is_some();
        let outcome = match status {
            Some(status) => CommandOutcome::Finished(status),
            None if self.was_absent && !is_lost => CommandOutcome::Unwatched,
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
        let end = self.result(Ending::default());
        if has_ended { end } else { self.take_over(end.outcome).await }
    }

    /// Kills the command's remaining processes, when the supervisor has died or failed to kill
    /// them.
    async fn take_over(&self, outcome: CommandOutcome) -> CommandEnd {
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

    /// Sends `signal` to the supervisor's process group, and to the command's own group if it has
    /// created one, as a shell or `timeout` does. Also sends SIGCONT, so that stopped processes
    /// handle the signal.
    fn pass_on(&self, signal: Signal) {
        for group in [self.supervisor].into_iter().chain(self.command) {
            if killpg(group, signal).is_ok() {
                killpg(group, Signal::SIGCONT).ok();
            }
        }
    }

    /// Continues the command after the terminal has stopped it with the signal `cause`, because a
    /// stopped command would keep the lock forever.
    fn wake(&mut self, cause: Signal) {
        match cause {
            Signal::SIGTSTP if self.terminal.is_lent() => {
                self.ui.note_aside("A command under a hold cannot be suspended.");
                self.pass_on(Signal::SIGCONT);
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
            self.pass_on(Signal::SIGCONT);
        }
    }
}
