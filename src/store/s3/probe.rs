//! Finding out which conditions a store honours. Those that lack one ignore it without a word.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::S3Store;
use super::bucket::{Condition, Written};
use crate::lock::name;
use crate::store::{Conditions, Error, Result};

/// A service can be upgraded or replaced under a process that runs for months.
const PROBE_LIFE: Duration = Duration::from_secs(60 * 60);
const WRONG_ETAG: &str = "\"00000000000000000000000000000000\"";

/// What a store did with each condition, asked one request at a time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Findings {
    pub put_if_absent: bool,
    pub put_if_match: bool,
    pub delete_if_match: bool,
}

impl Findings {
    pub fn conditions(self) -> Conditions {
        match (self.put_if_absent && self.put_if_match, self.delete_if_match) {
            (true, true) => Conditions::Delete,
            (true, false) => Conditions::Put,
            (false, _) => Conditions::None,
        }
    }
}

/// The conditions that were configured, or that the last probe found.
#[derive(Default)]
pub(super) struct KnownConditions {
    configured: Option<Conditions>,
    probed: Mutex<Option<(Conditions, Instant)>>,
    /// Held during a probe, so that callers share one.
    probing: tokio::sync::Mutex<()>,
}

impl KnownConditions {
    pub fn new(configured: Option<Conditions>) -> Self {
        Self { configured, ..Self::default() }
    }

    pub fn last(&self) -> Option<Conditions> {
        self.younger_than(Duration::MAX)
    }

    fn younger_than(&self, max_age: Duration) -> Option<Conditions> {
        let recent = self.probed.lock().filter(|(_, at)| at.elapsed() < max_age);
        self.configured.or(recent.map(|(found, _)| found))
    }

    async fn refresh(&self, probe: impl Future<Output = Result<Conditions>>) -> Result<Conditions> {
        let _probing = self.probing.lock().await;
        if let Some(known) = self.younger_than(PROBE_LIFE) {
            return Ok(known);
        }
        let found = probe.await?;
        *self.probed.lock() = Some((found, Instant::now()));
        Ok(found)
    }
}

impl S3Store {
    /// Probes only if nothing is known, so that no renewal waits for a probe. On a store that
    /// ignores conditions, an unprobed conditional PUT would overwrite a server's live lease.
    pub(crate) async fn conditions(&self) -> Result<Conditions> {
        match self.conditions.last() {
            Some(known) => Ok(known),
            None => self.fresh_conditions().await,
        }
    }

    /// Probes again if the last finding has expired. For the start of a sweep or a hold.
    pub(super) async fn fresh_conditions(&self) -> Result<Conditions> {
        let probe = async {
            match self.probe_conditions().await?.conditions() {
                // Believed wrongly, this finding would have us write without conditions beside
                // servers that rely on them. One stray 409 must not be enough.
                Conditions::None => Ok(self.probe_conditions().await?.conditions()),
                found => Ok(found),
            }
        };
        self.conditions.refresh(probe).await
    }

    pub(super) fn scratch_key(&self) -> String {
        self.key(&name::scratch(self.clock.node().uuid()))
    }

    pub(super) async fn probe_conditions(&self) -> Result<Findings> {
        let key = self.scratch_key();
        let findings = self.probe_key(&key).await;
        tracing::debug!("probe: {findings:?}");
        if findings.as_ref().is_ok_and(|findings| findings.delete_if_match) {
            return findings;
        }
        let removed = self.bucket.delete(&key, Condition::Always).await;
        findings.and_then(|findings| removed.map(|_| findings))
    }

    async fn probe_key(&self, key: &str) -> Result<Findings> {
        let put = |condition| self.bucket.put(key, Vec::new(), condition);
        let exists = || async { Ok::<_, Error>(self.bucket.get(key, 0).await?.is_some()) };
        let wrong = Condition::IfMatch(WRONG_ETAG);
        let mut findings = Findings::default();

        // A bucket's policy may forbid plain writes, so the first is conditional where it can be.
        let first = match put(Condition::IfAbsent).await? {
            Written::NotImplemented => put(Condition::Always).await?,
            first => first,
        };
        let Written::Done(mut etag) = first else { return Ok(findings) };
        findings.put_if_absent = put(Condition::IfAbsent).await? == Written::Conflict;
        if put(wrong).await? == Written::Conflict
            && let Written::Done(rewritten) =
                self.bucket.put(key, Vec::new(), Condition::IfMatch(&etag)).await?
        {
            // Under SSE-KMS the same body gets a new ETag each time.
            etag = rewritten;
            findings.put_if_match = true;
        }
        findings.delete_if_match = self.bucket.delete(key, wrong).await? == Written::Conflict
            && exists().await?
            && self.bucket.delete(key, Condition::IfMatch(&etag)).await? != Written::NotImplemented
            && !exists().await?;
        Ok(findings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_finding_expires_and_a_setting_does_not() {
        let probe = |found| std::future::ready(Ok(found));
        let probed = KnownConditions::new(None);
        let configured = KnownConditions::new(Some(Conditions::None));
        assert_eq!(probed.refresh(probe(Conditions::Put)).await.unwrap(), Conditions::Put);
        assert_eq!(probed.refresh(probe(Conditions::Delete)).await.unwrap(), Conditions::Put);

        tokio::time::advance(PROBE_LIFE).await;
        assert_eq!(probed.last(), Some(Conditions::Put));
        assert_eq!(probed.refresh(probe(Conditions::Delete)).await.unwrap(), Conditions::Delete);
        assert_eq!(configured.refresh(probe(Conditions::Put)).await.unwrap(), Conditions::None);
    }
}
