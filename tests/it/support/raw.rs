//! A store's bytes, read and written without the code under test.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use aws_sdk_s3::config::{BehaviorVersion, Credentials, Region, RequestChecksumCalculation};
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::{
    BucketLifecycleConfiguration, BucketVersioningStatus, ExpirationStatus, LifecycleExpiration,
    LifecycleRule, LifecycleRuleFilter, VersioningConfiguration,
};
use azure_storage::{CloudLocation, StorageCredentials};
use azure_storage_blobs::prelude::{ClientBuilder, ContainerClient};
use futures::StreamExt;

use super::setting;

pub const BUCKET: &str = "tuslock";

#[derive(Clone)]
pub enum Raw {
    Folder(PathBuf),
    S3(aws_sdk_s3::Client, Place),
    Azure(ContainerClient, String),
}

/// Where on an S3 server a store's objects are.
#[derive(Clone)]
pub struct Place {
    bucket: String,
    prefix: String,
}

impl Raw {
    pub fn s3(endpoint: &str, prefix: String) -> Self {
        Self::S3(Self::s3_client(endpoint), Place { bucket: BUCKET.into(), prefix })
    }

    /// Makes a bucket, for a test that changes the settings of its bucket.
    pub async fn new_bucket(endpoint: &str, bucket: String) -> Self {
        let client = Self::s3_client(endpoint);
        client.create_bucket().bucket(&bucket).send().await.unwrap();
        Self::S3(client, Place { bucket, prefix: String::new() })
    }

