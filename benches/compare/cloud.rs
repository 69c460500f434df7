//! S3 and Azure, on loopback.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use tokio::task::block_in_place;

use crate::measure::{LONG_AGO, ROUNDS, Run, compare, ids, lease, report, run, shell, tuslock};
use crate::proxy::{Fault, Proxy};
use crate::raw::{BUCKET, Raw};
use crate::setting;

const LISTED: usize = 10_000;
const SWEPT: usize = 1_000;
const LATENCY: Duration = Duration::from_millis(20);

fn new_prefix() -> String {
    format!("{}/", uuid::Uuid::new_v4())
}

pub async fn fill(raw: &Raw, count: usize, content: fn(&str) -> String) {
    let put = async |id: String| raw.put(&format!("{id}.lock"), content(&id)).await;
    stream::iter(ids(count)).for_each_concurrent(16, put).await;
}

fn on_store(args: &str, store: &str, endpoint: &str) -> Run {
    block_in_place(|| {
        run(tuslock(&format!("{args} -s {store} --endpoint {endpoint}")), r#"{"type":"artifact""#)
    })
}

pub async fn s3(server: &str) {
    let (endpoint, server) = (setting(&format!("TUSLOCK_TEST_{server}")), server.to_lowercase());
    let expired = |id: &str| lease(id, LONG_AGO);
    let prefix = new_prefix();
    let store = format!("s3://{BUCKET}/{prefix}");
    fill(&Raw::s3(&endpoint, prefix), LISTED, expired).await;

    let pairs = [(); ROUNDS].map(|()| {
        let cat = shell(&format!("s5cmd --endpoint-url {endpoint} cat '{store}*'"));
        let (ours, theirs) = (on_store("ls --json", &store, &endpoint), run(cat, "holderId"));
        assert_eq!((ours.count, theirs.count), (LISTED, LISTED));
        (ours.time, theirs.time)
    });
    compare(&format!("ls --json, 10,000 leases on {server}"), "s5cmd cat", &pairs, 1.0);

    let counter = Proxy::start(&endpoint, |_| Fault::None).await;
    assert_eq!(
        on_store("sweep --json --lock-age 1h", &store, &counter.endpoint).summary("skipped"),
        LISTED
    );
    let gets = counter.count(|request| !request.is_listing());
    report(
        &format!("sweep, 10,000 young leases on {server}"),
        &format!("{gets} GETs"),
        "one, which identifies the server",
        gets <= 1,
    );

    let far =
        Proxy::start(&endpoint, |_| Fault::After(Box::pin(tokio::time::sleep(LATENCY)))).await;
    let prefix = new_prefix();
    let (near, store) = (Raw::s3(&endpoint, prefix.clone()), format!("s3://{BUCKET}/{prefix}"));
    fill(&near, SWEPT, expired).await;
    let ours = on_store("sweep --json --lock-age 0s", &store, &far.endpoint).time;
    assert!(near.snapshot().await.is_empty());
    // If a store ignores conditions on DELETE, a removal also needs a look at the upload, the mutex
    // and a swap.
    let needed = if server == "minio" { 8.0 } else { 2.0 };
    let job = format!("sweep, 1,000 leases on {server} 20 ms away");
    let requests = far.count(|_| true) as f64 / SWEPT as f64;
    let figures = format!("{requests:.2} requests a lease");
    report(&job, &figures, &format!("{needed}, and a few for the store"), requests < needed + 0.1);

    fill(&near, SWEPT, expired).await;
    let (one_by_one, started) = (Raw::s3(&far.endpoint, prefix), Instant::now());
    for name in one_by_one.snapshot().await.keys() {
        one_by_one.get(name).await;
        one_by_one.destroy(name).await;
    }
    let theirs = started.elapsed();
    assert!(near.snapshot().await.is_empty());
    compare(&job, "one GET and DELETE at a time", &[(ours, theirs)], needed / 20.0);
}

pub async fn azure() {
    let (endpoint, prefix) = (setting("TUSLOCK_TEST_AZURITE"), new_prefix());
    let store = format!("az://{BUCKET}/{prefix}");
    fill(&Raw::azure(&endpoint, BUCKET, prefix.clone()).await, LISTED, |_| "lock".into()).await;

    let rclone = format!(
        "rclone lsjson --config '' --azureblob-account $AZURE_STORAGE_ACCOUNT --azureblob-key $AZURE_STORAGE_KEY \
         --azureblob-endpoint {endpoint} :azureblob:{BUCKET}/{prefix}"
    );
    let pairs = [(); ROUNDS].map(|()| {
        let (ours, theirs) =
            (on_store("ls --json", &store, &endpoint), run(shell(&rclone), r#""Path""#));
        assert_eq!((ours.count, theirs.count), (LISTED, LISTED));
        (ours.time, theirs.time)
    });
    compare("ls --json, 10,000 blobs on azurite", "rclone lsjson", &pairs, 1.0);

    let counter = Proxy::start(&endpoint, |_| Fault::None).await;
    assert_eq!(on_store("ls --json", &store, &counter.endpoint).count, LISTED);
    let (pages, others) =
        (counter.count(|it| it.is_listing()), counter.count(|it| !it.is_listing()));
    report(
        "ls, 10,000 blobs on azurite",
        &format!("{pages} pages and {others} other requests"),
        "one other, which identifies the server",
        others <= 1,
    );
}

/// Lists tusd's uploads in a bucket, of which a tenth are unfinished.
pub async fn uploads_on_s3(server: &str) {
    let (endpoint, server) = (setting(&format!("TUSLOCK_TEST_{server}")), server.to_lowercase());
    let prefix = new_prefix();
    let raw = Raw::s3(&endpoint, prefix.clone());
    let plant = async |(n, id): (usize, String)| {
        let is_finished = n % 10 != 0;
        let multipart =
            if is_finished { "ended".into() } else { raw.begin_multipart(&id, b"half").await };
        let info = serde_json::json!({
            "ID": format!("{id}+{multipart}"), "Size": 9, "MetaData": {"filename": "report.pdf"},
            "Storage": {"Type": "s3store", "Bucket": BUCKET, "Key": format!("{prefix}{id}")},
        });
        raw.put(&format!("{id}.info"), info.to_string() + "\n").await;
        if is_finished {
            raw.put(&id, "nine byte").await;
        }
    };
    stream::iter(ids(LISTED).enumerate()).for_each_concurrent(16, plant).await;

    let store = format!("s3://{BUCKET}/{prefix}");
    let mut peak_mb = 0.0_f64;
    let pairs = [(); ROUNDS].map(|()| {
        let list = tuslock(&format!("uploads --json -s {store} --endpoint {endpoint}"));
        let cat = shell(&format!("s5cmd --endpoint-url {endpoint} cat '{store}*.info'"));
        let (ours, theirs) = (run(list, "file_name"), run(cat, "filename"));
        assert_eq!((ours.count, theirs.count), (LISTED, LISTED));
        assert!(ours.last_line.contains(&format!(r#""unfinished":{{"count":{}"#, LISTED / 10)));
        peak_mb = peak_mb.max(ours.peak_mb);
        (ours.time, theirs.time)
    });
    let job = format!("uploads --json, 10,000 of tusd's on {server}");
    compare(&job, "s5cmd cat", &pairs, 0.5);
    report(&job, &format!("peak {peak_mb:.0} MB"), "50 MB", peak_mb <= 50.0);
}
