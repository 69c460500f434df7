//! How Node's server describes an upload on S3. An upload's id is its whole key.

use super::info::{NodeInfo, check_known};
use super::provider::{SERVER, UNCACHED};
use crate::lock::InfoDamage;
use crate::providers::multipart::{Dialect, ParsedInfo};
use crate::providers::s3::client::UserMetadata;

pub(super) static DIALECT: &Dialect =
    &Dialect { server: &SERVER, parse, id_separator: None, cache_is_empty: Some(&UNCACHED) };

fn parse(bytes: &[u8], metadata: &UserMetadata) -> Result<ParsedInfo, InfoDamage> {
    let mut stored = NodeInfo::parse(bytes)?;
    let storage = stored.storage.take();
    if storage.as_ref().is_some_and(|storage| storage.kind != "s3") {
        return Err(InfoDamage::Malformed);
    }
    Ok(ParsedInfo {
        name: stored.id.clone(),
        key: stored.id.clone(),
        bucket: storage.and_then(|storage| storage.bucket),
        multipart_id: metadata.get("upload-id").cloned().unwrap_or_default(),
        created_at: humantime::parse_rfc3339(&stored.creation_date).ok().map(Into::into),
        objection: check_known(bytes, &stored.id).err(),
        info: stored.into_info(),
    })
}
