//! The settings of a store on Azure.

use std::time::Duration;

use url::Url;

use crate::error::Result;
use crate::providers::java::objects::METADATA_PREFIX;
use crate::providers::{ALLOW_EMPTY, bucket};
use crate::store::{Options, Setting, SettingKind};

/// Every setting that a store on Azure accepts.
pub const ALL: &[Setting] = &[ENDPOINT, ACCOUNT, METADATA_PREFIX, ALLOW_EMPTY];

const ENDPOINT: Setting =
    Setting { variables: &["AZURE_STORAGE_CONNECTION_STRING"], ..bucket::ENDPOINT };

/// The name of the storage account. The setting lists no environment variables, because a variable
/// must not override the account that is configured for a store.
const ACCOUNT: Setting =
    Setting { selects_the_store: true, ..Setting::new("account", SettingKind::Text("ACCOUNT")) };

/// How to connect to the blob service. Values that are missing here come from the environment.
pub struct AzureSettings {
    pub endpoint: Option<Url>,
    pub account: Option<String>,
    pub timeout: Duration,
}

impl AzureSettings {
    /// Reads the Azure settings from `options`. Fails if the endpoint is invalid.
    pub fn parse(options: &Options) -> Result<Self> {
        Ok(Self {
            endpoint: bucket::endpoint(&options.settings)?,
            account: options.settings.get(&ACCOUNT).map(Into::into),
            timeout: options.timeout,
        })
    }
}
