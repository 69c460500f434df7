//! `tuslock watch` shows how the locks of a store change. The command polls the store: it reads the
//! locks again after each `--interval`.

mod board;
mod screen;
mod words;

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use self::words::Summary;
use crate::cli::args;
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::settings::{StoreSpec, Use};
use crate::engine;
use crate::engine::watch::{Poll, Watcher};
use crate::lock::{MissingEvidence, Span};
use crate::store::{ErrorKind, View};

#[derive(clap::Args)]
pub struct Args {
    /// Watch only these uploads
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    /// The time between polls; a lock that is held for less time can be missed
    #[arg(long, value_name = "T", default_value = "1s", value_parser = args::positive_duration)]
    interval: Duration,
}

/// A store that is being watched.
struct Watched {
    spec: StoreSpec,
    view: View,
    watcher: Watcher,
    /// True until the first poll has finished.
    is_new: bool,
}

impl Watched {
    /// Opens the store for reading, and resolves the ids to watch. Without ids, all uploads are
    /// watched.
    async fn open(args: &Args, store: &StoreSpec) -> Result<Self, Failure> {
        let view = store.view().await?;
        let ids = engine::ids_of(&engine::resolve_all(&view, &args.ids).await?);
        let ids = Some(ids).filter(|ids| !ids.is_empty());
        Ok(Self {
            watcher: Watcher::new(view.clone(), ids, args.interval),
            spec: store.clone(),
            view,
            is_new: true,
        })
    }

    /// Returns the reason why the store may have locks that we cannot see.
    fn missing_evidence(&self) -> Option<MissingEvidence> {
        self.view.identity().sees_locks().err()
    }

    /// Waits for the store's next poll. Returns `self` with the result, so that the caller can
    /// start the following poll.
    async fn poll(mut self) -> Result<(Self, Poll), Failure> {
        let changes = self.watcher.poll().await;
        // If the first poll finds that the store is missing or invalid, the address is probably
        // mistyped, so fail. We treat every other error as temporary, and keep watching.
        if let Err(error) = &changes.events
            && self.is_new
            && matches!(error.kind(), ErrorKind::NotAStore | ErrorKind::Invalid)
        {
            return Err(error.clone().into());
        }
        // The folder's volume may have been mounted again, so identify the folder anew.
        if changes.events.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotAStore)
            && let Ok(view) = self.spec.view().await
        {
            self.watcher.continue_with(view.clone());
            self.view = view;
        }
        Ok((Self { is_new: false, ..self }, changes))
    }
}

/// Runs `tuslock watch` until the user stops it. Uses a full-screen display if the terminal allows
/// it, and otherwise prints one line for each event.
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let specs = context.stores(Use::default()).await?;
    let mut stores = Vec::new();
    for spec in &specs {
        stores.push(Watched::open(&args, spec).await?);
    }
    // With `--verbose`, print plain lines: the request log would overwrite a full-screen display.
    if context.ui.can_take_the_screen() && context.globals.verbose == 0 {
        screen::run(context, &specs, stores).await?;
    } else {
        print_events(&args, context, stores).await?;
    }
    Ok(Exit::Done)
}

/// Prints one line or JSON record for each event, until the user interrupts or the output is
/// closed.
async fn print_events(args: &Args, context: &Context, stores: Vec<Watched>) -> Result<(), Failure> {
    let ui = &context.ui;
    for missing in stores.iter().filter_map(Watched::missing_evidence) {
        ui.warn_of_unseen_locks(&missing);
    }
    context.interrupt.listen()?;
    let period = Span(args.interval);
    ui.note(format!(
        "Polling every {period}, so shorter locks can be missed. Press Ctrl-C to stop."
    ));

    let mut summary = Summary::default();
    // This future completes when a signal interrupts the command, or the output is closed.
    let end = Box::pin(context.interrupt.token().run_until_cancelled_owned(ui.closed()));
    let polls: FuturesUnordered<_> = stores.into_iter().map(Watched::poll).collect();
    let mut polls = polls.take_until(end);
    while let Some((store, changes)) = polls.next().await.transpose()? {
        for record in words::records(&store.view.profile().address, &changes) {
            summary.add(&record);
            ui.json(&record);
            ui.say(&record.line(changes.at));
        }
        ui.flush();
        polls.get_mut().push(store.poll());
    }
    ui.json(&summary);
    Ok(())
}
