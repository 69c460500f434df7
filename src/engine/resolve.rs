//! Finds the upload that an operator's text refers to. The text can be an id, a URL or a log line.
//!
//! A text can often be read as several different ids. Each of these candidate ids (a "reading") is
//! looked up in the store. An id exists if the store has an upload or an artifact with that id. An
//! artifact is a lock, a request to release a lock, or a similar entry.

use std::collections::HashSet;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::abbreviations;
use crate::lock::secrets::hide_in_url;
use crate::lock::{Artifact, Kind, Readings, UploadId};
use crate::store::{Error, ErrorKind, Result, View};

/// A text that contains more candidate ids than this is rejected.
const MAX_READINGS: usize = 1000;

/// The upload that an operator's text refers to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Resolved {
    /// The candidate id that exists in the store. If none exists, the most likely candidate.
    pub id: UploadId,
    /// Whether the store has an upload or an artifact with this id.
    pub is_found: bool,
    /// All the candidate ids, if we know that none of them exists. Otherwise `None`.
    pub missing: Option<Vec<UploadId>>,
    /// The start of the id, if that is all that the operator gave.
    pub abbreviation: Option<String>,
    /// Whether the id comes from a URL. A URL always has the whole id.
    is_from_a_url: bool,
}

impl From<&UploadId> for Resolved {
    /// Uses `id` as it is, without looking it up in a store. We assume that the id exists, so
    /// `is_found` is true.
    fn from(id: &UploadId) -> Self {
        Self {
            id: id.clone(),
            is_found: true,
            missing: None,
            abbreviation: None,
            is_from_a_url: false,
        }
    }
}

/// Whether the store has an upload or an artifact with some id.
#[derive(Clone, PartialEq, Eq)]
enum Presence {
    /// The store has it. The value is the id as the server writes it, which can be longer.
    Found(UploadId),
    Missing,
    /// We cannot tell, because reading failed (for example, for lack of permission), or the store
    /// does not show uploads.
    Unknown,
}

/// Finds the upload that each of `texts` refers to, and drops duplicates. If one text is invalid,
/// the whole call fails, so that the caller acts on none of the uploads.
pub async fn resolve_all(view: &View, texts: &[String]) -> Result<Vec<Resolved>> {
    let lookups: Vec<_> = texts.iter().map(|text| resolve_exactly(view, text)).collect();
    let concurrency = view.profile().concurrency.max(1);
    let mut resolved: Vec<_> = stream::iter(lookups).buffered(concurrency).try_collect().await?;
    expand_abbreviations(view, &mut resolved).await?;
    let mut seen = HashSet::new();
    resolved.retain(|it| seen.insert(it.id.clone()));
    Ok(resolved)
}

/// Finds the upload that `text` refers to. The text is an id, the first 8 or more characters of an
/// id, or a URL, path or log line that contains an id. Fails if the text fits several uploads.
pub async fn resolve_one(view: &View, text: &str) -> Result<Resolved> {
    let mut resolved = [resolve_exactly(view, text).await?];
    expand_abbreviations(view, &mut resolved).await?;
    let [resolved] = resolved;
    Ok(resolved)
}

/// Replaces each id that names nothing with the only id that begins with it, if there is one. Fails
/// if several ids begin with it.
async fn expand_abbreviations(view: &View, resolved: &mut [Resolved]) -> Result<()> {
    let start_of = |it: &Resolved| {
        abbreviations::start_in(&it.id).filter(|_| it.missing.is_some() && !it.is_from_a_url)
    };
    let starts = resolved.iter().filter_map(start_of).collect();
    let matches = abbreviations::ids_starting_with(view, starts).await?;
    for upload in resolved {
        let Some((start, ids)) = start_of(upload).and_then(|it| matches.get_key_value(&it)) else {
            continue;
        };
        match Vec::from_iter(ids)[..] {
            [] => {}
            [id] if !abbreviations::is_clearly_shortened(start, id) => {}
            [id] => *upload = Resolved { abbreviation: Some(start.clone()), ..Resolved::from(id) },
            ref several => return Err(ambiguous(start, several)),
        }
    }
    Ok(())
}

/// Returns the id of each resolved upload, in the same order.
pub(crate) fn ids_of(resolved: &[Resolved]) -> Vec<UploadId> {
    resolved.iter().map(|it| it.id.clone()).collect()
}

