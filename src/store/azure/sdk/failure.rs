//! What a failed request means.

use azure_core::error::ErrorKind as SdkErrorKind;

use super::Declined;
use super::account::CREDENTIALS_HINT;
use crate::store::error::{Cause, chain};
use crate::store::{Error, ErrorKind, Result};

const ACCESS_HINT: &str = "check the key, SAS token or role, and what it may do in this container";

/// Tells a request that the blob's state declined from an error. `action` completes "cannot …".
pub(super) fn classify(action: &str, error: &azure_core::Error) -> Result<Declined> {
    let SdkErrorKind::HttpResponse { status, error_code } = error.kind() else {
        return Err(unanswered(action, error));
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

fn unanswered(action: &str, error: &azure_core::Error) -> Error {
    let denied = |why| Error::cannot(ErrorKind::Denied, action, why);
    // The SDK gives one kind to a key that is not Base64 and to a reply that it cannot read.
    let is_bad_key = chain(error).any(|cause| cause.is::<base64::DecodeError>());
    match error.kind() {
        SdkErrorKind::Io => Error::cannot(ErrorKind::Unavailable, action, Cause::innermost(error)),
        SdkErrorKind::Credential => denied("no access token could be had")
            .with_hint(format!("run az login, check the managed identity, or {CREDENTIALS_HINT}")),
        SdkErrorKind::DataConversion if !is_bad_key => {
            Error::cannot(ErrorKind::Unavailable, action, "the reply is not the service's")
        }
        _ => denied("the request could not be signed").with_hint(CREDENTIALS_HINT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_not_base64_is_no_outage() {
        let error = azure_core::hmac::hmac_sha256("", &"not Base64".into()).unwrap_err();
        assert_eq!(unanswered("list", &error.context("signing")).kind(), ErrorKind::Denied);
    }
}
