//! Finding the account, its address and its credentials. The SDK's errors are dropped here, since
//! they quote the secret.

use azure_storage::{CloudLocation, ConnectionString, EndpointProtocol, StorageCredentials};

use crate::store::{Error, ErrorKind, Options, Result};

pub(super) const CREDENTIALS_HINT: &str = "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN";

pub(super) struct Account {
    name: String,
    uri: String,
    pub credentials: StorageCredentials,
}

impl Account {
    pub fn find(options: &Options) -> Result<Self> {
        let text = variable("AZURE_STORAGE_CONNECTION_STRING");
        let Ok(connection) = text.as_deref().map(ConnectionString::new).transpose() else {
            return Err(invalid("AZURE_STORAGE_CONNECTION_STRING is not a connection string"));
        };
        let wanted = options.account.as_deref();
        let mut account = match connection {
            Some(it) if wanted.is_none() || it.account_name == wanted => {
                Self::from_connection(&it)?
            }
            _ => Self::from_variables(options)?,
        };
        if let Some(endpoint) = &options.endpoint {
            account.uri = endpoint.to_string();
        }
        Ok(account)
    }

    fn from_connection(given: &ConnectionString) -> Result<Self> {
        if given.use_development_storage == Some(true) {
            let name = azure_storage::EMULATOR_ACCOUNT.to_owned();
            let uri = format!("http://127.0.0.1:10000/{name}");
            return Ok(Self { name, uri, credentials: StorageCredentials::emulator() });
        }
        let name = given.account_name.unwrap_or_default().to_owned();
        let scheme = given.default_endpoints_protocol.as_ref().unwrap_or(&EndpointProtocol::Https);
        let suffix = given.endpoint_suffix.unwrap_or("core.windows.net");
        let uri =
            given.blob_endpoint.map_or(format!("{scheme}://{name}.blob.{suffix}"), Into::into);
        Ok(Self { name, uri, credentials: usable(given.storage_credentials())? })
    }

    fn from_variables(options: &Options) -> Result<Self> {
        let name = options.account.clone().or_else(|| variable("AZURE_STORAGE_ACCOUNT"));
        let name = name.ok_or_else(|| invalid("no Azure storage account is set"))?;
        let credentials = if let Some(key) = variable("AZURE_STORAGE_KEY") {
            StorageCredentials::access_key(name.clone(), key)
        } else if let Some(token) = variable("AZURE_STORAGE_SAS_TOKEN") {
            usable(StorageCredentials::sas_token(token))?
        } else {
            StorageCredentials::token_credential(usable(azure_identity::create_credential())?)
        };
        Ok(Self { uri: format!("https://{name}.blob.core.windows.net"), name, credentials })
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

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn usable<T>(credentials: azure_core::Result<T>) -> Result<T> {
    credentials.map_err(|_| invalid("the Azure credentials hold no usable key or token"))
}

fn invalid(why: &str) -> Error {
    Error::new(ErrorKind::Invalid, why).with_hint(CREDENTIALS_HINT)
}
