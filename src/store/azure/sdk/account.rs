//! Finding the account, its address and its credentials. The SDK's errors are dropped here, since
//! they quote the secret.

use std::sync::Arc;

use azure_storage::{CloudLocation, ConnectionString, EndpointProtocol, StorageCredentials};

use super::identity::Identity;
use crate::store::cloud::variable;
use crate::store::{Error, ErrorKind, Options, Result};

pub(super) const CREDENTIALS_HINT: &str = "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN";

pub(super) struct Account {
    name: String,
    uri: String,
    pub credentials: StorageCredentials,
    /// Where they come from, as in "the workload identity".
    pub source: &'static str,
}

impl Account {
    pub fn find(options: &Options, http: &reqwest::Client) -> Result<Self> {
        let text = variable("AZURE_STORAGE_CONNECTION_STRING");
        let Ok(connection) = text.as_deref().map(ConnectionString::new).transpose() else {
            return Err(invalid("AZURE_STORAGE_CONNECTION_STRING is not a connection string"));
        };
        let wanted = options.account.as_deref();
        let mut account = match connection {
            Some(it) if wanted.is_none() || it.account_name == wanted => {
                Self::from_connection(&it)?
            }
            _ => Self::from_variables(options, http)?,
        };
        if let Some(endpoint) = &options.endpoint {
            account.uri = endpoint.to_string();
        }
        Ok(account)
    }

    fn from_connection(given: &ConnectionString) -> Result<Self> {
        let source = "AZURE_STORAGE_CONNECTION_STRING";
        if given.use_development_storage == Some(true) {
            let name = azure_storage::EMULATOR_ACCOUNT.to_owned();
            let uri = format!("http://127.0.0.1:10000/{name}");
            return Ok(Self { name, uri, credentials: StorageCredentials::emulator(), source });
        }
        let name = given.account_name.unwrap_or_default().to_owned();
        let scheme = given.default_endpoints_protocol.as_ref().unwrap_or(&EndpointProtocol::Https);
        let suffix = given.endpoint_suffix.unwrap_or("core.windows.net");
        let uri =
            given.blob_endpoint.map_or(format!("{scheme}://{name}.blob.{suffix}"), Into::into);
        Ok(Self { name, uri, credentials: usable(given.storage_credentials())?, source })
    }

    fn from_variables(options: &Options, http: &reqwest::Client) -> Result<Self> {
        let name = options.account.clone().or_else(|| variable("AZURE_STORAGE_ACCOUNT"));
        let name = name.ok_or_else(|| invalid("no Azure storage account is set"))?;
        let (credentials, source) = if let Some(key) = variable("AZURE_STORAGE_KEY") {
            (StorageCredentials::access_key(name.clone(), key), "AZURE_STORAGE_KEY")
        } else if let Some(token) = variable("AZURE_STORAGE_SAS_TOKEN") {
            (usable(StorageCredentials::sas_token(token))?, "AZURE_STORAGE_SAS_TOKEN")
        } else {
            let identity = Arc::new(Identity::from_variables(http)?);
            let source = identity.source;
            (StorageCredentials::token_credential(identity), source)
        };
        Ok(Self { uri: format!("https://{name}.blob.core.windows.net"), name, credentials, source })
    }

    /// Whether no path can be added to it, as when `http://` is left out before `host:port`.
    pub fn has_opaque_uri(&self) -> bool {
        url::Url::parse(&self.uri).is_ok_and(|uri| uri.cannot_be_a_base())
    }

    pub fn location(&self) -> CloudLocation {
        let uri = self.uri.trim_end_matches('/').into();
        CloudLocation::Custom { account: self.name.clone(), uri }
    }
}

fn usable<T>(credentials: azure_core::Result<T>) -> Result<T> {
    credentials.map_err(|_| invalid("the Azure credentials hold no usable key or token"))
}

fn invalid(why: &str) -> Error {
    Error::new(ErrorKind::Invalid, why).with_hint(CREDENTIALS_HINT)
}
