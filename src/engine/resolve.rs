//! Which upload an operator means. Each reading of the text is tried against the store.

use std::collections::HashSet;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::lock::{Artifact, Kind, Readings, UploadId};
use crate::store::{Error, ErrorKind, Result, View};

const MAX_READINGS: usize = 1000;

/// What a text has come to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Resolved {
    /// The reading that exists, or else the likeliest.
    pub id: UploadId,
    pub is_found: bool,
    /// All the readings, if each was seen to be missing.
    pub missing: Option<Vec<UploadId>>,
}

impl From<&UploadId> for Resolved {
    /// Takes `id` as it is, without asking a store.
    fn from(id: &UploadId) -> Self {
        Self { id: id.clone(), is_found: true, missing: None }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Found,
    Missing,
    /// We may not look, or the store does not show its uploads.
    Unknown,
}

/// The uploads that `texts` name, each once. One bad text fails them all, before any is acted on.
pub async fn resolve_all(view: &View, texts: &[String]) -> Result<Vec<Resolved>> {
    let lookups: Vec<_> = texts.iter().map(|text| resolve_one(view, text)).collect();
    let at_once = view.profile().concurrency.max(1);
    let mut resolved: Vec<_> = stream::iter(lookups).buffered(at_once).try_collect().await?;
    let mut seen = HashSet::new();
    resolved.retain(|it| seen.insert(it.id.clone()));
    Ok(resolved)
}

pub(crate) fn ids_of(resolved: &[Resolved]) -> Vec<UploadId> {
    resolved.iter().map(|it| it.id.clone()).collect()
}

/// The upload that an operator means by `text`: an id, or a URL, path or log line that holds one.
/// That is the one reading for which the store has an upload or an artifact, or else the likeliest.
/// It fails if there are several, unless the text is exactly one of them.
pub async fn resolve_one(view: &View, text: &str) -> Result<Resolved> {
    let profile = view.profile();
    // In a path into the store itself, the id can start only where that ends.
    let below_the_root = text.trim().strip_prefix(&profile.root).filter(|_| profile.host.is_some());
    let readings = Readings::of(below_the_root.unwrap_or(text), profile.server.spelling);
    if readings.within.len() > MAX_READINGS {
        return Err(bad_text(text, format!("it can be read in over {MAX_READINGS} ways")));
    }
    let mut presences = Vec::new();
    for id in &readings.exact {
        match presence(view, id).await? {
            Presence::Found => return Ok(Resolved::from(id)),
            other => presences.push(other),
        }
    }
    let within = try_join_all(readings.within.iter().map(|id| presence(view, id))).await?;
    let found = readings.within.iter().zip(&within).filter(|(_, it)| **it == Presence::Found);
    let found: Vec<_> = found.map(|(id, _)| id).collect();
    presences.extend(within);

    match found[..] {
        [id] => Ok(Resolved::from(id)),
        [] => {
            let is_missing = !presences.contains(&Presence::Unknown);
            let missing = is_missing.then(|| readings.all().cloned().collect());
            let id = readings.likeliest.map_err(|cause| bad_text(text, cause))?;
            Ok(Resolved { id, is_found: false, missing })
        }
        _ => Err(ambiguous(text, &found)),
    }
}

/// Like [`resolve_one`], for an exact id.
pub(super) async fn look_up(view: &View, id: &UploadId) -> Result<Resolved> {
    let presence = presence(view, id).await?;
    let missing = (presence == Presence::Missing).then(|| vec![id.clone()]);
    Ok(Resolved { id: id.clone(), is_found: presence == Presence::Found, missing })
}

async fn presence(view: &View, id: &UploadId) -> Result<Presence> {
    let of_the_upload = match view.upload(id).await {
        Ok(Some(_)) => return Ok(Presence::Found),
        Ok(None) => Presence::Missing,
        Err(error) => presence_after(error)?,
    };
    let artifacts = match view.inspect(id).await {
        Ok(artifacts) => artifacts,
        Err(error) => return presence_after(error),
    };
    let (unread, read): (Vec<_>, Vec<_>) =
        artifacts.iter().partition(|artifact| artifact.read_failure().is_some());
    let is_a_sign = |artifact: &Artifact| artifact.kind != Kind::Foreign || artifact.is_obstacle();
    if read.into_iter().any(is_a_sign) {
        return Ok(Presence::Found);
    }
    Ok(if unread.is_empty() { of_the_upload } else { Presence::Unknown })
}

/// Only a store that is down or missing ends the search.
fn presence_after(error: Error) -> Result<Presence> {
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::NotAStore => Err(error),
        ErrorKind::Invalid => Ok(Presence::Missing),
        _ => Ok(Presence::Unknown),
    }
}

/// The start of a text, without a URL's query, which can hold a token.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take_while(|&c| c != '?').take(60).collect()
}

fn bad_text(text: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("bad upload id \"{}\": {cause}", excerpt(text)))
        .with_hint("give the id, the upload's URL, or a name from tuslock ls")
}

fn ambiguous(text: &str, found: &[&UploadId]) -> Error {
    let ids: Vec<_> = found.iter().map(|id| format!("\"{id}\"")).collect();
    let message = format!("\"{}\" may mean the upload {}", excerpt(text), ids.join(" or "));
    Error::new(ErrorKind::Invalid, message)
        .with_hint("nothing was changed; give the one that you mean, exactly as it stands here")
}