    fn s3_client(endpoint: &str) -> aws_sdk_s3::Client {
        let keys = Credentials::new(
            setting("AWS_ACCESS_KEY_ID"),
            setting("AWS_SECRET_ACCESS_KEY"),
            None,
            None,
            "test",
        );
        let config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(setting("AWS_REGION")))
            .credentials_provider(keys)
            .endpoint_url(endpoint)
            .http_client(aws_smithy_http_client::Builder::new().build_http())
            .force_path_style(true)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        aws_sdk_s3::Client::from_conf(config.build())
    }

    pub async fn azure(endpoint: &str, container: &str, prefix: String) -> Self {
        let account = setting("AZURE_STORAGE_ACCOUNT");
        let key = StorageCredentials::access_key(account.clone(), setting("AZURE_STORAGE_KEY"));
        let location = CloudLocation::Custom { account, uri: endpoint.into() };
        let container = ClientBuilder::with_location(location, key).container_client(container);
        // Another test may have made it.
        assert!(container.create().await.is_ok() || container.exists().await.unwrap());
        Self::Azure(container, prefix)
    }

    pub async fn put(&self, name: &str, content: impl Into<Vec<u8>>) {
        let content = content.into();
        match self {
            Self::Folder(root) => {
                let path = root.join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, content).unwrap();
            }
            Self::S3(client, Place { bucket, prefix }) => {
                let put = client.put_object().bucket(bucket).key(format!("{prefix}{name}"));
                put.body(content.into()).send().await.unwrap();
            }
            Self::Azure(container, prefix) => {
                container
                    .blob_client(format!("{prefix}{name}"))
                    .put_block_blob(content)
                    .await
                    .unwrap();
            }
        }
    }

    /// On S3, writes an object with its `x-amz-meta-*` values.
    pub async fn put_with(&self, name: &str, content: String, metadata: HashMap<String, String>) {
        let Self::S3(client, Place { bucket, prefix }) = self else { panic!("this is for S3") };
        let put = client.put_object().bucket(bucket).key(format!("{prefix}{name}"));
        put.set_metadata(Some(metadata)).body(content.into_bytes().into()).send().await.unwrap();
    }

    /// On S3, begins a multipart upload with one part, and returns its id.
    pub async fn begin_multipart(&self, name: &str, part: &'static [u8]) -> String {
        let Self::S3(client, Place { bucket, prefix }) = self else { panic!("this is for S3") };
        let key = format!("{prefix}{name}");
        let created = client.create_multipart_upload().bucket(bucket).key(&key).send().await;
        let id = created.unwrap().upload_id.unwrap();
        let put = client.upload_part().bucket(bucket).key(key).upload_id(&id).part_number(1);
        put.body(part.to_vec().into()).send().await.unwrap();
        id
    }

    /// On S3, as a server makes a lease: only if there is none. Says whether it did.
    pub async fn put_if_absent(&self, name: &str, content: impl Into<Vec<u8>>) -> bool {
        let Self::S3(client, Place { bucket, prefix }) = self else { panic!("this is for S3") };
        let put = client.put_object().bucket(bucket).key(format!("{prefix}{name}"));
        match put.body(content.into().into()).if_none_match("*").send().await {
            Ok(_) => true,
            Err(error) if error.code() == Some("PreconditionFailed") => false,
            Err(error) => panic!("{error:?}"),
        }
    }

    /// On S3, an object's content if it exists.
    pub async fn get_if_present(&self, name: &str) -> Option<Vec<u8>> {
        let Self::S3(client, Place { bucket, prefix }) = self else { panic!("this is for S3") };
        match client.get_object().bucket(bucket).key(format!("{prefix}{name}")).send().await {
            Ok(object) => Some(object.body.collect().await.unwrap().to_vec()),
            Err(error) if error.code() == Some("NoSuchKey") => None,
            Err(error) => panic!("{error:?}"),
        }
    }

    /// On S3, lists the multipart uploads: each key, its upload id, and the size of its parts.
    pub async fn multiparts(&self) -> Vec<(String, String, i64)> {
        let Self::S3(client, Place { bucket, .. }) = self else { panic!("this is for S3") };
        let mut found = Vec::new();
        for upload in client.list_multipart_uploads().bucket(bucket).send().await.unwrap().uploads()
        {
            let (key, id) = (upload.key().unwrap(), upload.upload_id().unwrap());
            let parts = client.list_parts().bucket(bucket).key(key).upload_id(id).send().await;
            let bytes = parts.map(|it| it.parts().iter().filter_map(|part| part.size).sum());
            found.extend(bytes.map(|bytes| (key.into(), id.into(), bytes)));
        }
        found
    }

    /// On S3, aborts every multipart upload, as a lifecycle rule would.
    pub async fn abort_multiparts(&self) {
        let Self::S3(client, Place { bucket, .. }) = self else { panic!("this is for S3") };
        for (key, id, _) in self.multiparts().await {
            client
                .abort_multipart_upload()
                .bucket(bucket)
                .key(key)
                .upload_id(id)
                .send()
                .await
                .unwrap();
        }
    }

    /// On S3, switches the bucket's versioning on.
    pub async fn keep_versions(&self) {
        let Self::S3(client, Place { bucket, .. }) = self else { panic!("this is for S3") };
        let enabled = VersioningConfiguration::builder().status(BucketVersioningStatus::Enabled);
        let put = client.put_bucket_versioning().bucket(bucket);
        put.versioning_configuration(enabled.build()).send().await.unwrap();
    }

    /// On S3, counts the versions of the objects whose name has this `start`, up to one page.
    pub async fn count_versions(&self, start: &str) -> usize {
        let Self::S3(client, Place { bucket, prefix }) = self else { panic!("this is for S3") };
        let list = client.list_object_versions().bucket(bucket).prefix(format!("{prefix}{start}"));
        list.send().await.unwrap().versions().len()
    }

    /// On S3, sets the lifecycle rule `old-locks` for the objects whose name has this `start`.
    pub async fn expire_after_a_day(&self, start: &str) {
        let Self::S3(client, Place { bucket, prefix }) = self else { panic!("this is for S3") };
        let rule = LifecycleRule::builder()
            .id("old-locks")
            .status(ExpirationStatus::Enabled)
            .filter(LifecycleRuleFilter::builder().prefix(format!("{prefix}{start}")).build())
            .expiration(LifecycleExpiration::builder().days(1).build());
        let rules = BucketLifecycleConfiguration::builder().rules(rule.build().unwrap());
        let put = client.put_bucket_lifecycle_configuration().bucket(bucket);
        put.lifecycle_configuration(rules.build().unwrap()).send().await.unwrap();
    }

    pub async fn get(&self, name: &str) -> Vec<u8> {
        match self {
            Self::Folder(root) => fs::read(root.join(name)).unwrap(),
            Self::S3(client, Place { bucket, prefix }) => {
                let object =
                    client.get_object().bucket(bucket).key(format!("{prefix}{name}")).send();
                object.await.unwrap().body.collect().await.unwrap().to_vec()
            }
            Self::Azure(container, prefix) => {
                container.blob_client(format!("{prefix}{name}")).get_content().await.unwrap()
            }
        }
    }

    /// Takes an entry away from whoever holds it.
    pub async fn destroy(&self, name: &str) {
        match self {
            Self::Folder(root) => {
                let path = root.join(name);
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
            }
            Self::S3(client, Place { bucket, prefix }) => {
                client
                    .delete_object()
                    .bucket(bucket)
                    .key(format!("{prefix}{name}"))
                    .send()
                    .await
                    .unwrap();
            }
            Self::Azure(container, prefix) => {
                let blob = container.blob_client(format!("{prefix}{name}"));
                blob.break_lease().lease_break_period(std::time::Duration::ZERO).await.ok();
                blob.delete().await.unwrap();
            }
        }
    }

    /// Every entry, with something that changes whenever it is written.
    pub async fn snapshot(&self) -> BTreeMap<String, String> {
        let mut entries = BTreeMap::new();
        match self {
            Self::Folder(root) => walk(root, root, &mut entries),
            Self::S3(client, Place { bucket, prefix }) => {
                let mut pages =
                    client.list_objects_v2().bucket(bucket).prefix(prefix).into_paginator().send();
                while let Some(page) = pages.next().await {
                    for object in page.unwrap().contents() {
                        let version = format!("{:?} {:?}", object.e_tag, object.last_modified);
                        entries.insert(object.key().unwrap()[prefix.len()..].into(), version);
                    }
                }
            }
            Self::Azure(container, prefix) => {
                let mut pages = container.list_blobs().prefix(prefix.clone()).into_stream();
                while let Some(page) = pages.next().await {
                    for blob in page.unwrap().blobs.blobs() {
                        let version =
                            format!("{} {:?}", blob.properties.etag, blob.properties.lease_state);
                        entries.insert(blob.name[prefix.len()..].into(), version);
                    }
                }
            }
        }
        entries
    }
}

fn walk(root: &Path, folder: &Path, entries: &mut BTreeMap<String, String>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
        let name = path.strip_prefix(root).unwrap().to_string_lossy().into_owned();
        entries.insert(name, format!("{:?} {}", metadata.modified().unwrap(), metadata.len()));
        if metadata.is_dir() {
            walk(root, &path, entries);
        }
    }
}
