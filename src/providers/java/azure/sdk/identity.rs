//! Caches and refreshes the access tokens of a Microsoft Entra identity.
//!
//! The tokens come from the current `azure_identity` crate. The older version that matches our
//! storage SDK does not support user-assigned identities. It also never notices a replaced token
//! file, because it reads the file only once.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use azure_core::auth::{AccessToken, TokenCredential};
use azure_core::error::ErrorKind as SdkErrorKind;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::token::TokenSource;
use super::token_source;
use crate::store::Result;

const REFRESH_BEFORE_EXPIRY: Duration = Duration::from_secs(5 * 60);
/// How long we wait for a new token while the old one is still valid. The time is short, because
/// the request may be renewing a lease (a lock that expires). A long wait could make us lose that
/// lock.
const TIME_FOR_A_REFRESH: Duration = Duration::from_secs(3);

/// A Microsoft Entra identity, and its cached access token.
#[derive(Debug)]
pub(super) struct EntraIdentity {
    /// The identity's name in messages, such as "the workload identity".
    pub source: &'static str,
    tokens: Arc<TokenSource>,
    /// The cached token. The mutex stays locked while we fetch a token, so that concurrent requests
    /// wait for that token and do not each fetch another one.
    current: Mutex<Option<Token>>,
}

/// An access token, with the times at which it expires and at which we should replace it.
#[derive(Debug)]
struct Token {
    access: AccessToken,
    /// When the token expires. We use `SystemTime` and not `Instant`, because `SystemTime` keeps
    /// advancing while the machine is suspended.
    expires_at: SystemTime,
    refresh_at: SystemTime,
}

impl Token {
    fn new(access: AccessToken) -> Self {
        let expires_at = access.expires_on.into();
        Self { access, expires_at, refresh_at: next_refresh(expires_at) }
    }
}

/// Returns when to refresh a token: `REFRESH_BEFORE_EXPIRY` before it expires, or after half of its
/// remaining time if that is later.
fn next_refresh(expires_at: SystemTime) -> SystemTime {
    let left = expires_at.duration_since(SystemTime::now()).unwrap_or_default();
    expires_at - REFRESH_BEFORE_EXPIRY.min(left / 2)
}

impl EntraIdentity {
    /// Chooses the identity from the environment variables. No token is fetched yet.
    pub fn from_variables(http: &reqwest::Client, request_timeout: Duration) -> Result<Self> {
        let (source, tokens) = token_source::from_variables(http, request_timeout)?;
        Ok(Self { source, tokens, current: Mutex::default() })
    }

    /// Requests a new token from the identity service, without using our cached token.
    async fn fetch(&self, scopes: &[&str]) -> azure_core::Result<Token> {
        let fetched = self.tokens.get_token(scopes, None).await;
        let token =
            fetched.map_err(|error| azure_core::Error::new(SdkErrorKind::Credential, error))?;
        Ok(Token::new(AccessToken::new(token.token.secret().to_owned(), token.expires_on)))
    }
}

#[async_trait]
impl TokenCredential for EntraIdentity {
    /// Returns the cached token. First fetches a new one if there is none, or if it has expired or
    /// will expire soon.
    async fn get_token(&self, scopes: &[&str]) -> azure_core::Result<AccessToken> {
        let mut current = self.current.lock().await;
        let Some(token) = current.as_mut().filter(|token| SystemTime::now() < token.expires_at)
        else {
            return Ok(current.insert(self.fetch(scopes).await?).access.clone());
        };
        if SystemTime::now() >= token.refresh_at {
            match timeout(TIME_FOR_A_REFRESH, self.fetch(scopes)).await {
                Ok(Ok(new)) => *token = new,
                // The refresh failed or timed out, so keep the old token and try again later. We
                // must not lose a lock that we hold just because the identity service is down.
                _ => token.refresh_at = next_refresh(token.expires_at),
            }
        }
        Ok(token.access.clone())
    }

    async fn clear_cache(&self) -> azure_core::Result<()> {
        *self.current.lock().await = None;
        Ok(())
    }
}
