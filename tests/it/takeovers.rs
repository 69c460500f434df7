//! A server takes a stale lock over just as tuslock removes it, or takes it over too.

use std::fs::{self, File};
use std::path::PathBuf;

use tuslock::lock::UploadId;

use crate::support::peer::{Peer, after_ten_pauses, has_open};
use crate::support::{Backend, Planted, Site, eventually, id, secs};

with_each_peer!(and_tuspy: a_request_during_a_removal_never_writes_without_its_lock);
on_backends!([fcntl, tuspy]: an_unlinked_lock_file_stays_locked_while_somebody_has_it_open);
on_backends!([fcntl, tusd, tuspy]: a_lock_that_somebody_has_just_opened_stays);

pub const SWEEP: &str = "sweep --same-host --json";

/// Leaves the lock of a server that crashed a quarter of an hour ago.
pub async fn plant_stale_lock(site: &Site, id: &UploadId) {
    site.plant_dead_lock(id).await;
    site.backdate(site.lock_name(id), secs(900));
    site.backdate_upload(id, secs(900));
}

async fn with_a_stale_lock(backend: Backend) -> (Site, UploadId) {
    let site = Site::new(backend).await;
    let id = Planted::abandoned(id(1).as_str()).plant(&site).await;
    plant_stale_lock(&site, &id).await;
    (site, id)
}

fn lock_file_name(site: &Site, id: &UploadId) -> String {
    site.lock_name(id).rsplit('/').next().unwrap().into()
}

async fn a_request_during_a_removal_never_writes_without_its_lock(peer: Peer, site: &Site) {
    let id = peer.create().await;
    plant_stale_lock(site, &id).await;
    let lock = site.path(site.lock_name(&id));
    let sweep = site.tuslock(SWEEP).pause_before(&lock_file_name(site, &id)).await;
    let request = peer.begin_writing(&id).await;
    // tusd does not get so far: our file lease makes it wait in `open`.
    let has_begun = || site.names_now().iter().any(|name| name.contains(".lock."));
    eventually("the request", async || has_begun() || has_open(peer.pid(), &lock)).await;

    sweep.resume().await.exits(0);
    if request.is_writing(site).await {
        assert!(lock.exists(), "a second request would get in");
    }
    drop(request);
    eventually("its retry", async || peer.try_patch(&id).await.is_some_and(|it| it < 410)).await;
}

async fn an_unlinked_lock_file_stays_locked_while_somebody_has_it_open(backend: Backend) {
    let (site, id) = with_a_stale_lock(backend).await;
    let lock = site.path(site.lock_name(&id));
    let sweep = site.tuslock(SWEEP).pause_before(&lock_file_name(&site, &id)).await;
    let waiter = File::open(&lock).unwrap();

    let wait_and_give_up = async {
        eventually("the unlink", async || !lock.exists()).await;
        let unlinked = PathBuf::from(format!("{} (deleted)", lock.display()));
        let pids =
            procfs::process::all_processes().unwrap().flatten().map(|it| it.pid.cast_unsigned());
        let mut sweepers =
            pids.filter(|&pid| pid != std::process::id() && has_open(pid, &unlinked));
        after_ten_pauses(sweepers.next().expect("the sweep has closed the file")).await;
        assert!(!site.is_free(&waiter), "the waiter could lock a file with no name");
        drop(waiter);
    };
    let (ran, ()) = tokio::join!(sweep.resume(), wait_and_give_up);
    assert_eq!(ran.exits(0).column("outcome"), ["removed"]);
}

