//! The `doctor --probe` checks of a bucket's conditional requests. A store "honours" a condition if
//! it really refuses a request whose condition is false.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use super::conditions::{EtagForm, Honoured};
use super::delete_guard::DeleteGuard;
use super::{Conditions, S3Store};
use crate::lock::{Span, name};
use crate::providers::s3::client::{Condition, NO_BODY, Write, Written};
use crate::store::{Check, Result};

/// How many requests we send at the same time in each step of a race.
const RACERS: usize = 4;
/// How many times we run the race.
const ROUNDS: usize = 3;

/// One step of a race, in which several conditional requests for one key run at the same time. Each
/// step uses the ETag from the winner of the previous step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RaceStep {
    Create,
    Replace(EtagForm),
    /// One request deletes the object and the others replace it. The first ETag form is for the
    /// PUTs, and the second is for the DELETE.
    Delete(EtagForm, EtagForm),
}

impl S3Store {
    /// Tests which conditional requests the store honours and whether they are atomic. Returns one
    /// `doctor` check for each result.
    pub(super) async fn condition_checks(&self) -> Result<Vec<Check>> {
        // Without conditional writes, a server writes its lease (the lock object), waits, and then
        // checks that nobody has overwritten it. That wait is called the jitter. We measure how
        // long one request takes, so that we can recommend a jitter.
        let started = Instant::now();
        self.bucket.get(&self.scratch_key(), NO_BODY).await?;
        let jitter = (started.elapsed() * 4).max(Duration::from_millis(20));
        let found = self.probe_conditions().await?;
        // If DELETE If-Match does not work, look for another safe way to delete.
        let guard = match found.delete {
            Some(_) => None,
            None => self.probe_delete_guard(found.create).await?,
        };

        let race = if found.create { Some(self.race_check(found).await?) } else { None };
        // We must not advise a condition that the store honours only when nobody races.
        let advice = match race.as_ref().and_then(|(_, lost_at)| *lost_at) {
            None => setting(found, guard, jitter),
            Some(step) => setting_without(step, jitter),
        };
        let checks = [
            create_check(found),
            replace_check(found),
            delete_check(found, guard).with_setting(advice),
        ];
        Ok(checks.into_iter().chain(race.map(|(check, _)| check)).collect())
    }

    /// Checks that only one of several concurrent conditional requests succeeds. A store can
    /// support a condition and still fail to apply it atomically.
    /// Also returns the step at which several requests won, if there was one.
    async fn race_check(&self, found: Honoured) -> Result<(Check, Option<RaceStep>)> {
        const NAME: &str = "conditions-race";
        if self.bucket.limits_writes() {
            let finding = "the store limits the writes to one key (429), so no race was run";
            return Ok((
                Check::warn(NAME, finding, "none is needed: tuslock waits and retries"),
                None,
            ));
        }
        // The test object has the name and content of a server's `<id>.mutex` object. If we crash
        // and leave it behind, the `sweep` command removes it.
        let key = self.key(&name::mutex(&name::scratch_id(self.clock.node().uuid())));
        for _ in 0..ROUNDS {
            let race_result = self.race(&key, found).await;
            self.bucket.delete(&key, Condition::Always).await?;
            let Some((step, winners)) = race_result? else { continue };
            let (condition, fix) = match step {
                RaceStep::Create => (
                    "PUT If-None-Match",
                    "--s3-conditions none, and configure the servers in the same way",
                ),
                RaceStep::Replace(_) => {
                    ("PUT If-Match", "--s3-conditions none; the servers do not use it")
                }
                RaceStep::Delete(..) => {
                    ("DELETE If-Match", "--s3-conditions put; the servers do not use it")
                }
            };
            let finding = format!("{winners} of {RACERS} racers won, so {condition} is not atomic");
            let fix = format!("do not rely on this condition: {fix}");
            return Ok((Check::fail(NAME, finding, fix), Some(step)));
        }
        let race = format!("race of {RACERS} conditional requests");
        Ok((Check::pass(NAME, format!("no {race} had two winners, in {ROUNDS} rounds")), None))
    }

    /// Runs one race on `key`, using the conditions that the store supports (`found`). A winner is
    /// a request that succeeds. Returns the first step that had more than one winner, together with
    /// the number of winners. Returns `None` if there was no such step.
    async fn race(&self, key: &str, found: Honoured) -> Result<Option<(RaceStep, usize)>> {
        let delete =
            found.replace.zip(found.delete).map(|(put, delete)| RaceStep::Delete(put, delete));
        let steps = [Some(RaceStep::Create), found.replace.map(RaceStep::Replace), delete];
        let mut etag = String::new();
        for (number, step) in steps.into_iter().flatten().enumerate() {
            let bodies: Vec<_> = (0..RACERS).map(|racer| format!("{number}{racer}")).collect();
            let requests = bodies.iter().enumerate().map(|(racer, body)| {
                self.send_racer_request(key, step, racer == 0, body.as_bytes(), &etag)
            });
            let mut winners = try_join_all(requests).await?;
            winners.retain(|written| matches!(written, Written::Done(_)));
            if winners.len() > 1 {
                return Ok(Some((step, winners.len())));
            }
            let Some(Written::Done(winner_etag)) = winners.pop() else { break };
            etag = winner_etag;
        }
        Ok(None)
    }

