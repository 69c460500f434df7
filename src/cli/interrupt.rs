//! Handles the events that end a command early: Ctrl-C, SIGTERM, SIGHUP and `--deadline`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use procfs::process::Process;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{SetOnce, mpsc};
use tokio::time::{Instant, sleep_until};

use super::failure::{Exit, Failure};
use crate::engine::CancellationToken;
use crate::sys;

/// How long we wait for a command to finish after its deadline. After this time the process exits,
/// even if the command is still blocked on a file such as the audit log.
const OVERTIME: Duration = Duration::from_secs(5);
/// The signals that ask a command to end.
pub const ENDING: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

/// Installs handlers for `signals`, so that they no longer end the process. Returns a stream of the
/// signals that arrive. SIGHUP is not caught under `nohup`, because that would undo `nohup`.
pub fn catch(signals: &[Signal]) -> Result<BoxStream<'static, Signal>, Failure> {
    let listen = |&kind: &Signal| {
        let mut listener = signal(SignalKind::from_raw(kind as i32))?;
        Ok(stream::poll_fn(move |context| listener.poll_recv(context)).map(move |()| kind))
    };
    let listeners: std::io::Result<Vec<_>> = signals
        .iter()
        .filter(|&&signal| signal != Signal::SIGHUP || !is_ignored(signal))
        .map(listen)
        .collect();
    Ok(stream::select_all(listeners.map_err(|cause| Failure::io("catch signals", cause))?).boxed())
}

/// Whether this process ignores `signal`. For example, it ignores SIGHUP under `nohup`.
fn is_ignored(signal: Signal) -> bool {
    // `sigign` is the bit mask of the ignored signals. Its lowest bit stands for signal 1.
    let bit = 1 << (signal as i32 - 1);
    let status = Process::myself().and_then(|us| us.status());
    status.is_ok_and(|status| status.sigign & bit != 0)
}

/// What we do when a signal arrives.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Response {
    /// End the process, because the command has nothing to clean up.
    EndAtOnce,
    /// Cancel the command, and let it clean up.
    Cancel,
}

/// Tracks whether the command was interrupted. The first signal cancels the command, which then
/// cleans up. A Ctrl-C after that first signal ends the process without finishing the cleanup.
/// Clones share the same state.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<State>);

/// The state that all clones of an [`Interrupt`] share.
#[derive(Default)]
struct State {
    /// The signals that we catch.
    responses: Mutex<HashMap<Signal, Response>>,
    /// The number of the latest [`ENDING`] signal, or 0. The signal handler itself writes it.
    latest: Arc<AtomicUsize>,
    /// The first signal that arrived.
    signal: OnceLock<Signal>,
    /// While this channel has a receiver, signals are sent to it and do not cancel the command.
    diversion: Mutex<Option<mpsc::UnboundedSender<Signal>>>,
    deadline: SetOnce<Instant>,
    first_signal: CancellationToken,
    second_ctrl_c: CancellationToken,
    /// Says how to find what the command leaves behind if it cannot finish its cleanup.
    advice: OnceLock<Box<dyn Fn() -> String + Send + Sync>>,
}

impl Interrupt {
    /// Makes the [`ENDING`] signals end the process at once, until [`Self::listen`] is called.
    ///
    /// Those signals would end the process without a handler too. But the kernel would then close
    /// our files first, and on a hung mount that never ends.
    pub fn end_at_once_on_a_signal(&self) -> Result<(), Failure> {
        let signals = Vec::from_iter(ENDING.into_iter().filter(|&signal| !is_ignored(signal)));
        self.respond_to(&signals, Response::EndAtOnce)?;
        for signal in signals {
            signal_hook::flag::register_usize(
                signal as i32,
                self.0.latest.clone(),
                signal as usize,
            )
            .map_err(|cause| Failure::io("catch signals", cause))?;
        }
        Ok(())
    }

    /// Responds to a signal that our background task may not have seen yet. Call this just before
    /// the process exits. Ctrl-C also ends the reader of our output, and the command can notice
    /// that first.
    pub fn receive_a_late_signal(&self) {
        if let Ok(signal) = Signal::try_from(self.0.latest.load(Ordering::SeqCst) as i32) {
            self.receive(signal);
        }
    }

    /// Makes the [`ENDING`] signals cancel the command. Before this call, those signals end the
    /// process at once. So call this before the command changes anything.
    pub fn listen(&self) -> Result<(), Failure> {
        self.listen_for(&ENDING)
    }

    /// Makes `signals` cancel the command.
    pub fn listen_for(&self, signals: &[Signal]) -> Result<(), Failure> {
        self.respond_to(signals, Response::Cancel)
    }

