//! tus-java-server's info file, which is JSON or a serialized Java object.

use serde_json::Value;

use super::serialized::{self, JavaInfo};
use crate::lock::strict::{Fields, is_set, understood_if};
use crate::lock::{InfoDamage, ReasonToKeep, UploadInfo, decode_metadata, read_json};

/// The fields that any release of tus-java-server writes to an info file. The list includes the
/// computed fields that appear only in the JSON format.
const KNOWN_FIELDS: [&str; 21] = [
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
/// If one of these fields is set, the upload's data is in another upload or in a cloud store.
const POINTER_FIELDS: [&str; 3] = ["duplicatesUploadId", "storageUploadId", "uploadPartKeys"];

/// Reads tus-java-server's info file, in either of its formats.
pub fn parse(bytes: &[u8]) -> Result<UploadInfo, InfoDamage> {
    // Compare only the first byte. A serialized Java object may be cut off very early, and must
    // then be reported as truncated and not as invalid JSON.
    let stored: JavaInfo = if bytes.starts_with(&serialized::MAGIC[..1]) {
        serialized::read(bytes)?
    } else {
        read_json(bytes)?
    };
    let metadata = decode_metadata(stored.encoded_metadata.as_deref().unwrap_or_default());
    Ok(UploadInfo {
        offset: stored.offset,
        length: stored.length,
        expires_at: stored.expiration_timestamp,
        is_a_duplicate: stored.duplicates_upload_id.is_some(),
        is_concatenation: stored.upload_type.as_deref() == Some("CONCATENATED"),
        ..UploadInfo::with_metadata(metadata).with_owner_key(stored.owner_key)
    })
}

/// Checks that `bytes` is a tus-java-server info file that we fully understand. Also checks that
/// the upload has its own data. Otherwise returns the reason why the `prune` command must not
/// delete the upload.
pub fn check_known(bytes: &[u8]) -> Result<(), ReasonToKeep> {
    let fields = if bytes.starts_with(&serialized::MAGIC) {
        serialized::read_as_json(bytes)
    } else {
        read_json(bytes)
    };
    let fields: Fields = fields.map_err(|_| ReasonToKeep::Damaged)?;
    let is_known = |name: &str| KNOWN_FIELDS.contains(&name) || POINTER_FIELDS.contains(&name);
    let is_unsigned = |name| fields.get(name).is_some_and(Value::is_u64);
    understood_if(fields.keys().all(|name| is_known(name)))?;
    understood_if(is_unsigned("offset"))?;
    understood_if(is_unsigned("length") || !is_set(&fields, "length"))?;
    if POINTER_FIELDS.iter().any(|name| is_set(&fields, name)) {
        return Err(ReasonToKeep::DataElsewhere);
    }
    match fields.get("uploadType").and_then(Value::as_str) {
        Some("REGULAR" | "PARTIAL") => Ok(()),
        Some("CONCATENATED") => Err(ReasonToKeep::Concatenation),
        _ => understood_if(!is_set(&fields, "uploadType")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::{Timestamp, Upload};

    #[test]
    fn a_real_servers_info_is_understood() {
        let info = include_bytes!("../../../tests/data/java-1.0.0-3.0.info");
        assert_eq!(check_known(info), Ok(()));
    }

    #[test]
    fn one_renamed_field_is_not_understood() {
        let mut info = include_bytes!("../../../tests/data/java-1.0.0-3.0.info").to_vec();
        let at = info.windows(8).position(|name| name == b"ownerKey").unwrap();
        info[at] = b'x';
        assert_eq!(check_known(&info), Err(ReasonToKeep::NotUnderstood));
    }

    #[test]
    fn reads_javas_json() {
        let json = br#"{"offset":300,"length":1000,"ownerKey":"tenant-7","expirationTimestamp":5,
            "encodedMetadata":"flag, filename cmVwb3J0LnBkZg,filetype eA==","fileName":"frozen"}"#;
        let upload = Upload::new(parse(json));
        assert_eq!(upload.percent(), Some(30.0));
        let info = upload.info.unwrap();
        assert_eq!(info.file_name.as_deref(), Some("report.pdf"));
        assert_eq!(Vec::from_iter(info.metadata.values()), ["report.pdf", "x", ""]);
        assert_eq!(info.owner_key.as_deref(), Some("tenant-7"));
        assert_eq!(info.expires_at, Some(Timestamp::from_millis(5)));
    }

    #[test]
    fn names_the_damage_to_json() {
        let deep = format!(r#"{{"x":{}"#, "[".repeat(1_000_000));
        for (text, damage) in [
            ("", InfoDamage::Empty),
            (r#"{"offset":3"#, InfoDamage::Truncated),
            (&deep, InfoDamage::Truncated),
            (r#"{"offset":"x"}"#, InfoDamage::Malformed),
            ("\0\0\0\0", InfoDamage::Malformed),
        ] {
            assert_eq!(parse(text.as_bytes()), Err(damage));
        }
    }
}
