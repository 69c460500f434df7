//! The `tuslock` command.

mod cli;

use nix::sys::signal::{SigSet, Signal};

fn main() -> std::io::Result<()> {
    // Before any thread starts: a write to the terminal from the background must not stop a
    // process that has a mutex, or a lease to renew.
    SigSet::from(Signal::SIGTTOU).thread_block()?;
    let runtime = tokio::runtime::Runtime::new()?;
    // Returning would wait for threads that a dead mount may never give back.
    std::process::exit(runtime.block_on(cli::run()).code());
}