    /// Sends one of the concurrent requests of `step`. In the delete step, the first request is the
    /// DELETE and the others are PUTs.
    async fn send_racer_request(
        &self,
        key: &str,
        step: RaceStep,
        is_first_racer: bool,
        body: &[u8],
        etag: &str,
    ) -> Result<Written> {
        let (write, etag_form) = match step {
            RaceStep::Create => {
                return self.bucket.put(key, body.into(), Condition::IfAbsent).await;
            }
            RaceStep::Delete(_, etag_form) if is_first_racer => (Write::Delete, etag_form),
            RaceStep::Replace(etag_form) | RaceStep::Delete(etag_form, _) => {
                (Write::Put(body), etag_form)
            }
        };
        self.bucket.write(key, write, Condition::IfMatch(&etag_form.spell(etag))).await
    }
}

/// Returns the settings that `doctor` recommends for the servers and for tuslock. `found` lists the
/// conditions that the store honours, and `guard` is its other safe way to delete, if any. `jitter`
/// is the shortest time that a server should wait before it checks a lease that it has written.
fn setting(found: Honoured, guard: Option<DeleteGuard>, jitter: Duration) -> String {
    let for_servers = advice_for_servers(found.create, jitter);
    let word = match found.as_setting() {
        Conditions::Delete => "delete",
        Conditions::Put => "put",
        // The value `none` would turn off the conditions that the store does honour.
        Conditions::None if found.create || found.has_any_if_match() || guard.is_some() => "auto",
        Conditions::None => "none",
    };
    format!("{for_servers} For tuslock: --s3-conditions {word}.")
}

/// Like [`setting`], for a store on which the condition of `step` is not atomic.
fn setting_without(step: RaceStep, jitter: Duration) -> String {
    let for_servers = advice_for_servers(step != RaceStep::Create, jitter);
    let word = if matches!(step, RaceStep::Delete(..)) { "put" } else { "none" };
    format!("{for_servers} For tuslock: --s3-conditions {word}.")
}

/// Says how to configure the servers. They use only PUT If-None-Match, and `is_reliable` says
/// whether they can rely on that.
fn advice_for_servers(is_reliable: bool, jitter: Duration) -> String {
    if is_reliable {
        return "Leave the servers' conditional writes on.".into();
    }
    format!(
        "Switch the servers' conditional writes off, with a jitter of {} to {} or more (simulate --find-jitter tries ranges).",
        Span(jitter),
        Span(jitter * 3)
    )
}

/// Builds the `doctor` check that reports whether the store honours PUT If-None-Match.
fn create_check(found: Honoured) -> Check {
    const NAME: &str = "put-if-none-match";
    if found.create {
        return Check::pass(NAME, "PUT If-None-Match is honoured");
    }
    Check::fail(
        NAME,
        "PUT If-None-Match is ignored or refused, so servers that rely on it can take the same lock at the same time",
        "configure the servers as shown below, or move the locks to a store with conditional writes",
    )
}

/// Builds the `doctor` check that reports whether the store honours PUT If-Match.
fn replace_check(found: Honoured) -> Check {
    const NAME: &str = "put-if-match";
    let lack = "PUT If-Match is ignored or refused, so tuslock cannot change a lease atomically";
    let fix = "hold only in write mode, with --best-effort; the servers do not use PUT If-Match";
    match found.replace {
        Some(EtagForm::Bare) => {
            Check::pass(NAME, "PUT If-Match is honoured, for an ETag without quotes")
        }
        Some(_) => Check::pass(NAME, "PUT If-Match is honoured"),
        None if found.create => Check::warn(NAME, lack, fix),
        None => Check::fail(NAME, lack, fix),
    }
}

/// Builds the `doctor` check that reports whether the store honours DELETE If-Match. If it does
/// not, the check still passes when `guard` names another safe way to delete.
fn delete_check(found: Honoured, guard: Option<DeleteGuard>) -> Check {
    const NAME: &str = "delete-if-match";
    if found.delete.is_some() {
        return Check::pass(NAME, "DELETE If-Match refuses a wrong ETag and takes the right one");
    }
    let lack = "DELETE If-Match is ignored or refused";
    match guard {
        Some(DeleteGuard::UnmodifiedSince) => Check::pass(
            NAME,
            format!("{lack}, but sweep can use x-amz-delete-if-unmodified-since instead"),
        ),
        Some(DeleteGuard::VersionId) => {
            Check::pass(NAME, format!("{lack}, but sweep can delete by version id instead"))
        }
        None => Check::warn(
            NAME,
            format!("{lack}, so sweep keeps a stale lease until its upload is complete or gone"),
            "none is needed, since a stale lease blocks nobody. If the bucket keeps versions, allow s3:ListBucketVersions and s3:DeleteObjectVersion",
        ),
    }
}
