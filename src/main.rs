//! The `tuslock` command.

#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // Exit at once and do not wait for other threads. If a mount no longer responds, a thread that
    // uses it may be blocked for ever.
    std::process::exit(tuslock::cli::main(tuslock::store::Registry::builtin()));
}
