//! The command line. Each command gets its stores from `settings` and calls the engine. Then
//! `present` formats the result as text and JSON records, and `term` prints them.

mod args;
mod audit;
mod commands;
mod completion;
mod context;
mod each_store;
mod examples;
mod failure;
mod help;
mod ids;
mod in_time;
mod interrupt;
#[cfg(test)]
mod manuals;
mod metrics;
mod next_step;
mod present;
mod servers;
mod settings;
mod supervise;
mod term;
mod values;

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Arc;
use std::{panic, thread};

use clap::{CommandFactory, FromArgMatches, Parser};
use nix::sys::signal::{SigSet, Signal};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use self::args::Globals;
use self::commands::Command;
use self::context::Context;
use self::failure::Exit;
use self::interrupt::Interrupt;
use self::settings::StoreFlags;
use self::term::Streams;
use crate::store::Registry;
use crate::sys::hand_over_open_files;

/// The stack size of the command's thread. It equals the usual stack size of a main thread.
const COMMAND_STACK_BYTES: usize = 8 << 20;
const AFTER_HELP: &str =
    "Try `tuslock demo`. On a server, start with `tuslock stores` and `tuslock show`.";
const AFTER_LONG_HELP: &str = "\
Exit codes:
  0  done; also if there was nothing to do, or a server won a race for the lock
  1  the store failed or denied access; the result is incomplete
  2  wrong usage, or not a lock store
  3  still held: the wait timed out, or the holder is not the one you named
  4  refused: a safety limit applies, or there is no terminal to ask for confirmation
  5  doctor or simulate found a problem
  128 + N  interrupted by signal N, after cleaning up; watch and serve then exit 0";

/// Free stuck uploads on tus servers, and delete abandoned ones
#[derive(Parser)]
#[command(name = "tuslock", version, max_term_width = 100)]
#[command(after_help = AFTER_HELP, after_long_help = AFTER_LONG_HELP)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

impl Cli {
    /// Builds the full clap definition, including the help examples and the flags of each provider
    /// in `registry`. A provider is the code for one kind of store.
    fn definition(registry: &Registry) -> clap::Command {
        help::shorten(examples::add_to(StoreFlags::add_to(Self::command(), registry)))
    }

    /// Parses the command-line arguments, including the flags of the providers in `registry`.
    fn read(
        args: impl IntoIterator<Item: Into<OsString> + Clone>,
        registry: &Registry,
    ) -> Result<Self, clap::Error> {
        let matches = Self::definition(registry)
            .try_get_matches_from(args)
            .map_err(help::suggest_a_command)?;
        let mut cli = Self::from_arg_matches(&matches)?;
        cli.globals.store_flags = StoreFlags::read(&matches, registry);
        cli.globals.store_flags.stores.extend_from_slice(cli.command.stores_as_arguments());
        cli.globals.is_ids_only = cli.command.is_ids_only();
        Ok(cli)
    }
}

/// Parses the process's arguments, runs the command, and returns its exit code. The command can use
/// the stores of every provider in `registry`.
pub fn main(registry: Registry) -> i32 {
    // `tuslock hold` starts this executable a second time, as the supervisor process that runs the
    // operator's command.
    if supervise::is_supervisor() {
        return supervise::main().code();
    }
    completion::answer_the_shell(&registry);
    let cli = match Cli::read(std::env::args_os(), &registry) {
        Ok(cli) => cli,
        Err(usage) => {
            usage.print().ok();
            return usage.exit_code();
        }
    };
    explain_a_lack_of_threads();
    let exit = run(cli, registry).unwrap_or_else(|cause| {
        writeln!(io::stderr(), "error: cannot start: {cause}\nhint: check ulimit -n and -u").ok();
        Exit::Incomplete
    });
    exit.code()
}

/// Reports it as an error when the system refuses one more thread. tokio and the terminal libraries
/// panic then, and offer no way to get an error instead. The command still fails and cleans up.
fn explain_a_lack_of_threads() {
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match panic.payload_as_str() {
        Some(cause) if cause.contains("spawn") && cause.contains("thread") => {
            writeln!(
                io::stderr(),
                "error: {cause}\nhint: raise ulimit -u, or the container's limit on pids"
            )
            .ok();
        }
        _ => usual_hook(panic),
    }));
}

/// Runs the parsed command, restores the terminal, and returns how the command ended. Fails only if
/// the async runtime, a thread or the output streams cannot be set up.
fn run(cli: Cli, registry: Registry) -> io::Result<Exit> {
    // A background process that writes to the terminal can be stopped by SIGTTOU. That must not
    // happen while we hold a mutex in the store (other processes would have to wait), or while we
    // have a lock that expires unless we renew it. Block the signal before any thread starts, so
    // that every thread inherits the mask.
    SigSet::from(Signal::SIGTTOU).thread_block()?;
    let runtime = Runtime::new()?;
    let interrupt = Interrupt::default();
    let streams = Streams::open(io::stdout(), io::stderr(), interrupt.clone())?;
    if cli.globals.verbose > 0 {
        streams.log_requests();
    }
    let context = Arc::new(Context::new(cli.globals, registry, streams, interrupt));

    // The command may block, so it runs on its own thread. The main thread stays free to end the
    // process after a second Ctrl-C or a missed deadline.
    let (sender, ended) = oneshot::channel();
    let handle = runtime.handle().clone();
    let shared = context.clone();
    thread::Builder::new()
        .stack_size(COMMAND_STACK_BYTES)
        .spawn(move || sender.send(handle.block_on(cli.command.execute(&shared))))?;
    let (exit, has_ended) = runtime.block_on(async {
        tokio::select! {
            exit = ended => (exit.unwrap_or(Exit::Incomplete), true),
            failure = context.interrupt.last_resort() => (context.ui.report(&failure), false),
        }
    });
    context.ui.give_the_screen_back();
    context.ui.streams().deliver_messages();
    context.interrupt.receive_a_late_signal();
    // Closing a file can block if its mount hangs. So pass any files that are still open to a child
    // process, which then blocks instead of us.
    hand_over_open_files();
    if has_ended {
        runtime.shutdown_background();
    } else {
        // The command would panic at its next timer if its runtime were gone.
        std::mem::forget(runtime);
    }
    Ok(exit)
}
