//! Where a store is.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};

/// The address of a store. Parse one from text, or build one from its parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A plain path: the storage path of tus-java-server, or its `locks` folder.
    Disk(PathBuf),
    /// A folder of another server, written as `tusd:/srv/data`.
    Folder {
        /// The word before the colon.
        scheme: String,
        /// The folder.
        path: PathBuf,
    },
    /// A place in a bucket or container, written as `s3://bucket/prefix`.
    Bucket {
        /// The word before `://`.
        scheme: String,
        /// The name of the bucket or container.
        bucket: String,
        /// The start of every key. Unless it is empty, it ends with a slash.
        prefix: String,
    },
}

impl Address {
    /// The folder, if this is the address of one.
    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Disk(path) | Self::Folder { path, .. } => Some(path),
            Self::Bucket { .. } => None,
        }
    }

    /// The bucket and the prefix, if this is an address in a bucket.
    pub fn bucket(&self) -> Option<(&str, &str)> {
        match self {
            Self::Bucket { bucket, prefix, .. } => Some((bucket, prefix)),
            Self::Disk(_) | Self::Folder { .. } => None,
        }
    }

    /// The same address, with its folder replaced by the result of `change`.
    pub(crate) fn map_folder(mut self, change: impl FnOnce(&Path) -> PathBuf) -> Self {
        if let Self::Disk(path) | Self::Folder { path, .. } = &mut self {
            *path = change(path);
        }
        self
    }

    /// The folder of an address that the registry has given to a provider of folders.
    pub fn require_folder(&self) -> Result<&Path> {
        self.folder().ok_or_else(|| self.is_not("a folder"))
    }

    /// The bucket and prefix of an address that the registry has given to a provider of buckets.
    pub fn require_bucket(&self) -> Result<(&str, &str)> {
        self.bucket().ok_or_else(|| self.is_not("a bucket"))
    }

    fn is_not(&self, what: &str) -> Error {
        Error::new(ErrorKind::Invalid, format!("{self} is not the address of {what}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => write!(f, "{}", path.display()),
            Self::Folder { scheme, path } => write!(f, "{scheme}:{}", path.display()),
            Self::Bucket { scheme, bucket, prefix } => write!(f, "{scheme}://{bucket}/{prefix}"),
        }
    }
}
