//! The process behind an upload's lock.

use super::Finding;
use crate::lock::{Process, Upload};
use crate::store::{LockView, Result};

#[derive(Default)]
pub(super) struct Seen {
    pub process: Option<Process>,
    /// Whether there may be one that we lack the right to see.
    pub may_be_hidden: bool,
}

/// `findings` are those of the upload.
pub(super) async fn find(
    view: &dyn LockView,
    findings: &[Finding],
    upload: Option<&Upload>,
) -> Result<Seen> {
    let lock = findings.iter().find(|finding| finding.verdict.has_holder);
    let Some((lock, host)) = lock.map(|it| &it.artifact).zip(view.profile().host.as_ref()) else {
        return Ok(Seen::default());
    };
    if let Some(process) = lock.process.as_deref() {
        return Ok(Seen { process: Some(process.clone()), may_be_hidden: false });
    }
    let Some(data) = upload.and_then(|upload| upload.data_file.as_ref()) else {
        return Ok(Seen::default());
    };
    let users = host.users(data).await?;
    let process = Process::behind(lock, users.processes);
    Ok(Seen { may_be_hidden: users.may_be_more && process.is_none(), process })
}
