//! tusd's info file, `<id>.info`.

use serde::Deserialize;
use serde_json::Value;

use crate::lock::strict::{Fields, is_set, understood_if};
use crate::lock::{InfoDamage, Metadata, ReasonToKeep, UploadId, UploadInfo, read_json};

/// The fields that tusd writes in an info file.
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

/// The contents of `<id>.info`. We do not read the offset, because tusd never updates it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TusdInfo {
    #[serde(rename = "ID")]
    id: Option<String>,
    size: u64,
    #[serde(default)]
    size_is_deferred: bool,
    meta_data: Option<Metadata>,
    storage: Option<TusdStorage>,
    partial_uploads: Option<Vec<String>>,
}

/// The paths of the upload's data file and info file, as the server sees them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TusdStorage {
    path: Option<String>,
    info_path: Option<String>,
}

impl TusdInfo {
    pub fn parse(bytes: &[u8]) -> Result<Self, InfoDamage> {
        read_json(bytes)
    }

    /// Returns the upload id that the file records. Returns `None` if the id is missing or invalid.
    pub fn id(&self) -> Option<UploadId> {
        UploadId::new(self.id.as_ref()?).ok()
    }

    /// Converts tusd's fields to the form that tuslock uses for every server.
    pub fn into_info(self) -> UploadInfo {
        UploadInfo {
            length: (!self.size_is_deferred).then_some(self.size),
            joined_from: self.partial_uploads.unwrap_or_default(),
            ..UploadInfo::with_metadata(self.meta_data.unwrap_or_default())
        }
    }

    /// The path at which tusd opens the data, as the server sees it.
    pub fn recorded_path(&self) -> Option<&str> {
        self.storage.as_ref()?.path.as_deref()
    }

    /// The path of the upload folder, as seen by the server that created the upload `id`.
    pub fn recorded_folder(&self, id: &str) -> Option<&str> {
        self.storage.as_ref()?.info_path.as_ref()?.strip_suffix(".info")?.strip_suffix(id)
    }

    /// Returns the path of the data, relative to the upload folder. Returns `None` if the data is
    /// outside that folder, for example because a hook (application code that tusd calls) chose
    /// another path. If the info file records no paths, the data has its default path, which is
    /// `id`.
    ///
    /// The recorded paths are valid on the server, whose mounts may differ from ours. So we use
    /// only the part of the data path that follows the recorded upload folder.
    pub fn data_path<'a>(&'a self, id: &'a str) -> Option<&'a str> {
        let recorded = |it: &'a TusdStorage| it.path.as_ref().zip(it.info_path.as_ref());
        match self.storage.as_ref().and_then(recorded) {
            Some((data, _)) => data.strip_prefix(self.recorded_folder(id)?),
            None => Some(id),
        }
    }
}

/// Checks that we understand the info file in `bytes` well enough to delete its upload. If not, the
/// error is the reason to keep the upload.
///
/// The file must have only tusd's fields, and must belong to the upload `id`. The upload must not
/// be a concatenation of other uploads, and its data must be next to the info file.
pub fn check_known(bytes: &[u8], id: &str) -> Result<(), ReasonToKeep> {
    let fields = check_fields(bytes)?;
    understood_if(fields.get("ID").is_some_and(|recorded| recorded == id))?;
    let Some(storage) = fields.get("Storage").filter(|it| !it.is_null()) else { return Ok(()) };
    let text = |key| storage.get(key).and_then(Value::as_str);
    let is_beside = text("Path").is_some_and(|data| is_data_beside(data, text("InfoPath"), id));
    if is_beside && text("Type") == Some("filestore") {
        Ok(())
    } else {
        Err(ReasonToKeep::DataElsewhere)
    }
}

/// Returns the fields of an info file. Fails with the reason to keep its upload if tusd does not
/// write one of them, or if the upload is a concatenation.
pub fn check_fields(bytes: &[u8]) -> Result<Fields, ReasonToKeep> {
    let fields: Fields = read_json(bytes).map_err(|_| ReasonToKeep::Damaged)?;
    understood_if(fields.keys().all(|name| TUSDS_FIELDS.contains(&name.as_str())))?;
    let is_final = fields.get("IsFinal").is_some_and(|value| value != false);
    if is_final || is_set(&fields, "PartialUploads") {
        return Err(ReasonToKeep::Concatenation);
    }
    Ok(fields)
}

/// Whether the paths that tusd has recorded for the upload `id` show that the data file is next to
/// the info file.
pub fn is_data_beside(data: &str, info: Option<&str>, id: &str) -> bool {
    match info {
        Some(info) => info.strip_suffix(".info") == Some(data),
        None => data == id || data.ends_with(&format!("/{id}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tusds_data_is_looked_for_only_below_the_upload_folder() {
        let data_path = |path: &str| {
            let json =
                format!(r#"{{"Size":1,"Storage":{{"Path":"{path}","InfoPath":"/srv/a/7.info"}}}}"#);
            TusdInfo::parse(json.as_bytes()).unwrap().data_path("a/7").map(str::to_owned)
        };
        assert_eq!(data_path("/srv/a/7").as_deref(), Some("a/7"));
        assert_eq!(data_path("/srv/big/7.bin").as_deref(), Some("big/7.bin"));
        assert_eq!(data_path("/etc/passwd"), None);
    }
}
