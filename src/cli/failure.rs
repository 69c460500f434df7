//! Exit codes, and the errors that end a command.

use crate::error::Hint;
use crate::store::{Error, ErrorKind};

/// How a command ended. If several variants apply, the one that is declared last decides the exit
/// code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    /// A lock is still held, for example because the wait for its release timed out.
    StillHeld,
    /// A safety limit applied, or the command did not get the confirmation that it needs.
    Refused,
    /// Something failed, such as a request to the store, so the result is incomplete.
    Incomplete,
    /// The arguments are wrong, or the address is not a lock store.
    Usage,
    /// `doctor` or `simulate` found a problem.
    Problem,
    /// The `tuslock hold` command, which locks uploads for an operator, did not get its locks in
    /// time.
    NotInTime,
    /// The `tuslock hold` command lost a lock.
    Lost,
    /// The exit status of the program that `tuslock hold` ran while it had the locks.
    Command(i32),
    /// The signal with this number interrupted the command.
    Signalled(i32),
}

impl Exit {
    /// Combines the exits of a command that ran on several stores, by choosing the greatest. There
    /// is one exception. If the greatest is `Usage` (for example, a store does not exist) but some
    /// stores have another exit, the result is `Incomplete`. The reason is that the command did run
    /// on those stores.
    pub fn combined(exits: &[Self]) -> Self {
        match exits.iter().copied().max().unwrap_or(Self::Done) {
            Self::Usage if exits.iter().any(|&exit| exit != Self::Usage) => Self::Incomplete,
            worst => worst,
        }
    }

    /// Returns the exit code of the process.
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

/// An error to show to the operator: what went wrong, what to do next, and the exit code.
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

    /// Creates a failure without a hint on what to do next. For example, no hint is needed when the
    /// operator answers "no" to a prompt.
    pub fn without_hint(exit: Exit, message: impl Into<String>) -> Self {
        Self { exit, message: message.into(), hint: None }
    }

    /// Creates a failure for wrong usage, which has exit code 2.
    pub fn usage(message: impl Into<String>, hint: impl Into<Hint>) -> Self {
        Self::new(Exit::Usage, message, hint)
    }

    /// Creates a failure for I/O that does not go to a store, such as reading stdin. The message is
    /// "cannot `action`: `cause`".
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
