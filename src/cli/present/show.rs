//! Why an upload is stuck, and what to run next.

use std::time::Duration;

use indicatif::HumanBytes;
use serde::Serialize;

use super::json::{ArtifactRecord, Summary, UploadFields};
use super::{Page, Part, Suggestions, rows};
use crate::engine::{Examination, Finding, Observed, Tally};
use crate::lock::{Ailment, Diagnosis, Span, State, Timestamp, Upload, UploadId, WayOut};
use crate::store::Profile;

const RISK: &str = "Forcing frees the upload, but a live writer may go on for a while.";

#[derive(Serialize)]
#[serde(tag = "type", rename = "upload")]
struct UploadRecord<'a> {
    store: &'a str,
    id: &'a UploadId,
    #[serde(flatten)]
    fields: UploadFields<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "diagnosis")]
struct DiagnosisRecord<'a> {
    store: &'a str,
    id: &'a UploadId,
    verdict: &'static str,
    message: &'a str,
    next: Option<&'a str>,
    renewed: Option<bool>,
    grown_bytes: Option<u64>,
}

pub struct Shown<'a> {
    pub profile: &'a Profile,
    pub id: &'a UploadId,
    pub examination: &'a Examination,
    /// For how long the upload was watched.
    pub period: Option<Duration>,
    pub now: Timestamp,
}

impl Shown<'_> {
    pub fn page(&self, tally: &Tally, suggestions: &Suggestions) -> Page {
        let Examination { findings, upload, observed, .. } = self.examination;
        let store = self.profile.address.as_str();
        let id = self.id;
        let mut page = Page::default();

        field(&mut page, "Upload", id.as_str());
        field(&mut page, "Store", store);
        match upload {
            Ok(Some(upload)) => add_upload(&mut page, upload, self.now),
            Ok(None) => field(&mut page, "Progress", "no upload of this id was found"),
            Err(error) => field(&mut page, "Progress", format!("not known: {error}")),
        }
        for finding in findings {
            add_finding(&mut page, self.profile, finding);
        }
        if let Some((observed, period)) = observed.zip(self.period) {
            field(&mut page, "Watched", describe_observed(observed, period));
        }

        let (verdict, message) = self.verdict();
        let next = self.next_command(suggestions);
        page.say("");
        field(&mut page, "Verdict", &message);
        if let Some(command) = next.clone() {
            page.0.push(Part::Command { label: label("Next"), command });
        }

        if let Some(upload) = self.upload() {
            page.record(&UploadRecord { store, id, fields: upload.into() });
        }
        page.record(&DiagnosisRecord {
            store,
            id,
            verdict,
            message: &message,
            next: next.as_deref(),
            renewed: observed.and_then(|it| it.renewed),
            grown_bytes: observed.and_then(|it| it.grown),
        });
        page.record(&Summary { counts: tally.into(), errors: tally.unreadable(), more: () });
        page
    }

    fn upload(&self) -> Option<&Upload> {
        self.examination.upload.as_ref().ok()?.as_ref()
    }

    fn first_in(&self, state: State) -> Option<&Finding> {
        self.examination.findings.iter().find(|finding| finding.verdict.state == state)
    }

    fn is_unforceable(&self) -> bool {
        self.examination.findings.iter().any(|finding| finding.ends_by(WayOut::AskOnly))
    }

    /// Its name for scripts, and its words for people.
    fn verdict(&self) -> (&'static str, String) {
        let server = self.profile.server;
        let reason_of = |state| self.first_in(state).map_or("", |finding| &finding.verdict.reason);
        match &self.examination.diagnosis {
            Diagnosis::Uploading => ("uploading", "Uploading normally. No other request gets in until this one ends.".into()),
            Diagnosis::Stalled(idle) => (
                "stalled",
                format!("The holder is alive, but no bytes have reached the store for {}. No other request gets in until it lets go.", Span(*idle)),
            ),
            Diagnosis::Held if self.upload().is_some_and(Upload::is_complete) => {
                ("held", "Held, though every byte has arrived: the upload is being read or processed.".into())
            }
            Diagnosis::Held => ("held", "Held. Whether bytes are arriving cannot be seen from here, so release it only if its client is gone.".into()),
            Diagnosis::HolderDead(left) => (
                "holder-dead",
                format!("The holder has stopped renewing and looks dead. The upload will be free in {} by itself.", Span(*left)),
            ),
            Diagnosis::StopIgnored(age) => {
                let way_out = if self.is_unforceable() {
                    format!("A {} cannot be forced: end the client's connection, or restart that server.", server.unforceable_lock)
                } else {
                    RISK.into()
                };
                ("stop-ignored", format!("A stop signal has gone unanswered for {}. {}. {way_out}", Span(*age), server.ignoring_a_signal))
            }
            Diagnosis::OperatorHold(owners) => {
                ("operator-hold", format!("An operator's hold keeps the servers out: {}.", rows::all_owners(owners)))
            }
            Diagnosis::FarExpiry(left) => {
                let end = left.map_or("never ends".into(), |left| format!("ends in {}", Span(left)));
                ("expiry-implausible", format!("The lease {end}, which is implausibly far ahead: a clock is wrong, or no server wrote it. {RISK}"))
            }
            Diagnosis::Obstructed => ("obstructed", format!("Nobody holds it, but servers may be refused: there is {}.", reason_of(State::Foreign))),
            Diagnosis::Unknown => ("unknown", format!("Whether it is locked is not known: {}.", reason_of(State::Unknown))),
            Diagnosis::Ailing(Ailment::NoInodes) => ("no-inodes", "Not locked, but the file system has no free inodes, so servers cannot make a lock and refuse every request.".into()),
            Diagnosis::Ailing(Ailment::NotWritable(why)) => ("not-writable", format!("Not locked, but a folder is not writable, which servers answer with 423: {why}.")),
            Diagnosis::InfoDamaged(damage) => (
                "info-damaged",
                format!("Not locked, but the info file {damage}, so the upload cannot be resumed. Restore that file, or have the client start anew."),
            ),
            Diagnosis::NotLocked => ("not-locked", self.describe_not_locked().into()),
        }
    }

    fn describe_not_locked(&self) -> &'static str {
        if self.upload().is_some_and(Upload::is_offset_behind) {
            "Not locked. The info file's offset is behind the data, as after a crash: the next PATCH fails and mends that, and the one after it works."
        } else if self.examination.findings.is_empty() {
            "Not locked."
        } else {
            "Not locked. What is listed above refuses no request."
        }
    }

    fn next_command(&self, suggestions: &Suggestions) -> Option<String> {
        let lock = self.examination.findings.iter().find(|finding| finding.may_be_held());
        let lock = lock.map(|finding| &finding.artifact);
        let has_stale = self.first_in(State::Stale).is_some();
        let for_store = |name| Some(suggestions.command(name, None, &[]));
        let for_upload =
            |name, more: &[&str]| Some(suggestions.command(name, Some(self.id.as_str()), more));
        match &self.examination.diagnosis {
            Diagnosis::Uploading | Diagnosis::HolderDead(_) if self.period.is_none() => {
                for_upload("show", &["--observe", "12s"])
            }
            Diagnosis::Stalled(_) | Diagnosis::Held => for_upload("release", &[]),
            Diagnosis::StopIgnored(_) if self.is_unforceable() => {
                Some(format!("ps -fp {}", lock?.pid()?))
            }
            Diagnosis::StopIgnored(_) | Diagnosis::FarExpiry(_) | Diagnosis::Obstructed => {
                match lock.and_then(|lock| lock.holder()) {
                    Some(holder) => for_upload("release", &["--force", "--holder", &holder]),
                    None => for_upload("release", &["--force"]),
                }
            }
            Diagnosis::OperatorHold(owners) if !has_stale => {
                let idle = owners.iter().find(|owner| owner.session.is_none())?;
                Some(suggestions.command("unhold", Some(&idle.hold), &[]))
            }
            Diagnosis::Unknown => for_store("doctor"),
            Diagnosis::Ailing(Ailment::NoInodes) => for_store("sweep"),
            Diagnosis::Ailing(Ailment::NotWritable(_)) => for_store("doctor"),
            _ if has_stale => for_upload("sweep", &[]),
            _ => None,
        }
    }
}

