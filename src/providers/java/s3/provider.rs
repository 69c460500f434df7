//! The registry's entry for tus-java-server on S3.

use std::sync::Arc;

use async_trait::async_trait;

use super::S3Store;
use crate::lock::{Artifact, Kind};
use crate::providers::{bucket, java};
use crate::store::{
    Conditions, Exclusion, Flag, Generation, Location, LockStore, Options, Provider, Result,
    Scheme, Server, Setting, Value,
};

pub struct S3;

pub(super) const SERVER: Server = Server { generation, ..java::SERVER };

const ENDPOINT: Setting =
    Setting { variables: &["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], ..bucket::ENDPOINT };

const REGION: Setting = Setting {
    flags: &[Flag::global(
        "The S3 bucket's region, if the store does not name it [env: AWS_REGION]",
    )],
    variables: &["AWS_REGION", "AWS_DEFAULT_REGION"],
    is_repeated: true,
    apply: Some(|options, region| {
        options.region = given(region);
        Ok(())
    }),
    ..Setting::new("region", Value::Text("REGION"))
};

/// `AWS_PROFILE` is not among its variables, because it must not replace a store's profile.
pub(super) const PROFILE: Setting = Setting {
    flags: &[Flag::global(
        "The AWS profile, which is used even if the environment has keys [default: the store's, then AWS_PROFILE]",
    )],
    is_repeated: true,
    apply: Some(|options, profile| {
        options.profile = given(profile).or(options.profile.take());
        Ok(())
    }),
    ..Setting::new("profile", Value::Text("PROFILE"))
};

const WHICH_CONDITIONS: Value = Value::OneOf(
    "WHICH",
    &[
        ("auto", "Probe a scratch key before the first change"),
        ("delete", "Conditional PUT and DELETE, as on AWS"),
        ("put", "Conditional PUT only, as on MinIO and Ceph"),
        ("none", "Neither, as on Garage"),
    ],
);
const CONDITIONS: Setting = Setting {
    alias: Some("conditions"),
    flags: &[Flag::global("The conditional requests that the S3 store honours [default: auto]")],
    apply: Some(|options, word| {
        options.conditions = match word {
            "delete" => Some(Conditions::Delete),
            "put" => Some(Conditions::Put),
            "none" => Some(Conditions::None),
            _ => None,
        };
        Ok(())
    }),
    ..Setting::new("s3_conditions", WHICH_CONDITIONS)
};

#[async_trait]
impl Provider for S3 {
    fn scheme(&self) -> Scheme {
        Scheme::Bucket("s3")
    }

    fn example(&self) -> &'static str {
        "s3://bucket/prefix"
    }

    fn settings(&self) -> &'static [Setting] {
        &[ENDPOINT, REGION, PROFILE, CONDITIONS, bucket::METADATA_PREFIX]
    }

    async fn open(&self, location: &Location, options: &Options) -> Result<Arc<dyn LockStore>> {
        Ok(Arc::new(S3Store::connect(&location.bucket, &location.prefix(), options).await?))
    }

    /// Conditions that were configured are assumed, even where the probe finds them ignored.
    async fn prepare_scratch(
        &self,
        scratch: &Location,
        options: &mut Options,
    ) -> Result<Exclusion> {
        let configured = options.conditions.take();
        let store = S3Store::connect(&scratch.bucket, &scratch.prefix(), options).await?;
        let honoured = store.honoured().await?.as_setting();
        let assumed = configured.unwrap_or(honoured);
        options.conditions = Some(assumed);
        Ok(assumed.exclusion(honoured))
    }
}

impl Conditions {
    /// What keeps replicas apart that assume these conditions of a store that has `honoured`.
    pub fn exclusion(self, honoured: Self) -> Exclusion {
        if self == Self::None {
            Exclusion::Jitter
        } else if self > honoured {
            Exclusion::IgnoredCondition
        } else {
            Exclusion::Atomic
        }
    }
}

/// A script's `--region "$REGION"` may be empty.
fn given(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn generation(artifact: &Artifact) -> Option<Generation> {
    let is_of_a_lease = matches!(artifact.kind, Kind::Lock | Kind::Mutex);
    let current = is_of_a_lease.then_some(Generation::sound("lease objects (2.x)"));
    java::early_generation(artifact).or(current)
}
