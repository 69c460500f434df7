//! Finds the upload whose id starts with a text, as git does for commits.
//!
//! This needs a listing of the store, so we do it only for a text that is not a whole id.

use std::collections::{BTreeSet, HashMap};

use futures::TryStreamExt;

use super::scan::ids_of_locks;
use crate::lock::{MIN_RANDOM_LENGTH, UploadId, is_random, is_uuid, lower_case_hex};
use crate::store::{Batches, ErrorKind, Result, View};

/// The shortest start of an id that we accept in place of the id. `watch` shows this many bytes.
pub(super) const MIN_LENGTH: usize = 8;
/// How many matches we keep for one text. That is enough to show that the text is ambiguous.
const MAX_MATCHES: usize = 5;

/// Returns the start of an id that `text` may be. Returns `None` if the text is too short, or is a
/// whole id as servers generate them.
pub(super) fn start_in(text: &UploadId) -> Option<String> {
    let start = lower_case_hex(text.as_str().trim_end_matches(['…', '.']));
    (start.len() >= MIN_LENGTH && !start.rsplit('/').next().is_some_and(is_uuid)).then_some(start)
}

/// Whether `start` can only be meant as the start of `id`. That needs a cut inside a random name, or
/// inside a long word. Otherwise `start` may be the whole id of an upload that is gone, as
/// `report-1` is beside `report-12` and `report-1-appendix`.
pub(super) fn is_clearly_shortened(start: &str, id: &UploadId) -> bool {
    let Some(rest) = id.as_str().strip_prefix(start) else { return false };
    let name = id.as_str().rsplit('/').next().unwrap_or_default();
    let Some(given) = name.len().checked_sub(rest.len()) else { return false };
    let is_word = |text: &str| text.chars().all(char::is_alphanumeric);
    // On S3, tusd adds a `+` and a second id to its random id.
    let is_generated = name.split('+').next().is_some_and(is_uuid);
    is_generated
        || is_random(name) && given < MIN_RANDOM_LENGTH
        || rest.get(..MIN_LENGTH).is_some_and(is_word)
}

/// Returns the ids that begin with each of the `starts`. We look among the uploads, and then among
/// the locks if some start matches no upload.
pub(super) async fn ids_starting_with(
    view: &View,
    starts: BTreeSet<String>,
) -> Result<HashMap<String, BTreeSet<UploadId>>> {
    let mut matches: HashMap<_, _> =
        starts.into_iter().map(|start| (start, BTreeSet::new())).collect();
    add_matches(&mut matches, |start| view.upload_ids(start)).await?;
    let mut unmatched = matches.extract_if(|_, ids| ids.is_empty()).collect();
    add_matches(&mut unmatched, |_| ids_of_locks(view)).await?;
    matches.extend(unmatched);
    Ok(matches)
}

/// Adds the ids that `list` returns to the start that each one begins with. `list` gets a text with
/// which all the wanted ids begin.
async fn add_matches(
    matches: &mut HashMap<String, BTreeSet<UploadId>>,
    list: impl FnOnce(&str) -> Batches<UploadId>,
) -> Result<()> {
    let lengths: BTreeSet<_> = matches.keys().map(String::len).collect();
    let mut batches = match Vec::from_iter(matches.keys())[..] {
        [] => return Ok(()),
        [only] => list(only),
        _ => list(""),
    };
    loop {
        let ids = match batches.try_next().await {
            Ok(Some(ids)) => ids,
            // A store that shows no uploads has no match among them.
            Err(error) if !matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Denied) => {
                return Err(error);
            }
            _ => return Ok(()),
        };
        for id in ids {
            for start in lengths.iter().filter_map(|&length| id.as_str().get(..length)) {
                let found = matches.get_mut(start).filter(|found| found.len() < MAX_MATCHES);
                found.map(|found| found.insert(id.clone()));
            }
        }
    }
}
