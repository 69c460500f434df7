//! Chooses the Microsoft Entra identity from the environment variables.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use azure_identity::{
    AzureCliCredential, ClientAssertion, ClientAssertionCredential,
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
};
use identity_core::credentials::Secret;
use identity_core::http::{ClientMethodOptions, HttpClient};

use super::machine_identity::MachineIdentity;
use super::token::{TokenSource, failure};
use super::token_transport::{self, client_options};
use crate::error::Cause;
use crate::providers::bucket::variable;
use crate::store::{Error, ErrorKind, Result};

/// We multiply the timeout of a store request by this factor to get the timeout for fetching a
/// token on a virtual machine.
const TOKEN_TIMEOUT_FACTOR: u32 = 3;

/// The kinds of Microsoft Entra identity from which we can get tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// An application that signs in with a federated token, for example from Kubernetes.
    Workload,
    /// An application that signs in with `AZURE_CLIENT_SECRET`.
    ClientSecret,
    /// An identity that Azure manages for the machine or service on which we run.
    Managed,
    /// The managed identity that `AZURE_CLIENT_ID` names. We do not know yet whether this is an
    /// Azure virtual machine.
    NamedOnMachine,
    /// The user who ran `az login`.
    Cli,
    /// The virtual machine's managed identity if there is one, and otherwise `az login`.
    MachineOrCli,
}

/// Chooses the identity from the environment variables. Returns its name for messages, and the
/// source of its tokens.
pub(super) fn from_variables(
    http: &reqwest::Client,
    request_timeout: Duration,
) -> Result<(&'static str, Arc<TokenSource>)> {
    let http = token_transport::sender(http);
    let time_for_a_token = request_timeout * TOKEN_TIMEOUT_FACTOR;
    let (name, source) = match kind(variable)? {
        Kind::Workload => ("the workload identity", workload_source(http)),
        Kind::ClientSecret => ("AZURE_CLIENT_SECRET", client_secret_source(http)),
        Kind::Managed => ("the managed identity", managed(variable("AZURE_CLIENT_ID"), http)),
        Kind::NamedOnMachine => (
            "the managed identity in AZURE_CLIENT_ID",
            virtual_machine_source(http, None, time_for_a_token),
        ),
        Kind::Cli => ("az login", cli()),
        Kind::MachineOrCli => (
            "the managed identity, or else az login",
            cli().and_then(|cli| virtual_machine_source(http, Some(cli), time_for_a_token)),
        ),
    };
    let unusable = |error| {
        Error::cannot(ErrorKind::Invalid, format!("use {name}"), Cause::innermost(&error))
            .with_hint("check AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_AUTHORITY_HOST")
    };
    Ok((name, source.map_err(unusable)?))
}

/// Chooses the kind of identity. If `AZURE_CREDENTIAL_KIND` is set, it decides. Otherwise the
/// choice depends on which other variables are set. `variable` looks up an environment variable.
fn kind(variable: impl Fn(&str) -> Option<String>) -> Result<Kind> {
    let chosen_kind =
        variable("AZURE_CREDENTIAL_KIND").map(|kind| kind.replace(' ', "").to_lowercase());
    let is_set = |name| variable(name).is_some();
    let names_an_application = is_set("AZURE_TENANT_ID") && is_set("AZURE_CLIENT_ID");
    let has_federated_token =
        is_set("AZURE_FEDERATED_TOKEN_FILE") || is_set("AZURE_FEDERATED_TOKEN");
    let names_an_identity = is_set("AZURE_CLIENT_ID");
    // The SDK cannot use the managed identities of Azure Arc and Cloud Shell. We recognise these
    // two services by the variables that they set.
    let has_unsupported_identity = if is_set("IDENTITY_ENDPOINT") {
        is_set("IMDS_ENDPOINT") && !is_set("IDENTITY_HEADER")
    } else {
        is_set("MSI_ENDPOINT")
    };
    Ok(match chosen_kind.as_deref() {
        Some("workloadidentity") => Kind::Workload,
        Some("environment") if has_federated_token => Kind::Workload,
        Some("clientsecret" | "environment") => Kind::ClientSecret,
        Some("virtualmachine" | "appservice") => Kind::Managed,
        Some("azurecli") => Kind::Cli,
        Some(_) => {
            return Err(Error::new(ErrorKind::Invalid, "AZURE_CREDENTIAL_KIND has an unknown value").with_hint(
                "unset it, or use workloadidentity, clientsecret, virtualmachine, appservice or azurecli",
            ));
        }
        None if names_an_application && has_federated_token => Kind::Workload,
        None if names_an_application && is_set("AZURE_CLIENT_SECRET") => Kind::ClientSecret,
        None if has_unsupported_identity && !names_an_identity => Kind::Cli,
        None if has_unsupported_identity || is_set("IDENTITY_ENDPOINT") => Kind::Managed,
        None if names_an_identity => Kind::NamedOnMachine,
        None => Kind::MachineOrCli,
    })
}

