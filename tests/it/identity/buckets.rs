//! Which server a bucket belongs to, whatever else is in it.

use futures::{StreamExt, stream};
use serde_json::json;

use super::{at, gauge, run};
use crate::support::peer::Launch;
use crate::support::proxy::{Fault, Request};
use crate::support::{Backend, Planted, Site, id, now, secs};

on_backends!([minio, azurite]:
    a_wrong_prefix_leads_to_the_right_one,
    an_empty_bucket_is_javas,
    a_lock_under_another_prefix_is_not_missed,
    an_unusual_prefix_has_no_locks_only_if_no_other_prefix_can_have_them,
    the_bytes_of_javas_duplicates_are_counted_once,
    opening_a_large_bucket_takes_no_more_requests_than_a_small_one,
);
on_backends!([minio]:
    another_servers_lease_is_no_sign_of_java,
    a_denied_delete_names_the_right_to_delete,
);
on_backends!([azurite]: stalls_that_cannot_be_seen_are_not_counted_as_none);

/// Returns the address of the site's bucket, with `prefix` and the endpoint.
fn bucket(site: &Site, prefix: &str) -> String {
    format!("{}{prefix} --endpoint {}", site.address.trim_end_matches("/locks"), site.url())
}

async fn fill(site: &Site, count: usize, name: impl Fn(usize) -> String) {
    let put = async |n| site.raw.put(&name(n), r#"{"offset":1,"length":9}"#).await;
    stream::iter(0..count).for_each_concurrent(8, put).await;
}

async fn a_wrong_prefix_leads_to_the_right_one(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    let right = site.address.replace("/locks", "/app/locks");
    let site_of_java = Site::new(backend).await.with_address(right.clone());
    site.raw.put(&format!("app/metadata/{}.info", id(1)), r#"{"offset":1,"length":9}"#).await;
    let _lock = site_of_java.lock(&id(1)).await;

    let listed = run(&bucket(&site, ""), "ls --json").await.exits(0).on_stderr(&right);
    assert_eq!(listed.column("state"), ["unknown"]);
    run(&bucket(&site, ""), &format!("hold {} -- echo ran", id(1))).await.fails(4, &right);
    let shown = run(&bucket(&site, "/app/locks"), &format!("show {} --json", id(1))).await;
    assert_eq!(shown.record("upload")["length"], 9, "the uploads are found beside the locks");
}

async fn an_empty_bucket_is_javas(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    run(&bucket(&site, ""), "ls").await.exits(0).on_stdout("No locks");
    if backend == Backend::Minio {
        site.raw.put("metadata/", "").await;
    }
    for command in ["sweep", "hold a -- true"] {
        run(&bucket(&site, ""), command).await.exits(0);
    }
}

async fn opening_a_large_bucket_takes_no_more_requests_than_a_small_one(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    let mut requests = Vec::new();
    for count in [40, 1200] {
        fill(&site, count, |n| format!("metadata/{}.info", id(n))).await;
        fill(&site, count / 2, |n| format!("folder-{n}/photo.png")).await;
        let proxy = site.proxy(|_| Fault::None).await;
        let show = format!("show {} --endpoint {}", id(1), proxy.endpoint);
        run(&site.address, &show).await.exits(0).on_stdout("Not locked");
        requests.push(proxy.count(|_| true));
    }
    assert_eq!(requests[0], requests[1]);
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn a_tusd_peer_on_minio_is_recognised_behind_many_other_keys() {
    let site = Site::in_own_bucket(Backend::Minio).await;
    fill(&site, 1100, |n| format!("assets/{n}.png")).await;
    let peer = Launch::default().tusd_on_s3(&site, site.url(), "uploads/").await;
    let (upload, bucket) = (peer.create().await, bucket(&site, ""));

    run(&bucket, &format!("hold {upload} -- echo ran")).await.fails(4, "tusd");
    assert_eq!(run(&bucket, "ls --json").await.exits(0).column("state"), ["unknown"]);
    run(&bucket, "sweep --quiet").await.exits(4).on_stderr("tusd");
    assert_eq!(gauge(at(&bucket, "ls"), "artifacts").await, None);
    run(&bucket, "simulate").await.fails(4, "tusd");
    let refused = run(&bucket, "prune --all --idle-for 7d --dry-run").await;
    assert!(!refused.stderr.contains("withUploadExpirationPeriod"), "{refused:#?}");
}

async fn another_servers_lease_is_no_sign_of_java(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    let name = format!("acme/avatars/me.png/{}", id(1));
    let lease = json!({"lockId": name, "expiresAt": now() + secs(30), "renewedAt": now()});
    site.raw.put(&format!("tus-locks/{name}.lock"), lease.to_string()).await;
    let shown = run(&bucket(&site, "/tus-locks"), &format!("show {name} --json")).await;
    assert_eq!(shown.exits(0).record("diagnosis")["verdict"], "unknown");
}

async fn stalls_that_cannot_be_seen_are_not_counted_as_none(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    site.raw.put(&site.info_name(&id(1)), r#"{"offset":1,"length":9}"#).await;
    let _lock = site.lock(&id(1)).await;
    run(&bucket(&site, ""), "ls --stalled-for 1s").await.exits(4).on_stderr("does not show");
}

async fn a_denied_delete_names_the_right_to_delete(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_stop(&id(1)).await;
    let deny = |request: &Request| match request.method.as_str() {
        "DELETE" | "POST" => Fault::Error(403, "AccessDenied"),
        _ => Fault::None,
    };
    let proxy = site.proxy(deny).await;
    let swept = site.tuslock_at(proxy.url(), "sweep --stop-age 0s").run().await.exits(1);
    assert!(!swept.on_stderr("s3:DeleteObject").stderr.contains("s3:ListBucket"));
}

async fn a_lock_under_another_prefix_is_not_missed(backend: Backend) {
    for (real, typed) in [
        ("/tus-locks", ""),
        ("/locks", "/staging/locks"),
        ("/leases", "/leasse"),
        ("/tus/locks", "/tus-locks"),
        ("/tus/leases", "/leases"),
        ("/tus/locks", ""),
        ("/leases", ""),
    ] {
        let site = Site::in_own_bucket(backend).await;
        site.raw.put(&site.info_name(&id(1)), r#"{"offset":1,"length":9}"#).await;
        let right = site.address.replace("/locks", real);
        let site_of_java = Site::new(backend).await.with_address(right.clone());
        let _lock = site_of_java.lock(&id(1)).await;
        run(&bucket(&site, typed), &format!("hold {} -- echo ran", id(1))).await.fails(4, &right);
    }
}

async fn an_unusual_prefix_has_no_locks_only_if_no_other_prefix_can_have_them(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    site.raw.put(&site.info_name(&id(1)), r#"{"offset":1,"length":9}"#).await;
    let staging =
        Site::new(backend).await.with_address(site.address.replace("/locks", "/staging/locks"));
    site.raw.put(&format!("staging/metadata/{}.info", id(2)), r#"{"offset":1,"length":9}"#).await;
    let _lock_of_a_neighbour = staging.lock(&id(2)).await;
    run(&bucket(&site, "/leases"), "sweep").await.exits(0);

    fill(&site, 60, |n| format!("tus/data/{n}")).await;
    run(&bucket(&site, "/leases"), "sweep").await.exits(4).on_stderr("--allow-empty");
    fill(&site, 20, |n| format!("folder-{n}/photo.png")).await;
    run(&bucket(&site, "/leases"), "sweep").await.exits(4).on_stderr("--allow-empty");
    run(&bucket(&site, "/leases"), "sweep --allow-empty").await.exits(0);
    run(&bucket(&site, ""), "sweep").await.exits(0);
}

async fn the_bytes_of_javas_duplicates_are_counted_once(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    Planted::complete("parent").plant(&site).await;
    let more = json!({"duplicatesUploadId": "parent"});
    Planted { more, ..Planted::complete("child") }.plant(&site).await;
    let listed = run(&bucket(&site, ""), "uploads --json").await.exits(0);
    assert_eq!(listed.of_uploads("state"), ["child=complete", "parent=complete"]);
    assert_eq!(listed.record("summary")["bytes"], 1000);
}
