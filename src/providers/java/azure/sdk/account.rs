//! Finds the storage account, its URL and its credentials. If the SDK cannot parse the credentials,
//! we return our own error, because the SDK's error quotes the secret.

use std::sync::Arc;

use azure_storage::{CloudLocation, ConnectionString, EndpointProtocol, StorageCredentials};

use super::identity::EntraIdentity;
use crate::providers::bucket::variable;
use crate::providers::java::azure::settings::AzureSettings;
use crate::store::{Error, ErrorKind, Result};

/// The hint that tells the user which environment variables supply the credentials.
pub(super) const CREDENTIALS_HINT: &str = "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN";

/// An Azure storage account, with its URL and the credentials that we use for it.
pub(super) struct Account {
    name: String,
    uri: String,
    pub credentials: StorageCredentials,
    /// Where the credentials come from, for messages. An example is "the workload identity".
    pub source: &'static str,
}

impl Account {
    /// Finds the account and its credentials. They come from `AZURE_STORAGE_CONNECTION_STRING` if
    /// that variable is set, and otherwise from `settings` and the other environment variables. An
    /// endpoint in `settings` overrides the account's URL.
    pub fn find(settings: &AzureSettings, http: &reqwest::Client) -> Result<Self> {
        let text = variable("AZURE_STORAGE_CONNECTION_STRING");
        let Ok(connection) = text.as_deref().map(ConnectionString::new).transpose() else {
            return Err(invalid("AZURE_STORAGE_CONNECTION_STRING is not a connection string"));
        };
        if let Some(wanted) = &settings.account {
            check_secret_belongs_to(wanted, connection.as_ref())?;
        }
        let mut account = match connection {
            Some(connection) => Self::from_connection(&connection)?,
            None => Self::from_variables(settings, http)?,
        };
        if let Some(endpoint) = &settings.endpoint {
            account.uri = endpoint.to_string();
        }
        Ok(account)
    }

    /// Reads the account and its credentials from an Azure connection string.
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

    /// Finds the account when there is no connection string. We use an account key if one is set.
    /// Otherwise we use a shared access signature (SAS) if one is set, and otherwise a Microsoft
    /// Entra identity.
    fn from_variables(settings: &AzureSettings, http: &reqwest::Client) -> Result<Self> {
        let name = settings.account.clone().or_else(|| variable("AZURE_STORAGE_ACCOUNT"));
        let name = name.ok_or_else(|| invalid("no Azure storage account is set"))?;
        let (credentials, source) = if let Some(key) = variable("AZURE_STORAGE_KEY") {
            (StorageCredentials::access_key(name.clone(), key), "AZURE_STORAGE_KEY")
        } else if let Some(token) = variable("AZURE_STORAGE_SAS_TOKEN") {
            (usable(StorageCredentials::sas_token(token))?, "AZURE_STORAGE_SAS_TOKEN")
        } else {
            let identity = Arc::new(EntraIdentity::from_variables(http, settings.timeout)?);
            let source = identity.source;
            (StorageCredentials::token_credential(identity), source)
        };
        Ok(Self { uri: format!("https://{name}.blob.core.windows.net"), name, credentials, source })
    }

    /// Whether the account's URL is unusable because no path can be appended to it. This happens
    /// when `http://` is missing before `host:port`.
    pub fn has_opaque_uri(&self) -> bool {
        url::Url::parse(&self.uri).is_ok_and(|uri| uri.cannot_be_a_base())
    }

    /// Returns the account's name and URL in the form that the SDK needs.
    pub fn location(&self) -> CloudLocation {
        let uri = self.uri.trim_end_matches('/').into();
        CloudLocation::Custom { account: self.name.clone(), uri }
    }
}

/// Fails if the key, shared access signature (SAS) or connection string in the environment is not
/// for the account `wanted`. A Microsoft Entra identity needs no check, because it can have access
/// to many accounts.
fn check_secret_belongs_to(wanted: &str, connection: Option<&ConnectionString>) -> Result<()> {
    let key_variable = ["AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"]
        .into_iter()
        .find(|name| variable(name).is_some());
    // `secret` is the name of the variable that contains the secret. `owner` is the account that
    // the secret is for, if we know it.
    let (secret, owner) = match (connection, key_variable, variable("AZURE_STORAGE_ACCOUNT")) {
        (Some(connection), ..) => ("AZURE_STORAGE_CONNECTION_STRING", account_of(connection)),
        (None, Some(secret), Some(owner)) => (secret, Some(owner)),
        _ => return Ok(()),
    };
    let (conflict, remedy) = match owner {
        Some(owner) if owner.eq_ignore_ascii_case(wanted) => return Ok(()),
        Some(owner) => {
            (format!("is for the account {owner}"), "set it to the value for the store's account")
        }
        None => ("does not say which account it is for".into(), "add AccountName to it"),
    };
    let why = format!("the store is in the Azure account {wanted}, but {secret} {conflict}");
    Err(Error::new(ErrorKind::Invalid, why).with_hint(format!("unset {secret}, or {remedy}")))
}

/// Returns the account name of a connection string. If `AccountName` is missing, as it often is
/// with a shared access signature, we take the name from the endpoint URL.
fn account_of(connection: &ConnectionString) -> Option<String> {
    if connection.use_development_storage == Some(true) {
        return Some(azure_storage::EMULATOR_ACCOUNT.into());
    }
    if let Some(name) = connection.account_name {
        return Some(name.into());
    }
    let endpoint = url::Url::parse(connection.blob_endpoint?).ok()?;
    let name = match endpoint.domain().filter(|domain| domain.contains(".blob.")) {
        Some(domain) => domain.split('.').next(),
        // In an emulator's URL, the account name is the first part of the path.
        None => endpoint.path_segments()?.next(),
    };
    name.filter(|name| !name.is_empty()).map(Into::into)
}

/// Returns the credentials, or replaces the SDK's error with one that does not quote the secret.
fn usable<T>(credentials: azure_core::Result<T>) -> Result<T> {
    credentials.map_err(|_| invalid("the Azure credentials contain no usable key or token"))
}

/// Builds the error for missing or invalid credentials, with a hint about which variables to set.
fn invalid(why: &str) -> Error {
    Error::new(ErrorKind::Invalid, why).with_hint(CREDENTIALS_HINT)
}
