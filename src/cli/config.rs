//! The config file, which names stores and gives their settings.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::num::NonZeroU8;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::args::{self, ConditionsChoice};
use super::failure::Failure;
use crate::store::DiskMechanism;

const FORMAT_VERSION: u32 = 1;
const MAX_BYTES: usize = 1 << 20;
const SYSTEM_WIDE: &str = "/etc/tuslock/config.toml";

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Config {
    version: Option<u32>,
    pub default: Option<String>,
    #[serde(default)]
    pub stores: BTreeMap<String, StoreConfig>,
    #[serde(skip)]
    pub path: PathBuf,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct StoreConfig {
    #[serde(alias = "url")]
    pub address: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub profile: Option<String>,
    pub account: Option<String>,
    pub mechanism: Option<DiskMechanism>,
    #[serde(default, deserialize_with = "duration")]
    pub lock_age: Option<Duration>,
    #[serde(default, deserialize_with = "duration")]
    pub stop_age: Option<Duration>,
    #[serde(default, deserialize_with = "timeout")]
    pub timeout: Option<Duration>,
    pub concurrency: Option<NonZeroU8>,
    #[serde(alias = "conditions")]
    pub s3_conditions: Option<ConditionsChoice>,
    pub metadata_prefix: Option<String>,
    pub server_user: Option<String>,
    #[serde(default)]
    pub same_host: bool,
}

fn parsed<'de, D: Deserializer<'de>>(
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

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    parsed(from, args::duration)
}

fn timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    parsed(from, args::positive_duration)
}

impl Config {
    /// Reads the file that was `named`, which must exist, or else the first in a usual place.
    pub fn load(named: Option<&Path>) -> Result<Self, Failure> {
        let home =
            std::env::var_os("XDG_CONFIG_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = home.or_else(|| Some(std::env::home_dir()?.join(".config")));
        let usual = home
            .map(|home| home.join("tuslock/config.toml"))
            .into_iter()
            .chain([SYSTEM_WIDE.into()]);

        for path in named.map_or_else(|| usual.collect(), |path| vec![path.to_owned()]) {
            let failed = |why: String| {
                Failure::usage(
                    format!("config file {}: {why}", path.display()),
                    "mend it, or name another with --config; docs/configuration.md lists every key",
                )
            };
            let mut bytes = Vec::new();
            match File::open(&path)
                .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            {
                Err(cause) if cause.kind() == ErrorKind::NotFound && named.is_none() => {}
                Err(cause) => return Err(failed(cause.to_string())),
                Ok(length) if length > MAX_BYTES => return Err(failed("it is over 1 MiB".into())),
                Ok(_) => {
                    return Ok(Self { path: path.clone(), ..Self::parse(&bytes).map_err(failed)? });
                }
            }
        }
        Ok(Self::default())
    }

    /// Errors name a line or a key, and quote no line: it could hold a misplaced secret.
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            format!(
                "line {}: {}",
                before.filter(|&byte| byte == b'\n').count() + 1,
                error.message()
            )
        })?;
        if let Some(version) =
            table.get("version").filter(|it| it.as_integer() != Some(FORMAT_VERSION.into()))
        {
            return Err(format!(
                "it has version {version}, and this tuslock reads version {FORMAT_VERSION}"
            ));
        }
        let config = Self::deserialize(tidy(table.into(), 0));
        config.map_err(|error| error.to_string().trim().replace('\n', " "))
    }
}

/// Trims every text, and lets a store's keys be spelt as its flags are.
fn tidy(value: toml::Value, depth: usize) -> toml::Value {
    match value {
        toml::Value::String(text) => text.trim().into(),
        toml::Value::Table(table) => {
            let names: Vec<String> = table.keys().cloned().collect();
            // A key that is there in both spellings keeps its dashes, and is then refused.
            let key = |name: String| match name.trim().replace('-', "_") {
                plain if depth == 2 && !names.contains(&plain) => plain,
                _ => name.trim().into(),
            };
            let entry = |(name, value)| match (key(name), value) {
                (key, toml::Value::Integer(uid)) if key == "server_user" => {
                    (key, uid.to_string().into())
                }
                (key, value) => (key, tidy(value, depth + 1)),
            };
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

    #[test]
    fn version_1_opens_whole() {
        let text = |text: &str| Some(text.to_owned());
        let store = StoreConfig {
            address: "s3://tus".into(),
            endpoint: text("http://127.0.0.1:9000"),
            region: text("eu-west-1"),
            profile: text("ops"),
            account: text("acme"),
            mechanism: Some(DiskMechanism::Lease),
            lock_age: Some(Duration::from_secs(600)),
            stop_age: Some(Duration::from_secs(60)),
            timeout: Some(Duration::from_secs(5)),
            concurrency: NonZeroU8::new(4),
            s3_conditions: Some(ConditionsChoice::Put),
            metadata_prefix: text("meta/"),
            server_user: text("1000"),
            same_host: true,
        };
        let config = Config::parse(VERSION_1.as_bytes()).unwrap();
        assert_eq!(
            (config.default, config.stores),
            (text("prod-eu"), [("prod-eu".into(), store)].into())
        );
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
            assert_eq!(Config::parse(&bytes), Config::parse(VERSION_1.as_bytes()));
        }
    }

    #[test]
    fn a_mistake_is_named_and_no_line_is_quoted() {
        for (from, to, expected) in [
            ("lock_age = \"10m\"", "lock_aeg = \"SECRET\"", "unknown field `lock_aeg`"),
            ("\"10m\"", "600", "as in 600s"),
            ("\"10m\"", "600", "stores.prod-eu.lock_age"),
            ("\"ops\"", "SECRET", "line 7"),
            ("stop_age", "lock-age", "`lock-age`"),
            ("version = 1", "version = 2\nnovelty = 1", "this tuslock reads version 1"),
        ] {
            let error = Config::parse(VERSION_1.replace(from, to).as_bytes()).unwrap_err();
            assert!(error.contains(expected) && !error.contains("SECRET"), "{error}");
        }
    }
}
