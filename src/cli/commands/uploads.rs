//! `tuslock uploads` lists and searches the uploads of a store, and says how much space they use.

use std::cmp::Ordering;
use std::time::Duration;

use futures::TryStreamExt;

use crate::cli::args;
use crate::cli::context::Context;
use crate::cli::each_store::{StoreRun, on_each_store};
use crate::cli::failure::{Exit, Failure};
use crate::cli::ids::IdLines;
use crate::cli::present::uploads::{Record, Summary};
use crate::cli::present::{TABLE_PART, count, uploads as words};
use crate::cli::settings::{StoreSpec, Use};
use crate::engine;
use crate::engine::uploads::{UploadFilter, UploadState, UploadStatus, Usage};
use crate::store::{Error, Profile, View};

#[derive(clap::Args)]
pub struct Args {
    /// A part of a file name, the start of an id, or KEY=VALUE
    ///
    /// A term may also be a part of an owner key or of any metadata value. An upload must match
    /// every term. Letter case is ignored.
    #[arg(value_name = "TERM", value_parser = search_text)]
    terms: Vec<String>,

    /// Match only a whole id or value, so that tenant-7 does not match tenant-70
    #[arg(long, requires = "terms")]
    exact: bool,

    /// List only these states
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    state: Vec<UploadState>,

    /// List only uploads that have been idle for this long
    #[arg(long, value_name = "T", value_parser = args::duration)]
    idle_for: Option<Duration>,

    /// List only uploads past their server's expiry time
    #[arg(long)]
    expired: bool,

    /// Sort the whole list; this keeps all rows in memory [default: a table is sorted by state,
    /// 1000 rows at a time]
    #[arg(long, value_name = "BY", ignore_case = true)]
    sort: Option<Order>,

    /// Print only the count and the size for each state
    #[arg(long)]
    summary: bool,

    /// Print only the ids, one per line, for release or prune; a term then matches whole words
    #[arg(long, conflicts_with = "summary")]
    pub(super) ids: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// Stalled uploads first; within each state, the longest idle first
    State,
    /// Longest idle first
    Idle,
    /// Largest first
    Size,
    /// By file name
    Name,
    /// By upload id
    Id,
}

/// Rejects an empty search text, which would match every upload. Otherwise a script with an unset
/// shell variable could pipe all ids to `prune`, the command that deletes uploads.
fn search_text(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("it is empty; leave it out to list every upload")
    } else {
        Ok(text.into())
    }
}

/// Runs `tuslock uploads`: lists the matching uploads of each store, and then prints the JSON
/// summary.
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let mut listing = Listing {
        args: &args,
        context,
        filter: args.filter(),
        id_lines: IdLines::default(),
        buffered: Vec::new(),
        usage: Usage::default(),
        errors: 0,
    };
    if context.globals.metrics_file.is_some() && args.is_filtered() {
        return Err(Failure::usage(
            "the metrics count every upload, so --metrics-file cannot be used with a filter",
            "leave out the filter; each gauge has the label state",
        ));
    }
    let stores =
        context.stores(Use::default()).await.inspect_err(|_| context.fail_metrics("uploads"))?;
    let list =
        async |store: &StoreSpec, _| listing.list(store).await.unwrap_or_else(StoreRun::from);
    let runs = on_each_store(stores.iter(), None, |failure| context.ui.report(failure), list).await;
    // Print no summary if nothing could be read: its zeroes would wrongly mean "no uploads".
    if runs.has_seen_anything() || listing.usage.total().count > 0 {
        context.ui.json(&Summary { usage: &listing.usage, errors: listing.errors });
    }
    Ok(runs.exit.max(context.write_metrics("uploads", runs.runs)))
}

/// The state of the listing, across all stores.
struct Listing<'a> {
    args: &'a Args,
    context: &'a Context,
    filter: UploadFilter,
    id_lines: IdLines,
    /// The rows that are buffered for sorting, and not yet printed.
    buffered: Vec<UploadStatus>,
    /// The count and size of the listed uploads, over all stores.
    usage: Usage,
    /// The number of read errors, over all stores.
    errors: u64,
}

/// The totals for one store.
#[derive(Default)]
struct StoreTotals {
    usage: Usage,
    /// How many uploads could not be read.
    unreadable: u64,
    first_read_error: Option<Error>,
    /// How many uploads `--ids` left out because the search text matches only a part of a word.
    partial_matches: u64,
}

