//! `tuslock ls`

mod words;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;

use self::words::{Listed, Row};
use crate::cli::args::{self, Thresholds};
use crate::cli::context::Context;
use crate::cli::each_store::{StoreRun, on_each_store};
use crate::cli::failure::{Exit, Failure};
use crate::cli::ids::IdLines;
use crate::cli::present::{self, Line, json, rows};
use crate::cli::settings::{StoreSpec, Use};
use crate::engine::{self, Finding, Stall, Symptoms, SymptomsSoFar};
use crate::lock::{Kind, State, Timestamp, UploadId};
use crate::store::{Error, Outage, Profile, View};

/// When this many rows are buffered for sorting, a note tells the operator about the memory use.
const MANY_ROWS: usize = 50_000;
/// A table has the file names of this many locks in each state. Each name costs a read.
const MAX_FILE_NAMES: usize = 200;
/// The initial buffer size for a JSON record. A typical record fits, so it needs one allocation.
const RECORD_BYTES: usize = 640;

#[derive(clap::Args)]
pub struct Args {
    /// The stores to list, as with --store
    #[arg(value_name = "STORE")]
    pub(super) stores: Vec<String>,

    /// List only these states
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    state: Vec<State>,

    /// List only these kinds
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kind>,

    /// List only entries that are at least this old
    #[arg(long, value_name = "T", value_parser = args::duration)]
    older_than: Option<Duration>,

    /// Also show the progress of each lock's upload
    #[arg(long)]
    uploads: bool,

    /// List only unfinished uploads that have been locked and idle this long
    #[arg(long, value_name = "T", value_parser = args::duration)]
    stalled_for: Option<Duration>,

    /// List only operators' holds
    #[arg(long)]
    holds: bool,

    /// Print only the uploads' ids, one per line
    #[arg(long, conflicts_with = "summary")]
    pub(super) ids: bool,

    /// The order of the rows [default: by state in a table, unsorted with --json]
    #[arg(long, value_name = "BY", ignore_case = true)]
    sort: Option<Order>,

    /// Print only the summary
    #[arg(long)]
    summary: bool,

    /// Also list foreign entries, which neither a server nor tuslock wrote
    #[arg(short, long)]
    all: bool,

    #[command(flatten)]
    thresholds: Thresholds,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// Held locks first; within each state, the oldest first
    State,
    /// Oldest first
    Age,
    /// By upload id
    Id,
    /// Soonest to expire first
    Expires,
    /// Locks first
    Kind,
    /// By holder
    Owner,
}

/// Runs `tuslock ls`: lists the artifacts of each store, and then writes the JSON summary and the
/// metrics. An artifact is a lock, a request to release a lock, or a related entry.
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let stores = context
        .stores(Use { thresholds: args.thresholds, ..Use::default() })
        .await
        .inspect_err(|_| context.fail_metrics("ls"))?;
    let mut rows = 0;
    let mut id_lines = IdLines::default();
    let runs = on_each_store(
        stores.iter(),
        None,
        |failure| context.ui.report(failure),
        async |store, _| {
            let mut listing = Listing::new(&args, context, &mut id_lines);
            let result = listing.list(store).await;
            rows += listing.listed.rows;
            let unread_uploads = listing.symptoms.map_or(0, |symptoms| symptoms.unread_uploads);
            let unread = listing.listed.counts.unreadable() + unread_uploads;
            StoreRun {
                errors: unread.max(result.is_err().into()),
                is_success: result.is_ok() && unread_uploads == 0,
                is_whole: listing.is_whole,
                counts: listing.listed.counts,
                symptoms: listing.symptoms,
                failures: Vec::from_iter(result.err()),
                ..StoreRun::default()
            }
        },
    )
    .await;
    if runs.has_seen_anything() {
        context.ui.json(&words::summary(&runs, rows));
    }
    Ok(runs.exit.max(context.write_metrics("ls", runs.runs)))
}

/// A row that is already formatted for printing. It needs far less memory than its `Finding` (the
/// artifact together with its state).
enum Printable {
    Id(Option<UploadId>),
    Line(Line),
    Record(Vec<u8>),
}

