//! Checks whether a lifecycle rule would delete a lock too early.
//!
//! A durable hold is an operator's lock that lasts without a running process. It is written once
//! and is not renewed. So a rule that deletes old lock objects would also delete the hold, and
//! nobody would be told.

use std::time::Duration;

use futures::future::try_join_all;

use super::S3Store;
use crate::lock::{Span, Timestamp, UploadId, name};
use crate::providers::s3::client::{Expiry, NO_BODY};
use crate::store::{Error, ErrorKind, Result};

/// We use the expiry time that the store reports for an existing lock only if the lock is younger
/// than this. A lifecycle rule counts from the last write, so an older lock's expiry time does not
/// tell us when a newly written hold would expire.
const RECENTLY: Duration = Duration::from_secs(60 * 60);

impl S3Store {
    /// Fails if a lifecycle rule would delete a new lock for any of `ids` before the time `until`.
    /// We check both the bucket's rules and the expiry times that the store reports for existing
    /// locks.
    pub(super) async fn check_expiry(&self, ids: &[UploadId], until: Timestamp) -> Result<()> {
        let keys: Vec<_> = ids.iter().map(|id| self.key(&name::lock(id))).collect();
        let mut expiries = self.expiries_by_the_rules(&keys).await?;
        for keys in keys.chunks(self.profile.concurrency.max(1)) {
            let announced = try_join_all(keys.iter().map(|key| self.announced_expiry(key))).await?;
            expiries.extend(announced.into_iter().flatten());
        }
        let first = expiries.into_iter().min_by_key(|expiry| expiry.at);
        let Some(Expiry { rule, at }) = first.filter(|expiry| expiry.at < until) else {
            return Ok(());
        };
        let left = Span(at.since(self.clock.latest()));
        let why = format!(
            "the bucket's lifecycle rule {rule:?} may delete the lock in {left}, before the hold would end"
        );
        let hint = format!(
            "give a shorter --ttl and extend the hold in time with --resume, or exclude {} from the rule",
            self.profile.root
        );
        Err(Error::new(ErrorKind::Unsupported, why).with_hint(hint))
    }

    /// Returns when each matching lifecycle rule would delete one of `keys` that is written now.
    /// Returns an empty list if the store refuses to show the rules. Reading them needs an extra
    /// permission, and a hold can work without it.
    async fn expiries_by_the_rules(&self, keys: &[String]) -> Result<Vec<Expiry>> {
        let mut rules = match self.bucket.expiry_rules().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            rules => rules.unwrap_or_default(),
        };
        rules.retain(|rule| keys.iter().any(|key| key.starts_with(&rule.prefix)));
        let now = self.clock.latest();
        Ok(rules
            .into_iter()
            .map(|rule| Expiry { at: rule.when.for_one_written(now), rule: rule.id })
            .collect())
    }

    /// Returns the expiry from the `x-amz-expiration` header of the object at `key`, if that object
    /// was written recently.
    async fn announced_expiry(&self, key: &str) -> Result<Option<Expiry>> {
        let Some(object) = self.bucket.get(key, NO_BODY).await? else { return Ok(None) };
        let is_recent = |written_at| self.clock.earliest().since(written_at) < RECENTLY;
        Ok(object.expiry.filter(|_| object.listed.modified.is_none_or(is_recent)))
    }
}
