//! The library's names for the first four providers, which are older than the registry. They are
//! derived here and nowhere else, and a new provider needs no entry.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use super::{Error, Location, LockStore, Options, Profile, Provider, REGISTRY, Result};
use crate::lock::{IdStyle, InvalidId, Spelling, UploadId};
use crate::providers::java;
use crate::providers::java::azure::Azure;
use crate::providers::java::disk::Disk;
use crate::providers::java::s3::S3;
use crate::providers::tusd::{self, Tusd};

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
    /// The address of any other provider, as it is written.
    #[doc(hidden)]
    Other(String),
}

impl Address {
    /// Opens the store. That writes nothing; a missing bucket or container shows at first use.
    pub async fn open(&self, options: &Options) -> Result<Arc<dyn LockStore>> {
        self.location()?.open(options).await
    }

    /// Whether it is a folder that other hosts may have mounted too.
    pub fn is_network_mount(&self) -> bool {
        self.location().is_ok_and(|location| location.is_network_mount())
    }

    pub(crate) fn location(&self) -> Result<Location> {
        Ok(match self {
            Self::Disk(path) => Location::folder(&Disk, path),
            Self::Tusd(path) => Location::folder(&Tusd, path),
            Self::S3 { bucket, prefix } => Location::bucket(&S3, bucket, prefix),
            Self::Azure { container, prefix } => Location::bucket(&Azure, container, prefix),
            Self::Other(address) => REGISTRY.locate(address)?,
        })
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let location = REGISTRY.locate(text)?;
        let prefix = location.prefix().into_owned();
        Ok(match location.provider.scheme() {
            scheme if scheme == Disk.scheme() => Self::Disk(location.path),
            scheme if scheme == Tusd.scheme() => Self::Tusd(location.path),
            scheme if scheme == S3.scheme() => Self::S3 { bucket: location.bucket, prefix },
            scheme if scheme == Azure.scheme() => {
                Self::Azure { container: location.bucket, prefix }
            }
            _ => Self::Other(location.to_string()),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location() {
            Ok(location) => location.fmt(f),
            Err(error) => error.fmt(f),
        }
    }
}

impl UploadId {
    /// The ids that an operator may mean by `text`, the likeliest first. Never empty.
    ///
    /// `text` is an id, a UUID in upper case, an upload's URL, or a name or path from a listing.
    /// There are several readings where, say, `a.lock` may be a lock's name or an upload's id.
    pub fn readings(text: &str, style: IdStyle) -> Result<Vec<Self>, InvalidId> {
        match style {
            IdStyle::Java => Self::read(text, java::spell),
            IdStyle::Tusd => Self::read(text, tusd::spell),
        }
    }
}

impl Profile {
    /// A provider outside this crate can choose a spelling only by [`Profile::id_style`].
    pub(crate) fn spelling(&self) -> Spelling {
        match self.id_style {
            IdStyle::Java => self.server.spelling,
            IdStyle::Tusd => tusd::spell,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::fixtures::seeded;

    const UUID: &str = "85d3c383-91e2-4b68-af73-fd056aad3155";

    fn read(text: &str, style: IdStyle) -> String {
        UploadId::readings(text, style).unwrap()[0].to_string()
    }

    #[test]
    fn whatever_an_operator_has_at_hand_names_the_same_upload() {
        for text in [
            UUID.to_uppercase(),
            format!("  {UUID}\r\n"),
            format!("\"{UUID}\""),
            format!("https://tus.example/files/upload/{UUID}?token=a/b#top"),
            format!("http://tus.example:8080/{}/", UUID.to_uppercase()),
            format!("files/upload/{UUID}"),
            format!("{UUID}.stop"),
            format!("locks/{UUID}.lock"),
            format!("/mnt/tus/locks/{UUID}.lock/lease.json"),
            format!("{UUID}.lock.evicting.{UUID}"),
        ] {
            assert_eq!(read(&text, IdStyle::Java), UUID, "{text}");
        }
    }

    #[test]
    fn names_are_encoded_as_java_encodes_them() {
        for (id, name) in [
            ("a b", "a+b"),
            ("a/b", "a%2Fb"),
            ("~", "%7E"),
            ("a%2Fb", "a%2Fb"),
            ("x+y", "x+y"),
            ("50%", "50%"),
            ("é a", "é a"),
            ("v1.2*", "v1.2*"),
        ] {
            assert_eq!(read(id, IdStyle::Java), name);
        }
    }

    #[test]
    fn a_listed_name_that_is_too_long_to_encode_is_read_as_it_stands() {
        let name = "}".repeat(100);
        assert_eq!(read(&format!("{name}.stop"), IdStyle::Java), name);
    }

    #[test]
    fn tusd_ids_nest() {
        assert_eq!(read("http://h/files/acme/a%40b", IdStyle::Tusd), "acme/a@b");
        assert_eq!(read("acme/7.lock", IdStyle::Tusd), "acme/7");
    }

    #[test]
    fn an_id_that_ends_like_a_lock_is_a_later_reading() {
        let readings = UploadId::readings("a.lock", IdStyle::Java).unwrap();
        assert_eq!(readings, ["a", "a.lock"].map(|id| UploadId::new(id).unwrap()));
    }

    #[test]
    fn bad_ids_are_refused_with_their_cause() {
        for (text, cause) in [
            (" ", InvalidId::Empty),
            ("https://tus.example", InvalidId::Empty),
            ("../etc/passwd", InvalidId::Segment),
            (".hidden", InvalidId::Segment),
            ("a\u{1b}[31m", InvalidId::Character),
            ("a\nb", InvalidId::Character),
            (&"x".repeat(250), InvalidId::TooLong),
        ] {
            assert_eq!(UploadId::readings(text, IdStyle::Java), Err(cause), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_reading_leaves_the_store(text in r"([./\\%:é ]|\.\.|lock|://|\PC){0,12}", tusd: bool) {
            let style = if tusd { IdStyle::Tusd } else { IdStyle::Java };
            for id in UploadId::readings(&text, style).unwrap_or_default() {
                prop_assert!(id.as_str().split('/').all(|part| !["", ".", ".."].contains(&part)));
            }
        }
    }
}
