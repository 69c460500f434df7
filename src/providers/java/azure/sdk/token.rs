//! What every source of Microsoft Entra tokens has in common.

use identity_core::credentials::TokenCredential;
use identity_core::error::ErrorKind as SdkErrorKind;

/// Something that gives us tokens, such as a managed identity or `az login`.
pub(super) type TokenSource = dyn TokenCredential;

/// Builds an SDK error which says that no token could be obtained, with `message` as the reason.
pub(super) fn failure(message: String) -> identity_core::Error {
    identity_core::Error::with_message(SdkErrorKind::Credential, message)
}
