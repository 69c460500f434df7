//! `tuslock release`

use std::fs::File;
use std::sync::Arc;

use nix::sys::signal::Signal;
use tokio::sync::Mutex;
use tuslock::provider::HeldLock;

use crate::support::proxy::{Fault, Request};
use crate::support::record_lock::try_posix_lock;
use crate::support::{Backend, Site, eventually, id, in_time, now, secs};

on_backends!([lease, fcntl, tusd, minio, azurite]:
    a_holder_that_listens_leaves,
    a_timeout_withdraws_the_signal,
    ctrl_c_withdraws_the_signal,
    a_lock_that_nobody_holds_is_left_as_it_is,
);
on_backends!([lease, minio]: a_new_holder_is_success_and_is_not_signalled, force_spares_another_holder);
on_backends!([lease, tusd, minio, azurite]: force_removes_a_deaf_holders_lock);
on_backends!([lease, minio, azurite]: only_force_removes_a_foreign_entry);
on_backends!([minio]: a_holder_that_comes_back_is_reported, a_failed_read_does_not_hide_a_forced_removal);
on_backends!([azurite]: nothing_is_forced_once_the_signal_is_consumed, a_break_spares_a_successor);

/// A holder that never looks for a stop signal.
async fn deaf_holder(site: &Site) -> Box<dyn HeldLock> {
    site.open().await.try_acquire(&id(1)).await.unwrap().unwrap()
}

async fn has_signal(site: &Site) -> bool {
    site.has(&format!("{}.stop", id(1))).await
}

fn release(flags: &str) -> String {
    format!("release {} {flags}", id(1))
}

async fn a_holder_that_listens_leaves(backend: Backend) {
    let site = Site::new(backend).await;
    let guard = site.lock(&id(1)).await;
    let running = site.tuslock(&release("--json")).start();
    in_time(guard.stop_requested()).await;
    assert_eq!(guard.release().await.unwrap(), Ok(()));
    assert_eq!(running.finish().await.exits(0).record("release")["outcome"], "released");
    site.assert_empty().await;
}

async fn a_timeout_withdraws_the_signal(backend: Backend) {
    let site = Site::new(backend).await;
    let mut holder = deaf_holder(&site).await;
    let ran = site.run(&release("--wait 300ms")).await;
    ran.fails(
        3,
        if backend == Backend::Tusd { "lets a download run on" } else { "before 1.0.0-3.2" },
    );
    assert_eq!(holder.release().await.unwrap(), Ok(()));
    site.assert_empty().await;
}

async fn ctrl_c_withdraws_the_signal(backend: Backend) {
    let site = Site::new(backend).await;
    let mut holder = deaf_holder(&site).await;
    let running = site.tuslock(&release("--force --yes")).start();
    eventually("the signal", async || has_signal(&site).await).await;
    running.signal(Signal::SIGINT);
    running.finish().await.exits(130);
    assert_eq!(holder.release().await.unwrap(), Ok(()));
    site.assert_empty().await;
}

async fn a_lock_that_nobody_holds_is_left_as_it_is(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_dead_lock(&id(1)).await;
    site.run(&release("--force --yes --same-host"))
        .await
        .exits(0)
        .on_stdout("nobody holds the lock");
    assert_eq!(site.names().await.len(), 1);
}

async fn a_new_holder_is_success_and_is_not_signalled(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_lease(&id(1), "first", now() + secs(90)).await;
    let running = site.tuslock(&release("--json --force --yes")).start();
    eventually("the signal", async || has_signal(&site).await).await;
    match backend {
        Backend::Lease => {
            site.plant_lease(&id(2), "second", now() + secs(90)).await;
            std::fs::rename(site.path(site.lease_name(&id(2))), site.path(site.lease_name(&id(1))))
                .unwrap();
            site.destroy_lock(&id(2)).await;
        }
        _ => site.plant_lease(&id(1), "second", now() + secs(90)).await,
    }
    assert_eq!(running.finish().await.exits(0).record("release")["outcome"], "handed-over");
    assert_eq!(site.run("ls --json").await.column("holder"), ["second"]);
}

async fn force_spares_another_holder(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_lease(&id(1), "H2", now() + secs(90)).await;
    let before = site.raw.get(&site.lease_name(&id(1))).await;
    site.run(&release("--force --yes --holder H1")).await.fails(3, "held by holder H2, not by H1");
    assert_eq!(
        (site.raw.get(&site.lease_name(&id(1))).await, site.names().await.len()),
        (before, 1)
    );
}

