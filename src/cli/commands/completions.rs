//! `tuslock completions`

use clap_complete::Shell;

use crate::cli::Cli;
use crate::cli::context::Context;
use crate::cli::failure::Exit;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to print the script for
    shell: Shell,
}

/// Runs `tuslock completions`: prints the completion script for the chosen shell.
pub fn run(args: &Args, context: &Context) -> Exit {
    let mut script = Vec::new();
    let mut definition = Cli::definition(&context.registry);
    clap_complete::generate(args.shell, &mut definition, "tuslock", &mut script);
    context.ui.raw(&String::from_utf8_lossy(&script));
    Exit::Done
}
