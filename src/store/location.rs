//! Where a store is.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Error, ErrorKind, LockStore, Options, Provider, REGISTRY, Result, Scheme};
use crate::sys::{FolderPath, Mount, Sample, Worker};

/// An address that has been read.
#[derive(Clone)]
pub(crate) struct Location {
    pub provider: &'static dyn Provider,
    /// Empty for a folder.
    pub bucket: String,
    /// The folder, or the prefix within the bucket with its trailing slash.
    pub path: PathBuf,
}

impl Location {
    pub fn folder(provider: &'static dyn Provider, path: impl Into<PathBuf>) -> Self {
        Self { provider, bucket: String::new(), path: path.into() }
    }

    pub fn bucket(provider: &'static dyn Provider, bucket: &str, prefix: &str) -> Self {
        Self { provider, bucket: bucket.into(), path: prefix.into() }
    }

    fn has_provider_of(&self, other: &Self) -> bool {
        self.provider.scheme() == other.provider.scheme()
    }

    pub fn is_folder(&self) -> bool {
        !matches!(self.provider.scheme(), Scheme::Bucket(_))
    }

    /// Whether it is a folder that other hosts may have mounted too. Finding out may hang.
    pub fn is_network_mount(&self) -> bool {
        self.is_folder() && !Mount::of(&self.path).is_local()
    }

    pub fn prefix(&self) -> Cow<'_, str> {
        self.path.to_string_lossy()
    }

    pub async fn open(&self, options: &Options) -> Result<Arc<dyn LockStore>> {
        if self.is_folder() {
            let location = self.clone();
            let worker = Worker::new(&self.prefix(), options.timeout);
            worker.run(move || location.check_scheme()).await?;
        }
        self.provider.open(self, options).await
    }

    /// Under another server's scheme a folder would seem to have no locks, and ours would keep
    /// nobody out.
    fn check_scheme(&self) -> Result<()> {
        // The provider has its own words for a folder that cannot be read.
        let Ok(folder) = Sample::take(&FolderPath::find(self.path.clone())) else { return Ok(()) };
        if self.provider.recognises(&folder) {
            return Ok(());
        }
        if let Some(right) = REGISTRY.store_around(folder.path()) {
            let server = right.provider.server_name();
            let message = format!("{self} holds {server}'s locks, and no uploads");
            return Err(wrongly_named(message, &right));
        }
        // The signs of our own server may have come since the first look.
        let anothers = REGISTRY.recognise(&folder).filter(|right| !right.has_provider_of(self));
        let Some(right) = anothers else { return Ok(()) };
        let message = format!(
            "{self} names the wrong server: that folder is {}'s",
            right.provider.server_name()
        );
        Err(wrongly_named(message, &right))
    }
}

fn wrongly_named(message: String, right: &Location) -> Error {
    Error::new(ErrorKind::NotAStore, message).with_hint(format!("name the store as {right}"))
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.has_provider_of(other) && self.bucket == other.bucket && self.path == other.path
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.display();
        match self.provider.scheme() {
            Scheme::Path => write!(f, "{path}"),
            Scheme::Folder(name) => write!(f, "{name}:{path}"),
            Scheme::Bucket(name) => write!(f, "{name}://{}/{path}", self.bucket),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
