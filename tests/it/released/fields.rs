//! The names and types of the fields in JSON, without their values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    /// Only ever null, so any type may take its place.
    Unknown,
    Boolean,
    Integer,
    Float,
    /// A string in RFC 3339, in UTC.
    Time,
    String,
    Array,
    Object,
    /// Not the same in every record.
    Mixed,
}

impl Type {
    fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Unknown,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_f64() => Self::Float,
            Value::Number(_) => Self::Integer,
            Value::String(text) if humantime::parse_rfc3339(text).is_ok() => Self::Time,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }

    fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, known) | (known, Self::Unknown) => known,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }
}

/// The type at each path, such as `artifact.owners[].since`.
#[derive(Default, Deserialize, Serialize)]
pub struct Fields(BTreeMap<String, Type>);

impl Fields {
    /// The fields of one record a line. Each path starts with the value of the record's `tag`.
    pub fn of_lines(lines: &str, tag: &str) -> Self {
        let mut fields = Self::default();
        for line in lines.lines() {
            let record: Value = serde_json::from_str(line).unwrap();
            let root = record[tag].as_str().unwrap_or("untagged");
            fields.add(root, &record);
        }
        fields
    }

    pub fn of_value(root: &str, value: &Value) -> Self {
        let mut fields = Self::default();
        fields.add(root, value);
        fields
    }

    fn add(&mut self, path: &str, value: &Value) {
        let known = self.0.entry(path.to_owned()).or_insert(Type::Unknown);
        *known = known.merge(Type::of(value));
        match value {
            Value::Array(items) => {
                for item in items {
                    self.add(&format!("{path}[]"), item);
                }
            }
            Value::Object(members) => {
                for (name, member) in members {
                    self.add(&format!("{path}.{name}"), member);
                }
            }
            _ => {}
        }
    }

    /// Describes each of the `released` fields that is gone or has another type.
    pub fn breaks_since(&self, released: &Self) -> Vec<String> {
        assert!(!released.0.is_empty(), "no fields were recorded");
        let mut breaks = Vec::new();
        for (path, &old) in &released.0 {
            match self.0.get(path) {
                None => breaks.push(format!("{path} is gone")),
                Some(&new) if new == old || old == Type::Unknown => {}
                Some(new) => breaks.push(format!("{path} was {old:?}, and is {new:?}")),
            }
        }
        breaks
    }
}

#[test]
fn only_a_lost_field_or_a_changed_type_is_a_break() {
    let old = r#"{"type": "a", "kept": 1, "null": null, "lost": 1, "list": [{"item": 1}]}"#;
    let new = r#"{"type": "a", "kept": 2, "null": true, "added": 1, "list": [{"item": "1"}]}"#;
    let breaks = Fields::of_lines(new, "type").breaks_since(&Fields::of_lines(old, "type"));
    assert_eq!(breaks, ["a.list[].item was Integer, and is String", "a.lost is gone"]);
}
