//! `tuslock watch`

use std::collections::VecDeque;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::cli::Context;
use crate::cli::args::{self, Thresholds};
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::watch::{self as words, Standing, Summary};
use crate::engine::{self, Changes, Watcher};
use crate::lock::Span;
use crate::store::ErrorKind;

const RECENT_EVENTS: usize = 6;

#[derive(clap::Args)]
pub struct Args {
    /// Watch only these uploads
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    /// The time between polls; a lock that lasts less can be missed
    #[arg(long, value_name = "T", default_value = "1s", value_parser = args::positive_duration)]
    interval: Duration,
}

struct Watched {
    /// Its place among the stores.
    index: usize,
    address: String,
    watcher: Watcher,
    is_new: bool,
}

impl Watched {
    async fn poll(mut self) -> (Self, Changes) {
        let changes = self.watcher.poll().await;
        (self, changes)
    }
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let ui = &context.ui;
    let stores = open(&args, context).await?;
    context.interrupt.listen()?;
    let period = Span(args.interval);
    let notice = format!("Polling every {period}, so shorter locks can be missed. Ctrl-C ends it.");
    let is_live = ui.is_text() && ui.width().is_some();
    if !is_live {
        ui.note(&notice);
    }

    let mut summary = Summary::default();
    let mut recent = VecDeque::new();
    let mut standings = vec![Standing::default(); stores.len()];
    let end = Box::pin(context.interrupt.token().run_until_cancelled_owned(ui.closed()));
    let polls: FuturesUnordered<_> = stores.into_iter().map(Watched::poll).collect();
    let mut polls = polls.take_until(end);
    while let Some((store, changes)) = polls.next().await {
        // A store that was never there is a typing mistake, not an outage.
        if let Err(error) = &changes.events
            && store.is_new
            && matches!(error.kind(), ErrorKind::NotAStore | ErrorKind::Invalid)
        {
            return Err(error.clone().into());
        }
        for record in words::records(&store.address, &changes) {
            summary.add(&record);
            ui.json(&record);
            if !is_live {
                ui.say(&record.line(changes.at));
            } else if !record.initial && changes.events.is_ok() {
                recent.push_front(record.line(changes.at));
                recent.truncate(RECENT_EVENTS);
            }
        }
        if is_live {
            let standing: Vec<_> = store.watcher.standing().collect();
            standings[store.index] = Standing::new(&store.address, &changes, &standing);
            ui.redraw(words::screen(&notice, &standings, &recent));
        }
        ui.flush();
        polls.get_mut().push(Watched { is_new: false, ..store }.poll());
    }
    ui.json(&summary);
    Ok(Exit::Done)
}

async fn open(args: &Args, context: &Context) -> Result<Vec<Watched>, Failure> {
    let mut watched = Vec::new();
    for (index, store) in context.stores(Thresholds::default())?.iter().enumerate() {
        let view = store.view().await?;
        let ids = engine::ids_of(&engine::resolve_all(&*view, &args.ids).await?);
        let ids = Some(ids).filter(|ids| !ids.is_empty());
        let address = view.profile().address.clone();
        let watcher = Watcher::new(view, ids, args.interval);
        watched.push(Watched { index, address, watcher, is_new: true });
    }
    Ok(watched)
}
