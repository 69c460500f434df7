//! The `tuslock` command.

mod cli;

#[tokio::main]
async fn main() {
    let exit = cli::run().await;
    // Returning would wait for threads that a dead mount may never give back.
    std::process::exit(exit.code());
}
