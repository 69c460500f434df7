//! The address of a store, as the user gives it with `--store`.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};

/// The address of a store. Parse one from text, or build one from its parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A plain path: the storage path of tus-java-server, or its `locks` folder.
    Disk(PathBuf),
    /// The folder of a server other than tus-java-server, written as `tusd:/srv/data`.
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
        /// The prefix of every key. The prefix is empty or ends with a slash.
        prefix: String,
    },
}

impl Address {
    /// Returns the path of the folder, or `None` for a bucket address.
    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Disk(path) | Self::Folder { path, .. } => Some(path),
            Self::Bucket { .. } => None,
        }
    }

    /// Returns the bucket name and the key prefix, or `None` for a folder address.
    pub fn bucket(&self) -> Option<(&str, &str)> {
        match self {
            Self::Bucket { bucket, prefix, .. } => Some((bucket, prefix)),
            Self::Disk(_) | Self::Folder { .. } => None,
        }
    }

    /// Replaces the folder's path with the result of `change`. A bucket address is returned
    /// unchanged.
    pub(crate) fn map_folder(mut self, change: impl FnOnce(&Path) -> PathBuf) -> Self {
        if let Self::Disk(path) | Self::Folder { path, .. } = &mut self {
            *path = change(path);
        }
        self
    }

    /// Returns the path of the folder, or fails if this is a bucket address. Code that supports
    /// only folders calls this when it opens a store.
    pub fn require_folder(&self) -> Result<&Path> {
        self.folder().ok_or_else(|| self.wrong_kind_error("a folder"))
    }

    /// Returns the bucket name and the key prefix, or fails if this is a folder address. Code that
    /// supports only buckets calls this when it opens a store.
    pub fn require_bucket(&self) -> Result<(&str, &str)> {
        self.bucket().ok_or_else(|| self.wrong_kind_error("a bucket"))
    }

    /// Builds the error for an address of the wrong kind. `what` is the kind that the caller needs,
    /// such as "a folder".
    fn wrong_kind_error(&self, what: &str) -> Error {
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
