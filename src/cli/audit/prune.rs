//! The audit lines around the deletion of an upload.

use super::{Audit, AuditedChange, Ending};
use crate::engine::{PruneJournal, UploadStatus};
use crate::store::{Removal, Result};

fn deletion(status: &UploadStatus) -> AuditedChange<'_> {
    AuditedChange { upload: Some(status), ..AuditedChange::on("prune", &status.id, None, &[]) }
}

impl PruneJournal for Audit {
    fn before_pruning(&self, status: &UploadStatus) -> Result<()> {
        self.before([deletion(status)])
    }

    fn after_pruning(&self, status: &UploadStatus, result: &Result<Removal>) -> Result<()> {
        self.after([(deletion(status), Ending::of_removal(result))])
    }
}
