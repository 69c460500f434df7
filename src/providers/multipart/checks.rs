//! The `doctor` checks. They look for anything that aborts a multipart upload and leaves its info,
//! because the server then tells the client that the upload is complete.

use async_trait::async_trait;

use super::MultipartStore;
use crate::providers::s3::AbortRule;
use crate::providers::s3::client::{Bucket, ExpiryRule, Schedule};
use crate::store::{Check, Diagnostics, Result, Status};

const CONSEQUENCE: &str =
    "A client that returns later is told that its upload is complete, and there is no file";

#[async_trait]
impl Diagnostics for MultipartStore {
    async fn checks(&self) -> Result<Vec<Check>> {
        let mut checks = vec![self.bucket.check_credentials(), self.check_lifecycle().await];
        checks.extend(self.bucket.is_minio().then(|| {
            Check::warn(
                "minio-expiry",
                format!("this is MinIO, which by default aborts a multipart upload after 24 hours, and tuslock cannot read that setting. {CONSEQUENCE}"),
                self.fix("set MINIO_API_STALE_UPLOADS_EXPIRY to more than the --idle-for of a regular prune"),
            )
        }));
        Ok(checks)
    }
}

impl MultipartStore {
    /// Returns `advice` on pruning. If the servers have a cache, adds the advice to switch it off,
    /// because a prune cannot hide an upload from such a server.
    fn fix(&self, advice: &str) -> String {
        let cache = ". Also switch the servers' cache off, because a server remembers a pruned upload until it restarts";
        [advice, if self.is_cached { cache } else { "" }].concat()
    }

    async fn check_lifecycle(&self) -> Check {
        const NAME: &str = "lifecycle";
        let rules = tokio::try_join!(self.bucket.abort_rules(), self.bucket.expiry_rules());
        let (aborts, expiries) = match rules {
            Ok(rules) => rules,
            Err(error) => {
                let hint = "allow s3:GetLifecycleConfiguration, or look in the console for a rule that aborts multipart uploads";
                return Check::from_error(NAME, Status::Warn, &error.with_hint(hint));
            }
        };
        let scope = &self.scope;
        let applies =
            |rule: &&AbortRule| scope.starts_with(&rule.prefix) || rule.prefix.starts_with(scope);
        let deletes_the_info_first = |abort: &AbortRule, expiry: &ExpiryRule| {
            let covers =
                scope.starts_with(&expiry.prefix) || abort.prefix.starts_with(&expiry.prefix);
            covers
                && !expiry.has_a_min_size
                && matches!(expiry.when, Schedule::AfterDays(days) if days < abort.days)
        };
        let harmful: Vec<_> = aborts
            .iter()
            .filter(applies)
            .filter(|abort| !expiries.iter().any(|expiry| deletes_the_info_first(abort, expiry)))
            .map(|it| {
                format!(
                    "the rule {:?} aborts multipart uploads {}",
                    it.id,
                    Schedule::AfterDays(it.days)
                )
            })
            .collect();
        if harmful.is_empty() {
            return Check::pass(NAME, "no rule aborts a multipart upload while its info stays");
        }
        Check::warn(
            NAME,
            format!("{}, and their info stays. {CONSEQUENCE}", harmful.join(" and ")),
            self.fix("run prune regularly, with an --idle-for that is well below the rule's time"),
        )
    }
}
