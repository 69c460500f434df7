//! One guest for each kind of mount, which runs all the tests of that mount. Starting a guest takes
//! longer than most tests do.

use std::process::Command;

use crate::support::guest;

/// These tests count what the whole guest does, so each runs alone and before the others.
const FIRST: [&str; 2] = ["a_look_takes_no_delegation", "round_trips_stay_few"];

/// These tests have a stand-in server, so each runs alone on SMB. A process that another test starts
/// shares the stand-in's open files for a moment, and SMB then refuses to replace the lease.
const ALONE_ON_SMB: [&str; 5] = [
    "a_reader_on_our_client",
    "a_release_just_after_our_look",
    "holds_and_releases_need_no_open_lease",
    "no_cache_decides_anything",
    "no_look_breaks_a_renewal",
];

/// These tests disturb the whole guest, so each runs alone and after the others, in this order.
const LAST: [&str; 5] = [
    "a_lease_that_is_renewed_under_our_read",
    "a_sweep_removes_no_live_lease",
    "a_full_disk",
    "the_line_that_doctor_gives",
    "every_command_ends_when_the_mount_hangs",
];

macro_rules! mounts {
    ($($mount:ident: $flavour:literal,)+) => { $(
        pub mod $mount {
            pub const FLAVOUR: &str = $flavour;

            #[test]
            #[ignore = "needs the rig: tests/run"]
            fn every_test_passes() {
                super::run_the_tests_of(stringify!($mount), FLAVOUR);
            }
        }
    )+ };
}

mounts! {
    nfs3: "nfs3",
    nfs3_nolock: "nfs3,nolock",
    nfs40: "nfs4.0",
    nfs41: "nfs4.1",
    nfs41_nocto: "nfs4.1,nocto,soft",
    smb3: "smb3",
    // As doctor advises. With SMB leases, contention can delay a client for longer than a test's locks last.
    smb3_nolease: "smb3,nolease",
    smb3_nobrl: "smb3,actimeo=30,nobrl",
}

fn run_the_tests_of(mount: &str, flavour: &str) {
    let names = tests_of(mount);
    let names = || names.iter().map(String::as_str);
    let first = [&FIRST[..], if mount.starts_with("smb") { &ALONE_ON_SMB } else { &[] }].concat();
    let is_alone = |name: &str| first.iter().chain(&LAST).any(|it| name.contains(it));
    let alone = |test: &str| names().filter(|name| name.contains(test)).collect::<Vec<_>>();
    let together = names().filter(|name| !is_alone(name)).collect();
    let mut runs: Vec<_> =
        first.iter().copied().map(alone).chain([together]).chain(LAST.map(alone)).collect();
    runs.retain(|run| !run.is_empty());
    for run in &mut runs {
        run.extend(["--exact", "--ignored", "--nocapture", "--test-threads", "3"]);
    }
    guest::run_tests(flavour, &runs);
}

/// The names of the tests on `mount`, without those that this run was told to skip.
fn tests_of(mount: &str) -> Vec<String> {
    let our_args: Vec<_> = std::env::args().collect();
    let skips = our_args.windows(2).filter(|pair| pair[0] == "--skip").flatten();
    let mut list = Command::new(std::env::current_exe().unwrap());
    let listed = list.args(["--list", "netfs::"]).args(skips).output().unwrap().stdout;
    let listed = String::from_utf8(listed).unwrap();
    let names = listed.lines().filter_map(|line| line.strip_suffix(": test"));
    let is_on_the_mount =
        |name: &&str| name.ends_with(&format!("_on_{mount}")) && !name.contains("guests::");
    names.filter(is_on_the_mount).map(Into::into).collect()
}

fn run_the_conformance_suite(flavour: &str, but_for: &[&str]) {
    // The locks of these providers are meant for one host only.
    let not_shared = ["custom", "tuspy", "tusdotnet"];
    let mut args = vec!["conformance::", "--test-threads", "3"];
    args.extend(not_shared.iter().chain(but_for).flat_map(|test| ["--skip", test]));
    guest::run_tests(flavour, &[args]);
}

#[test]
#[ignore = "needs the rig: tests/run"]
fn the_conformance_suite_passes_on_nfs3() {
    run_the_conformance_suite(nfs3::FLAVOUR, &[]);
}

#[test]
#[ignore = "needs the rig: tests/run"]
fn the_conformance_suite_passes_on_nfs41() {
    run_the_conformance_suite(nfs41::FLAVOUR, &[]);
}

#[test]
#[ignore = "needs the rig: tests/run"]
fn the_conformance_suite_passes_on_smb3_nolease() {
    // These replace a lock file that is open, which no SMB client can do.
    let impossible = ["nor_release_on_fcntl", "nor_release_on_disk", "its_loss_on_fcntl"];
    run_the_conformance_suite(smb3_nolease::FLAVOUR, &impossible);
}
