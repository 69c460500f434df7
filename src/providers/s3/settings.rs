//! The settings that say how to connect to an S3 service.

use std::time::Duration;

use url::Url;

use crate::error::Result;
use crate::providers::bucket;
use crate::store::{Flag, Options, Setting, SettingKind};

pub const ENDPOINT: Setting =
    Setting { variables: &["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], ..bucket::ENDPOINT };

pub const REGION: Setting = Setting {
    flags: &[Flag::global(
        "The S3 bucket's region, if the service does not report it [env: AWS_REGION]",
    )],
    variables: &["AWS_REGION", "AWS_DEFAULT_REGION"],
    is_repeated: true,
    ..Setting::new("region", SettingKind::Name("REGION"))
};

/// The setting that selects the AWS profile. We do not list `AWS_PROFILE` in `variables`, because
/// that variable must not override the profile that is configured for a store.
pub const PROFILE: Setting = Setting {
    flags: &[Flag::global(
        "The AWS profile, which is used even if the environment has keys [default: the store's, then AWS_PROFILE]",
    )],
    is_repeated: true,
    selects_the_store: true,
    ..Setting::new("profile", SettingKind::Name("PROFILE"))
};

/// How to connect to the S3 service. Values that are missing here come from the environment.
pub struct S3Settings {
    pub endpoint: Option<Url>,
    pub region: Option<String>,
    pub profile: Option<String>,
    /// Whether `profile` was given on the command line.
    pub is_profile_from_a_flag: bool,
    pub timeout: Duration,
}

impl S3Settings {
    pub fn parse(options: &Options) -> Result<Self> {
        let settings = &options.settings;
        Ok(Self {
            endpoint: bucket::endpoint(settings)?,
            region: settings.get(&REGION).map(Into::into),
            profile: settings.get(&PROFILE).map(Into::into),
            is_profile_from_a_flag: settings.is_from_a_flag(&PROFILE),
            timeout: options.timeout,
        })
    }
}
