//! The gauges for what hurts: stalls, operators' holds and stop signals that go unanswered.

use std::fs;

use crate::support::{Backend, Planted, Site, id, now, secs};

on_backends!([minio, azurite]: a_store_that_cannot_tell_of_stalls_has_no_such_gauges);

/// The gauge's one sample, if it has one.
pub fn gauge(metrics: &str, name: &str) -> Option<f64> {
    let start = format!("tuslock_{name}{{command=\"ls\",");
    let sample = metrics.lines().find(|line| line.starts_with(&start))?;
    Some(sample.rsplit_once(' ').unwrap().1.parse().unwrap())
}

async fn metrics(site: &Site, args: &str) -> String {
    let path = site.scratch("tuslock.prom");
    site.run(&format!("ls {args} --metrics-file {}", path.display())).await.exits(0);
    fs::read_to_string(path).unwrap()
}

#[tokio::test]
async fn only_a_locked_and_unfinished_upload_that_is_silent_for_a_minute_is_counted() {
    let site = Site::new(Backend::Lease).await;
    assert_eq!(gauge(&metrics(&site, "").await, "stalled_uploads"), Some(0.0));

    Planted { idle: secs(300), ..Planted::abandoned("stalled") }.plant_stalled(&site).await;
    Planted { idle: secs(0), ..Planted::abandoned("moving") }.plant_stalled(&site).await;
    Planted::complete("downloading").plant_stalled(&site).await;
    Planted::abandoned("paused").plant(&site).await;
    Planted::abandoned("repaired").plant(&site).await;
    site.run("hold repaired --detach --ttl 10m --mechanism lease --reason repair").await.exits(0);
    // A filter narrows the listing, and must not narrow the gauges.
    for args in ["", "--state stale", "--summary"] {
        let metrics = metrics(&site, args).await;
        assert_eq!(gauge(&metrics, "stalled_uploads"), Some(1.0));
        assert!((299.0..500.0).contains(&gauge(&metrics, "oldest_stall_seconds").unwrap()));
        assert_eq!(gauge(&metrics, "operator_holds"), Some(1.0));
    }
}

#[tokio::test]
async fn an_upload_that_cannot_be_read_fails_the_scan_and_hides_no_other_stall() {
    let site = Site::new(Backend::Lease).await;
    Planted::abandoned("stalled").plant_stalled(&site).await;
    site.plant_lease(&id(1), "live", now() + secs(600)).await;
    std::os::unix::fs::symlink("stalled", site.path(format!("uploads/{}", id(1)))).unwrap();
    let metrics = metrics(&site, "").await;
    assert_eq!(gauge(&metrics, "stalled_uploads"), Some(1.0));
    assert_eq!(gauge(&metrics, "run_success"), Some(0.0));
}

#[tokio::test]
async fn a_hold_on_several_uploads_counts_once() {
    let site = Site::new(Backend::Lease).await;
    site.run("hold a b c --detach --ttl 10m --mechanism lease --reason repair").await.exits(0);
    assert_eq!(gauge(&metrics(&site, "").await, "operator_holds"), Some(1.0));
}

#[tokio::test]
async fn a_stop_signal_is_ignored_only_while_a_server_holds_its_upload() {
    let site = Site::new(Backend::Lease).await;
    site.plant_stop(&id(1)).await;
    site.backdate("locks", secs(600));
    let alone = metrics(&site, "").await;
    assert!(gauge(&alone, "oldest_stop_signal_seconds") >= Some(599.0));
    assert_eq!(gauge(&alone, "oldest_ignored_stop_signal_seconds"), Some(0.0));

    site.plant_lease(&id(1), "live", now() + secs(600)).await;
    let with_a_holder = metrics(&site, "").await;
    assert!(gauge(&with_a_holder, "oldest_ignored_stop_signal_seconds") >= Some(599.0));
}

async fn a_store_that_cannot_tell_of_stalls_has_no_such_gauges(backend: Backend) {
    let site = Site::new(backend).await;
    let _guard = site.lock(&id(1)).await;
    let metrics = metrics(&site, "").await;
    assert_eq!(gauge(&metrics, "stalled_uploads"), None);
    assert_eq!(gauge(&metrics, "oldest_stall_seconds"), None);
    assert_eq!(gauge(&metrics, "operator_holds"), Some(0.0));
}
