//! The registry's entry for tus-java-server on Azure.

use std::sync::Arc;

use async_trait::async_trait;

use super::AzureStore;
use crate::lock::{Artifact, Kind};
use crate::providers::{bucket, java};
use crate::store::{
    Generation, Location, LockStore, Options, Provider, Result, Scheme, Server, Setting, Value,
};

pub struct Azure;

pub(super) const SERVER: Server = Server {
    generation,
    durable_hold_warning: Some(
        "on Azure an expired hold keeps the servers out until a sweep or unhold ends it",
    ),
    ..java::SERVER
};

const ENDPOINT: Setting =
    Setting { variables: &["AZURE_STORAGE_CONNECTION_STRING"], ..bucket::ENDPOINT };

/// It has no variables, because the environment must not replace a store's account.
const ACCOUNT: Setting = Setting {
    apply: Some(|options, account| {
        options.account = Some(account.into());
        Ok(())
    }),
    ..Setting::new("account", Value::Text("ACCOUNT"))
};

#[async_trait]
impl Provider for Azure {
    fn scheme(&self) -> Scheme {
        Scheme::Bucket("az")
    }

    fn example(&self) -> &'static str {
        "az://container/prefix"
    }

    fn settings(&self) -> &'static [Setting] {
        &[ENDPOINT, ACCOUNT, bucket::METADATA_PREFIX]
    }

    async fn open(&self, location: &Location, options: &Options) -> Result<Arc<dyn LockStore>> {
        Ok(Arc::new(AzureStore::connect(&location.bucket, &location.prefix(), options)?))
    }
}

fn generation(artifact: &Artifact) -> Option<Generation> {
    (artifact.kind == Kind::Lock).then_some(Generation::sound("lock blobs (2.x)"))
}
