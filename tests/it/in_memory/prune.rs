//! `prune` on the buckets of tusd and Node. No client may be told "complete" because of it.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::sleep;
use tuslock::lock::UploadId;

use super::{MIB, PRUNE, Scene, Server, content};
use crate::support::peer::Launch;
use crate::support::proxy::{Fault, Request};
use crate::support::{Backend, eventually, secs};

const SET_ASIDE: &str = ".info.tuslock-away";

in_buckets!([minio, seaweedfs]: an_abandoned_upload_is_freed_and_its_client_is_never_told_complete);
in_buckets!([garage, ceph]: a_store_that_cannot_block_an_upload_is_pruned_only_without_a_cache);
in_buckets!([minio]:
    a_request_that_has_read_the_info_is_not_told_complete,
    an_upload_that_is_resumed_or_finished_meanwhile_is_put_back,
    a_rerun_finishes_a_prune_that_was_killed_at_any_step,
    the_limit_counts_the_deletions_that_are_still_waiting,
    a_foreign_object_with_the_name_of_our_copy_is_kept,
);

impl Scene {
    async fn stored_in_parts(&self) -> i64 {
        self.site.raw.multiparts().await.iter().map(|(.., bytes)| bytes).sum()
    }

    /// Whether a prune must leave the multipart upload open.
    fn blocks_uploads(&self) -> bool {
        self.server == Server::Node && self.site.backend == Backend::Minio
    }

    async fn wait_until_set_aside(&self, id: &UploadId) {
        eventually("the prune", async || !self.has(id, ".info").await).await;
    }

    /// Checks that nothing is left of an upload, except an empty multipart upload if it is blocked.
    async fn assert_pruned(&self, id: &UploadId) {
        for suffix in ["", ".info", ".part", SET_ASIDE] {
            assert!(!self.has(id, suffix).await, "{suffix}");
        }
        let left = self.site.raw.multiparts().await.into_iter().find(|it| it.0 == self.key(id));
        assert_eq!(left.map(|(.., bytes)| bytes), self.blocks_uploads().then_some(0));
    }
}

async fn an_abandoned_upload_is_freed_and_its_client_is_never_told_complete(
    server: Server,
    backend: Backend,
) {
    let mut scene = Scene::new(server, backend).await;
    let (left, done) = (scene.begin(7 * MIB, 12 * MIB).await, scene.begin(9000, 9000).await);
    assert_eq!(scene.run(PRUNE).await.exits(0).record("summary")["kept"], 2);
    let planned = scene.prune("--dry-run").run().await.exits(0).record("summary");
    assert_eq!(planned["would_remove_bytes"], 7 * MIB);
    assert_eq!(scene.peer.head(&left).await, Ok(7 * MIB));

    let pruned = scene.prune("").run().await.exits(0).record("summary");
    assert_eq!([&pruned["removed"], &pruned["removed_bytes"]], [1, 7 * MIB]);
    scene.assert_pruned(&left).await;
    assert_eq!(scene.states().await, [format!("{done}=complete")]);
    if server == Server::Node {
        scene.resume(&left, 12 * MIB).await.exits(1);
        assert!(scene.object(&left).await.is_none());
        scene.restart().await;
    }
    assert_eq!(scene.peer.head(&left).await, Err(404));
    scene.assert_starts_again(&left, 12 * MIB).await;
}

