//! Tracks which conditional requests a store honours, and sends conditional writes. A store
//! "honours" a condition if it really refuses a request whose condition is false.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Conditions, S3Store};
use crate::lock::Artifact;
use crate::providers::java::signals::ObjectStore;
use crate::providers::s3::client::{Condition, Write, Written};
use crate::store::{Error, ErrorKind, Result};

/// How long we trust the result of a probe. A probe tests which conditional requests the store
/// honours. The result must expire, because tuslock can run for months while the service is
/// upgraded or replaced.
pub(super) const PROBE_LIFE: Duration = Duration::from_secs(60 * 60);

/// The conditional requests that a store honours. A store may honour any combination of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Honoured {
    /// Whether PUT If-None-Match works. This is the only condition that the servers use.
    pub create: bool,
    /// The ETag form with which PUT If-Match works, or `None` if it does not work.
    pub replace: Option<EtagForm>,
    /// The ETag form with which DELETE If-Match works, or `None` if it does not work.
    pub delete: Option<EtagForm>,
}

/// The form in which a store expects the ETag in If-Match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EtagForm {
    Quoted,
    /// Without quotes. Ceph sends ETags with quotes, but refuses them in that form.
    Bare,
    /// Not known yet, because the condition was configured and not probed. Each write tries the
    /// quoted form and, if necessary, the bare form, until a write succeeds.
    Untried,
}

impl EtagForm {
    pub const TO_TRY: [Self; 2] = [Self::Quoted, Self::Bare];

    /// Formats `etag` in this form.
    pub fn spell(self, etag: &str) -> String {
        // Remove the prefix `W/` (a weak ETag), which a proxy adds when it compresses a reply.
        let bare = etag.trim_start_matches("W/").trim_matches('"');
        if self == Self::Bare { bare.into() } else { format!("\"{bare}\"") }
    }
}

impl Honoured {
    /// Converts a value of `--s3-conditions` into the conditions that we assume the store honours.
    fn configured(conditions: Conditions) -> Self {
        Self {
            create: conditions >= Conditions::Put,
            replace: (conditions >= Conditions::Put).then_some(EtagForm::Untried),
            delete: (conditions >= Conditions::Delete).then_some(EtagForm::Untried),
        }
    }

    /// Whether both creating and replacing a lease (a lock object) can be conditional, so that no
    /// write can overwrite another by accident.
    pub fn guards_every_put(self) -> bool {
        self.create && self.replace.is_some()
    }

    /// Whether If-Match works for PUT, for DELETE, or for both.
    pub fn has_any_if_match(self) -> bool {
        self.replace.is_some() || self.delete.is_some()
    }

    /// Returns the strongest `--s3-conditions` value that is correct for this store.
    pub fn as_setting(self) -> Conditions {
        match (self.guards_every_put(), self.delete) {
            (true, Some(_)) => Conditions::Delete,
            (true, None) => Conditions::Put,
            (false, _) => Conditions::None,
        }
    }

    /// Returns the If-Match field for `write`: `replace` for a PUT, and `delete` for a DELETE.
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
    /// This mutex is locked during a probe, so that concurrent callers wait for that probe and do
    /// not start another one.
    probing: tokio::sync::Mutex<()>,
}

/// The conditions that the store honours, and when we tested them.
#[derive(Clone, Copy)]
struct Known {
    honoured: Honoured,
    /// When the probe ran. `None` if the conditions were configured and not probed.
    probed_at: Option<Instant>,
}

impl KnownConditions {
    /// Starts with the conditions from `--s3-conditions`. If `configured` is `None`, nothing is
    /// known until the first probe.
    pub fn new(configured: Option<Conditions>) -> Self {
        let honoured = configured.map(Honoured::configured);
        let known = honoured.map(|honoured| Known { honoured, probed_at: None });
        Self { known: Mutex::new(known), ..Self::default() }
    }

    /// Returns the conditions that were configured or last probed, even if that probe has expired.
    /// Returns `None` if nothing is known yet.
    pub fn last(&self) -> Option<Honoured> {
        self.known.lock().map(|known| known.honoured)
    }

    /// Returns the known conditions. Runs `probe` first if they are unknown or have expired.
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

    /// Remembers the ETag form that the store accepted for this kind of write.
    fn learn(&self, write: Write, etag_form: EtagForm) {
        if let Some(known) = &mut *self.known.lock() {
            *known.honoured.if_match(write) = Some(etag_form);
        }
    }
}

impl S3Store {
    /// Returns the conditions that the store honours.
    ///
    /// Probes only if nothing is known yet, so that a renewal never waits for a probe. The first
    /// probe is necessary: on a store that ignores conditions, a conditional PUT would overwrite a
    /// server's live lease.
    pub(super) async fn honoured(&self) -> Result<Honoured> {
        match self.conditions.last() {
            Some(known) => Ok(known),
            None => self.freshly_honoured().await,
        }
    }

    /// Like `honoured`, but probes again if the last result has expired. Call this before starting
    /// to remove abandoned locks (a sweep) or to hold a lock for an operator.
    pub(super) async fn freshly_honoured(&self) -> Result<Honoured> {
        self.conditions.refresh(self.probe_conditions()).await
    }

    /// Creates the object `name` if it does not exist. The store must honour PUT If-None-Match.
    pub(super) async fn create(&self, name: &str, body: &[u8]) -> Result<Written> {
        match self.bucket.put(&self.key(name), body.into(), Condition::IfAbsent).await? {
            Written::NotImplemented => Err(refusal("does not implement If-None-Match")),
            written => Ok(written),
        }
    }

    /// Replaces or deletes the object if it has not changed since we read it as `seen`. The store
    /// must honour If-Match for this kind of write.
    pub(super) async fn if_unchanged(&self, seen: &Artifact, write: Write<'_>) -> Result<Written> {
        if let Some(known @ (EtagForm::Quoted | EtagForm::Bare)) =
            *self.honoured().await?.if_match(write)
        {
            return self.write_if_match(seen, write, known).await;
        }
        // We do not know yet whether the store wants the ETag with or without quotes. If the store
        // reports a mismatch although the object is unchanged, the form was wrong, so we try the
        // other.
        for etag_form in EtagForm::TO_TRY {
            let written = self.write_if_match(seen, write, etag_form).await?;
            if matches!(written, Written::Done(_)) {
                self.conditions.learn(write, etag_form);
            }
            if written != Written::Mismatch || !self.is_unchanged(seen).await? {
                return Ok(written);
            }
        }
        Err(refusal("refuses If-Match with the right ETag, both with and without quotes"))
    }

    /// Sends `write` with the ETag of `seen` in If-Match, formatted as `etag_form`. Fails if there
    /// is no ETag, or if the store does not implement If-Match.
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

    /// Reads the object again, and returns whether it still exists with the ETag of `seen`.
    async fn is_unchanged(&self, seen: &Artifact) -> Result<bool> {
        let fresh = self.read(&seen.name).await?;
        Ok(fresh.is_some_and(|fresh| is_same_etag(&fresh.version, &seen.version)))
    }
}

/// Whether two ETags are equal, ignoring quotes and the prefix `W/`.
pub(super) fn is_same_etag(first: &str, second: &str) -> bool {
    EtagForm::Bare.spell(first) == EtagForm::Bare.spell(second)
}

/// Builds the error for a store that lacks a condition that we relied on. `what_it_does` completes
/// the message, as in "it gives no ETag".
fn refusal(what_it_does: &str) -> Error {
    let why = format!("this S3 store lacks a condition that tuslock relies on: it {what_it_does}");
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
