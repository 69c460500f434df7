//! What ends a command early: Ctrl-C, SIGTERM, SIGHUP and `--deadline`.

use std::sync::atomic::{AtomicBool, Ordering};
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

/// This long after its deadline a command is left, even if it hangs on a file of its own.
const OVERTIME: Duration = Duration::from_secs(5);
pub const ENDING: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

/// From now on, `signals` arrive in this stream and no longer end the process.
pub fn catch(signals: &[Signal]) -> Result<BoxStream<'static, Signal>, Failure> {
    let listen = |&kind: &Signal| {
        let mut listener = signal(SignalKind::from_raw(kind as i32))?;
        Ok(stream::poll_fn(move |context| listener.poll_recv(context)).map(move |()| kind))
    };
    let listeners: std::io::Result<Vec<_>> = signals
        .iter()
        .filter(|&&signal| signal != Signal::SIGHUP || !is_under_nohup())
        .map(listen)
        .collect();
    Ok(stream::select_all(listeners.map_err(|cause| Failure::io("catch signals", cause))?).boxed())
}

/// Catching a hangup that we were started to ignore would undo `nohup`.
fn is_under_nohup() -> bool {
    let hangup = 1 << (Signal::SIGHUP as i32 - 1);
    let status = Process::myself().and_then(|us| us.status());
    status.is_ok_and(|status| status.sigign & hangup != 0)
}

/// The first signal cancels the command, which then tidies up. A second Ctrl-C leaves it where it
/// stands. Clones are the same interrupt.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<State>);

#[derive(Default)]
struct State {
    is_listening: AtomicBool,
    signal: OnceLock<Signal>,
    /// Takes the signals instead, for as long as somebody receives from it.
    diversion: Mutex<Option<mpsc::UnboundedSender<Signal>>>,
    deadline: SetOnce<Instant>,
    first_signal: CancellationToken,
    second_ctrl_c: CancellationToken,
}

impl Interrupt {
    /// Until this is called, a signal ends the process at once. Call it before the first change.
    pub fn listen(&self) -> Result<(), Failure> {
        self.listen_for(&ENDING)
    }

    pub fn listen_for(&self, signals: &[Signal]) -> Result<(), Failure> {
        if self.0.is_listening.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let mut signals = catch(signals)?;
        let interrupt = self.clone();
        tokio::spawn(async move {
            while let Some(signal) = signals.next().await {
                interrupt.raise(signal);
            }
        });
        Ok(())
    }

    /// Sends the signals to the result until that is dropped, unless one has come already.
    pub fn divert(&self) -> Option<mpsc::UnboundedReceiver<Signal>> {
        let mut diversion = self.0.diversion.lock();
        let (sender, receiver) = mpsc::unbounded_channel();
        *diversion = Some(sender);
        self.0.signal.get().is_none().then_some(receiver)
    }

    /// Acts as if `signal` had just come.
    pub fn raise(&self, signal: Signal) {
        let diversion = self.0.diversion.lock();
        if diversion.as_ref().is_some_and(|diversion| diversion.send(signal).is_ok()) {
            return;
        }
        let is_repeated = self.0.signal.set(signal).is_err();
        // Only Ctrl-C counts twice: `timeout` and a closing terminal each repeat their signal.
        if is_repeated && signal == Signal::SIGINT {
            self.0.second_ctrl_c.cancel();
        }
        self.0.first_signal.cancel();
    }

    pub fn set_deadline(&self, deadline: Instant) {
        self.0.deadline.set(deadline).ok();
    }

    /// A token that the first signal cancels.
    pub fn token(&self) -> CancellationToken {
        self.0.first_signal.child_token()
    }

    /// Whether the command should have ended, by a signal or by its deadline.
    pub fn is_due(&self) -> bool {
        let is_late = self.0.deadline.get().is_some_and(|&deadline| deadline <= Instant::now());
        is_late || self.0.first_signal.is_cancelled()
    }

    /// `Done` unless a signal has come.
    pub fn exit(&self) -> Exit {
        self.0.signal.get().map_or(Exit::Done, |&signal| Exit::Signalled(signal as i32))
    }

    /// A failure that comes after a signal has that signal's exit.
    pub fn explain(&self, failure: Failure) -> Failure {
        Failure { exit: failure.exit.max(self.exit()), ..failure }
    }

    /// Waits until the command is not to be waited for any longer, and says why.
    pub async fn last_resort(&self) -> Failure {
        let overtime = async { sleep_until(*self.0.deadline.wait().await + OVERTIME).await };
        tokio::select! {
            () = self.0.second_ctrl_c.cancelled() => Failure::new(
                Exit::Signalled(Signal::SIGINT as i32),
                "interrupted twice, so nothing more was tidied up",
                "ls shows what is left",
            ),
            () = overtime => Failure::new(
                Exit::Incomplete,
                "past --deadline, and still blocked on a file or on the output",
                "check whether a mount hangs",
            ),
        }
    }
}
