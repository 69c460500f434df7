//! Scans one store for `ls`, and prints its rows.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;

use super::Args;
use super::order::{Order, Rank};
use super::words::{self, Listed, Row};
use crate::cli::context::Context;
use crate::cli::failure::Failure;
use crate::cli::ids::IdLines;
use crate::cli::present::{self, Line, json, rows};
use crate::cli::settings::StoreSpec;
use crate::engine::{self, Finding, Stall, Symptoms, SymptomsSoFar};
use crate::lock::{Kind, State, UploadId};
use crate::store::{Error, Outage, Profile, View};

/// When this many rows are buffered for sorting, a note tells the operator about the memory use.
const MANY_ROWS: usize = 50_000;
/// A table has the file names of this many locks in each state. Each name costs a read.
const MAX_FILE_NAMES: usize = 200;
/// The initial buffer size for a JSON record. A typical record fits, so it needs one allocation.
const RECORD_BYTES: usize = 640;

/// A row that is already formatted for printing. It needs far less memory than its `Finding` (the
/// artifact together with its state).
enum Printable {
    Id(Option<UploadId>),
    Line(Line),
    Record(Vec<u8>),
}

/// The listing of one store.
pub struct Listing<'a> {
    args: &'a Args,
    context: &'a Context,
    id_lines: &'a mut IdLines,
    order: Option<Order>,
    /// The rows that are buffered for sorting, and not yet printed.
    unsorted: Vec<(Rank, Printable)>,
    pub listed: Listed,
    /// How many more file names we may read for the locks in each state.
    names_left: BTreeMap<State, usize>,
    /// Whether the scan covered the whole store.
    pub is_whole: bool,
    /// Counts consecutive read errors, to detect that the store is down.
    outage: Outage,
    /// Collects facts about the locked uploads for the metrics, while the scan runs. `None` without
    /// `--metrics-file`.
    symptoms_so_far: Option<SymptomsSoFar>,
    /// The final result of `symptoms_so_far`. It is `None` unless the whole store has been scanned.
    pub symptoms: Option<Symptoms>,
}

impl<'a> Listing<'a> {
    /// Creates an empty listing. Without `--sort`, text output is sorted by state, and other output
    /// is not sorted.
    pub fn new(args: &'a Args, context: &'a Context, id_lines: &'a mut IdLines) -> Self {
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
    pub async fn list(&mut self, store: &StoreSpec) -> Result<(), Failure> {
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
