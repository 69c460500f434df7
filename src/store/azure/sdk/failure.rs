//! What a failed request means.

use azure_core::error::ErrorKind as SdkErrorKind;

use super::Declined;
use super::account::CREDENTIALS_HINT;
use crate::store::error::Cause;
use crate::store::{Error, ErrorKind, Result};

const ACCESS_HINT: &str = "check the key, SAS token or role, and what it may do in this container";

/// Tells a request that the blob's state declined from an error. `action` completes "cannot …".
pub(super) fn classify(
    action: &str,
    error: &azure_core::Error,
    has_opaque_uri: bool,
) -> Result<Declined> {
    let SdkErrorKind::HttpResponse { status, error_code } = error.kind() else {
        return Err(unanswered(action, error, has_opaque_uri));
    };
    let status = u16::from(*status);
    let code = error_code.as_deref();
    match (status, code) {
        (404, Some("BlobNotFound")) => Ok(Declined::Missing),
        (404, _) | (_, Some("InvalidResourceName")) => {
            let error = Error::cannot(ErrorKind::NotAStore, action, "no such container");
            Err(error.with_hint("check the container's name, the account and the endpoint"))
        }
        (409 | 412, Some("BlobAlreadyExists" | "ConditionNotMet")) => Ok(Declined::Conflict),
        (409 | 412, Some(code)) if code.starts_with("Lease") => Ok(Declined::Conflict),
        _ => Err(Error::http(action, status, code, ACCESS_HINT)),
    }
}

fn unanswered(action: &str, error: &azure_core::Error, has_opaque_uri: bool) -> Error {
    let denied = |why| Error::cannot(ErrorKind::Denied, action, why);
    match error.kind() {
        SdkErrorKind::Io => Error::cannot(ErrorKind::Unavailable, action, Cause::innermost(error)),
        SdkErrorKind::Credential => denied("no access token could be had")
            .with_hint(format!("run az login, check the managed identity, or {CREDENTIALS_HINT}")),
        // The SDK gives this kind to an address that it cannot use, too.
        SdkErrorKind::DataConversion if !has_opaque_uri => {
            Error::cannot(ErrorKind::Unavailable, action, "the reply is not the service's")
        }
        _ => denied("the request could not be signed").with_hint(CREDENTIALS_HINT),
    }
}
