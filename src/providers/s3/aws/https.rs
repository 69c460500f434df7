//! The HTTP client for all AWS requests, and the certificates that it trusts.

use aws_config::profile::ProfileSet;
use aws_sdk_s3::config::SharedHttpClient;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::error::Cause;
use crate::providers::bucket;
use crate::store::{Error, ErrorKind, Result};

pub(super) const TRUST_HINT: &str = "for a private CA, name its PEM file in AWS_CA_BUNDLE, the profile's ca_bundle or SSL_CERT_FILE";

/// Builds the HTTP client. The client uses the proxy from the environment, and trusts the
/// configured CA bundle, or else the system's certificates.
pub(super) fn client(profiles: &ProfileSet) -> Result<SharedHttpClient> {
    let bundle = bucket::variable("AWS_CA_BUNDLE").or(profiles.get("ca_bundle").map(Into::into));
    let trusted = match bundle {
        // As in the AWS CLI, a CA bundle replaces the system's certificates.
        Some(path) => TrustStore::empty().with_pem_certificate(read_bundle(&path)?),
        None => {
            bucket::check_certificate_file()?;
            TrustStore::default()
        }
    };
    let tls = TlsContext::builder().with_trust_store(trusted).build();
    let tls = tls
        .map_err(|error| Error::cannot(ErrorKind::Other, "set up TLS", Cause::innermost(&error)))?;
    Ok(Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder()
            .proxy_config(ProxyConfig::from_env())
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .tls_context(tls.clone());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.build()
    }))
}

/// Reads a CA bundle. We validate it here, because the SDK would panic on a bundle that it cannot
/// parse.
fn read_bundle(path: &str) -> Result<Vec<u8>> {
    let unusable = |cause: Cause| {
        Error::cannot(ErrorKind::Invalid, format!("use the CA bundle {path}"), cause).with_hint(
            "AWS_CA_BUNDLE and a profile's ca_bundle must name a file of PEM certificates",
        )
    };
    let pem = std::fs::read(path).map_err(|error| unusable(Cause::from(&error)))?;
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&pem) {
        let is_valid = certificate.is_ok_and(|certificate| roots.add(certificate).is_ok());
        if !is_valid {
            return Err(unusable("a certificate in it is damaged".into()));
        }
    }
    if roots.is_empty() {
        return Err(unusable("it holds no certificate".into()));
    }
    Ok(pem)
}
