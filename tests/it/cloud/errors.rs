//! An error says what the store said, less anything that could be a secret.

use super::{Home, s3_error};
use crate::support::Ran;
use crate::support::proxy::{Fault, Proxy};

async fn ls(store: &str, fault: impl Fn() -> Fault + Send + 'static) -> Ran {
    let service = Proxy::mock(move |_| fault()).await;
    let home = Home::new();
    let ls = home.with_keys(&format!("ls -v -s {store} --endpoint {}", service.endpoint));
    ls.env("AZURE_STORAGE_ACCOUNT", "tus").env("AZURE_STORAGE_KEY", "ZHVtbXk=").run().await
}

#[tokio::test]
async fn an_expired_token_is_no_wrong_region() {
    let expired = || s3_error(400, "ExpiredToken", "The provided token has expired.");
    let ran = ls("s3://tus", expired).await.fails(1, "The provided token has expired");
    assert!(!ran.on_stderr("renew the keys in the environment").stderr.contains("--region"));
}

#[tokio::test]
async fn a_missing_kms_right_is_named() {
    const SAID: &str =
        "User: arn:aws:iam::111122223333:user/ops is not authorized to perform: kms:Decrypt";
    let ran = ls("s3://tus", || s3_error(403, "AccessDenied", SAID)).await;
    ran.fails(1, SAID).on_stderr("hint: the bucket encrypts with a KMS key");
}

#[tokio::test]
async fn what_could_be_a_secret_is_left_out() {
    const SAID: &str = "No such token FwoGZXIvYXdzEJr7SECRET1234567890 for /b?sig=SECRET";
    let s3 = ls("s3://tus", || s3_error(403, "AccessDenied", SAID)).await;
    let azure = ls("az://tus", || {
        let detail =
            format!("<AuthenticationErrorDetail>{SAID}\nSECRET</AuthenticationErrorDetail>");
        Fault::Reply(
            403,
            Vec::new(),
            format!("<Error><Code>AuthenticationFailed</Code>{detail}</Error>"),
        )
    });
    for ran in [s3, azure.await] {
        assert!(!ran.fails(1, "No such token [hidden]").stderr.contains("SECRET"));
    }
}
