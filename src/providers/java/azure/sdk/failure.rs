//! Converts failed Azure requests into errors with hints.

use azure_core::error::ErrorKind as SdkErrorKind;

use super::account::CREDENTIALS_HINT;
use super::reply::Reply;
use super::{Container, Declined};
use crate::error::Cause;
use crate::providers::bucket::Refused;
use crate::store::{Error, ErrorKind, Result};

const TRUST_HINT: &str = "for a private CA, name its PEM file in SSL_CERT_FILE";

impl Container {
    /// Interprets an error reply. Returns `Ok` with a [`Declined`] if the blob's state did not
    /// allow the request. Otherwise returns an error. The error's message starts with "cannot
    /// `action`".
    pub(super) fn refusal(&self, action: &str, reply: &Reply) -> Result<Declined> {
        let code =
            reply.header("x-ms-error-code").map(String::from).or(reply.first_line_of("Code"));
        match (reply.status, code.as_deref()) {
            (404, Some("BlobNotFound")) => Ok(Declined::Missing),
            (404, _) | (_, Some("InvalidResourceName")) => {
                let error = Error::cannot(ErrorKind::NotAStore, action, "no such container");
                Err(error.with_hint("check the container's name, the account and the endpoint"))
            }
            (409 | 412, Some("BlobAlreadyExists" | "ConditionNotMet")) => Ok(Declined::Conflict),
            (409 | 412, Some(code)) if code.starts_with("Lease") => Ok(Declined::Conflict),
            (status, code) => {
                // Prefer `AuthenticationErrorDetail` to `Message`, because only the detail says
                // that a token or a shared access signature (SAS) has expired.
                let detail = reply.first_line_of("AuthenticationErrorDetail");
                let message = detail.or_else(|| reply.first_line_of("Message"));
                let hint = format!("check {}, and its permissions on this container", self.source);
                let refused = Refused { status, code, message: message.as_deref() };
                Err(Error::http(action, refused, &hint))
            }
        }
    }

    /// Builds the error for a request that could not be sent or got no valid reply.
    pub(super) fn unanswered(&self, action: &str, error: &azure_core::Error) -> Error {
        let denied = |why: &str| Error::cannot(ErrorKind::Denied, action, why);
        match error.kind() {
            SdkErrorKind::Io => Error::unanswered(action, error, TRUST_HINT),
            SdkErrorKind::Credential => {
                Error::untrusted(action, error, TRUST_HINT).unwrap_or_else(|| {
                    let why = format!(
                        "no access token came from {}: {}",
                        self.source,
                        Cause::innermost(error)
                    );
                    denied(&why).with_hint(format!(
                        "run az login, check that identity, or {CREDENTIALS_HINT}"
                    ))
                })
            }
            // `DataConversion` means that the reply or the account's URL could not be parsed.
            // `has_opaque_uri` is true if the URL is unusable, and the next arm handles that case.
            SdkErrorKind::DataConversion if !self.has_opaque_uri => Error::cannot(
                ErrorKind::Unavailable,
                action,
                "the reply does not look like one from Azure Blob Storage",
            ),
            _ => denied("the request could not be signed").with_hint(CREDENTIALS_HINT),
        }
    }
}
