//! Asks for confirmation before `tuslock release` does something that can harm an upload. The
//! harmful steps are interrupting a server's work, ending a connection, and forcing a lock. To
//! force a lock means to remove it without its holder's agreement.

use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{count, rows};
use crate::engine::release::{Confirmation, Release, ReleasePlan};
use crate::lock::Span;
use crate::store::Profile;

/// Asks the operator to confirm the plans that can do harm. A plan says what the release would do
/// for one upload. Returns `Confirmation::None` if the operator declines or was not asked. The
/// release then continues, but skips the harmful plans. If `always_asks` is true, the question
/// covers every plan that would change something, and declining is an error. Ctrl-C is always an
/// error.
pub async fn ask(
    context: &Context,
    release: &Release,
    profile: &Profile,
    plans: &[ReleasePlan],
    always_asks: bool,
) -> Result<Confirmation, Failure> {
    let ui = &context.ui;
    let needs_confirmation = |plan: &&ReleasePlan| {
        // A plan already has an `outcome` only if there is nothing to do for its upload.
        release.harm_of(plan).is_some() || always_asks && plan.outcome.is_none()
    };
    let plans: Vec<_> = plans.iter().filter(needs_confirmation).collect();
    if plans.is_empty() || !ui.can_ask() {
        return Ok(Confirmation::None);
    }
    // A lock in a server's memory has no row.
    if plans.iter().any(|plan| !plan.targets.is_empty()) {
        ui.table(rows::table(plans.iter().flat_map(|plan| &plan.targets)));
    }
    if release.force {
        ui.warn(profile.server.risk_of_force);
    }
    if ui.confirm(question(release, profile, &plans), &context.interrupt).await? == Some(true) {
        return Ok(Confirmation::OfThePlan);
    }
    if always_asks || context.interrupt.token().is_cancelled() {
        return Err(Failure::without_hint(Exit::Refused, "not confirmed, so nothing was changed"));
    }
    Ok(Confirmation::None)
}

/// Returns the text of the confirmation prompt. The text names the steps that the release would
/// take, such as "Ask the holder to let go, wait up to 5s, then force 1 lock?".
fn question(release: &Release, profile: &Profile, plans: &[&ReleasePlan]) -> String {
    let locks = count(plans.iter().map(|plan| plan.targets.len()).sum::<usize>(), "lock");
    let connections = count(plans.len(), "silent connection");
    // The release may first ask the lock's holder to release the lock. `then` names the step after
    // that request, or the only step if no request is sent.
    let then = match (release.disconnect, release.force) {
        (false, false) => return format!("Interrupt {}?", count(plans.len(), "upload")),
        (false, true) => format!("force {locks}"),
        (true, false) => format!("end {connections}"),
        (true, true) => format!("end {connections}, or else force {locks}"),
    };
    if !plans.iter().any(|plan| release.asks_first(plan, profile)) {
        let (first_letter, rest) = then.split_at(1);
        return format!("{}{rest} now?", first_letter.to_uppercase());
    }
    format!(
        "Ask the holder to let go, wait up to {}, then {then}?",
        Span(release.wait.unwrap_or_default())
    )
}
