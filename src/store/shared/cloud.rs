//! The settings that S3 and Azure share.

use url::Url;

use crate::store::{Error, ErrorKind, Flag, Result, Setting, Value};

pub(in crate::store) const ENDPOINT: Setting = Setting {
    flags: &[Flag::global("The URL of an S3 or Azure service")],
    is_repeated: true,
    apply: Some(|options, url| {
        options.endpoint = Some(parse_endpoint(url)?);
        Ok(())
    }),
    ..Setting::new("endpoint", Value::Text("URL"))
};

pub(in crate::store) const METADATA_PREFIX: Setting = Setting {
    flags: &[Flag::global("Where a cloud store keeps the uploads' info [default: metadata/]")],
    is_repeated: true,
    apply: Some(|options, prefix| {
        options.metadata_prefix = prefix.into();
        Ok(())
    }),
    ..Setting::new("metadata_prefix", Value::Text("PREFIX"))
};

/// An error never quotes the URL, which may hold a secret.
pub(in crate::store) fn parse_endpoint(text: &str) -> Result<Url> {
    let invalid = |why| {
        Error::new(ErrorKind::Invalid, format!("bad endpoint: {why}"))
            .with_hint("write it like http://127.0.0.1:9000")
    };
    let not_http = || invalid("it is not an http or https URL");
    let url = Url::parse(text.trim()).map_err(|_| not_http())?;
    if url.password().is_some() || url.query().is_some() {
        return Err(invalid("secrets belong in the environment, not in the URL"));
    }
    if !matches!(url.scheme(), "http" | "https") {
        return Err(not_http());
    }
    Ok(url)
}

/// An environment variable, unless it is empty.
pub(in crate::store) fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then_some(value)
}