async fn force_removes_a_deaf_holders_lock(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site
        .open_with(|options| {
            options.timing.lease = secs(if backend == Backend::Azurite { 60 } else { 15 })
        })
        .await;
    let mut holder = store.try_acquire(&id(1)).await.unwrap().unwrap();
    site.run(&release("--force --wait 0s")).await.fails(4, "--yes");
    site.run(&release("--force --yes --dry-run")).await.exits(0).on_stdout("would ask");
    assert_eq!(holder.renew().await.unwrap(), Ok(()));

    site.run(&release("--force --yes --wait 200ms")).await.exits(0).on_stdout("may go on writing");
    assert!(holder.renew().await.unwrap().is_err());
    assert!(!has_signal(&site).await);
    assert_eq!(site.lock(&id(1)).await.release().await.unwrap(), Ok(()));
}

async fn only_force_removes_a_foreign_entry(backend: Backend) {
    let site = Site::new(backend).await;
    site.raw.put(&site.lock_name(&id(1)), "not a lease").await;
    let shown = site.run(&format!("show {} --json", id(1))).await.exits(0);
    assert_eq!(shown.record("diagnosis")["verdict"], "obstructed");
    site.run(&release("")).await.fails(3, "--force");
    site.run(&release("--force --yes")).await.exits(0);
    site.assert_empty().await;
}

async fn a_holder_that_comes_back_is_reported(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_lease(&id(1), "alive", now() + secs(90)).await;
    let lease = site.raw.get(&site.lock_name(&id(1))).await;
    let running = site.tuslock(&release("--force --yes --wait 0s")).start();
    eventually("the removal", async || site.names().await.is_empty()).await;
    site.raw.put(&site.lock_name(&id(1)), lease).await;
    running.finish().await.fails(3, "has written it again");
}

async fn a_failed_read_does_not_hide_a_forced_removal(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_lease(&id(1), "dead", now() + secs(90)).await;
    let mut is_removed = false;
    let fail_after_the_removal = move |request: &Request| {
        is_removed |= request.is("DELETE", ".lock");
        let is_denied = is_removed && request.is("GET", ".lock");
        if is_denied { Fault::Error(403, "AccessDenied") } else { Fault::None }
    };
    let proxy = site.proxy(fail_after_the_removal).await;
    let force = site.tuslock_at(proxy.url(), &release("--force --yes --wait 0s --json"));
    let record = force.run().await.exits(1).record("release");
    assert!(record["message"].as_str().unwrap().contains("lock was removed"), "{record}");
    site.assert_empty().await;
}

/// The successor comes after the last look before the force, which is of the lock and its signal.
async fn a_break_spares_a_successor(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site.open().await;
    let first = Arc::new(Mutex::new(store.try_acquire(&id(1)).await.unwrap().unwrap()));
    let holder = first.clone();
    let mut has_signalled = false;
    let mut looks = 0;
    let hand_over = move |request: &Request| {
        has_signalled |= request.is("PUT", ".stop");
        looks += u32::from(has_signalled && request.is("HEAD", ".lock"));
        if looks != 2 || !request.is("HEAD", ".lock") {
            return Fault::None;
        }
        let store = store.clone();
        let holder = holder.clone();
        Fault::After(Box::pin(async move {
            let mut holder = holder.lock().await;
            holder.release().await.unwrap().unwrap();
            *holder = store.try_acquire(&id(1)).await.unwrap().unwrap();
        }))
    };
    let proxy = site.proxy(hand_over).await;
    site.tuslock_at(proxy.url(), &release("--force --yes --wait 0s")).run().await;
    assert_eq!(proxy.count(|request| request.header("x-ms-lease-action") == "break"), 0);
    assert_eq!(first.lock().await.renew().await.unwrap(), Ok(()));
}

async fn nothing_is_forced_once_the_signal_is_consumed(backend: Backend) {
    let site = Site::new(backend).await;
    let guard = site.lock(&id(1)).await;
    site.run(&release("--force --yes --wait 5s")).await.fails(3, "The holder is unknown");
    assert_eq!(guard.release().await.unwrap(), Ok(()));
    site.assert_empty().await;
}

