//! Finding the stores of this host's servers. Each test has a [`Host`] of its own, so that it
//! never finds the servers of another test.

use std::fs;

use serde_json::json;

use crate::support::client::{Patch, status};
use crate::support::host::Host;
use crate::support::peer::{Launch, Peer};
use crate::support::proxy::{Fault, Proxy};
use crate::support::terminal::Terminal;
use crate::support::{Backend, Planted, Site, id, secs, shell, tuslock};

async fn tusd_on(host: &Host, site: &Site) -> Peer {
    Launch { under: &host.enter(), ..Launch::default() }.tusd(site).await
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_three_commands_free_an_upload_of_a_tusd_peer_in_a_container() {
    let (host, site) = (Host::new().await, Site::new(Backend::Tusd).await);
    let peer = Launch { under: &host.enter(), ..Launch::default() }.tusd_in_an_image(&site).await;
    let mut patch = Patch::begin(&peer, &site).await;
    tokio::time::sleep(secs(11)).await;

    let found = host.run(tuslock("uploads report.pdf")).await.exits(0);
    let short_id = &found.on_stdout(patch.id.as_str()).stdout;
    let short_id = &short_id[short_id.find(patch.id.as_str()).unwrap()..][..8];
    let shown = host.run(tuslock(&format!("show {short_id} --json"))).await.exits(0);
    let diagnosis = shown.record("diagnosis");
    assert_eq!(diagnosis["verdict"], "stalled");
    let next = format!("{} --yes", diagnosis["next"].as_str().unwrap());
    host.run(shell(&next)).await.exits(0).on_stdout("released");

    assert_eq!(status(&mut patch.connection).await, None);
    peer.resume(&patch.id).await;
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_an_idle_tusd_peer_is_found_through_the_mounts_of_its_container() {
    let (host, site) = (Host::new().await, Site::new(Backend::Tusd).await);
    host.run(tuslock("ls")).await.fails(2, "none was found");
    let _peer = Launch { under: &host.enter(), ..Launch::default() }.tusd_in_an_image(&site).await;

    let store = host.run(tuslock("stores --json")).await.exits(0).record("store");
    let found = ["address", "server", "locking", "source"].map(|field| store[field].clone());
    assert_eq!(found, [site.address.as_str(), "tusd", "pid-files", "process"]);
    host.run(tuslock("ls")).await.exits(0).on_stdout("No locks").on_stderr(&site.address);
}

#[tokio::test]
#[ignore = "needs root and tus servers: tests/run"]
async fn as_root_a_java_peer_a_tuspy_peer_and_a_node_peer_are_found_while_they_write() {
    let host = Host::new().await;
    let launch = Launch { under: &host.enter(), ..Launch::default() };
    let [java, tuspy, node] = [
        Site::new(Backend::Fcntl).await,
        Site::new(Backend::Tuspy).await,
        Site::new(Backend::Tusd).await,
    ];
    let peers = [launch.java(&java).await, launch.tuspy(&tuspy).await, launch.node(&node).await];
    let mut patches = Vec::new();
    for (peer, site) in peers.iter().zip([&java, &tuspy, &node]) {
        patches.push(Patch::begin(peer, site).await);
    }

    let stores = host.run(tuslock("stores --json")).await.exits(0).records("store");
    let servers: Vec<_> = stores.iter().map(|store| store["server"].clone()).collect();
    assert_eq!(servers, ["tus-java-server", "tuspyserver", "node"]);
    let listed = host.run(tuslock("ls")).await.exits(0);
    listed.on_stdout(patches[0].id.as_str()).on_stdout(patches[1].id.as_str());
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_store_that_a_tusd_peer_names_is_not_changed_unattended() {
    let (host, site) = (Host::new().await, Site::new(Backend::Tusd).await);
    let _peer = tusd_on(&host, &site).await;
    let upload = Planted::abandoned(id(1).as_str()).plant(&site).await;
    site.plant_dead_lock(&id(2)).await;
    site.backdate("locks", secs(9000));
    let before = site.raw.snapshot().await;

    for command in [
        "sweep".into(),
        "prune --all --idle-for 1h --yes".into(),
        format!("release {} --force --yes", id(2)),
        format!("hold {upload} -- echo ran"),
    ] {
        host.run(tuslock(&command)).await.fails(2, &site.address);
    }
    host.run(tuslock("release --dry-run").args(id(2).as_str())).await.on_stderr(&site.address);
    assert_eq!(site.raw.snapshot().await, before);
}

#[tokio::test]
#[ignore = "needs root, tmux and a tus server: tests/run"]
async fn as_root_in_tmux_a_store_that_a_tusd_peer_names_is_changed_after_a_yes() {
    let (host, site) = (Host::new().await, Site::new(Backend::Tusd).await);
    let _peer = tusd_on(&host, &site).await;
    let upload = Planted::abandoned(id(1).as_str()).plant(&site).await;
    site.plant_stop(&upload).await;
    site.backdate("locks", secs(9000));

    let terminal = Terminal::open(&site, 200);
    let sweep = format!("env -u TUSLOCK_STORE {} tuslock sweep", host.enter());
    terminal.press(&[&sweep, "Enter"], &format!("Use {}", site.address)).await;
    assert!(site.has(&format!("{upload}.stop")).await);
    terminal.press(&["y", "Enter"], "Remove 1 stale").await;
    terminal.press(&["y", "Enter"], "Removed 1").await;
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_bucket_that_a_tusd_peer_names_is_listed_and_never_contacted() {
    let (host, site) = (Host::new().await, Site::new(Backend::Tusd).await);
    let endpoint = Proxy::mock(|_| Fault::Error(403, "AccessDenied")).await;
    let flags = format!("-s3-bucket media -s3-endpoint {}", endpoint.endpoint);
    let _peer =
        Launch { under: &host.enter(), flags: &flags, ..Launch::default() }.tusd(&site).await;

    let stores = tuslock("stores --json").env("AWS_ENDPOINT_URL", &endpoint.endpoint);
    let store = host.run(stores).await.exits(0).record("store");
    assert_eq!((&store["address"], &store["server"]), (&json!("s3://media/"), &json!("tusd")));
    let ls = tuslock("ls").env("AWS_ENDPOINT_URL", &endpoint.endpoint);
    host.run(ls).await.fails(2, "s3://media");
    assert_eq!(endpoint.count(|_| true), 0);
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_javas_default_folder_is_used_only_if_something_is_in_it() {
    let (host, site) = (Host::new().await, Site::new(Backend::Lease).await);
    fs::create_dir(site.path("uploads")).unwrap();
    std::os::unix::fs::symlink(site.path(""), site.scratch("tus")).unwrap();
    let run = async |args: &str| host.run(tuslock(args).env("TMPDIR", site.scratch(""))).await;
    let changes = ["sweep".into(), format!("release {}", id(1)), format!("hold {} -- true", id(1))];
    for command in &changes {
        run(command).await.fails(2, "no store was named");
    }

    Planted::abandoned(id(1).as_str()).plant(&site).await;
    for command in &changes {
        run(command).await.exits(0).on_stderr("the default of tus-java-server");
    }
    run("prune --all --idle-for 1h --ignore-expiry --yes").await.fails(2, "does not guess");
}
