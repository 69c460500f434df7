//! Finding out which conditions a store honours. Those that lack one ignore it without a word.

use super::S3Store;
use super::bucket::{Condition, Written};
use crate::lock::name;
use crate::store::{Conditions, Error, Result};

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

impl S3Store {
    /// The configured conditions, or else those that one probe finds. On a store that ignores
    /// them, an unprobed conditional PUT would overwrite a server's live lease.
    pub(crate) async fn conditions(&self) -> Result<Conditions> {
        let probe = || async {
            match self.try_conditions().await?.conditions() {
                // Believed wrongly, this finding would have us write without conditions beside
                // servers that rely on them. One stray 409 must not be enough.
                Conditions::None => Ok(self.try_conditions().await?.conditions()),
                found => Ok(found),
            }
        };
        self.conditions.get_or_try_init(probe).await.copied()
    }

    pub(super) fn scratch_key(&self) -> String {
        self.key(&name::scratch(self.clock.node().uuid()))
    }

    pub(super) async fn try_conditions(&self) -> Result<Findings> {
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
            (findings.put_if_match, etag) = (true, rewritten);
        }
        findings.delete_if_match = self.bucket.delete(key, wrong).await? == Written::Conflict
            && exists().await?
            && self.bucket.delete(key, Condition::IfMatch(&etag)).await? != Written::NotImplemented
            && !exists().await?;
        Ok(findings)
    }
}
