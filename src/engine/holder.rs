//! Finds the process that holds an upload's lock, and the requests that this process is serving.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::try_join_all;
use parking_lot::Mutex;

use super::{Finding, inspect};
use crate::lock::{Artifact, DataFile, Process, Timestamp, Trace, Upload, UploadId};
use crate::store::{ErrorKind, Result, View};
use crate::sys::host::{Host, Observer, Request, RequestKey, SharedObserver};

/// The result of the search for the process that holds a lock.
#[derive(Default)]
pub(super) struct Seen {
    pub process: Option<Process>,
    /// Whether the holder may be hidden from us, because we lack permission to see its process.
    pub may_be_hidden: bool,
}

/// Finds the process that holds the upload's lock. If the lock itself does not lead to a process,
/// searches among the processes that have the upload's data file open. `findings` must all belong
/// to that upload.
pub(super) async fn find(
    view: &View,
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
    let process = pick_holder(lock, users.processes);
    Ok(Seen { may_be_hidden: users.may_be_more && process.is_none(), process })
}

/// Creates an observer, which inspects the connections of the process `pid` repeatedly and
/// remembers what it saw.
pub(super) fn observer(view: &View, pid: i32) -> SharedObserver {
    Arc::new(Mutex::new(Observer::new(pid, view.clock().offset_ms())))
}

/// Returns the requests of the process `pid` that are writing locked, unfinished uploads of this
/// store. `known` lists uploads that we already saw this process write, each with its data file.
pub(super) async fn requests(
    view: &View,
    host: &Host,
    pid: i32,
    known: &[(&UploadId, &DataFile)],
) -> Result<Vec<Request>> {
    let writes = host.writes_of(pid, known.iter().map(|&(_, data)| data.clone()).collect()).await?;
    // A data file's name is the upload's id plus a suffix, unless a hook (application code that the
    // server calls) chose another name. We learn the suffix from a known upload, and use it to get
    // the ids of the other files that the process writes.
    let suffix = known.iter().find_map(|(id, data)| data.name.strip_prefix(id.as_str()));
    let id_of = |file: &DataFile| UploadId::new(file.name.strip_suffix(suffix?)?).ok();
    let mut ids: BTreeSet<_> = writes.files.iter().filter_map(id_of).collect();
    ids.extend(known.iter().map(|&(id, _)| id.clone()));

    let read = ids.iter().map(|id| request_unless_unreadable(view, id, writes.writer_started_at));
    let requests = try_join_all(read).await?.into_iter().flatten();
    // Two uploads can point to the same data file, and one request must not be counted twice.
    let by_data: HashMap<_, _> = requests.map(|request| (request.key.data, request)).collect();
    Ok(by_data.into_values().collect())
}

/// Like [`request`], but returns `None` if the upload cannot be read. Still fails if the whole
/// store is unavailable.
///
/// It is safe to leave such an upload out. Its connection then looks like the connection of an
/// unrelated request. That can make us refuse a disconnect, but cannot make us end a wrong
/// connection.
async fn request_unless_unreadable(
    view: &View,
    id: &UploadId,
    writer_started_at: Timestamp,
) -> Result<Option<Request>> {
    match request(view, id, writer_started_at).await {
        Err(error) if error.kind() != ErrorKind::Unavailable => Ok(None),
        read => read,
    }
}

/// Describes the request that is writing the upload. Returns `None` if the upload is complete, or
/// if no server holds its lock.
async fn request(
    view: &View,
    id: &UploadId,
    writer_started_at: Timestamp,
) -> Result<Option<Request>> {
    let findings = inspect(view, id, &view.profile().policy()).await?;
    // `could_stall` is true for a server's lock that is held, or may be held.
    let lock = findings.iter().find(|finding| finding.could_stall());
    let upload = view.upload(id).await?.filter(|upload| !upload.is_complete());
    let Some((Finding { artifact: lock, .. }, upload)) = lock.zip(upload) else { return Ok(None) };

    // A server saves the upload's offset when a request ends, so the current request normally began
    // at the saved offset. But an earlier server process may have crashed before it saved the
    // offset. So we trust the saved offset only in two cases. Either this kind of server corrects a
    // wrong offset, or the offset was saved after the current process started.
    let clock_offset_ms = view.clock().offset_ms();
    let saved_offset = upload.info.as_ref().ok().and_then(|info| info.offset);
    let saved_at = upload.info_written_at.map(|at| at.shifted(-clock_offset_ms));
    let is_reliable =
        view.profile().server.repairs_its_offset || saved_at > Some(writer_started_at);
    let began_at_offset = saved_offset.filter(|_| is_reliable);

    let trace = Trace::of(lock, &upload, began_at_offset, writer_started_at, clock_offset_ms);
    Ok(trace.zip(upload.data_file).map(|(trace, data)| {
        let key = RequestKey { data: data.id, lock_taken_at: lock.taken_at(), saved_offset };
        Request { key, trace }
    }))
}

/// Picks the holder of `lock` from `users`, the processes that have the upload's data open. A
/// process that writes the data can always be the holder, and is preferred. A process that only
/// reads may be a backup job. So it can be the holder only if the lock records its pid or no pid.
fn pick_holder(lock: &Artifact, users: Vec<Process>) -> Option<Process> {
    let is_named_in_lock = |user: &Process| lock.pid() == Some(user.pid);
    let may_be_holder =
        |user: &Process| user.is_writing() || is_named_in_lock(user) || lock.pid().is_none();
    users
        .into_iter()
        .filter(may_be_holder)
        .max_by_key(|user| (user.is_writing(), is_named_in_lock(user)))
}
