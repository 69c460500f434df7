//! `tuslock doctor`

mod identity;

use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Cell, Page, Part, Table};
use crate::cli::settings::{StoreSpec, Use};
use crate::engine;
use crate::store::{Check, ErrorKind, Purpose, Status};
use comfy_table::Color;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// Also write temporary entries, to test permissions, conditional writes and latency, and to
    /// check that a lock has only one holder at a time
    #[arg(long)]
    probe: bool,
}

/// Runs `tuslock doctor`: checks one store and prints the results. The exit status is
/// `Exit::Problem` if a check fails.
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let mut exits = Vec::new();
    for store in
        context.named_store_or_all_found(Use { changes: args.probe, ..Use::default() }).await?
    {
        let examined = examine(&args, context, store).await;
        exits.push(examined.unwrap_or_else(|failure| context.ui.report(&failure)));
    }
    Ok(Exit::combined(&exits))
}

/// Checks one store, and prints the results.
async fn examine(args: &Args, context: &Context, mut store: StoreSpec) -> Result<Exit, Failure> {
    store.options.purpose = Purpose::Describe;
    let checks = check(args, context, &store).await?;
    context.ui.print(page(&store.address.to_string(), &checks, args.probe));

    let exit = context.interrupt.exit();
    match checks.into_iter().find(|check| check.status == Status::Fail) {
        None => Ok(exit),
        // `--quiet` hides the table, so report the first failed check as an error.
        Some(Check { finding, fix, .. }) if context.globals.quiet => {
            Err(Failure { exit: Exit::Problem, message: finding, hint: fix.map(Into::into) })
        }
        Some(_) => Ok(exit.max(Exit::Problem)),
    }
}

/// Opens the store, runs the read-only checks, and returns their results. With `--probe`, also runs
/// the checks that write. If the store cannot be reached, returns one failed check and not an
/// error. Invalid settings are still an error.
async fn check(args: &Args, context: &Context, store: &StoreSpec) -> Result<Vec<Check>, Failure> {
    let progress = context.ui.progress(None);
    let opened = match store.open().await {
        Ok(opened) => opened,
        Err(error) if error.kind() == ErrorKind::Invalid => return Err(error.into()),
        Err(error) => return Ok(vec![Check::from_error("reachable", Status::Fail, &error)]),
    };
    context.ui.print(identity::page(&opened));
    if args.probe && opened.identity().server.is_ok() {
        // Reading the store's time may write a temporary entry, so we do it only with `--probe`.
        opened.learn_clock().await.ok();
    }
    let mut checks = engine::check(&opened, store.policy).await;
    // If the store cannot be listed, the engine returns only that one failed check.
    let is_reachable = checks.len() > 1;
    if args.probe && is_reachable {
        progress.set_message("probing");
        context.interrupt.listen()?;
        checks.extend(engine::probe(&opened).await);
    }
    Ok(checks)
}

/// Builds the output: a row for each check, the counts, and the suggested settings.
fn page(store: &str, checks: &[Check], has_probed: bool) -> Page {
    let mut page = Page::default();
    let mut table = Table::new(&["", "CHECK"], "FINDING");
    for Check { name, status, finding, fix, .. } in checks {
        let (status, color) = match status {
            Status::Pass => ("pass", Color::Green),
            Status::Warn => ("warn", Color::Yellow),
            Status::Fail => ("fail", Color::Red),
        };
        page.record(&json!({
            "type": "check",
            "store": store,
            "name": name,
            "status": status,
            "finding": finding,
            "fix": fix,
        }));
        let mut notes = vec![finding.clone()];
        notes.extend(fix.iter().map(|fix| format!("Fix: {fix}")));
        table.add(vec![Cell::colored(status, color), (*name).into()], notes);
    }
    page.0.push(Part::Table(table));

    let count = |status| checks.iter().filter(|check| check.status == status).count();
    let pass = count(Status::Pass);
    let warn = count(Status::Warn);
    let fail = count(Status::Fail);
    let mut line = format!("{pass} passed, {warn} with a warning, {fail} failed.");
    if !has_probed {
        line += " Nothing was written; --probe also tests that locking works.";
    }
    page.say("");
    page.say(line);
    let settings: Vec<_> = checks.iter().filter_map(|check| check.setting.as_deref()).collect();
    for &setting in &settings {
        page.say_labelled("Settings: ", setting);
    }
    page.record(&json!({
        "type": "summary",
        "pass": pass,
        "warn": warn,
        "fail": fail,
        "settings": settings,
    }));
    page
}
