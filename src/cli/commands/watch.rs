//! `tuslock watch`

use std::collections::VecDeque;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde::Serialize;

use crate::cli::args::{self, Thresholds};
use crate::cli::failure::{Exit, Failure};
use crate::cli::output::json::{self, OwnerRecord};
use crate::cli::output::{Screen, Table, count, rows};
use crate::cli::{Context, stores};
use crate::engine::{self, Event, Poll};
use crate::lock::{Mechanism, Span, Timestamp, UploadId};
use crate::store::{Error, ErrorKind};

const SCAN_FAILED: &str = "scan-failed";
const RECENT_EVENTS: usize = 6;
/// No terminal shows more.
const MAX_ROWS: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Watch only these uploads
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    /// The time between polls; a lock that lasts less can be missed
    #[arg(long, value_name = "T", default_value = "1s", value_parser = args::positive_duration)]
    interval: Duration,
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "event")]
struct Record<'a> {
    event: &'static str,
    id: Option<&'a UploadId>,
    store: &'a str,
    at: Option<String>,
    mechanism: Option<&'static str>,
    holder: Option<String>,
    owners: Vec<OwnerRecord<'a>>,
    reason: String,
    initial: bool,
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "summary")]
struct Summary {
    events: u64,
    errors: u64,
}

struct Watched {
    address: String,
    last: Option<Poll>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let (mut watched, mut streams) = (Vec::new(), Vec::new());
    for (index, choice) in context.choices(Thresholds::default())?.iter().enumerate() {
        let view = choice.view().await?;
        let ids = Some(stores::resolve_ids(&*view, &args.ids).await?).filter(|ids| !ids.is_empty());
        watched.push(Watched { address: view.profile().address.clone(), last: None });
        streams
            .push(engine::watch(view, ids, args.interval).map(move |poll| (index, poll)).boxed());
    }
    let ui = &context.ui;
    context.interrupt.listen()?;
    let notice = format!(
        "Polling every {}, so shorter locks can be missed. Ctrl-C ends it.",
        Span(args.interval)
    );
    let is_live = ui.is_text() && ui.width().is_some();
    if !is_live {
        ui.note(&notice);
    }

    let (mut summary, mut recent) = (Summary::default(), VecDeque::new());
    let end = context.interrupt.token().run_until_cancelled_owned(ui.closed());
    let mut polls = stream::select_all(streams).take_until(Box::pin(end));
    while let Some((index, poll)) = polls.next().await {
        let store = &mut watched[index];
        // A store that was never there is a typing mistake, not an outage.
        if let (None, Err(error)) = (&store.last, &poll.events)
            && matches!(error.kind(), ErrorKind::NotAStore | ErrorKind::Invalid)
        {
            return Err(error.clone().into());
        }
        for record in records(&store.address, &poll) {
            *if record.event == SCAN_FAILED { &mut summary.errors } else { &mut summary.events } +=
                1;
            ui.json(&record);
            if !is_live {
                ui.say(&line(&record, poll.at));
            } else if !record.initial && poll.events.is_ok() {
                recent.push_front(line(&record, poll.at));
                recent.truncate(RECENT_EVENTS);
            }
        }
        store.last = Some(poll);
        if is_live {
            ui.redraw(draw(&notice, &watched, &recent));
        }
        ui.flush();
    }
    ui.json(&summary);
    Ok(Exit::Done)
}

fn records<'a>(store: &'a str, poll: &'a Poll) -> Vec<Record<'a>> {
    let base =
        || Record { store, at: json::time(poll.at), initial: poll.is_initial, ..Record::default() };
    let of_event = |Event { kind, finding, .. }: &'a Event| Record {
        event: kind.as_str(),
        id: finding.artifact.id.as_ref(),
        mechanism: finding.artifact.mechanism.map(Mechanism::as_str),
        holder: finding.artifact.holder(),
        owners: json::owners(finding.artifact.owners()),
        reason: finding.verdict.reason.clone(),
        ..base()
    };
    let of_failure =
        |error: &Error| vec![Record { event: SCAN_FAILED, reason: error.to_string(), ..base() }];
    poll.events.as_ref().map_or_else(of_failure, |events| events.iter().map(of_event).collect())
}

fn time_of_day(at: Timestamp) -> String {
    at.to_string().chars().skip("1970-01-01T".len()).take("00:00:00".len()).collect()
}

fn line(record: &Record, at: Timestamp) -> String {
    let mut line = format!("{} {:<14} ", time_of_day(at), record.event);
    line += record.id.map_or(&record.reason, UploadId::as_str);
    let owners: Vec<_> = record.owners.iter().map(OwnerRecord::in_brief).collect();
    match &record.holder {
        _ if !owners.is_empty() => format!("{line} {}", owners.join(", ")),
        Some(holder) => format!("{line} {holder:.8}"),
        None => line,
    }
}

fn draw(notice: &str, watched: &[Watched], recent: &VecDeque<String>) -> Screen {
    let mut screen = Screen {
        head: vec![notice.into()],
        table: Table::new(&rows::HEADINGS, "REASON"),
        foot: Vec::new(),
    };
    for Watched { address, last } in watched {
        let Some(poll) = last else { continue };
        screen.head.push(match &poll.events {
            Ok(_) => {
                let held = poll.standing.iter().filter(|finding| finding.may_be_held()).count();
                let stops = count(poll.standing.len() - held, "stop signal");
                let unread = if poll.unreadable > 0 {
                    format!(", {} UNREADABLE", poll.unreadable)
                } else {
                    String::new()
                };
                format!(
                    "{} UTC  {address}: {}, {stops}{unread}",
                    time_of_day(poll.at),
                    count(held, "lock")
                )
            }
            Err(error) => format!("NOT CURRENT: {error}"),
        });
        poll.standing
            .iter()
            .take(MAX_ROWS)
            .for_each(|it| screen.table.add(rows::cells(it), rows::notes(it)));
    }
    screen.foot = recent.iter().cloned().collect();
    screen
}
