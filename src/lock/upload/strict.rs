//! Reading an info file before its upload is deleted. Any field that we do not know could mean that
//! the upload is not what it seems, so here each must be known.

use serde_json::{Map, Value};

use crate::lock::ReasonToKeep;

pub(crate) type Fields = Map<String, Value>;

pub(crate) fn is_set(fields: &Fields, name: &str) -> bool {
    fields.get(name).is_some_and(|value| !value.is_null() && *value != Value::Array(Vec::new()))
}

pub(crate) fn understood_if(is_understood: bool) -> Result<(), ReasonToKeep> {
    if is_understood { Ok(()) } else { Err(ReasonToKeep::NotUnderstood) }
}
