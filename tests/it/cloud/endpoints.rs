//! Where requests go, and for which region they are signed.

use super::{Home, empty_bucket};
use crate::support::proxy::{Fault, Proxy, Request};
use crate::support::{Backend, Site, id};

on_backends!([garage]: a_store_that_names_its_region_is_followed);

fn is_for(region: &str, request: &Request) -> bool {
    request.header("authorization").contains(&format!("/{region}/s3/"))
}

#[tokio::test]
async fn an_endpoint_may_have_a_path_wherever_it_is_given() {
    for path in ["storage/v1/s3", "storage/v1/s3/"] {
        let (home, bucket) = (Home::new(), Proxy::mock(empty_bucket).await);
        let url = format!("{}{path}", bucket.endpoint);
        let profiles = format!(
            "[profile own]\nendpoint_url = {url}\n\
             [profile listed]\nservices = local\n\
             [services local]\ns3 =\n  endpoint_url = {url}\n"
        );
        home.write(".aws/config", profiles);
        let ls = || home.with_keys("ls -s s3://tus");
        for command in [
            ls().args(&format!("--endpoint {url}")),
            ls().env("AWS_ENDPOINT_URL", &url),
            ls().env("AWS_ENDPOINT_URL_S3", &url),
            ls().env("AWS_PROFILE", "own"),
            ls().env("AWS_PROFILE", "listed"),
        ] {
            command.run().await.exits(0);
        }
        assert!(bucket.count(Request::is_listing) >= 5);
        assert_eq!(bucket.count(|request| !request.target.starts_with("/storage/v1/s3/tus")), 0);
    }
}

#[tokio::test]
async fn an_endpoint_of_a_profiles_services_gets_no_checksums() {
    let refuse_writes = |request: &Request| match request.method.as_str() {
        "PUT" => Fault::Error(403, "AccessDenied"),
        _ => empty_bucket(request),
    };
    let (home, bucket) = (Home::new(), Proxy::mock(refuse_writes).await);
    let url = &bucket.endpoint;
    home.write(
        ".aws/config",
        format!("[default]\nservices = a\n[services a]\ns3 =\n  endpoint_url = {url}\n"),
    );
    home.with_keys("hold a -s s3://tus -- true").run().await.exits(1);
    assert_ne!(bucket.count(|request| request.method == "PUT"), 0);
    assert_eq!(bucket.count(|request| request.headers.contains_key("x-amz-checksum-crc32")), 0);
}

#[tokio::test]
async fn a_bucket_is_followed_to_its_region() {
    for (status, code) in [(301, "PermanentRedirect"), (400, "AuthorizationHeaderMalformed")] {
        let in_ireland = move |request: &Request| match is_for("eu-west-1", request) {
            true => empty_bucket(request),
            false => super::s3_error(status, code, "it is elsewhere"),
        };
        let (home, bucket) = (Home::new(), Proxy::mock(in_ireland).await);
        let show = format!("show a -s s3://tus --endpoint {}", bucket.endpoint);
        home.with_keys(&show).args("--region eu-west-1").run().await.exits(0);
        assert_eq!(bucket.count(|request| !is_for("eu-west-1", request)), 0);
        home.with_keys(&show).run().await.exits(0);
    }
}

#[tokio::test]
async fn a_redirect_that_leads_nowhere_is_an_error() {
    for regions in [["a", "b"], ["evil.example/", ""]] {
        let mut regions = regions.into_iter().cycle();
        let bucket = Proxy::mock(move |_| {
            Fault::Reply(301, vec![("x-amz-bucket-region", regions.next().unwrap())], String::new())
        })
        .await;
        let ls = format!("ls -s s3://tus --endpoint {}", bucket.endpoint);
        Home::new().with_keys(&ls).run().await.fails(2, "--region");
        assert_eq!(bucket.count(|request| request.header("authorization").contains("evil")), 0);
    }
}

async fn a_store_that_names_its_region_is_followed(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_dead_lock(&id(1)).await;
    site.run("ls --region eu-west-1 -v")
        .await
        .exits(0)
        .on_stdout("1 free")
        .on_stderr("is in the region us-east-1");
    site.run("hold a --region eu-west-1 --best-effort -- true").await.exits(0);
}
