//! The audit log, which gets one JSON line before each change and one after it. `docs/output.md`
//! describes the format.

mod file;
mod holds;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

use self::file::LogFile;
pub use self::holds::HoldsAudit;
use super::context::{Context, host_name, operator_name};
use super::present::json::{self, ArtifactRecord};
use super::present::uploads;
use crate::engine::uploads::UploadStatus;
use crate::engine::{Finding, Journal};
use crate::lock::{Artifact, Permit, Timestamp, Upload, UploadId, Verdict};
use crate::store::{Error, ErrorKind, Profile, Removal, Result};

const FORMAT_VERSION: u32 = 1;

/// The log for one command on one store. Without `--audit-log` it records nothing.
#[derive(Clone, Debug)]
pub struct Audit {
    log: Option<Arc<Log>>,
}

#[derive(Debug)]
struct Log {
    file: LogFile,
    profile: Profile,
    run_info: RunInfo,
}

/// The fields that identify one run of a command. They are the same in every line that the run
/// writes.
#[derive(Debug, Serialize)]
struct RunInfo {
    run: String,
    command: &'static str,
    user: String,
    host: String,
    pid: u32,
    store: String,
    reason: Option<String>,
}

/// One change, to one upload.
pub struct AuditedChange<'a> {
    action: &'static str,
    id: Option<&'a UploadId>,
    hold: Option<&'a str>,
    /// The entries in the store that the change concerns, such as locks and stop signals (requests
    /// to release a lock). Each entry (`Artifact`) comes with the state that we found it in
    /// (`Verdict`).
    evidence: Vec<(&'a Artifact, &'a Verdict)>,
    /// Set if the change deletes the upload itself, and not only a lock.
    upload: Option<&'a UploadStatus>,
}

impl<'a> AuditedChange<'a> {
    /// Describes `action` on the upload `id`. `findings` are the upload's locks and related
    /// entries, which the log shows in its `evidence` field. `hold` is the id of the hold (an
    /// operator's locks on uploads) that the action concerns, if any.
    pub fn on(
        action: &'static str,
        id: &'a UploadId,
        hold: Option<&'a str>,
        findings: &'a [Finding],
    ) -> Self {
        let evidence =
            findings.iter().map(|finding| (&finding.artifact, &finding.verdict)).collect();
        Self { action, id: Some(id), hold, evidence, upload: None }
    }
}

/// How a change ended.
pub struct Ending<'a> {
    pub outcome: &'a str,
    pub error: Option<String>,
    /// The client whose connection was ended.
    pub peer: Option<SocketAddr>,
}

impl Ending<'_> {
    /// Converts the result of a removal to the outcome and the error that are logged.
    fn of_removal(result: &Result<Removal>) -> Self {
        let outcome = match result {
            Ok(Removal::Removed) => "removed",
            Ok(Removal::Gone) => "gone",
            Ok(Removal::Changed) => "changed",
            Ok(Removal::Busy) => "busy",
            Ok(Removal::Unguarded) => "kept",
            Err(_) => "failed",
        };
        Self { outcome, error: result.as_ref().err().map(ToString::to_string), peer: None }
    }
}

/// One JSON line of the audit log.
#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    at: Option<String>,
    phase: &'static str,
    #[serde(flatten)]
    run_info: &'a RunInfo,
    action: &'static str,
    id: Option<&'a UploadId>,
    hold: Option<&'a str>,
    evidence: Vec<ArtifactRecord<'a, StoredLease>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upload: Option<uploads::Record<'a>>,
    outcome: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<SocketAddr>,
    error: Option<String>,
}

/// The fields of a lease (a lock that expires unless it is renewed), under the names that they have
/// in the store.
#[derive(Serialize)]
struct StoredLease {
    lease: Option<serde_json::Value>,
}

impl Audit {
    /// Opens the file that `--audit-log` names, for a run of `command` on the store that `profile`
    /// describes. Without that flag, returns a log that records nothing.
    pub fn open(
        context: &Context,
        command: &'static str,
        profile: &Profile,
        reason: Option<&str>,
    ) -> Result<Self> {
        let Some(path) = &context.globals.audit_log else { return Ok(Self { log: None }) };
        let run_info = RunInfo {
            run: uuid::Uuid::new_v4().to_string(),
            command,
            user: operator_name(),
            host: host_name(),
            pid: std::process::id(),
            store: profile.address.clone(),
            reason: reason.map(Into::into),
        };
        let file = LogFile::open(path).map_err(|cause| unwritable(path, &cause))?;
        // `--show-secrets` does not apply to the log, because the log is kept for a long time and
        // many people can read it.
        let profile = Profile { shows_secrets: false, ..profile.clone() };
        Ok(Self { log: Some(Arc::new(Log { file, profile, run_info })) })
    }

    /// Opens the log as a [`Journal`]. The commands `sweep` and `prune` call the journal before and
    /// after they remove things. Returns `None` if `--audit-log` was not given.
    pub fn journal<T>(
        context: &Context,
        command: &'static str,
        profile: &Profile,
        reason: Option<&str>,
    ) -> Result<Option<Arc<dyn Journal<T>>>>
    where
        Self: Journal<T>,
    {
        let audit = Self::open(context, command, profile, reason)?;
        Ok(audit.is_on().then(|| Arc::new(audit) as Arc<dyn Journal<T>>))
    }

