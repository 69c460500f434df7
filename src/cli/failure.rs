//! Exit codes, and the errors that end a command.

use crate::error::Hint;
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
    /// The exit of a command that went through several stores. A missing store among others is
    /// not wrong usage: the others were served.
    pub fn combined(exits: &[Self]) -> Self {
        match exits.iter().copied().max().unwrap_or(Self::Done) {
            Self::Usage if exits.iter().any(|&exit| exit != Self::Usage) => Self::Incomplete,
            worst => worst,
        }
    }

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
    pub hint: Option<Hint>,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Into<String>, hint: impl Into<Hint>) -> Self {
        Self { exit, message: message.into(), hint: Some(hint.into()) }
    }

    /// For what needs no next step, such as the operator's own "no".
    pub fn without_hint(exit: Exit, message: impl Into<String>) -> Self {
        Self { exit, message: message.into(), hint: None }
    }

    pub fn usage(message: impl Into<String>, hint: impl Into<Hint>) -> Self {
        Self::new(Exit::Usage, message, hint)
    }

    /// A failed file operation of our own. `action` completes "cannot …".
    pub fn io(action: &str, cause: impl std::fmt::Display) -> Self {
        Self::without_hint(Exit::Incomplete, format!("cannot {action}: {cause}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match error.kind() {
            ErrorKind::Invalid | ErrorKind::NotAStore => Exit::Usage,
            ErrorKind::Unsupported => Exit::Refused,
            _ => Exit::Incomplete,
        };
        Self { exit, message: error.to_string(), hint: error.typed_hint().cloned() }
    }
}