/// Like [`resolve_one`], but accepts only whole ids.
///
/// Returns the candidate id for which the store has an upload or an artifact. If no candidate
/// exists, returns the most likely one. Fails if several exist, unless the whole text is exactly
/// one of them.
async fn resolve_exactly(view: &View, text: &str) -> Result<Resolved> {
    let profile = view.profile();
    // If the text is a path inside the store, the id can only start after the store's root.
    let below_the_root = text.trim().strip_prefix(&profile.root).filter(|_| profile.host.is_some());
    let readings = Readings::of(below_the_root.unwrap_or(text), profile.server.spelling);
    if readings.within.len() > MAX_READINGS {
        return Err(bad_text(text, format!("it contains more than {MAX_READINGS} possible ids")));
    }
    let mut presences = Vec::new();
    // First try the whole text as an id.
    for id in &readings.exact {
        match presence(view, id).await? {
            Presence::Found(id) => return Ok(Resolved::from(&id)),
            other => presences.push(other),
        }
    }
    // Then try every id that appears somewhere inside the text.
    let within = try_join_all(readings.within.iter().map(|id| presence(view, id))).await?;
    presences.extend(within);
    let mut found = Vec::new();
    for presence in &presences {
        match presence {
            Presence::Found(id) if !found.contains(&id) => found.push(id),
            _ => {}
        }
    }

    match found[..] {
        [id] => Ok(Resolved::from(id)),
        [] => {
            let is_missing = !presences.contains(&Presence::Unknown);
            let missing = is_missing.then(|| readings.all().cloned().collect());
            let id = readings.likeliest.map_err(|cause| bad_text(text, cause))?;
            Ok(Resolved {
                id,
                is_found: false,
                missing,
                abbreviation: None,
                is_from_a_url: text.contains("://"),
            })
        }
        _ => Err(ambiguous(text, &found)),
    }
}

/// Looks up exactly this `id` in the store. Unlike [`resolve_one`], tries no other candidate ids.
pub(super) async fn look_up(view: &View, id: &UploadId) -> Result<Resolved> {
    let presence = presence(view, id).await?;
    let missing = (presence == Presence::Missing).then(|| vec![id.clone()]);
    Ok(Resolved {
        id: id.clone(),
        is_found: matches!(presence, Presence::Found(_)),
        missing,
        abbreviation: None,
        is_from_a_url: false,
    })
}

/// Looks up whether the store has an upload or an artifact with this id. A foreign entry is one
/// that no server wrote. It counts only if it has the name of the upload's lock.
async fn presence(view: &View, id: &UploadId) -> Result<Presence> {
    let upload_presence = match view.upload(id).await {
        Ok(Some(upload)) => return Ok(Presence::Found(upload.whole_id.unwrap_or(id.clone()))),
        Ok(None) => Presence::Missing,
        Err(error) => presence_from_error(error)?,
    };
    let artifacts = match view.inspect(id).await {
        Ok(artifacts) => artifacts,
        Err(error) => return presence_from_error(error),
    };
    let (unread, read): (Vec<_>, Vec<_>) =
        artifacts.iter().partition(|artifact| artifact.read_failure().is_some());
    let shows_it_exists =
        |artifact: &Artifact| artifact.kind != Kind::Foreign || artifact.is_obstacle();
    if read.into_iter().any(shows_it_exists) {
        return Ok(Presence::Found(id.clone()));
    }
    Ok(if unread.is_empty() { upload_presence } else { Presence::Unknown })
}

/// Decides what a failed look-up tells us about the id. An id that the store rejects as invalid is
/// `Missing`. If the store is down or does not exist, returns the error. After any other error, the
/// answer is `Unknown`.
fn presence_from_error(error: Error) -> Result<Presence> {
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::NotAStore => Err(error),
        ErrorKind::Invalid => Ok(Presence::Missing),
        _ => Ok(Presence::Unknown),
    }
}

/// Returns the start of `text`, for use in messages. A URL's password is hidden, and its parameters
/// are cut off, because they can contain a token.
pub(crate) fn excerpt(text: &str) -> String {
    hide_in_url(text).chars().take_while(|&c| !"?#;".contains(c)).take(60).collect()
}

/// Builds the error for a `text` that contains no usable upload id, or too many.
fn bad_text(text: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("bad upload id \"{}\": {cause}", excerpt(text)))
        .with_hint("give the id, the upload's URL, or a name from tuslock ls")
}

/// Builds the error for a `text` that matches several uploads, which are listed in `found`.
fn ambiguous(text: &str, found: &[&UploadId]) -> Error {
    let ids: Vec<_> = found.iter().map(|id| format!("\"{id}\"")).collect();
    let message = format!("\"{}\" may mean the upload {}", excerpt(text), ids.join(" or "));
    Error::new(ErrorKind::Invalid, message)
        .with_hint("nothing was changed; give the id that you mean, exactly as it is shown here")
}
