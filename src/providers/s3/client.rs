//! The S3 requests that locking needs. They are methods of the trait `Bucket`, so that the same
//! locking code runs on a real service and in a simulation.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;

use crate::lock::Timestamp;
use crate::store::Result;

/// An object's entry in a listing.
#[derive(Clone, Debug)]
pub struct Listed {
    pub key: String,
    pub size: u64,
    pub modified: Option<Timestamp>,
    pub etag: String,
}

/// One page of a listing.
#[derive(Debug, Default)]
pub struct Page {
    pub objects: Vec<Listed>,
    /// The continuation token for the next page, or `None` on the last page.
    pub next: Option<String>,
}

/// An object that was read with GET.
#[derive(Clone, Debug)]
pub struct Object {
    pub listed: Listed,
    /// The content, or `None` if the object is larger than the requested limit.
    pub body: Option<Vec<u8>>,
    /// When a lifecycle rule will delete the object, if the store reports that.
    pub expiry: Option<Expiry>,
    pub metadata: UserMetadata,
}

/// The values that the writer of an object has stored with it, as `x-amz-meta-*` headers.
pub type UserMetadata = HashMap<String, String>;

/// One version of an object, in a bucket that keeps versions.
#[derive(Debug)]
pub struct Version {
    pub id: String,
    /// Whether a plain GET returns this version.
    pub is_current: bool,
    pub listed: Listed,
}

impl Version {
    /// The id of every object that was written while the bucket kept no versions.
    pub const NO_ID: &str = "null";

    /// Whether the version has a real id, which no later version of the key can get.
    pub fn has_own_id(&self) -> bool {
        !self.id.is_empty() && self.id != Self::NO_ID
    }
}

/// The recent versions of one key.
#[derive(Debug, Default)]
pub struct History {
    /// The versions, newest first. The list includes at least every version that was written after
    /// the last delete marker.
    pub versions: Vec<Version>,
    /// The time of the last delete marker, if the key has one.
    pub last_deleted_at: Option<Timestamp>,
}

impl History {
    /// Returns the version that a plain GET would return, or `None` if the key is deleted.
    pub fn current(&self) -> Option<&Version> {
        self.versions.iter().find(|version| version.is_current)
    }
}

/// The condition under which the store carries out a write.
#[derive(Clone, Copy, Debug)]
pub enum Condition<'a> {
    /// No condition.
    Always,
    /// No condition, and the request is never retried. A retry that arrives late could
    /// overwrite another holder's new lease (the object that locks an upload).
    Once,
    /// Write only if the key does not exist (`If-None-Match: *`).
    IfAbsent,
    /// Write only if the object has this ETag.
    IfMatch(&'a str),
}

/// The store's answer to a write.
#[derive(Debug, PartialEq, Eq)]
pub enum Written {
    /// The write succeeded. Contains the new ETag, or an empty string if there is none.
    Done(String),
    /// HTTP 412: the condition was false. Our write may still have succeeded. If the reply to the
    /// first attempt was lost, the retry fails because the first attempt has already changed the
    /// object.
    Mismatch,
    /// HTTP 404 or 409: the key no longer exists, or another write ran at the same time.
    Conflict,
    /// The store reports that it does not support the condition.
    NotImplemented,
    /// HTTP 429, for a request that is never retried. Nothing was changed.
    Throttled,
}

/// The operation of a write, without its key and condition.
#[derive(Clone, Copy, Debug)]
pub enum Write<'a> {
    Put(&'a [u8]),
    Delete,
}

/// A lifecycle rule that deletes current objects.
#[derive(Debug)]
pub struct ExpiryRule {
    pub id: String,
    pub prefix: String,
    pub when: Schedule,
    /// Whether the rule leaves out objects below some size.
    pub has_a_min_size: bool,
}

/// When a lifecycle rule deletes an object.
#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    /// This many days after the object was written.
    AfterDays(u32),
    /// At any time on or after this date, whatever the object's age is.
    From(Timestamp),
}

