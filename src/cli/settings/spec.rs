//! A store that the operator has named, with all its settings, and not yet opened.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use crate::error::{Error, ErrorKind, Result};
use crate::lock::Policy;
use crate::store::{Address, Options, Registry, Store, View};

/// A store that was asked for, with all its settings resolved.
pub struct StoreSpec {
    /// Its name in the config file, or else its address.
    pub name: String,
    /// What the operator called it.
    pub as_typed: String,
    pub registry: Registry,
    pub address: Address,
    pub options: Options,
    pub policy: Policy,
}

impl StoreSpec {
    pub async fn open(&self) -> Result<Arc<Store>> {
        self.registry.open(&self.address, &self.options).await
    }

    /// For the commands that only read.
    pub async fn view(&self) -> Result<View> {
        Ok(self.open().await?.view())
    }

    /// Awaits what prepares the work on it, and is safe to drop, unless `deadline` comes first.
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
