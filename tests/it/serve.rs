//! `tuslock serve`. `TUSLOCK_SOAK_SCANS=10000 tests/run serve:: --nocapture` is the long run.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::Signal;
use procfs::process::Process;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::gauges::gauge;
use crate::support::guest::report;
use crate::support::proxy::{Fault, Request};
use crate::support::{Backend, Planted, Running, Site, Tuslock, eventually, id, in_time, secs};

on_backends!([minio]:
    a_scrape_starts_no_scan,
    descriptors_stay_steady_while_a_bucket_comes_and_goes,
);

pub struct Sidecar {
    running: Running,
    address: String,
}

impl Sidecar {
    pub async fn start(serve: Tuslock) -> Self {
        let mut running = serve.args("--listen 127.0.0.1:0 --json").start();
        let listening: Value = serde_json::from_str(&running.read_line().await).unwrap();
        Self { running, address: listening["address"].as_str().unwrap().into() }
    }

    /// All that comes back before the connection ends.
    async fn send(&self, request: &str) -> String {
        let mut connection = TcpStream::connect(&self.address).await.unwrap();
        connection.write_all(request.as_bytes()).await.ok();
        let mut reply = Vec::new();
        in_time(connection.read_to_end(&mut reply)).await.ok();
        String::from_utf8(reply).unwrap()
    }

    pub async fn get(&self, path: &str) -> String {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: sidecar\r\n\r\n")).await
    }

    /// Returns the metrics, once they say that the last scan went so.
    pub async fn wait_for_a_scan(&self, succeeded: bool) -> String {
        self.wait_for_metrics(|success| success == Some(succeeded.into())).await
    }

    /// Returns the metrics, once a scan has succeeded or failed.
    pub async fn wait_for_any_scan(&self) -> String {
        self.wait_for_metrics(|success| success.is_some()).await
    }

    async fn wait_for_metrics(&self, is_wanted: impl Fn(Option<f64>) -> bool) -> String {
        let mut metrics = String::new();
        eventually("a scan", async || {
            metrics = self.get("/metrics").await;
            is_wanted(gauge(&metrics, "run_success"))
        })
        .await;
        metrics
    }

    fn process(&self) -> Process {
        Process::new(self.running.pid().as_raw()).unwrap()
    }

    /// The fewest of several looks, since a scan under way has more open.
    async fn descriptors(&self) -> usize {
        let mut fewest = usize::MAX;
        for _ in 0..200 {
            fewest = fewest.min(self.process().fd_count().unwrap());
            tokio::time::sleep(secs(1) / 500).await;
        }
        fewest
    }

    fn kilobytes(&self) -> u64 {
        self.process().status().unwrap().vmrss.unwrap()
    }
}

#[tokio::test]
async fn a_store_that_goes_away_shows_as_failing_and_not_as_zero() {
    let site = Site::new(Backend::Lease).await;
    Planted::abandoned("a").plant_stalled(&site).await;
    let sidecar = Sidecar::start(site.tuslock("serve --interval 50ms")).await;
    assert_eq!(gauge(&sidecar.wait_for_a_scan(true).await, "stalled_uploads"), Some(1.0));
    assert!(sidecar.get("/healthz").await.starts_with("HTTP/1.1 200"));

    fs::rename(site.path(""), site.scratch("away")).unwrap();
    let failing = sidecar.wait_for_a_scan(false).await;
    for unseen in ["artifacts", "stalled_uploads", "operator_holds"] {
        assert_eq!(gauge(&failing, unseen), None);
    }
    assert!(gauge(&failing, "last_success_timestamp_seconds").is_some());
    assert!(sidecar.get("/healthz").await.starts_with("HTTP/1.1 503"));

    fs::rename(site.scratch("away"), site.path("")).unwrap();
    assert_eq!(gauge(&sidecar.wait_for_a_scan(true).await, "stalled_uploads"), Some(1.0));
    sidecar.running.signal(Signal::SIGTERM);
    let ran = sidecar.running.finish().await.exits(0).on_stderr("works again");
    assert_eq!(ran.stderr.matches("error: ").count(), 1, "{ran:?}");
}

