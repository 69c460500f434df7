//! Turning the failures of a cloud service into our errors.

use std::io;
use std::time::Duration;

use rustls::CertificateError;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::secrets::without_secrets;
use crate::error::{AnyError, Cause, Error, ErrorKind, Result};
use crate::lock::Span;

/// What a service said when it refused a request.
#[derive(Clone, Copy)]
pub struct Refused<'a> {
    pub status: u16,
    pub code: Option<&'a str>,
    pub message: Option<&'a str>,
}

/// The TLS library would go on without the file, and trust nobody.
pub fn check_certificate_file() -> Result<()> {
    let Some(path) = super::variable("SSL_CERT_FILE") else { return Ok(()) };
    let unusable = |cause: Cause| {
        Error::cannot(ErrorKind::Invalid, format!("use the CA bundle {path}"), cause)
            .with_hint("SSL_CERT_FILE names a file of PEM certificates")
    };
    let pem = std::fs::read(&path).map_err(|error| unusable(Cause::from(&error)))?;
    let first = CertificateDer::from_pem_slice(&pem);
    first.map(drop).map_err(|_| unusable("it holds no certificate".into()))
}

impl Error {
    /// An HTTP error, by what its status means on every service.
    pub(crate) fn http(action: &str, refused: Refused, access_hint: &str) -> Self {
        let Refused { status, code, message } = refused;
        let code = code.unwrap_or("no error code");
        let cause = Cause(match message.map(Cause::quoting).filter(|it| !it.0.is_empty()) {
            Some(message) => format!("HTTP {status}, {code}: {message}"),
            None => format!("HTTP {status}, {code}"),
        });
        match status {
            401 | 403 => Self::cannot(ErrorKind::Denied, action, cause).with_hint(access_hint),
            408 | 429 | 500.. => Self::cannot(ErrorKind::Unavailable, action, cause).with_hint(
                "try again later, or ask less of the store with --concurrency or --rate",
            ),
            _ => Self::cannot(ErrorKind::Other, action, cause),
        }
    }

    /// A request that got no reply. `trust_hint` says how to trust a private CA.
    pub(crate) fn unanswered(action: &str, error: &AnyError, trust_hint: &str) -> Self {
        Self::untrusted(action, error, trust_hint).unwrap_or_else(|| {
            Self::cannot(ErrorKind::Unavailable, action, Cause::innermost(error))
        })
    }

    /// The error, if `error` comes from a certificate that was not accepted.
    pub(crate) fn untrusted(action: &str, error: &AnyError, trust_hint: &str) -> Option<Self> {
        let tls = chain(error).find_map(|cause| cause.downcast_ref::<rustls::Error>())?;
        let rustls::Error::InvalidCertificate(flaw) = tls else { return None };
        let (flaw, hint) = match flaw {
            CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                ("its issuer is not known".into(), trust_hint)
            }
            flaw => (
                flaw.to_string(),
                "check the endpoint's host name and this machine's clock. The service needs a current certificate for that name, and not a CA's own",
            ),
        };
        let cause = Cause(format!("the service's certificate is not trusted: {flaw}"));
        Some(Self::cannot(ErrorKind::Unavailable, action, cause).with_hint(hint))
    }
}

impl Cause {
    pub(crate) fn timeout(limit: Duration) -> Self {
        Self(format!("no answer within {}", Span(limit)))
    }

    /// Another's words, less anything that could be a secret.
    pub(crate) fn quoting(text: &str) -> Self {
        Self(without_secrets(text))
    }

    /// The innermost cause of an SDK's error. The outer ones say little, and quote signed URLs.
    pub(crate) fn innermost(error: &AnyError) -> Self {
        let innermost = chain(error).last().unwrap_or(error);
        match innermost.downcast_ref::<reqwest::Error>() {
            Some(request) if request.url().is_some() => "error sending request".into(),
            _ => Self::quoting(&innermost.to_string()),
        }
    }
}

/// An error and its sources, from the outside in.
pub fn chain(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    std::iter::successors(Some(error), |&error| {
        // An I/O error's `source` skips the error that it wraps.
        let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        wrapped.map(|inner| inner as &AnyError).or_else(|| error.source())
    })
}
