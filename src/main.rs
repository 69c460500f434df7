//! The `tuslock` command.

fn main() {
    // Exit at once and do not wait for other threads. A thread that uses a mount which no longer
    // responds may be blocked for ever.
    std::process::exit(tuslock::cli::main(tuslock::store::Registry::builtin()));
}