#[tokio::test]
async fn it_sweeps_only_if_asked() {
    let site = Site::new(Backend::Lease).await;
    site.plant_dead_lock(&id(1)).await;
    site.backdate("locks", secs(600));
    let _guard = site.lock(&id(2)).await;
    let looking = Sidecar::start(site.tuslock("serve --interval 50ms")).await;
    assert!(looking.wait_for_a_scan(true).await.contains(r#"state="stale",store="#));
    assert_eq!(site.names().await.len(), 2);

    let log = site.scratch("audit");
    let sweep = format!("serve --sweep-every 50ms --audit-log {}", log.display());
    let _sweeping = Sidecar::start(site.tuslock(&sweep)).await;
    let is_logged = async || fs::read_to_string(&log).is_ok_and(|log| log.contains("removed"));
    eventually("the removal", is_logged).await;
    assert_eq!(site.names().await, [format!("{}.lock", id(2))]);
}

#[tokio::test]
async fn other_requests_are_refused_and_slow_ones_keep_no_scrape_out() {
    let site = Site::new(Backend::Lease).await;
    let sidecar = Sidecar::start(site.tuslock("serve")).await;
    sidecar.wait_for_a_scan(true).await;
    assert!(sidecar.get("/").await.starts_with("HTTP/1.1 404"));
    assert!(sidecar.send("POST /metrics HTTP/1.1\r\n\r\n").await.starts_with("HTTP/1.1 405"));
    let with_a_body = "GET /metrics HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n";
    assert!(sidecar.send(with_a_body).await.starts_with("HTTP/1.1 413"));
    let oversized = sidecar.get(&format!("/metrics?{}", "x".repeat(100_000))).await;
    assert!(!oversized.contains("tuslock_"), "{oversized}");
    assert_eq!(sidecar.send("GET /metrics HTT").await, "");

    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.push(TcpStream::connect(&sidecar.address).await.unwrap());
    }
    assert!(sidecar.get("/healthz").await.starts_with("HTTP/1.1 200"));
    assert!(sidecar.process().fd_count().unwrap() < idle.len());
}

#[tokio::test]
async fn an_address_in_use_is_named() {
    let site = Site::new(Backend::Lease).await;
    let first = Sidecar::start(site.tuslock("serve")).await;
    site.run(&format!("serve --listen {}", first.address)).await.fails(1, &first.address);
}

async fn a_scrape_starts_no_scan(backend: Backend) {
    let site = Site::new(backend).await;
    let _guard = site.lock(&id(1)).await;
    let proxy = site.proxy(|_| Fault::None).await;
    let sidecar = Sidecar::start(site.tuslock_at(proxy.url(), "serve --interval 1h")).await;
    sidecar.wait_for_a_scan(true).await;
    let has_counted = async || sidecar.get("/metrics").await.contains(r#"command="uploads""#);
    eventually("the count of the uploads", has_counted).await;
    let requests = proxy.requests().len();
    for path in ["/metrics", "/healthz"].repeat(10) {
        assert!(sidecar.get(path).await.starts_with("HTTP/1.1 200"));
    }
    assert_eq!(proxy.requests().len(), requests);
}

/// The listings tell how many scans there have been. The folder is scanned at least as often.
async fn descriptors_stay_steady_while_a_bucket_comes_and_goes(backend: Backend) {
    const OUTAGES: usize = 4;
    let scans = std::env::var("TUSLOCK_SOAK_SCANS").map_or(80, |text| text.parse().unwrap());
    let (bucket, folder) = (Site::new(backend).await, Site::new(Backend::Lease).await);
    let _guard = bucket.lock(&id(1)).await;
    Planted::abandoned("a").plant_stalled(&folder).await;
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = is_down.clone();
    let rule = move |_: &Request| if switch.load(Relaxed) { Fault::Reset } else { Fault::None };
    let proxy = bucket.proxy(rule).await;
    let serve = format!("serve -s {} --interval 5ms", folder.address);
    let sidecar = Sidecar::start(bucket.tuslock_at(proxy.url(), &serve)).await;
    let wait_for_health = async |words: &str| {
        eventually(words, async || sidecar.get("/healthz").await.contains(words)).await;
    };

    let mut descriptors = Vec::new();
    for outage in 1..=OUTAGES {
        is_down.store(true, Relaxed);
        fs::rename(folder.path(""), folder.scratch("away")).unwrap();
        wait_for_health("0 of 2").await;
        is_down.store(false, Relaxed);
        fs::rename(folder.scratch("away"), folder.path("")).unwrap();
        wait_for_health("200 OK").await;
        while proxy.count(Request::is_listing) < scans * outage / OUTAGES {
            let so_far = proxy.count(Request::is_listing);
            eventually("a scan", async || proxy.count(Request::is_listing) > so_far).await;
        }
        descriptors.push(sidecar.descriptors().await);
        let (scans, kilobytes) = (proxy.count(Request::is_listing), sidecar.kilobytes());
        report(&format!("{scans} scans: {descriptors:?} descriptors, {kilobytes} kB"));
    }
    // A connection or two may be kept for the next request.
    assert!(descriptors[OUTAGES - 1] <= descriptors[0] + 2, "{descriptors:?}");
}

#[tokio::test]
async fn an_audit_log_that_cannot_be_opened_ends_it_at_once() {
    let site = Site::new(Backend::Lease).await;
    let serve = "serve --listen 127.0.0.1:0 --sweep-every 1s --audit-log /nonexistent/audit";
    in_time(site.run(serve)).await.exits(1).on_stderr("/nonexistent/audit");
}
