//! `tuslock hold`

use std::ffi::OsString;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use clap::ArgGroup;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use nix::sys::signal::Signal;
use serde::Serialize;

use super::unhold;
use crate::cli::args::{self, Thresholds};
use crate::cli::audit::{Audit, HoldsAudit};
use crate::cli::child::Job;
use crate::cli::failure::{Exit, Failure};
use crate::cli::output::{Ui, count, json};
use crate::cli::stores::{self, Choice};
use crate::cli::{Context, interrupt, operator};
use crate::engine::{Denied, Hold, HoldOutcome, HoldRequest, StoredHold};
use crate::lock::{Mode, Refusal, Span, UploadId};
use crate::store::{DiskMechanism, LockStore};

const MAX_UPLOADS: usize = 256;
const PASSED_ON: [Signal; 6] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];
/// These would stop us, and with us the renewals, while the command ran on.
const SUSPENDING: [Signal; 2] = [Signal::SIGTSTP, Signal::SIGTTIN];

#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["ids", "resume"]))]
pub struct Args {
    /// The uploads to hold: all of them or none
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    /// What other operators may do meanwhile; servers are always refused [default: write]
    #[arg(long, ignore_case = true)]
    mode: Option<Mode>,

    /// How long to wait for all the locks
    #[arg(long, value_name = "T", default_value = "60s", value_parser = args::duration)]
    wait: Duration,

    /// Ask a server that holds a lock to let go
    #[arg(long)]
    preempt: bool,

    /// Why, for whoever finds the hold
    #[arg(long, value_name = "TEXT", value_parser = args::reason)]
    reason: Option<String>,

    /// On disk, take only this kind of lock [default: both]
    #[arg(long, ignore_case = true)]
    mechanism: Option<DiskMechanism>,

    /// Make a hold that outlives this process, and print its id
    #[arg(long, requires = "ttl", conflicts_with = "command")]
    detach: bool,

    /// How long a durable hold lasts, from now
    #[arg(long, value_name = "T", value_parser = args::positive_duration)]
    ttl: Option<Duration>,

    /// Extend a durable hold, change its mode, or run a command under it
    #[arg(long, value_name = "HOLD", conflicts_with = "reason")]
    resume: Option<String>,

    /// How long the locks would outlast a crash of tuslock
    #[arg(long, value_name = "T", default_value = "30s", value_parser = lease)]
    lease: Duration,

    /// The command to run. It finds the hold's id in TUSLOCK_HOLD
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn lease(text: &str) -> Result<Duration, String> {
    let lease = args::duration(text)?;
    (1..=3600)
        .contains(&lease.as_secs())
        .then_some(lease)
        .ok_or_else(|| "it must be from 1s to 1h".into())
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "hold")]
struct Record<'a> {
    store: &'a str,
    hold: &'a str,
    ids: &'a [UploadId],
    mode: Mode,
    expires_at: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    args.check()?;
    let mut choice = context.choice(Thresholds::default())?;
    choice.options.mechanism = args.mechanism.or(choice.options.mechanism);
    choice.options.timing.lease = args.lease;
    let store = choice.open().await?;

    let mut request = HoldRequest::new(operator::user(), operator::host());
    (request.mode, request.wait, request.preempt) = (args.mode, args.wait, args.preempt);
    request.reason = args.reason.clone();
    let stored = match &args.resume {
        Some(hold) => Some(unhold::find_whole(&*store, hold).await?),
        None => None,
    };
    let ids = match &stored {
        Some(stored) => stored.uploads.clone(),
        None => stores::resolve_ids(&*store, &args.ids).await?,
    };
    let signals = interrupt::catch(&[&PASSED_ON[..], &SUSPENDING, &[Signal::SIGCHLD]].concat())?;
    let audit = Audit::open(context, "hold", store.profile(), args.reason.as_deref())?;
    let mut holding = Holding {
        audit: HoldsAudit { audit, view: &*store, ids: &ids },
        ui: &context.ui,
        args: &args,
        choice: &choice,
        store: &store,
        request: &request,
        ids: &ids,
        signals,
    };
    match &stored {
        Some(stored) => holding.resume(stored).await,
        None => holding.take().await,
    }
}

