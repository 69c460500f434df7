//! The `doctor` checks that do not write to the bucket.

use super::S3Store;
use crate::store::{Check, Status};

impl S3Store {
    /// Checks the credentials, and the bucket's versioning and lifecycle rules.
    pub(super) async fn read_only_checks(&self) -> Vec<Check> {
        let mut checks = Vec::from_iter(self.credentials.as_deref().cloned());
        checks.extend([self.versioning().await, self.lifecycle().await]);
        checks
    }

    /// Warns if the bucket keeps versions, because each renewal of a lease then adds a version. A
    /// lease is a lock that expires unless its holder renews it.
    async fn versioning(&self) -> Check {
        const NAME: &str = "versioning";
        let rule = serde_json::json!({
            "ID": "expire-lock-versions",
            "Status": "Enabled",
            "Filter": { "Prefix": self.profile.root },
            "NoncurrentVersionExpiration": { "NoncurrentDays": 1 },
            "Expiration": { "ExpiredObjectDeleteMarker": true },
        });
        match self.bucket.is_versioned().await {
            Ok(false) => Check::pass(NAME, "the bucket keeps no versions"),
            Ok(true) => Check::warn(
                NAME,
                "the bucket keeps versions, so every heartbeat adds one, and every release adds a delete marker",
                format!("add this lifecycle rule: {rule}"),
            ),
            Err(error) => {
                let error = error.with_hint("allow s3:GetBucketVersioning, or look in the console");
                Check::from_error(NAME, Status::Warn, &error)
            }
        }
    }

    /// Warns about lifecycle rules that delete locks. A durable hold is an operator's lock that
    /// lasts without a running process. Nobody renews it, so such a rule would delete it in the
    /// same way as an abandoned lease.
    async fn lifecycle(&self) -> Check {
        const NAME: &str = "lifecycle";
        let rules = match self.bucket.expiry_rules().await {
            Ok(rules) => rules,
            Err(error) => {
                let hint = "allow s3:GetLifecycleConfiguration, or look in the console for a rule that expires locks";
                return Check::from_error(NAME, Status::Warn, &error.with_hint(hint));
            }
        };
        let root = &self.profile.root;
        let problems: Vec<_> = rules
            .iter()
            // Keep the rules whose prefix overlaps the lock prefix (`root`).
            .filter(|rule| root.starts_with(&rule.prefix) || rule.prefix.starts_with(root))
            .map(|rule| format!("the rule {:?} deletes locks {}", rule.id, rule.when))
            .collect();
        if problems.is_empty() {
            return Check::pass(NAME, "no rule expires locks");
        }
        Check::warn(
            NAME,
            format!("{}, which would end a durable hold without warning", problems.join(" and ")),
            format!(
                "exclude {root} from the rule and run sweep instead, or keep every --ttl shorter than the rule allows"
            ),
        )
    }
}
