//! Support for Node's `@tus/server`, with its file store or its S3 store. It locks in memory. On
//! disk a request has its upload's data open, so we treat that process as the holder.

mod info;
mod layout;
mod open_data;
mod provider;
#[cfg(feature = "s3")]
mod s3;

pub use self::provider::Node;
