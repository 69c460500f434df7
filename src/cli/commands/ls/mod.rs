//! `tuslock ls`

mod listing;
mod order;
mod words;

use std::time::Duration;

use self::listing::Listing;
use self::order::Order;
use crate::cli::args::{self, Thresholds};
use crate::cli::context::Context;
use crate::cli::each_store::{StoreRun, on_each_store};
use crate::cli::failure::{Exit, Failure};
use crate::cli::ids::IdLines;
use crate::cli::settings::Use;
use crate::engine::Finding;
use crate::lock::{Kind, State};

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
