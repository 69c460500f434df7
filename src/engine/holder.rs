//! The process behind an upload's lock.

use futures::future::join_all;

use super::{Finding, inspect};
use crate::lock::{FileId, Process, STALL, Trace, Upload, UploadId};
use crate::store::host::{Host, OtherTraces, Request};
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

/// The traces of the requests that the writer of upload `id` has been waiting for. One that has
/// sent only its head shows by its lock, which the host knows nothing of.
pub(super) async fn silent_requests(
    view: &dyn LockView,
    host: &Host,
    id: &UploadId,
    request: &Request,
) -> Result<OtherTraces> {
    let after_the_id = request.data.name.strip_prefix(id.as_str()).unwrap_or_default();
    let now = view.clock().node().now();
    let mut files = host.other_files(request).await?;
    files.retain(|file| now.since(file.written_at) >= STALL / 2);
    let ids = files.iter().filter_map(|it| UploadId::new(it.name.strip_suffix(after_the_id)?).ok());
    let traces = join_all(ids.map(|id| trace(view, id))).await;
    let own = ((request.data.id, request.size), request.trace);
    Ok(traces.into_iter().flatten().chain([own]).collect())
}

async fn trace(view: &dyn LockView, id: UploadId) -> Option<((FileId, u64), Trace)> {
    let findings = inspect(view, &id, &view.profile().policy()).await.ok()?;
    let lock = findings.iter().find(|finding| finding.verdict.has_holder)?;
    let upload = view.upload(&id).await.ok()??;
    let trace = Trace::of(&lock.artifact, &upload, view.clock().offset_ms())?;
    Some(((upload.data_file?.id, upload.data_size?), trace))
}
