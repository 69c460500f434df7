//! What is said of an upload that is not there, or cannot be seen.

use super::{Suggestions, count, shell_command};
use crate::engine::Resolved;
use crate::error::Hint;
use crate::lock::{BlindSpot, UploadId, Workaround};

/// So many ids are named in a warning.
const NAMED: usize = 5;

/// For a command that goes on with ids that name nothing.
pub fn warning(resolved: &[Resolved], address: &str) -> String {
    let missing: Vec<_> = resolved.iter().filter(|it| it.missing.is_some()).collect();
    let named: Vec<_> = missing.iter().take(NAMED).map(|it| it.id.as_str()).collect();
    let mut ids = named.join(", ");
    if missing.len() > NAMED {
        ids += &format!(", or {}", count(missing.len() - NAMED, "other"));
    }
    format!("there is no such upload in {address}: {ids}. show ID lists near matches")
}

/// `pasted` is what the operator gave for the upload, and `name` the command to run again.
pub fn workaround(
    blind_spot: &BlindSpot,
    suggestions: &Suggestions,
    name: &str,
    pasted: &str,
) -> Option<Hint> {
    match &blind_spot.workaround {
        Workaround::None => None,
        Workaround::SendHead(id) => Some(Hint::command(
            "a HEAD request frees an upload, if it is sent to the replica that holds it. With that replica's address",
            &head_request(id.as_ref(), pasted),
        )),
        Workaround::OpenAs(address) => {
            let there = suggestions.for_store(address);
            let subject = Some(without_query(pasted)).filter(|it| !it.is_empty());
            Some(Hint::command(
                "name the store as its server's",
                &there.command(name, subject, &[]),
            ))
        }
    }
}

fn head_request(id: Option<&UploadId>, pasted: &str) -> String {
    let id = id.map_or("ID", UploadId::as_str);
    let url_in = |word: &str| {
        let url = &word[word.find("http")?..];
        let (base, _) = url.split_once(id).filter(|(base, _)| base.contains("://"))?;
        Some(format!("{base}{id}"))
    };
    let url = pasted.split_whitespace().find_map(url_in);
    let url = url.unwrap_or_else(|| format!("http://REPLICA:8080/files/{id}"));
    shell_command(["curl", "--head", "--header", "Tus-Resumable: 1.0.0", &url])
}

/// A URL's query can hold a token.
fn without_query(pasted: &str) -> &str {
    pasted.split('?').next().unwrap_or_default().trim()
}
