//! `tuslock completions`

use clap_complete::Shell;

use crate::cli::completion;
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};

#[derive(clap::Args)]
pub struct Args {
    /// The shell to print the script for
    shell: Shell,
}

/// Runs `tuslock completions`: prints the completion script for the chosen shell.
pub fn run(args: &Args, context: &Context) -> Result<Exit, Failure> {
    let script =
        completion::script(args.shell).map_err(|it| Failure::io("write the script", it))?;
    context.ui.raw(&String::from_utf8_lossy(&script));
    Ok(Exit::Done)
}
