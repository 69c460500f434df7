//! The `tuslock` command.

fn main() {
    // Returning would wait for threads that a dead mount may never give back.
    std::process::exit(tuslock::cli::main(tuslock::store::Registry::builtin()));
}
