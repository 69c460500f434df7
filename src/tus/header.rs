//! The extra headers that an operator gives for servers that want authorisation.

use std::str::FromStr;

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};

use crate::error::{Error, ErrorKind, Result};

/// The headers that decide what a request does. With another value, a request could finish an
/// upload, or change one that is not ours.
const OUR_HEADERS: [&str; 9] = [
    "content-length",
    "content-type",
    "transfer-encoding",
    "tus-resumable",
    "upload-concat",
    "upload-defer-length",
    "upload-length",
    "upload-offset",
    "x-http-method-override",
];

/// One extra header for every request. Its value is never printed.
#[derive(Clone, Debug)]
pub struct Header(HeaderName, HeaderValue);

impl FromStr for Header {
    type Err = Error;

    /// Parses `Name: value`. The errors never quote the text, because it is usually a secret.
    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (name, value) = text.split_once(':')?;
            // Without quotes, the shell splits the value off, and we would print it as a wrong id.
            let value = Some(value.trim()).filter(|value| !value.is_empty())?;
            Some(Self(name.trim().parse().ok()?, value.parse().ok()?))
        };
        let mut header = parse().ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "a header is not of the form Name: value")
                .with_hint("write --header 'Authorization: Bearer TOKEN', or --header @FILE")
        })?;
        if OUR_HEADERS.contains(&header.0.as_str()) {
            let message = format!("tuslock sets the header {} itself", header.0);
            return Err(Error::new(ErrorKind::Invalid, message).with_hint("leave that header out"));
        }
        header.1.set_sensitive(true);
        Ok(header)
    }
}

pub(super) fn to_map(headers: &[Header]) -> HeaderMap {
    headers.iter().map(|Header(name, value)| (name.clone(), value.clone())).collect()
}