async fn a_lock_that_somebody_has_just_opened_stays(backend: Backend) {
    let (site, id) = with_a_stale_lock(backend).await;
    let opened = File::open(site.path(site.lock_name(&id))).unwrap();
    assert_eq!(site.run(SWEEP).await.exits(0).column("outcome"), ["busy"]);
    drop(opened);
    assert_eq!(site.run(SWEEP).await.exits(0).column("outcome"), ["removed"]);
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_a_user_without_a_guard_leaves_the_locks_of_unfinished_uploads() {
    for backend in [Backend::Fcntl, Backend::Tusd, Backend::Tuspy] {
        let (site, _) = with_a_stale_lock(backend).await;
        let complete = Planted::complete(id(2).as_str()).plant(&site).await;
        plant_stale_lock(&site, &complete).await;
        site.open_everything_to_all();

        let ran = site.tuslock(SWEEP).under_uid(4242).run().await.exits(0);
        assert_eq!(ran.column("outcome"), ["kept", "removed"]);
        let ran = site.tuslock(SWEEP).args("--best-effort").under_uid(4242).run().await.exits(0);
        assert_eq!(ran.column("outcome"), ["removed"]);
    }
}

#[tokio::test]
async fn a_pid_file_stays_while_a_tusd_is_trying_to_take_it() {
    for other_files in [0, 1500] {
        let (site, first) = with_a_stale_lock(Backend::Tusd).await;
        let second = Planted::abandoned(id(2).as_str()).plant(&site).await;
        plant_stale_lock(&site, &second).await;
        for n in 0..other_files {
            File::create(site.path(format!("locks/{n}"))).unwrap();
        }
        // The sweep may start with either lock. At the pause, it has finished its checks of that
        // lock, so only the other lock is saved by the attempt that begins now.
        let locks = [first, second].map(|id| format!("{id}.lock"));
        let sweep = site.tuslock(SWEEP).args("--rate 1").pause_before("*.lock").await;
        for lock in &locks {
            fs::write(site.path(format!("locks/{lock}.123456")), "1\n").unwrap();
        }

        let summary = sweep.resume().await.exits(0).record("summary");
        assert_eq!([&summary["removed"], &summary["busy"]], [1, 1], "beside {other_files} files");
        assert_ne!(site.has(&locks[0]).await, site.has(&locks[1]).await);
    }
}

#[tokio::test]
async fn a_hold_leaves_a_dead_pid_to_the_tusd_that_is_taking_it_over() {
    let (site, id) = with_a_stale_lock(Backend::Tusd).await;
    let lock = site.path(site.lock_name(&id));
    let dead_pid = fs::read(&lock).unwrap();
    let attempt = site.path(format!("locks/{id}.lock.123456"));
    fs::write(&attempt, "1\n").unwrap();
    let hold = format!("hold {id} --same-host --wait 300ms -- true");
    site.run(&hold).await.exits(124);
    assert_eq!(fs::read(&lock).unwrap(), dead_pid);

    fs::remove_file(attempt).unwrap();
    site.run(&hold).await.exits(0);
    assert!(!lock.exists());
}

#[tokio::test]
async fn a_takeover_that_left_the_files_time_unchanged_is_not_taken_over_again() {
    let (site, id) = with_a_stale_lock(Backend::Tusd).await;
    let lock = site.path(site.lock_name(&id));
    let hold = site.tuslock(&format!("hold {id} --same-host --wait 300ms -- true"));
    let hold = hold.pause_before_locking(&lock_file_name(&site, &id)).await;

    // With a coarse clock, two writes in quick succession get the same time.
    let modified = lock.metadata().unwrap().modified().unwrap();
    let live_pid = format!("{}\n", std::process::id());
    fs::write(&lock, &live_pid).unwrap();
    File::open(&lock).unwrap().set_modified(modified).unwrap();

    hold.resume().await.exits(124);
    assert_eq!(fs::read_to_string(&lock).unwrap(), live_pid);
}

#[tokio::test]
async fn a_mutex_that_a_server_has_just_broken_and_retaken_stays() {
    for has_a_stale_lease in [false, true] {
        let site = Site::new(Backend::Lease).await;
        let id = Planted::abandoned(id(1).as_str()).plant(&site).await;
        let mutex = site.path(format!("locks/{id}.mutex"));
        fs::create_dir(&mutex).unwrap();
        if has_a_stale_lease {
            site.plant_dead_lock(&id).await;
        }
        site.backdate("locks", secs(900));
        let sweep = site.tuslock(SWEEP).pause_before(&format!("{id}.mutex")).await;
        fs::remove_dir(&mutex).unwrap();
        fs::create_dir(&mutex).unwrap();

        assert_eq!(sweep.resume().await.exits(0).record("summary")["removed"], 0);
        assert!(mutex.exists());
    }
}
