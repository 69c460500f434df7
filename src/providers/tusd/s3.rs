//! How tusd describes an upload on S3.

use serde::Deserialize;

use super::info::{TusdInfo, check_fields};
use super::provider;
use crate::lock::{InfoDamage, read_json};
use crate::providers::multipart::{Dialect, ParsedInfo};
use crate::providers::s3::client::UserMetadata;
use crate::store::Server;

/// The character between an upload's name and the id of its multipart upload.
const SEPARATOR: char = '+';

pub(super) static DIALECT: &Dialect = &Dialect {
    server: &Server { signal_cost: None, ..provider::SERVER },
    parse,
    id_separator: Some(SEPARATOR),
    cache_is_empty: None,
};

/// The fields of the info that say where the upload is.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Location {
    #[serde(rename = "ID")]
    id: String,
    storage: Storage,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", tag = "Type")]
enum Storage {
    #[serde(rename = "s3store", rename_all = "PascalCase")]
    S3 { bucket: String, key: String },
}

fn parse(bytes: &[u8], _: &UserMetadata) -> Result<ParsedInfo, InfoDamage> {
    let Location { id, storage: Storage::S3 { bucket, key } } = read_json(bytes)?;
    let (name, multipart_id) = id.rsplit_once(SEPARATOR).ok_or(InfoDamage::Malformed)?;
    Ok(ParsedInfo {
        info: TusdInfo::parse(bytes)?.into_info(),
        name: name.into(),
        key,
        bucket: Some(bucket),
        multipart_id: multipart_id.into(),
        created_at: None,
        objection: check_fields(bytes).err(),
    })
}
