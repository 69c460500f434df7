//! Every field that a release printed under `--json` is still there, with its type.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use nix::sys::signal::Signal;

use super::fields::Fields;
use super::scene::Scene;
use super::upgrades::upgraded;
use super::{RELEASES, assert_no_breaks, fixtures, read_toml};

const FIXTURE: &str = "records.toml";
const HEADER: &str = "\
# The fields that these arguments printed with --json, each in a new scene.
# Recorded with TUSLOCK_RECORD: see docs/development.md.
";

type FieldsByArgs = BTreeMap<String, Fields>;

#[tokio::test]
async fn every_field_keeps_its_name_and_type() {
    if let Ok(release) = env::var("TUSLOCK_RECORD") {
        record(&Path::new(RELEASES).join(release).join(FIXTURE)).await;
    }
    let mut breaks = Vec::new();
    for fixture in fixtures(FIXTURE) {
        for (args, released) in read_toml::<FieldsByArgs>(&fixture) {
            // The demo only runs other commands, and each of those has its own entry.
            if args == "demo" {
                continue;
            }
            let printed = printed_fields(&args).await;
            for what in printed.breaks_since(&released) {
                breaks.push(format!("tuslock --json {args}: {what}"));
            }
        }
    }
    assert_no_breaks(&breaks);
}

/// Keeps the fixture's arguments, and replaces their fields with what is printed now.
async fn record(fixture: &Path) {
    let mut fields_by_args: FieldsByArgs = read_toml(fixture);
    for (args, fields) in &mut fields_by_args {
        *fields = printed_fields(args).await;
    }
    let tables = toml::to_string(&fields_by_args).unwrap();
    fs::write(fixture, format!("{HEADER}\n{tables}")).unwrap();
}

async fn printed_fields(args: &str) -> Fields {
    let scene = Scene::new().await;
    let mut running = scene.tuslock("--json").args(upgraded(args)).start();
    let mut stdout = String::new();
    // Only a signal ends these two commands. A watch prints its whole first poll before it stops.
    if args.starts_with("watch") || args.starts_with("serve") {
        stdout += &running.read_line().await;
        stdout += "\n";
        running.signal(Signal::SIGINT);
    }
    stdout += &running.finish().await.stdout;
    Fields::of_lines(&stdout, "type")
}
