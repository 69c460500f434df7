//! The settings of tus-java-server's store on S3.

use crate::providers::ALLOW_EMPTY;
use crate::providers::java::objects::METADATA_PREFIX;
use crate::providers::s3::settings::{ENDPOINT, PROFILE, REGION};
use crate::store::{Exclusion, Flag, Setting, SettingKind, Settings};

/// All settings that an `s3://` store accepts.
pub const ALL: &[Setting] = &[ENDPOINT, REGION, PROFILE, CONDITIONS, METADATA_PREFIX, ALLOW_EMPTY];

const WHICH_CONDITIONS: SettingKind = SettingKind::OneOf(
    "WHICH",
    &[
        ("auto", "Probe a scratch key before the first change"),
        ("delete", "Conditional PUT and DELETE, as on AWS"),
        ("put", "Conditional PUT only, as on MinIO and Ceph"),
        ("none", "Neither, as on Garage"),
    ],
);
pub const CONDITIONS: Setting = Setting {
    alias: Some("conditions"),
    flags: &[Flag::global("The conditional requests that the S3 store honours [default: auto]")],
    ..Setting::new("s3_conditions", WHICH_CONDITIONS)
};

/// The conditional requests that an S3 store honours (really enforces). They decide how we remove a
/// lease, which is the object that locks an upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conditions {
    /// No conditions. We read the lease again and then delete it. A server that takes the lock
    /// between the two requests loses it.
    None,
    /// Conditional PUT only. We replace the lease with our own lease that expires soon, and then
    /// delete our lease.
    Put,
    /// Conditional PUT and DELETE. We delete the lease only if its ETag is unchanged.
    Delete,
}

impl Conditions {
    /// Returns the conditions that the operator configured, or `None` if we must test the store to
    /// find them.
    pub fn parse(settings: &Settings) -> Option<Self> {
        let word = settings.get(&CONDITIONS)?;
        [Self::None, Self::Put, Self::Delete].into_iter().find(|it| it.as_str() == word)
    }

    /// Saves `self` in `settings`, as the value of `--s3-conditions`.
    pub fn store_in(self, settings: &mut Settings) {
        settings.set(CONDITIONS.key, self.as_str());
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Put => "put",
            Self::Delete => "delete",
        }
    }

    /// Returns the method that keeps two simulated servers from holding the same lock. `self` is
    /// what the servers rely on, and `honoured` is what the store really enforces.
    ///
    /// Without conditions, a server writes its lease, waits a random time (the jitter), and reads
    /// the lease back. If the servers rely on more than the store enforces, the result is
    /// `IgnoredCondition`.
    pub fn exclusion(self, honoured: Self) -> Exclusion {
        if self == Self::None {
            Exclusion::Jitter
        } else if self > honoured {
            Exclusion::IgnoredCondition
        } else {
            Exclusion::Atomic
        }
    }
}
