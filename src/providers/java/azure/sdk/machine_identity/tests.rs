//! These tests run the SDK's real credential against a mock HTTP client, with a paused clock.

use std::collections::VecDeque;

use identity_core::http::AsyncRawResponse;
use identity_core::http::headers::Headers;
use parking_lot::Mutex;
use serde_json::json;

use self::Answer::{Refusal, Silence, Token};
use super::*;
use crate::providers::java::azure::sdk::token_source::managed;

const SCOPES: &[&str] = &["https://storage.azure.com/.default"];
const TIME_FOR_A_TOKEN: Duration = Duration::from_secs(30);
const PROBED: Answer = Refusal(400, "Required metadata header not specified");
const NO_IDENTITY: Answer = Refusal(400, "Identity not found");
const MACHINES: Answer = Token { text: "machine", delay: Duration::ZERO };

#[derive(Clone, Copy, Debug)]
enum Answer {
    /// A token that has already expired, so that the SDK does not cache it.
    Token {
        text: &'static str,
        delay: Duration,
    },
    Refusal(u16, &'static str),
    Silence,
}

/// A mock service that gives its answers in order, and stops replying after the last one.
#[derive(Debug)]
struct Service(Mutex<VecDeque<Answer>>);

#[async_trait]
impl HttpClient for Service {
    async fn execute_request(&self, _: &Request) -> identity_core::Result<AsyncRawResponse> {
        let answer = self.0.lock().pop_front().unwrap_or(Silence);
        let (status, body) = match answer {
            Token { text, delay } => {
                tokio::time::sleep(delay).await;
                (
                    200,
                    json!({"access_token": text, "expires_on": "0", "token_type": "Bearer", "resource": "storage"}),
                )
            }
            Refusal(status, why) => {
                (status, json!({"error": "invalid_request", "error_description": why}))
            }
            Silence => std::future::pending().await,
        };
        Ok(AsyncRawResponse::from_bytes(status.into(), Headers::new(), body.to_string()))
    }
}

/// Returns an HTTP client that gives `answers` in order, and sends nothing over the network.
fn service(answers: &[Answer]) -> Arc<dyn HttpClient> {
    Arc::new(Service(Mutex::new(answers.iter().copied().collect())))
}

/// A machine whose metadata service gives these answers, and where somebody has run `az login`.
fn machine(answers: &[Answer]) -> MachineIdentity {
    let operators = service(&[Token { text: "operator", delay: Duration::ZERO }; 3]);
    let http = service(answers);
    let az_login = managed(None, operators).unwrap();
    MachineIdentity::new(
        http.clone(),
        managed(None, http).unwrap(),
        Some(az_login),
        TIME_FOR_A_TOKEN,
    )
}

/// Requests a token from `identity`. Returns its text, or `None` if the request fails.
async fn token(identity: &MachineIdentity) -> Option<String> {
    Some(identity.get_token(SCOPES, None).await.ok()?.token.secret().into())
}

#[tokio::test(start_paused = true)]
async fn a_slow_token_is_waited_for() {
    let slow = Token { text: "machine", delay: TIME_FOR_THE_PROBE * 5 };
    assert_eq!(token(&machine(&[PROBED, slow])).await.as_deref(), Some("machine"));
}

#[tokio::test(start_paused = true)]
async fn az_login_is_used_where_there_is_no_service_or_no_identity() {
    for answers in [&[Silence, MACHINES][..], &[PROBED, NO_IDENTITY, MACHINES]] {
        let identity = machine(answers);
        for _ in 0..2 {
            assert_eq!(token(&identity).await.as_deref(), Some("operator"), "{answers:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_fails_never_leads_to_az_login() {
    let ambiguous = Refusal(400, "Multiple user assigned identities exist");
    for answer in [Silence, Refusal(403, "Forbidden"), ambiguous] {
        let identity = machine(&[PROBED, answer]);
        // On the second attempt the service no longer replies, so a new probe would not find it.
        for _ in 0..2 {
            assert_eq!(token(&identity).await, None, "{answer:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_identity_that_has_worked_is_not_replaced_when_it_is_taken_away() {
    let identity = machine(&[PROBED, MACHINES, NO_IDENTITY]);
    assert_eq!(token(&identity).await.as_deref(), Some("machine"));
    assert_eq!(token(&identity).await, None);
}
