//! How a store fails.

use std::fmt;
use std::io;
use std::time::Duration;

use nix::errno::Errno;
use rustls::CertificateError;

use super::Hint;
use super::shared::secrets::without_secrets;
use crate::lock::Span;

/// The result of asking a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(super) type AnyError = dyn std::error::Error + 'static;

/// What failed, why, and what to do about it. It never holds a secret.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    /// It completes "cannot …".
    action: Option<String>,
    cause: Cause,
    hint: Option<Hint>,
}

/// The failures that callers tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An address, setting or id is wrong.
    Invalid,
    /// The folder, bucket or container is missing, or is no lock store.
    NotAStore,
    /// We lack a permission, or the store is read-only.
    Denied,
    /// The file system has no inodes or no space left.
    Full,
    /// The store did not answer, or answered that it cannot serve.
    Unavailable,
    /// The mechanism cannot do what was asked.
    Unsupported,
    /// Anything else.
    Other,
}

/// What a service said when it refused a request.
#[derive(Clone, Copy)]
pub(super) struct Refused<'a> {
    pub status: u16,
    pub code: Option<&'a str>,
    pub message: Option<&'a str>,
}

/// An error's source. An SDK's own error is never kept, since it can quote a signed URL.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Cause(String);

impl Error {
    /// An error with the usual hint for its kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let hint = match kind {
            ErrorKind::Full => Some("free some inodes or space (df -i, df -h), then run it again"),
            ErrorKind::Unavailable => {
                Some("check the address and the network; for a slow store, raise --timeout")
            }
            _ => None,
        };
        Self { kind, action: None, cause: Cause(message.into()), hint: hint.map(Hint::from) }
    }

    /// "cannot `action`: `cause`", with the usual hint for its kind.
    pub(crate) fn cannot(
        kind: ErrorKind,
        action: impl fmt::Display,
        cause: impl Into<Cause>,
    ) -> Self {
        Self { action: Some(action.to_string()), cause: cause.into(), ..Self::new(kind, "") }
    }

    /// A failed file operation.
    pub(crate) fn io(action: impl fmt::Display, cause: &io::Error) -> Self {
        let cannot = |kind| Self::cannot(kind, &action, cause);
        match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EACCES | Errno::EPERM) => {
                cannot(ErrorKind::Denied).with_hint("run tuslock as the server's user")
            }
            Some(Errno::EROFS) => cannot(ErrorKind::Denied)
                .with_hint("mount the store read-write; ls, show and --dry-run work as it is"),
            Some(Errno::ENOSPC | Errno::EDQUOT) => cannot(ErrorKind::Full),
            _ => cannot(ErrorKind::Other),
        }
    }

    /// An HTTP error, by what its status means on every service.
    pub(super) fn http(action: &str, refused: Refused, access_hint: &str) -> Self {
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
    pub(super) fn unanswered(action: &str, error: &AnyError, trust_hint: &str) -> Self {
        Self::untrusted(action, error, trust_hint).unwrap_or_else(|| {
            Self::cannot(ErrorKind::Unavailable, action, Cause::innermost(error))
        })
    }

    /// The error, if `error` comes from a certificate that was not accepted.
    pub(super) fn untrusted(action: &str, error: &AnyError, trust_hint: &str) -> Option<Self> {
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

    pub(super) fn broken_listing(address: &str) -> Self {
        Self::cannot(
            ErrorKind::Unavailable,
            format_args!("list {address}"),
            "the listing breaks off",
        )
    }

    /// Sets the next step for the operator.
    #[must_use]
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(Hint::from(hint)), ..self }
    }

    /// Sets a next step that ends in a command.
    #[must_use]
    pub(crate) fn with_command(self, introduction: &str, command: &str) -> Self {
        Self { hint: Some(Hint::command(introduction, command)), ..self }
    }

    #[must_use]
    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The next step for the operator.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_ref().map(Hint::as_str)
    }

    pub(crate) fn typed_hint(&self) -> Option<&Hint> {
        self.hint.as_ref()
    }

    /// Why it failed, without what was tried.
    pub(crate) fn cause(&self) -> &Cause {
        &self.cause
    }

    pub(super) fn shows_no_uploads() -> Self {
        Self::new(ErrorKind::Unsupported, "this store does not show its uploads").with_hint(
            "it may have none yet. On disk they are in uploads/, and in the cloud below --metadata-prefix",
        )
    }

    pub(super) fn deletes_no_uploads() -> Self {
        Self::new(ErrorKind::Unsupported, "prune deletes uploads only on disk")
            .with_hint("use the server's own cleanup")
    }

    pub(super) fn records_no_owners() -> Self {
        let why =
            "this lock records no owners and dies with its process, so it cannot give that hold";
        Self::new(ErrorKind::Unsupported, why)
            .with_command("run a command under it in write mode", "tuslock hold ID -- CMD")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.action {
            Some(action) => write!(f, "cannot {action}: {}", self.cause),
            None => self.cause.fmt(f),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&AnyError> {
        self.action.is_some().then_some(&self.cause)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(ErrorKind::Other, format!("a task ended early: {error}"))
    }
}

impl From<&io::Error> for Cause {
    fn from(error: &io::Error) -> Self {
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ENOSPC) => "no inodes or no space left on the device".into(),
            Some(errno) => Self(errno.desc().to_lowercase()),
            None => Self(error.to_string()),
        }
    }
}

impl From<&str> for Cause {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Cause {
    pub(super) fn timeout(limit: Duration) -> Self {
        Self(format!("no answer within {}", Span(limit)))
    }

    /// Another's words, less anything that could be a secret.
    pub(super) fn quoting(text: &str) -> Self {
        Self(without_secrets(text))
    }

    /// The innermost cause of an SDK's error. The outer ones say little, and quote signed URLs.
    pub(super) fn innermost(error: &AnyError) -> Self {
        let innermost = chain(error).last().unwrap_or(error);
        match innermost.downcast_ref::<reqwest::Error>() {
            Some(request) if request.url().is_some() => "error sending request".into(),
            _ => Self::quoting(&innermost.to_string()),
        }
    }
}

/// An error and its sources, from the outside in.
pub(super) fn chain(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    std::iter::successors(Some(error), |&error| {
        // An I/O error's `source` skips the error that it wraps.
        let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        wrapped.map(|inner| inner as &AnyError).or_else(|| error.source())
    })
}
