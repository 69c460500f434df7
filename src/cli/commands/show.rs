//! `tuslock show`

use std::time::Duration;

use crate::cli::Context;
use crate::cli::args::{self, Thresholds};
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{self, show::Shown};
use crate::engine::{self, Tally};
use crate::lock::Span;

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

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let ui = &context.ui;
    let store = context.store(args.thresholds)?;
    let view = store.view().await?;
    let id = engine::resolve(&*view, &args.id).await?;

    let progress = args.observe.map(|period| ui.spinner(&format!("watching for {}", Span(period))));
    let examination = engine::diagnose(&*view, &id, &store.policy, args.observe).await?;
    drop(progress);

    let mut tally = Tally::default();
    tally.add_all(&examination.findings);
    let shown = Shown {
        profile: view.profile(),
        id: &id,
        examination: &examination,
        period: args.observe,
        now: view.clock().earliest(),
    };
    ui.print(shown.page(&tally, &context.suggestions(&store)));
    ui.warn_all(present::warnings(&*view, &tally));
    if tally.unreadable() > 0 {
        let hint = "run tuslock as the server's user";
        return Err(Failure::new(Exit::Incomplete, "not everything could be read", hint));
    }
    Ok(Exit::Done)
}
