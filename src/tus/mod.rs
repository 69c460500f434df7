//! A small tus client, for the operations that send requests to running servers.
//!
//! The client contacts only the URLs that it was given. It uses no proxy, and follows no redirect.

mod endpoint;
mod header;
mod replica;
#[cfg_attr(not(feature = "http"), path = "no_transport.rs")]
mod transport;

use std::sync::Arc;

pub use self::endpoint::Endpoint;
pub(crate) use self::endpoint::UploadPath;
pub use self::header::Header;
pub(crate) use self::replica::{Answer, Progress, Refused, Replica};
use self::transport::Transport;
use crate::error::{Error, ErrorKind, Result};

const MAX_REPLICAS: usize = 16;

/// The running servers that use one store.
#[derive(Clone, Debug)]
pub struct Replicas(Arc<[Replica]>);

impl Replicas {
    /// Prepares requests to the `endpoints`, each with the extra `headers`. Sends nothing yet. An
    /// endpoint that is given twice counts once.
    pub fn new(endpoints: &[Endpoint], headers: &[Header]) -> Result<Self> {
        if !(1..=MAX_REPLICAS).contains(&endpoints.len()) {
            let message = format!("the number of servers must be from 1 to {MAX_REPLICAS}");
            return Err(Error::new(ErrorKind::Invalid, message)
                .with_hint("split the servers over several commands"));
        }
        let (transport, headers) = (Transport::new()?, header::to_map(headers));
        let mut replicas: Vec<Replica> = Vec::new();
        for endpoint in endpoints {
            if !replicas.iter().any(|known| known.endpoint() == endpoint) {
                replicas.push(Replica::new(endpoint.clone(), headers.clone(), transport.clone()));
            }
        }
        Ok(Self(replicas.into()))
    }

    /// Returns the replicas in the order in which they were given. There is at least one.
    pub(crate) fn all(&self) -> &[Replica] {
        &self.0
    }
}
