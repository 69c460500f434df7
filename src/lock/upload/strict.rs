//! Helpers for the strict check of an info file (a server's record of an upload) before the upload
//! is deleted.
//!
//! We delete an upload only if we know every field in that file, because an unknown field could
//! mean that the upload is not really abandoned.

use serde_json::{Map, Value};

use crate::lock::ReasonToKeep;

/// The fields of a JSON object in an info file.
pub(crate) type Fields = Map<String, Value>;

/// Whether the field exists and is neither `null` nor an empty array.
pub(crate) fn is_set(fields: &Fields, name: &str) -> bool {
    fields.get(name).is_some_and(|value| !value.is_null() && *value != Value::Array(Vec::new()))
}

/// Fails with [`ReasonToKeep::NotUnderstood`] unless `is_understood` is true.
pub(crate) fn understood_if(is_understood: bool) -> Result<(), ReasonToKeep> {
    if is_understood { Ok(()) } else { Err(ReasonToKeep::NotUnderstood) }
}
