//! Gets tokens from a virtual machine's managed identity, or from `az login` if the machine has no
//! such identity.
//!
//! No environment variable shows that this is an Azure machine. So we first send a test request (a
//! probe) to Azure's metadata service. This service gives out the machine's tokens. If the service
//! exists but fails, we report an error. Falling back to `az login` would make tuslock act as the
//! last user who signed in on this machine.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use identity_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use identity_core::error::ErrorKind as SdkErrorKind;
use identity_core::http::{HttpClient, Method, Request, StatusCode, Url};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::token::{TokenSource, failure};
use crate::error::Cause;
use crate::providers::bucket::chain;

const METADATA_SERVICE: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
/// How long we wait for the metadata service to answer the probe. We need a limit, because outside
/// Azure the request often gets no answer at all.
const TIME_FOR_THE_PROBE: Duration = Duration::from_secs(2);

/// A token source that uses the virtual machine's managed identity, or `az login` as a fallback.
#[derive(Debug)]
pub(super) struct MachineIdentity {
    http: Arc<dyn HttpClient>,
    managed: Arc<TokenSource>,
    /// The `az login` source, or `None` if the operator has named a managed identity.
    fallback: Option<Arc<TokenSource>>,
    /// The timeout for getting a token. Without it the SDK would retry for over a minute, and the
    /// caller's own timeout error could not say what was slow.
    time_for_a_token: Duration,
    /// Set after the metadata service has answered a probe.
    service_found: OnceCell<()>,
    /// The source that gave the first token. All later tokens must come from the same source, so
    /// that tuslock does not change its identity while it runs.
    chosen: OnceLock<Arc<TokenSource>>,
}

impl MachineIdentity {
    pub fn new(
        http: Arc<dyn HttpClient>,
        managed: Arc<TokenSource>,
        fallback: Option<Arc<TokenSource>>,
        time_for_a_token: Duration,
    ) -> Self {
        Self {
            http,
            managed,
            fallback,
            time_for_a_token,
            service_found: OnceCell::new(),
            chosen: OnceLock::new(),
        }
    }

    /// Checks that the metadata service exists. Any answer proves that, even an error. We leave out
    /// the `Metadata` header, so that the service refuses the request immediately and creates no
    /// token.
    async fn probe(&self) -> identity_core::Result<()> {
        let request = Request::new(Url::parse(METADATA_SERVICE)?, Method::Get);
        match timeout(TIME_FOR_THE_PROBE, self.http.execute_request(&request)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(failure("no Azure metadata service answers on this machine".into())),
        }
    }

    /// Gets a token from `source`, and remembers the first source that succeeds.
    async fn ask(
        &self,
        source: &Arc<TokenSource>,
        scopes: &[&str],
    ) -> identity_core::Result<AccessToken> {
        let token = timeout(self.time_for_a_token, source.get_token(scopes, None))
            .await
            .map_err(|_| failure(Cause::timeout(self.time_for_a_token).to_string()))??;
        self.chosen.get_or_init(|| source.clone());
        Ok(token)
    }
}

#[async_trait]
impl TokenCredential for MachineIdentity {
    /// Gets a token from the source that gave the first token. If no source has given one yet,
    /// tries the managed identity. Uses `az login` only if the machine has no metadata service or
    /// no identity.
    async fn get_token(
        &self,
        scopes: &[&str],
        _: Option<TokenRequestOptions<'_>>,
    ) -> identity_core::Result<AccessToken> {
        if let Some(chosen) = self.chosen.get() {
            return self.ask(chosen, scopes).await;
        }
        let absence = match self.service_found.get_or_try_init(|| self.probe()).await {
            Err(no_service) => no_service,
            Ok(()) => match self.ask(&self.managed, scopes).await {
                Ok(token) => return Ok(token),
                Err(error) if means_no_identity(&error) => error,
                Err(error) => {
                    return Err(failure(format!(
                        "this machine's metadata service failed: {}. To use az login, set AZURE_CREDENTIAL_KIND to azurecli",
                        Cause::innermost(&error)
                    )));
                }
            },
        };
        let Some(fallback) = &self.fallback else { return Err(absence) };
        self.ask(fallback, scopes).await.map_err(|error| {
            let (absence, error) = (Cause::innermost(&absence), Cause::innermost(&error));
            failure(format!("{absence}; az login also failed: {error}"))
        })
    }
}

/// Whether `error` says that this machine does not have the managed identity that we asked for. We
/// must check the body, because the service also answers HTTP 400 if the machine has several
/// identities and the request names none.
fn means_no_identity(error: &identity_core::Error) -> bool {
    let mut causes = chain(error).filter_map(|cause| cause.downcast_ref::<identity_core::Error>());
    causes.any(|cause| match cause.kind() {
        SdkErrorKind::HttpResponse {
            status: StatusCode::BadRequest,
            raw_response: Some(reply),
            ..
        } => String::from_utf8_lossy(reply.body()).contains("Identity not found"),
        _ => false,
    })
}

#[cfg(test)]
mod tests;
