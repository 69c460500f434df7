//! Which conditions a store honours, and writing under them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::client::{Condition, Write, Written};
use super::{Conditions, S3Store};
use crate::lock::Artifact;
use crate::providers::java::signals::ObjectStore;
use crate::store::{Error, ErrorKind, Result};

/// A service can be upgraded or replaced under a process that runs for months.
pub(super) const PROBE_LIFE: Duration = Duration::from_secs(60 * 60);

/// A store may have any of these without the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Honoured {
    /// PUT If-None-Match, which is all that the servers use.
    pub create: bool,
    /// PUT If-Match.
    pub replace: Option<EtagForm>,
    /// DELETE If-Match.
    pub delete: Option<EtagForm>,
}

/// How a store wants the ETag in If-Match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EtagForm {
    Quoted,
    /// Ceph refuses the quotes that it sends itself.
    Bare,
    /// The condition was configured, so the first write has to find out.
    Untried,
}

impl EtagForm {
    pub const TO_TRY: [Self; 2] = [Self::Quoted, Self::Bare];

    pub fn spell(self, etag: &str) -> String {
        // A proxy that compresses replies marks their ETags as weak.
        let bare = etag.trim_start_matches("W/").trim_matches('"');
        if self == Self::Bare { bare.into() } else { format!("\"{bare}\"") }
    }
}

impl Honoured {
    fn configured(conditions: Conditions) -> Self {
        Self {
            create: conditions >= Conditions::Put,
            replace: (conditions >= Conditions::Put).then_some(EtagForm::Untried),
            delete: (conditions >= Conditions::Delete).then_some(EtagForm::Untried),
        }
    }

    /// Whether no write of a lease can undo another.
    pub fn guards_every_put(self) -> bool {
        self.create && self.replace.is_some()
    }

    pub fn has_any_if_match(self) -> bool {
        self.replace.is_some() || self.delete.is_some()
    }

    /// The most that could be configured for such a store.
    pub fn as_setting(self) -> Conditions {
        match (self.guards_every_put(), self.delete) {
            (true, Some(_)) => Conditions::Delete,
            (true, None) => Conditions::Put,
            (false, _) => Conditions::None,
        }
    }

    fn if_match(&mut self, write: Write) -> &mut Option<EtagForm> {
        match write {
            Write::Put(_) => &mut self.replace,
            Write::Delete => &mut self.delete,
        }
    }
}

/// The conditions that were configured, or that the last probe found.
#[derive(Default)]
pub(super) struct KnownConditions {
    known: Mutex<Option<Known>>,
    /// Held during a probe, so that callers share one.
    probing: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy)]
struct Known {
    honoured: Honoured,
    /// `None` if it was configured.
    probed_at: Option<Instant>,
}

impl KnownConditions {
    pub fn new(configured: Option<Conditions>) -> Self {
        let honoured = configured.map(Honoured::configured);
        let known = honoured.map(|honoured| Known { honoured, probed_at: None });
        Self { known: Mutex::new(known), ..Self::default() }
    }

    pub fn last(&self) -> Option<Honoured> {
        self.known.lock().map(|known| known.honoured)
    }

    async fn refresh(&self, probe: impl Future<Output = Result<Honoured>>) -> Result<Honoured> {
        let _probing = self.probing.lock().await;
        let is_fresh = |it: &Known| it.probed_at.is_none_or(|at| at.elapsed() < PROBE_LIFE);
        let fresh = self.known.lock().filter(is_fresh);
        if let Some(known) = fresh {
            return Ok(known.honoured);
        }
        let honoured = probe.await?;
        *self.known.lock() = Some(Known { honoured, probed_at: Some(Instant::now()) });
        Ok(honoured)
    }

    fn learn(&self, write: Write, etag_form: EtagForm) {
        if let Some(known) = &mut *self.known.lock() {
            *known.honoured.if_match(write) = Some(etag_form);
        }
    }
}

impl S3Store {
    /// Probes only if nothing is known, so that no renewal waits for a probe. On a store that
    /// ignores conditions, an unprobed conditional PUT would overwrite a server's live lease.
    pub(super) async fn honoured(&self) -> Result<Honoured> {
        match self.conditions.last() {
            Some(known) => Ok(known),
            None => self.freshly_honoured().await,
        }
    }

    /// Probes again if the last finding has expired. For the start of a sweep or a hold.
    pub(super) async fn freshly_honoured(&self) -> Result<Honoured> {
        self.conditions.refresh(self.probe_conditions()).await
    }

    /// Makes the object `name` if there is none. For a store that honours that condition.
    pub(super) async fn create(&self, name: &str, body: &[u8]) -> Result<Written> {
        match self.bucket.put(&self.key(name), body.into(), Condition::IfAbsent).await? {
            Written::NotImplemented => Err(refusal("does not implement If-None-Match")),
            written => Ok(written),
        }
    }

    /// Writes if the object still is as it was `seen`. For a store that honours that condition.
    pub(super) async fn if_unchanged(&self, seen: &Artifact, write: Write<'_>) -> Result<Written> {
        if let Some(known @ (EtagForm::Quoted | EtagForm::Bare)) =
            *self.honoured().await?.if_match(write)
        {
            return self.write_if_match(seen, write, known).await;
        }
        for etag_form in EtagForm::TO_TRY {
            let written = self.write_if_match(seen, write, etag_form).await?;
            if matches!(written, Written::Done(_)) {
                self.conditions.learn(write, etag_form);
            }
            if written != Written::Mismatch || !self.is_unchanged(seen).await? {
                return Ok(written);
            }
        }
        Err(refusal("refuses If-Match with the right ETag, in quotes and without"))
    }

    async fn write_if_match(
        &self,
        seen: &Artifact,
        write: Write<'_>,
        etag_form: EtagForm,
    ) -> Result<Written> {
        if seen.version.is_empty() {
            return Err(refusal("gives no ETag"));
        }
        let etag = etag_form.spell(&seen.version);
        match self.bucket.write(&self.key(&seen.name), write, Condition::IfMatch(&etag)).await? {
            Written::NotImplemented => Err(refusal("does not implement If-Match")),
            written => Ok(written),
        }
    }

    async fn is_unchanged(&self, seen: &Artifact) -> Result<bool> {
        let fresh = self.read(&seen.name).await?;
        Ok(fresh.is_some_and(|fresh| is_same_etag(&fresh.version, &seen.version)))
    }
}

pub(super) fn is_same_etag(first: &str, second: &str) -> bool {
    EtagForm::Bare.spell(first) == EtagForm::Bare.spell(second)
}

fn refusal(what_it_does: &str) -> Error {
    let why = format!("this S3 store lacks a condition that was assumed: it {what_it_does}");
    Error::new(ErrorKind::Unsupported, why).with_hint("pass --s3-conditions auto")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_finding_expires_and_a_setting_does_not() {
        let [none, put, delete] =
            [Conditions::None, Conditions::Put, Conditions::Delete].map(Honoured::configured);
        let probe = |found| std::future::ready(Ok(found));
        let probed = KnownConditions::new(None);
        let configured = KnownConditions::new(Some(Conditions::None));
        assert_eq!(probed.refresh(probe(put)).await.unwrap(), put);
        assert_eq!(probed.refresh(probe(delete)).await.unwrap(), put);

        tokio::time::advance(PROBE_LIFE).await;
        assert_eq!(probed.last(), Some(put));
        assert_eq!(probed.refresh(probe(delete)).await.unwrap(), delete);
        assert_eq!(configured.refresh(probe(put)).await.unwrap(), none);
    }
}
