//! The provider that opens `s3://` stores, in which tus-java-server keeps its locks on S3.

use async_trait::async_trait;

use super::settings::CONDITIONS;
use super::{Conditions, S3Store};
use crate::lock::{Artifact, Kind};
use crate::providers::java;
use crate::store::{
    Address, Exclusion, Generation, Options, Provider, Registry, Result, Scheme, Server, Setting,
    Store,
};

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

    fn server_name(&self) -> &'static str {
        java::NAME
    }

    fn settings(&self) -> &'static [Setting] {
        super::settings::ALL
    }

    async fn open(&self, address: &Address, options: &Options, _: &Registry) -> Result<Store> {
        Ok(S3Store::connect(address, options).await?.into_store())
    }

    /// Stores in `options` which conditional requests the simulated servers rely on, and returns
    /// how they then exclude each other. We use the conditions that the operator configured, even
    /// if the store ignores them. If none are configured, we use those that the store honours.
    async fn prepare_simulation(
        &self,
        scratch: &Address,
        options: &mut Options,
    ) -> Result<Exclusion> {
        let configured = Conditions::parse(&options.settings);
        options.settings.remove(&CONDITIONS);
        let store = S3Store::connect(scratch, options).await?;
        let honoured = store.honoured().await?.as_setting();
        let assumed = configured.unwrap_or(honoured);
        assumed.store_in(&mut options.settings);
        Ok(assumed.exclusion(honoured))
    }
}

/// Returns the range of server versions that writes `artifact`, for `doctor`. Returns `None` unless
/// the artifact is a lease or a mutex.
fn generation(artifact: &Artifact) -> Option<Generation> {
    let is_of_a_lease = matches!(artifact.kind, Kind::Lock | Kind::Mutex);
    let current = is_of_a_lease.then_some(Generation::without_flaw("lease objects (2.x)"));
    java::early_generation(artifact).or(current)
}
