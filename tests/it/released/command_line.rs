//! Every command, alias, flag and value of a release is still taken.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::upgrades::upgraded;
use super::{assert_no_breaks, fixtures, read_toml};
use crate::support::tuslock;

#[derive(Deserialize)]
struct CommandLine {
    alone: Vec<String>,
    global: Vec<String>,
    commands: BTreeMap<String, Vec<String>>,
}

impl CommandLine {
    /// Arguments that run nothing: `--help` ends the program once what precedes it is parsed.
    fn spellings(&self) -> Vec<String> {
        let mut spellings = self.alone.clone();
        for args in &self.global {
            spellings.push(format!("{args} ls --help"));
        }
        for (command, own) in &self.commands {
            spellings.push(format!("{command} -h"));
            for args in own.iter().chain(&self.global) {
                spellings.push(format!("{} --help", upgraded(&format!("{command} {args}"))));
            }
        }
        spellings
    }
}

#[tokio::test]
async fn every_argument_is_still_taken() {
    let mut breaks = Vec::new();
    for fixture in fixtures("command-line.toml") {
        let command_line: CommandLine = read_toml(&fixture);
        for args in command_line.spellings() {
            let ran = tuslock(&args).run().await;
            if ran.code != Some(0) {
                let error = ran.stderr.lines().next().unwrap_or_default();
                breaks.push(format!("tuslock {args}: {error}"));
            }
        }
    }
    assert_no_breaks(&breaks);
}

/// The test above would pass whatever was removed if this did not hold.
#[tokio::test]
async fn help_does_not_hide_a_wrong_argument() {
    for args in ["no-such-command", "ls --no-such-flag", "ls --sort no-such-value"] {
        tuslock(args).args("--help").run().await.exits(2);
    }
}
