//! A store that names its Azure account is never opened with another account's secret.

use super::Home;
use crate::support::Ran;
use crate::support::proxy::{Fault, Proxy};

const KEY: (&str, &str) = ("AZURE_STORAGE_KEY", "ZHVtbXk=");
const SAS: (&str, &str) = ("AZURE_STORAGE_SAS_TOKEN", "sig=dummy");
const CONNECTION: &str = "AZURE_STORAGE_CONNECTION_STRING";

/// Sweeps a store in the account `production`. Returns how many requests its service got, too.
async fn sweep(variables: &[(&str, &str)]) -> (Ran, usize) {
    let home = Home::new();
    let service = Proxy::mock(|_| Fault::Error(403, "AuthorizationFailure")).await;
    let config =
        home.write("config.toml", "[stores.prod]\naddress = 'az://tus'\naccount = 'production'");
    let args = format!("sweep --config {config} -s prod --endpoint {}", service.endpoint);
    let mut command = home.tuslock(&args);
    command.0.envs(variables.iter().copied());
    let ran = command.run().await;
    (ran, service.count(|_| true))
}

#[tokio::test]
async fn a_secret_of_another_account_sends_no_request() {
    let staging = ("AZURE_STORAGE_ACCOUNT", "staging");
    let cases: [(&[_], _); 6] = [
        (&[staging, KEY], "AZURE_STORAGE_KEY is for the account staging"),
        (&[staging, SAS], "AZURE_STORAGE_SAS_TOKEN is for the account staging"),
        (&[(CONNECTION, "AccountName=staging;AccountKey=ZHVtbXk="), KEY], "account staging"),
        (&[(CONNECTION, "UseDevelopmentStorage=true")], "account devstoreaccount1"),
        (
            &[(
                CONNECTION,
                "BlobEndpoint=https://staging.blob.invalid;SharedAccessSignature=sig=dummy",
            )],
            "account staging",
        ),
        (
            &[(CONNECTION, "BlobEndpoint=https://files.invalid;SharedAccessSignature=sig=dummy")],
            "add AccountName",
        ),
    ];
    for (variables, cause) in cases {
        let (ran, requests) = sweep(variables).await;
        ran.fails(2, cause).on_stderr("the store is in the Azure account production");
        assert_eq!(requests, 0);
    }
}

#[tokio::test]
async fn a_secret_of_the_stores_account_is_used() {
    let cases: [&[_]; 4] = [
        &[KEY],
        &[("AZURE_STORAGE_ACCOUNT", "production"), SAS],
        &[(CONNECTION, "AccountName=production;AccountKey=ZHVtbXk=")],
        &[(
            CONNECTION,
            "BlobEndpoint=https://production.blob.invalid;SharedAccessSignature=sig=dummy",
        )],
    ];
    for variables in cases {
        let (ran, requests) = sweep(variables).await;
        ran.exits(1).on_stderr("AuthorizationFailure");
        assert_ne!(requests, 0);
    }
}

/// The identity is App Service's, whose endpoint is a mock here.
#[tokio::test]
async fn an_identity_is_used_whichever_account_the_environment_names() {
    let issuer = Proxy::mock(|_| Fault::Reply(400, Vec::new(), String::new())).await;
    let (ran, _) = sweep(&[
        ("AZURE_STORAGE_ACCOUNT", "staging"),
        ("IDENTITY_ENDPOINT", &issuer.endpoint),
        ("IDENTITY_HEADER", "dummy"),
    ])
    .await;
    ran.exits(1).on_stderr("no access token came from the managed identity");
    assert_ne!(issuer.count(|_| true), 0);
}
