//! The URL at which a server creates uploads, and the URLs of those uploads.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::Url;

use crate::error::{Error, ErrorKind, Result};
use crate::lock::UploadId;

/// The characters of an id that would mean something else in a URL's path.
const RESERVED: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%').add(b'?').add(b'\\');

/// The URL to which clients send the POST request that creates an upload.
#[derive(Clone, Debug, Eq)]
pub struct Endpoint(Url);

/// The part of an upload's URL that follows the endpoint. It is the same on every replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UploadPath(String);

impl FromStr for Endpoint {
    type Err = Error;

    /// The errors never quote the text, because it may contain a secret.
    fn from_str(text: &str) -> Result<Self> {
        let invalid = |why| Error::new(ErrorKind::Invalid, format!("bad server URL: {why}"));
        let example = "write the URL that creates uploads, like http://10.0.0.5:8080/files/";
        let url = Url::parse(text.trim()).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| invalid("it is not an http or https URL").with_hint(example))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("it contains a user or a password")
                .with_hint("give credentials with --header 'Authorization: …' or --header @FILE"));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(invalid("it contains a ? or a #").with_hint(example));
        }
        Ok(Self(url))
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.without_the_last_slash() == other.without_the_last_slash()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Endpoint {
    fn without_the_last_slash(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    /// Returns the URL without its last slash if it has one, and with one otherwise.
    pub(super) fn with_the_other_ending(&self) -> String {
        let ending = if self.0.path().ends_with('/') { "" } else { "/" };
        [self.without_the_last_slash(), ending].concat()
    }

    /// Returns the upload's URL on this server.
    pub(crate) fn url_of(&self, upload: &UploadPath) -> String {
        format!("{}/{}", self.without_the_last_slash(), upload.0)
    }

    /// Finds the upload in the `Location` header of a response from this server.
    ///
    /// We ignore the header's host, which often is that of a load balancer. If a proxy has also
    /// changed the start of the path, the upload follows the end of the endpoint's path. If the
    /// paths have nothing in common, only the last part of the path names the upload.
    pub(super) fn upload_at(&self, location: &str) -> Option<UploadPath> {
        let url = self.0.join(location).ok()?;
        let base = format!("{}/", self.0.path().trim_end_matches('/'));
        let ends_of_base = base.match_indices('/').map(|(index, _)| &base[index..]);
        let after_base = ends_of_base
            .filter(|end| end.len() > 1 || base.len() == 1)
            .find_map(|end| Some(url.path().split_once(end)?.1));
        let path = after_base.or_else(|| url.path().rsplit('/').next())?;
        let is_the_endpoint = url.path().trim_end_matches('/') == base.trim_end_matches('/');
        (!path.is_empty() && !is_the_endpoint).then(|| UploadPath(path.into()))
    }
}

impl From<&UploadId> for UploadPath {
    fn from(id: &UploadId) -> Self {
        Self(utf8_percent_encode(id.as_str(), RESERVED).to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_never_leads_away_from_the_endpoint() {
        let endpoint: Endpoint = " http://replica:8080/files ".parse().unwrap();
        for (location, expected) in [
            ("/files/a", Some("a")),
            ("https://public.example/files/team/7/a?token=x", Some("team/7/a")),
            ("//elsewhere/api/v2/tus/a+b%20c", Some("a+b%20c")),
            ("/files/a/../../admin", Some("admin")),
            ("/files/", None),
            ("/files", None),
            ("/files/%2e%2e", None),
            ("", None),
        ] {
            let url = endpoint.upload_at(location).map(|upload| endpoint.url_of(&upload));
            let expected = expected.map(|path| format!("http://replica:8080/files/{path}"));
            assert_eq!(url, expected, "{location}");
        }
    }

    #[test]
    fn a_nested_id_survives_a_proxy_that_changes_the_path() {
        for (endpoint, location) in [
            ("http://proxy/api/files/", "/files/team/7/a"),
            ("http://replica/files", "/api/files/team/7/a"),
            ("http://replica/", "/team/7/a"),
        ] {
            let upload = endpoint.parse::<Endpoint>().unwrap().upload_at(location);
            assert_eq!(upload, Some(UploadPath("team/7/a".into())), "{endpoint}");
        }
    }
}
