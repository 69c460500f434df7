//! `prune`, killed at random, beside real clients that pause, resume, finish and leave. Every upload
//! seems a year old to it, so it also tries to delete those that are in use.

use tokio::time::timeout;
use tuslock::lock::UploadId;

use super::{Scene, Server};
use crate::support::guest::report;
use crate::support::{Backend, millis, setting, shell};

const CLIENTS: usize = 100;

in_buckets!([minio]: every_success_has_its_object_and_every_abandoned_upload_goes);

async fn every_success_has_its_object_and_every_abandoned_upload_goes(
    server: Server,
    backend: Backend,
) {
    let scene = Scene::new(server, backend).await;
    scene.begin(9, 9).await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/js/crowd.js");
    let crowd =
        format!("exec node {script} {} {CLIENTS}", scene.peer.url("").trim_end_matches('/'));
    let crowd = shell(&crowd).env("NODE_PATH", setting("TUSLOCK_TEST_JS")).run();
    let mut kills = 0;
    let prunes = async {
        let mut dice = fastrand::Rng::with_seed(5);
        // Some runs end before they delete anything, and some while they delete.
        for lifetime in [2000..5000, 100..2000, 15_000..18_000].into_iter().cycle() {
            let ran = timeout(millis(dice.u64(lifetime)), scene.prune("").run()).await;
            kills += usize::from(ran.map(|ran| ran.exits(0)).is_err());
        }
    };
    let successes = tokio::select! {
        crowd = crowd => crowd.exits(0).stdout,
        () = prunes => unreachable!("the prunes never end"),
    };

    scene.prune("").run().await.exits(0);
    let states = scene.states().await;
    assert!(states.iter().all(|it| it.ends_with("=complete")), "{states:#?}");
    let parts = scene.site.raw.multiparts().await;
    // On Node, a request that was running when its upload was blocked can still store its part.
    let with_bytes = parts.iter().filter(|(.., bytes)| *bytes > 0).count();
    assert!(parts.is_empty() || server == Server::Node && with_bytes <= CLIENTS / 20, "{parts:?}");

    for line in successes.lines() {
        let [number, size, url] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (number, size): (usize, usize) = (number.parse().unwrap(), size.parse().unwrap());
        let id = UploadId::new(url.split_once("/files/").unwrap().1).unwrap();
        let expected = (0..size).map(|i| ((i + number) % 251) as u8);
        assert!(scene.object(&id).await.is_some_and(|it| it.into_iter().eq(expected)), "{line}");
    }
    let successes = successes.lines().count();
    assert!(kills > 0 && successes >= CLIENTS / 10, "{kills} kills, {successes} successes");
    report(&format!("{successes} of {CLIENTS} clients succeeded beside {kills} killed prunes"));
}
