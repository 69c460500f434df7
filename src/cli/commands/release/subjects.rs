//! The uploads that a release is about: those that were named, or all that have stalled.

use std::time::Duration;

use crate::cli::Context;
use crate::cli::present::{count, missing};
use crate::engine::{self, Absence, Release, ReleasePlan, Resolved};
use crate::lock::{Span, UploadId};
use crate::store::{Result, View};

/// Each upload with its plan, or with the reason why none could be made.
pub type Plans = Vec<(UploadId, Result<ReleasePlan>)>;

pub async fn plan_named(
    context: &Context,
    view: &View,
    release: &Release,
    resolved: &[Resolved],
) -> Result<Plans> {
    let mut plans = plan_all(view, release, engine::ids_of(resolved)).await?;
    match engine::absence_among(view, resolved).await? {
        Some(Absence::NoSuchUpload) => {
            context.ui.warn(&missing::warning(resolved, &view.profile().address));
        }
        Some(Absence::Unseen(blind_spot)) => {
            let unseen = plans.iter_mut().zip(resolved).filter(|(_, it)| it.missing.is_some());
            for ((id, plan), _) in unseen {
                *plan = Ok(ReleasePlan::unseen(id, blind_spot.clone()));
            }
        }
        Some(Absence::NotLocked) | None => {}
    }
    Ok(plans)
}

pub async fn plan_stalled(
    context: &Context,
    view: &View,
    release: &Release,
    limit: Duration,
) -> Result<Plans> {
    let stalls = engine::find_stalls(view, limit).await?;
    if stalls.undecided > 0 {
        let uploads = count(stalls.undecided, "locked upload");
        context.ui.warn(&format!(
            "the data of {uploads} cannot be seen, so --stalled-for leaves them out"
        ));
    }
    if stalls.ids.is_empty() && stalls.unread.is_empty() {
        let address = &view.profile().address;
        context.ui.say(&format!("No upload in {address} has been stalled for {}", Span(limit)));
    }
    let mut plans = plan_all(view, release, Vec::from_iter(stalls.ids)).await?;
    plans.extend(stalls.unread.into_iter().map(|(id, error)| (id, Err(error))));
    Ok(plans)
}

async fn plan_all(view: &View, release: &Release, ids: Vec<UploadId>) -> Result<Plans> {
    let plans = release.plan_all(view, &ids).await?;
    Ok(ids.into_iter().zip(plans).collect())
}
