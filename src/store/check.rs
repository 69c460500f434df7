//! The results of the `doctor` command, which checks whether locking works on a store.

use super::Error;

/// One finding about whether locking works on a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// A short name that identifies the check and does not change.
    pub name: &'static str,
    /// Whether the check passed.
    pub status: Status,
    /// What the check found.
    pub finding: String,
    /// What the operator should do to fix the problem.
    pub fix: Option<String>,
    /// The configuration that we recommend, based on the finding.
    pub setting: Option<String>,
}

/// The result of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// The check found no problem.
    Pass,
    /// Locking works but has a cost or a risk, or the check could not be run.
    Warn,
    /// Locking does not work, or tuslock cannot see the locks.
    Fail,
}

impl Check {
    /// Creates a check that passed.
    pub fn pass(name: &'static str, finding: impl Into<String>) -> Self {
        Self { name, status: Status::Pass, finding: finding.into(), fix: None, setting: None }
    }

    /// Creates a check with the status [`Status::Warn`]. `fix` tells the operator what to do.
    pub fn warn(name: &'static str, finding: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Warn, fix: Some(fix.into()), ..Self::pass(name, finding) }
    }

    /// Creates a check with the status [`Status::Fail`]. `fix` tells the operator what to do.
    pub fn fail(name: &'static str, finding: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Fail, ..Self::warn(name, finding, fix) }
    }

    /// Creates a check that could not finish because the store returned `error`.
    pub fn from_error(name: &'static str, status: Status, error: &Error) -> Self {
        let fix = error.hint().unwrap_or("fix that error, then run doctor again");
        Self { status, ..Self::warn(name, error.to_string(), fix) }
    }

    /// Adds the recommended configuration.
    #[must_use]
    pub fn with_setting(self, setting: impl Into<String>) -> Self {
        Self { setting: Some(setting.into()), ..self }
    }
}
