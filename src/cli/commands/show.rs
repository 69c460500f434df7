//! `tuslock show`

use std::time::Duration;

use console::Style;
use indicatif::HumanBytes;
use serde::Serialize;

use crate::cli::Context;
use crate::cli::args::{self, Thresholds};
use crate::cli::failure::{Exit, Failure};
use crate::cli::output::json::{ArtifactRecord, Summary, UploadFields};
use crate::cli::output::{Ui, rows};
use crate::cli::stores::Choice;
use crate::engine::{self, Examination, Finding, Observed, Tally};
use crate::lock::{Ailment, Diagnosis, Evidence, Mechanism, Span, State, Timestamp, UploadId};
use crate::store::Profile;

#[derive(clap::Args)]
pub struct Args {
    /// An id, an upload's URL or a name from ls
    id: String,

    /// Watch this long for renewals and growth; 12s covers one renewal
    #[arg(long, value_name = "T", value_parser = args::positive_duration)]
    observe: Option<Duration>,

    #[command(flatten)]
    thresholds: Thresholds,
}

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

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let (ui, choice) = (&context.ui, context.choice(args.thresholds)?);
    let view = choice.view().await?;
    let (profile, id) = (view.profile(), engine::resolve(&*view, &args.id).await?);

    let progress = args.observe.map(|period| (ui.progress(None), Span(period)));
    progress
        .iter()
        .for_each(|(progress, period)| progress.set_message(&format!("watching for {period}")));
    let examination = engine::examine(&*view, &id, &choice.policy, args.observe).await?;
    drop(progress);

    let mut tally = Tally::default();
    field(ui, "Upload", id.as_str());
    field(ui, "Store", &profile.address);
    print_upload(ui, &examination, view.clock().earliest());
    for finding in &examination.findings {
        tally.add(&finding.artifact, finding.verdict.state);
        print_finding(ui, profile, finding);
    }
    if let Some((observed, period)) = examination.observed.zip(args.observe) {
        field(ui, "Watched", &describe_observed(observed, period));
    }

    let (store, id) = (profile.address.as_str(), &id);
    let (verdict, message) = describe(&examination);
    let next = next_command(&examination, &choice, id, args.observe.is_some());
    ui.say("");
    field(ui, "Verdict", &message);
    next.iter().for_each(|command| ui.suggest(&label("Next"), command));
    if let Ok(Some(upload)) = &examination.upload {
        ui.json(&UploadRecord { store, id, fields: upload.into() });
    }
    let (renewed, grown_bytes) =
        examination.observed.map_or((None, None), |it| (it.renewed, it.grown));
    ui.json(&DiagnosisRecord {
        store,
        id,
        verdict,
        message: &message,
        next: next.as_deref(),
        renewed,
        grown_bytes,
    });
    ui.json(&Summary { counts: (&tally).into(), errors: tally.unreadable(), more: () });

    context.warn_about(&*view, &tally);
    match tally.unreadable() {
        0 => Ok(Exit::Done),
        _ => Err(Failure::new(
            Exit::Incomplete,
            "not everything could be read",
            "run tuslock as the server's user",
        )),
    }
}

fn label(name: &str) -> String {
    format!("{name:<10}")
}

fn field(ui: &Ui, name: &str, text: &str) {
    ui.say_labelled(&label(name), &Style::new().bold(), text);
}

fn print_upload(ui: &Ui, examination: &Examination, now: Timestamp) {
    let upload = match &examination.upload {
        Ok(Some(upload)) => upload,
        Ok(None) => return field(ui, "Progress", "no upload of this id was found"),
        Err(error) => return field(ui, "Progress", &format!("not known: {error}")),
    };
    match &upload.info {
        Err(damage) => field(ui, "Info", &format!("the info file {damage}")),
        Ok(info) => {
            info.file_name.iter().for_each(|name| field(ui, "File", name));
            info.owner_key.iter().for_each(|key| field(ui, "Owner key", key));
            match info.expires_at {
                Some(at) if at < now => {
                    field(ui, "Expires", &format!("expired {} ago", Span(now.since(at))))
                }
                Some(at) => field(ui, "Expires", &format!("in {}", Span(at.since(now)))),
                None => {}
            }
        }
    }
    field(ui, "Progress", &rows::progress(upload, now));
}

