//! The JSON in which Node's server describes an upload, on disk and on S3.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::lock::strict::{Fields, understood_if};
use crate::lock::{InfoDamage, ReasonToKeep, UploadInfo, read_json};

/// The fields that the server writes.
const FIELDS: [&str; 6] = ["id", "size", "offset", "metadata", "creation_date", "storage"];

/// An upload's info. We do not read the offset, because the server never updates it.
#[derive(Deserialize)]
#[cfg_attr(not(feature = "s3"), expect(dead_code, reason = "some fields matter only on S3"))]
pub(super) struct NodeInfo {
    pub id: String,
    /// `None` while the client defers the length.
    size: Option<u64>,
    /// A key that the client sent without a value has `null`.
    metadata: Option<BTreeMap<String, Option<String>>>,
    pub creation_date: String,
    pub storage: Option<Storage>,
}

#[derive(Deserialize)]
#[cfg_attr(not(feature = "s3"), expect(dead_code, reason = "this matters only on S3"))]
pub(super) struct Storage {
    #[serde(rename = "type")]
    pub kind: String,
    pub bucket: Option<String>,
}

impl NodeInfo {
    pub fn parse(bytes: &[u8]) -> Result<Self, InfoDamage> {
        read_json(bytes)
    }

    /// Converts the fields to the form that tuslock uses for every server.
    pub fn into_info(self) -> UploadInfo {
        let pairs = self.metadata.into_iter().flatten();
        let metadata = pairs.map(|(key, value)| (key, value.unwrap_or_default())).collect();
        UploadInfo { length: self.size, ..UploadInfo::with_metadata(metadata) }
    }
}

/// Fails with the reason to keep the upload `id`, unless we understand all of its info.
pub(super) fn check_known(bytes: &[u8], id: &str) -> Result<(), ReasonToKeep> {
    let fields: Fields = read_json(bytes).map_err(|_| ReasonToKeep::Damaged)?;
    understood_if(fields.keys().all(|name| FIELDS.contains(&name.as_str())))?;
    understood_if(fields.get("id").is_some_and(|recorded| recorded == id))
}
