//! Reading a bucket's lifecycle rules.

use aws_sdk_s3::types::{ExpirationStatus, LifecycleRule};

use crate::lock::Lease;
use crate::store::s3::bucket::ExpiryRule;

/// `rule`, if it deletes current objects and could match a lease, which is small and has no tags.
pub(super) fn expiry_rule(rule: &LifecycleRule) -> Option<ExpiryRule> {
    let expiration = rule.expiration().filter(|_| rule.status == ExpirationStatus::Enabled)?;
    let when = match (expiration.days(), expiration.date()) {
        (Some(1), _) => "after 1 day".into(),
        (Some(days @ 2..), _) => format!("after {days} days"),
        (_, Some(date)) => format!("from {date} on"),
        _ => return None,
    };

    // A filter has either one condition, or several below `and`.
    let filter = rule.filter();
    let several = filter.and_then(|filter| filter.and());
    let wants_a_tag = filter.is_some_and(|filter| filter.tag().is_some())
        || several.is_some_and(|several| !several.tags().is_empty());
    let least_size = filter.and_then(|filter| filter.object_size_greater_than());
    let least_size = least_size.or(several.and_then(|several| several.object_size_greater_than()));
    if wants_a_tag || least_size.is_some_and(|size| size >= Lease::MAX_BYTES as i64) {
        return None;
    }
    #[expect(deprecated, reason = "stores still return rules in the first form")]
    let prefixes =
        [filter.and_then(|it| it.prefix()), several.and_then(|it| it.prefix()), rule.prefix()];
    let prefix = prefixes.into_iter().flatten().find(|prefix| !prefix.is_empty());
    Some(ExpiryRule {
        id: rule.id().unwrap_or_default().into(),
        prefix: prefix.unwrap_or_default().into(),
        when,
    })
}
