//! Asks for confirmation before `tuslock release` does something that can harm an upload. The
//! harmful steps are interrupting a server's work, ending a connection, and forcing a lock. To
//! force a lock means to remove it without its holder's agreement.

use futures::future::join_all;

use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Column, List, count, rows};
use crate::cli::term::Keys;
use crate::engine::release::{Confirmation, Release, ReleasePlan};
use crate::lock::Span;
use crate::store::{Profile, View};

/// The question shows the file names of this many uploads. Each name costs a read.
const MAX_FILE_NAMES: usize = 200;

/// Asks the operator to confirm the plans that can do harm. A plan says what the release would do
/// for one upload. Returns `Confirmation::None` if the operator declines or was not asked. The
/// release then continues, but skips the harmful plans. If `always_asks` is true, the question
/// covers every plan that would change something, and declining is an error. Ctrl-C is always an
/// error.
pub async fn ask(
    context: &Context,
    release: &Release,
    view: &View,
    plans: &[ReleasePlan],
    always_asks: bool,
) -> Result<Confirmation, Failure> {
    let (ui, profile) = (&context.ui, view.profile());
    let needs_confirmation = |plan: &&ReleasePlan| {
        // A plan already has an `outcome` only if there is nothing to do for its upload.
        release.harm_of(plan).is_some() || always_asks && plan.outcome.is_none()
    };
    let plans: Vec<_> = plans.iter().filter(needs_confirmation).collect();
    if plans.is_empty() || !ui.can_ask() {
        return Ok(Confirmation::None);
    }
    let names = join_all(plans.iter().take(MAX_FILE_NAMES).map(|it| file_name(view, it))).await;
    ui.list(&table(&plans, &names));
    if release.force {
        ui.warn_even_if_quiet(profile.server.risk_of_force);
    }
    let question = match &names[..] {
        [Some(name)] => format!("{name}: {}", question(release, profile, &plans)),
        _ => question(release, profile, &plans),
    };
    let keys = if always_asks { Keys::Letter } else { Keys::LetterAndEnter };
    if ui.confirm_by(keys, question, &context.interrupt).await? == Some(true) {
        return Ok(Confirmation::OfThePlan);
    }
    if always_asks || context.interrupt.token().is_cancelled() {
        return Err(Failure::without_hint(Exit::Refused, "not confirmed, so nothing was changed"));
    }
    Ok(Confirmation::None)
}

async fn file_name(view: &View, plan: &ReleasePlan) -> Option<String> {
    rows::file_name(&view.profile().for_display(view.upload(&plan.id).await.ok()??))
}

/// Builds the table of the locks that the question is about. A lock in a server's memory has no
/// row.
fn table(plans: &[&ReleasePlan], file_names: &[Option<String>]) -> List {
    let mut table =
        List::new(&[&rows::COLUMNS[..], &[Column::File, Column::Note("NOTE")]].concat());
    for (index, plan) in plans.iter().enumerate() {
        for target in plan.targets.iter().filter(|it| !rows::repeats_a_hold(it)) {
            let mut cells = rows::cells(target);
            let note = rows::note(&target.artifact, &target.verdict);
            cells.extend([file_names.get(index).cloned().flatten().into(), note.into()]);
            table.push(cells);
        }
    }
    table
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
