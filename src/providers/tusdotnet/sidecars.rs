//! Reads the text files next to an upload's data. Each file stores one value, such as the length.

use std::io;

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::lock::{InfoDamage, ReasonToKeep, Timestamp, UploadId, UploadInfo, decode_metadata};
use crate::providers::folder::Record;
use crate::sys::{Folder, found};

pub(super) const LENGTH: &str = ".uploadlength";
const METADATA: &str = ".metadata";
const EXPIRY: &str = ".expiration";
const CONCATENATION: &str = ".uploadconcat";
/// The suffixes of all text files that tusdotnet keeps next to an upload's data.
pub(super) const SUFFIXES: [&str; 6] =
    [LENGTH, METADATA, EXPIRY, CONCATENATION, ".chunkstart", ".chunkcomplete"];

/// A file's text and modification time, or `None` if the file does not exist. Instead of the text,
/// there is an error if the file is too large or is not a regular file.
type Sidecar = Option<(Result<String, InfoDamage>, Timestamp)>;

/// Combines the upload's text files into one record. Returns `None` if none of them exists. The
/// record's `objection` is a reason why `prune` must not delete the upload.
pub(super) fn read(uploads: &Folder, id: &UploadId) -> io::Result<Option<Record>> {
    let read = |suffix| read_one(uploads, &format!("{id}{suffix}"));
    let files = [read(LENGTH)?, read(METADATA)?, read(EXPIRY)?, read(CONCATENATION)?];
    let Some(written_at) = files.iter().flatten().map(|(_, at)| *at).max() else { return Ok(None) };
    let [length, metadata, expiry, concatenation] =
        files.map(|file| file.map(|(text, _)| text).transpose());

    let objection = match concatenation.as_ref().map(Option::as_deref) {
        // Without a length file we cannot tell whether the upload is finished, so we keep the
        // upload. The file is missing if the client has not sent the length yet. But it is also
        // missing if the upload is finished and the application has cleaned up its files.
        Ok(None | Some("partial")) => matches!(length, Ok(None)).then_some(ReasonToKeep::NoLength),
        Ok(Some(text)) if text.starts_with("final") => Some(ReasonToKeep::Concatenation),
        _ => Some(ReasonToKeep::NotUnderstood),
    };
    // A concatenation is recorded as `final;` and then the ids of its parts.
    let parts = concatenation.ok().flatten().unwrap_or_default();
    let parts = parts.strip_prefix("final;").unwrap_or_default().split_whitespace();
    let parse = || {
        Ok(UploadInfo {
            length: length?.as_deref().map(parse_length).transpose()?,
            joined_from: parts.map(Into::into).collect(),
            expires_at: expiry?.as_deref().map(parse_time).transpose()?,
            // The server writes a metadata file for every upload, even if there is no metadata. So
            // a missing file counts as damage.
            ..UploadInfo::with_metadata(decode_metadata(&metadata?.ok_or(InfoDamage::Missing)?))
        })
    };
    Ok(Some(Record { info: parse(), written_at, objection }))
}

/// Reads one text file, and removes any byte order mark and surrounding white space from its text.
fn read_one(uploads: &Folder, name: &str) -> io::Result<Sidecar> {
    let Some((stat, content)) = found(uploads.read(name, UploadInfo::MAX_BYTES))? else {
        return Ok(None);
    };
    let text = content.map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned());
    Ok(Some((text.ok_or(InfoDamage::Oversized), stat.modified)))
}

fn parse_length(text: &str) -> Result<u64, InfoDamage> {
    text.parse().map_err(|_| classify_bad_text(text))
}

fn parse_time(text: &str) -> Result<Timestamp, InfoDamage> {
    let time = OffsetDateTime::parse(text, &Rfc3339).map_err(|_| classify_bad_text(text))?;
    Ok(Timestamp::from_millis(time.unix_timestamp() * 1000 + i64::from(time.millisecond())))
}

/// Classifies a `text` that could not be parsed, as either empty or malformed.
fn classify_bad_text(text: &str) -> InfoDamage {
    if text.is_empty() { InfoDamage::Empty } else { InfoDamage::Malformed }
}
