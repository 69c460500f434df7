//! Which Entra identity the environment names.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use azure_identity::{
    AzureCliCredential, ClientAssertion, ClientAssertionCredential,
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
};
use identity_core::credentials::{AccessToken, Secret, TokenCredential, TokenRequestOptions};
use identity_core::error::ErrorKind as SdkErrorKind;
use identity_core::http::{ClientMethodOptions, ClientOptions};
use tokio::time::timeout;

use super::token_transport;
use crate::store::cloud::variable;
use crate::store::error::Cause;
use crate::store::{Error, ErrorKind, Result};

pub(super) type TokenSource = dyn TokenCredential;

/// Off Azure nothing answers at the metadata address, and the SDK would try for minutes.
const TIME_FOR_METADATA: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Kind {
    Workload,
    ClientSecret,
    Managed,
    Cli,
    ManagedOrCli,
}

/// The identity's name for people, and its tokens.
pub(super) fn from_variables(http: &reqwest::Client) -> Result<(&'static str, Arc<TokenSource>)> {
    let options = token_transport::client_options(http);
    let (name, source) = match kind()? {
        Kind::Workload => ("the workload identity", workload(options)),
        Kind::ClientSecret => ("AZURE_CLIENT_SECRET", client_secret(options)),
        Kind::Managed => ("the managed identity", managed(variable("AZURE_CLIENT_ID"), options)),
        Kind::Cli => ("az login", cli()),
        Kind::ManagedOrCli => ("the managed identity, or else az login", managed_or_cli(options)),
    };
    let unusable = |error| {
        Error::cannot(ErrorKind::Invalid, format!("use {name}"), Cause::innermost(&error))
            .with_hint("check AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_AUTHORITY_HOST")
    };
    Ok((name, source.map_err(unusable)?))
}

fn kind() -> Result<Kind> {
    let demanded =
        variable("AZURE_CREDENTIAL_KIND").map(|kind| kind.replace(' ', "").to_lowercase());
    let is_set = |name| variable(name).is_some();
    let names_an_application = is_set("AZURE_TENANT_ID") && is_set("AZURE_CLIENT_ID");
    let has_assertion = is_set("AZURE_FEDERATED_TOKEN_FILE") || is_set("AZURE_FEDERATED_TOKEN");
    Ok(match demanded.as_deref() {
        Some("workloadidentity") => Kind::Workload,
        Some("environment") if has_assertion => Kind::Workload,
        Some("clientsecret" | "environment") => Kind::ClientSecret,
        Some("virtualmachine" | "appservice") => Kind::Managed,
        Some("azurecli") => Kind::Cli,
        Some(_) => {
            return Err(Error::new(ErrorKind::Invalid, "AZURE_CREDENTIAL_KIND names no identity").with_hint(
                "unset it, or use workloadidentity, clientsecret, virtualmachine, appservice or azurecli",
            ));
        }
        None if names_an_application && has_assertion => Kind::Workload,
        None if names_an_application && is_set("AZURE_CLIENT_SECRET") => Kind::ClientSecret,
        None if is_set("IDENTITY_ENDPOINT") => Kind::Managed,
        None => Kind::ManagedOrCli,
    })
}

fn required(name: &str) -> identity_core::Result<String> {
    variable(name).ok_or_else(|| failure(format!("{name} is not set")))
}

fn failure(message: String) -> identity_core::Error {
    identity_core::Error::with_message(SdkErrorKind::Credential, message)
}

fn workload(client_options: ClientOptions) -> identity_core::Result<Arc<TokenSource>> {
    let assertion = match variable("AZURE_FEDERATED_TOKEN") {
        Some(token) => Assertion::Fixed(token.into()),
        None => Assertion::File(required("AZURE_FEDERATED_TOKEN_FILE")?.into()),
    };
    let tenant = required("AZURE_TENANT_ID")?;
    let client = required("AZURE_CLIENT_ID")?;
    let options = ClientAssertionCredentialOptions { client_options };
    Ok(ClientAssertionCredential::new(tenant, client, assertion, Some(options))?)
}

fn client_secret(client_options: ClientOptions) -> identity_core::Result<Arc<TokenSource>> {
    let tenant = required("AZURE_TENANT_ID")?;
    let client = required("AZURE_CLIENT_ID")?;
    let secret = required("AZURE_CLIENT_SECRET")?.into();
    let options = ClientSecretCredentialOptions { client_options };
    Ok(ClientSecretCredential::new(&tenant, client, secret, Some(options))?)
}

/// With a client id it is a user-assigned identity, and without one the system-assigned.
fn managed(
    client_id: Option<String>,
    client_options: ClientOptions,
) -> identity_core::Result<Arc<TokenSource>> {
    let user_assigned_id = client_id.map(UserAssignedId::ClientId);
    let options = ManagedIdentityCredentialOptions { user_assigned_id, client_options };
    Ok(ManagedIdentityCredential::new(Some(options))?)
}

