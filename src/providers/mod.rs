//! The providers that come with tuslock. A provider opens the stores of one kind of tus server.
//! Each server has a module here, and `bucket`, `folder`, `multipart` and `s3` hold shared code.

// A build without a cloud feature still parses that cloud's addresses and settings, so that it can
// read every config file and say which feature is missing. The rest of that cloud's code is then
// unused.
#[cfg_attr(not(all(feature = "s3", feature = "azure")), allow(dead_code))]
pub mod bucket;
pub mod folder;
#[cfg_attr(not(all(feature = "s3", feature = "azure")), allow(dead_code))]
pub mod java;
#[cfg(feature = "s3")]
mod multipart;
pub mod node;
mod others;
#[cfg_attr(not(feature = "s3"), allow(dead_code))]
pub mod s3;
pub mod tusd;
pub mod tusdotnet;
pub mod tuspy;

use std::str::FromStr;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::store::{ALLOW_EMPTY, Address, Options, Registry, Store};

impl Registry {
    /// Returns a registry of the providers that come with tuslock.
    pub fn builtin() -> Self {
        Self::default()
            .with(java::disk::Disk)
            .with(java::s3::S3)
            .with(java::azure::Azure)
            .with(tusd::Tusd)
            .with(tuspy::Tuspy)
            .with(tusdotnet::Tusdotnet)
            .with(node::Node)
            .with_other_servers(others::recognise)
    }
}

impl Address {
    /// Opens the store with the [built-in providers](Registry::builtin). Opening writes nothing.
    pub async fn open(&self, options: &Options) -> Result<Arc<Store>> {
        Registry::builtin().open(self, options).await
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Registry::builtin().parse(text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::fixtures::seeded;
    use crate::store::ErrorKind;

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
            assert_eq!(Address::from_str(text).unwrap().to_string(), shown);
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
            let error = Address::from_str(text).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{text}");
            assert!(!error.to_string().contains("SECRET"));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_displayed_cloud_address_parses_to_the_same_address(text in r"(s3|az)://[a-z./ é]{0,12}") {
            if let Ok(address) = Address::from_str(&text) {
                prop_assert_eq!(Address::from_str(&address.to_string()).unwrap(), address);
            }
        }
    }
}
