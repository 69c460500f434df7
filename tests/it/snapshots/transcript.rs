//! Runs commands, and compares what they did with a snapshot.

use std::path::Path;

use super::masks::mask;
use crate::support::{Ran, Site, Tuslock};

#[derive(Default)]
pub struct Transcript(String);

impl Transcript {
    /// Says what the runs that follow are about.
    pub fn note(&mut self, text: &str) {
        self.0 += &format!("# {text}\n\n");
    }

    pub async fn run(&mut self, command: Tuslock) -> Ran {
        let command = as_ops(command);
        let line = command_line(&command);
        let ran = command.run().await;
        self.add(&line, &ran);
        ran
    }

    pub async fn text(&mut self, site: &Site, args: &str) -> Ran {
        self.run(site.tuslock(args)).await
    }

    pub async fn json(&mut self, site: &Site, args: &str) -> Ran {
        self.run(site.tuslock("--json").args(args)).await
    }

    /// In text and then in JSON, for a command that leaves the store as it was.
    pub async fn both(&mut self, site: &Site, args: &str) {
        self.text(site, args).await;
        self.json(site, args).await;
    }

    pub fn add(&mut self, command_line: &str, ran: &Ran) {
        let status = ran.code.map_or("killed".into(), |code| code.to_string());
        self.0 += &format!("$ {}\n", mask(command_line));
        self.0 += &format!("status: {status}\n");
        self.section("stdout", &ran.stdout);
        self.section("stderr", &ran.stderr);
        self.0 += "\n";
    }

    /// Adds a file that a command wrote.
    pub fn file(&mut self, path: &Path) {
        let content = std::fs::read_to_string(path).unwrap();
        self.section(&path.file_name().unwrap().to_string_lossy(), &content);
        self.0 += "\n";
    }

    fn section(&mut self, label: &str, content: &str) {
        self.0 += &format!("--- {label}\n{}", mask(content));
        if !content.is_empty() && !content.ends_with('\n') {
            self.0 += "<no final newline>\n";
        }
    }

    /// Compares all of it with `expected/NAME.snap`.
    pub fn check(self, name: &str) {
        let mut settings = insta::Settings::clone_current();
        settings.set_snapshot_path("expected");
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        // Insta trims the end, which would hide a blank line there.
        let text = self.0 + "(end)";
        settings.bind(|| insta::assert_snapshot!(name, text));
    }
}

/// The command as a user called `ops` runs it, whoever runs the tests and in whatever shell.
pub fn as_ops(mut command: Tuslock) -> Tuslock {
    command.0.env_remove("CLICOLOR_FORCE").env_remove("TUSLOCK_SESSION");
    command.env("SUDO_USER", "ops")
}

pub fn command_line(command: &Tuslock) -> String {
    let args = command.0.as_std().get_args().map(|arg| arg.to_str().unwrap());
    shlex::try_join(["tuslock"].into_iter().chain(args)).unwrap()
}