    /// Sets the response to `signals`, and starts catching those that we do not catch yet.
    fn respond_to(&self, signals: &[Signal], response: Response) -> Result<(), Failure> {
        let mut responses = self.0.responses.lock();
        let is_new = |&signal: &Signal| responses.insert(signal, response).is_none();
        let mut signals = catch(&Vec::from_iter(signals.iter().copied().filter(is_new)))?;
        let interrupt = self.clone();
        tokio::spawn(async move {
            while let Some(signal) = signals.next().await {
                interrupt.receive(signal);
            }
        });
        Ok(())
    }

    /// Responds to a signal that has just arrived.
    fn receive(&self, signal: Signal) {
        // We keep this mutex while the process ends. The command then waits in `listen`, and cannot
        // start to change anything.
        let responses = self.0.responses.lock();
        if responses.get(&signal) == Some(&Response::EndAtOnce) {
            sys::end_by(signal);
        }
        self.raise(signal);
    }

    /// Sends all further signals to the returned receiver, so that they do not cancel the command.
    /// This lasts until the receiver is dropped. Returns `None` if a signal has already interrupted
    /// the command.
    pub fn divert(&self) -> Option<mpsc::UnboundedReceiver<Signal>> {
        let mut diversion = self.0.diversion.lock();
        let (sender, receiver) = mpsc::unbounded_channel();
        *diversion = Some(sender);
        self.0.signal.get().is_none().then_some(receiver)
    }

    /// Handles `signal` as if the process had just received it. If a receiver from [`Self::divert`]
    /// exists, sends the signal there. Otherwise cancels the command.
    pub fn raise(&self, signal: Signal) {
        let diversion = self.0.diversion.lock();
        if diversion.as_ref().is_some_and(|diversion| diversion.send(signal).is_ok()) {
            return;
        }
        let is_repeated = self.0.signal.set(signal).is_err();
        // A second signal skips the cleanup only if it is Ctrl-C. Other signals may arrive twice
        // although the operator acted only once: both the `timeout` command and a closing terminal
        // send their signal more than once.
        if is_repeated && signal == Signal::SIGINT {
            self.0.second_ctrl_c.cancel();
        }
        self.0.first_signal.cancel();
    }

    /// Sets the hint that the operator gets if a second Ctrl-C ends the cleanup.
    pub fn advise_after_a_second_ctrl_c(
        &self,
        advice: impl Fn() -> String + Send + Sync + 'static,
    ) {
        self.0.advice.set(Box::new(advice)).ok();
    }

    /// Sets the time at which the command must stop. Only the first call has an effect.
    pub fn set_deadline(&self, deadline: Instant) {
        self.0.deadline.set(deadline).ok();
    }

    /// Returns a token that is cancelled when the first signal arrives.
    pub fn token(&self) -> CancellationToken {
        self.0.first_signal.child_token()
    }

    /// Whether the command should stop now, because a signal arrived or its deadline has passed.
    pub fn is_due(&self) -> bool {
        let is_late = self.0.deadline.get().is_some_and(|&deadline| deadline <= Instant::now());
        is_late || self.0.first_signal.is_cancelled()
    }

    /// Returns `Exit::Signalled` with the signal that interrupted the command, or `Exit::Done` if
    /// there was none.
    pub fn exit(&self) -> Exit {
        self.0.signal.get().map_or(Exit::Done, |&signal| Exit::Signalled(signal as i32))
    }

    /// Returns `failure` with the exit code of the signal that interrupted the command. If there
    /// was no signal, returns `failure` unchanged.
    pub fn explain(&self, failure: Failure) -> Failure {
        Failure { exit: failure.exit.max(self.exit()), ..failure }
    }

    /// Completes when the process must exit without waiting for the command: after a second Ctrl-C,
    /// or [`OVERTIME`] after the deadline. Returns the failure to report.
    pub async fn last_resort(&self) -> Failure {
        let overtime = async { sleep_until(*self.0.deadline.wait().await + OVERTIME).await };
        tokio::select! {
            () = self.0.second_ctrl_c.cancelled() => Failure::new(
                Exit::Signalled(Signal::SIGINT as i32),
                "interrupted twice, so the cleanup was not finished",
                self.0.advice.get().map_or("run tuslock ls to see what is left".into(), |it| it()),
            ),
            () = overtime => Failure::new(
                Exit::Incomplete,
                "--deadline has passed, and the command is still blocked on a file or on the output",
                "check whether a mount hangs",
            ),
        }
    }
}