/// The key by which a row is sorted. The second part is the artifact's name, which decides the
/// order if the first parts are equal.
type Rank = (RankBy, Box<str>);

/// The main part of a row's sort key, with one variant for each [`Order`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum RankBy {
    State(State, Reverse<Option<Duration>>),
    Age(Reverse<Option<Duration>>),
    Id(Option<UploadId>),
    /// The flag is true for an artifact that never expires, so that it sorts last.
    Expiry(bool, Option<Timestamp>),
    Kind(Kind),
    Owner(Option<String>),
}

/// The listing of one store.
struct Listing<'a> {
    args: &'a Args,
    context: &'a Context,
    id_lines: &'a mut IdLines,
    order: Option<Order>,
    /// The rows that are buffered for sorting, and not yet printed.
    unsorted: Vec<(Rank, Printable)>,
    listed: Listed,
    /// How many more file names we may read for the locks in each state.
    names_left: BTreeMap<State, usize>,
    /// Whether the scan covered the whole store.
    is_whole: bool,
    /// Counts consecutive read errors, to detect that the store is down.
    outage: Outage,
    /// Collects facts about the locked uploads for the metrics, while the scan runs. `None` without
    /// `--metrics-file`.
    symptoms_so_far: Option<SymptomsSoFar>,
    /// The final result of `symptoms_so_far`. It is `None` unless the whole store has been scanned.
    symptoms: Option<Symptoms>,
}

impl<'a> Listing<'a> {
    /// Creates an empty listing. Without `--sort`, text output is sorted by state, and other output
    /// is not sorted.
    fn new(args: &'a Args, context: &'a Context, id_lines: &'a mut IdLines) -> Self {
        Self {
            args,
            context,
            id_lines,
            order: args.sort.or(context.ui.is_text().then_some(Order::State)),
            unsorted: Vec::new(),
            listed: Listed { stalled_for: args.stalled_for, ..Listed::default() },
            names_left: BTreeMap::new(),
            is_whole: false,
            outage: Outage::default(),
            symptoms_so_far: context.globals.metrics_file.is_some().then(SymptomsSoFar::default),
            symptoms: None,
        }
    }

    /// Scans one store, and prints its rows, its summary and its warnings. If the scan fails, still
    /// prints the rows that were read, and then returns the error.
    async fn list(&mut self, store: &StoreSpec) -> Result<(), Failure> {
        let ui = &self.context.ui;
        let view = store.view().await?;
        let profile = view.profile();
        let result = self.scan(store, &view).await;
        self.is_whole = result.is_ok() && !ui.is_closed();
        let full_scan_symptoms = self.symptoms_so_far.take().filter(|_| self.is_whole);
        self.symptoms = full_scan_symptoms.map(|symptoms| symptoms.finish(&view));

        let mut rows = std::mem::take(&mut self.unsorted);
        rows.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        self.print(rows.into_iter().map(|(_, row)| row));
        if result.is_ok() {
            ui.say(&self.listed.summary_line(profile, self.args.summary, self.args.all));
        } else if let Some(line) = self.listed.line_after_a_failure(profile) {
            ui.say(&line);
        }
        ui.warn_all(present::warnings(&view, &self.listed.counts));
        ui.warn_all(Vec::from_iter(self.listed.warning(profile)));
        result?;
        self.listed.check_all_was_read(profile)?;
        self.listed.check_stalls_are_known(profile)?;
        if let Err(missing) = view.identity().sees_locks()
            && self.listed.counts.has_unseen_locks()
        {
            ui.warn_of_unseen_locks(&missing);
        }
        Ok(())
    }

    /// Reads the store's artifacts in batches, and adds each batch to the listing. Stops early if
    /// stdout is closed.
    async fn scan(&mut self, store: &StoreSpec, view: &View) -> Result<(), Failure> {
        let ui = &self.context.ui;
        let progress = self.order.map(|_| ui.progress(None));
        let mut batches = engine::scan(view, store.policy);
        while !ui.is_closed()
            && let Some(findings) = batches.next().await
        {
            self.add_findings(view, findings?).await?;
            if let Some(progress) = &progress {
                progress.set_message(&format!("{} read", self.listed.counts.total()));
            }
        }
        Ok(())
    }

