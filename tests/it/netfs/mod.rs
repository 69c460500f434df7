//! Real NFS and SMB: a kernel's server and two clients in a guest, with the tus server on one and
//! tuslock on the other.

/// Runs each `async fn()` in a guest of its own, for each kind of mount.
macro_rules! on_mounts {
    ([$($mount:ident),+]: $($test:ident),+ $(,)?) => {
        on_mounts!(@each [$($mount),+] [$($test),+]);
    };
    (@each [$($mount:ident),+] $tests:tt) => { $(on_mounts!(@mount $mount $tests);)+ };
    (@mount $mount:ident [$($test:ident),+]) => { $(pastey::paste! {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs the rig: tests/run"]
        async fn [<$test _on_ $mount>]() {
            if $crate::support::guest::is_in_a_guest() {
                return $test().await;
            }
            let path = concat!(module_path!(), "::", stringify!([<$test _on_ $mount>]));
            let name = path.split_once("::").unwrap().1;
            let flavour = $crate::netfs::flavour(stringify!($mount));
            $crate::support::guest::run_tests(flavour, &[name, "--exact", "--ignored", "--nocapture"]);
        }
    })+ };
}

mod caches;
mod hang;
mod looking;
mod mounts;
mod prune;
mod races;
mod servers;
mod stand_in;

use std::fs;
use std::path::PathBuf;

use crate::support::{Running, Site, Tuslock, eventually, guest};

fn flavour(mount: &str) -> &'static str {
    match mount {
        "nfs3" => "nfs3",
        "nfs3_nolock" => "nfs3,nolock",
        "nfs40" => "nfs4.0",
        "nfs41" => "nfs4.1",
        "nfs41_nocto" => "nfs4.1,nocto,soft",
        "smb3" => "smb3",
        // As doctor advises. With leases, contention can hold a client up for longer than a test's locks last.
        "smb3_nolease" => "smb3,nolease",
        "smb3_nobrl" => "smb3,actimeo=30,nobrl",
        _ => panic!("there is no mount {mount}"),
    }
}

/// Starts a command that stands still for 3 s if it opens `lease.json`. The closure says whether
/// it has opened that file.
fn with_a_pause_after_opening_the_lease(
    site: &Site,
    command: Tuslock,
) -> (Running, impl Fn() -> bool + use<>) {
    let trace: PathBuf = site.scratch("trace");
    fs::write(&trace, "").unwrap();
    let pause = "-P lease.json -e trace=openat -e inject=openat:delay_exit=3s:when=1";
    let running = command.under(&format!("strace -f -qq -o {} {pause}", trace.display())).start();
    (running, move || fs::read_to_string(&trace).unwrap().contains("lease.json"))
}

/// Starts a command, and returns once it has opened `lease.json`. It then stands still for 3 s.
async fn paused_with_the_lease_open(site: &Site, command: Tuslock) -> Running {
    let (running, has_opened) = with_a_pause_after_opening_the_lease(site, command);
    eventually("the open", async || has_opened()).await;
    running
}

fn run_the_conformance_suite(mount: &str, but_for: &[&str]) {
    // The first is in memory, and the others' locks are judged on one host only.
    let not_shared = ["custom", "tuspy", "tusdotnet"];
    let mut args = vec!["conformance::", "--test-threads", "3"];
    args.extend(not_shared.iter().chain(but_for).flat_map(|test| ["--skip", test]));
    guest::run_tests(flavour(mount), &args);
}

#[test]
#[ignore = "needs the rig: tests/run"]
fn the_conformance_suite_passes_on_nfs3() {
    run_the_conformance_suite("nfs3", &[]);
}

#[test]
#[ignore = "needs the rig: tests/run"]
fn the_conformance_suite_passes_on_nfs41() {
    run_the_conformance_suite("nfs41", &[]);
}

#[test]
#[ignore = "needs the rig: tests/run"]
fn the_conformance_suite_passes_on_smb3_nolease() {
    // These replace a lock file that is open, which no SMB client can do.
    let impossible = ["nor_release_on_fcntl", "nor_release_on_disk", "its_loss_on_fcntl"];
    run_the_conformance_suite("smb3_nolease", &impossible);
}
