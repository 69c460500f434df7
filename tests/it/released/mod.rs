//! The compatibility promise: what a release took, printed and stored still works.
//!
//! Each release has a folder of fixtures in `tests/data/released`. Additions pass.

mod audit_log;
mod command_line;
mod config;
mod exit_codes;
mod fields;
mod holds;
mod records;
mod scene;
mod signals;
mod stored;

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/released");

/// The path of the fixture called `name` in each release.
fn fixtures(name: &str) -> Vec<PathBuf> {
    let releases = fs::read_dir(RELEASES).unwrap();
    releases.map(|release| release.unwrap().path().join(name)).collect()
}

fn read_toml<T: DeserializeOwned>(path: &Path) -> T {
    let text = fs::read_to_string(path).unwrap();
    toml::from_str(&text).unwrap()
}

/// Fails with all the breaks at once.
#[track_caller]
fn assert_no_breaks(breaks: &[String]) {
    assert!(breaks.is_empty(), "this breaks a release:\n{}", breaks.join("\n"));
}
