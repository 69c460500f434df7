//! `tuslock doctor`

use comfy_table::Color;
use console::Style;
use serde::Serialize;

use crate::cli::Context;
use crate::cli::args::Thresholds;
use crate::cli::failure::{Exit, Failure};
use crate::cli::output::{Cell, Table, Ui};
use crate::engine;
use crate::store::{Check, ErrorKind, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Also write, on scratch names: test permissions, exclusion, conditions and latency
    #[arg(long)]
    probe: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "check")]
struct Record<'a> {
    store: &'a str,
    name: &'static str,
    status: &'static str,
    finding: &'a str,
    fix: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "summary")]
struct Summary<'a> {
    pass: usize,
    warn: usize,
    fail: usize,
    settings: Vec<&'a str>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let choice = context.choice(Thresholds::default())?;
    let (progress, mut exit) = (context.ui.progress(None), Exit::Done);
    let mut checks = Vec::new();
    match choice.open().await {
        Err(error) if error.kind() == ErrorKind::Invalid => return Err(error.into()),
        Err(error) => checks.push(Check::from_error("reachable", Status::Fail, &error)),
        Ok(store) => {
            if args.probe {
                store.learn_clock().await.ok();
            }
            checks = engine::checkup(&*store, choice.policy).await;
            let is_reachable = checks.len() > 1;
            if args.probe && is_reachable {
                progress.set_message("probing");
                context.interrupt.listen()?;
                checks.extend(engine::probe(&*store).await);
                exit = context.interrupt.exit();
            }
        }
    }
    drop(progress);
    print(&context.ui, &choice.address.to_string(), &checks, args.probe);

    let Some(failed) = checks.iter().find(|check| check.status == Status::Fail) else {
        return Ok(exit);
    };
    if context.globals.quiet {
        return Err(Failure {
            exit: Exit::Problem,
            message: failed.finding.clone(),
            hint: failed.fix.clone(),
        });
    }
    Ok(exit.max(Exit::Problem))
}

fn print(ui: &Ui, store: &str, checks: &[Check], has_probed: bool) {
    let mut table = Table::new(&["", "CHECK"], "FINDING");
    for Check { name, status, finding, fix, .. } in checks {
        let (status, color) = match status {
            Status::Pass => ("pass", Color::Green),
            Status::Warn => ("warn", Color::Yellow),
            Status::Fail => ("fail", Color::Red),
        };
        ui.json(&Record { store, name, status, finding, fix: fix.as_deref() });
        let notes =
            [finding.clone()].into_iter().chain(fix.iter().map(|fix| format!("Fix: {fix}")));
        table.add(vec![Cell::colored(status, color), (*name).into()], notes.collect());
    }
    ui.table(table);

    let count = |status| checks.iter().filter(|check| check.status == status).count();
    let settings = checks.iter().filter_map(|check| check.setting.as_deref()).collect();
    let summary = Summary {
        pass: count(Status::Pass),
        warn: count(Status::Warn),
        fail: count(Status::Fail),
        settings,
    };
    let unprobed = if has_probed {
        ""
    } else {
        " Nothing was written; --probe also tests that locking works."
    };
    ui.say("");
    ui.say(&format!(
        "{} passed, {} with a warning, {} failed.{unprobed}",
        summary.pass, summary.warn, summary.fail
    ));
    summary
        .settings
        .iter()
        .for_each(|setting| ui.say_labelled("Settings: ", &Style::new().bold(), setting));
    ui.json(&summary);
}
