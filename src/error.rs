//! The error type that every operation on a store returns.

use std::fmt;
use std::io;

use futures::stream::BoxStream;
use nix::errno::Errno;

/// The result of an operation on a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The result of an operation that competes with other processes, such as taking a lock. The outer
/// error means that the store failed. The inner error means that the store works, but refused the
/// operation.
pub type Outcome<T = ()> = Result<Result<T, Refusal>>;

/// The items of a listing, in batches and in no particular order. If the stream yields an error,
/// the listing is incomplete.
pub type Batches<T> = BoxStream<'static, Result<Vec<T>>>;

/// Works like `?` for the inner result of an [`Outcome`]. If that result is a refusal, the
/// enclosing function returns `Ok(Err(refusal))`. Otherwise the macro gives the value inside `Ok`.
macro_rules! return_if_refused {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(refusal) => return Ok(Err(refusal)),
        }
    };
}
pub(crate) use return_if_refused;

use crate::lock::{MissingEvidence, Refusal};

pub(crate) type AnyError = dyn std::error::Error + 'static;

/// Describes what failed, why, and what to do about it. An error never contains a secret.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    /// The operation that failed, such as "read the lock". The message puts "cannot" before it.
    action: Option<String>,
    cause: Cause,
    hint: Option<Hint>,
}

/// The kinds of failure that callers need to distinguish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An address, setting or id is wrong.
    Invalid,
    /// The folder, bucket or container is missing, or is not a lock store.
    NotAStore,
    /// We lack a permission, or the store is read-only.
    Denied,
    /// The file system has no inodes or no space left.
    Full,
    /// The store did not answer, or answered that it cannot handle requests now.
    Unavailable,
    /// The locking mechanism does not support the operation.
    Unsupported,
    /// Anything else.
    Other,
}

/// The reason for an error, as plain text. We keep only text, because the error value of a cloud
/// SDK can contain a signed URL, which is a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Cause(pub String);

impl Error {
    /// Creates an error with the default hint for its kind.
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

    /// Creates an error that is shown as "cannot `action`: `cause`", with the default hint for its
    /// kind.
    pub(crate) fn cannot(
        kind: ErrorKind,
        action: impl fmt::Display,
        cause: impl Into<Cause>,
    ) -> Self {
        Self { action: Some(action.to_string()), cause: cause.into(), ..Self::new(kind, "") }
    }

    /// Creates the error for a failed file operation. It is shown as "cannot `action`: `cause`".
    /// The OS error code decides the error's kind and its hint.
    pub fn io(action: impl fmt::Display, cause: &io::Error) -> Self {
        let cannot = |kind| Self::cannot(kind, &action, cause);
        match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EACCES | Errno::EPERM) => {
                cannot(ErrorKind::Denied).with_hint("run tuslock as the server's user")
            }
            Some(Errno::EROFS) => cannot(ErrorKind::Denied).with_hint(
                "mount the store read-write; ls, show and --dry-run also work on a read-only mount",
            ),
            Some(Errno::ENOSPC | Errno::EDQUOT) => cannot(ErrorKind::Full),
            _ => cannot(ErrorKind::Other),
        }
    }

    /// Sets the hint, which tells the operator what to do next.
    #[must_use]
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(Hint::from(hint)), ..self }
    }

    /// Sets a hint that ends with a command for the operator to run.
    #[must_use]
    pub(crate) fn with_command(self, introduction: &str, command: &str) -> Self {
        Self { hint: Some(Hint::command(introduction, command)), ..self }
    }

    /// Returns the same error with a different kind. The message and the hint stay the same.
    #[must_use]
    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The hint, which tells the operator what to do next.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_ref().map(Hint::as_str)
    }

    /// Returns the hint as a [`Hint`], so that the caller can separate its command from its text.
    pub(crate) fn typed_hint(&self) -> Option<&Hint> {
        self.hint.as_ref()
    }

    /// The reason for the failure, without the "cannot …" part of the message.
    pub(crate) fn cause(&self) -> &Cause {
        &self.cause
    }

    /// Creates the refusal "`problem`: why", for an operation that needs the `missing` evidence.
    /// The hint says how to supply that evidence.
    pub(crate) fn for_lack_of(problem: &str, missing: &MissingEvidence) -> Self {
        Self::new(ErrorKind::Unsupported, format!("{problem}: {}", missing.why))
            .with_hint(missing.advice())
    }

    /// Creates the refusal of a hold that the servers might ignore.
    pub(crate) fn useless_hold(missing: MissingEvidence) -> Self {
        Self::for_lack_of("a hold might not keep the servers out", &missing)
    }

    /// Builds the error for an attempt to lock an upload of a server that locks in memory.
    pub(crate) fn locks_are_in_memory() -> Self {
        Self::new(
            ErrorKind::Unsupported,
            "this server locks in memory, so tuslock cannot take its lock",
        )
        .with_hint("block the upload's URL at the proxy, or stop the server, while you work")
    }

    /// Creates the error for a store whose uploads we cannot list or read.
    pub(crate) fn shows_no_uploads() -> Self {
        Self::new(ErrorKind::Unsupported, "this store does not show its uploads").with_hint(
            "the store may have no uploads yet. tuslock looks for them in uploads/ on disk, and below --metadata-prefix in the cloud",
        )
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

/// Tells the operator what to do next. A hint may end with a command, which is printed in a form
/// that can be pasted into a shell.
#[derive(Clone, Debug)]
pub(crate) struct Hint {
    text: String,
    /// The byte offset in `text` at which the command starts.
    command_at: Option<usize>,
}

impl Hint {
    /// Creates the hint "`lead`: `command`".
    pub fn command(lead: &str, command: &str) -> Self {
        let text = format!("{lead}: {command}");
        Self { command_at: Some(text.len() - command.len()), text }
    }

    /// Returns the whole hint, including its command.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns only the hint's command, or `None` if the hint has no command.
    pub fn into_command(self) -> Option<String> {
        self.split().map(|(_, command)| command.into())
    }

    /// Returns the text before the command, and the command. `None` if the hint has no command.
    pub fn split(&self) -> Option<(&str, &str)> {
        let (lead, command) = self.text.split_at(self.command_at?);
        Some((lead.trim_end(), command))
    }
}

impl<T: Into<String>> From<T> for Hint {
    fn from(text: T) -> Self {
        Self { text: text.into(), command_at: None }
    }
}
