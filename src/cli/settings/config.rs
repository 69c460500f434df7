//! The config file, which names stores and gives their settings.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::num::NonZeroU8;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::flags::Values;
use crate::cli::args;
use crate::cli::failure::Failure;
use crate::store::{Registry, Setting, SettingKind};
use crate::tus::Endpoint;

const FORMAT_VERSION: u32 = 1;
const MAX_BYTES: usize = 1 << 20;
const SYSTEM_WIDE: &str = "/etc/tuslock/config.toml";
/// The keys that every store has. The providers (the code for each kind of store) define the other
/// keys.
const OWN_KEYS: [&str; 6] =
    ["address", "servers", "lock_age", "stop_age", "timeout", "concurrency"];

/// The contents of the config file.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Config {
    version: Option<u32>,
    /// The store to use if neither `--store` nor `TUSLOCK_STORE` names one.
    pub default: Option<String>,
    #[serde(default)]
    pub stores: BTreeMap<String, StoreConfig>,
    #[serde(skip)]
    pub path: PathBuf,
}

/// The settings of one store: a `[stores.NAME]` table in the config file.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
pub struct StoreConfig {
    /// The address is required, but we check for it only after checking the other keys. If it is
    /// missing, the likely cause is a misspelt key, so we report the unknown key first.
    #[serde(alias = "url")]
    pub address: Option<String>,
    /// The running servers that use the store.
    #[serde(default, deserialize_with = "endpoints")]
    pub servers: Vec<Endpoint>,
    #[serde(default, deserialize_with = "duration")]
    pub lock_age: Option<Duration>,
    #[serde(default, deserialize_with = "duration")]
    pub stop_age: Option<Duration>,
    #[serde(default, deserialize_with = "timeout")]
    pub timeout: Option<Duration>,
    pub concurrency: Option<NonZeroU8>,
    /// All other keys, as written in the file. `check_settings` validates them and moves them to
    /// `settings`.
    #[serde(flatten)]
    unchecked: toml::Table,
    #[serde(skip)]
    pub settings: Values,
}

/// Deserializes a duration with `parse`. The command-line flags use the same parser. A value of the
/// wrong type also goes through `parse`, so that the error explains how to write a duration.
fn duration_with<'de, D: Deserializer<'de>>(
    from: D,
    parse: fn(&str) -> Result<Duration, String>,
) -> Result<Option<Duration>, D::Error> {
    let text = match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        toml::Value::Integer(number) => number.to_string(),
        _ => String::new(),
    };
    parse(&text).map(Some).map_err(D::Error::custom)
}

/// Deserializes a duration such as `"90s"`.
fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    duration_with(from, args::duration)
}

/// Deserializes a duration that must be at least one millisecond.
fn timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    duration_with(from, args::positive_duration)
}

/// Deserializes one URL, or a list of them.
fn endpoints<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Endpoint>, D::Error> {
    let values = match toml::Value::deserialize(from)? {
        toml::Value::Array(values) => values,
        value => vec![value],
    };
    let parse = |url: &toml::Value| url.as_str().unwrap_or("").parse().map_err(D::Error::custom);
    values.iter().map(parse).collect()
}

impl Config {
    /// Reads the file `named`, which must exist. If `named` is `None`, reads the first file that
    /// exists in the default locations, or returns an empty config.
    pub fn load(named: Option<&Path>, registry: &Registry) -> Result<Self, Failure> {
        for path in named.map_or_else(default_paths, |path| vec![path.to_owned()]) {
            let config = match read(&path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound && named.is_none() => continue,
                Err(cause) => Err(cause.to_string()),
                Ok(bytes) => Self::parse(&bytes, registry),
            };
            return match config {
                Ok(config) => Ok(Self { path, ..config }),
                Err(why) => Err(Failure::usage(
                    format!("config file {}: {why}", path.display()),
                    "fix the file, or choose another with --config; docs/configuration.md lists every key",
                )),
            };
        }
        Ok(Self::default())
    }