fn label(name: &str) -> String {
    format!("{name:<10}")
}

fn field(page: &mut Page, name: &str, text: impl Into<String>) {
    page.say_labelled(label(name), text);
}

fn add_upload(page: &mut Page, upload: &Upload, now: Timestamp) {
    match &upload.info {
        Err(damage) => field(page, "Info", format!("the info file {damage}")),
        Ok(info) => {
            if let Some(name) = &info.file_name {
                field(page, "File", name);
            }
            if let Some(key) = &info.owner_key {
                field(page, "Owner key", key);
            }
            match info.expires_at {
                Some(at) if at < now => {
                    field(page, "Expires", format!("expired {} ago", Span(now.since(at))));
                }
                Some(at) => field(page, "Expires", format!("in {}", Span(at.since(now)))),
                None => {}
            }
        }
    }
    field(page, "Progress", rows::progress(upload, now));
}

fn add_finding(page: &mut Page, profile: &Profile, finding: &Finding) {
    let Finding { artifact, verdict, .. } = finding;
    page.record(&ArtifactRecord::new(profile, artifact, verdict, ()));

    let mut name = artifact.kind.as_str().to_owned();
    name[..1].make_ascii_uppercase();
    field(page, &name, format!("{}: {}", verdict.state.as_str(), verdict.reason));
    for owner in rows::owner_notes(artifact) {
        field(page, "", owner);
    }
    if let Some(lease) = artifact.lease().filter(|lease| lease.roster.is_none()) {
        let mut text = format!("holder {}", lease.holder.as_deref().unwrap_or("not named"));
        if let Some(age) = lease.acquired_at.and(artifact.age()) {
            text += &format!(", since {} ago", Span(age));
        }
        field(page, "", text);
    }
    field(page, "", &artifact.name);
}

fn describe_observed(observed: Observed, period: Duration) -> String {
    let renewal = match observed.renewed {
        Some(true) => "the lease was renewed",
        Some(false) => "the lease was not renewed",
        None => "no renewal can be seen here",
    };
    let growth = observed.grown.map(|bytes| format!("; the offset moved by {}", HumanBytes(bytes)));
    format!("for {}: {renewal}{}", Span(period), growth.unwrap_or_default())
}
