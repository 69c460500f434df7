//! The warnings that are printed before a release starts.

use crate::cli::present::count;
use crate::engine::release::{Activity, Release, ReleasePlan};
use crate::lock::Span;
use crate::store::{Profile, Server};

/// At most this many uploads get their own warning. The rest are only counted.
const NAMED_UPLOADS: usize = 3;

/// Returns warnings about the harm that the plans can do. `can_confirm` is true if `--yes` was
/// given or there is a terminal to ask on. If it is false, harmful plans get no warning: they will
/// not run. The printed result of each such plan explains the risk.
pub fn warnings(
    release: &Release,
    profile: &Profile,
    plans: &[ReleasePlan],
    can_confirm: bool,
) -> Vec<String> {
    let will_run = |plan: &&ReleasePlan| {
        // A plan already has an `outcome` only if the release will not change its upload.
        plan.outcome.is_none() && (can_confirm || release.harm_of(plan).is_none())
    };
    let plans = plans.iter().filter(will_run);

    let mut active = plans.clone().filter_map(|plan| Some((&plan.id, plan.activity?)));
    let warn = |(id, activity)| format!("{id} {}", activity_and_risk(activity, profile.server));
    let mut warnings: Vec<_> = active.by_ref().take(NAMED_UPLOADS).map(warn).collect();
    if let others @ 1.. = active.count() {
        warnings.push(format!("the release would also interrupt {}", count(others, "more upload")));
    }

    // A stop signal is an entry in the store that asks the holder to release its lock. On some
    // servers it harms the client of a stalled upload (one that is locked but receives no bytes).
    // `signal_cost` describes that harm. Warn if the release may send such a signal.
    let may_signal = !release.disconnect || release.force;
    let has_a_stalled_client = |plan: &ReleasePlan| plan.activity.is_none() && plan.idle.is_some();
    if let Some(cost) = profile.server.signal_cost
        && plans.clone().any(|plan| may_signal && plan.asks() && has_a_stalled_client(plan))
    {
        warnings.push(format!(
            "a stop signal has a cost: {cost}. Where --disconnect can end the connection instead, the client resumes by itself"
        ));
    }
    warnings
}

/// Describes what an upload is doing, and the risk of interrupting it. The text continues a
/// sentence that starts with "The upload".
pub(super) fn activity_and_risk(activity: Activity, server: &Server) -> String {
    match activity {
        Activity::Moving(idle) => format!(
            "is moving: bytes arrived {} ago. If it is interrupted, {}",
            Span(idle),
            server.risk_to_a_moving_upload
        ),
        Activity::Complete => format!("is complete: {}", server.risk_to_a_complete_upload),
        Activity::Hook => {
            format!(
                "is held by a server that is not waiting for bytes: {}",
                server.risk_to_a_complete_upload
            )
        }
        Activity::Download => "is being downloaded, and a stop signal cannot end a download".into(),
        Activity::Unreadable => format!(
            "could not be read, so it may be moving. If it is interrupted, {}",
            server.risk_to_a_moving_upload
        ),
        Activity::Unseen => format!(
            "may be moving, because this store does not show bytes as they arrive. If it is interrupted, {}",
            server.risk_to_a_moving_upload
        ),
    }
}
