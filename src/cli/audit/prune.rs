//! The audit lines around the deletion of an upload.

use super::{Audit, Change, Ending};
use crate::engine::{PruneJournal, UploadStatus};
use crate::store::{Removal, Result};

fn deletion(status: &UploadStatus) -> Change<'_> {
    Change { upload: Some(status), ..Change::on("prune", &status.id, None, &[]) }
}

impl PruneJournal for Audit {
    fn before_pruning(&self, status: &UploadStatus) -> Result<()> {
        self.before([deletion(status)])
    }

    fn after_pruning(&self, status: &UploadStatus, result: &Result<Removal>) -> Result<()> {
        self.after([(deletion(status), Ending::of_removal(result))])
    }
}
