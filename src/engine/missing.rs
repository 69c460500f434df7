//! Why a store has nothing by some name: the upload is not there, or the store cannot be seen.

use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::resolve::look_up;
use super::{Finding, Resolved, inspect};
use crate::lock::{BlindSpot, Evidence, UploadId, Workaround};
use crate::store::{Depth, Result, View};

/// So many readings are looked for among the uploads of a server whose locks cannot be seen.
const READINGS_TRIED: usize = 32;
/// How long near matches are looked for. A store may have millions of uploads.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const MAX_NEAR_MATCHES: usize = 5;
/// The file names of so many uploads are compared.
const FILE_NAMES_READ: usize = 2000;
/// Anything shorter is a part of too many ids.
const SHORTEST_PART: usize = 4;
const MAX_TYPOS: usize = 2;

/// What it means that none of an upload's readings was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Absence {
    NoSuchUpload,
    /// The store shows only locks, and the upload has none.
    NotLocked,
    Unseen(BlindSpot),
}

pub async fn absence(view: &View, readings: &[UploadId]) -> Result<Absence> {
    let of_each = readings.iter().take(READINGS_TRIED).map(|id| view.blind_spot(Some(id)));
    let of_the_upload = try_join_all(of_each).await?.into_iter().flatten().next();
    if let Some(blind_spot) = of_the_upload {
        return Ok(Absence::Unseen(blind_spot));
    }
    if let Some(blind_spot) = view.blind_spot(None).await? {
        return Ok(Absence::Unseen(blind_spot));
    }
    if let Some(blind_spot) = another_servers_locks(view).await {
        return Ok(Absence::Unseen(blind_spot));
    }
    let shows_uploads = !matches!(view.upload_ids().next().await, Some(Err(_)));
    Ok(if shows_uploads { Absence::NoSuchUpload } else { Absence::NotLocked })
}

/// The same for all the missing uploads of a command, since it is a matter of the store.
pub async fn absence_among(view: &View, resolved: &[Resolved]) -> Result<Option<Absence>> {
    match resolved.iter().find_map(|it| it.missing.as_ref()) {
        Some(readings) => absence(view, readings).await.map(Some),
        None => Ok(None),
    }
}

/// Why the locks of `ids` cannot be seen, if the store has no trace of one of those uploads and its
/// locks are invisible to us.
pub(super) async fn blind_spot_of(view: &View, ids: &[UploadId]) -> Result<Option<BlindSpot>> {
    let resolved = try_join_all(ids.iter().map(|id| look_up(view, id))).await?;
    Ok(match absence_among(view, &resolved).await? {
        Some(Absence::Unseen(blind_spot)) => Some(blind_spot),
        _ => None,
    })
}

/// Whether somebody holds the upload's lock, or `None` if that cannot be told from here.
pub async fn is_locked(view: &View, id: &UploadId) -> Result<Option<bool>> {
    let findings = inspect(view, id, &view.profile().policy()).await?;
    if findings.iter().any(|finding| finding.verdict.blocks) {
        return Ok(Some(true));
    }
    let is_in_doubt = findings.iter().any(Finding::may_be_held)
        || findings.is_empty() && blind_spot_of(view, std::slice::from_ref(id)).await?.is_some();
    Ok(if is_in_doubt { None } else { Some(false) })
}

/// Goes by the first locks that a scan meets.
async fn another_servers_locks(view: &View) -> Option<BlindSpot> {
    let sample = view.scan(Depth::Full).next().await?.ok()?;
    if sample.iter().any(|artifact| artifact.lease().is_some()) {
        return None;
    }
    let lock = sample.iter().find(|artifact| artifact.evidence == Evidence::NotUnderstood)?;
    let why = format!("{} is a lock of a server that tuslock does not know", lock.name);
    Some(BlindSpot { why, workaround: Workaround::None })
}

/// Uploads whose id is like one of `readings`, or else whose file has that name. They are for the
/// operator to read, and are never acted on.
pub async fn near_matches(view: &View, readings: &[UploadId]) -> Vec<UploadId> {
    let last_parts = readings.iter().filter_map(|id| id.as_str().rsplit('/').next());
    let mut wanted: Vec<_> = last_parts.map(str::to_lowercase).collect();
    wanted.retain(|text| text.len() >= SHORTEST_PART);
    wanted.sort();
    wanted.dedup();

    let mut near = Vec::new();
    let mut first_ids = Vec::new();
    let deadline = Instant::now() + SEARCH_TIME;
    let mut batches = view.upload_ids();
    while near.len() < MAX_NEAR_MATCHES
        && Instant::now() < deadline
        && let Some(Ok(ids)) = batches.next().await
    {
        near.extend(ids.iter().filter(|id| is_near(id, &wanted)).cloned());
        first_ids.extend(ids.into_iter().take(FILE_NAMES_READ - first_ids.len()));
    }
    if near.is_empty() {
        near = with_file_name(view, first_ids, &wanted).await;
    }
    near.sort();
    near.truncate(MAX_NEAR_MATCHES);
    near
}

fn is_near(id: &UploadId, wanted: &[String]) -> bool {
    let id = id.as_str().to_lowercase();
    let last_part = id.rsplit('/').next().unwrap_or_default();
    let has_typos = |text: &str| {
        let could_have = text.len() >= SHORTEST_PART * MAX_TYPOS
            && text.len().abs_diff(last_part.len()) <= MAX_TYPOS;
        could_have && strsim::osa_distance(text, last_part) <= MAX_TYPOS
    };
    let is_an_end = |text: &str| last_part.starts_with(text) || last_part.ends_with(text);
    wanted.iter().any(|text| is_an_end(text) || id.starts_with(text) || has_typos(text))
}

async fn with_file_name(view: &View, ids: Vec<UploadId>, wanted: &[String]) -> Vec<UploadId> {
    let if_named = async |id| {
        let name = view.upload(&id).await.ok()??.info.ok()?.file_name?;
        wanted.contains(&name.to_lowercase()).then_some(id)
    };
    let reads: Vec<_> = ids.into_iter().map(if_named).collect();
    let mut reads = stream::iter(reads).buffer_unordered(view.profile().concurrency.max(1));
    let deadline = Instant::now() + SEARCH_TIME;
    let mut named = Vec::new();
    while let Ok(Some(id)) = timeout_at(deadline, reads.next()).await {
        named.extend(id);
    }
    named
}