    /// Fails if the log cannot be opened. A command such as `serve` calls this at startup.
    /// Otherwise it would notice the problem only much later, when it makes its first change.
    pub fn check(context: &Context) -> Result<()> {
        let Some(path) = &context.globals.audit_log else { return Ok(()) };
        LogFile::open(path).map(drop).map_err(|cause| unwritable(path, &cause))
    }

    /// Whether `--audit-log` was given.
    fn is_on(&self) -> bool {
        self.log.is_some()
    }

    /// Logs changes that are about to be made, and waits until the lines are on disk. If this
    /// fails, the caller must not make the changes.
    pub fn before<'a>(&self, changes: impl IntoIterator<Item = AuditedChange<'a>>) -> Result<()> {
        let sync = true;
        self.append(changes.into_iter().map(|change| (change, None)), sync)
    }

    /// Logs how the changes ended. Does not wait until the lines are on disk.
    pub fn after<'a>(
        &self,
        changes: impl IntoIterator<Item = (AuditedChange<'a>, Ending<'a>)>,
    ) -> Result<()> {
        let sync = false;
        self.append(changes.into_iter().map(|(change, ending)| (change, Some(ending))), sync)
    }

    /// Writes one line for each change. The [`Ending`] is `None` for a change that has not been
    /// made yet. If `sync` is true, waits until the lines are on disk.
    fn append<'a>(
        &self,
        changes: impl Iterator<Item = (AuditedChange<'a>, Option<Ending<'a>>)>,
        sync: bool,
    ) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let write = || {
            let mut lines = Vec::new();
            for (change, ending) in changes {
                let upload = change.upload.map(with_only_the_file_name);
                let change = AuditedChange { upload: upload.as_ref(), ..change };
                json::append_line(&mut lines, &log.line(change, ending));
            }
            if lines.is_empty() { Ok(()) } else { log.file.append(lines, sync) }
        };
        write().map_err(|cause| unwritable(log.file.path(), &cause))
    }
}

impl Log {
    /// Builds the log line for `change`. The line's phase is "after" if `ending` is given, and
    /// "before" otherwise.
    fn line<'a>(&'a self, change: AuditedChange<'a>, ending: Option<Ending<'a>>) -> Line<'a> {
        let record = |(artifact, verdict): (&'a Artifact, &'a Verdict)| {
            let lease = artifact.lease().map(|lease| {
                serde_json::json!({
                    "holderId": lease.holder,
                    "requestUri": json::request_uri(&self.profile, lease),
                    "leaseDurationMs": json::millis(lease.duration),
                    "acquiredAt": lease.acquired_at,
                    "expiresAt": lease.expires_at,
                    "tuslock": lease.owner_list,
                })
            });
            ArtifactRecord::new(&self.profile, artifact, verdict, StoredLease { lease })
        };
        Line {
            version: FORMAT_VERSION,
            at: json::time(Timestamp::from(SystemTime::now())),
            phase: if ending.is_some() { "after" } else { "before" },
            run_info: &self.run_info,
            action: change.action,
            id: change.id,
            hold: change.hold,
            evidence: change.evidence.into_iter().map(record).collect(),
            upload: change.upload.map(|status| uploads::Record::new(&self.profile, status, ())),
            outcome: ending.as_ref().map(|ending| ending.outcome),
            peer: ending.as_ref().and_then(|ending| ending.peer),
            error: ending.and_then(|ending| ending.error),
        }
    }
}

/// Returns a copy of `status` whose only metadata is the file name. Other metadata may be private,
/// so it is not logged.
fn with_only_the_file_name(status: &UploadStatus) -> UploadStatus {
    let mut status = status.clone();
    if let Some(Upload { info: Ok(info), .. }) = &mut status.upload {
        *info = info.for_audit_log();
    }
    status
}

/// Builds the error for an audit log that cannot be opened or written.
fn unwritable(path: &std::path::Path, cause: &io::Error) -> Error {
    Error::new(ErrorKind::Other, format!("cannot write the audit log {}: {cause}", path.display()))
        .with_hint("tuslock makes no change that it cannot log first; fix the log file, put it on another volume, or leave out --audit-log")
}

/// Builds the log entry for the removal of one lock, stop signal or leftover file. `permit` is the
/// decision that the entry may be removed. It names the entry and the reason.
fn removal(permit: &Permit) -> AuditedChange<'_> {
    let artifact = permit.artifact();
    AuditedChange {
        action: "remove",
        id: artifact.id.as_ref(),
        hold: None,
        evidence: vec![(artifact, permit.verdict())],
        upload: None,
    }
}

impl Journal<Permit> for Audit {
    fn before_removing(&self, permits: &[Permit]) -> Result<()> {
        self.before(permits.iter().map(removal))
    }

    fn after_removing(&self, permits: &[Permit], results: &[Result<Removal>]) -> Result<()> {
        self.after(permits.iter().map(removal).zip(results.iter().map(Ending::of_removal)))
    }
}

/// Builds the log entry for an upload that `prune` deletes.
fn deletion(status: &UploadStatus) -> AuditedChange<'_> {
    AuditedChange { upload: Some(status), ..AuditedChange::on("prune", &status.id, None, &[]) }
}

impl Journal<UploadStatus> for Audit {
    fn before_removing(&self, uploads: &[UploadStatus]) -> Result<()> {
        self.before(uploads.iter().map(deletion))
    }

    fn after_removing(&self, uploads: &[UploadStatus], results: &[Result<Removal>]) -> Result<()> {
        self.after(uploads.iter().map(deletion).zip(results.iter().map(Ending::of_removal)))
    }
}
