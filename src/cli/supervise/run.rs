//! tuslock's part while the command runs: the deadline, signals and the terminal.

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

/// However short the lease, a busy machine may keep us from running for this long.
const SHORTEST_ABSENCE: Duration = Duration::from_secs(2);
const KILL_INTERVAL: Duration = Duration::from_millis(5);

/// What became of a command and of all that it started.
pub struct CommandEnd {
    pub outcome: CommandOutcome,
    /// How many processes were still running at its end, and were ended.
    pub ended: usize,
    /// Those that could not be ended. While they run, no lock may be given back.
    pub survivors: Option<Survivors>,
    /// The first signal that asked it to end.
    pub signal: Option<Signal>,
}

pub enum CommandOutcome {
    /// It ended by itself, with this status.
    Finished(i32),
    NotStarted {
        is_missing: bool,
        cause: String,
    },
    /// It was ended or never started, since a lock was lost or about to run out.
    LockLost {
        has_started: bool,
    },
    /// It was ended since tuslock was stopped or asleep, and so could not watch the locks.
    Unwatched,
    SupervisorLost,
}

impl Supervisor {
    /// Runs `job` under `hold`, and passes `signals` on to it.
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
        // While we are away nobody sees a forced release, which allows for one renewal period.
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

struct Run<'a> {
    link: &'a mut Link<Order, Report>,
    descendants: &'a Descendants,
    /// Its pid is also the command's process group.
    supervisor: Pid,
    hold: &'a Hold,
    ui: &'a Ui,
    time_to_end: Duration,
    longest_absence: Duration,
    /// When we will have been silent towards the supervisor for `longest_absence`.
    absence_deadline: Deadline,
    was_absent: bool,
    terminal: Terminal,
    /// Whether the command is stopped until it gets the terminal.
    wants_terminal: bool,
    command: Option<Pid>,
    signal: Option<Signal>,
    /// The command's ending, while we wait for its survivors.
    ending_with_survivors: Option<Ending>,
}

impl Run<'_> {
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
                    // A shell's `fg` gives us the terminal without a signal.
                    self.lend_terminal_if_wanted();
                }
                report = self.link.receive() => {
                    let Some(report) = report else { return self.take_over(CommandOutcome::SupervisorLost).await };
                    if let Some(ran) = self.on_report(report) {
                        return ran;
                    }
                }
                // A signal that came before the command did waits for it.
                Some(signal) = signals.recv(), if self.command.is_some() => {
                    if let Some(ran) = self.on_signal(signal) {
                        return ran;
                    }
                }
                // Stopping the command's group stops the supervisor too, which must not last.
                _ = child_signals.recv() => {
                    kill(self.supervisor, Signal::SIGCONT).ok();
                }
                Some(id) = stop_requests.next() => {
                    self.ui.note_aside(&format!("A client is asking for {id}. The hold stays."));
                }
            }
        }
    }

    fn next_deadline(&mut self) -> Deadline {
        self.was_absent |= self.absence_deadline.time_left() <= self.time_to_end;
        self.absence_deadline = Deadline::after_steady(self.longest_absence);
        Deadline::after(|| self.hold.time_left()).earlier_of(self.absence_deadline)
    }

    /// Passes a signal on. Returns the result instead, if it ends our wait for survivors.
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

    /// Returns the result, if the report is the last.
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
                    "the command has left {survivors} running, which cannot be ended from here. The hold stays until that ends"
                ));
                // Dropping the old value takes the terminal back.
                self.terminal = Terminal::default();
                self.ending_with_survivors = Some(ending);
            }
        }
        None
    }

    fn result(&self, Ending { status, ended, survivors }: Ending) -> CommandEnd {
        let is_lost = self.hold.lost().now_or_never().is_some();
        let outcome = match status {
            Some(status) => CommandOutcome::Finished(status),
            None if self.was_absent && !is_lost => CommandOutcome::Unwatched,
            None => CommandOutcome::LockLost { has_started: self.command.is_some() },
        };
        CommandEnd { outcome, ended, survivors, signal: self.signal }
    }

    /// Brings the deadline forward, after a loss.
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
        let ran = self.result(Ending::default());
        if has_ended { ran } else { self.take_over(ran.outcome).await }
    }

    /// Kills what the supervisor has not.
    async fn take_over(&self, outcome: CommandOutcome) -> CommandEnd {
        let give_up_at = Instant::now() + TIME_TO_DIE;
        let mut was_quiet = false;
        loop {
            let running =
                signal_all(&self.descendants.started_by(self.supervisor), Signal::SIGKILL);
            // One reading of /proc can miss the child of a process that forks and ends while we read.
            let is_quiet = running.is_empty();
            if (is_quiet && was_quiet) || Instant::now() >= give_up_at {
                let survivors = (!is_quiet).then_some(Survivors(running));
                return CommandEnd { outcome, ended: 0, survivors, signal: self.signal };
            }
            was_quiet = is_quiet;
            sleep(KILL_INTERVAL).await;
        }
    }

    /// A shell or `timeout` makes a group of its own. What is stopped is woken to act on it.
    fn pass_on(&self, signal: Signal) {
        for group in [self.supervisor].into_iter().chain(self.command) {
            if killpg(group, signal).is_ok() {
                killpg(group, Signal::SIGCONT).ok();
            }
        }
    }

    /// Wakes a command that the terminal has stopped, which would otherwise keep the lock for ever.
    fn wake(&mut self, cause: Signal) {
        match cause {
            Signal::SIGTSTP if self.terminal.is_lent() => {
                self.ui.note_aside("A command under a hold cannot be suspended.");
                self.pass_on(Signal::SIGCONT);
            }
            // With its input redirected it can still want the terminal, as sudo does for a password.
            Signal::SIGTTIN | Signal::SIGTTOU => {
                self.wants_terminal = true;
                self.lend_terminal_if_wanted();
            }
            _ => {}
        }
    }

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