fn cli() -> identity_core::Result<Arc<TokenSource>> {
    Ok(AzureCliCredential::new(None)?)
}

fn managed_or_cli(options: ClientOptions) -> identity_core::Result<Arc<TokenSource>> {
    // Cloud Shell and Arc have managed identities that the SDK does not know.
    let Ok(managed) = managed(variable("AZURE_CLIENT_ID"), options) else { return cli() };
    Ok(Arc::new(ManagedOrCli { managed, cli: cli()?, chosen: OnceLock::new() }))
}

/// What a workload identity proves itself with.
#[derive(Debug)]
enum Assertion {
    Fixed(Secret),
    /// Kubernetes replaces it every hour.
    File(PathBuf),
}

#[async_trait]
impl ClientAssertion for Assertion {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> identity_core::Result<String> {
        let path = match self {
            Self::Fixed(token) => return Ok(token.secret().into()),
            Self::File(path) => path,
        };
        match std::fs::read_to_string(path) {
            Ok(token) => Ok(token.trim().into()),
            Err(error) => {
                Err(failure(format!("AZURE_FEDERATED_TOKEN_FILE is unreadable: {error}")))
            }
        }
    }
}

/// Nothing in the environment shows a virtual machine's identity, so that has to be tried.
#[derive(Debug)]
struct ManagedOrCli {
    managed: Arc<TokenSource>,
    cli: Arc<TokenSource>,
    /// Once one has worked, its failure must not have us act as the other.
    chosen: OnceLock<Arc<TokenSource>>,
}

#[async_trait]
impl TokenCredential for ManagedOrCli {
    async fn get_token(
        &self,
        scopes: &[&str],
        _: Option<TokenRequestOptions<'_>>,
    ) -> identity_core::Result<AccessToken> {
        if let Some(chosen) = self.chosen.get() {
            return chosen.get_token(scopes, None).await;
        }
        let why_not_managed =
            match timeout(TIME_FOR_METADATA, self.managed.get_token(scopes, None)).await {
                Ok(Ok(token)) => {
                    self.chosen.get_or_init(|| self.managed.clone());
                    return Ok(token);
                }
                Ok(Err(error)) => Cause::innermost(&error),
                Err(_) => Cause::timeout(TIME_FOR_METADATA),
            };
        let token = self.cli.get_token(scopes, None).await.map_err(|error| {
            failure(format!("{why_not_managed}; and from az: {}", Cause::innermost(&error)))
        })?;
        self.chosen.get_or_init(|| self.cli.clone());
        Ok(token)
    }
}

#[cfg(test)]
mod tests {
    use identity_core::http::headers::Headers;
    use identity_core::http::{AsyncRawResponse, HttpClient, Request, StatusCode, Transport};
    use parking_lot::Mutex;

    use super::*;

    const SCOPES: &[&str] = &["https://storage.azure.com/.default"];

    /// Stands in for the network: the SDK cannot be pointed at another metadata address. It gives
    /// so many tokens, each named after the query that asked for it, and then falls silent.
    #[derive(Debug)]
    struct Metadata(Mutex<usize>);

    #[async_trait]
    impl HttpClient for Metadata {
        async fn execute_request(
            &self,
            request: &Request,
        ) -> identity_core::Result<AsyncRawResponse> {
            let Some(left) = self.0.lock().checked_sub(1) else {
                return std::future::pending().await;
            };
            *self.0.lock() = left;
            let token = serde_json::json!({
                "access_token": request.url().query(),
                "expires_on": "0",
                "token_type": "Bearer",
                "resource": "storage",
            });
            Ok(AsyncRawResponse::from_bytes(StatusCode::Ok, Headers::new(), token.to_string()))
        }
    }

    fn machine(client_id: &str, tokens: usize) -> Arc<TokenSource> {
        let transport = Some(Transport::new(Arc::new(Metadata(Mutex::new(tokens)))));
        managed(Some(client_id.into()), ClientOptions { transport, ..Default::default() }).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_machines_identity_is_tried_first_and_never_swapped_for_another() {
        let either = |tokens| ManagedOrCli {
            managed: machine("assigned", tokens),
            cli: machine("operator", 9),
            chosen: OnceLock::new(),
        };
        let off_azure = either(0).get_token(SCOPES, None).await.unwrap();
        assert!(off_azure.token.secret().contains("client_id=operator"));

        let on_azure = either(1);
        let first = on_azure.get_token(SCOPES, None).await.unwrap();
        assert!(first.token.secret().contains("client_id=assigned"));
        assert!(timeout(TIME_FOR_METADATA * 9, on_azure.get_token(SCOPES, None)).await.is_err());
    }
}
