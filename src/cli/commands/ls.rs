//! `tuslock ls`

use std::cmp::Ordering;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join_all;
use serde::Serialize;

use crate::cli::Context;
use crate::cli::args::{self, Thresholds};
use crate::cli::failure::{Exit, Failure};
use crate::cli::metrics::Pass;
use crate::cli::output::json::{ArtifactRecord, Counts, Summary, UploadFields};
use crate::cli::output::{Table, count, rows};
use crate::cli::stores::{self, Choice};
use crate::engine::{self, Finding, Tally};
use crate::lock::{Artifact, Kind, State, Upload, idle_time};
use crate::store::throttle::Outage;
use crate::store::{LockView, Profile};

/// From this many rows on, the operator is told what sorting costs.
const MANY_ROWS: usize = 50_000;

#[derive(clap::Args)]
pub struct Args {
    /// List only these states
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    state: Vec<State>,

    /// List only these kinds
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kind>,

    /// List only what is at least this old
    #[arg(long, value_name = "T", value_parser = args::duration)]
    older_than: Option<Duration>,

    /// Add each lock's progress and file name
    #[arg(long)]
    uploads: bool,

    /// List only the held uploads that no bytes have reached for this long
    #[arg(long, value_name = "T", value_parser = args::duration)]
    stalled_for: Option<Duration>,

    /// The order of the rows [default: state for a table, none for --json]
    #[arg(long, value_name = "BY", ignore_case = true)]
    sort: Option<Order>,

    /// Print only the summary
    #[arg(long)]
    summary: bool,

    /// List foreign entries too
    #[arg(short, long)]
    all: bool,

    #[command(flatten)]
    thresholds: Thresholds,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// Held first, and the oldest first within a state
    State,
    /// Oldest first
    Age,
    /// By upload id
    Id,
    /// Soonest to expire first
    #[value(alias = "left")]
    Expires,
    /// Locks first
    Kind,
    /// By holder
    #[value(alias = "holder")]
    Owner,
}

#[derive(Default, Serialize)]
struct Listed {
    listed: u64,
}

struct Row {
    finding: Finding,
    upload: Option<Box<Upload>>,
}

#[derive(Serialize)]
struct WithUpload<'a> {
    upload: Option<UploadFields<'a>>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let mut summary = Summary::<Listed>::default();
    let (mut exits, mut passes, mut has_seen) = (Vec::new(), Vec::new(), false);
    for choice in context.choices(args.thresholds).inspect_err(|_| context.fail_metrics("ls"))? {
        let mut listing = Listing {
            args: &args,
            context,
            tally: Tally::default(),
            listed: 0,
            untold: 0,
            sees_only_parts: false,
            is_whole: false,
            outage: Outage::default(),
        };
        let (started, result) = (Instant::now(), listing.list(&choice).await);
        let errors = listing.tally.unreadable().max(result.is_err().into());
        has_seen |= result.is_ok() || listing.tally.total() > 0;
        summary.counts.add(&listing.tally);
        summary.more.listed += listing.listed;
        summary.errors += errors;
        let (tally, is_success) = (listing.is_whole.then_some(listing.tally), result.is_ok());
        passes.push(Pass {
            store: choice.name,
            tally,
            errors,
            is_success,
            duration: started.elapsed(),
            ..Pass::default()
        });
        exits.push(result.map_or_else(|failure| context.ui.report(&failure), |()| Exit::Done));
    }
    // A summary of zeroes from a store that could not be read would say "no locks".
    if has_seen {
        context.ui.json(&summary);
    }
    Ok(stores::combined(&exits).max(context.write_metrics("ls", &passes)))
}

struct Listing<'a> {
    args: &'a Args,
    context: &'a Context,
    tally: Tally,
    listed: u64,
    /// Held uploads of which `--stalled-for` cannot tell.
    untold: u64,
    sees_only_parts: bool,
    is_whole: bool,
    outage: Outage,
}

