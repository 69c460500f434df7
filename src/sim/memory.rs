//! An in-memory model of an S3 bucket. The model has latency, can ignore the conditions of
//! requests, and can make requests fail.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::providers::java::s3::Conditions;
use crate::providers::s3::client::{
    Bucket, Condition, ExpiryRule, Listed, Object, Page, UserMetadata, Written,
};
use crate::store::{Error, ErrorKind, Node, Result, StoreClock};

/// How the in-memory bucket behaves.
#[derive(Clone, Debug)]
pub struct Model {
    /// The range of a request's round-trip time. The request and the reply each take half of a
    /// random value from this range.
    pub latency: RangeInclusive<Duration>,
    /// The conditions that the bucket enforces. It silently ignores all other conditions.
    pub honoured: Conditions,
    /// The conditions that the replicas (the simulated servers and operators) rely on.
    pub assumed: Conditions,
    /// The fraction of requests that go wrong. Such a request is refused, or is applied but gets no
    /// reply, or is applied twice.
    pub fault_rate: f64,
}

impl Model {
    /// Creates a model without faults. The bucket enforces `conditions`, and the replicas rely on
    /// exactly those conditions.
    pub fn new(latency: RangeInclusive<Duration>, conditions: Conditions) -> Self {
        Self { latency, honoured: conditions, assumed: conditions, fault_rate: 0.0 }
    }
}

/// The value of `may_resend` for a request that the SDK sends again after a lost reply.
const MAY_RESEND: bool = true;
/// The value of `may_resend` for a request that is never sent twice.
const SEND_ONCE: bool = false;

type Objects = BTreeMap<String, Object>;

/// One client's connection to the bucket.
#[derive(Clone)]
pub(super) struct MemoryBucket {
    model: Model,
    /// The source of the bucket's time and of random numbers.
    node: Node,
    objects: Arc<Mutex<Objects>>,
    /// The client's estimate of the bucket's time, which each reply updates.
    clock: StoreClock,
}

/// The ways in which a request can go wrong.
#[derive(PartialEq)]
enum Fault {
    /// The request was not applied.
    Refused,
    /// The request was applied, but the client got no reply.
    ReplyLost,
    /// The reply was lost, and the SDK sent the request again.
    Resent,
}

impl MemoryBucket {
    pub fn new(model: Model, node: Node) -> Self {
        Self { model, node, objects: Arc::default(), clock: StoreClock::default() }
    }

    /// Returns another connection to the same objects, for a client that has its own `clock`.
    pub fn client(&self, clock: StoreClock) -> Self {
        Self { clock, ..self.clone() }
    }

    /// Picks the fault for the next request, if any. The three kinds are equally likely.
    fn fault(&self) -> Option<Fault> {
        if self.model.fault_rate == 0.0 {
            return None;
        }
        // `fraction` is a random number from 0 to 1. The result is below 3 with a probability of
        // `fault_rate`, and each third of that range selects one kind of fault.
        match self.node.fraction() / self.model.fault_rate * 3.0 {
            ..1.0 => Some(Fault::Refused),
            ..2.0 => Some(Fault::ReplyLost),
            ..3.0 => Some(Fault::Resent),
            _ => None,
        }
    }

    /// Simulates one request, with latency and possibly a fault. `apply` is the request's effect on
    /// the bucket. `may_resend` says whether the SDK may send the request again after a lost reply.
    async fn request<T>(&self, may_resend: bool, apply: impl Fn(&mut Objects) -> T) -> Result<T> {
        // Each call of `travel` waits for the travel time of one message (a request or a reply).
        let travel =
            || sleep(self.node.between(*self.model.latency.start(), *self.model.latency.end()) / 2);
        let apply = || apply(&mut self.objects.lock());
        let fault = self.fault();
        travel().await;
        let mut reply = (fault != Some(Fault::Refused)).then(apply);
        let answered_at = self.node.now();
        travel().await;
        match fault {
            Some(Fault::Resent) if may_resend => {
                travel().await;
                reply = Some(apply());
                travel().await;
            }
            Some(_) => reply = None,
            None => {}
        }
        let reply = reply.ok_or_else(|| Error::new(ErrorKind::Unavailable, "an injected fault"))?;
        // The client learns the time from the HTTP Date header, which has only whole seconds.
        let date = answered_at.shifted(-(answered_at.millis() % 1000));
        self.clock.observe(date, StoreClock::HTTP_DATE_RESOLUTION);
        Ok(reply)
    }