#[tokio::test]
async fn a_kernel_lock_cannot_be_forced_and_its_pid_is_named() {
    let site = Site::new(Backend::Fcntl).await;
    let file = File::create(site.path(site.lock_name(&id(1)))).unwrap();
    assert!(try_posix_lock(&file));
    let ran = site.run(&release("--force --yes --wait 0s")).await;
    ran.fails(3, &format!("pid {} holds a kernel lock", std::process::id()));
    assert_eq!(site.names().await, [id(1).to_string()]);
}

#[tokio::test]
async fn a_legacy_holder_that_lost_its_kernel_lock_still_holds_through_its_data() {
    let site = Site::new(Backend::Fcntl).await;
    site.plant_dead_lock(&id(1)).await;
    site.raw.put(&format!("uploads/{}/data", id(1)), "bytes").await;
    let data =
        File::options().write(true).open(site.path(format!("uploads/{}/data", id(1)))).unwrap();
    assert!(try_posix_lock(&data));
    assert_eq!(site.run("sweep --json --lock-age 0s").await.record("summary")["held"], 1);

    let running = site.tuslock(&release("--json --yes")).start();
    eventually("the signal", async || has_signal(&site).await).await;
    drop(data);
    assert_eq!(running.finish().await.exits(0).record("release")["outcome"], "released");
}

#[tokio::test]
async fn a_dead_holder_is_waited_out() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "dead", now() + secs(2)).await;
    assert_eq!(site.run(&release("--json")).await.exits(0).record("release")["outcome"], "expired");
    assert!(!has_signal(&site).await);
}

#[tokio::test]
async fn ids_come_from_stdin_however_the_list_was_saved() {
    let site = Site::new(Backend::Lease).await;
    let uuid = tuslock::lock::UploadId::new("85d3c383-91e2-4b68-af73-fd056aad3155").unwrap();
    site.plant_lease(&uuid, "h", now() + secs(90)).await;
    let list = format!(
        "\u{feff} {} \r\n\r\nhttps://tus.example/files/{uuid}\r\n00000000-0000-4000-8000-000000000000",
        uuid.as_str().to_uppercase()
    );
    let utf16: Vec<u8> = list.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [list.as_bytes(), &utf16] {
        let summary = site
            .tuslock("release - --no-wait --json")
            .run_with_input(input)
            .await
            .exits(0)
            .record("summary");
        assert_eq!([&summary["still_held"], &summary["not_held"]], [1, 1]);
        site.raw.destroy(&format!("locks/{uuid}.stop")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn our_own_release_waits_out_a_busy_mutex() {
    let site = Site::new(Backend::Lease).await;
    let guard = site.lock(&id(1)).await;
    let mutex = site.path(format!("locks/{}.mutex", id(1)));
    std::fs::create_dir(&mutex).unwrap();
    let releasing = tokio::spawn(guard.release());
    // Virtual time moves on only while the release is waiting for its next try.
    tokio::time::sleep(secs(3)).await;
    assert!(!releasing.is_finished());
    std::fs::remove_dir(&mutex).unwrap();
    assert_eq!(releasing.await.unwrap().unwrap(), Ok(()));
    site.assert_empty().await;
}

#[tokio::test]
async fn one_unreadable_lock_does_not_stop_the_others() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "h", now() + secs(90)).await;
    site.raw.put("locks/big.lock/lease.json", vec![b' '; 70_000]).await;
    let ran = site.run(&release("big --no-wait --json")).await.exits(1);
    assert_eq!(ran.record("summary")["errors"], 1);
    assert!(has_signal(&site).await);
}

#[tokio::test]
async fn a_renewal_that_moves_the_acquisition_time_is_not_a_new_holder() {
    let site = Site::new(Backend::Lease).await;
    let lease = |acquired_at| serde_json::json!({"holderId": "h1", "acquiredAt": acquired_at, "expiresAt": now() + secs(60)});
    site.raw.put(&site.lease_name(&id(1)), lease(1).to_string()).await;
    let running = site.tuslock(&release("--wait 2s")).start();
    eventually("the signal", async || has_signal(&site).await).await;
    site.raw.put("renewed", lease(2).to_string()).await;
    std::fs::rename(site.path("renewed"), site.path(site.lease_name(&id(1)))).unwrap();
    running.finish().await.fails(3, "still held");
}

#[tokio::test]
async fn a_dry_run_tells_of_the_force_that_may_follow_a_disconnect() {
    let site = Site::new(Backend::Lease).await;
    let _holder = deaf_holder(&site).await;
    let ran = site.run(&release("--disconnect --force --yes --dry-run")).await;
    ran.exits(0).on_stdout("or else force it");
}
