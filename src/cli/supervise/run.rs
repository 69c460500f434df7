//! tuslock's part while the command runs: the deadline, signals and the terminal.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::deadline::Deadline;
use super::descendants::{Descendants, signal_all};
use super::link::{self, Ending, Job, Link, Order, Report};
use super::terminal::Terminal;
use super::{Supervisor, TIME_TO_DIE};
use crate::cli::output::Ui;
use crate::engine::Hold;

const KILL_AGAIN: Duration = Duration::from_millis(5);

/// What became of a command and of all that it started.
pub struct Ran {
    pub outcome: Outcome,
    /// How many processes were still running at its end, and were ended.
    pub ended: usize,
    /// Those that could not be ended. While they run, no lock may be given back.
    pub survivors: Vec<i32>,
    /// The first signal that was passed on to it.
    pub signal: Option<Signal>,
}

pub enum Outcome {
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
    SupervisorLost,
}

impl Supervisor {
    /// Runs `job` under `hold`, and passes `signals` on to it.
    pub async fn run(
        &mut self,
        job: Job,
        hold: &Hold,
        signals: UnboundedReceiver<Signal>,
        ui: &Ui,
    ) -> io::Result<Ran> {
        link::send_files(&self.socket, hold.files())?;
        let child_signals = signal(SignalKind::child())?;
        let mut run = Run {
            link: self.link.insert(Link::new(self.socket.try_clone()?)?),
            descendants: &self.descendants,
            supervisor: self.pid,
            hold,
            ui,
            time_to_end: job.time_to_end,
            terminal: Terminal::default(),
            command: None,
            signal: None,
            lingering: None,
        };
        if io::stdin().is_terminal() {
            run.terminal.lend(run.supervisor);
        }
        run.link.send(Order::Run(job, Deadline::after(|| hold.time_left())));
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
    terminal: Terminal,
    command: Option<Pid>,
    signal: Option<Signal>,
    /// The command's ending, while we wait for its survivors.
    lingering: Option<Ending>,
}

impl Run<'_> {
    async fn until_the_end(
        &mut self,
        mut signals: UnboundedReceiver<Signal>,
        mut child_signals: tokio::signal::unix::Signal,
    ) -> Ran {
        let hold = self.hold;
        let mut loss = pin!(hold.lost());
        let mut stop_requests = hold.stop_requests();
        let mut tick = interval(self.time_to_end / 2);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = &mut loss => return self.end_the_command().await,
                _ = tick.tick() => self.link.send(Order::EndBy(Deadline::after(|| hold.time_left()))),
                report = self.link.receive() => {
                    let Some(report) = report else { return self.take_over(Outcome::SupervisorLost).await };
                    if let Some(ran) = self.on_report(report) {
                        return ran;
                    }
                }
                // A signal that came before the command did waits for it.
                Some(signal) = signals.recv(), if self.command.is_some() => {
                    self.signal.get_or_insert(signal);
                    if let Some(ending) = self.lingering.take() {
                        return self.ran(ending);
                    }
                    self.pass_on(signal);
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

    /// Returns the result, if the report is the last.
    fn on_report(&mut self, report: Report) -> Option<Ran> {
        match report {
            Report::Started { pid } => self.command = Some(Pid::from_raw(pid)),
            Report::Stopped { signal } => self.wake(Signal::try_from(signal).ok()?),
            Report::NotStarted { is_missing, cause } => {
                let outcome = Outcome::NotStarted { is_missing, cause };
                return Some(Ran { outcome, ..self.ran(Ending::default()) });
            }
            Report::Ended(ending) if ending.survivors.is_empty() || ending.status.is_none() => {
                return Some(self.ran(ending));
            }
            Report::Ended(ending) => {
                self.ui.warn(&format!(
                    "the command has left {:?} running, which cannot be ended from here. The hold stays for as long as they do",
                    ending.survivors
                ));
                self.terminal = Terminal::default();
                self.lingering = Some(ending);
            }
        }
        None
    }

    fn ran(&self, Ending { status, ended, survivors }: Ending) -> Ran {
        let lost = Outcome::LockLost { has_started: self.command.is_some() };
        Ran {
            outcome: status.map_or(lost, Outcome::Finished),
            ended,
            survivors,
            signal: self.signal,
        }
    }

    /// Brings the deadline forward, after a loss.
    async fn end_the_command(&mut self) -> Ran {
        let time_left = || self.hold.time_left().min(self.time_to_end);
        self.link.send(Order::EndBy(Deadline::after(time_left)));
        let patience = time_left() + TIME_TO_DIE / 10;
        let ending = async {
            while let Some(report) = self.link.receive().await {
                match report {
                    Report::Started { pid } => self.command = Some(Pid::from_raw(pid)),
                    Report::Ended(ending) if ending.survivors.is_empty() => return true,
                    _ => {}
                }
            }
            false
        };
        let has_ended = timeout(patience, ending).await.unwrap_or(false);
        let ran = self.ran(Ending::default());
        if has_ended { ran } else { self.take_over(ran.outcome).await }
    }

    /// Kills what the supervisor has not.
    async fn take_over(&self, outcome: Outcome) -> Ran {
        let give_up_at = Instant::now() + TIME_TO_DIE;
        let mut was_quiet = false;
        loop {
            let survivors =
                signal_all(&self.descendants.sprung_from(self.supervisor), Signal::SIGKILL);
            // One look can miss the child of a process that forks and ends while we read.
            let is_quiet = survivors.is_empty();
            if is_quiet && was_quiet || Instant::now() >= give_up_at {
                return Ran { outcome, ended: 0, survivors, signal: self.signal };
            }
            was_quiet = is_quiet;
            sleep(KILL_AGAIN).await;
        }
    }

    /// A shell or `timeout` makes a group of its own. What is stopped is woken to act on it.
    fn pass_on(&self, signal: Signal) {
        for group in [self.supervisor].into_iter().chain(self.command) {
            killpg(group, signal).and_then(|()| killpg(group, Signal::SIGCONT)).ok();
        }
    }

    /// Wakes a command that the terminal has stopped, which would otherwise keep the lock for ever.
    fn wake(&mut self, cause: Signal) {
        let is_woken = match cause {
            Signal::SIGTSTP if self.terminal.is_lent() => {
                self.ui.note_aside("A command under a hold cannot be suspended.");
                true
            }
            // With its input redirected it can still want the terminal, as sudo does for a password.
            Signal::SIGTTIN | Signal::SIGTTOU => {
                self.terminal.lend(getpgid(self.command).unwrap_or(self.supervisor))
            }
            _ => false,
        };
        if is_woken {
            self.pass_on(Signal::SIGCONT);
        }
    }
}
