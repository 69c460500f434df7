//! Code that the S3 and Azure stores share: settings, errors and paged listings.

#[cfg(feature = "http")]
mod errors;
mod paging;
#[cfg(feature = "http")]
mod secrets;

use url::Url;

#[cfg(feature = "http")]
pub use self::errors::{Refused, chain, check_certificate_file};
pub use self::paging::paged;
use crate::store::{Error, ErrorKind, Flag, Result, Setting, SettingKind, Settings};

/// The `--endpoint` setting, which gives the URL of an S3 or Azure service.
pub const ENDPOINT: Setting = Setting {
    flags: &[Flag::global("The URL of an S3 or Azure service")],
    is_repeated: true,
    selects_the_store: true,
    check: |url| parse_endpoint(url).map(drop),
    ..Setting::new("endpoint", SettingKind::Text("URL"))
};

/// Returns the URL in the `endpoint` setting, or `None` if it is not set. Fails if the URL is
/// invalid.
pub fn endpoint(settings: &Settings) -> Result<Option<Url>> {
    settings.get(&ENDPOINT).map(parse_endpoint).transpose()
}

/// Parses and checks an endpoint URL. The errors never quote the URL, because it may contain a
/// secret.
pub fn parse_endpoint(text: &str) -> Result<Url> {
    let invalid = |why| {
        Error::new(ErrorKind::Invalid, format!("bad endpoint: {why}"))
            .with_hint("write it like http://127.0.0.1:9000")
    };
    let not_http = || invalid("it is not an http or https URL");
    let url = Url::parse(text.trim()).map_err(|_| not_http())?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(invalid("secrets belong in the environment, not in the URL"));
    }
    if url.fragment().is_some() {
        return Err(invalid("it must not contain a #"));
    }
    if !matches!(url.scheme(), "http" | "https") {
        return Err(not_http());
    }
    Ok(url)
}

/// Returns the trimmed value of an environment variable, or `None` if it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// Builds the error for something whose Cargo feature is disabled in this build.
#[cfg(not(all(feature = "s3", feature = "azure")))]
pub fn missing_feature(feature: &str) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("this tuslock was built without the feature {feature}"),
    )
    .with_hint("build it with its default features")
}
