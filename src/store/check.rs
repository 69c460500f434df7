//! The findings of `doctor`.

use super::Error;

/// One finding about a store's fitness for locking.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// A short, stable name.
    pub name: &'static str,
    /// How it went.
    pub status: Status,
    /// What was seen.
    pub finding: String,
    /// What to do about it.
    pub fix: Option<String>,
    /// The setting that fits what was seen.
    pub setting: Option<String>,
}

/// How a check went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// Nothing is amiss.
    Pass,
    /// Locking works, with a cost or a risk, or the check could not be made.
    Warn,
    /// Locking does not work, or cannot be seen.
    Fail,
}

impl Check {
    /// A check that passed.
    pub fn pass(name: &'static str, finding: impl Into<String>) -> Self {
        Self { name, status: Status::Pass, finding: finding.into(), fix: None, setting: None }
    }

    /// A warning.
    pub fn warn(name: &'static str, finding: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Warn, fix: Some(fix.into()), ..Self::pass(name, finding) }
    }

    /// A failure.
    pub fn fail(name: &'static str, finding: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Fail, ..Self::warn(name, finding, fix) }
    }

    /// A check that the store's error cut short.
    pub fn from_error(name: &'static str, status: Status, error: &Error) -> Self {
        let fix = error.hint().unwrap_or("mend that, and run doctor again");
        Self { status, ..Self::warn(name, error.to_string(), fix) }
    }

    /// Adds the setting that fits.
    #[must_use]
    pub fn with_setting(self, setting: impl Into<String>) -> Self {
        Self { setting: Some(setting.into()), ..self }
    }
}
