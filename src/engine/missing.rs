//! Answers for an id that names no upload, and suggests similar ids that do exist.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::{Finding, inspect};
use crate::error::{Error, ErrorKind};
use crate::lock::UploadId;
use crate::store::{Result, View};

/// The time limit for each search for suggestions: one by id, and one by file name. The search
/// needs a limit because a store may have millions of uploads.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const MAX_NEAR_MATCHES: usize = 5;
/// The search by file name reads at most this many uploads.
const MAX_FILE_NAMES_READ: usize = 2000;
/// The shortest text that we search for. A shorter text would match too many ids.
const MIN_SEARCH_LENGTH: usize = 4;
const MAX_TYPOS: usize = 2;

/// Returns whether somebody holds the upload's lock, or `None` if we cannot tell from here.
pub async fn is_locked(view: &View, id: &UploadId) -> Result<Option<bool>> {
    let findings = inspect(view, id, &view.profile().policy()).await?;
    if findings.iter().any(|finding| finding.verdict.blocks) {
        return Ok(Some(true));
    }
    if findings.iter().any(Finding::may_be_held) {
        return Ok(None);
    }
    let upload = view.upload(id).await.ok().flatten();
    Ok(view.identity().sees_lock_of(upload.as_ref()).ok().map(|_| false))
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

/// Whether the store has at least one upload. Returns `None` if its uploads cannot be listed.
pub(super) async fn has_uploads(view: &View) -> Option<bool> {
    let mut batches = view.upload_ids();
    while let Some(ids) = batches.next().await {
        if !ids.ok()?.is_empty() {
            return Some(true);
        }
    }
    Some(false)
}

/// Builds the error for an `id` that names no upload. `near` are the similar ids that exist.
pub(super) fn no_such_upload(view: &View, id: &UploadId, near: &[UploadId]) -> Error {
    let message = format!("there is no upload {id} in {}", view.profile().address);
    let near: Vec<_> = near.iter().map(UploadId::as_str).collect();
    let advice = match near.as_slice() {
        [] => "give the whole id, or its first 8 characters. tuslock uploads finds it".into(),
        _ => format!("did you mean {}?", near.join(" or ")),
    };
    Error::new(ErrorKind::Invalid, message).with_hint(format!("nothing was changed; {advice}"))
}
