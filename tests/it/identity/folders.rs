//! Which server a folder belongs to, and whether it is a store at all.

use std::fs;
use std::os::unix::fs::symlink;

use tuslock::store::{Address, ErrorKind, Options};

use super::{at, gauge, identity, run};
use crate::hold::Holder;
use crate::serve::Sidecar;
use crate::support::client::Patch;
use crate::support::peer::{Launch, Peer};
use crate::support::{Backend, Planted, Site, id, tuslock};

on_backends!([lease, tusd, tuspy, tusdotnet]: a_bare_path_is_enough);

async fn a_bare_path_is_enough(backend: Backend) {
    let site = Site::new(backend).await;
    let upload = Planted::abandoned(id(1).as_str()).plant(&site).await;
    let folder = site.address.rsplit(':').next().unwrap();
    let server = match backend {
        Backend::Tusd => "tusd",
        Backend::Tuspy => "tuspyserver",
        Backend::Tusdotnet => "tusdotnet",
        _ => "tus-java-server",
    };
    assert_eq!(identity(at(folder, "doctor --json")).await["server"], server);
    run(folder, "uploads report.pdf").await.exits(0).on_stdout(upload.as_str());
    let as_an_argument = tuslock(&format!("ls {folder} --json")).run().await.exits(0);
    assert_eq!(
        as_an_argument.column("state"),
        run(&site.address, "ls --json").await.column("state")
    );
}

