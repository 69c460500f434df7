//! The findings of `doctor`, and the checks that several stores share.

use super::{Error, Result};
use crate::lock::TusdInfo;

/// So many objects that are named like an info file are read, to see whose they are.
const INFO_SAMPLE: usize = 3;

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

/// The prefix beside which a lock prefix lies: `app/` for `app/locks/`.
pub(super) fn parent_prefix(prefix: &str) -> &str {
    &prefix[..prefix.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1)]
}

/// Which server uses a bucket or container, going by the `keys` around the lock prefix. tusd keeps
/// its cloud locks in memory, so its bucket would otherwise look perfectly idle.
pub(super) async fn server_kind<F>(keys: Result<Vec<String>>, read: impl Fn(String) -> F) -> Check
where
    F: Future<Output = Option<Vec<u8>>>,
{
    const NAME: &str = "server";
    let keys = match keys {
        Ok(keys) => keys,
        Err(error) => {
            let finding = format!("which server uses this store is not known: {error}");
            let fix = "if it is tusd, its locks are in its memory and cannot be seen";
            return Check::warn(NAME, finding, fix);
        }
    };
    let mut has_java_info = false;
    for key in keys.iter().filter(|key| key.ends_with(".info")).take(INFO_SAMPLE) {
        let Some(content) = read(key.clone()).await else { continue };
        if TusdInfo::parse(&content).is_ok() {
            let finding = format!(
                "{key} is tusd's. In the cloud tusd keeps its locks in memory, so these locks cannot be seen, released or held from outside"
            );
            let fix = "route all requests for an upload to one tusd; restarting it frees its locks";
            return Check::fail(NAME, finding, fix);
        }
        has_java_info = true;
    }
    if has_java_info || keys.iter().any(|key| key.ends_with(".lock")) {
        Check::pass(NAME, "objects in or beside the lock prefix are named like tus-java-server's")
    } else {
        let fix = "that is normal before going live; otherwise check the bucket and the prefix";
        Check::warn(NAME, "no sign of a tus server was seen", fix)
    }
}
