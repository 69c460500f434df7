//! The `tuslock` command.

fn main() {
    // Exit at once and do not wait for other threads. If a mount no longer responds, a thread that
    // uses it may be blocked for ever.
    std::process::exit(tuslock::cli::main(tuslock::store::Registry::builtin()));
}
