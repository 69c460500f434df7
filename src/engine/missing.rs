//! Explains why an id was not found: either the upload does not exist, or we cannot see the store's
//! locks. A [`BlindSpot`] says why we cannot see them. This module also suggests similar ids.
//!
//! The operator's input, such as a URL, can be read as an id in several ways. We call these ids the
//! candidate ids.

use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::resolve::look_up;
use super::{Finding, Resolved, inspect};
use crate::lock::{BlindSpot, Evidence, UploadId, Workaround};
use crate::store::{Depth, Result, View};

/// We check whether a candidate id belongs to a server whose locks we cannot see. We do that for at
/// most this many ids.
const MAX_CANDIDATES_CHECKED: usize = 32;
/// The time limit for each search for suggestions: one by id, and one by file name. The search
/// needs a limit because a store may have millions of uploads.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const MAX_NEAR_MATCHES: usize = 5;
/// The search by file name reads at most this many uploads.
const MAX_FILE_NAMES_READ: usize = 2000;
/// The shortest text that we search for. A shorter text would match too many ids.
const MIN_SEARCH_LENGTH: usize = 4;
const MAX_TYPOS: usize = 2;

/// Why none of the candidate ids for an upload was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Absence {
    /// The upload does not exist.
    NoSuchUpload,
    /// The upload has no lock. We cannot list this store's uploads, so it may still exist.
    NotLocked,
    /// The store's locks cannot be seen from here, so the upload may still be locked.
    Unseen(BlindSpot),
}

/// Finds out why none of `candidate_ids` was found in the store.
pub async fn absence(view: &View, candidate_ids: &[UploadId]) -> Result<Absence> {
    let checks =
        candidate_ids.iter().take(MAX_CANDIDATES_CHECKED).map(|id| view.blind_spot(Some(id)));
    let first_blind_spot = try_join_all(checks).await?.into_iter().flatten().next();
    if let Some(blind_spot) = first_blind_spot {
        return Ok(Absence::Unseen(blind_spot));
    }
    if let Some(blind_spot) = view.blind_spot(None).await? {
        return Ok(Absence::Unseen(blind_spot));
    }
    if let Some(blind_spot) = another_servers_locks(view).await {
        return Ok(Absence::Unseen(blind_spot));
    }
    let can_list_uploads = !matches!(view.upload_ids().next().await, Some(Err(_)));
    Ok(if can_list_uploads { Absence::NoSuchUpload } else { Absence::NotLocked })
}

/// Finds out why some of the uploads in `resolved` were not found. Returns `None` if none is known
/// to be missing.
///
/// Only the first missing upload is checked, because the reason depends on the store and so applies
/// to all of them.
pub async fn absence_among(view: &View, resolved: &[Resolved]) -> Result<Option<Absence>> {
    match resolved.iter().find_map(|it| it.missing.as_ref()) {
        Some(candidate_ids) => absence(view, candidate_ids).await.map(Some),
        None => Ok(None),
    }
}

/// If one of `ids` is not found, checks whether the store's locks are invisible to us. Returns the
/// reason if they are.
pub(super) async fn blind_spot_of(view: &View, ids: &[UploadId]) -> Result<Option<BlindSpot>> {
    let resolved = try_join_all(ids.iter().map(|id| look_up(view, id))).await?;
    Ok(match absence_among(view, &resolved).await? {
        Some(Absence::Unseen(blind_spot)) => Some(blind_spot),
        _ => None,
    })
}

/// Returns whether somebody holds the upload's lock, or `None` if we cannot tell from here.
pub async fn is_locked(view: &View, id: &UploadId) -> Result<Option<bool>> {
    let findings = inspect(view, id, &view.profile().policy()).await?;
    if findings.iter().any(|finding| finding.verdict.blocks) {
        return Ok(Some(true));
    }
    let is_in_doubt = findings.iter().any(Finding::may_be_held)
        || findings.is_empty() && blind_spot_of(view, std::slice::from_ref(id)).await?.is_some();
    Ok(if is_in_doubt { None } else { Some(false) })
}

/// Returns a [`BlindSpot`] if the store's locks seem to belong to a server that tuslock does not
/// know. We decide this from the first batch of a scan. The batch must have a lock in an unknown
/// format, and no lease (a lock with an expiry time) in a known format. Otherwise, or if the scan
/// fails, returns `None`.
async fn another_servers_locks(view: &View) -> Option<BlindSpot> {
    let sample = view.scan(Depth::Full).next().await?.ok()?;
    if sample.iter().any(|artifact| artifact.lease().is_some()) {
        return None;
    }
    let lock = sample.iter().find(|artifact| artifact.evidence == Evidence::NotUnderstood)?;
    let why = format!("{} is a lock of a server that tuslock does not know", lock.name);
    Some(BlindSpot { why, workaround: Workaround::None })
}

/// Returns uploads whose id is similar to one of `candidate_ids`. If there are none, returns
/// uploads whose file name is one of `candidate_ids`. The results are only suggestions for the
/// operator, and are never acted on.
pub async fn near_matches(view: &View, candidate_ids: &[UploadId]) -> Vec<UploadId> {
    let last_parts = candidate_ids.iter().filter_map(|id| id.as_str().rsplit('/').next());
    let mut wanted: Vec<_> = last_parts.map(str::to_lowercase).collect();
    wanted.retain(|text| text.len() >= MIN_SEARCH_LENGTH);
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
        first_ids.extend(ids.into_iter().take(MAX_FILE_NAMES_READ - first_ids.len()));
    }
    if near.is_empty() {
        near = with_file_name(view, first_ids, &wanted).await;
    }
    near.sort();
    near.truncate(MAX_NEAR_MATCHES);
    near
}

/// Whether `id` is similar to one of the texts in `wanted`. A text is similar if `id` starts or
/// ends with it. We also compare the part of `id` after the last `/`. That part may start with the
/// text, or differ from it by at most [`MAX_TYPOS`] typos. Typos are allowed only in a long text,
/// because a short one would match too many ids.
fn is_near(id: &UploadId, wanted: &[String]) -> bool {
    let id = id.as_str().to_lowercase();
    let last_part = id.rsplit('/').next().unwrap_or_default();
    let differs_by_typos = |text: &str| {
        let has_suitable_length = text.len() >= MIN_SEARCH_LENGTH * MAX_TYPOS
            && text.len().abs_diff(last_part.len()) <= MAX_TYPOS;
        has_suitable_length && strsim::osa_distance(text, last_part) <= MAX_TYPOS
    };
    let is_prefix_or_suffix = |text: &str| last_part.starts_with(text) || last_part.ends_with(text);
    wanted
        .iter()
        .any(|text| is_prefix_or_suffix(text) || id.starts_with(text) || differs_by_typos(text))
}

/// Returns the uploads among `ids` whose file name, in lower case, is one of `wanted`. After
/// [`SEARCH_TIME`], returns the uploads that it has found so far.
async fn with_file_name(view: &View, ids: Vec<UploadId>, wanted: &[String]) -> Vec<UploadId> {
    let id_if_name_matches = async |id| {
        let name = view.upload(&id).await.ok()??.info.ok()?.file_name?;
        wanted.contains(&name.to_lowercase()).then_some(id)
    };
    let reads: Vec<_> = ids.into_iter().map(id_if_name_matches).collect();
    let mut reads = stream::iter(reads).buffer_unordered(view.profile().concurrency.max(1));
    let deadline = Instant::now() + SEARCH_TIME;
    let mut named = Vec::new();
    while let Ok(Some(id)) = timeout_at(deadline, reads.next()).await {
        named.extend(id);
    }
    named
}