impl Schedule {
    /// Returns the earliest time at which the rule deletes an object that was written at `at`.
    pub fn for_one_written(self, at: Timestamp) -> Timestamp {
        match self {
            Self::AfterDays(days) => at + Duration::from_hours(24) * days,
            Self::From(date) => date,
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AfterDays(1) => f.write_str("after 1 day"),
            Self::AfterDays(days) => write!(f, "after {days} days"),
            Self::From(date) => write!(f, "from {date} on"),
        }
    }
}

/// When one object will be deleted, and by which lifecycle rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub rule: String,
    pub at: Timestamp,
}

/// How long to wait after HTTP 429. Cloudflare R2 accepts one write per second for each key.
pub const THROTTLE_PAUSE: Duration = Duration::from_millis(1100);

/// The `limit` for [`Bucket::get`] when the caller does not need the content of the object.
pub const NO_BODY: usize = 0;

/// A real or simulated S3 bucket.
#[async_trait]
pub trait Bucket: Send + Sync {
    /// Lists one page of the objects below `prefix`. `token` is `None` for the first page.
    async fn list(&self, prefix: &str, token: Option<&str>) -> Result<Page>;

    /// Lists the first `limit` names below `prefix`. With `is_one_level`, a name that ends with a
    /// slash stands for all the keys below it.
    async fn first_names(
        &self,
        prefix: &str,
        limit: u16,
        is_one_level: bool,
    ) -> Result<Vec<String>>;

    /// Sends the cheapest request that needs only the permission to list `prefix`. We learn the
    /// store's time from the reply.
    async fn ping(&self, prefix: &str) -> Result<()> {
        self.list(prefix, None).await.map(drop)
    }

    /// Reads an object, or returns `None` if it is missing. A body of more than `limit` bytes is
    /// left out.
    async fn get(&self, key: &str, limit: usize) -> Result<Option<Object>>;

    /// Writes `body` to `key` if `condition` is true, and returns the store's answer.
    async fn put(&self, key: &str, body: Vec<u8>, condition: Condition<'_>) -> Result<Written>;

    /// Deletes the object at `key` if `condition` is true, and returns the store's answer.
    async fn delete(&self, key: &str, condition: Condition<'_>) -> Result<Written>;

    /// Deletes without a condition, and times out after `within`. The request is never retried.
    /// A retry that arrives late could remove a newer object with the same key.
    async fn delete_once(&self, key: &str, within: Duration) -> Result<Written>;

    /// Calls `put` or `delete`, depending on `write`.
    async fn write(
        &self,
        key: &str,
        write: Write<'_>,
        condition: Condition<'_>,
    ) -> Result<Written> {
        match write {
            Write::Put(body) => self.put(key, body.into(), condition).await,
            Write::Delete => self.delete(key, condition).await,
        }
    }

    /// Whether we have had to retry a request after HTTP 429. That status suggests that the store
    /// limits the rate of writes to one key.
    fn limits_writes(&self) -> bool {
        false
    }

    /// Returns the extra requests that delete an object without the risk of deleting a newer one,
    /// or `None` for a simulated bucket.
    fn guarded_deletes(&self) -> Option<&dyn GuardedDeletes> {
        None
    }

    /// Whether versioning is enabled or suspended for the bucket.
    async fn is_versioned(&self) -> Result<bool>;

    /// Returns the enabled expiry rules that can match a small object without tags, such as a
    /// lease.
    async fn expiry_rules(&self) -> Result<Vec<ExpiryRule>>;
}

/// Requests for deleting an object without the risk of deleting a newer one. Only some stores
/// support them. Other stores refuse them, or silently ignore the condition or version id that
/// makes them safe.
#[async_trait]
pub trait GuardedDeletes: Send + Sync {
    /// Deletes the object unless it was written after `since`. The store compares only whole
    /// seconds.
    async fn delete_unless_modified(&self, key: &str, since: Timestamp) -> Result<Written>;

    /// Lists the versions of `key`. The result includes at least every version that was written
    /// after the last delete marker.
    async fn history(&self, key: &str) -> Result<History>;

    /// Deletes one version permanently. Also succeeds if that version no longer exists.
    async fn delete_version(&self, key: &str, id: &str) -> Result<()>;
}
