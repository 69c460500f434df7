//! The providers, and which of them an address names.

use std::path::Path;

use url::Url;

use super::{Error, ErrorKind, Location, Provider, Result, Scheme, Setting};
use crate::sys::Sample;

pub(crate) static REGISTRY: Registry = Registry(&[
    &crate::providers::java::disk::Disk,
    &crate::providers::java::s3::S3,
    &crate::providers::java::azure::Azure,
    &crate::providers::tusd::Tusd,
    &crate::providers::tuspy::Tuspy,
    &crate::providers::tusdotnet::Tusdotnet,
    // A new provider is a line here.
]);

/// Where a bucket has its locks unless the address says otherwise.
const DEFAULT_PREFIX: &str = "locks/";

#[derive(Clone, Copy)]
pub(crate) struct Registry(pub &'static [&'static dyn Provider]);

impl Registry {
    /// Every provider's settings. One that several have comes once.
    pub fn settings(self) -> Vec<&'static Setting> {
        let mut settings: Vec<&Setting> = Vec::new();
        for setting in self.0.iter().flat_map(|provider| provider.settings()) {
            if settings.iter().all(|known| known.key != setting.key) {
                settings.push(setting);
            }
        }
        settings
    }

    /// How to write each provider's addresses.
    pub fn examples(self) -> Vec<&'static str> {
        self.0.iter().map(|provider| provider.example()).collect()
    }

    /// The address of a folder under the scheme of the server that it shows to be its own.
    pub fn recognise(self, folder: &Sample) -> Option<Location> {
        let provider = self.0.iter().find(|provider| provider.recognises(folder))?;
        Some(Location::folder(*provider, folder.path()))
    }

    /// The store of which `folder` is only the lock folder, if it is.
    pub fn store_around(self, folder: &Path) -> Option<Location> {
        let is_named = |name| folder.ends_with(name);
        let provider =
            self.0.iter().find(|provider| provider.lock_folder().is_some_and(is_named))?;
        Some(Location::folder(*provider, folder.parent()?))
    }

    /// Reads an address. An error never quotes it: a mistaken one may hold a key or a token.
    pub fn locate(self, address: &str) -> Result<Location> {
        let address = address.trim();
        let mut bare_path = None;
        for &provider in self.0 {
            match provider.scheme() {
                Scheme::Path => bare_path = Some(provider),
                Scheme::Folder(name) => {
                    if let Some(path) = address.strip_prefix(&format!("{name}:")) {
                        return self.folder(provider, path.strip_prefix("//").unwrap_or(path));
                    }
                }
                Scheme::Bucket(name) => {
                    let url = address.split_once("://");
                    if let Some((_, rest)) = url.filter(|(it, _)| it.eq_ignore_ascii_case(name)) {
                        return self.bucket(provider, rest);
                    }
                }
            }
        }
        self.path(bare_path.ok_or_else(|| self.invalid("its scheme is not known"))?, address)
    }

    fn folder(self, provider: &'static dyn Provider, path: &str) -> Result<Location> {
        if path.is_empty() {
            return Err(self.invalid("it names no folder"));
        }
        Ok(Location::folder(provider, path))
    }

    fn path(self, provider: &'static dyn Provider, address: &str) -> Result<Location> {
        let scheme = address.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        match scheme.as_deref() {
            None if address.is_empty() => Err(self.invalid("it is empty")),
            None if address.contains("AccountKey=")
                || address.contains("SharedAccessSignature=") =>
            {
                Err(self.invalid("a connection string belongs in AZURE_STORAGE_CONNECTION_STRING"))
            }
            None => Ok(Location::folder(provider, address)),
            Some("file") => {
                let path = Url::parse(address).ok().and_then(|url| url.to_file_path().ok());
                let path =
                    path.ok_or_else(|| self.invalid("a file URL needs three slashes and no host"))?;
                Ok(Location::folder(provider, path))
            }
            Some("http" | "https") => {
                let hint = "name the store as s3://bucket or az://container, and pass the service's URL as --endpoint";
                Err(self.invalid("a web address is not a store").with_hint(hint))
            }
            Some(_) => Err(self.invalid("its scheme is not known")),
        }
    }

    fn bucket(self, provider: &'static dyn Provider, rest: &str) -> Result<Location> {
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = prefix.trim_matches('/');
        if bucket.contains('@') || rest.contains('?') {
            return Err(self.invalid("secrets belong in the environment, not in the address"));
        }
        if bucket.is_empty() {
            return Err(self.invalid("it names no bucket or container"));
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._$".contains(c);
        if !bucket.chars().all(is_allowed) || bucket.starts_with('.') {
            return Err(self.invalid("that is not the name of a bucket or container"));
        }
        if prefix.is_empty() {
            return Ok(Location::bucket(provider, bucket, DEFAULT_PREFIX));
        }
        let has_bad_part = prefix.split('/').any(|part| ["", ".", ".."].contains(&part));
        if has_bad_part || prefix.contains(|c: char| c.is_control() || c == '\\') {
            return Err(self.invalid(
                "its prefix has an empty part, a dot for a part, or a control character",
            ));
        }
        Ok(Location::bucket(provider, bucket, &format!("{prefix}/")))
    }

    fn invalid(self, why: &str) -> Error {
        let mut examples = self.examples();
        let last = examples.pop().unwrap_or_default();
        Error::new(ErrorKind::Invalid, format!("bad store address: {why}"))
            .with_hint(format!("write {} or {last}", examples.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::fixtures::seeded;

    #[test]
    fn addresses_are_normalised() {
        for (text, shown) in [
            ("/mnt/tus", "/mnt/tus"),
            (" file:///mnt/my%20tus\r\n", "/mnt/my tus"),
            ("tusd:/srv/data", "tusd:/srv/data"),
            ("s3://tus", "s3://tus/locks/"),
            ("S3://tus/", "s3://tus/locks/"),
            ("s3://tus//a/b//", "s3://tus/a/b/"),
            ("az://tus/app/locks", "az://tus/app/locks/"),
        ] {
            assert_eq!(REGISTRY.locate(text).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_bad_address_is_refused_without_being_quoted() {
        for text in [
            "",
            "s3://",
            "gs://b",
            "s3://b/../x",
            "s3://k:SECRET@b",
            "az://c?sig=SECRET",
            "file://x",
            "AccountName=a;AccountKey=SECRET",
        ] {
            let error = REGISTRY.locate(text).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{text}");
            assert!(!error.to_string().contains("SECRET"));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_cloud_address_reads_back_as_shown(text in r"(s3|az)://[a-z./ é]{0,12}") {
            if let Ok(address) = REGISTRY.locate(&text) {
                prop_assert_eq!(REGISTRY.locate(&address.to_string()).unwrap(), address);
            }
        }
    }
}
