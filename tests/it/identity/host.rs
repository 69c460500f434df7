//! What tuslock finds out about the host by itself: where the servers run, and as which user.

use std::fs::{self, File};
use std::process::Stdio;

use tokio::process::Command;

use super::{at, gauge, identity, run};
use crate::hold::Holder;
use crate::support::client::Patch;
use crate::support::peer::{IN_A_CONTAINER, Launch, Peer};
use crate::support::{Backend, Planted, Site, eventually, id, millis, secs};

const SOON_GIVING_UP: &str = "-acquire-lock-timeout 1s";

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_the_crash_of_a_tusd_peer_is_swept_and_pages_nobody() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let patch = Patch::begin(&peer, &site).await;
    peer.kill().await;
    site.backdate("locks", secs(4000));
    let _restarted = Peer::start(&site).await;

    let from_a_sidecar = || at(&site.address, "sweep --json").under(IN_A_CONTAINER);
    assert_eq!(from_a_sidecar().run().await.record("summary")["removed"], 0);
    assert_eq!(gauge(at(&site.address, "ls"), "stalled_uploads").await, Some(0.0));
    run(&site.address, "sweep").await.exits(0).on_stdout("Removed 1");
    assert!(!site.has(&format!("{}.lock", patch.id)).await);
}

/// The new tusd has the pid of the one that crashed. Here tuslock needs seconds to list the
/// processes, as on a busy host, and that must not make the new tusd look older than the lock.
#[tokio::test]
#[ignore = "needs root, strace and a tus server: tests/run"]
async fn as_root_under_strace_a_slow_look_sees_that_a_tusd_peer_has_restarted() {
    let site = Site::new(Backend::Tusd).await;
    let launch = Launch { under: IN_A_CONTAINER, ..Launch::default() };
    let peer = launch.tusd(&site).await;
    let patch = Patch::begin(&peer, &site).await;
    peer.kill().await;
    tokio::time::sleep(millis(200)).await;
    let _restarted = launch.tusd(&site).await;

    let slowly = "strace -f -qq -o /dev/null -P /proc -e inject=getdents64:delay_exit=1s";
    let shown = site.tuslock(&format!("show {} --json", patch.id)).under(slowly).run().await;
    assert_eq!(shown.exits(0).record("diagnosis")["verdict"], "orphaned");
}

/// Holds a new upload with no flag, and checks that the server is kept out until the hold ends.
async fn assert_a_plain_hold_works(peer: &Peer, site: &Site) {
    let id = peer.create().await;
    let holder = Holder::run(at(&site.address, &format!("hold {id} -- sh -c 'id -u; cat'"))).await;
    assert_eq!(holder.hold, "0", "the command runs as the operator");
    assert_eq!(site.diagnosis(id.as_str()).await["verdict"], "operator-hold");
    site.run(&format!("unhold {id}")).await.fails(2, "ends with its command");
    assert!(!peer.begin_writing(&id).await.is_writing(site).await);
    holder.end().await.exits(0);
    assert_eq!(peer.resume(&id).await, 0);
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_hold_keeps_out_a_tusd_peer_of_another_user() {
    let site = Site::new(Backend::Tusd).await;
    site.open_to_all();
    let launch = Launch { flags: SOON_GIVING_UP, ..Launch::default() };
    assert_a_plain_hold_works(&launch.tusd_as(&site, 4242).await, &site).await;
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_hold_keeps_out_a_tusd_peer_in_a_container() {
    let site = Site::new(Backend::Tusd).await;
    let launch = Launch { flags: SOON_GIVING_UP, ..Launch::default() };
    assert_a_plain_hold_works(&launch.tusd_in_an_image(&site).await, &site).await;
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_doctor_starts_with_what_it_knows_of_a_tusd_peer() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    peer.create().await;
    let folder = site.path("locks").display().to_string();
    let found = identity(at(&folder, "doctor --json")).await;
    let facts = ["server", "version", "locking"].map(|fact| found[fact].clone());
    assert_eq!(facts, ["tusd", "2.9.1", "pid-files"]);
    assert!(found["hosts"].is_string(), "{found}");

    let apart = identity(at(&site.address, "doctor --json").under(IN_A_CONTAINER)).await;
    assert!(apart["hosts"].is_null() && apart["version"].is_null(), "{apart}");
    let abilities = run(&folder, "doctor --json").await.records("ability");
    assert!(abilities.len() > 5 && abilities.iter().all(|it| it["works"] == true), "{abilities:?}");
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_a_sidecar_does_not_call_an_upload_of_tusdotnet_unlocked() {
    let site = Site::new(Backend::Tusdotnet).await;
    let id = Planted::abandoned(id(1).as_str()).plant(&site).await;
    let writer = File::options().append(true).open(site.data_path(&id)).unwrap();
    writer.lock().unwrap();
    let shown = at(&site.address, &format!("show {id} --json")).under(IN_A_CONTAINER).run().await;
    assert_ne!(shown.exits(0).record("diagnosis")["verdict"], "not-locked");
}

/// Plants a marker of tusdotnet that no process uses. Only `/proc/locks` shows that it is stale.
async fn site_with_a_dead_marker() -> Site {
    let site = Site::new(Backend::Tusdotnet).await;
    site.plant_dead_lock(&id(1)).await;
    site.backdate(site.lock_name(&id(1)), secs(9000));
    site
}

#[tokio::test]
#[ignore = "needs Python: tests/run"]
async fn a_file_lease_that_is_being_broken_does_not_spoil_the_table_of_kernel_locks() {
    const TAKE_A_LEASE: &str = "import fcntl, os, signal, sys; \
        signal.signal(signal.SIGIO, signal.SIG_IGN); \
        fcntl.fcntl(os.open(sys.argv[1], os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK); \
        os.system(f': >> {sys.argv[1]} &'); input()";
    let site = site_with_a_dead_marker().await;
    fs::write(site.scratch("other"), "").unwrap();
    let mut python = Command::new("python3");
    python.args(["-c", TAKE_A_LEASE]).arg(site.scratch("other"));
    let _python = python.stdin(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let has_no_device = async || fs::read_to_string("/proc/locks").unwrap().contains("<none>");
    eventually("the line without a device", has_no_device).await;

    assert_eq!(site.states("--same-host").await, ["stale"]);
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_a_proc_without_the_table_of_kernel_locks_is_named() {
    let site = site_with_a_dead_marker().await;
    let only_pids =
        "unshare --mount sh -c 'mount -t proc -o subset=pid proc /proc; exec \"$@\"' sh";
    let listed = site.tuslock("ls --same-host --json").under(only_pids).run().await;
    assert_eq!(listed.on_stdout("/proc/locks").column("state"), ["unknown"]);
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_a_writer_is_seen_on_an_overlay_whose_layers_have_different_devices() {
    let site = Site::new(Backend::Tusdotnet).await;
    let id = Planted::abandoned(id(1).as_str()).plant(&site).await;
    let script = format!(
        "cd {}; mkdir top merged; mount -t tmpfs top top; mkdir top/upper top/work; \
         mount -t overlay o -o lowerdir=storage/uploads,upperdir=top/upper,workdir=top/work,xino=off merged; \
         flock merged/{id} sh -c \"exec 9>>merged/{id}; \\\"\\$@\\\" 9>&-\" sh \"$@\"",
        site.scratch("").display()
    );
    let under = format!("unshare --mount sh -ec {} sh", shlex::try_quote(&script).unwrap());
    let listed = at("tusdotnet:merged", "uploads --json").under(&under).run().await.exits(0);
    assert_eq!(listed.of_uploads("state"), [format!("{id}=stalled")]);
}
