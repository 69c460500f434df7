//! Reading a whole store, or one upload. Nothing here can write.

use std::collections::HashSet;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::Finding;
use crate::lock::{Artifact, Policy, UploadId};
use crate::store::{Depth, Error, ErrorKind, LockView, Result};

/// Every artifact of a store with its verdict, in batches. After an error the scan is incomplete.
pub fn scan(
    view: &dyn LockView,
    policy: Policy,
) -> impl Stream<Item = Result<Vec<Finding>>> + Send + Unpin + use<> {
    view.scan(Depth::Full).map_ok(move |artifacts| judge_all(artifacts, &policy))
}

/// The whole store's artifacts, or by point look-ups those of `ids`.
pub(super) fn artifacts<'a>(
    view: &'a dyn LockView,
    ids: Option<&'a [UploadId]>,
    depth: Depth,
) -> BoxStream<'a, Result<Vec<Artifact>>> {
    match ids {
        None => view.scan(depth),
        Some(ids) => stream::iter(ids).then(|id| view.inspect(id)).boxed(),
    }
}

/// One upload's artifacts with their verdicts.
pub async fn inspect(view: &dyn LockView, id: &UploadId, policy: &Policy) -> Result<Vec<Finding>> {
    Ok(judge_all(view.inspect(id).await?, policy))
}

pub(super) fn judge_all(artifacts: Vec<Artifact>, policy: &Policy) -> Vec<Finding> {
    artifacts.into_iter().map(|artifact| Finding::new(artifact, policy)).collect()
}

/// Whether somebody holds the upload's lock, or `None` if that cannot be told from here.
pub async fn is_locked(view: &dyn LockView, id: &UploadId) -> Result<Option<bool>> {
    let findings = inspect(view, id, &view.profile().timing.policy()).await?;
    if findings.iter().any(|finding| finding.verdict.blocks) {
        return Ok(Some(true));
    }
    let is_in_doubt = findings.iter().any(Finding::may_be_held);
    Ok(if is_in_doubt { None } else { Some(false) })
}

/// The upload that an operator means by `text`: of its [readings](UploadId::readings), the first
/// that the store has an artifact or an upload for, or else the likeliest.
pub async fn resolve(view: &dyn LockView, text: &str) -> Result<UploadId> {
    let mut readings = UploadId::read(text, view.profile().spelling()).map_err(|cause| {
        // A URL's query can hold a token.
        let shown: String = text.chars().take_while(|&c| c != '?').take(60).collect();
        Error::new(ErrorKind::Invalid, format!("bad upload id \"{shown}\": {cause}"))
            .with_hint("give the id, the upload's URL, or a name from tuslock ls")
    })?;
    if readings.len() > 1 {
        for id in &readings {
            match view.inspect(id).await {
                Ok(artifacts) if !artifacts.is_empty() => return Ok(id.clone()),
                Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
                _ => {}
            }
            if matches!(view.upload(id).await, Ok(Some(_))) {
                return Ok(id.clone());
            }
        }
    }
    Ok(readings.swap_remove(0))
}

/// The uploads that `texts` name, each once. One bad id fails them all, before any is acted on.
pub(crate) async fn resolve_all(view: &dyn LockView, texts: &[String]) -> Result<Vec<UploadId>> {
    let mut ids = Vec::new();
    let mut seen = HashSet::new();
    for text in texts {
        let id = resolve(view, text).await?;
        if seen.insert(id.clone()) {
            ids.push(id);
        }
    }
    Ok(ids)
}