/// Returns the value of the environment variable `name`. Fails if it is unset or empty.
fn required(name: &str) -> identity_core::Result<String> {
    variable(name).ok_or_else(|| failure(format!("{name} is not set")))
}

/// Returns the token source for a workload identity. This identity signs in with a federated token,
/// for example from a Kubernetes service account.
fn workload_source(http: Arc<dyn HttpClient>) -> identity_core::Result<Arc<TokenSource>> {
    let assertion = match variable("AZURE_FEDERATED_TOKEN") {
        Some(token) => Assertion::Fixed(token.into()),
        None => Assertion::File(required("AZURE_FEDERATED_TOKEN_FILE")?.into()),
    };
    let tenant = required("AZURE_TENANT_ID")?;
    let client = required("AZURE_CLIENT_ID")?;
    let options = ClientAssertionCredentialOptions { client_options: client_options(http) };
    Ok(ClientAssertionCredential::new(tenant, client, assertion, Some(options))?)
}

/// Returns the token source for an application that signs in with `AZURE_CLIENT_SECRET`.
fn client_secret_source(http: Arc<dyn HttpClient>) -> identity_core::Result<Arc<TokenSource>> {
    let tenant = required("AZURE_TENANT_ID")?;
    let client = required("AZURE_CLIENT_ID")?;
    let secret = required("AZURE_CLIENT_SECRET")?.into();
    let options = ClientSecretCredentialOptions { client_options: client_options(http) };
    Ok(ClientSecretCredential::new(&tenant, client, secret, Some(options))?)
}

/// Returns the user-assigned managed identity with `client_id`, or the system-assigned one if
/// `client_id` is `None`.
pub(super) fn managed(
    client_id: Option<String>,
    http: Arc<dyn HttpClient>,
) -> identity_core::Result<Arc<TokenSource>> {
    let user_assigned_id = client_id.map(UserAssignedId::ClientId);
    let options =
        ManagedIdentityCredentialOptions { user_assigned_id, client_options: client_options(http) };
    Ok(ManagedIdentityCredential::new(Some(options))?)
}

/// Returns the token source that uses the Azure CLI, as the user who ran `az login`.
fn cli() -> identity_core::Result<Arc<TokenSource>> {
    Ok(AzureCliCredential::new(None)?)
}

/// Returns the token source for the managed identity of an Azure virtual machine. The source uses
/// `fallback`, if given, when this is not an Azure machine or the machine has no identity.
fn virtual_machine_source(
    http: Arc<dyn HttpClient>,
    fallback: Option<Arc<TokenSource>>,
    time_for_a_token: Duration,
) -> identity_core::Result<Arc<TokenSource>> {
    let managed = managed(variable("AZURE_CLIENT_ID"), http.clone())?;
    Ok(Arc::new(MachineIdentity::new(http, managed, fallback, time_for_a_token)))
}

/// The federated token with which a workload identity authenticates.
#[derive(Debug)]
enum Assertion {
    Fixed(Secret),
    /// A token file. We read it each time, because Kubernetes replaces it every hour.
    File(PathBuf),
}

#[async_trait]
impl ClientAssertion for Assertion {
    /// Returns the federated token. A token file is read again on every call.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn az_login_never_stands_in_for_an_identity_that_is_named() {
        let kind_with =
            |set: &[&str]| kind(|name| set.contains(&name).then(|| "dummy".into())).unwrap();
        let virtual_machine = [].as_slice();
        let arc = ["IDENTITY_ENDPOINT", "IMDS_ENDPOINT"].as_slice();
        let cloud_shell = ["MSI_ENDPOINT"].as_slice();
        let app_service = ["IDENTITY_ENDPOINT", "IDENTITY_HEADER", "MSI_ENDPOINT"].as_slice();
        for (place, unnamed, named) in [
            (virtual_machine, Kind::MachineOrCli, Kind::NamedOnMachine),
            (arc, Kind::Cli, Kind::Managed),
            (cloud_shell, Kind::Cli, Kind::Managed),
            (app_service, Kind::Managed, Kind::Managed),
        ] {
            assert_eq!(kind_with(place), unnamed, "{place:?}");
            assert_eq!(kind_with(&[place, &["AZURE_CLIENT_ID"]].concat()), named, "{place:?}");
        }
    }
}