impl Listing<'_> {
    async fn list(&mut self, choice: &Choice) -> Result<(), Failure> {
        let view = choice.view().await?;
        let (ui, profile) = (&self.context.ui, view.profile());
        let order = self.args.sort.or(ui.is_text().then_some(Order::State));
        let mut kept = Vec::new();
        let result = self.read(choice, &*view, order.map(|_| &mut kept)).await;
        self.is_whole = result.is_ok() && !ui.is_closed();

        if let Some(order) = order {
            order.sort(&mut kept);
            self.print(profile, &kept);
        }
        if result.is_ok() || self.tally.total() > 0 {
            ui.say(&self.summary_line(profile, result.is_ok()));
        }
        self.context.warn_about(&*view, &self.tally);
        if self.untold > 0 {
            let uploads = count(self.untold, "held upload");
            ui.warn(&format!("whether {uploads} moved cannot be told from this store, so --stalled-for leaves them out"));
        }
        if self.sees_only_parts {
            ui.warn("this store sees bytes only as parts of up to 50 MiB arrive, so a slow client can look stalled");
        }
        result?;
        match self.tally.unreadable() {
            0 => Ok(()),
            unread => Err(Failure::new(
                Exit::Incomplete,
                format!("{} in {} could not be read", count(unread, "artifact"), profile.address),
                "--state unknown lists them with the cause; on disk, run tuslock as the server's user",
            )),
        }
    }

    /// Prints each batch as it comes, unless there is a list to keep it in.
    async fn read(
        &mut self,
        choice: &Choice,
        view: &dyn LockView,
        mut kept: Option<&mut Vec<Row>>,
    ) -> Result<(), Failure> {
        let ui = &self.context.ui;
        let progress = kept.is_some().then(|| ui.progress(None));
        let mut survey = engine::survey(view, choice.policy);
        while !ui.is_closed()
            && let Some(batch) = survey.next().await
        {
            let mut batch = batch?;
            batch
                .iter()
                .for_each(|finding| self.tally.add(&finding.artifact, finding.verdict.state));
            batch.retain(|finding| self.args.wants(finding));
            let mut batch = self.with_uploads(view, batch).await?;
            self.listed += batch.len() as u64;
            match &mut kept {
                _ if self.args.summary => {}
                None => self.print(view.profile(), &batch),
                Some(kept) => {
                    if kept.len() < MANY_ROWS && kept.len() + batch.len() >= MANY_ROWS {
                        ui.note("Sorting keeps every row in memory, about 3 kB each. --json without --sort streams, and --summary only counts.");
                    }
                    kept.append(&mut batch);
                }
            }
            if let Some(progress) = &progress {
                progress.set_message(&format!("{} read", self.tally.total()));
            }
        }
        Ok(())
    }

    /// An upload that cannot be read is a missing column. Only a store that is down is a failure.
    async fn with_uploads(
        &mut self,
        view: &dyn LockView,
        findings: Vec<Finding>,
    ) -> Result<Vec<Row>, Failure> {
        let mut rows: Vec<Row> =
            findings.into_iter().map(|finding| Row { finding, upload: None }).collect();
        if !self.args.reads_uploads() {
            return Ok(rows);
        }
        let locks = rows.iter_mut().filter(|row| row.finding.artifact.kind == Kind::Lock);
        let reads = locks.map(async |row| {
            if let Some(id) = &row.finding.artifact.id {
                row.upload = view.upload(id).await?.map(Box::new);
            }
            Ok(())
        });
        for read in join_all(reads).await {
            self.outage.record(read.err().as_ref());
        }
        if let Some(cause) = self.outage.cause() {
            return Err(cause.clone().into());
        }
        if let Some(limit) = self.args.stalled_for {
            rows.retain(|Row { finding, upload }| {
                let idle = upload.as_ref().and_then(|upload| idle_time(&finding.artifact, upload));
                self.untold += u64::from(
                    idle.is_none() && !upload.as_ref().is_some_and(|it| it.is_complete()),
                );
                self.sees_only_parts |=
                    idle >= Some(limit) && upload.as_ref().is_some_and(|it| it.data_size.is_none());
                idle >= Some(limit)
            });
        }
        Ok(rows)
    }

    fn print(&self, profile: &Profile, listed: &[Row]) {
        let (ui, reads_uploads) = (&self.context.ui, self.args.reads_uploads());
        if ui.is_text() {
            let mut table = Table::new(
                &rows::HEADINGS,
                if reads_uploads { "REASON AND UPLOAD" } else { "REASON" },
            );
            for Row { finding, upload } in listed {
                let mut notes = rows::notes(finding);
                notes.extend(
                    upload
                        .as_ref()
                        .map(|upload| rows::upload_note(upload, finding.artifact.seen_at)),
                );
                table.add(rows::cells(finding), notes);
            }
            return ui.table(table);
        }
        for Row { finding, upload } in listed {
            let more =
                reads_uploads.then(|| WithUpload { upload: upload.as_deref().map(Into::into) });
            ui.json(&ArtifactRecord::new(profile, &finding.artifact, &finding.verdict, more));
        }
        ui.flush();
    }

    fn summary_line(&self, profile: &Profile, is_complete: bool) -> String {
        let Some(counts) = Counts::from(&self.tally).in_words() else {
            return format!("No locks or stop signals in {}", profile.address);
        };
        let mut line = format!("{counts} in {}", profile.address);
        let hidden = self.tally.total() - self.listed;
        if !is_complete {
            line += ", before the listing failed";
        } else if hidden > 0 && !self.args.summary {
            let only_foreign = hidden == self.tally.count(State::Foreign) && !self.args.all;
            line += &if only_foreign {
                " (--all lists the foreign)".into()
            } else {
                format!(" ({} listed)", self.listed)
            };
        }
        line
    }
}

impl Args {
    fn reads_uploads(&self) -> bool {
        self.uploads || self.stalled_for.is_some()
    }

    fn wants(&self, Finding { artifact, verdict, .. }: &Finding) -> bool {
        let asks_for_foreign =
            self.all || self.state.contains(&State::Foreign) || self.kind.contains(&Kind::Foreign);
        (verdict.state != State::Foreign || asks_for_foreign)
            && (self.state.is_empty() || self.state.contains(&verdict.state))
            && (self.kind.is_empty() || self.kind.contains(&artifact.kind))
            && (self.stalled_for.is_none() || verdict.state == State::Held)
            && self.older_than.is_none_or(|limit| artifact.age() >= Some(limit))
    }
}

impl Order {
    fn sort(self, listed: &mut [Row]) {
        listed.sort_by(|a, b| self.compare(&a.finding, &b.finding));
    }

    fn compare(self, first: &Finding, second: &Finding) -> Ordering {
        let (a, b) = (&first.artifact, &second.artifact);
        let expiry = |artifact: &Artifact| (artifact.expires_at().is_none(), artifact.expires_at());
        let order = match self {
            Self::State => {
                first.verdict.state.cmp(&second.verdict.state).then(b.age().cmp(&a.age()))
            }
            Self::Age => b.age().cmp(&a.age()),
            Self::Id => a.id.cmp(&b.id),
            Self::Expires => expiry(a).cmp(&expiry(b)),
            Self::Kind => a.kind.cmp(&b.kind),
            Self::Owner => rows::owner(a).cmp(&rows::owner(b)),
        };
        order.then_with(|| a.name.cmp(&b.name))
    }
}