    /// Parses the config file. An error gives a line number or a key, but never quotes the line,
    /// because the line could contain a secret that was put there by mistake.
    fn parse(bytes: &[u8], registry: &Registry) -> Result<Self, String> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            format!("line {line}: {}", error.message())
        })?;
        if let Some(version) = table.get("version")
            && version.as_integer() != Some(FORMAT_VERSION.into())
        {
            return Err(format!(
                "it has version {version}, and this tuslock reads version {FORMAT_VERSION}"
            ));
        }
        // The whole file is at nesting level 0.
        let mut config = Self::deserialize(normalize(table.into(), 0)).map_err(on_one_line)?;
        for (name, store) in &mut config.stores {
            store.check_settings(name, &registry.settings())?;
        }
        Ok(config)
    }
}

impl StoreConfig {
    /// Validates the keys in `self.unchecked` against `known`, the settings of all providers, and
    /// moves them to `self.settings`. Also fails if the store has no address. `name` is the name of
    /// the store, for error messages.
    fn check_settings(&mut self, name: &str, known: &[&Setting]) -> Result<(), String> {
        let table = std::mem::take(&mut self.unchecked);
        for (key, value) in &table {
            let matches_key = |it: &&&Setting| it.key == key || it.alias == Some(key);
            let Some(setting) = known.iter().find(matches_key) else {
                let keys = one_of(OWN_KEYS.into_iter().chain(known.iter().map(|it| it.key)));
                return Err(format!("unknown field `{key}`, expected {keys} in `stores.{name}`"));
            };
            // Reject a setting that is given under both its alias and its main key.
            if key != setting.key && table.contains_key(setting.key) {
                return Err(format!("duplicate field `{}` in `stores.{name}`", setting.key));
            }
            let text = as_text(setting, value.clone());
            if let Some(text) = text.map_err(|why| format!("{why} in `stores.{name}.{key}`"))? {
                self.settings.insert(setting.key, text);
            }
        }
        match self.address {
            Some(_) => Ok(()),
            None => Err(format!("missing field `address` in `stores.{name}`")),
        }
    }
}

/// Converts a setting's TOML value to text, in the same form as if the value came from a
/// command-line flag. Returns `None` for a boolean setting that is false, because that is the same
/// as leaving out its flag.
fn as_text(setting: &Setting, value: toml::Value) -> Result<Option<String>, String> {
    match (setting.kind, value) {
        (SettingKind::Switch, value) => {
            let is_on = bool::deserialize(value).map_err(on_one_line)?;
            Ok(is_on.then(|| "true".into()))
        }
        (SettingKind::Text(_) | SettingKind::Name(_), toml::Value::Integer(number)) => {
            Ok(Some(number.to_string()))
        }
        (SettingKind::Text(_) | SettingKind::Name(_) | SettingKind::Folder, value) => {
            String::deserialize(value).map(Some).map_err(on_one_line)
        }
        (SettingKind::OneOf(_, words), value) => {
            let word = String::deserialize(value).map_err(on_one_line)?;
            let words = words.iter().map(|(word, _)| *word);
            if !words.clone().any(|known| known == word) {
                return Err(format!("unknown variant `{word}`, expected {}", one_of(words)));
            }
            Ok(Some(word))
        }
    }
}

/// Lists the allowed `words` for an error message, as "a or b" or as "one of a, b, c".
fn one_of<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let quoted: Vec<_> = words.map(|word| format!("`{word}`")).collect();
    match quoted.as_slice() {
        [first, second] => format!("{first} or {second}"),
        _ => format!("one of {}", quoted.join(", ")),
    }
}

/// Formats a TOML error as a single line.
fn on_one_line(error: toml::de::Error) -> String {
    error.to_string().trim().replace('\n', " ")
}

/// Returns the paths at which to search for the config file: first the user's, then the system's.
fn default_paths() -> Vec<PathBuf> {
    let folder = match std::env::var_os("XDG_CONFIG_HOME") {
        Some(folder) if !folder.is_empty() => Some(PathBuf::from(folder)),
        _ => std::env::home_dir().map(|home| home.join(".config")),
    };
    let user_file = folder.map(|folder| folder.join("tuslock/config.toml"));
    user_file.into_iter().chain([SYSTEM_WIDE.into()]).collect()
}

/// Reads the whole file. Fails if it is larger than [`MAX_BYTES`].
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other("it is over 1 MiB"));
    }
    Ok(bytes)
}

