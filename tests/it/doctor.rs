//! `tuslock doctor`

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use aws_sdk_s3::types::{BucketVersioningStatus, VersioningConfiguration};

use crate::support::proxy::Fault;
use crate::support::{Backend, Ran, Raw, Site, id, now, secs, tuslock};

on_backends!([disk, tusd, minio, seaweedfs, garage, ceph, azurite]: only_the_probe_writes_and_it_tells_stores_apart);
on_backends!([minio, azurite]: tusds_cloud_locks_cannot_be_seen, a_missing_permission_is_named);
on_backends!([minio]: a_versioned_bucket_gets_the_lifecycle_rule);

/// The checks that did not pass.
fn complaints(ran: &Ran) -> BTreeMap<String, String> {
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let checks = ran.records("check").into_iter().filter(|check| check["status"] != "pass");
    // The machine's own disk may be nearly full.
    checks
        .filter(|check| check["name"] != "space")
        .map(|check| (text(&check["name"]), text(&check["status"])))
        .collect()
}

fn expect(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, status)| (name.into(), status.into())).collect()
}

async fn only_the_probe_writes_and_it_tells_stores_apart(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_dead_lock(&id(1)).await;
    if backend == Backend::Tusd {
        crate::support::Planted::abandoned(id(1).as_str()).plant(&site).await;
    }
    let flags = format!("--json --same-host --server-user {}", nix::unistd::getuid());
    let (before, names) = (site.raw.snapshot().await, site.names().await);
    assert_eq!(complaints(&site.run(&format!("doctor {flags}")).await.exits(0)), expect(&[]));
    assert_eq!(site.raw.snapshot().await, before);

    let (code, expected): (_, &[_]) = match backend {
        Backend::Minio => (0, &[("delete-if-match", "warn")]),
        Backend::Garage => (
            5,
            &[("put-if-none-match", "fail"), ("put-if-match", "fail"), ("delete-if-match", "warn")],
        ),
        _ => (0, &[]),
    };
    let ran =
        site.run(&format!("doctor --probe {flags}")).await.exits(code).on_stdout(match backend {
            Backend::Seaweedfs => "--s3-conditions delete",
            Backend::Minio | Backend::Ceph => "writes on. For tuslock: --s3-conditions put",
            Backend::Garage => "conditional writes off",
            Backend::Azurite => "blob-lease",
            Backend::Disk => "fcntl-exclusion",
            _ => "may-lock",
        });
    let mut found = complaints(&ran);
    found.remove("latency");
    assert_eq!(found, expect(expected));
    assert_eq!(site.names().await, names);
}

async fn tusds_cloud_locks_cannot_be_seen(backend: Backend) {
    let site = Site::new(backend).await;
    site.raw
        .put("7f3a.info", r#"{"ID":"7f3a+x","Size":10,"Offset":0,"Storage":{"Type":"s3store"}}"#)
        .await;
    site.run("doctor").await.exits(5).on_stdout("these locks cannot be seen");
}

async fn a_missing_permission_is_named(backend: Backend) {
    let site = Site::new(backend).await;
    let proxy = site
        .proxy(|request| {
            if request.method == "PUT" { Fault::Error(403, "AccessDenied") } else { Fault::None }
        })
        .await;
    let ran = site.tuslock_at(proxy.url(), "doctor --probe --json").run().await.exits(5);
    assert_eq!(complaints(&ran), expect(&[("server", "warn"), ("may-write", "fail")]));
}

async fn a_versioned_bucket_gets_the_lifecycle_rule(backend: Backend) {
    let site = Site::new(backend).await;
    let (Raw::S3(client, _), bucket) = (&site.raw, uuid::Uuid::new_v4().to_string()) else {
        unreachable!()
    };
    client.create_bucket().bucket(&bucket).send().await.unwrap();
    let versioning =
        VersioningConfiguration::builder().status(BucketVersioningStatus::Enabled).build();
    client
        .put_bucket_versioning()
        .bucket(&bucket)
        .versioning_configuration(versioning)
        .send()
        .await
        .unwrap();
    let ran =
        tuslock(&format!("doctor -s s3://{bucket} --endpoint {}", site.endpoint.as_ref().unwrap()))
            .run()
            .await;
    ran.exits(0)
        .on_stdout("every heartbeat adds one")
        .on_stdout(r#""Filter":{"Prefix":"locks/"},"NoncurrentVersionExpiration""#);
}

#[tokio::test]
async fn a_folder_that_the_server_cannot_write_fails_with_owner_and_mode() {
    let site = Site::new(Backend::Disk).await;
    fs::set_permissions(site.path("locks"), Permissions::from_mode(0o755)).unwrap();
    let owner = format!("uid {}", nix::unistd::getuid());
    site.run("doctor --server-user 54321")
        .await
        .exits(5)
        .on_stdout(&owner)
        .on_stdout("mode 755")
        .on_stdout("chown 54321");
    site.run("doctor --server-user no-such-user").await.fails(2, "no user no-such-user");
}

#[tokio::test]
async fn what_the_locks_show_to_be_amiss_is_warned_of() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "fast-clock", now() + secs(86_400)).await;
    site.raw
        .put("locks/b.lock/lease.json", r#"{"holderId":"h","expiresAt":1,"uploadUri":"/b"}"#)
        .await;
    site.raw.put("locks/c", "").await;
    site.plant_stop(&id(1)).await;
    site.backdate("locks", secs(600));
    let warned = ["layout", "mixed-mechanisms", "permissions", "stop-signals", "expiries"]
        .map(|name| (name, "warn"));
    assert_eq!(complaints(&site.run("doctor --json").await.exits(0)), expect(&warned));
}

#[tokio::test]
async fn a_store_that_cannot_be_reached_fails() {
    let ran = tuslock("doctor --probe --json -s /nonexistent").run().await.exits(5);
    assert_eq!(complaints(&ran), expect(&[("reachable", "fail")]));
}

#[tokio::test]
#[ignore = "needs strace: tests/run"]
async fn under_strace_a_mount_without_hard_links_fails_for_tusd() {
    let site = Site::new(Backend::Tusd).await;
    let no_links = "strace -f -qq -o /dev/null -e trace=linkat -e inject=linkat:error=EOPNOTSUPP";
    for flags in ["", "--same-host"] {
        let ran = site.tuslock(&format!("doctor --probe {flags}")).under(no_links).run().await;
        ran.exits(5).on_stdout("fail  hard-links").on_stdout("500");
    }
    site.assert_empty().await;
}
