//! Converts failed S3 requests into errors with hints.

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::config::Region;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

use super::AwsBucket;
use super::https::TRUST_HINT;
use crate::error::Cause;
use crate::providers::bucket::{Refused, chain};
use crate::store::{Error, ErrorKind};

const KMS_HINT: &str = "the bucket encrypts with a KMS key: check that it is enabled, and allow kms:Decrypt and kms:GenerateDataKey on it";

impl AwsBucket {
    /// Builds the error for a failed request. The message starts with "cannot `verb` `key`".
    pub(super) fn failure<E>(
        &self,
        verb: &str,
        key: &str,
        error: &SdkError<E, HttpResponse>,
    ) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let action = format!("{verb} s3://{}/{key}", self.name);
        if let Some(failure) = chain(error).find_map(|it| it.downcast_ref::<CredentialsError>()) {
            return self.identity.failure(&action, failure);
        }
        if let SdkError::TimeoutError(_) = error {
            return Error::cannot(ErrorKind::Unavailable, action, Cause::timeout(self.timeout));
        }
        let Some(status) = status(error).filter(|status| !(200..300).contains(status)) else {
            return Error::unanswered(&action, error, TRUST_HINT);
        };
        let refused = Refused { status, code: error.code(), message: error.message() };
        let source = &self.identity.source;
        let right = match verb {
            "list" => "listing needs s3:ListBucket",
            "read" => "reading needs s3:GetObject, and on AWS also s3:ListBucket",
            "write" => "writing needs s3:PutObject",
            "delete" => "deleting needs s3:DeleteObject",
            "list the parts of" => "that needs s3:ListMultipartUploadParts",
            "write a part of" => "writing a part needs s3:PutObject",
            "abort the upload of" => "aborting needs s3:AbortMultipartUpload",
            _ => "docs/deploy has example policies",
        };
        let access_hint = format!("check {source}, and the permissions on this bucket; {right}");
        let general = Error::http(&action, refused, &access_hint);
        // Returns the general error with a more specific kind and hint.
        let refined = |kind, hint: &str| general.clone().with_kind(kind).with_hint(hint);
        match refused.code.unwrap_or_default() {
            "NoSuchBucket" | "InvalidBucketName" => {
                Error::cannot(ErrorKind::NotAStore, action, "no such bucket")
                    .with_hint("check the bucket's name, and --endpoint or AWS_ENDPOINT_URL")
            }
            "RequestTimeTooSkewed" => refined(ErrorKind::Denied, "correct this machine's clock"),
            "ExpiredToken" | "TokenRefreshRequired" => refined(
                ErrorKind::Denied,
                &format!("the session token has expired: renew {source}"),
            ),
            "InvalidToken" => refined(ErrorKind::Denied, &access_hint),
            _ if is_about_kms(refused) => refined(ErrorKind::Denied, KMS_HINT),
            _ if is_misdirected(error) => refined(
                ErrorKind::Invalid,
                "give the bucket's region with --region, and check the endpoint",
            ),
            _ => general,
        }
    }
}

/// Returns the HTTP status of the reply in `error`, or `None` if no reply arrived.
pub(super) fn status<E>(error: &SdkError<E, HttpResponse>) -> Option<u16> {
    error.raw_response().map(|reply| reply.status().as_u16())
}

/// Returns the bucket's region if `error` says that the request went to the wrong region. Other
/// errors can mention a region too, and are ignored.
pub(super) fn named_region<E: ProvideErrorMetadata>(
    error: &SdkError<E, HttpResponse>,
) -> Option<Region> {
    let reply = error.raw_response().filter(|_| is_misdirected(error))?;
    let in_header = reply.headers().get("x-amz-bucket-region").map(String::from);
    let region = in_header.or_else(|| region_in_body(reply.body().bytes()?))?;
    // The region becomes part of a host name, so allow only the characters of a DNS label.
    let is_dns_label = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    (is_dns_label && !region.is_empty()).then(|| Region::new(region))
}

/// Returns the text of the `Region` element in the XML of an error reply.
fn region_in_body(body: &[u8]) -> Option<String> {
    let document = roxmltree::Document::parse(str::from_utf8(body).ok()?).ok()?;
    let element = document.descendants().find(|node| node.has_tag_name("Region"))?;
    element.text().map(Into::into)
}

/// Whether `error` says that the request went to the wrong region or endpoint.
fn is_misdirected<E: ProvideErrorMetadata>(error: &SdkError<E, HttpResponse>) -> bool {
    let codes = ["AuthorizationHeaderMalformed", "IllegalLocationConstraintException"];
    matches!(status(error), Some(301 | 302 | 307))
        || error.code().is_some_and(|code| codes.contains(&code))
}

/// Whether the refusal is about the bucket's encryption key in AWS KMS. We check the message too,
/// because a missing KMS permission gives a plain `AccessDenied`. Only the message names the
/// permission.
fn is_about_kms(refused: Refused) -> bool {
    refused.code.is_some_and(|code| code.starts_with("KMS."))
        || refused.message.is_some_and(|message| message.contains("kms:"))
}
