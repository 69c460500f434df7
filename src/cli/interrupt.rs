//! Ctrl-C, SIGTERM and SIGHUP, for the commands that must tidy up before they end.

use std::sync::{Arc, OnceLock};

use futures::stream::{self, BoxStream, StreamExt};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::failure::{Exit, Failure};
use crate::engine::CancellationToken;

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
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (Signal::SIGHUP as i32 - 1) != 0)
}

/// The first signal cancels the token. A second Ctrl-C ends the process where it stands.
pub struct Interrupt {
    pub token: CancellationToken,
    received: Arc<OnceLock<Signal>>,
}

impl Interrupt {
    pub fn listen() -> Result<Self, Failure> {
        let mut signals = catch(&ENDING)?;
        let (token, received) = (CancellationToken::new(), Arc::new(OnceLock::new()));
        let interrupt = Self { token: token.clone(), received: received.clone() };
        tokio::spawn(async move {
            // `timeout` and a closing terminal each send their signal twice.
            while let Some(signal) = signals.next().await {
                if received.set(signal).is_err() && signal == Signal::SIGINT {
                    std::process::exit(Exit::Signalled(signal as i32).code());
                }
                token.cancel();
            }
        });
        Ok(interrupt)
    }

    /// `Done` unless a signal has come.
    pub fn exit(&self) -> Exit {
        self.received.get().map_or(Exit::Done, |&signal| Exit::Signalled(signal as i32))
    }
}
