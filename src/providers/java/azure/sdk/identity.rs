//! Access tokens of an Entra identity. They come from the current `azure_identity`, since the one
//! that belongs to our storage SDK knows no user-assigned identity and reads a token file once.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use azure_core::auth::{AccessToken, TokenCredential};
use azure_core::error::ErrorKind as SdkErrorKind;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::token_source::{self, TokenSource};
use crate::store::Result;

const REFRESH_BEFORE_EXPIRY: Duration = Duration::from_secs(5 * 60);
/// While the old token is good, a renewal of a lease waits no longer than this for a new one.
const TIME_FOR_A_REFRESH: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Identity {
    /// As in "the workload identity".
    pub source: &'static str,
    tokens: Arc<TokenSource>,
    /// Held during a fetch, so that requests share one.
    current: Mutex<Option<Token>>,
}

#[derive(Debug)]
struct Token {
    access: AccessToken,
    /// By the wall clock, which goes on while the machine sleeps.
    expires_at: SystemTime,
    refresh_at: SystemTime,
}

impl Token {
    fn new(access: AccessToken) -> Self {
        let expires_at = access.expires_on.into();
        Self { access, expires_at, refresh_at: next_refresh(expires_at) }
    }
}

/// Shortly before the expiry, and from then on whenever half of the rest has passed.
fn next_refresh(expires_at: SystemTime) -> SystemTime {
    let left = expires_at.duration_since(SystemTime::now()).unwrap_or_default();
    expires_at - REFRESH_BEFORE_EXPIRY.min(left / 2)
}

impl Identity {
    pub fn from_variables(http: &reqwest::Client, request_timeout: Duration) -> Result<Self> {
        let (source, tokens) = token_source::from_variables(http, request_timeout)?;
        Ok(Self { source, tokens, current: Mutex::default() })
    }

    async fn fetch(&self, scopes: &[&str]) -> azure_core::Result<Token> {
        let fetched = self.tokens.get_token(scopes, None).await;
        let token =
            fetched.map_err(|error| azure_core::Error::new(SdkErrorKind::Credential, error))?;
        Ok(Token::new(AccessToken::new(token.token.secret().to_owned(), token.expires_on)))
    }
}

#[async_trait]
impl TokenCredential for Identity {
    async fn get_token(&self, scopes: &[&str]) -> azure_core::Result<AccessToken> {
        let mut current = self.current.lock().await;
        let Some(token) = current.as_mut().filter(|token| SystemTime::now() < token.expires_at)
        else {
            return Ok(current.insert(self.fetch(scopes).await?).access.clone());
        };
        if SystemTime::now() >= token.refresh_at {
            match timeout(TIME_FOR_A_REFRESH, self.fetch(scopes)).await {
                Ok(Ok(new)) => *token = new,
                // An outage of the identity service must not end a hold before its time.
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