impl Listing<'_> {
    /// Prints the matching uploads of one store, and its summary. The result has a failure if some
    /// uploads could not be read.
    async fn list(&mut self, store: &StoreSpec) -> Result<StoreRun, Failure> {
        let ui = &self.context.ui;
        let view = store.view().await.inspect_err(|_| self.errors += 1)?;
        let profile = view.profile();
        let mut totals = StoreTotals::default();
        let result = self.read(&view, &mut totals).await;
        self.print_buffered(profile);
        self.errors += totals.unreadable + u64::from(result.is_err());
        result?;

        if self.args.summary {
            ui.list(&words::usage_table(&totals.usage));
        }
        ui.say(&words::summary_line(&totals.usage, profile, self.args.is_filtered()));
        if totals.partial_matches > 0 {
            ui.note(words::partial_matches_note(totals.partial_matches));
        }
        // If the server is known to lock in memory, the state `unfinished` already says this.
        let is_plain = view.identity().locks_in_memory() && !self.args.asks_about_locks();
        if let Err(missing) = view.identity().sees_requests()
            && !is_plain
        {
            ui.warn_of_unseen_locks(&missing);
        }
        let failure = totals.first_read_error.map(|error| {
            let uploads = count(totals.unreadable, "upload");
            let message = format!("{uploads} could not be read; the first error was: {error}");
            Failure { exit: Exit::Incomplete, message, ..error.into() }
        });
        Ok(StoreRun {
            usage: (!ui.is_closed()).then_some(totals.usage),
            errors: totals.unreadable,
            is_success: failure.is_none(),
            failures: Vec::from_iter(failure),
            ..StoreRun::default()
        })
    }

    /// Reads the store's uploads in batches. Counts the matching ones in `totals`, and prints or
    /// buffers their rows. Stops early if stdout is closed.
    async fn read(&mut self, view: &View, totals: &mut StoreTotals) -> Result<(), Failure> {
        let ui = &self.context.ui;
        let progress = ui.is_text().then(|| ui.progress(None));
        let filter = self.filter.clone();
        let mut batches = engine::uploads::list_uploads(view, &filter).await?;
        while !ui.is_closed()
            && let Some(mut statuses) = batches.try_next().await?
        {
            for error in statuses.iter().filter_map(|status| status.failure.as_ref()) {
                totals.unreadable += 1;
                totals.first_read_error.get_or_insert_with(|| error.clone());
            }
            // If there is a filter, drop the unreadable uploads: we cannot tell whether they match.
            statuses.retain(|status| status.failure.is_none() || !self.args.is_filtered());
            // With `--ids`, the search text must match whole words, because the ids may be piped
            // straight to `prune`, which deletes uploads. Nobody would then notice that a partial
            // match selected another customer's upload.
            if self.args.ids {
                statuses.retain(|status| {
                    let is_match = filter.has_whole_words(&status.id, status.upload.as_ref());
                    totals.partial_matches += u64::from(!is_match);
                    is_match
                });
            }
            for status in &statuses {
                totals.usage.add(status);
                self.usage.add(status);
            }
            self.add_rows(view.profile(), statuses);
            if let Some(progress) = &progress {
                progress.set_message(&format!("{} found", totals.usage.total().count));
            }
        }
        Ok(())
    }

    /// Adds the rows to the buffer. For JSON and ids, prints the buffer immediately. For a table,
    /// prints the buffer when it has `TABLE_PART` rows. With `--sort`, prints nothing, because
    /// sorting needs all rows. With `--summary`, ignores the rows.
    fn add_rows(&mut self, profile: &Profile, statuses: Vec<UploadStatus>) {
        if self.args.summary {
            return;
        }
        self.buffered.extend(statuses);
        let should_print = !self.context.ui.is_text() || self.buffered.len() >= TABLE_PART;
        if self.args.sort.is_none() && should_print {
            self.print_buffered(profile);
        }
    }

    /// Prints the buffered rows as ids, a table or JSON, and empties the buffer. If `--sort` was
    /// given, first sorts the rows in that order. Without `--sort`, a table is sorted by state.
    fn print_buffered(&mut self, profile: &Profile) {
        let ui = &self.context.ui;
        let mut statuses = std::mem::take(&mut self.buffered);
        if let Some(order) = self.args.sort.or(ui.is_text().then_some(Order::State)) {
            statuses.sort_by(|a, b| order.compare(a, b));
        }
        if self.args.ids {
            self.id_lines.print(ui, statuses.iter().map(|status| &status.id));
            return;
        }
        if ui.is_text() {
            statuses.chunks(TABLE_PART).for_each(|part| ui.list(&words::table(part)));
        }
        for status in &statuses {
            ui.json(&Record::new(profile, status, ()));
        }
        ui.flush();
    }
}

impl Args {
    /// Builds the engine's filter from the search text and the flags.
    fn filter(&self) -> UploadFilter {
        let mut filter = UploadFilter::for_terms(&self.terms);
        filter.is_exact = self.exact;
        filter.states.clone_from(&self.state);
        filter.idle_for = self.idle_for;
        filter.only_expired = self.expired;
        filter
    }

    /// Whether `--state` names a state that only a visible lock can show.
    fn asks_about_locks(&self) -> bool {
        use UploadState::{Held, Paused, Stalled, Uploading};
        self.state.iter().any(|state| matches!(state, Stalled | Held | Uploading | Paused))
    }

    /// Whether a search text or a flag limits which uploads are listed.
    fn is_filtered(&self) -> bool {
        !self.terms.is_empty() || !self.state.is_empty() || self.idle_for.is_some() || self.expired
    }
}

impl Order {
    /// Compares two uploads in this sort order. If they are equal in that order, compares their
    /// ids.
    fn compare(self, a: &UploadStatus, b: &UploadStatus) -> Ordering {
        let order = match self {
            Self::State => a.state.cmp(&b.state).then(b.idle().cmp(&a.idle())),
            Self::Idle => b.idle().cmp(&a.idle()),
            Self::Size => b.bytes.cmp(&a.bytes),
            Self::Name => file_name(a).cmp(&file_name(b)),
            Self::Id => Ordering::Equal,
        };
        order.then_with(|| a.id.cmp(&b.id))
    }
}

fn file_name(status: &UploadStatus) -> Option<&str> {
    status.info()?.file_name.as_deref()
}
