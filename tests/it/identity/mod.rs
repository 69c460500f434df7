//! tuslock identifies a store's server, and claims only what follows from that.

mod buckets;
mod claims;
mod discovery;
mod folders;
mod host;
mod ids;
mod matrix;

use std::fs;

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::support::{Ran, Tuslock, tuslock};

/// Runs `args` on the store at `address`, with no other flag.
fn at(address: &str, args: &str) -> Tuslock {
    tuslock(&format!("-s {address} {args}"))
}

async fn run(address: &str, args: &str) -> Ran {
    at(address, args).run().await
}

/// Returns the record with which `doctor` starts.
async fn identity(doctor: Tuslock) -> Value {
    let ran = doctor.run().await;
    let first: Value = serde_json::from_str(ran.stdout.lines().next().unwrap()).unwrap();
    assert_eq!(first["type"], "identity", "{ran:#?}");
    first
}

/// Runs `command` with `--metrics-file`, and returns the sample of the gauge `name`.
async fn gauge(command: Tuslock, name: &str) -> Option<f64> {
    let file = NamedTempFile::new().unwrap().into_temp_path();
    command.args(&format!("--quiet --metrics-file {}", file.display())).run().await;
    let metrics = fs::read_to_string(&file).unwrap();
    let sample = metrics.lines().find(|line| line.starts_with(&format!("tuslock_{name}{{")))?;
    Some(sample.rsplit_once(' ').unwrap().1.parse().unwrap())
}
