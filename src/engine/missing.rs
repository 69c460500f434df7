//! Answers for an id that names no upload, and suggests similar ids that do exist.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::scan::ids_of_locks;
use super::uploads::term::normalize;
use super::{Finding, abbreviations, inspect};
use crate::error::{Error, ErrorKind};
use crate::lock::{UploadId, is_uuid};
use crate::store::{Result, View};

/// The time limit for each search for suggestions: one by id, and one by file name. The search
/// needs a limit because a store may have millions of uploads.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const MAX_NEAR_MATCHES: usize = 5;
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

/// What a search found for a text that names no upload.
pub(super) struct Similar {
    /// Existing ids that the operator may have meant.
    pub ids: Vec<UploadId>,
    /// Whether the text is shorter than every id that the search saw.
    pub is_too_short: bool,
}

/// What a search by file name has found.
pub(crate) struct Named {
    pub ids: Vec<UploadId>,
    /// Whether the search has read every upload. If not, more uploads may have the name.
    pub is_whole: bool,
}

/// Suggests existing ids for a text that names no upload. `candidate_ids` are the ids that the text
/// can be read as.
pub(crate) async fn near_matches(view: &View, candidate_ids: &[UploadId]) -> Vec<UploadId> {
    find_similar_ids(view, &[candidate_ids]).await.into_iter().flat_map(|it| it.ids).collect()
}

/// Like [`find_similar_ids`], but a single text may also be the file name of an upload.
pub(super) async fn find_similar(view: &View, texts: &[&[UploadId]]) -> Vec<Similar> {
    let mut similar = find_similar_ids(view, texts).await;
    if let ([similar], [ids]) = (&mut similar[..], texts)
        && similar.ids.is_empty()
    {
        similar.ids = with_file_name(view, &search_terms(ids)).await.ids;
    }
    similar
}

/// Searches the store once for several texts that name no upload. Each text is given as the ids
/// that it can be read as.
async fn find_similar_ids(view: &View, texts: &[&[UploadId]]) -> Vec<Similar> {
    let wanted: Vec<_> = texts.iter().map(|ids| search_terms(ids)).collect();
    let mut near = vec![BTreeSet::new(); texts.len()];
    let mut shortest = None::<usize>;
    let deadline = Instant::now() + SEARCH_TIME;
    let batches = view.upload_ids("").chain(ids_of_locks(view));
    let mut ids = batches.flat_map(|batch| stream::iter(batch.unwrap_or_default()));
    while Instant::now() < deadline
        && let Ok(Some(id)) = timeout_at(deadline, ids.next()).await
    {
        for (near, wanted) in near.iter_mut().zip(&wanted) {
            if near.len() < MAX_NEAR_MATCHES && is_near(&id, wanted) {
                near.insert(id.clone());
            }
        }
        shortest = Some(shortest.unwrap_or(usize::MAX).min(id.as_str().len()));
    }
    // A UUID is a whole id on every server, even in a store whose other ids are longer.
    let shortest = shortest.unwrap_or(abbreviations::MIN_LENGTH);
    let is_too_short = |id: &UploadId| id.as_str().len() < shortest && !is_uuid(id.as_str());
    let similar = |(near, ids): (BTreeSet<_>, &&[UploadId])| Similar {
        ids: Vec::from_iter(near),
        is_too_short: ids.iter().all(is_too_short),
    };
    near.into_iter().zip(texts).map(similar).collect()
}

/// Returns the last part of each id in lower case, unless it is too short to search for.
fn search_terms(ids: &[UploadId]) -> Vec<String> {
    let last_parts = ids.iter().filter_map(|id| id.as_str().rsplit('/').next());
    let terms = last_parts.filter(|text| text.len() >= MIN_SEARCH_LENGTH).map(str::to_lowercase);
    Vec::from_iter(terms.collect::<BTreeSet<_>>())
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

/// Finds the first few uploads whose file name is one of `names`, for at most [`SEARCH_TIME`].
/// Does not search if a name is an id as servers generate them.
pub(crate) async fn with_file_name(view: &View, names: &[impl AsRef<str>]) -> Named {
    let names: Vec<_> = names.iter().map(|name| normalize(name.as_ref())).collect();
    let mut named = Named { ids: Vec::new(), is_whole: true };
    if names.is_empty() || names.iter().any(|name| is_uuid(name)) {
        return named;
    }
    let (mut batches, deadline) = (view.uploads(), Instant::now() + SEARCH_TIME);
    while Instant::now() < deadline
        && let Ok(Ok(batch)) = timeout_at(deadline, batches.try_next()).await
    {
        let Some(batch) = batch else { return named };
        for (id, upload) in batch {
            named.is_whole &= upload.is_ok();
            let name = upload.ok().and_then(|upload| upload.info.ok()?.file_name);
            if name.is_some_and(|name| names.contains(&normalize(&name))) {
                named.ids.push(id);
                named.ids.sort();
                named.ids.truncate(MAX_NEAR_MATCHES);
            }
        }
    }
    Named { is_whole: false, ..named }
}

/// Whether the store has at least one upload. Returns `None` if its uploads cannot be listed.
pub(super) async fn has_uploads(view: &View) -> Option<bool> {
    let mut batches = view.upload_ids("");
    while let Some(ids) = batches.next().await {
        if !ids.ok()?.is_empty() {
            return Some(true);
        }
    }
    Some(false)
}

/// Builds the error for an `id` that names no upload. `near` are the similar ids that exist.
pub(super) fn no_such_upload(view: &View, id: &UploadId, near: &[UploadId]) -> Error {
    let message = format!("there is no upload {id} in {}", view.profile().name);
    let near: Vec<_> = near.iter().map(UploadId::as_str).collect();
    let advice = match near.as_slice() {
        [] => {
            "give the whole id, or the first 8 characters of a random one. tuslock uploads finds it"
                .into()
        }
        _ => format!("did you mean {}?", near.join(" or ")),
    };
    Error::new(ErrorKind::Invalid, message).with_hint(format!("nothing was changed; {advice}"))
}
