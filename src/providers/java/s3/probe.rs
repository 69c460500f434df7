//! Finds out which conditional requests a store honours (really enforces). We have to test this,
//! because a store may silently ignore a condition that it does not support.
//!
//! A condition counts as missing only if the store's answers prove it. Otherwise we might send
//! unconditional writes to a store on which the servers rely on conditions.

use tokio::time::sleep;

use super::S3Store;
use super::conditions::{EtagForm, Honoured, is_same_etag};
use crate::lock::name;
use crate::providers::s3::client::{Bucket, Condition, NO_BODY, THROTTLE_PAUSE, Write, Written};
use crate::store::{Error, ErrorKind, Result};

/// How many times we test the store before we give up.
const MAX_PROBES: usize = 3;
const WRONG_ETAG: &str = "00000000000000000000000000000000";
const PUT: Write = Write::Put(&[]);

impl S3Store {
    /// Returns a new random key below the lock prefix, for a temporary test object.
    pub(super) fn scratch_key(&self) -> String {
        self.key(&name::scratch(self.clock.node().uuid()))
    }

    /// Tests which conditional requests the store honours. If a test finds that a PUT condition is
    /// missing, we accept the result only when two tests in a row agree. Fails if there is no
    /// accepted result after `MAX_PROBES` tests.
    pub(super) async fn probe_conditions(&self) -> Result<Honoured> {
        let mut previous = None;
        for _ in 0..MAX_PROBES {
            let found = self.probe_once().await?;
            tracing::debug!("probe: {found:?}");
            if let Some(found) = found.filter(|it| it.guards_every_put() || previous == found) {
                return Ok(found);
            }
            previous = found;
        }
        let why = format!(
            "{MAX_PROBES} probes left it in doubt which conditions {} honours, so no lock was changed",
            self.profile.address
        );
        Err(Error::new(ErrorKind::Unavailable, why).with_hint(
            "try again; if you know which conditions it honours, set them with --s3-conditions",
        ))
    }

    /// Tests the conditional requests once, and removes the temporary object. Returns `None` if the
    /// result is unclear.
    async fn probe_once(&self) -> Result<Option<Honoured>> {
        let key = self.scratch_key();
        let mut probe = Probe { bucket: &*self.bucket, key: &key, etag: String::new() };
        let found = match probe.run().await {
            // The probe's conditional DELETE has already removed the key.
            Ok(found) if found.delete.is_some() => return Ok(Some(found)),
            Ok(found) => Ok(Some(found)),
            Err(Inconclusive::Doubt) => Ok(None),
            Err(Inconclusive::Failure(error)) => Err(error),
        };
        let removed = probe.send_once(Write::Delete, Condition::Always).await;
        found.and_then(|found| removed.map(|_| found))
    }
}

/// One test of the store's conditional requests. The requests are sent one at a time, for a key
/// that nobody else uses.
struct Probe<'a> {
    bucket: &'a dyn Bucket,
    key: &'a str,
    /// The ETag from the last successful PUT. We update it after every PUT, because with KMS
    /// encryption each PUT gets a new ETag even if the body is the same.
    etag: String,
}

/// Why a test of the conditional requests gave no result.
enum Inconclusive {
    /// The answers contradict each other, for example because a request was retried after its reply
    /// was lost.
    Doubt,
    Failure(Error),
}

impl From<Error> for Inconclusive {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

impl Probe<'_> {
    /// Creates the temporary object, and tests PUT If-None-Match, PUT If-Match and DELETE If-Match
    /// on it. Returns those that the store honours.
    async fn run(&mut self) -> Result<Honoured, Inconclusive> {
        // A bucket's policy may forbid unconditional writes, so try a conditional write first.
        let first = match self.send(PUT, Condition::IfAbsent).await? {
            Written::NotImplemented => self.send(PUT, Condition::Always).await?,
            first => first,
        };
        if !matches!(first, Written::Done(_)) {
            return Err(Inconclusive::Doubt);
        }
        let create = self.is_refused(PUT, Condition::IfAbsent).await?;
        let replace = self.etag_form_for(PUT).await?;
        let delete = self.etag_form_for(Write::Delete).await?;
        // If the store accepted our DELETE but the object still exists, the answers contradict each
        // other.
        if delete.is_some() && self.bucket.get(self.key, NO_BODY).await?.is_some() {
            return Err(Inconclusive::Doubt);
        }
        Ok(Honoured { create, replace, delete })
    }

    /// Finds out how an ETag must be written in If-Match for this kind of `write`: with or without
    /// quotes. A form works if the store refuses a wrong ETag and accepts the right one. Returns
    /// `None` if no form works.
    async fn etag_form_for(&mut self, write: Write<'_>) -> Result<Option<EtagForm>, Inconclusive> {
        for etag_form in EtagForm::TO_TRY {
            if !self.is_refused(write, Condition::IfMatch(&etag_form.spell(WRONG_ETAG))).await? {
                return Ok(None);
            }
            if matches!(write, Write::Delete) {
                self.expect_unchanged().await?;
            }
            let right = etag_form.spell(&self.etag);
            match self.send(write, Condition::IfMatch(&right)).await? {
                Written::Done(_) => return Ok(Some(etag_form)),
                Written::Mismatch => self.expect_unchanged().await?,
                _ => return Err(Inconclusive::Doubt),
            }
        }
        Ok(None)
    }

    /// Fails with `Doubt` unless the temporary object still has the ETag from our last PUT.
    async fn expect_unchanged(&self) -> Result<(), Inconclusive> {
        match self.bucket.get(self.key, NO_BODY).await? {
            Some(object) if is_same_etag(&object.listed.etag, &self.etag) => Ok(()),
            _ => Err(Inconclusive::Doubt),
        }
    }

    /// Sends a write, and returns whether the store refused it with HTTP 404, 409 or 412.
    async fn is_refused(&mut self, write: Write<'_>, condition: Condition<'_>) -> Result<bool> {
        Ok(matches!(self.send(write, condition).await?, Written::Mismatch | Written::Conflict))
    }

    /// Sends a write, and repeats it once after a conflict, because a single HTTP 409 may be a
    /// temporary failure.
    async fn send(&mut self, write: Write<'_>, condition: Condition<'_>) -> Result<Written> {
        match self.send_once(write, condition).await? {
            Written::Conflict => self.send_once(write, condition).await,
            written => Ok(written),
        }
    }

    /// Sends one write, and remembers the new ETag after a successful PUT. Pauses first if the
    /// store limits the rate of writes.
    async fn send_once(&mut self, write: Write<'_>, condition: Condition<'_>) -> Result<Written> {
        if self.bucket.limits_writes() {
            sleep(THROTTLE_PAUSE).await;
        }
        let written = self.bucket.write(self.key, write, condition).await?;
        if let (Write::Put(_), Written::Done(etag)) = (write, &written) {
            self.etag.clone_from(etag);
        }
        Ok(written)
    }
}