/// Trims all strings and keys. In a store's keys, also replaces `-` with `_`, so that a key may be
/// spelt like its flag. `depth` is the nesting level of `value`, and is 0 for the whole file.
fn normalize(value: toml::Value, depth: usize) -> toml::Value {
    match value {
        toml::Value::String(text) => text.trim().into(),
        toml::Value::Table(table) => {
            // Level 1 is the `stores` table, and level 2 is the table of one store.
            let is_a_store = depth == 2;
            let names: Vec<String> = table.keys().cloned().collect();
            // If a key is present both with dashes and with underscores, the one with dashes stays
            // unchanged. It is later rejected as an unknown key.
            let key = |name: String| match name.trim().replace('-', "_") {
                plain if is_a_store && !names.contains(&plain) => plain,
                _ => name.trim().into(),
            };
            let entry = |(name, value)| (key(name), normalize(value, depth + 1));
            toml::Value::Table(table.into_iter().map(entry).collect())
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"version = 1
default = "prod-eu"
[stores.prod-eu]
address = "s3://tus"
endpoint = "http://127.0.0.1:9000"
region = "eu-west-1"
profile = "ops"
account = "acme"
mechanism = "lease"
lock_age = "10m"
stop_age = "1m"
timeout = "5s"
concurrency = 4
s3_conditions = "put"
metadata_prefix = "meta/"
server_user = "1000"
same_host = true
"#;

    fn parse(bytes: &[u8]) -> Result<Config, String> {
        Config::parse(bytes, &Registry::builtin())
    }

    #[test]
    fn version_1_opens_whole() {
        let settings = [
            ("endpoint", "http://127.0.0.1:9000"),
            ("region", "eu-west-1"),
            ("profile", "ops"),
            ("account", "acme"),
            ("mechanism", "lease"),
            ("s3_conditions", "put"),
            ("metadata_prefix", "meta/"),
            ("server_user", "1000"),
            ("same_host", "true"),
        ];
        let store = StoreConfig {
            address: Some("s3://tus".into()),
            servers: Vec::new(),
            lock_age: Some(Duration::from_secs(600)),
            stop_age: Some(Duration::from_secs(60)),
            timeout: Some(Duration::from_secs(5)),
            concurrency: NonZeroU8::new(4),
            unchecked: toml::Table::new(),
            settings: settings.map(|(key, value)| (key, value.into())).into(),
        };
        let config = parse(VERSION_1.as_bytes()).unwrap();
        assert_eq!(config.default.unwrap(), "prod-eu");
        assert_eq!(config.stores, [("prod-eu".into(), store)].into());
    }

    #[test]
    fn the_file_reads_the_same_however_it_was_saved() {
        let marked = format!("\u{feff}{}", VERSION_1.replace('\n', " \t\r\n  "));
        for bytes in [
            marked.clone().into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            VERSION_1.replace("= \"", "= \" ").replace("\"\n", " \"\n").into_bytes(),
            VERSION_1.replace('_', "-").into_bytes(),
        ] {
            assert_eq!(parse(&bytes), parse(VERSION_1.as_bytes()));
        }
    }

    #[test]
    fn a_mistake_is_named_and_no_line_is_quoted() {
        for (from, to, expected) in [
            ("lock_age = \"10m\"", "lock_aeg = \"SECRET\"", "unknown field `lock_aeg`"),
            ("\"10m\"", "600", "as in 600s"),
            ("\"10m\"", "600", "stores.prod-eu.lock_age"),
            ("\"ops\"", "SECRET", "line 7"),
            ("address", "adress", "unknown field `adress`"),
            ("account", "conditions", "duplicate field `s3_conditions`"),
            ("= true", "= 1", "expected a boolean in `stores.prod-eu.same_host`"),
            ("stop_age", "lock-age", "`lock-age`"),
            ("version = 1", "version = 2\nnovelty = 1", "this tuslock reads version 1"),
        ] {
            let error = parse(VERSION_1.replace(from, to).as_bytes()).unwrap_err();
            assert!(error.contains(expected) && !error.contains("SECRET"), "{error}");
        }
    }
}
