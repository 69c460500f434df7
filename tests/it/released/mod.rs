//! The compatibility promise: what a release took, printed and stored still works.
//!
//! Each release has a folder of fixtures in `tests/data/released`. Additions pass. A change that
//! breaks a situation on purpose names its upgrade step in `upgrades.toml` there.

/// Makes a test of each function for the stored files of every release.
macro_rules! on_each_release {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn of_8367156() {
                super::$test(&crate::released::release::RELEASE_8367156).await;
            }

            #[tokio::test]
            async fn of_b0f6e75() {
                super::$test(&crate::released::release::RELEASE_B0F6E75).await;
            }
        }
    )+};
}

mod audit_log;
mod command_line;
mod config;
mod exit_codes;
mod fields;
mod holds;
mod records;
mod release;
mod scene;
mod signals;
mod stored;
mod tombstone;
mod tusdotnet_hold;
mod upgrades;

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/released");

/// The path of the fixture called `name` in each release.
fn fixtures(name: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_dir()).map(|release| release.join(name)).collect()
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
