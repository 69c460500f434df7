//! Exit codes, and the errors that end a command.

use crate::store::{Error, ErrorKind};

/// In rising order of precedence, for a command that meets several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    StillHeld,
    Refused,
    Incomplete,
    Usage,
    /// `doctor` or `simulate` found one.
    Problem,
    /// `hold` did not get its locks in time.
    NotInTime,
    /// `hold` lost a lock.
    Lost,
    /// The status of the command under a hold.
    Command(i32),
    Signalled(i32),
}

impl Exit {
    pub fn code(self) -> i32 {
        match self {
            Self::Done => 0,
            Self::Incomplete => 1,
            Self::Usage => 2,
            Self::StillHeld => 3,
            Self::Refused => 4,
            Self::Problem => 5,
            Self::NotInTime => 124,
            Self::Lost => 125,
            Self::Command(status) => status,
            Self::Signalled(signal) => 128 + signal,
        }
    }
}

/// A cause and a next step.
#[derive(Clone, Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    pub hint: Option<String>,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { exit, message: message.into(), hint: Some(hint.into()) }
    }

    pub fn usage(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Exit::Usage, message, hint)
    }

    /// A failed file operation of our own. `action` completes "cannot …".
    pub fn io(action: &str, cause: impl std::fmt::Display) -> Self {
        Self { exit: Exit::Incomplete, message: format!("cannot {action}: {cause}"), hint: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match error.kind() {
            ErrorKind::Invalid | ErrorKind::NotAStore => Exit::Usage,
            ErrorKind::Unsupported => Exit::Refused,
            _ => Exit::Incomplete,
        };
        Self { exit, message: error.to_string(), hint: error.hint().map(Into::into) }
    }
}
