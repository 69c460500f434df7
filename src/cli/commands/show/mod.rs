//! `tuslock show` explains the state of one upload, and suggests what to do next.
//!
//! The operator can also give the id of a hold. A hold is a lock that an operator takes to keep the
//! servers away from one or more uploads.

mod words;

use std::time::Duration;

use futures::future::join_all;

use self::words::Shown;
use crate::cli::args::{self, Thresholds};
use crate::cli::context::Context;
use crate::cli::each_store::{StoreRun, on_each_store};
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{self, Page};
use crate::cli::settings::{StoreSpec, Use};
use crate::engine::hold::StoredHold;
use crate::engine::{self, Examination, Named, Resolved, ScanCounts};
use crate::error::Hint;
use crate::lock::{Diagnosis, Owner, Span, UploadId};
use crate::store::{ErrorKind, View};

#[derive(clap::Args)]
pub struct Args {
    /// An upload's id or file name, a URL, path or log line that contains its id, or a hold's id
    id: String,

    /// Watch this long to see if the lock is renewed and the data grows; 12s is enough to see one
    /// renewal
    #[arg(long, value_name = "T", value_parser = args::positive_duration)]
    observe: Option<Duration>,

    #[command(flatten)]
    thresholds: Thresholds,
}

/// What we found out about the upload in one store.
struct Answer {
    view: View,
    /// The upload id that we took from the operator's text, and whether the store has that upload.
    resolved: Resolved,
    /// The hold, if the operator gave the id of a hold instead of an upload.
    hold: Option<StoredHold>,
    /// The uploads with that file name, if the text is neither an upload's id nor a hold's.
    named: Option<Named>,
    examination: Examination,
}

/// Runs `tuslock show`: examines the upload in all stores at the same time, and prints a diagnosis
/// for each store that may have it.
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let ui = &context.ui;
    let stores = context.stores(Use { thresholds: args.thresholds, ..Use::default() }).await?;
    let progress = args.observe.map(|period| ui.spinner(&format!("watching for {}", Span(period))));
    let answers = join_all(stores.iter().map(|store| examine(&args, store))).await;
    drop(progress);

    // If any store has the upload, leave out the stores that do not have it.
    let is_found = answers.iter().flatten().any(|answer| answer.resolved.is_found);
    let is_of_interest = |answer: &Result<Answer, _>| {
        !(is_found && answer.as_ref().is_ok_and(Answer::lacks_the_upload))
    };
    let (stores, answers): (Vec<_>, Vec<_>) =
        stores.iter().zip(answers).filter(|(_, answer)| is_of_interest(answer)).unzip();
    let mut answers = answers.into_iter();
    let mut has_printed = false;
    let print_next = async |store: &StoreSpec, _| match answers.next() {
        Some(Ok(answer)) => {
            // Print an empty line before every store except the first.
            if std::mem::replace(&mut has_printed, true) {
                ui.say("");
            }
            print(&args, context, store, &answer).await
        }
        Some(Err(failure)) => StoreRun::from(failure),
        None => StoreRun::default(),
    };
    let runs =
        on_each_store(stores.into_iter(), None, |failure| ui.report(failure), print_next).await;
    if runs.has_seen_anything() {
        ui.json(&runs.summary(()));
    }
    if runs.runs.iter().any(|run| run.counts.unreadable() > 0) {
        let hint = "run tuslock as the server's user";
        return Err(Failure::new(Exit::Incomplete, "not everything could be read", hint));
    }
    Ok(runs.exit)
}

