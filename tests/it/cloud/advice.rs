//! What `doctor` and the examples say of a bucket.

use aws_sdk_s3::types::{
    BucketLifecycleConfiguration, ExpirationStatus, LifecycleExpiration, LifecycleRule,
    LifecycleRuleFilter, Tag,
};

use crate::support::{Backend, Raw, Site, tuslock};

on_backends!([minio]: a_lifecycle_rule_that_would_end_a_hold_is_warned_of);

async fn a_lifecycle_rule_that_would_end_a_hold_is_warned_of(backend: Backend) {
    let site = Site::new(backend).await;
    let Raw::S3(client, _) = &site.raw else { unreachable!() };
    let bucket = uuid::Uuid::new_v4().to_string();
    client.create_bucket().bucket(&bucket).send().await.unwrap();

    let below = |prefix| LifecycleRuleFilter::builder().prefix(prefix).build();
    let tag = Tag::builder().key("kind").value("scratch").build().unwrap();
    let (on, off) = (ExpirationStatus::Enabled, ExpirationStatus::Disabled);
    for (filter, status, expected) in [
        (below("locks/"), on.clone(), "warn"),
        (below(""), on.clone(), "warn"),
        (below("locks/"), off, "pass"),
        (below("uploads/"), on.clone(), "pass"),
        (LifecycleRuleFilter::builder().tag(tag).build(), on, "pass"),
    ] {
        let expiration = LifecycleExpiration::builder().days(1).build();
        let rule = LifecycleRule::builder()
            .id("tidy")
            .filter(filter)
            .status(status)
            .expiration(expiration);
        let rules =
            BucketLifecycleConfiguration::builder().rules(rule.build().unwrap()).build().unwrap();
        let put = client.put_bucket_lifecycle_configuration().bucket(&bucket);
        put.lifecycle_configuration(rules).send().await.unwrap();

        let doctor = format!(
            "doctor --json -s s3://{bucket} --endpoint {}",
            site.endpoint.as_ref().unwrap()
        );
        let checks = tuslock(&doctor).run().await.exits(0).records("check");
        let check = checks.iter().find(|check| check["name"] == "lifecycle").unwrap();
        assert_eq!(check["status"], expected, "{check}");
        assert_eq!(check["finding"].to_string().contains("after 1 day"), expected == "warn");
    }
}
