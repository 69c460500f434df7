//! The warnings and the question before a release that can do harm.

use crate::cli::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::release::Answers;
use crate::cli::present::{count, rows};
use crate::engine::{Release, ReleasePlan};
use crate::lock::Span;

pub fn warn_of_interruptions(context: &Context, answers: &Answers, plans: &[ReleasePlan]) {
    context.ui.warn_all(plans.iter().filter_map(|plan| answers.interruption(plan)).collect());
}

/// Forcing and disconnecting need a yes. An interruption needs one only if somebody can be asked.
pub async fn confirm(
    context: &Context,
    answers: &Answers<'_>,
    plans: &[ReleasePlan],
    always_asks: bool,
) -> Result<(), Failure> {
    let ui = &context.ui;
    let release = answers.release;
    let plans: Vec<_> = plans.iter().filter(|plan| plan.settled.is_none()).collect();
    let flag = [(release.force, "--force"), (release.disconnect, "--disconnect")]
        .into_iter()
        .find_map(|(is_given, flag)| is_given.then_some(flag));
    let interrupts = always_asks || plans.iter().any(|plan| plan.activity.is_some());
    if plans.is_empty() || flag.is_none() && !interrupts {
        return Ok(());
    }
    if ui.can_ask() {
        ui.table(rows::table(plans.iter().flat_map(|plan| &plan.targets)));
        if release.force {
            ui.warn(answers.profile.server.risk_of_force);
        }
    }
    match (ui.confirm(question(release, &plans), &context.interrupt).await?, flag) {
        (Some(true), _) | (None, None) => Ok(()),
        (Some(false), _) => {
            Err(Failure::without_hint(Exit::Refused, "not confirmed, so nothing was changed"))
        }
        (None, Some(flag)) => Err(Failure::new(
            Exit::Refused,
            format!("{flag} needs a confirmation, and there is no terminal to ask on"),
            "add --yes",
        )),
    }
}

fn question(release: &Release, plans: &[&ReleasePlan]) -> String {
    let locks = count(plans.iter().map(|plan| plan.targets.len()).sum::<usize>(), "lock");
    let connections = count(plans.len(), "silent connection");
    let then = match (release.disconnect, release.force) {
        (false, false) => return format!("Interrupt {}?", count(plans.len(), "upload")),
        (false, true) => format!("force {locks}"),
        (true, false) => format!("end {connections}"),
        (true, true) => format!("end {connections}, or else force {locks}"),
    };
    if !plans.iter().any(|plan| plan.asks()) {
        let (first_letter, rest) = then.split_at(1);
        return format!("{}{rest} now?", first_letter.to_uppercase());
    }
    format!("Ask, wait up to {}, then {then}?", Span(release.wait.unwrap_or_default()))
}
