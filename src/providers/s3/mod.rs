//! The S3 client, which every server's store on S3 uses.

#[cfg(feature = "s3")]
mod aws;
pub mod client;
pub mod settings;

#[cfg(feature = "s3")]
pub use self::aws::{AbortRule, AwsBucket, Multipart, Part};
