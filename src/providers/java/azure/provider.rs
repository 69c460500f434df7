//! Opens `az://` stores, in which tus-java-server keeps its locks on Azure. The code that opens one
//! kind of store is called a provider.

use async_trait::async_trait;

use crate::lock::{Artifact, Kind};
use crate::providers::java;
use crate::store::{
    Address, Generation, Options, Provider, Result, Scheme, Server, Setting, Sign, Store,
};

/// The provider for addresses of the form `az://container/prefix`.
pub struct Azure;

/// How tus-java-server behaves on Azure. The fields that are not set here are the same as on its
/// other stores.
pub(super) const SERVER: Server = Server {
    generation,
    durable_hold_warning: Some(
        "on Azure an expired hold keeps the servers out until a sweep or unhold ends it",
    ),
    ..java::SERVER
};

#[async_trait]
impl Provider for Azure {
    fn scheme(&self) -> Scheme {
        Scheme::Bucket { name: "az", default_prefix: java::DEFAULT_PREFIX }
    }

    fn example(&self) -> &'static str {
        "az://container/prefix"
    }

    fn server(&self) -> &'static Server {
        &SERVER
    }

    fn settings(&self) -> &'static [Setting] {
        super::settings::ALL
    }

    async fn open(&self, address: &Address, options: &Options, _: Option<Sign>) -> Result<Store> {
        connect(address, options).await
    }
}

/// Opens the Azure store at `address`.
#[cfg(feature = "azure")]
async fn connect(address: &Address, options: &Options) -> Result<Store> {
    Ok(super::store::AzureStore::connect(address, options)?.identified(options).await?.into_store())
}

/// Always fails, because this build has no Azure support.
#[cfg(not(feature = "azure"))]
async fn connect(_: &Address, _: &Options) -> Result<Store> {
    Err(crate::providers::bucket::missing_feature("azure"))
}

/// Returns the range of server versions that could have written `artifact`, an entry in the store.
/// The `doctor` command shows that range. Returns `None` if the entry is not a lock.
fn generation(artifact: &Artifact) -> Option<Generation> {
    (artifact.kind == Kind::Lock).then_some(Generation::without_flaw("lock blobs (2.x)"))
}
