//! What `doctor` asks of a bucket.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use super::S3Store;
use super::bucket::{Condition, Written};
use super::probe::Findings;
use crate::lock::Span;
use crate::store::objects::check_server;
use crate::store::{Check, Conditions, Result, Status};

const RACERS: usize = 4;
const ROUNDS: usize = 3;
const LEAVE_ON: &str = "Leave the servers' conditional writes on.";

impl S3Store {
    pub(super) async fn read_only_checks(&self) -> Vec<Check> {
        vec![check_server(self).await, self.versioning().await]
    }

    async fn versioning(&self) -> Check {
        const NAME: &str = "versioning";
        let rule = serde_json::json!({
            "ID": "expire-lock-versions",
            "Status": "Enabled",
            "Filter": { "Prefix": self.profile.root },
            "NoncurrentVersionExpiration": { "NoncurrentDays": 1 },
            "Expiration": { "ExpiredObjectDeleteMarker": true },
        });
        match self.bucket.is_versioned().await {
            Ok(false) => Check::pass(NAME, "the bucket keeps no versions"),
            Ok(true) => Check::warn(
                NAME,
                "the bucket keeps versions, so every heartbeat adds one and every release a delete marker",
                format!("add this lifecycle rule: {rule}"),
            ),
            Err(error) => {
                let error = error.with_hint("allow s3:GetBucketVersioning, or look in the console");
                Check::from_error(NAME, Status::Warn, &error)
            }
        }
    }

    pub(super) async fn condition_checks(&self) -> Result<Vec<Check>> {
        let started = Instant::now();
        self.bucket.get(&self.scratch_key(), 0).await?;
        let jitter = (started.elapsed() * 4).max(Duration::from_millis(20));
        let found = self.probe_conditions().await?;

        let setting = match found.conditions() {
            Conditions::Delete => format!("{LEAVE_ON} For tuslock: --s3-conditions delete."),
            Conditions::Put => format!("{LEAVE_ON} For tuslock: --s3-conditions put."),
            Conditions::None => format!(
                "Switch the servers' conditional writes off, with a jitter of {} to {} or more (simulate --find-jitter tries ranges). For tuslock: --s3-conditions none.",
                Span(jitter),
                Span(jitter * 3)
            ),
        };
        let mut checks = vec![
            put_check("put-if-none-match", "If-None-Match", found.put_if_absent),
            put_check("put-if-match", "If-Match", found.put_if_match),
            delete_check(found).with_setting(setting),
        ];
        if found.conditions() != Conditions::None {
            checks.push(self.race_check(found.conditions()).await?);
        }
        Ok(checks)
    }

    /// A store can read a condition and still not apply it atomically.
    async fn race_check(&self, conditions: Conditions) -> Result<Check> {
        const NAME: &str = "conditions-race";
        // Named and filled like a mutex, it is swept if we die.
        let key = self.scratch_key().replace(".stop", ".mutex");
        let mut most = 0;
        for _ in 0..ROUNDS {
            let winners = self.race(&key, conditions).await;
            self.bucket.delete(&key, Condition::Always).await?;
            most = most.max(winners?);
        }
        let racing = format!("{RACERS} racing conditional requests");
        if most != 1 {
            let finding = format!("{most} of {racing} won, so conditions are not atomic");
            let fix =
                "treat the store as having none: --s3-conditions none, and the servers likewise";
            return Ok(Check::fail(NAME, finding, fix));
        }
        let race = format!("race of {RACERS} conditional requests");
        Ok(Check::pass(NAME, format!("each {race} had one winner, in {ROUNDS} rounds")))
    }

    /// The most winners of a race to create `key`, one to replace it and one to replace or delete it.
    async fn race(&self, key: &str, conditions: Conditions) -> Result<usize> {
        let mut most = 0;
        let mut etag: Option<String> = None;
        let laps = if conditions == Conditions::Delete { 3 } else { 2 };
        for lap in 0..laps {
            let condition = etag.as_deref().map_or(Condition::IfAbsent, Condition::IfMatch);
            let requests = (0..RACERS).map(|racer| match (lap, racer) {
                (2, 0) => self.bucket.delete(key, condition),
                _ => self.bucket.put(key, format!("{lap}{racer}").into_bytes(), condition),
            });
            let mut winners = try_join_all(requests).await?;
            winners.retain(|written| matches!(written, Written::Done(_)));
            most = most.max(winners.len());
            let Some(Written::Done(won)) = winners.pop() else { break };
            etag = Some(won);
        }
        Ok(most)
    }
}

fn put_check(name: &'static str, header: &str, is_honoured: bool) -> Check {
    if is_honoured {
        return Check::pass(name, format!("PUT {header} is honoured"));
    }
    let finding =
        format!("PUT {header} is ignored or refused, so servers that rely on it exclude nobody");
    let fix = "set the servers as below, or move the locks to a store with conditional writes";
    Check::fail(name, finding, fix)
}

fn delete_check(found: Findings) -> Check {
    const NAME: &str = "delete-if-match";
    if found.delete_if_match {
        return Check::pass(NAME, "DELETE If-Match refuses a wrong ETag and takes the right one");
    }
    let fix = if found.put_if_match {
        "none is needed: sweep swaps in a lease of its own first"
    } else {
        "sweep removes leases only with --best-effort"
    };
    Check::warn(NAME, "DELETE If-Match is ignored or refused", fix)
}
