//! The keys that show only in requests, which go to a mock on loopback with dummy keys.

use super::replace_value;
use crate::released::release::Release;
use crate::released::stored::Stored;
use crate::support::proxy::{Fault, Proxy, Request};
use crate::support::{Tuslock, eventually};

on_each_release!(
    s3_is_asked_at_the_endpoint_for_the_region_as_the_profile,
    an_upload_is_read_below_the_metadata_prefix,
    the_s3_conditions_are_used_without_a_probe,
    azure_is_asked_for_the_url_as_the_account,
    the_timeout_ends_a_request,
    the_concurrency_limits_the_requests_under_way,
);

const FIXTURE_ENDPOINT: &str = "http://127.0.0.1:9";

fn listing(locks: usize) -> Fault {
    let entry = |n| format!("<Contents><Key>locks/{n}.lock</Key><Size>100</Size></Contents>");
    let entries: String = (0..locks).map(entry).collect();
    Fault::Body(format!(
        "<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>"
    ))
}

fn empty_and_read_only(request: &Request) -> Fault {
    match request.method.as_str() {
        "GET" if request.is_listing() => listing(0),
        "GET" | "HEAD" => Fault::Error(404, "NoSuchKey"),
        _ => Fault::Error(403, "AccessDenied"),
    }
}

fn authorization(request: &Request) -> &str {
    request.headers["authorization"].to_str().unwrap()
}

/// The binary with nothing of this environment, which would beat the config file.
///
/// Both AWS profiles have dummy keys and lead to `fallback`. So a config key that has lost its
/// effect sends nothing beyond loopback, and starts no search for credentials.
async fn isolated(stored: &Stored, fallback: &Proxy, args: &str) -> Tuslock {
    let profile = |section: &str, key_id: &str| {
        format!(
            "[{section}]\n\
             aws_access_key_id = {key_id}\n\
             aws_secret_access_key = dummy\n\
             region = us-east-1\n\
             endpoint_url = {}\n",
            fallback.endpoint
        )
    };
    let profiles = profile("default", "DEFAULT") + &profile("profile ops", "OPS");
    stored.site.raw.put("aws-config", profiles).await;

    let mut command = stored.tuslock(args);
    command.0.env_clear();
    command
        .env("TUSLOCK_CONFIG", stored.site.path("config.toml"))
        .env("AWS_CONFIG_FILE", stored.site.path("aws-config"))
        .env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AZURE_STORAGE_KEY", "ZHVtbXk=")
}

/// Runs a command on the store `prod`, and returns the mock at its `endpoint`.
async fn run_on_prod(release: &Release, args: &str, code: i32) -> Proxy {
    let stored = Stored::copy(release).await;
    let bucket = Proxy::mock(empty_and_read_only).await;
    let fallback = Proxy::mock(empty_and_read_only).await;
    replace_value(&stored, FIXTURE_ENDPOINT, &bucket.endpoint).await;
    let command = isolated(&stored, &fallback, "-s prod").await;
    command.args(args).run().await.exits(code);
    bucket
}

async fn s3_is_asked_at_the_endpoint_for_the_region_as_the_profile(release: &Release) {
    let bucket = run_on_prod(release, "ls", 0).await;
    assert_ne!(bucket.count(|request| request.target.starts_with("/tus")), 0);
    assert_ne!(bucket.count(|request| authorization(request).contains("/eu-west-1/")), 0);
    assert_ne!(bucket.count(|request| authorization(request).contains("Credential=OPS/")), 0);
}

async fn an_upload_is_read_below_the_metadata_prefix(release: &Release) {
    let bucket = run_on_prod(release, "show upload", 0).await;
    assert_ne!(bucket.count(|request| request.is("GET", "/tus/meta/upload.info")), 0);
}

/// Without the key a probe would come first, and its refusal would end the command.
async fn the_s3_conditions_are_used_without_a_probe(release: &Release) {
    let bucket = run_on_prod(release, "hold upload -- true", 1).await;
    let is_conditional_put = |request: &Request| {
        request.is("PUT", "/tus/locks/upload.lock") && request.headers.contains_key("if-none-match")
    };
    assert_ne!(bucket.count(is_conditional_put), 0);
}

async fn azure_is_asked_for_the_url_as_the_account(release: &Release) {
    let stored = Stored::copy(release).await;
    let service = Proxy::mock(|_| Fault::Error(403, "AuthorizationFailure")).await;
    let args = format!("ls -s blob --endpoint {}", service.endpoint);
    isolated(&stored, &service, &args).await.run().await.exits(1);
    assert_ne!(service.count(|request| request.target.starts_with("/tus")), 0);
    assert_ne!(service.count(|request| authorization(request).contains(" uploads:")), 0);
}

/// A disk cannot be made to hang, so the default store is moved to a bucket that does.
async fn the_timeout_ends_a_request(release: &Release) {
    let stored = Stored::copy(release).await;
    replace_value(&stored, ".", "s3://tus").await;
    replace_value(&stored, "5s", "200ms").await;
    let bucket = Proxy::mock(|_| Fault::Silence).await;
    let args = format!("ls --endpoint {}", bucket.endpoint);
    isolated(&stored, &bucket, &args).await.run().await.exits(1).on_stderr("within 200ms");
}

async fn the_concurrency_limits_the_requests_under_way(release: &Release) {
    let stored = Stored::copy(release).await;
    replace_value(&stored, ".", "s3://tus").await;
    // The listings that identify the store are short ones. They show nothing, and lead to no read.
    let bucket = Proxy::mock(|request| match request.is_listing() {
        true if request.target.contains("max-keys=50") => listing(0),
        true => listing(20),
        false => Fault::Silence,
    })
    .await;
    let args = format!("ls --timeout 1h --endpoint {}", bucket.endpoint);
    let running = isolated(&stored, &bucket, &args).await.start();

    let reads = || bucket.count(|request| request.is("GET", ".lock"));
    eventually("8 reads", async || reads() >= 8).await;
    // Once every thread sleeps, the command has sent all that it is going to send.
    let process = procfs::process::Process::new(running.pid().as_raw()).unwrap();
    let is_asleep = |thread: procfs::process::Task| thread.stat().is_ok_and(|it| it.state == 'S');
    eventually("its wait", async || process.tasks().unwrap().flatten().all(is_asleep)).await;
    // The mock answers this later request only after it has taken in the earlier ones.
    reqwest::get(format!("{}/tus?list-type=2", bucket.endpoint)).await.unwrap();
    assert_eq!(reads(), 8);
}