fn print_finding(ui: &Ui, profile: &Profile, finding: &Finding) {
    let Finding { artifact, verdict, .. } = finding;
    ui.json(&ArtifactRecord::new(profile, artifact, verdict, ()));
    let mut name = artifact.kind.as_str().to_owned();
    name[..1].make_ascii_uppercase();
    let mut notes = rows::notes(finding).into_iter();
    field(ui, &name, &format!("{}: {}", verdict.state.as_str(), notes.next().unwrap_or_default()));
    notes.for_each(|owner| field(ui, "", &owner));
    if let Some(lease) = artifact.lease().filter(|lease| lease.roster.is_none()) {
        let mut text = format!("holder {}", lease.holder.as_deref().unwrap_or("not named"));
        text.extend(
            lease.acquired_at.and(artifact.age()).map(|age| format!(", since {} ago", Span(age))),
        );
        field(ui, "", &text);
    }
    field(ui, "", &artifact.name);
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

fn describe(examination: &Examination) -> (&'static str, String) {
    const RISK: &str = "Forcing frees the upload, but a live writer may go on for a while.";
    let reason_of = |state| {
        let finding = examination.findings.iter().find(|finding| finding.verdict.state == state);
        finding.map_or("", |finding| &finding.verdict.reason)
    };
    match &examination.diagnosis {
        Diagnosis::Uploading => ("uploading", "Uploading normally. No other request gets in until this one ends.".into()),
        Diagnosis::Stalled(idle) => (
            "stalled",
            format!("The holder is alive, but no bytes have reached the store for {}. No other request gets in until it lets go.", Span(*idle)),
        ),
        Diagnosis::Held if matches!(&examination.upload, Ok(Some(upload)) if upload.is_complete()) => {
            ("held", "Held, though every byte has arrived: the upload is being read or processed.".into())
        }
        Diagnosis::Held => ("held", "Held. Whether bytes are arriving cannot be seen from here, so release it only if its client is gone.".into()),
        Diagnosis::HolderDead(left) => (
            "holder-dead",
            format!("The holder has stopped renewing and looks dead. The upload will be free in {} by itself.", Span(*left)),
        ),
        Diagnosis::StopIgnored(age) => {
            let way_out = if is_kernel_lock(examination) { "A kernel lock cannot be forced: end the client's connection, or restart that server." } else { RISK };
            ("stop-ignored", format!("A stop signal has gone unanswered for {}. Servers before 1.0.0-3.2, and requests without a body, never react. {way_out}", Span(*age)))
        }
        Diagnosis::OperatorHold(owners) => {
            let owners: Vec<_> = owners.iter().map(ToString::to_string).collect();
            ("operator-hold", format!("An operator's hold keeps the servers out: {}.", owners.join(" and ")))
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
        Diagnosis::NotLocked if matches!(&examination.upload, Ok(Some(upload)) if upload.is_offset_behind()) => (
            "not-locked",
            "Not locked. The info file's offset is behind the data, as after a crash: the next PATCH fails and mends that, and the one after it works.".into(),
        ),
        Diagnosis::NotLocked if examination.findings.is_empty() => ("not-locked", "Not locked.".into()),
        Diagnosis::NotLocked => ("not-locked", "Not locked. What is listed above refuses no request.".into()),
    }
}

fn is_kernel_lock(examination: &Examination) -> bool {
    examination
        .findings
        .iter()
        .any(|it| it.may_be_held() && it.artifact.mechanism == Some(Mechanism::Fcntl))
}

fn next_command(
    examination: &Examination,
    choice: &Choice,
    id: &UploadId,
    has_observed: bool,
) -> Option<String> {
    let findings = &examination.findings;
    let lock =
        findings.iter().find(|finding| finding.may_be_held()).map(|finding| &finding.artifact);
    let holder = lock.and_then(|lock| lock.holder());
    let pinned: Vec<&str> = holder.iter().flat_map(|holder| ["--holder", holder]).collect();
    let for_upload = |name, more: &[&str]| Some(choice.command(name, Some(id.as_str()), more));
    let has_stale = findings.iter().any(|finding| finding.verdict.state == State::Stale);
    match &examination.diagnosis {
        Diagnosis::Uploading | Diagnosis::HolderDead(_) if !has_observed => {
            for_upload("show", &["--observe", "12s"])
        }
        Diagnosis::Stalled(_) | Diagnosis::Held => for_upload("release", &[]),
        Diagnosis::StopIgnored(_) if is_kernel_lock(examination) => {
            Some(format!("ps -fp {}", lock?.pid()?))
        }
        Diagnosis::StopIgnored(_) | Diagnosis::FarExpiry(_) | Diagnosis::Obstructed => {
            for_upload("release", &[&["--force"], &pinned[..]].concat())
        }
        Diagnosis::OperatorHold(owners) if !has_stale => {
            let idle = owners.iter().find(|owner| owner.session.is_none())?;
            Some(choice.command("unhold", Some(&idle.hold), &[]))
        }
        Diagnosis::Unknown if matches!(lock?.evidence, Evidence::Pid(..)) => {
            for_upload("show", &["--same-host"])
        }
        Diagnosis::Ailing(Ailment::NoInodes) => Some(choice.command("sweep", None, &[])),
        Diagnosis::Ailing(Ailment::NotWritable(_)) | Diagnosis::Unknown => {
            Some(choice.command("doctor", None, &[]))
        }
        _ if has_stale => for_upload("sweep", &[]),
        _ => None,
    }
}