    /// Counts one batch of findings, and adds those that pass the filters to the listing.
    async fn add_findings(
        &mut self,
        view: &View,
        mut findings: Vec<Finding>,
    ) -> Result<(), Failure> {
        self.listed.counts.add_all(&findings);
        if let Some(symptoms) = &mut self.symptoms_so_far {
            symptoms.add(view, &findings).await;
        }
        if self.context.ui.is_text() {
            findings.retain(|finding| !rows::repeats_a_hold(finding));
            self.listed.counts_in_words.add_all(&findings);
        }
        let wanted = findings.into_iter().filter(|finding| self.args.wants(finding));
        let mut rows: Vec<Row> = wanted.map(|finding| Row { finding, upload: None }).collect();
        if self.args.reads_uploads() {
            self.read_uploads(view, &mut rows).await?;
        } else if self.context.ui.is_text() && !self.args.summary {
            self.read_file_names(view, &mut rows).await;
        }
        if let Some(limit) = self.args.stalled_for {
            rows.retain(|row| self.has_stalled(row, limit));
        }
        self.print_or_buffer(view.profile(), rows);
        Ok(())
    }

    /// Reads the upload of each lock. If an upload cannot be read, its row has no upload details.
    /// With `--stalled-for` the error is also saved for the report, because that upload may have
    /// stalled (it is locked and unfinished, but receives no bytes). Fails if so many reads fail
    /// that the store seems to be down.
    async fn read_uploads(&mut self, view: &View, rows: &mut [Row]) -> Result<(), Failure> {
        let locks = rows.iter_mut().filter(|row| row.finding.artifact.kind == Kind::Lock);
        for read in join_all(locks.map(|row| row.read_upload(view))).await {
            let failure = read.err();
            self.outage.record(failure.as_ref());
            if self.args.stalled_for.is_some() {
                self.listed.unread_upload = self.listed.unread_upload.take().or(failure);
            }
        }
        self.outage.cause().map_or(Ok(()), |cause| Err(cause.clone().into()))
    }

    /// Reads the uploads of the first locks, so that the table can show their file names. A name is
    /// only a help, so we ignore errors, and read no more uploads after the first one.
    async fn read_file_names(&mut self, view: &View, rows: &mut [Row]) {
        let locks = rows.iter_mut().filter(|row| row.finding.artifact.kind == Kind::Lock);
        let within_the_limit = locks.filter(|row| {
            let left = self.names_left.entry(row.finding.verdict.state).or_insert(MAX_FILE_NAMES);
            left.checked_sub(1).map(|fewer| *left = fewer).is_some()
        });
        let reads = join_all(within_the_limit.map(|row| row.read_upload(view))).await;
        if reads.iter().any(Result::is_err) {
            self.names_left = State::ALL.map(|state| (state, 0)).into();
        }
    }

    /// Whether the row's upload has been stalled for at least `limit`. If we cannot tell, or if the
    /// answer may be wrong, records that in `self.listed` so that a warning is printed later.
    fn has_stalled(&mut self, row: &Row, limit: Duration) -> bool {
        let upload = row.upload.as_deref();
        let stall = row.finding.stall(upload, limit);
        self.listed.undecided += u64::from(stall == Stall::CannotTell);
        let has_stalled = matches!(stall, Stall::Yes(_) | Stall::Perhaps);
        self.listed.has_a_doubtful_stall |= stall == Stall::Perhaps;
        // `data_size` is `None` if the store does not show each byte when it arrives. The upload
        // may then look stalled while it still receives bytes.
        if has_stalled && upload.is_some_and(|upload| upload.data_size.is_none()) {
            self.listed.sees_only_parts = true;
        }
        has_stalled
    }

