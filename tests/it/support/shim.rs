//! Kills or stops the binary at a chosen step, with a library that is preloaded into it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nix::sys::signal::Signal;

use super::{Ran, Running, Tuslock, eventually};

static SHIM: LazyLock<PathBuf> = LazyLock::new(|| {
    // Another test run may be using the library, so it is built elsewhere and then moved.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let built = folder.path().join("shim.so");
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--crate-type=cdylib", "-o"]).arg(&built);
    rustc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/shim.rs"));
    assert!(rustc.status().unwrap().success());
    let shim = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shim.so");
    std::fs::rename(built, &shim).unwrap();
    shim
});

/// The binary, stopped between a check and the change that the check allowed.
pub struct Paused(Running);

impl Tuslock {
    /// The same command, killed just before its `step`th change to a folder.
    pub fn crashing_at(self, step: u32) -> Self {
        self.env("LD_PRELOAD", &*SHIM).env("CRASH_AT", step.to_string())
    }

    /// Runs the command until it is about to remove or rename the entry `name`. A `*` at the start
    /// of `name` stands for any text.
    pub async fn pause_before(self, name: &str) -> Paused {
        self.pause("STOP_BEFORE", name).await
    }

    /// Runs the command until it is about to call `flock` on the file `name`.
    pub async fn pause_before_locking(self, name: &str) -> Paused {
        self.pause("STOP_BEFORE_LOCKING", name).await
    }

    async fn pause(self, variable: &str, name: &str) -> Paused {
        let running = self.env("LD_PRELOAD", &*SHIM).env(variable, name).start();
        let process = procfs::process::Process::new(running.pid().as_raw()).unwrap();
        let state = || process.stat().unwrap().state;
        eventually("the pause", async || matches!(state(), 'T' | 'Z')).await;
        assert!(state() == 'T', "it never touched {name}: {:#?}", running.finish().await);
        Paused(running)
    }
}

impl Paused {
    pub async fn resume(self) -> Ran {
        self.0.signal(Signal::SIGCONT);
        self.0.finish().await
    }

    pub async fn kill(self) {
        self.0.signal(Signal::SIGKILL);
        self.0.finish().await;
    }
}
