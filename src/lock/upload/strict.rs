//! Reading an info file before its upload is deleted. Any field that we do not know could mean that
//! the upload is not what it seems, so here each must be known.

use serde_json::{Map, Value};

use super::{java, read_json};
use crate::lock::ReasonToKeep;

type Fields = Map<String, Value>;

/// Those of every release, and those that the JSON format derives from them.
const JAVAS_FIELDS: [&str; 21] = [
    "checksum",
    "checksumAlgorithm",
    "concatenationPartIds",
    "concatenationParts",
    "creationTimestamp",
    "creatorIpAddresses",
    "encodedMetadata",
    "expirationTimestamp",
    "expired",
    "fileMimeType",
    "fileName",
    "id",
    "length",
    "metadata",
    "offset",
    "ownerKey",
    "representationDigest",
    "requestedRepresentationDigests",
    "uploadConcatHeaderValue",
    "uploadInProgress",
    "uploadType",
];
/// If one of these is set, the bytes are another upload's or a cloud store's.
const JAVAS_POINTERS: [&str; 3] = ["duplicatesUploadId", "storageUploadId", "uploadPartKeys"];
const TUSDS_FIELDS: [&str; 9] = [
    "ID",
    "IsFinal",
    "IsPartial",
    "MetaData",
    "Offset",
    "PartialUploads",
    "Size",
    "SizeIsDeferred",
    "Storage",
];

fn is_set(fields: &Fields, name: &str) -> bool {
    fields.get(name).is_some_and(|value| !value.is_null() && *value != Value::Array(Vec::new()))
}

fn understood_if(is_understood: bool) -> Result<(), ReasonToKeep> {
    if is_understood { Ok(()) } else { Err(ReasonToKeep::NotUnderstood) }
}

/// Passes only tus-java-server's info of an upload whose bytes are its own.
pub(crate) fn check_javas_info(bytes: &[u8]) -> Result<(), ReasonToKeep> {
    let fields =
        if bytes.starts_with(&java::MAGIC) { java::read_as_json(bytes) } else { read_json(bytes) };
    let fields: Fields = fields.map_err(|_| ReasonToKeep::Damaged)?;
    let is_known = |name: &str| JAVAS_FIELDS.contains(&name) || JAVAS_POINTERS.contains(&name);
    let is_a_count = |name| fields.get(name).is_some_and(Value::is_u64);
    understood_if(fields.keys().all(|name| is_known(name)))?;
    understood_if(is_a_count("offset"))?;
    understood_if(is_a_count("length") || !is_set(&fields, "length"))?;
    if JAVAS_POINTERS.iter().any(|name| is_set(&fields, name)) {
        return Err(ReasonToKeep::DataElsewhere);
    }
    match fields.get("uploadType").and_then(Value::as_str) {
        Some("REGULAR" | "PARTIAL") => Ok(()),
        Some("CONCATENATED") => Err(ReasonToKeep::Concatenation),
        _ => understood_if(!is_set(&fields, "uploadType")),
    }
}

/// Passes only tusd's info of the upload `id`, with its data beside it.
pub(crate) fn check_tusds_info(bytes: &[u8], id: &str) -> Result<(), ReasonToKeep> {
    let fields: Fields = read_json(bytes).map_err(|_| ReasonToKeep::Damaged)?;
    understood_if(fields.keys().all(|name| TUSDS_FIELDS.contains(&name.as_str())))?;
    understood_if(fields.get("ID").is_some_and(|recorded| recorded == id))?;
    let is_final = fields.get("IsFinal").is_some_and(|value| value != false);
    if is_final || is_set(&fields, "PartialUploads") {
        return Err(ReasonToKeep::Concatenation);
    }
    let Some(storage) = fields.get("Storage").filter(|it| !it.is_null()) else { return Ok(()) };
    let text = |key| storage.get(key).and_then(Value::as_str);
    let is_beside = text("Path").is_some_and(|data| is_data_beside(data, text("InfoPath"), id));
    if is_beside && text("Type") == Some("filestore") {
        Ok(())
    } else {
        Err(ReasonToKeep::DataElsewhere)
    }
}

/// Whether the paths that tusd has recorded for the upload `id` put its data beside its info.
pub(crate) fn is_data_beside(data: &str, info: Option<&str>, id: &str) -> bool {
    match info {
        Some(info) => info.strip_suffix(".info") == Some(data),
        None => data == id || data.ends_with(&format!("/{id}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_servers_info_is_understood() {
        let info = include_bytes!("../../../tests/data/java-1.0.0-3.0.info");
        assert_eq!(check_javas_info(info), Ok(()));
    }

    #[test]
    fn one_renamed_field_is_not_understood() {
        let mut info = include_bytes!("../../../tests/data/java-1.0.0-3.0.info").to_vec();
        let at = info.windows(8).position(|name| name == b"ownerKey").unwrap();
        info[at] = b'x';
        assert_eq!(check_javas_info(&info), Err(ReasonToKeep::NotUnderstood));
    }
}
