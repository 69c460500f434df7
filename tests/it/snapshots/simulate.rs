//! `tuslock simulate` and `demo`

use super::masks::{mask, sort_runs};
use super::transcript::Transcript;
use crate::support::{Backend, Site, tuslock};

async fn in_memory(name: &str, runs: &[&str]) {
    let mut log = Transcript::default();
    for args in runs {
        for format in ["", "--json"] {
            log.run(tuslock(&format!("simulate -s memory: --seed 1 {args} {format}"))).await;
        }
    }
    log.check(name);
}

#[tokio::test]
async fn clean() {
    let runs = [
        "--duration 20s",
        "--duration 1m --scenario crash --s3-conditions put",
        "--duration 1m --scenario sweep --faults 2",
        "--duration 30s --scenario holds",
        "--duration 1s --replicas 2 --history",
    ];
    in_memory("simulate_clean", &runs).await;
}

#[tokio::test]
async fn failing() {
    let runs = [
        "--duration 2m --scenario pause --uploads 1",
        "--duration 1m --scenario skew --uploads 1",
        "--duration 20s --scenario stampede --s3-conditions none --jitter 0s",
    ];
    in_memory("simulate_failing", &runs).await;
}

#[tokio::test]
async fn finding_the_jitter() {
    in_memory("simulate_jitter", &["--duration 20s --find-jitter", "--duration 1s --find-jitter"])
        .await;
}

#[tokio::test]
async fn refusals() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    log.both(&site, "simulate --faults 2").await;
    log.text(&site, "simulate -s memory:").await;
    for args in ["--poll 1ms --scale 2", "--duration 100h", "--latency 2s..1s", "--scenario no"] {
        log.run(tuslock("simulate -s memory:").args(args)).await;
    }
    log.check("simulate_refusals");
}

#[tokio::test]
async fn demo() {
    let mut log = Transcript::default();
    let runs = ["demo", "demo --json"];
    let results = futures::future::join_all(runs.map(|args| tuslock(args).run())).await;
    for (args, mut ran) in runs.into_iter().zip(results) {
        // Its locks are made within a moment of each other, so their order by age is chance.
        let mut lines: Vec<String> = mask(&ran.stdout).split('\n').map(Into::into).collect();
        sort_runs(&mut lines, |line| line.starts_with("<uuid>  ") || line.contains("\"artifact\""));
        ran.stdout = lines.join("\n");
        log.add(&format!("tuslock {args}"), &ran);
    }
    log.check("demo");
}
