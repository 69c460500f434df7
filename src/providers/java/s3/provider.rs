//! Opens `s3://` stores, in which tus-java-server keeps its locks on S3.

use async_trait::async_trait;

use super::settings::CONDITIONS;
use super::{Conditions, S3Store};
use crate::lock::{Artifact, Kind};
use crate::providers::java;
use crate::store::{
    Address, Exclusion, Generation, Options, Provider, Result, Scheme, Server, Setting, Sign, Store,
};

/// Describes tus-java-server on S3 to the rest of tuslock, and opens its stores.
pub struct S3;

pub(super) const SERVER: Server = Server { generation, ..java::SERVER };

#[async_trait]
impl Provider for S3 {
    fn scheme(&self) -> Scheme {
        Scheme::Bucket { name: "s3", default_prefix: java::DEFAULT_PREFIX }
    }

    fn example(&self) -> &'static str {
        "s3://bucket/prefix"
    }

    fn server(&self) -> &'static Server {
        &SERVER
    }

    fn settings(&self) -> &'static [Setting] {
        super::settings::ALL
    }

    async fn open(&self, address: &Address, options: &Options, _: Option<Sign>) -> Result<Store> {
        Ok(S3Store::connect(address, options).await?.identified(options).await?.into_store())
    }

    /// Chooses the conditional requests that the simulated servers rely on, and saves that choice
    /// in `options`. Returns the method that then keeps two servers from holding the same lock.
    ///
    /// We choose the conditions that the operator configured, even if the store ignores them. If
    /// none are configured, we choose those that the store really enforces. `scratch` is the
    /// address of the temporary store that the simulation uses.
    async fn prepare_simulation(
        &self,
        scratch: &Address,
        options: &mut Options,
    ) -> Result<Exclusion> {
        let configured = Conditions::parse(&options.settings);
        // We remove this setting so that `honoured` has to test what the store really does.
        options.settings.remove(&CONDITIONS);
        let store = S3Store::connect(scratch, options).await?;
        let honoured = store.honoured().await?.as_setting();
        let assumed = configured.unwrap_or(honoured);
        assumed.store_in(&mut options.settings);
        Ok(assumed.exclusion(honoured))
    }
}

/// Tells `doctor` which versions of the server write a store entry like `artifact`. Returns `None`
/// unless the entry is a lease (`<id>.lock`) or a mutex (`<id>.mutex`).
fn generation(artifact: &Artifact) -> Option<Generation> {
    let is_lease_or_mutex = matches!(artifact.kind, Kind::Lock | Kind::Mutex);
    let current = is_lease_or_mutex.then_some(Generation::without_flaw("lease objects (2.x)"));
    java::early_generation(artifact).or(current)
}
