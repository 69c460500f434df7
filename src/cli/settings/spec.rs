//! The description of a store before it is opened.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use crate::error::{Error, ErrorKind, Result};
use crate::lock::Policy;
use crate::store::{Address, Options, Registry, Store, View};
use crate::tus::Endpoint;

/// A store that the operator selected, with all its settings resolved.
#[derive(Clone)]
pub struct StoreSpec {
    /// The store's name in the config file, or its address if it has no name there.
    pub name: String,
    /// The name or address as the operator typed it.
    pub as_typed: String,
    /// Whether we found this store on the host, because the operator named none.
    pub was_found: bool,
    /// The running servers that the config file names for this store.
    pub servers: Vec<Endpoint>,
    /// The providers. A provider is the code that opens one kind of store.
    pub registry: Registry,
    pub address: Address,
    pub options: Options,
    /// The rules that decide when an entry of the store, such as a lock, is old and unused.
    pub policy: Policy,
}

impl StoreSpec {
    /// Opens the store with the provider that handles its address.
    pub async fn open(&self) -> Result<Arc<Store>> {
        self.registry.open(&self.address, &self.options).await
    }

    /// Opens the store, and returns a handle that can only read it.
    pub async fn view(&self) -> Result<View> {
        Ok(self.open().await?.view())
    }

    /// Awaits `preparation`, such as opening the store, and fails if `deadline` passes first. The
    /// future is dropped in that case, so it must be safe to cancel. If `deadline` is `None`, there
    /// is no time limit.
    pub async fn before_deadline<T>(
        &self,
        deadline: Option<Instant>,
        preparation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(deadline) = deadline else { return preparation.await };
        timeout_at(deadline, preparation).await.unwrap_or_else(|_| {
            let message = format!("{} was not reached by the deadline", self.name);
            Err(Error::new(ErrorKind::Unavailable, message)
                .with_hint("check whether it hangs, or raise --deadline"))
        })
    }
}
