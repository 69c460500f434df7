//! The arguments of `tuslock hold`. A hold is a set of locks that an operator takes to keep servers
//! away from uploads.

use std::ffi::OsString;
use std::time::Duration;

use clap::ArgGroup;

use crate::cli::args;
use crate::cli::context::{Context, host_name, operator_name};
use crate::cli::failure::Failure;
use crate::engine;
use crate::engine::hold::{Consent, HoldRequest};
use crate::lock::Mode;
use crate::store::Taker;

/// The environment variable that passes a token to the command that runs under the hold. The token
/// identifies the tuslock process that started the command. If the command itself runs
/// `tuslock hold --resume`, that second tuslock uses the token to prove that it runs under the
/// hold.
pub const SESSION_VARIABLE: &str = "TUSLOCK_SESSION";

#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").args(["ids", "resume"]))]
pub struct Args {
    /// The uploads to hold; if any of them cannot be held, none is held
    ///
    /// If an id starts with a dash, write `hold [OPTIONS] -- ID... -- CMD`.
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,

    /// What other operators may do during the hold; servers are always refused [default: write]
    #[arg(long, ignore_case = true)]
    pub mode: Option<Mode>,

    /// How long to wait for all the locks
    #[arg(long, value_name = "T", default_value = "60s", value_parser = args::duration)]
    pub wait: Duration,

    /// If a server holds a lock, ask the server to release it
    #[arg(long)]
    pub preempt: bool,

    /// Let --preempt interrupt an upload that is receiving bytes, is complete or is being
    /// downloaded
    #[arg(short, long)]
    pub yes: bool,

    /// Hold the uploads even on a store without conditional writes. If a server takes a lock at the
    /// same moment, the hold could overwrite that lock
    #[arg(long)]
    pub best_effort: bool,

    /// The reason, shown to anyone who finds the hold
    #[arg(long, value_name = "TEXT", value_parser = args::reason)]
    pub reason: Option<String>,

    /// Make a durable hold, which stays after tuslock exits, and print the hold's id
    #[arg(long, requires = "ttl")]
    pub detach: bool,

    /// How long a durable hold lasts, from now
    #[arg(long, value_name = "T", value_parser = args::positive_duration)]
    pub ttl: Option<Duration>,

    /// Use this durable hold: extend it, change its mode, or run a command during the hold
    #[arg(long, value_name = "HOLD", conflicts_with = "reason")]
    pub resume: Option<String>,

    /// How long the locks would stay if tuslock crashed; Azure allows 15s to 60s
    #[arg(long, value_name = "T", default_value = "30s", value_parser = lease)]
    pub lease: Duration,

    /// The command to run. It finds the hold's id in TUSLOCK_HOLD
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

/// Parses `--lease`, the time for which a lock stays valid without a renewal. Fails if the lease is
/// so short that we could not renew it in time, or so long that a crash would block the uploads for
/// hours.
fn lease(text: &str) -> Result<Duration, String> {
    let lease = args::duration(text)?;
    engine::hold::check_lease(lease).map_err(|error| error.to_string())?;
    Ok(lease)
}

impl Args {
    /// Moves the ids that were given after `--` out of the command. An id that starts with a dash
    /// must be given there, and a second `--` then starts the command.
    pub fn take_ids_with_a_dash(&mut self) {
        let end = self.command.iter().position(|word| word == "--").unwrap_or(self.command.len());
        let has_a_dash = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
        if self.ids.is_empty()
            && self.resume.is_none()
            && self.command[..end].iter().any(has_a_dash)
            && (self.detach || end < self.command.len())
        {
            let command = self.command.split_off(end).into_iter().skip(1).collect();
            let ids = std::mem::replace(&mut self.command, command);
            self.ids = ids.iter().map(|id| id.to_string_lossy().into()).collect();
        }
    }

    /// Builds the engine's request for a hold from the arguments and the operator's identity.
    pub fn request(&self, context: &Context) -> HoldRequest {
        HoldRequest {
            user: operator_name(),
            host: host_name(),
            reason: self.reason.clone(),
            mode: self.mode,
            wait: self.wait,
            preempt: self.preempt,
            consent: if self.yes { Consent::ForAll } else { Consent::Withheld },
            best_effort: self.best_effort,
            cancel: context.interrupt.token(),
            runs_under: std::env::var(SESSION_VARIABLE).ok(),
            taker: Taker::Hold,
        }
    }

    /// Rejects the invalid combinations of arguments that clap does not catch.
    pub fn check(&self) -> Result<(), Failure> {
        let has_command = !self.command.is_empty();
        let has_ttl = self.ttl.is_some();
        let is_new = self.resume.is_none();
        if is_new && self.ids.is_empty() {
            return Err(Failure::usage("no upload was named", "give its ID, or --resume HOLD"));
        }
        if self.detach && has_command {
            let hint = "leave out --detach and --ttl, or the command";
            return Err(Failure::usage("--detach cannot be used with a command", hint));
        }
        if !is_new && !has_command && !has_ttl && self.mode.is_none() {
            let hint = "add --ttl to extend the hold, --mode to change it, or -- CMD";
            return Err(Failure::usage("--resume has nothing to do", hint));
        }
        if is_new && !has_command && !self.detach {
            let hint = "add -- CMD, or --detach --ttl 2h";
            return Err(Failure::usage("there is nothing to hold the upload for", hint));
        }
        if is_new && has_ttl && !self.detach {
            let hint = "add --detach, or leave --ttl out";
            return Err(Failure::usage("--ttl is for a durable hold", hint));
        }
        Ok(engine::hold::check_upload_count(self.ids.len())?)
    }
}
