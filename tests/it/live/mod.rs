//! `simulate --server` and `release --server`, against real servers.

mod release;
mod safety;
mod store;
mod verdicts;

use crate::support::peer::{Launch, Peer};
use crate::support::{Backend, Ran, Site, Tuslock, tuslock};

/// Returns the flags that name `peers`.
fn servers(peers: &[Peer]) -> String {
    peers.iter().map(|peer| format!(" --server {}", peer.url(""))).collect()
}

/// `simulate --server` with a short stampede.
fn simulate(peers: &[Peer], flags: &str) -> Tuslock {
    tuslock(&format!("simulate --yes --duration 1s --timeout 30s {} {flags}", servers(peers)))
}

/// Returns each kind of violation once, in alphabetical order.
fn violations(ran: &Ran) -> Vec<String> {
    let kinds = ran.records("violation").into_iter().map(|it| it["kind"].as_str().unwrap().into());
    Vec::from_iter(kinds.collect::<std::collections::BTreeSet<_>>())
}

/// Starts two tusds that keep their uploads in one bucket.
async fn tusds_on_a_bucket() -> (Site, [Peer; 2]) {
    let site = Site::in_own_bucket(Backend::Minio).await;
    let start = async || Launch::default().tusd_on_s3(&site, site.url(), "uploads/").await;
    let peers = [start().await, start().await];
    (site, peers)
}
