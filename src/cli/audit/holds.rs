//! The audit log lines of `hold` and `unhold`. A hold is a set of locks that an operator takes to
//! keep servers away from uploads. Before and after each action, we log one line for each upload,
//! with the current state of its locks.

use super::{Audit, AuditedChange, Ending};
use crate::cli::failure::Failure;
use crate::engine::{self, Finding};
use crate::lock::UploadId;
use crate::store::View;

/// Writes the audit log lines for a hold on the uploads `ids`.
pub struct HoldsAudit<'a> {
    pub audit: Audit,
    pub view: &'a View,
    pub ids: &'a [UploadId],
}

impl HoldsAudit<'_> {
    /// Logs, for each upload, that `action` is about to happen. `hold` is the hold's id, if known.
    /// If logging fails, the caller must not do the action.
    pub async fn before(&self, action: &'static str, hold: Option<&str>) -> Result<(), Failure> {
        let found = self.inspect_all().await;
        Ok(self.audit.before(self.changes(action, hold, &found))?)
    }

    /// Logs, for each upload, how `action` ended. `ended` is `Ok` with the name of the outcome, or
    /// `Err` with the failure.
    pub async fn after(
        &self,
        action: &'static str,
        hold: Option<&str>,
        ended: Result<&str, &Failure>,
    ) -> Result<(), Failure> {
        let found = self.inspect_all().await;
        let ending = || Ending {
            outcome: ended.unwrap_or("failed"),
            error: ended.err().map(|it| it.message.clone()),
            peer: None,
        };
        let lines = self.changes(action, hold, &found).map(|change| (change, ending()));
        Ok(self.audit.after(lines)?)
    }

    /// Reads the locks of each upload, so that the log can show their state. Reads nothing if the
    /// log is off. Read errors are ignored, because a line without the locks is better than no
    /// line. If the error persists, the action that we log will report it.
    async fn inspect_all(&self) -> Vec<Vec<Finding>> {
        if !self.audit.is_on() {
            return Vec::new();
        }
        let policy = self.view.profile().policy();
        let inspect = async |id| engine::inspect(self.view, id, &policy).await.unwrap_or_default();
        futures::future::join_all(self.ids.iter().map(inspect)).await
    }

    /// Builds one log entry for each upload. `found` has one list for each upload, in the same
    /// order as `self.ids`. Each `Finding` in a list is a lock or a related entry, with its state.
    fn changes<'a>(
        &'a self,
        action: &'static str,
        hold: Option<&'a str>,
        found: &'a [Vec<Finding>],
    ) -> impl Iterator<Item = AuditedChange<'a>> {
        self.ids
            .iter()
            .zip(found)
            .map(move |(id, findings)| AuditedChange::on(action, id, hold, findings))
    }
}