    /// Counts the rows, and prints them immediately, or buffers them if they must be sorted. With
    /// `--summary`, only counts them.
    fn print_or_buffer(&mut self, profile: &Profile, rows: Vec<Row>) {
        self.listed.rows += rows.len() as u64;
        if self.args.summary {
            return;
        }
        let Some(order) = self.order else {
            self.print_unsorted(profile, &rows);
            return;
        };
        for row in &rows {
            self.unsorted.push((order.rank(&row.finding), self.printable(profile, row)));
            if self.unsorted.len() == MANY_ROWS {
                self.context.ui.note(words::COST_OF_SORTING);
            }
        }
    }

    /// Prints the rows as JSON records or as ids. Table rows need no handling here, because a table
    /// is always sorted.
    fn print_unsorted(&mut self, profile: &Profile, rows: &[Row]) {
        let ui = &self.context.ui;
        if self.args.ids {
            self.id_lines.print(ui, rows.iter().filter_map(|row| row.finding.artifact.id.as_ref()));
            return;
        }
        for row in rows {
            ui.json(&row.record(profile, self.args.reads_uploads()));
        }
    }

    /// Formats a row for the chosen output: an id, a table row or a JSON record.
    fn printable(&self, profile: &Profile, row: &Row) -> Printable {
        if self.args.ids {
            Printable::Id(row.finding.artifact.id.clone())
        } else if self.context.ui.is_text() {
            Printable::Line(row.line(self.args.reads_uploads()))
        } else {
            let mut line = Vec::with_capacity(RECORD_BYTES);
            json::append_line(&mut line, &row.record(profile, self.args.reads_uploads()));
            Printable::Record(line)
        }
    }

    /// Prints rows that are already formatted, in the given order.
    fn print(&mut self, rows: impl IntoIterator<Item = Printable>) {
        let ui = &self.context.ui;
        let mut table = words::table(self.args.reads_uploads());
        let mut ids = Vec::new();
        for row in rows {
            match row {
                Printable::Id(id) => ids.extend(id),
                Printable::Line(line) => table.push(line),
                Printable::Record(line) => ui.json_line(&line),
            }
        }
        ui.list(&table);
        self.id_lines.print(ui, &ids);
    }
}

impl Row {
    async fn read_upload(&mut self, view: &View) -> Result<(), Error> {
        if let Some(id) = &self.finding.artifact.id {
            let upload = view.upload(id).await?;
            self.upload = upload.map(|upload| Box::new(view.profile().for_display(upload)));
        }
        Ok(())
    }
}

impl Args {
    /// Whether a flag was given for which we must also read the upload of each lock.
    fn reads_uploads(&self) -> bool {
        self.uploads || self.stalled_for.is_some()
    }

    /// Whether a finding passes the filters that can be checked without reading the upload.
    fn wants(&self, finding: &Finding) -> bool {
        let Finding { artifact, verdict } = finding;
        // A foreign entry is one that servers do not write. It is listed only on request.
        let asks_for_foreign =
            self.all || self.state.contains(&State::Foreign) || self.kind.contains(&Kind::Foreign);
        (verdict.state != State::Foreign || asks_for_foreign)
            && (self.state.is_empty() || self.state.contains(&verdict.state))
            && (self.kind.is_empty() || self.kind.contains(&artifact.kind))
            && (!self.holds || finding.is_a_hold())
            && (self.stalled_for.is_none() || finding.could_stall())
            && self.older_than.is_none_or(|limit| artifact.age() >= Some(limit))
    }
}

impl Order {
    /// Returns the key by which a finding is sorted in this order.
    fn rank(self, Finding { artifact, verdict }: &Finding) -> Rank {
        let by = match self {
            Self::State => RankBy::State(verdict.state, Reverse(artifact.age())),
            Self::Age => RankBy::Age(Reverse(artifact.age())),
            Self::Id => RankBy::Id(artifact.id.clone()),
            Self::Expires => RankBy::Expiry(artifact.expires_at().is_none(), artifact.expires_at()),
            Self::Kind => RankBy::Kind(artifact.kind),
            Self::Owner => RankBy::Owner(rows::holder(artifact)),
        };
        (by, artifact.name.as_str().into())
    }
}
