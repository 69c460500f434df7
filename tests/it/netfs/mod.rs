//! Real NFS and SMB: a kernel's server and two clients in a guest, with the tus server on one and
//! tuslock on the other.

/// Makes a test of each `async fn()` for each kind of mount. If you run such a test by its name, it
/// starts a guest of its own. A whole run shares the guests instead: see [`guests`].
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
            let flavour = $crate::netfs::guests::$mount::FLAVOUR;
            $crate::support::guest::run_tests(flavour, &[vec![name, "--exact", "--ignored", "--nocapture"]]);
        }
    })+ };
}

mod caches;
mod guests;
mod hang;
mod looking;
mod mounts;
mod prune;
mod races;
mod servers;
mod stand_in;

use std::fs;
use std::path::PathBuf;

use crate::support::{Running, Site, Tuslock, eventually};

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
