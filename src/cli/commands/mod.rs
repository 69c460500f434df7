//! The subcommands. Each has a module that defines its arguments and calls the engine.

mod completions;
mod demo;
mod doctor;
mod hold;
mod ls;
mod prune;
mod release;
mod removals;
mod serve;
mod show;
mod simulate;
mod stores;
mod sweep;
mod unhold;
mod uploads;
mod watch;

use clap::Subcommand;

use super::context::Context;
use super::failure::{Exit, Failure};

#[derive(Subcommand)]
pub enum Command {
    /// List the locks and stop signals
    #[command(visible_alias = "list")]
    Ls(ls::Args),
    /// List and search uploads, with their progress and size
    ///
    /// Reads each upload's info file, and writes nothing. --summary shows what uses the space.
    Uploads(uploads::Args),
    /// Explain why an upload is stuck, and what to run next
    ///
    /// Reads the upload's locks, its info file and the size of its data, and looks for a process
    /// that has the data open. Writes nothing.
    Show(show::Args),
    /// Free a locked upload, so that its client can resume
    ///
    /// Writes the upload's stop signal, and waits until the current holder releases the lock.
    /// Removes the signal on a timeout or Ctrl-C. If a new holder takes the lock, that counts as
    /// success, and the new holder is left alone.
    Release(release::Args),
    /// Remove stale locks, stop signals and leftovers
    ///
    /// Removes only what is stale. A held lock is never stale, whatever the thresholds are. On a
    /// terminal, shows what it will remove and asks first.
    Sweep(sweep::Args),
    /// Delete abandoned, unfinished uploads
    ///
    /// This is the only command that deletes customers' data. It keeps uploads that are complete,
    /// locked or open in a process, and uploads that it does not fully understand. On a terminal,
    /// it shows what it would delete and asks first. Without a terminal, it needs --yes.
    Prune(prune::Args),
    /// Keep the servers away from uploads while you repair them
    ///
    /// With a command, exits with that command's status. Exits with 124 if the locks could not be
    /// taken in time, and with 125 if a lock was lost. Every process that the command starts is
    /// ended before the hold ends.
    Hold(hold::Args),
    /// End a durable hold
    Unhold(unhold::Args),
    /// Follow the locked uploads as they change
    ///
    /// On a terminal, lists the uploads, with stalled uploads first. You can press keys to filter
    /// the list, and to diagnose or release an upload. With a pipe or --json, prints each change of
    /// a lock.
    Watch(watch::Args),
    /// Serve metrics over HTTP, and sweep on a timer
    ///
    /// Answers GET /metrics and GET /healthz from the latest scans, so an HTTP request never
    /// reaches a store. /healthz returns 503 unless the last scan of every store succeeded.
    Serve(serve::Args),
    /// Test the locking of your servers, or tuslock's own
    ///
    /// With --server, tuslock acts as a client of running replicas, with scratch uploads of its own.
    ///
    /// Without it, simulated replicas compete in a temporary folder, or in a scratch area of the
    /// store given with --store. TUSLOCK_STORE and the config file's default are never used.
    /// `--store memory:` runs the S3 protocol against a simulated bucket, on virtual time. Exits
    /// with 5 if it finds a violation.
    Simulate(simulate::Args),
    /// Check whether a store is suitable for locking
    ///
    /// Writes to the store only with --probe. Exits with 5 if a check fails.
    Doctor(doctor::Args),

    /// List the stores on this host and in the config file
    ///
    /// tusd is found by its flags, in a container too. Any other server is found while it writes an
    /// upload. Run this as root to see every user's servers. A bucket is listed, but not contacted.
    Stores,
    /// See how the main commands work, on a temporary store
    Demo,
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    /// Returns the stores that were given as arguments, and not with `--store`.
    pub fn stores_as_arguments(&self) -> &[String] {
        match self {
            Self::Ls(args) => &args.stores,
            _ => &[],
        }
    }

    /// Whether `--ids` was given, so that the command prints only upload ids.
    pub fn is_ids_only(&self) -> bool {
        matches!(
            self,
            Self::Ls(ls::Args { ids: true, .. }) | Self::Uploads(uploads::Args { ids: true, .. })
        )
    }

    /// Runs the command, prints any failure, finishes the output, and returns the exit status.
    pub async fn execute(self, context: &Context) -> Exit {
        let ui = &context.ui;
        let exit = self.run(context).await.unwrap_or_else(|failure| ui.report(&failure));
        ui.finish().map_or_else(|failure| ui.report(&failure), |()| exit)
    }

    /// Calls the `run` function of the subcommand. Fails first if `--metrics-file` was given to a
    /// subcommand that writes no metrics.
    async fn run(self, context: &Context) -> Result<Exit, Failure> {
        context.interrupt.end_at_once_on_a_signal()?;
        let writes_metrics =
            matches!(self, Self::Ls(_) | Self::Uploads(_) | Self::Sweep(_) | Self::Prune(_));
        if context.globals.metrics_file.is_some() && !writes_metrics {
            return Err(Failure::usage(
                "only ls, uploads, sweep and prune write metrics",
                "leave out --metrics-file",
            ));
        }
        match self {
            Self::Ls(args) => ls::run(args, context).await,
            Self::Uploads(args) => uploads::run(args, context).await,
            Self::Show(args) => show::run(args, context).await,
            Self::Release(args) => release::run(args, context).await,
            Self::Sweep(args) => sweep::run(args, context).await,
            Self::Prune(args) => prune::run(args, context).await,
            Self::Hold(args) => hold::run(args, context).await,
            Self::Unhold(args) => unhold::run(args, context).await,
            Self::Watch(args) => watch::run(args, context).await,
            Self::Serve(args) => serve::run(args, context).await,
            Self::Simulate(args) => simulate::run(args, context).await,
            Self::Doctor(args) => doctor::run(args, context).await,
            Self::Stores => stores::run(context).await,
            Self::Demo => Box::pin(demo::run(context)).await,
            Self::Completions(args) => completions::run(&args, context),
        }
    }
}
