//! A shell in a tmux server of the test's own.

use std::process::Command;

use super::{Site, eventually};

pub struct Terminal<'a>(&'a Site);

impl<'a> Terminal<'a> {
    pub fn open(site: &'a Site, columns: usize) -> Self {
        let (terminal, binary) = (Self(site), std::path::Path::new(env!("CARGO_BIN_EXE_tuslock")));
        let shell = format!(
            "TUSLOCK_STORE={} PATH={}:$PATH PS1='$ ' bash --norc",
            site.address,
            binary.parent().unwrap().display()
        );
        terminal.tmux(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            &columns.to_string(),
            "-y",
            "60",
            &shell,
        ]);
        terminal
    }

    pub fn tmux(&self, args: &[&str]) -> String {
        let output = Command::new("tmux")
            .arg("-uS")
            .arg(self.0.scratch("tmux"))
            .args(args)
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    /// Types `keys`, and returns the screen once it shows `expected`. Wrapped lines are joined.
    pub async fn press(&self, keys: &[&str], expected: &str) -> String {
        self.tmux(&[&["send-keys"], keys].concat());
        self.wait_for(expected).await
    }

    pub fn resize(&self, columns: usize, rows: usize) {
        self.tmux(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]);
    }

    pub async fn wait_for(&self, expected: &str) -> String {
        let mut screen = String::new();
        eventually(expected, async || {
            screen = self.tmux(&["capture-pane", "-p", "-J"]);
            screen.contains(expected)
        })
        .await;
        screen
    }
}

impl Drop for Terminal<'_> {
    #[expect(clippy::print_stderr, reason = "the screen of a test that failed")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.tmux(&["capture-pane", "-p", "-J"]).trim_end());
        }
        self.tmux(&["kill-server"]);
    }
}