async fn a_store_that_cannot_block_an_upload_is_pruned_only_without_a_cache(
    server: Server,
    backend: Backend,
) {
    let mut scene = Scene::new(server, backend).await;
    let id = scene.begin(7 * MIB, 12 * MIB).await;
    if server == Server::Node {
        for flags in ["--dry-run", ""] {
            scene.prune(flags).run().await.exits(4).on_stderr("--uncached");
        }
        assert_eq!(scene.peer.head(&id).await, Ok(7 * MIB));
        assert_eq!(scene.site.raw.multiparts().await.len(), 1);
        scene.restart().await;
    }
    scene.prune(if server == Server::Node { "--uncached" } else { "" }).run().await.exits(0);
    scene.assert_pruned(&id).await;
    scene.assert_starts_again(&id, 12 * MIB).await;
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn the_multipart_upload_of_a_node_peer_without_a_cache_is_aborted_on_minio() {
    let launch = Launch { flags: "uncached", ..Launch::default() };
    let scene = Scene::with(Server::Node, Backend::Minio, &launch).await;
    let id = scene.begin(7 * MIB, 12 * MIB).await;
    scene.prune("--uncached").run().await.exits(0);
    assert_eq!(scene.site.raw.multiparts().await, []);
    assert_eq!(scene.site.raw.snapshot().await.len(), 0);
    assert_eq!(scene.peer.head(&id).await, Err(404));
}

async fn a_request_that_has_read_the_info_is_not_told_complete(server: Server, backend: Backend) {
    let scene = Scene::new(server, backend).await;
    let id = scene.begin(7 * MIB, 12 * MIB).await;
    let go_on = Arc::new(Notify::new());
    let gate = go_on.clone();
    scene.meddle(move |request| {
        match request.method == "GET" && request.target.contains("uploadId") {
            true => Fault::After(Box::pin(gate.clone().notified_owned())),
            false => Fault::None,
        }
    });
    let prune = async {
        sleep(secs(1)).await;
        let running = scene.prune("").start();
        scene.wait_until_set_aside(&id).await;
        sleep(secs(3)).await;
        go_on.notify_one();
        running.finish().await.exits(0)
    };
    assert_eq!(tokio::join!(scene.peer.head(&id), prune).0, Ok(7 * MIB));
}

async fn an_upload_that_is_resumed_or_finished_meanwhile_is_put_back(
    server: Server,
    backend: Backend,
) {
    use tokio::io::AsyncWriteExt;

    let scene = Scene::new(server, backend).await;
    let mut requests = Vec::new();
    for sent in [3000, 9000] {
        let id = scene.create(9000).await;
        requests.push((scene.peer.begin_patch_at(&id, 0, sent).await, id, sent));
    }
    sleep(secs(2)).await;
    let prune = scene.prune("").start();
    for (connection, id, sent) in &mut requests {
        scene.wait_until_set_aside(id).await;
        connection.write_all(&content()[..*sent]).await.unwrap();
        assert_eq!(crate::support::client::status(connection).await, Some(204));
    }
    assert_eq!(prune.finish().await.exits(0).record("summary")["changed"], 2);
    for (_, id, sent) in &requests {
        assert!(scene.has(id, ".info").await && !scene.has(id, SET_ASIDE).await);
        assert_eq!(scene.peer.head(id).await, Ok(*sent));
    }
    let resumed = &requests[0].1;
    scene.resume(resumed, 9000).await.exits(0);
    assert!(scene.object(resumed).await.unwrap() == content()[..9000]);
}

async fn a_rerun_finishes_a_prune_that_was_killed_at_any_step(server: Server, backend: Backend) {
    let scene = Scene::new(server, backend).await;
    let writes = if server == Server::Tusd { 5 } else { 7 };
    let kill_before = async |step: usize| {
        let id = scene.begin(5 * MIB + 9, 12 * MIB).await;
        let is_a_write = |it: &Request| {
            it.method != "GET" && it.method != "HEAD" && !it.target.contains("scratch")
        };
        let mut seen = 0;
        let stop_there = move |request: &Request| {
            seen += usize::from(is_a_write(request));
            if seen > step { Fault::Silence } else { Fault::AYearAgo }
        };
        let proxy = scene.site.proxy(stop_there).await;
        let prune = format!("prune {id} --idle-for 7d --yes");
        let running = scene.tuslock_at(&proxy.endpoint, &prune).start();
        eventually("the step", async || proxy.count(is_a_write) > step).await;
        drop(running);
        assert_ne!(scene.peer.head(&id).await, Ok(12 * MIB), "after {step} steps");
        id
    };
    let ids = futures::future::join_all((0..writes).map(kill_before)).await;

    assert_eq!(scene.prune("").run().await.exits(0).record("summary")["removed"], writes);
    for id in &ids {
        scene.assert_pruned(id).await;
    }
    assert_eq!(scene.stored_in_parts().await, 0);
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn show_advises_how_to_put_back_an_upload_of_a_tusd_peer_on_minio() {
    let scene = Scene::new(Server::Tusd, Backend::Minio).await;
    let id = scene.begin(3000, 9000).await;
    let prune = scene.prune("").start();
    scene.wait_until_set_aside(&id).await;
    drop(prune);

    let next = format!("{} --yes", scene.diagnosis(&id).await["next"].as_str().unwrap());
    crate::support::shell(&next).run().await.exits(0).on_stdout("Put back 1");
    assert_eq!(scene.peer.head(&id).await, Ok(3000));
}

async fn the_limit_counts_the_deletions_that_are_still_waiting(server: Server, backend: Backend) {
    let scene = Scene::new(server, backend).await;
    for _ in 0..3 {
        scene.begin(3000, 9000).await;
    }
    let pruned = scene.prune("--max-delete 2").run().await.exits(4);
    assert_eq!(pruned.record("summary")["removed"], 2);
    assert_eq!(scene.states().await.len(), 1);
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn a_slow_prune_does_not_put_back_what_another_has_deleted_beside_a_tusd_peer_on_minio() {
    let scene = Scene::new(Server::Tusd, Backend::Minio).await;
    let id = scene.begin(7 * MIB, 12 * MIB).await;
    let (go_on, mut is_set_aside) = (Arc::new(Notify::new()), false);
    let gate = go_on.clone();
    let slow_at_the_tail = move |request: &Request| {
        is_set_aside |= request.is("DELETE", ".info");
        if is_set_aside && request.is("HEAD", ".part") {
            is_set_aside = false;
            return Fault::After(Box::pin(gate.clone().notified_owned()));
        }
        Fault::AYearAgo
    };
    let proxy = scene.site.proxy(slow_at_the_tail).await;
    let slow = scene.tuslock_at(&proxy.endpoint, &format!("{PRUNE} --timeout 1m")).start();
    scene.wait_until_set_aside(&id).await;
    sleep(secs(1)).await;
    scene.prune("").run().await.exits(0);
    go_on.notify_one();
    slow.finish().await.exits(0);
    assert_eq!(scene.peer.head(&id).await, Err(404));
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn a_request_to_a_node_peer_on_minio_that_outlasts_the_prune_is_not_told_complete() {
    use tokio::io::AsyncWriteExt;

    let scene = Scene::new(Server::Node, Backend::Minio).await;
    let (empty, begun) = (scene.create(9000).await, scene.begin(5 * MIB, 5 * MIB + 9000).await);
    let mut requests = Vec::new();
    for (id, offset) in [(&empty, 0), (&begun, 5 * MIB)] {
        requests.push((scene.peer.begin_patch_at(id, offset, 9000).await, offset));
    }
    sleep(secs(2)).await;
    assert_eq!(scene.prune("").run().await.exits(0).record("summary")["removed"], 2);
    let mut answers = Vec::new();
    for (connection, offset) in &mut requests {
        connection.write_all(&content()[*offset..][..9000]).await.unwrap();
        answers.push(crate::support::client::status(connection).await);
    }
    assert_eq!(answers, [Some(204), Some(500)]);
    assert!(scene.object(&empty).await.unwrap() == content()[..9000]);
    assert_eq!(scene.peer.head(&begun).await, Ok(9000));
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn an_interrupted_prune_puts_back_the_uploads_of_a_tusd_peer_on_minio() {
    let scene = Scene::new(Server::Tusd, Backend::Minio).await;
    let id = scene.begin(3000, 9000).await;
    scene.prune("--deadline 10s").run().await.exits(4).on_stderr("raise --deadline");
    let prune = scene.prune("").start();
    scene.wait_until_set_aside(&id).await;
    prune.signal(nix::sys::signal::Signal::SIGINT);
    prune.finish().await.exits(130);
    assert_eq!(scene.peer.head(&id).await, Ok(3000));
}

async fn a_foreign_object_with_the_name_of_our_copy_is_kept(server: Server, backend: Backend) {
    let scene = Scene::new(server, backend).await;
    let id = scene.begin(9000, 12 * MIB).await;
    scene.site.raw.put(&(scene.key(&id) + SET_ASIDE), "an application's own file").await;
    assert_eq!(scene.prune("").run().await.exits(0).record("summary")["removed"], 0);
    assert!(scene.has(&id, SET_ASIDE).await && scene.has(&id, ".info").await);
}
