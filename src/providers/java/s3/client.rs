//! The few requests that locking needs of a bucket. The protocol above them runs unchanged on a
//! real service and in a simulation.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;

use crate::lock::Timestamp;
use crate::store::Result;

/// What a listing says of an object.
#[derive(Clone, Debug)]
pub struct Listed {
    pub key: String,
    pub size: u64,
    pub modified: Option<Timestamp>,
    pub etag: String,
}

#[derive(Debug, Default)]
pub struct Page {
    pub objects: Vec<Listed>,
    pub next: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub listed: Listed,
    /// `None` if it is over the size that was asked for.
    pub body: Option<Vec<u8>>,
    /// When a lifecycle rule will delete it, if the store says so.
    pub expiry: Option<Expiry>,
}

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

    pub fn has_own_id(&self) -> bool {
        !self.id.is_empty() && self.id != Self::NO_ID
    }
}

/// The recent versions of one key.
#[derive(Debug, Default)]
pub struct History {
    /// Newest first, and at least back to the last delete marker.
    pub versions: Vec<Version>,
    /// The time of the last delete marker, if the key has one.
    pub last_deleted_at: Option<Timestamp>,
}

impl History {
    pub fn current(&self) -> Option<&Version> {
        self.versions.iter().find(|version| version.is_current)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Condition<'a> {
    Always,
    /// Always, but never sent again: a late copy could overwrite somebody's new lease.
    Once,
    IfAbsent,
    IfMatch(&'a str),
}

/// The answer to a write. A write that is done carries its ETag, if it made one.
#[derive(Debug, PartialEq, Eq)]
pub enum Written {
    Done(String),
    /// 412. The write may even have been ours, resent after a lost reply.
    Mismatch,
    /// 404 or 409: the key has gone, or another write got in the way.
    Conflict,
    /// The store says that it does not know the condition.
    NotImplemented,
    /// 429, to a request that is never sent again. Nothing was changed.
    Throttled,
}

/// A write, apart from its key and condition.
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
}

/// When a lifecycle rule deletes an object.
#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    AfterDays(u32),
    From(Timestamp),
}

impl Schedule {
    /// The earliest time at which the rule deletes an object that was written `at` that time.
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

/// How long a store that has answered 429 gets. R2 takes one write a second to a key.
pub const THROTTLE_PAUSE: Duration = Duration::from_millis(1100);

#[async_trait]
pub trait Bucket: Send + Sync {
    async fn list(&self, prefix: &str, token: Option<&str>) -> Result<Page>;

    /// The cheapest request that needs no right but to list `prefix`. Its reply tells the time.
    async fn ping(&self, prefix: &str) -> Result<()> {
        self.list(prefix, None).await.map(drop)
    }

    async fn get(&self, key: &str, limit: usize) -> Result<Option<Object>>;

    async fn put(&self, key: &str, body: Vec<u8>, condition: Condition<'_>) -> Result<Written>;

    async fn delete(&self, key: &str, condition: Condition<'_>) -> Result<Written>;

    /// An unconditional delete that is never sent again: a late copy could remove a successor.
    async fn delete_once(&self, key: &str, within: Duration) -> Result<Written>;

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

    /// Whether it has answered 429, as a store does that limits the writes to one key.
    fn limits_writes(&self) -> bool {
        false
    }

    /// The further requests that can guard a delete. A simulated bucket has none.
    fn guarded_deletes(&self) -> Option<&dyn GuardedDeletes> {
        None
    }

    async fn is_versioned(&self) -> Result<bool>;

    /// Those that are enabled, and that a small object without tags can match.
    async fn expiry_rules(&self) -> Result<Vec<ExpiryRule>>;
}

/// Requests that only some stores honour. The others refuse them, or ignore the guard silently.
#[async_trait]
pub trait GuardedDeletes: Send + Sync {
    /// Deletes the object unless it was written in a later second than `since`.
    async fn delete_unless_modified(&self, key: &str, since: Timestamp) -> Result<Written>;

    async fn history(&self, key: &str) -> Result<History>;

    /// Deletes one version for good. It is no error if that version has gone already.
    async fn delete_version(&self, key: &str, id: &str) -> Result<()>;
}