    /// Returns whether a request with `condition` may change the object `current`. If the bucket
    /// does not support the `needed` level of conditions, it ignores the condition.
    fn allows(&self, needed: Conditions, condition: Condition, current: Option<&Object>) -> bool {
        if self.model.honoured < needed {
            return true;
        }
        match condition {
            Condition::Always | Condition::Once => true,
            Condition::IfAbsent => current.is_none(),
            Condition::IfMatch(etag) => current.is_some_and(|object| object.listed.etag == etag),
        }
    }
}

#[async_trait]
impl Bucket for MemoryBucket {
    /// Returns all matching objects in one page, so no token for a next page is needed.
    async fn list(&self, prefix: &str, _token: Option<&str>) -> Result<Page> {
        self.request(MAY_RESEND, |objects| {
            let listed = objects.values().map(|object| object.listed.clone());
            Page {
                objects: listed.filter(|object| object.key.starts_with(prefix)).collect(),
                next: None,
            }
        })
        .await
    }

    async fn first_names(
        &self,
        prefix: &str,
        limit: u16,
        is_one_level: bool,
    ) -> Result<Vec<String>> {
        let keys = self.list(prefix, None).await?.objects.into_iter().map(|object| object.key);
        let name_of = |key: String| match key[prefix.len()..].find('/').filter(|_| is_one_level) {
            Some(slash) => key[..=prefix.len() + slash].into(),
            None => key,
        };
        let names: BTreeSet<String> = keys.map(name_of).collect();
        Ok(names.into_iter().take(limit.into()).collect())
    }

    /// Ignores the size limit, because the whole object is already in memory.
    async fn get(&self, key: &str, _limit: usize) -> Result<Option<Object>> {
        self.request(MAY_RESEND, |objects| objects.get(key).cloned()).await
    }

    /// Stores `body` under `key` if `condition` allows it. The ETag is a hash of the body.
    async fn put(&self, key: &str, body: Vec<u8>, condition: Condition<'_>) -> Result<Written> {
        let mut hasher = DefaultHasher::new();
        body.hash(&mut hasher);
        let etag = format!("\"{}\"", hasher.finish());
        let size = body.len() as u64;
        let may_resend = !matches!(condition, Condition::Once);
        self.request(may_resend, |objects| {
            // If the bucket supports conditions only on PUT, it behaves like MinIO: If-Match
            // succeeds when the key does not exist.
            let skips_condition =
                self.model.honoured == Conditions::Put && !objects.contains_key(key);
            if !skips_condition && !self.allows(Conditions::Put, condition, objects.get(key)) {
                return Written::Mismatch;
            }
            let listed = Listed {
                key: key.into(),
                size,
                modified: Some(self.node.now()),
                etag: etag.clone(),
            };
            let (body, metadata) = (Some(body.clone()), UserMetadata::new());
            objects.insert(key.into(), Object { listed, body, expiry: None, metadata });
            Written::Done(etag.clone())
        })
        .await
    }

    async fn delete(&self, key: &str, condition: Condition<'_>) -> Result<Written> {
        self.request(MAY_RESEND, |objects| {
            if !self.allows(Conditions::Delete, condition, objects.get(key)) {
                return Written::Mismatch;
            }
            objects.remove(key);
            Written::Done(String::new())
        })
        .await
    }

    async fn delete_once(&self, key: &str, _within: Duration) -> Result<Written> {
        self.request(SEND_ONCE, |objects| objects.remove(key)).await?;
        Ok(Written::Done(String::new()))
    }

    /// Always `false`, because the model keeps only the latest version of each object.
    async fn is_versioned(&self) -> Result<bool> {
        Ok(false)
    }

    /// Returns no rules, because the model never deletes an object by itself.
    async fn expiry_rules(&self) -> Result<Vec<ExpiryRule>> {
        Ok(Vec::new())
    }
}
