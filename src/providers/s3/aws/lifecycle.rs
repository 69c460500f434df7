//! Parses a bucket's lifecycle rules, and the expiry header of an object.

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::{ExpirationStatus, LifecycleRule};

use super::{AwsBucket, timestamp};
use crate::lock::Lease;
use crate::providers::s3::client::{Expiry, ExpiryRule, Schedule};
use crate::store::Result;

/// A lifecycle rule that aborts multipart uploads.
pub struct AbortRule {
    pub id: String,
    pub prefix: String,
    /// How many days after its start an upload is aborted.
    pub days: u32,
}

impl AwsBucket {
    /// Returns the enabled rules that abort multipart uploads.
    pub async fn abort_rules(&self) -> Result<Vec<AbortRule>> {
        let abort_rule = |rule: &LifecycleRule| {
            let days = rule.abort_incomplete_multipart_upload()?.days_after_initiation()?;
            (rule.status == ExpirationStatus::Enabled).then(|| AbortRule {
                id: rule.id().unwrap_or_default().into(),
                prefix: prefix_of(rule),
                days: days.unsigned_abs(),
            })
        };
        Ok(self.lifecycle_rules().await?.iter().filter_map(abort_rule).collect())
    }

    /// Reads the bucket's rules. The list is empty if the store does not support them.
    pub(super) async fn lifecycle_rules(&self) -> Result<Vec<LifecycleRule>> {
        let reply = self
            .send(|client| client.get_bucket_lifecycle_configuration().bucket(&self.name).send());
        match reply.await {
            Ok(reply) => Ok(reply.rules.unwrap_or_default()),
            Err(error) => match error.code() {
                // Garage sends no specific error code with its 404, so we also accept `NotFound`.
                Some("NoSuchLifecycleConfiguration" | "NotFound" | "NotImplemented") => {
                    Ok(Vec::new())
                }
                _ => Err(self.failure("read the lifecycle rules of", "", &error)),
            },
        }
    }
}

/// Converts the SDK's `rule` into an `ExpiryRule` if the rule could delete a lease (the object that
/// locks an upload).
///
/// Returns `None` if the rule is disabled or does not delete current objects. Also returns `None`
/// if the rule applies only to tagged or large objects, because a lease is small and has no tags.
pub(super) fn expiry_rule(rule: &LifecycleRule) -> Option<ExpiryRule> {
    let expiration = rule.expiration().filter(|_| rule.status == ExpirationStatus::Enabled)?;
    let when = match (expiration.days(), expiration.date()) {
        (Some(days @ 1..), _) => Schedule::AfterDays(days.unsigned_abs()),
        (_, Some(date)) => Schedule::From(timestamp(*date)?),
        _ => return None,
    };

    // A filter has either one condition, or several conditions inside an `And` element.
    let filter = rule.filter();
    let several = filter.and_then(|filter| filter.and());
    let needs_a_tag = filter.is_some_and(|filter| filter.tag().is_some())
        || several.is_some_and(|several| !several.tags().is_empty());
    let min_size = filter.and_then(|filter| filter.object_size_greater_than());
    let min_size = min_size.or(several.and_then(|several| several.object_size_greater_than()));
    if needs_a_tag || min_size.is_some_and(|size| size >= Lease::MAX_BYTES as i64) {
        return None;
    }
    Some(ExpiryRule {
        id: rule.id().unwrap_or_default().into(),
        prefix: prefix_of(rule),
        when,
        has_a_min_size: min_size > Some(0),
    })
}

/// Returns the prefix of the keys to which `rule` applies.
fn prefix_of(rule: &LifecycleRule) -> String {
    let filter = rule.filter();
    let several = filter.and_then(|filter| filter.and());
    #[expect(deprecated, reason = "stores still return rules in the first form")]
    let prefixes =
        [filter.and_then(|it| it.prefix()), several.and_then(|it| it.prefix()), rule.prefix()];
    prefixes.into_iter().flatten().find(|prefix| !prefix.is_empty()).unwrap_or_default().into()
}

/// Parses `x-amz-expiration`, as in `expiry-date="Sat, 02 Jan 2027 00:00:00 GMT", rule-id="old"`.
pub(super) fn parse_expiration(header: &str) -> Option<Expiry> {
    let field = |name: &str| Some(header.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
    let at = httpdate::parse_http_date(field("expiry-date")?).ok()?.into();
    Some(Expiry { rule: field("rule-id").unwrap_or_default().into(), at })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::Timestamp;

    #[test]
    fn an_expiration_header_needs_a_date() {
        let header = r#"expiry-date="Fri, 02 Jan 1970 00:00:00 GMT", rule-id="old locks""#;
        let expected = Expiry { rule: "old locks".into(), at: Timestamp::from_millis(86_400_000) };
        assert_eq!(parse_expiration(header), Some(expected));
        for header in ["", "NotImplemented", r#"expiry-date="soon""#, r#"expiry-date=""#] {
            assert_eq!(parse_expiration(header), None, "{header}");
        }
    }
}
