//! tus-java-server's locks on Azure. A lock is a native Azure lease (a lock that normally expires)
//! on the blob `<prefix><id>.lock`.

#[cfg(feature = "azure")]
mod blob;
#[cfg(feature = "azure")]
mod lease;
mod provider;
#[cfg(feature = "azure")]
mod sdk;
mod settings;
#[cfg(feature = "azure")]
mod store;

pub use self::provider::Azure;
