//! Converts the failures of a cloud service into tuslock's errors.

use std::io;
use std::time::Duration;

use rustls::CertificateError;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::secrets::without_secrets;
use crate::error::{AnyError, Cause, Error, ErrorKind, Result};
use crate::lock::Span;

/// The service's reply to a request that it refused.
#[derive(Clone, Copy)]
pub struct Refused<'a> {
    pub status: u16,
    pub code: Option<&'a str>,
    pub message: Option<&'a str>,
}

/// Fails if `SSL_CERT_FILE` names a file that is unreadable or has no certificate. The TLS library
/// would ignore such a file, and then trust no server at all.
pub fn check_certificate_file() -> Result<()> {
    let Some(path) = super::variable("SSL_CERT_FILE") else { return Ok(()) };
    let unusable = |cause: Cause| {
        Error::cannot(ErrorKind::Invalid, format!("use the CA bundle {path}"), cause)
            .with_hint("SSL_CERT_FILE must name a file of PEM certificates")
    };
    let pem = std::fs::read(&path).map_err(|error| unusable(Cause::from(&error)))?;
    let first = CertificateDer::from_pem_slice(&pem);
    first.map(drop).map_err(|_| unusable("it holds no certificate".into()))
}

impl Error {
    /// Builds the error for a request that the service refused. The kind of error depends only on
    /// the HTTP status, so this works for every service. `action` says what we tried to do.
    /// `access_hint` is the hint to show if access was denied.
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
                "try again later, or reduce the load on the store with --concurrency or --rate",
            ),
            _ => Self::cannot(ErrorKind::Other, action, cause),
        }
    }

    /// Builds the error for a request that got no reply. `trust_hint` tells the user how to trust a
    /// private CA, and is shown if the certificate's issuer is unknown.
    pub(crate) fn unanswered(action: &str, error: &AnyError, trust_hint: &str) -> Self {
        Self::untrusted(action, error, trust_hint).unwrap_or_else(|| {
            Self::cannot(ErrorKind::Unavailable, action, Cause::innermost(error))
        })
    }

    /// Builds the error for a rejected TLS certificate. Returns `None` if `error` has another
    /// cause.
    pub(crate) fn untrusted(action: &str, error: &AnyError, trust_hint: &str) -> Option<Self> {
        let tls = chain(error).find_map(|cause| cause.downcast_ref::<rustls::Error>())?;
        let rustls::Error::InvalidCertificate(flaw) = tls else { return None };
        let (flaw, hint) = match flaw {
            CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                ("its issuer is not known".into(), trust_hint)
            }
            flaw => (
                flaw.to_string(),
                "check the endpoint's host name and this machine's clock. The service needs a valid certificate for that name, and it must not be a CA certificate",
            ),
        };
        let cause = Cause(format!("the service's certificate is not trusted: {flaw}"));
        Some(Self::cannot(ErrorKind::Unavailable, action, cause).with_hint(hint))
    }
}

impl Cause {
    /// Builds the cause for a request that got no answer within `limit`.
    pub(crate) fn timeout(limit: Duration) -> Self {
        Self(format!("no answer within {}", Span(limit)))
    }

    /// Quotes text from another program or service, and hides anything that could be a secret.
    pub(crate) fn quoting(text: &str) -> Self {
        Self(without_secrets(text))
    }

    /// Returns the innermost cause of an SDK error. We leave out the outer errors, because they say
    /// little and can contain signed URLs, which are secret.
    pub(crate) fn innermost(error: &AnyError) -> Self {
        let innermost = chain(error).last().unwrap_or(error);
        match innermost.downcast_ref::<reqwest::Error>() {
            // The text of this error would contain the URL, so we use a fixed text.
            Some(request) if request.url().is_some() => "error sending request".into(),
            _ => Self::quoting(&innermost.to_string()),
        }
    }
}

/// Iterates over an error and its sources, from the outermost to the innermost.
pub fn chain(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    std::iter::successors(Some(error), |&error| {
        // `io::Error::source` skips the wrapped error, so we get that error with `get_ref`.
        let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        wrapped.map(|inner| inner as &AnyError).or_else(|| error.source())
    })
}
