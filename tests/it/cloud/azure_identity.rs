//! Entra identities, from mocks on loopback. Azurite refuses a token that has expired.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::Home;
use crate::support::proxy::{Fault, Proxy, Request};
use crate::support::{BUCKET, Tuslock, eventually, now, secs, setting, tls};

fn seconds_from_now(life: i64) -> i64 {
    now().millis() / 1000 + life
}

fn token(life: i64) -> String {
    let claims = json!({
        "aud": "https://storage.azure.com",
        "iss": "https://sts.windows.net/tenant/",
        "iat": 1,
        "nbf": 1,
        "exp": seconds_from_now(life),
    });
    let parts = [json!({ "alg": "RS256", "typ": "JWT" }), claims];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".") + ".c2ln"
}

/// A reply that does for Entra and for a managed identity's endpoint.
fn grant(life: i64) -> Fault {
    let reply = json!({
        "token_type": "Bearer",
        // A request that was authorised in time may still be on its way.
        "access_token": token(life + 10),
        "resource": "https://storage.azure.com",
        "expires_in": life,
        "ext_expires_in": life,
        "expires_on": seconds_from_now(life).to_string(),
    });
    Fault::Body(reply.to_string())
}

pub(super) async fn make_the_container() {
    let ca = reqwest::Certificate::from_pem(&std::fs::read(tls::file("ca.pem")).unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().add_root_certificate(ca).build().unwrap();
    let url = format!("{}/{BUCKET}?restype=container", setting("TUSLOCK_TEST_AZURITE_TLS"));
    let made =
        client.put(url).bearer_auth(token(600)).header("x-ms-version", "2022-11-02").body("");
    // Another test may have made it.
    assert!([201, 409].contains(&made.send().await.unwrap().status().as_u16()));
}

/// The caller must add credentials: with none, the machine's metadata address would be asked.
pub(super) fn on_azurite(home: &Home, args: &str) -> Tuslock {
    let endpoint = setting("TUSLOCK_TEST_AZURITE_TLS");
    let prefix = home.0.path().file_name().unwrap().display();
    home.tuslock(&format!("-s az://{BUCKET}/{prefix} --endpoint {endpoint} {args}"))
        .env("AZURE_STORAGE_ACCOUNT", setting("AZURE_STORAGE_ACCOUNT"))
        .env("SSL_CERT_FILE", tls::file("ca.pem"))
}

async fn as_an_application(home: &Home, entra: &Proxy, args: &str) -> Tuslock {
    make_the_container().await;
    on_azurite(home, args)
        .env("AZURE_AUTHORITY_HOST", tls::in_front_of(entra).await)
        .env("AZURE_TENANT_ID", "tenant")
        .env("AZURE_CLIENT_ID", "client")
}

fn has_in_form(request: &Request, pair: &str) -> bool {
    String::from_utf8_lossy(&request.body).split('&').any(|sent| sent == pair)
}

/// A hold that lasts until `home` has a file called `end`.
fn hold_until_told(home: &Home) -> String {
    let end = home.0.path().join("end");
    format!(
        "hold a --allow-empty --lease 15s -- sh -c 'echo started; until [ -e {} ]; do sleep 0.1; done'",
        end.display()
    )
}

#[tokio::test]
#[ignore = "needs a server: tests/run"]
async fn a_workload_identity_outlasts_its_tokens_on_azurite_over_tls() {
    let (home, entra) = (Home::new(), Proxy::mock(|_| grant(4)).await);
    let file = home.write("assertion", "first\n");
    let hold = as_an_application(&home, &entra, &hold_until_told(&home)).await;
    let mut running = hold.env("AZURE_FEDERATED_TOKEN_FILE", file).start();
    assert_eq!(running.read_line().await, "started");

    home.write("assertion", "second\n");
    let with_the_second = || entra.count(|request| has_in_form(request, "client_assertion=second"));
    eventually("three refreshes", async || with_the_second() >= 3).await;
    home.write("end", "");
    running.finish().await.exits(0);
}

#[tokio::test]
#[ignore = "needs a server: tests/run"]
async fn a_failed_refresh_ends_no_hold_while_the_token_lasts_on_azurite_over_tls() {
    const LIFE: Duration = secs(40);
    let mut is_first = true;
    let once = move |_: &Request| match std::mem::take(&mut is_first) {
        true => grant(LIFE.as_secs() as i64),
        false => Fault::Reply(400, Vec::new(), r#"{"error_description":"down"}"#.into()),
    };
    let (home, entra) = (Home::new(), Proxy::mock(once).await);
    let hold = as_an_application(&home, &entra, &hold_until_told(&home)).await;
    let running = hold.env("AZURE_CLIENT_SECRET", "dummy-secret").start();
    eventually("a refresh", async || entra.count(|_| true) >= 2).await;
    home.write("end", "");
    assert_eq!(running.finish().await.exits(0).stderr, "");
}

#[tokio::test]
#[ignore = "needs a server: tests/run"]
async fn a_refusal_and_an_expired_token_are_named_on_azurite_over_tls() {
    let home = Home::new();
    let said = r#"{"error_description":"AADSTS7000222: The secret dummy-secret has expired."}"#;
    let refusing = Proxy::mock(move |_| Fault::Reply(401, Vec::new(), said.into())).await;
    let ls = as_an_application(&home, &refusing, "ls -v").await;
    let ran = ls.env("AZURE_CLIENT_SECRET", "dummy-secret").run().await;
    assert!(
        !ran.fails(1, "AADSTS7000222: The secret [hidden] has expired")
            .stderr
            .contains("dummy-secret")
    );

    let late = Proxy::mock(|_| grant(-600)).await;
    let ls = as_an_application(&home, &late, "ls").await;
    ls.env("AZURE_CLIENT_SECRET", "dummy-secret").run().await.fails(1, "The token is expired");
}

#[tokio::test]
#[ignore = "needs a server: tests/run"]
async fn a_managed_identity_may_be_user_assigned_on_azurite_over_tls() {
    let (home, endpoint) = (Home::new(), Proxy::mock(|_| grant(3600)).await);
    make_the_container().await;
    let doctor = || {
        on_azurite(&home, "doctor")
            .env("IDENTITY_ENDPOINT", &endpoint.endpoint)
            .env("IDENTITY_HEADER", "dummy")
    };
    doctor().run().await.exits(0).on_stdout("authorised by the managed identity");
    doctor().env("AZURE_CLIENT_ID", "assigned").run().await.exits(0);
    let names_it = |request: Request| request.target.contains("client_id=assigned");
    assert_eq!(endpoint.requests().into_iter().map(names_it).collect::<Vec<_>>(), [false, true]);
}

#[tokio::test]
#[ignore = "needs a server: tests/run"]
async fn az_login_is_asked_once_for_all_requests_on_azurite_over_tls() {
    let home = Home::new();
    make_the_container().await;
    let reply = json!({ "accessToken": token(3600), "expires_on": seconds_from_now(3600), "tokenType": "Bearer" });
    let az = home.write("bin/az", format!("#!/bin/sh\necho >>\"$HOME/calls\"\necho '{reply}'\n"));
    std::fs::set_permissions(&az, PermissionsExt::from_mode(0o755)).unwrap();
    let show = on_azurite(&home, "show a").env("AZURE_CREDENTIAL_KIND", "azurecli");
    show.env("PATH", home.0.path().join("bin")).run().await.exits(0);
    assert_eq!(std::fs::read(home.0.path().join("calls")).unwrap(), b"\n");
}
