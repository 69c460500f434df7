//! Our client has looked, and so has a cache. Then the server's client changes something, and we
//! act at once. One open store does both, since starting a process can outlast a cache.

use std::fs::{self, File};
use std::sync::Arc;

use nix::fcntl::posix_fallocate;
use tuslock::engine::hold::HoldRequest;
use tuslock::engine::sweep::Sweep;
use tuslock::engine::{self};
use tuslock::lock::{Permit, Policy, UploadId};
use tuslock::store::{Removal, Store};

use super::paused_with_the_lease_open;
use super::stand_in::{StandIn, holder_of, plant_stale};
use crate::hold::Holder;
use crate::support::guest::FILE_SERVER;
use crate::support::{Backend, Site, eventually, id, millis, secs};

on_mounts!([nfs3, nfs41, nfs41_nocto, smb3]: no_cache_decides_anything);
on_mounts!([nfs3, nfs41]: a_full_disk_hands_no_hold_to_a_server, what_nfs_leaves_behind_fails_no_sweep);
on_mounts!([smb3, smb3_nolease]: a_reader_on_our_client_does_not_hide_a_takeover);
on_mounts!([nfs3]: a_lease_that_is_renewed_under_our_read_is_not_gone);

async fn no_cache_decides_anything() {
    let site = Site::new(Backend::Lease).await;
    let store = site.open().await;
    a_new_lock_and_its_release_are_seen(&site, &store, &id(1)).await;
    a_takeover_is_not_swept(&site, &store, &id(2)).await;
    a_takeover_is_not_held_beside(&site, &store, &id(3)).await;
    a_signal_that_is_written_again_is_not_swept(&site, &store, &id(4)).await;
    a_mutex_that_is_taken_again_is_not_swept(&site, &store, &id(5)).await;
    a_new_lock_is_not_held_beside(&site, &store, &id(6)).await;
}

async fn is_locked(store: &Arc<Store>, id: &UploadId) -> Option<bool> {
    let is_locked = engine::is_locked(store, id).await.unwrap();
    // The file server's times are coarse, and NFS 3 has nothing else to tell a change by.
    tokio::time::sleep(millis(120)).await;
    is_locked
}

async fn permit(store: &Arc<Store>, id: &UploadId) -> Permit {
    let [stale] = store.inspect(id).await.unwrap().try_into().unwrap();
    Permit::if_stale(stale.clone(), stale.seen_at, &Policy::default(), |_, _| {}).unwrap()
}

async fn is_granted(store: &Arc<Store>, id: &UploadId) -> bool {
    let mut request = HoldRequest::new("ops".into(), "b".into());
    request.wait = secs(0);
    request.take(store, std::slice::from_ref(id)).await.unwrap().is_ok()
}

async fn a_new_lock_and_its_release_are_seen(site: &Site, store: &Arc<Store>, id: &UploadId) {
    assert_eq!(is_locked(store, id).await, Some(false));
    let server = StandIn::holding(site, id);
    assert_eq!(is_locked(store, id).await, Some(true));
    assert!(server.release().unwrap());
    assert_eq!(is_locked(store, id).await, Some(false));
}

async fn a_takeover_is_not_swept(site: &Site, store: &Arc<Store>, id: &UploadId) {
    plant_stale(site, id).await;
    let permit = permit(store, id).await;
    let server = StandIn::holding(site, id);
    assert_eq!(store.remove(&permit).await.unwrap(), Removal::Changed);
    assert_eq!(Sweep::default().run(store, |_| {}).await.removed, 0);
    assert_eq!(holder_of(site, id), server.holder);
}

async fn a_takeover_is_not_held_beside(site: &Site, store: &Arc<Store>, id: &UploadId) {
    plant_stale(site, id).await;
    assert_eq!(is_locked(store, id).await, Some(false));
    let server = StandIn::holding(site, id);
    assert!(!is_granted(store, id).await);
    assert_eq!(holder_of(site, id), server.holder);
}

async fn a_new_lock_is_not_held_beside(site: &Site, store: &Arc<Store>, id: &UploadId) {
    assert_eq!(is_locked(store, id).await, Some(false));
    let server = StandIn::holding(site, id);
    assert!(!is_granted(store, id).await);
    assert_eq!(holder_of(site, id), server.holder);
}

