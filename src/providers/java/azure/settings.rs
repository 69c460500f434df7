//! The settings of a store on Azure.

use std::time::Duration;

use url::Url;

use crate::error::Result;
use crate::providers::bucket;
use crate::providers::java::objects::METADATA_PREFIX;
use crate::store::{Options, Setting, SettingKind};

pub const ALL: &[Setting] = &[ENDPOINT, ACCOUNT, METADATA_PREFIX];

const ENDPOINT: Setting =
    Setting { variables: &["AZURE_STORAGE_CONNECTION_STRING"], ..bucket::ENDPOINT };

/// It has no variables, because the environment must not replace a store's account.
const ACCOUNT: Setting =
    Setting { selects_the_store: true, ..Setting::new("account", SettingKind::Text("ACCOUNT")) };

/// How to reach the blob service. The environment fills in what is missing here.
pub struct AzureSettings {
    pub endpoint: Option<Url>,
    pub account: Option<String>,
    pub timeout: Duration,
}

impl AzureSettings {
    pub fn parse(options: &Options) -> Result<Self> {
        Ok(Self {
            endpoint: bucket::endpoint(&options.settings)?,
            account: options.settings.get(&ACCOUNT).map(Into::into),
            timeout: options.timeout,
        })
    }
}