#[tokio::test]
async fn an_empty_folder_may_be_an_unmounted_volume() {
    let site = Site::new(Backend::Tusd).await;
    for command in ["ls", "sweep", "uploads", "hold a -- echo ran", "release a"] {
        run(&site.address, command).await.fails(2, "not mounted");
    }
    for command in ["ls", "sweep"] {
        assert_eq!(gauge(at(&site.address, command), "run_success").await, Some(0.0));
    }
    let sidecar = Sidecar::start(at(&site.address, "serve --interval 1s")).await;
    sidecar.wait_for_a_scan(false).await;
    assert!(sidecar.get("/healthz").await.starts_with("HTTP/1.1 503"));

    run(&site.address, "ls --allow-empty").await.exits(0).on_stdout("No locks");
    run(&site.address, "doctor").await.exits(0);
    Planted::abandoned(id(1).as_str()).plant(&site).await;
    sidecar.wait_for_a_scan(true).await;
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_an_empty_folder_on_a_mounted_volume_is_a_store() {
    let site = Site::new(Backend::Tusd).await;
    let on_a_volume = |fill: &str| {
        let folder = site.path("locks").display().to_string();
        let script = format!("mount -t tmpfs volume {folder}; cd {folder}; {fill}; exec \"$@\"");
        at(&site.address, "sweep").under(&format!("unshare --mount sh -ec '{script}' sh")).run()
    };
    on_a_volume("true").await.exits(0);
    on_a_volume(&format!("touch {}", id(1))).await.exits(4).on_stderr("--allow-empty");
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn an_empty_folder_that_a_tusd_peer_names_is_a_store() {
    let site = Site::new(Backend::Tusd).await;
    let _peer = Peer::start(&site).await;
    run(&site.address, "ls").await.exits(0).on_stdout("No locks");
}

#[tokio::test]
async fn other_files_do_not_hide_a_lock() {
    let site = Site::new(Backend::Tusd).await;
    for n in 0..5000 {
        site.raw.put(&format!("locks/photo-{n}.png"), "").await;
    }
    let upload = Planted::abandoned("a/b/c/d/e/f/g/h").plant(&site).await;
    site.raw.put(&site.lock_name(&upload), format!("{}\n", std::process::id())).await;
    assert_eq!(run(&site.address, "ls --json").await.exits(0).column("id"), [upload.as_str()]);
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn the_folder_of_a_node_peer_is_never_taken_for_tusds() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Launch::default().node(&site).await;
    let id = Patch::begin(&peer, &site).await.id;
    for command in [format!("hold {id} --same-host -- echo ran"), format!("show {id}")] {
        site.run(&command).await.fails(2, "Node's @tus/server").on_stderr("as node:");
    }
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_folder_without_the_locks_of_a_java_peer_never_says_not_locked() {
    let site = Site::new(Backend::Fcntl).await;
    let peer = Peer::start(&site).await;
    let patch = Patch::begin(&peer, &site).await;
    let idle = peer.create().await;
    let shared = site.scratch("shared");
    fs::create_dir(&shared).unwrap();
    symlink(site.path("uploads"), shared.join("uploads")).unwrap();
    let shared = shared.to_str().unwrap();

    let shown = run(shared, &format!("show {} --json", patch.id)).await.exits(0);
    assert_ne!(shown.record("diagnosis")["verdict"], "not-locked");
    run(shared, &format!("hold {idle} -- echo ran")).await.fails(4, "locks");
    run(shared, "sweep --quiet").await.exits(4).on_stderr("locks");
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_lease_is_not_said_to_keep_out_a_java_peer_that_ignores_it() {
    let site = Site::new(Backend::Fcntl).await;
    let peer = Peer::start(&site).await;
    let (early, late) = (peer.create().await, peer.create().await);
    let hold = |id| format!("hold {id} --detach --ttl 1h --mechanism lease");
    site.run(&hold(&early)).await.exits(0);

    let _patch = Patch::of(&peer, &site, early.clone()).await;
    let shown = site.run(&format!("show {early}")).await.exits(0);
    assert!(!shown.stdout.contains("keeps the servers out"), "{shown:#?}");
    site.run(&hold(&late)).await.fails(4, "mechanism");
}

/// tus-java-server 2.0.0 makes `locks/` even if the application gives it another locker.
#[tokio::test]
async fn a_hold_is_lost_when_another_process_writes_its_upload() {
    let site = Site::new(Backend::Lease).await;
    let upload = Planted::abandoned(id(1).as_str()).plant(&site).await;
    let data = site.data_path(&upload);
    let repair = format!("hold {upload} -- sh -c 'echo repaired >> {}'", data.display());
    site.run(&repair).await.exits(0);

    let holder = Holder::start(&site, upload.as_str()).await;
    let mut server = fs::File::options().append(true).open(data).unwrap();
    std::io::Write::write_all(&mut server, b"more").unwrap();
    holder.outlive().await.exits(125).on_stderr(&format!("pid {}", std::process::id()));
}

#[tokio::test]
async fn a_parent_with_folders_like_javas_still_leads_to_the_store_below() {
    for (name, store) in [("locks", "tus"), ("uploads", "tus"), ("locks", "app/data/tus")] {
        let site = Site::new(Backend::Tusd).await;
        Planted::abandoned("a").plant(&site).await;
        fs::create_dir_all(site.path(store)).unwrap();
        fs::rename(site.path("locks"), site.path(store)).unwrap();
        fs::create_dir(site.path(name)).unwrap();
        for given in ["", "locks"].into_iter().filter(|it| site.path(it).exists()) {
            let refused = run(site.path(given).to_str().unwrap(), "hold a -- echo ran").await;
            refused.fails(2, &format!("tusd:{}", site.path(store).display()));
        }
    }
}

#[tokio::test]
async fn an_empty_lock_folder_is_no_sure_sign_of_java() {
    let site = Site::new(Backend::Lease).await;
    site.run("hold a -- true").await.exits(0);
    site.run("doctor").await.exits(0).on_stdout("no sign of a tus server");
    Planted::abandoned("a").plant(&site).await;
    site.run("doctor").await.exits(0).on_stdout("can be seen");
}

#[tokio::test]
async fn an_unrelated_lock_file_is_no_sign_of_tusd() {
    let site = Site::new(Backend::Tusd).await;
    site.raw.put("locks/composer.lock", "{}").await;
    run(&site.address, "hold a --same-host -- echo ran").await.fails(2, "no file of tusd");
}

#[tokio::test]
async fn one_info_file_is_found_among_many_data_files() {
    let site = Site::new(Backend::Tusd).await;
    for n in 0..20_000 {
        fs::write(site.data_path(&id(n)), "").unwrap();
    }
    Planted::abandoned("a").plant(&site).await;
    run(&site.address, "hold a --same-host -- true").await.exits(0);
}

#[tokio::test]
async fn a_folder_that_was_replaced_gives_no_answer_about_an_upload() {
    let site = Site::new(Backend::Tusd).await;
    let upload = Planted::abandoned(id(1).as_str()).plant(&site).await;
    let address: Address = site.address.parse().unwrap();
    let store = address.open(&Options::default()).await.unwrap();
    fs::rename(site.path("locks"), site.scratch("volume")).unwrap();
    fs::create_dir(site.path("locks")).unwrap();
    assert_eq!(store.inspect(&upload).await.unwrap_err().kind(), ErrorKind::NotAStore);
}

#[tokio::test]
async fn the_settings_of_an_application_are_no_sign_of_tusd() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("appsettings.json"), r#"{"Storage": {"Type": "disk"}}"#).unwrap();
    let ran = run(folder.path().to_str().unwrap(), "ls").await;
    assert!(!(ran.stdout + &ran.stderr).contains("embeds tusd"));
}