/// Looks up the upload in one store, and diagnoses it. If the id names a hold, the hold's first
/// upload is diagnosed.
async fn examine(args: &Args, store: &StoreSpec) -> Result<Answer, Failure> {
    let view = store.view().await?;
    let resolved = engine::resolve_one(&view, &args.id).await;
    let is_found = resolved.as_ref().is_ok_and(|it| it.is_found);
    let (mut hold, mut named) = (None, None);
    if !is_found && Owner::could_be_a_hold(&args.id) {
        hold = StoredHold::find(&view, &args.id).await?;
    }
    let is_a_store_error = resolved.as_ref().is_err_and(|it| it.kind() != ErrorKind::Invalid);
    if !is_found && hold.is_none() && !is_a_store_error && !args.id.contains("://") {
        named = Some(engine::with_file_name(&view, &[&args.id]).await);
    }
    let only_match = named.as_ref().and_then(|it| it.ids.first().filter(|_| it.ids.len() == 1));
    let resolved = match hold.as_ref().and_then(|hold| hold.uploads.first()).or(only_match) {
        Some(id) => Resolved::from(id),
        None => resolved?,
    };
    let examination = engine::diagnose(&view, &resolved.id, &store.policy, args.observe).await?;
    Ok(Answer { view, resolved, hold, named, examination })
}

impl Answer {
    /// Whether the store is known not to have the upload. Returns false if we cannot see the
    /// store's locks, because the upload may then still be there.
    fn lacks_the_upload(&self) -> bool {
        let is_unseen = matches!(self.examination.diagnosis, Diagnosis::Unseen(_));
        let is_missing = self.resolved.missing.is_some();
        is_missing && !is_unseen
    }
}

/// Returns the output of `show` for one upload, so that `watch` can display it. If the upload
/// cannot be examined, the page contains the error instead.
pub(super) async fn page_of(context: &Context, store: &StoreSpec, id: UploadId) -> Page {
    let args = Args { id: id.to_string(), observe: None, thresholds: Thresholds::default() };
    match examine(&args, store).await {
        Ok(answer) => page(&args, context, store, &answer).await,
        Err(failure) => {
            let mut page = Page::default();
            page.say_labelled("error: ", failure.message);
            page
        }
    }
}

/// Builds the output for the upload in one store. If the upload does not exist, first searches the
/// store for similar ids to suggest.
async fn page(args: &Args, context: &Context, store: &StoreSpec, answer: &Answer) -> Page {
    let Answer { view, resolved, hold, named, examination } = answer;
    let namesakes = named.as_ref().map(|it| &it.ids).filter(|ids| ids.len() > 1);
    let near_matches = match (&examination.diagnosis, &resolved.missing) {
        _ if let Some(ids) = namesakes => ids.clone(),
        (Diagnosis::NoSuchUpload, Some(tried_ids)) => engine::near_matches(view, tried_ids).await,
        _ => Vec::new(),
    };
    let shown = Shown {
        profile: view.profile(),
        suggestions: &context.suggestions(store),
        pasted: &args.id,
        hold: hold.as_ref(),
        id: &resolved.id,
        examination,
        near_matches: &near_matches,
        is_a_common_name: namesakes.is_some(),
        thresholds: &args.thresholds.flags(),
        period: args.observe,
        now: view.clock().earliest(),
    };
    shown.page()
}

/// Prints the output and the warnings for one store, and returns its counts for the summary.
async fn print(args: &Args, context: &Context, store: &StoreSpec, answer: &Answer) -> StoreRun {
    let Answer { view, named, examination, .. } = answer;
    context.ui.print(page(args, context, store, answer).await);
    if named.as_ref().is_some_and(|it| !it.is_whole) && view.identity().reads_uploads().is_ok() {
        let search = context.suggestions(store).command("uploads", Some(&args.id), &[]);
        let lead = "The search for that file name did not read every upload. To search them all";
        context.ui.note(Hint::command(lead, &search));
    }

    let mut counts = ScanCounts::default();
    counts.add_all(&examination.findings);
    context.ui.warn_all(present::warnings(view, &counts));
    if let Diagnosis::Unseen(missing) = &examination.diagnosis
        && context.globals.quiet
    {
        context.ui.warn_of_unseen_locks(missing);
    }
    StoreRun { errors: counts.unreadable(), is_success: true, counts, ..StoreRun::default() }
}