impl Args {
    fn check(&self) -> Result<(), Failure> {
        let (has_command, has_ttl) = (!self.command.is_empty(), self.ttl.is_some());
        let (message, hint) = match self.resume {
            Some(_) if !has_command && !has_ttl && self.mode.is_none() => (
                "--resume has nothing to do",
                "add --ttl to extend the hold, --mode to change it, or -- CMD",
            ),
            None if !has_command && !self.detach => {
                ("there is nothing to hold the upload for", "add -- CMD, or --detach --ttl 2h")
            }
            None if has_ttl && !self.detach => {
                ("--ttl is for a durable hold", "add --detach, or leave --ttl out")
            }
            _ if self.ids.len() > MAX_UPLOADS => {
                ("a hold covers at most 256 uploads", "hold them in parts")
            }
            _ => return Ok(()),
        };
        Err(Failure::usage(message, hint))
    }
}

struct Holding<'a> {
    audit: HoldsAudit<'a>,
    ui: &'a Ui,
    args: &'a Args,
    choice: &'a Choice,
    store: &'a Arc<dyn LockStore>,
    request: &'a HoldRequest,
    ids: &'a [UploadId],
    signals: BoxStream<'static, Signal>,
}

impl Holding<'_> {
    async fn take(&mut self) -> Result<Exit, Failure> {
        let (request, store, ids) = (self.request, self.store, self.ids);
        let Some(ttl) = self.args.ttl else {
            let hold = self.logged(None, request.take(store, ids), |hold| Some(hold.id())).await?;
            return self.run_command(hold).await;
        };
        let hold =
            self.logged(None, request.take_durable(store, ids, ttl), |hold| Some(hold)).await?;
        if !self.ui.is_json() {
            self.ui.raw(&format!("{hold}\n"));
        }
        self.announce(&hold, request.mode.unwrap_or(Mode::Write), ttl);
        Ok(Exit::Done)
    }

    async fn resume(&mut self, stored: &StoredHold) -> Result<Exit, Failure> {
        let (request, store, owner) = (self.request, self.store, &stored.owner);
        if self.args.command.is_empty() && self.args.ttl.is_none() {
            self.logged(Some(&owner.hold), request.change_mode(&**store, stored), |()| None)
                .await?;
        } else {
            let hold = self
                .logged(Some(&owner.hold), request.resume(store, stored, self.args.ttl), |_| None)
                .await?;
            if !self.args.command.is_empty() {
                return self.run_command(hold).await;
            }
            hold.release().await?.map_err(|denied| self.denial(denied))?;
        }
        let left = owner
            .expires_at()
            .since(store.clock().earliest())
            .max(self.args.ttl.unwrap_or_default());
        self.announce(&owner.hold, request.mode.unwrap_or(owner.mode), left);
        Ok(Exit::Done)
    }

    fn announce(&self, hold: &str, mode: Mode, left: Duration) {
        let (profile, end) = (self.store.profile(), self.store.clock().earliest() + left);
        self.ui.json(&Record {
            store: &profile.address,
            hold,
            ids: self.ids,
            mode,
            expires_at: json::time(end),
        });
        let uploads = count(self.ids.len(), "upload");
        self.ui.note(&format!("Holding {uploads} in {mode} mode for {}, until {end}.", Span(left)));
        self.ui.note(&format!("To end it: {}", self.choice.command("unhold", Some(hold), &[])));
        if profile.holds_outlive_expiry {
            self.ui.warn(
                "on Azure an expired hold keeps the servers out until a sweep or unhold ends it",
            );
        }
    }

    /// [`Holding::granted`] between its audit lines. Once the locks are had they are used, even if
    /// the second line fails: the operator must learn the id of a hold that stands.
    async fn logged<T>(
        &mut self,
        resumed: Option<&str>,
        asked: impl Future<Output = HoldOutcome<T>>,
        new_id: fn(&T) -> Option<&str>,
    ) -> Result<T, Failure> {
        let action = if resumed.is_some() { "resume" } else { "hold" };
        self.audit.before(action, resumed).await?;
        let granted = self.granted(asked).await;
        let hold = resumed.or(granted.as_ref().ok().and_then(new_id));
        let logged = self.audit.after(action, hold, granted.as_ref().map(|_| "held")).await;
        self.warn_of(logged);
        granted
    }

    fn warn_of(&self, logged: Result<(), Failure>) {
        logged.unwrap_or_else(|failure| _ = self.ui.report(&Failure { hint: None, ..failure }));
    }

    /// Waits for the locks. A signal cancels the wait, which then gives back what it has taken.
    async fn granted<T>(
        &mut self,
        asked: impl Future<Output = HoldOutcome<T>>,
    ) -> Result<T, Failure> {
        let progress = self.ui.progress(None);
        progress.set_message(&format!(
            "waiting up to {} for {}",
            Span(self.args.wait),
            count(self.ids.len(), "lock")
        ));
        let (mut asked, mut received) = (pin!(asked), None);
        let outcome = loop {
            tokio::select! {
                outcome = &mut asked => break outcome?,
                Some(signal) = self.signals.next() => if PASSED_ON.contains(&signal) {
                    received = Some(signal);
                    self.request.cancel.cancel();
                },
            }
        };
        match (outcome, received) {
            (Err(_), Some(signal)) => Err(Failure {
                exit: Exit::Signalled(signal as i32),
                message: "interrupted; no lock was kept".into(),
                hint: None,
            }),
            (Err(denied), None) => Err(self.denial(denied)),
            (Ok(granted), received) => {
                // It came too late for the wait, so the command gets it.
                let rest = std::mem::replace(&mut self.signals, futures::stream::empty().boxed());
                self.signals = futures::stream::iter(received).chain(rest).boxed();
                Ok(granted)
            }
        }
    }

    fn denial(&self, Denied { id, refusal, .. }: Denied) -> Failure {
        let has_command = !self.args.command.is_empty();
        match refusal {
            Refusal::Held | Refusal::Busy => Failure::new(
                if has_command { Exit::NotInTime } else { Exit::StillHeld },
                format!("{id}: {refusal} after {}; nothing was changed", Span(self.args.wait)),
                format!(
                    "--preempt asks a server to let go; see who it is: {}",
                    self.choice.command("show", Some(id.as_str()), &[])
                ),
            ),
            Refusal::Attached => unhold::attached(),
            _ => Failure::new(
                if has_command { Exit::Lost } else { Exit::StillHeld },
                format!("{id}: {refusal}"),
                "take a new hold",
            ),
        }
    }

    async fn run_command(&mut self, hold: Hold) -> Result<Exit, Failure> {
        let ran = self.supervise(&hold).await;
        // Our own locks are given back whether or not that can be logged.
        let id = hold.id().to_owned();
        self.warn_of(self.audit.before("leave", Some(&id)).await);
        let released = hold.release().await;
        let outcome = if matches!(released, Ok(Ok(()))) { "released" } else { "not-released" };
        self.warn_of(self.audit.after("leave", Some(&id), ran.as_ref().map(|_| outcome)).await);
        let status = ran?;
        match released {
            Ok(Ok(())) => {}
            Ok(Err(Denied {
                id,
                refusal: refusal @ (Refusal::NotOurs | Refusal::Expired),
                ..
            })) => {
                return Err(lost(format!(
                    "{id}: {refusal} while the command ran; it ended with status {status}"
                )));
            }
            Ok(Err(denied)) => {
                self.ui.warn(&format!("{denied}, so the lock stays until its lease ends"))
            }
            Err(error) => self.ui.warn(&format!("{error}, so the lock stays until its lease ends")),
        }
        Ok(Exit::Command(status))
    }

    async fn supervise(&mut self, hold: &Hold) -> Result<i32, Failure> {
        let Some((program, args)) = self.args.command.split_first() else { return Ok(0) };
        if let Some((id, loss)) = hold.lost().now_or_never() {
            return Err(lost(format!("{id}: {loss}, so the command was not run")));
        }
        let mut job = Job::start(program, args, hold.id()).await.map_err(|cause| {
            let status = if cause.kind() == ErrorKind::NotFound { 127 } else { 126 };
            Failure::new(
                Exit::Command(status),
                format!("cannot run {}: {cause}", program.display()),
                "check the command after --",
            )
        })?;
        let (mut loss, mut stop_requests) = (pin!(hold.lost()), hold.stop_requests());
        loop {
            tokio::select! {
                biased;
                (id, loss) = &mut loss => {
                    job.terminate().await;
                    return Err(lost(format!("{id}: {loss}, so the command was ended")));
                }
                status = job.wait() => return status.map_err(|cause| Failure::io("wait for the command", cause)),
                Some(signal) = self.signals.next() => match signal {
                    Signal::SIGCHLD if job.wake() => self.ui.note_aside("A command under a hold cannot be suspended."),
                    signal if PASSED_ON.contains(&signal) => job.signal(signal),
                    _ => {}
                },
                Some(id) = stop_requests.next() => self.ui.note_aside(&format!("A client is asking for {id}. The hold stays.")),
            }
        }
    }
}

fn lost(message: String) -> Failure {
    Failure::new(
        Exit::Lost,
        message,
        "a server may have written the upload meanwhile: check it before you try again",
    )
}
