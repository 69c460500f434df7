//! How a store fails.

use std::fmt::Display;
use std::io;

use nix::errno::Errno;

/// The result of asking a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed, why, and what to do about it. It never holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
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
        Self { kind, message: message.into(), hint: hint.map(Into::into) }
    }

    /// Sets the next step for the operator.
    #[must_use]
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The next step for the operator.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// A failed file operation. `action` completes "cannot …".
    pub(crate) fn io(action: impl Display, cause: &io::Error) -> Self {
        let new = |kind| Self::new(kind, format!("cannot {action}: {}", describe(cause)));
        match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EACCES | Errno::EPERM) => {
                new(ErrorKind::Denied).with_hint("run tuslock as the server's user")
            }
            Some(Errno::EROFS) => new(ErrorKind::Denied)
                .with_hint("mount the store read-write; ls, show and --dry-run work as it is"),
            Some(Errno::ENOSPC | Errno::EDQUOT) => new(ErrorKind::Full),
            _ => new(ErrorKind::Other),
        }
    }

    pub(super) fn records_no_owners() -> Self {
        Self::new(
            ErrorKind::Unsupported,
            "this lock records no owners and dies with its process, so it cannot give that hold",
        )
        .with_hint("run a command under it in write mode: tuslock hold ID -- CMD")
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(ErrorKind::Other, format!("a task ended early: {error}"))
    }
}

/// An I/O error in words, without its number.
pub(super) fn describe(cause: &io::Error) -> String {
    match cause.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOSPC) => "no inodes or no space left on the device".into(),
        Some(errno) => errno.desc().to_lowercase(),
        None => cause.to_string(),
    }
}

/// The innermost cause of an SDK's error. The outer ones say little, and quote signed URLs.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last();
    let text = root.unwrap_or(error).to_string();
    text.split(" for url (").next().unwrap_or_default().to_owned()
}
