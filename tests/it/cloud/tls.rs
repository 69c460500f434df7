//! MinIO and Azurite over TLS, with a private CA.

use super::{Home, azure_identity};
use crate::support::{BUCKET, Tuslock, setting, tls};

fn on_minio(home: &Home, args: &str) -> Tuslock {
    let endpoint = setting("TUSLOCK_TEST_MINIO_TLS");
    let prefix = home.0.path().file_name().unwrap().display();
    home.with_keys(&format!("-s s3://{BUCKET}/{prefix} --endpoint {endpoint} {args}"))
}

async fn holds_lists_and_unholds(tuslock: impl Fn(&str) -> Tuslock) {
    let token = tuslock("hold a --allow-empty --detach --ttl 1h").run().await.exits(0).stdout;
    tuslock("ls --allow-empty").run().await.exits(0).on_stdout("1 held");
    tuslock(&format!("unhold {token}")).run().await.exits(0);
    assert_eq!(tuslock("ls --json").run().await.exits(0).record("summary")["held"], 0);
}

#[tokio::test]
#[ignore = "needs a server: tests/run"]
async fn a_private_ca_is_trusted_in_each_way_on_minio_over_tls() {
    let (home, ca) = (Home::new(), tls::file("ca.pem"));
    home.write(".aws/config", format!("[profile private]\nca_bundle = {}\n", ca.display()));
    holds_lists_and_unholds(|args| on_minio(&home, args).env("AWS_CA_BUNDLE", &ca)).await;
    holds_lists_and_unholds(|args| on_minio(&home, args).env("AWS_PROFILE", "private")).await;
    holds_lists_and_unholds(|args| on_minio(&home, args).env("SSL_CERT_FILE", &ca)).await;
}

#[tokio::test]
#[ignore = "needs a server: tests/run"]
async fn an_untrusted_certificate_names_the_remedy_on_minio_over_tls() {
    let home = Home::new();
    let with_another_ca = on_minio(&home, "ls").env("AWS_CA_BUNDLE", tls::file("other-ca.pem"));
    for ls in [on_minio(&home, "ls"), with_another_ca] {
        let ran = ls.run().await.fails(1, "certificate is not trusted");
        ran.on_stderr("AWS_CA_BUNDLE").on_stderr("ca_bundle").on_stderr("SSL_CERT_FILE");
    }
}

#[tokio::test]
async fn a_bundle_that_is_none_is_refused() {
    let home = Home::new();
    let pem =
        |base64| format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n");
    for (path, cause) in [
        ("/nonexistent".into(), "no such file"),
        (home.write("empty", ""), "no certificate"),
        (home.write("not-base64", pem("!")), "damaged"),
        (home.write("not-a-certificate", pem("AAAA")), "damaged"),
    ] {
        let ls = home.with_keys("ls -s s3://tus --endpoint https://127.0.0.1:9");
        ls.env("AWS_CA_BUNDLE", path).run().await.fails(2, cause);
    }
    let ls = home.with_keys("ls -s s3://tus --endpoint https://127.0.0.1:9");
    ls.env("SSL_CERT_FILE", "/nonexistent").run().await.fails(2, "/nonexistent");
}

#[tokio::test]
#[ignore = "needs a server: tests/run"]
async fn a_private_ca_is_trusted_only_when_it_is_named_on_azurite_over_tls() {
    let home = Home::new();
    azure_identity::make_the_container().await;
    let with_the_key = |args: &str| {
        azure_identity::on_azurite(&home, args)
            .env("AZURE_STORAGE_KEY", setting("AZURE_STORAGE_KEY"))
    };
    holds_lists_and_unholds(with_the_key).await;

    let mut untrusting = with_the_key("ls");
    untrusting.0.env_remove("SSL_CERT_FILE");
    untrusting.run().await.fails(1, "certificate is not trusted").on_stderr("SSL_CERT_FILE");
}
