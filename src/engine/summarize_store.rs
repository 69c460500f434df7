//! A scan that keeps no findings, only what the gauges need.

use futures::TryStreamExt;

use super::{ScanCounts, SymptomsSoFar, Visit, scan};
use crate::lock::Policy;
use crate::store::{Result, View};

pub(crate) async fn summarize_store(view: &View, policy: Policy) -> Result<Visit> {
    let mut counts = ScanCounts::default();
    let mut symptoms = SymptomsSoFar::default();
    let mut batches = scan(view, policy);
    while let Some(findings) = batches.try_next().await? {
        counts.add_all(&findings);
        symptoms.add(view, &findings).await;
    }
    let symptoms = symptoms.finish(view);
    let errors = counts.unreadable() + symptoms.unread_uploads;
    Ok(Visit {
        is_whole: true,
        symptoms: Some(symptoms),
        errors,
        is_success: errors == 0,
        counts,
        ..Visit::default()
    })
}