async fn a_signal_that_is_written_again_is_not_swept(
    site: &Site,
    store: &Arc<Store>,
    id: &UploadId,
) {
    let signal = format!("locks/{id}.stop");
    site.plant_stop(id).await;
    site.backdate(&signal, secs(600));
    let permit = permit(store, id).await;
    File::create(site.servers_path(&signal)).unwrap();
    assert_eq!(store.remove(&permit).await.unwrap(), Removal::Changed);
}

async fn a_mutex_that_is_taken_again_is_not_swept(site: &Site, store: &Arc<Store>, id: &UploadId) {
    let mutex = format!("locks/{id}.mutex");
    fs::create_dir(site.path(&mutex)).unwrap();
    site.backdate(&mutex, secs(600));
    // The server's client may remember the folder as it was a moment ago.
    eventually("the mutex", async || site.servers_path(&mutex).exists()).await;
    let permit = permit(store, id).await;
    fs::remove_dir(site.servers_path(&mutex)).unwrap();
    fs::create_dir(site.servers_path(&mutex)).unwrap();
    assert_ne!(store.remove(&permit).await.unwrap(), Removal::Removed);
    assert!(site.path(&mutex).exists());
}

async fn a_reader_on_our_client_does_not_hide_a_takeover() {
    let site = Site::new(Backend::Lease).await;
    let store = site.open().await;
    plant_stale(&site, &id(1)).await;
    let reader = paused_with_the_lease_open(&site, site.tuslock("ls")).await;
    let server = StandIn::holding(&site, &id(1));
    assert!(!is_granted(&store, &id(1)).await);
    assert_eq!(holder_of(&site, &id(1)), server.holder);
    reader.finish().await;
}

async fn a_lease_that_is_renewed_under_our_read_is_not_gone() {
    let site = Site::new(Backend::Lease).await;
    let server = StandIn::holding(&site, &id(1));
    let release = site.tuslock(&format!("release {} --dry-run --json", id(1)));
    let release = paused_with_the_lease_open(&site, release).await;
    assert!(server.renew().unwrap());
    // Until then the file server has the old file open, and still serves it.
    fs::write("/proc/net/rpc/nfsd.export/flush", "1").unwrap();
    assert_eq!(release.finish().await.exits(0).record("release")["outcome"], "would-signal");
}

/// Leaves room for the mutex's folder, and none for a lease.
fn fill_the_disk() -> String {
    let (spare, filler) = (format!("{FILE_SERVER}/spare"), format!("{FILE_SERVER}/filler"));
    posix_fallocate(File::create(&spare).unwrap(), 0, 4096).unwrap();
    let file = File::create(&filler).unwrap();
    for step in [1 << 26, 1 << 20, 4096] {
        while posix_fallocate(&file, file.metadata().unwrap().len() as i64, step).is_ok() {}
    }
    fs::remove_file(spare).unwrap();
    nix::unistd::sync();
    filler
}

async fn a_full_disk_hands_no_hold_to_a_server() {
    let site = Site::new(Backend::Lease).await;
    let holder = Holder::start(&site, &format!("{} --mechanism lease --lease 12s", id(1))).await;
    let ours = holder_of(&site, &id(1));
    let filler = fill_the_disk();
    let watch_the_lease = async {
        loop {
            assert_eq!(holder_of(&site, &id(1)), ours);
            tokio::time::sleep(millis(50)).await;
        }
    };
    let has_run_out = tokio::time::sleep(secs(6));
    tokio::select! {
        () = watch_the_lease => {}
        () = has_run_out => {}
    }
    holder.outlive().await.exits(125).on_stderr("no space left");
    fs::remove_file(filler).unwrap();
}

async fn what_nfs_leaves_behind_fails_no_sweep() {
    let site = Site::new(Backend::Lease).await;
    site.raw.put(&format!("{}/.nfs000000000000001200000001", site.lock_name(&id(1))), "").await;
    plant_stale(&site, &id(1)).await;
    site.run("sweep").await.exits(0).on_stdout("Removed 1");
    site.assert_empty().await;

    // While a process on our own client has the lease open, NFS keeps it under such a name.
    plant_stale(&site, &id(2)).await;
    let reader = File::open(format!("{}/{}", site.address, site.lease_name(&id(2)))).unwrap();
    site.run("sweep").await.exits(0);
    assert_eq!(site.run("ls --json --all").await.exits(0).record("summary")["foreign"], 0);
    drop(reader);
    assert!(StandIn::new(&site, &id(2)).acquire().unwrap());
}
