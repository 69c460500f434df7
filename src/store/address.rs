//! A store's address, as operators write it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use url::Url;

use super::azure::AzureStore;
use super::disk::DiskStore;
use super::fs::Mount;
use super::s3::S3Store;
use super::tusd::TusdStore;
use super::{Error, ErrorKind, LockStore, Options, Result};

const DEFAULT_PREFIX: &str = "locks/";
const FORMS: &str =
    "write /path, file:///path, s3://bucket/prefix, az://container/prefix or tusd:/path";

/// Where a store is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// A Java server's storage path, or its `locks` folder.
    Disk(PathBuf),
    /// tusd's upload folder. It is never guessed: a bare file there is a customer's data.
    Tusd(PathBuf),
    /// Lock objects on S3.
    S3 {
        /// The bucket.
        bucket: String,
        /// The keys' prefix, with its trailing slash.
        prefix: String,
    },
    /// Lock blobs on Azure.
    Azure {
        /// The container.
        container: String,
        /// The blobs' prefix, with its trailing slash.
        prefix: String,
    },
}

impl Address {
    /// Opens the store. That writes nothing; a missing bucket or container shows at first use.
    pub async fn open(&self, options: &Options) -> Result<Arc<dyn LockStore>> {
        Ok(match self {
            Self::Disk(path) => Arc::new(DiskStore::open(path, options).await?),
            Self::Tusd(path) => Arc::new(TusdStore::open(path, options).await?),
            Self::S3 { bucket, prefix } => {
                Arc::new(S3Store::connect(bucket, prefix, options).await)
            }
            Self::Azure { container, prefix } => {
                Arc::new(AzureStore::connect(container, prefix, options)?)
            }
        })
    }

    /// Whether it is a folder that other hosts may have mounted too.
    pub fn is_network_mount(&self) -> bool {
        matches!(self, Self::Disk(path) | Self::Tusd(path) if Mount::of(path).is_some_and(|it| it.is_network()))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        // The text is not quoted back: a mistaken address may hold a key or a SAS token.
        let invalid = |why: &str| {
            Error::new(ErrorKind::Invalid, format!("bad store address: {why}")).with_hint(FORMS)
        };
        match text.strip_prefix("tusd:").map(|path| path.strip_prefix("//").unwrap_or(path)) {
            Some("") => return Err(invalid("it names no folder")),
            Some(path) => return Ok(Self::Tusd(path.into())),
            None => {}
        }
        let Some((scheme, rest)) = text.split_once("://") else {
            return match text {
                "" => Err(invalid("it is empty")),
                _ if text.contains("AccountKey=") || text.contains("SharedAccessSignature=") => {
                    Err(invalid("a connection string belongs in AZURE_STORAGE_CONNECTION_STRING"))
                }
                path => Ok(Self::Disk(path.into())),
            };
        };
        match scheme.to_ascii_lowercase().as_str() {
            "file" => Url::parse(text)
                .ok()
                .and_then(|url| url.to_file_path().ok())
                .map(Self::Disk)
                .ok_or_else(|| invalid("a file URL needs three slashes and no host")),
            "s3" => {
                let (bucket, prefix) = split_cloud(rest).map_err(invalid)?;
                Ok(Self::S3 { bucket, prefix })
            }
            "az" => {
                let (container, prefix) = split_cloud(rest).map_err(invalid)?;
                Ok(Self::Azure { container, prefix })
            }
            "http" | "https" => Err(invalid("a web address is not a store")
                .with_hint("name the store as s3://bucket or az://container, and pass the service's URL as --endpoint")),
            _ => Err(invalid("its scheme is not known")),
        }
    }
}

fn split_cloud(rest: &str) -> Result<(String, String), &'static str> {
    let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let prefix = prefix.trim_matches('/');
    if name.contains('@') || rest.contains('?') {
        Err("secrets belong in the environment, not in the address")
    } else if name.is_empty() {
        Err("it names no bucket or container")
    } else if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._$".contains(c))
        || name.starts_with('.')
    {
        Err("that is not the name of a bucket or container")
    } else if prefix.is_empty() {
        Ok((name.into(), DEFAULT_PREFIX.into()))
    } else if prefix.contains(|c: char| c.is_control() || c == '\\')
        || prefix.split('/').any(|part| ["", ".", ".."].contains(&part))
    {
        Err("its prefix has an empty part, a dot for a part, or a control character")
    } else {
        Ok((name.into(), format!("{prefix}/")))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => write!(f, "{}", path.display()),
            Self::Tusd(path) => write!(f, "tusd:{}", path.display()),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
            Self::Azure { container, prefix } => write!(f, "az://{container}/{prefix}"),
        }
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
            assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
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
            let error = text.parse::<Address>().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{text}");
            assert!(!error.to_string().contains("SECRET"));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_cloud_address_reads_back_as_shown(text in r"(s3|az)://[a-z./ é]{0,12}") {
            if let Ok(address) = text.parse::<Address>() {
                prop_assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
            }
        }
    }
}
