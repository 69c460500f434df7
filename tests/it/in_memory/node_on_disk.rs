//! Node's file store, where the process that has an upload's data open is its holder.

use std::fs;

use crate::support::client::Patch;
use crate::support::peer::{IN_A_CONTAINER, LENGTH, Launch, file};
use crate::support::{Backend, DAY, Site, shell, tuslock};

async fn site_of_node() -> Site {
    let site = Site::new(Backend::Tusd).await;
    let folder = site.path("locks").display().to_string();
    site.with_address(folder)
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_the_uploads_of_a_node_peer_are_found_diagnosed_freed_and_pruned() {
    for flags in ["", "nested"] {
        let site = site_of_node().await;
        let peer = Launch { flags, ..Launch::default() }.node(&site).await;
        let (done, left) = (peer.create().await, peer.create().await);
        assert_eq!(peer.patch(&done, 0).await, 204);
        assert_eq!(peer.send(&left, 0, &file()[..3000]).await, Some(204));
        site.backdate("locks", DAY * 8);
        let moving = Patch::begin(&peer, &site).await.keep_moving();
        let stuck = Patch::silent(&peer, &site).await;
        site.wait_for_verdict(stuck.id.as_str(), "stalled").await;

        let states = [
            (&done, "complete"),
            (&left, "paused"),
            (&moving.id, "uploading"),
            (&stuck.id, "stalled"),
        ];
        let mut expected = states.map(|(id, state)| format!("{id}={state}"));
        expected.sort();
        assert_eq!(site.run("uploads --json").await.exits(0).of_uploads("state"), expected);
        assert_eq!(site.states("").await, ["held"; 2]);
        assert_eq!(site.diagnosis(left.as_str()).await["verdict"], "not-locked");
        let mut watch = site.tuslock(&format!("watch {}", stuck.id)).start();
        assert!(watch.read_line().await.contains("acquired"));

        let next = site.diagnosis(stuck.id.as_str()).await["next"].as_str().unwrap().to_owned();
        shell(&format!("{next} --yes")).run().await.exits(0);
        assert!(watch.read_line().await.contains("released"));
        let prune = "prune --all --idle-for 7d --yes --json";
        site.run(prune).await.fails(4, "--trust-sizes");
        assert_eq!(
            site.run(&format!("{prune} --trust-sizes")).await.record("summary")["removed"],
            1
        );

        assert_eq!((peer.head(&done).await, peer.head(&left).await), (Ok(LENGTH), Err(404)));
        assert_eq!(site.traces_of(&left).await, [""; 0]);
        assert_eq!(moving.finish().await, Some(204));
        assert_eq!(peer.patch(&stuck.id, peer.offset(&stuck.id).await).await, 204);
        assert!(fs::read(site.data_path(&stuck.id)).unwrap() == file());
    }
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_hold_and_sweep_say_why_they_cannot_work_beside_a_node_peer() {
    let site = site_of_node().await;
    let peer = Launch::default().node(&site).await;
    let patch = Patch::begin(&peer, &site).await;
    site.run(&format!("hold {} -- echo ran", patch.id)).await.fails(4, "in memory");
    site.run("sweep").await.fails(4, "in memory");

    let from_a_sidecar = |args: &str| site.tuslock(args).under(IN_A_CONTAINER).run();
    assert_eq!(from_a_sidecar("ls --json").await.column("state"), ["unknown"]);
    let listed = from_a_sidecar("uploads --json").await;
    assert_eq!(listed.of_uploads("state"), [format!("{}=unfinished", patch.id)]);
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_node_peer_that_keeps_its_infos_elsewhere_shows_its_writers_and_loses_nothing() {
    let site = site_of_node().await;
    let peer = Launch { flags: "memory", ..Launch::default() }.node(&site).await;
    let (left, patch) = (peer.create().await, Patch::begin(&peer, &site).await);
    site.raw.put("locks/package.json", "{}").await;
    site.backdate("locks", DAY * 8);
    let run = |args: &str| tuslock(&format!("-s node:{} --allow-empty {args}", site.address)).run();

    assert_eq!(run("ls --json").await.exits(0).column("id"), [patch.id.as_str()]);
    assert_eq!(run("uploads --json").await.exits(0).records("upload").len(), 2);
    run("prune --all --idle-for 7d --yes --trust-sizes").await.exits(0);
    assert_eq!(peer.head(&left).await, Ok(0));
}
