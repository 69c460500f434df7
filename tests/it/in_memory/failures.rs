//! The silent failures. A real fault produces each, and the real tus-js-client then reports success.

use tuslock::lock::UploadId;

use super::{MIB, Scene, Server, content};
use crate::serve::Sidecar;
use crate::support::proxy::{Fault, Request};
use crate::support::{Backend, eventually, secs, setting, shell};

in_buckets!([minio, seaweedfs]:
    a_failed_completion_is_unassembled_until_the_aws_cli_joins_it,
    a_missing_part_is_an_offset_mismatch_until_the_aws_cli_deletes_it,
);
// SeaweedFS does not tell the server that an upload was aborted.
in_buckets!([minio, garage]: an_aborted_upload_has_no_data_until_the_aws_cli_deletes_it);
in_buckets!([minio]: a_resume_after_a_missing_part_is_corrupt, watch_and_the_gauges_show_a_silent_failure);

impl Scene {
    /// Refuses the server's requests that `is_chosen` picks, once the others have had time to end.
    fn refuse(&self, is_chosen: fn(&Request) -> bool) {
        self.meddle(move |request| match is_chosen(request) {
            true => Fault::Chosen(Box::pin(async {
                tokio::time::sleep(secs(3)).await;
                Fault::Error(403, "AccessDenied")
            })),
            false => Fault::None,
        });
    }

    async fn lose_a_part(&self) -> UploadId {
        self.refuse(|it| it.method == "PUT" && it.target.contains("partNumber=2"));
        let id = self.create(20 * MIB).await;
        assert_ne!(self.peer.send(&id, 0, &content()[..15 * MIB]).await, Some(204));
        self.meddle(|_| Fault::None);
        self.wait_for_state(&id, "offset-mismatch").await;
        id
    }

    /// Checks the verdict, and runs the command that `show` advises.
    async fn follow_next(&self, id: &UploadId, verdict: &str) {
        let diagnosis = self.diagnosis(id).await;
        assert_eq!(diagnosis["verdict"], verdict);
        assert!(diagnosis["message"].as_str().unwrap().contains("The server tells the client"));
        let path = format!("{}:{}", setting("TUSLOCK_TEST_AWS_CLI"), setting("PATH"));
        shell(diagnosis["next"].as_str().unwrap()).env("PATH", path).run().await.exits(0);
    }
}

async fn an_aborted_upload_has_no_data_until_the_aws_cli_deletes_it(
    server: Server,
    backend: Backend,
) {
    let mut scene = Scene::new(server, backend).await;
    let id = scene.begin(5 * MIB, 6 * MIB).await;
    scene.site.raw.abort_multiparts().await;
    assert_eq!(scene.states().await, [format!("{id}=no-data")]);
    scene.resume(&id, 6 * MIB).await.exits(0);
    assert!(scene.object(&id).await.is_none());
    assert_eq!(scene.prune("").run().await.exits(0).record("summary")["removed"], 0);

    scene.follow_next(&id, "no-data").await;
    if server == Server::Node {
        scene.restart().await;
    }
    scene.assert_starts_again(&id, 6 * MIB).await;
}

async fn a_failed_completion_is_unassembled_until_the_aws_cli_joins_it(
    server: Server,
    backend: Backend,
) {
    let scene = Scene::new(server, backend).await;
    scene.refuse(|it| it.method == "POST" && it.target.contains("uploadId"));
    let id = scene.create(6 * MIB).await;
    assert_ne!(scene.peer.send(&id, 0, &content()[..6 * MIB]).await, Some(204));
    scene.meddle(|_| Fault::None);
    scene.wait_for_state(&id, "unassembled").await;
    scene.resume(&id, 6 * MIB).await.exits(0);
    assert!(scene.object(&id).await.is_none());
    assert_eq!(scene.prune("").run().await.exits(0).record("summary")["removed"], 0);

    scene.follow_next(&id, "unassembled").await;
    assert!(scene.object(&id).await.unwrap() == content()[..6 * MIB]);
    assert_eq!(scene.states().await, [format!("{id}=complete")]);
}

async fn a_missing_part_is_an_offset_mismatch_until_the_aws_cli_deletes_it(
    server: Server,
    backend: Backend,
) {
    let scene = Scene::new(server, backend).await;
    let id = scene.lose_a_part().await;
    scene.follow_next(&id, "offset-mismatch").await;
    assert_eq!(scene.site.raw.multiparts().await, []);
    scene.assert_starts_again(&id, 20 * MIB).await;
}

async fn a_resume_after_a_missing_part_is_corrupt(server: Server, backend: Backend) {
    let scene = Scene::new(server, backend).await;
    let id = scene.lose_a_part().await;
    scene.resume(&id, 20 * MIB).await.exits(0);
    let object = scene.object(&id).await;
    assert!(object.is_none_or(|object| object != content()), "the server has repaired it");
}

async fn watch_and_the_gauges_show_a_silent_failure(server: Server, backend: Backend) {
    let scene = Scene::new(server, backend).await;
    let id = scene.begin(3000, 9000).await;
    let mut watch = scene.tuslock_at(scene.site.url(), "watch").start();
    let serve =
        Sidecar::start(scene.tuslock_at(scene.site.url(), "serve --uploads-every 1s")).await;
    scene.site.raw.abort_multiparts().await;

    let event = watch.read_line().await;
    assert!(event.contains("no-data") && event.contains(id.as_str()), "{event}");
    let has_one = |metrics: &str| {
        let mut samples = metrics.lines().filter(|it| it.starts_with("tuslock_uploads{"));
        samples.any(|it| it.contains(r#"state="no-data""#) && it.ends_with(" 1"))
    };
    eventually("the gauge", async || has_one(&serve.get("/metrics").await)).await;
    let file = scene.site.scratch("uploads.prom");
    scene.run(&format!("uploads --summary --metrics-file {}", file.display())).await.exits(0);
    assert!(has_one(&std::fs::read_to_string(file).unwrap()));
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn an_older_file_with_the_same_key_does_not_hide_a_loss_of_a_tusd_peer_on_minio() {
    let hooks = [("pre-create", r#"echo '{"ChangeFileInfo":{"ID":"report.pdf"}}'"#)];
    let launch = crate::support::peer::Launch { hooks: &hooks, ..Default::default() };
    let scene = Scene::with(Server::Tusd, Backend::Minio, &launch).await;
    scene.begin(9, 9).await;
    tokio::time::sleep(secs(12)).await;
    let id = scene.begin(3000, 9000).await;
    assert_eq!(scene.states().await, [format!("{id}=unfinished")]);
    scene.site.raw.abort_multiparts().await;
    assert_eq!(scene.states().await, [format!("{id}=no-data")]);
}
