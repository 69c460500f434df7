//! Runs the release binary and each peer back to back on the same generated store, checks that
//! both did the whole job, and prints the ratios. `benches/run` adds the cloud stores.

#![expect(clippy::print_stdout, reason = "the figures are the output")]

mod cloud;
mod disk;
mod floor;
mod measure;
#[expect(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../../tests/it/support/proxy.rs"]
mod proxy;
mod put_gap;
#[expect(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../../tests/it/support/raw.rs"]
mod raw;
mod uploads;

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use benches/run"))
}

fn report_the_binarys_size() {
    let megabytes = std::fs::metadata(measure::binary()).unwrap().len() as f64 / 1e6;
    measure::report("the binary", &format!("{megabytes:.1} MB"), "20 MB", megabytes <= 20.0);
}

#[tokio::main]
async fn main() {
    let parts: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    let has = |server: &str| {
        let is_up = std::env::var_os(format!("TUSLOCK_TEST_{server}")).is_some();
        if !is_up {
            println!("SKIPPED: {server}, which benches/run starts");
        }
        is_up
    };
    if wants("disk") {
        disk::against_find();
        disk::long_table();
        uploads::against_find();
        uploads::dry_run();
        disk::watch_memory();
    }
    if wants("size") {
        report_the_binarys_size();
    }
    if wants("million") {
        disk::at_scale();
        uploads::at_scale();
    }
    if wants("point") {
        disk::release_latency().await;
    }
    for server in ["SEAWEEDFS", "MINIO"].into_iter().filter(|server| wants("s3") && has(server)) {
        cloud::s3(server).await;
    }
    if wants("uploads") && has("MINIO") {
        cloud::uploads_on_s3("MINIO").await;
    }
    if wants("gap") && has("MINIO") {
        put_gap::on_minio().await;
    }
    if wants("azure") && has("AZURITE") {
        cloud::azure().await;
    }
}
