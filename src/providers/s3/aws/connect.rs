//! Sets up the SDK's client: its endpoint, region, timeouts and retries.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aws_config::SdkConfig;
use aws_config::identity::IdentityCache;
use aws_config::profile::ProfileSet;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_s3::config::{
    self, ConfigBag, Intercept, Region, RequestChecksumCalculation, ResponseChecksumValidation,
    RuntimeComponents, StalledStreamProtectionConfig,
};
use aws_sdk_s3::error::BoxError;
use aws_types::os_shim_internal::{Env, Fs};
use aws_types::service_config::ServiceConfigKey;
use url::Url;

use super::credentials::ChosenCredentials;
use super::https;
use crate::error::Cause;
use crate::providers::bucket;
use crate::providers::s3::settings::S3Settings;
use crate::store::{Error, ErrorKind, Result, StoreClock};

const ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const DEFAULT_REGION: &str = "us-east-1";

/// Builds the S3 client from `settings`, the environment and the AWS profile. Returns the client
/// and the source of its credentials. The client shows the headers of each reply to `reader`.
pub(super) async fn client(
    settings: &S3Settings,
    reader: HeaderReader,
) -> Result<(Client, ChosenCredentials)> {
    let profiles = read_profiles(settings).await;
    let identity = ChosenCredentials::choose(settings, profiles.as_ref())?;
    let profiles = profiles.unwrap_or_default();
    let http = https::client(&profiles)?;
    // By default the SDK has no read timeout, and would wait forever for a silent server.
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(settings.timeout)
        .operation_attempt_timeout(settings.timeout)
        .operation_timeout(settings.timeout * (ATTEMPTS + 1))
        .build();
    let retries =
        RetryConfig::standard().with_max_attempts(ATTEMPTS).with_initial_backoff(FIRST_BACKOFF);

    let mut loader = aws_config::from_env()
        .no_credentials()
        .http_client(http.clone())
        .timeout_config(timeouts.clone())
        .retry_config(retries.clone())
        .identity_cache(IdentityCache::lazy().load_timeout(settings.timeout * ATTEMPTS).build());
    if let Some(region) = &settings.region {
        loader = loader.region(Region::new(region.clone()));
    }
    let shared = loader.profile_name(profile_name(settings)).load().await;
    let region = shared.region().map(|region| region.as_ref().trim()).filter(|it| !it.is_empty());
    let region = region.or(profiles.get("region")).unwrap_or(DEFAULT_REGION);
    let region = Region::new(region.to_owned());
    tracing::debug!("AWS credentials: {}; region {region}", identity.finding());

    let provider_config = ProviderConfig::without_region()
        .with_region(Some(region.clone()))
        .with_http_client(http)
        .with_timeout_config(timeouts)
        .with_retry_config(retries)
        .with_use_fips(shared.use_fips())
        .with_use_dual_stack(shared.use_dual_stack());
    let mut config = config::Builder::from(&shared)
        .region(region)
        .credentials_provider(identity.provider(provider_config, settings.timeout))
        // Our timeouts already end a request that stalls, and this check costs time in each one.
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .interceptor(reader);
    if let Some(endpoint) = endpoint(settings, &shared)? {
        // Stores other than AWS rarely have a host name for each bucket, so we put the bucket's
        // name in the path. Some of them refuse the CRC32 header, so we use checksums only where
        // they are required.
        config = config
            // The SDK appends the bucket's name directly, so the URL must end with a slash.
            .endpoint_url(format!("{}/", endpoint.as_str().trim_end_matches('/')))
            .force_path_style(true)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    }
    Ok((Client::from_conf(config.build()), identity))
}

/// Returns the name of the profile to use. We choose it ourselves, because the SDK would treat an
/// empty `AWS_PROFILE` as a profile name.
fn profile_name(settings: &S3Settings) -> String {
    let named = settings.profile.clone().or(bucket::variable("AWS_PROFILE"));
    named.unwrap_or("default".into())
}

/// Reads the AWS config and credentials files, and selects the profile to use.
async fn read_profiles(settings: &S3Settings) -> Result<ProfileSet> {
    let selected = Some(profile_name(settings).into());
    let read =
        aws_config::profile::load(&Fs::real(), &Env::real(), &Default::default(), selected).await;
    read.map_err(|error| {
        Error::cannot(ErrorKind::Denied, "read the AWS profiles", Cause::innermost(&error))
            .with_hint("fix that file, or use no profile and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    })
}

/// Returns the endpoint from our settings or the AWS configuration, or `None` for AWS's default.
fn endpoint(settings: &S3Settings, shared: &SdkConfig) -> Result<Option<Url>> {
    if settings.endpoint.is_some() {
        return Ok(settings.endpoint.clone());
    }
    let key = ServiceConfigKey::builder()
        .service_id("S3")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url");
    let for_s3 = key.build().ok().and_then(|key| shared.service_config()?.load_config(key));
    let configured = for_s3.as_deref().or(shared.endpoint_url());
    configured.filter(|url| !url.trim().is_empty()).map(bucket::parse_endpoint).transpose()
}

/// Learns the store's time and its software from the headers of each reply.
#[derive(Debug)]
pub(super) struct HeaderReader {
    pub clock: StoreClock,
    pub is_minio: Arc<AtomicBool>,
}

impl Intercept for HeaderReader {
    fn name(&self) -> &'static str {
        "HeaderReader"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let headers = context.response().headers();
        self.clock.observe_http_date(headers.get("date"));
        if headers.get("server").is_some_and(|software| software.starts_with("MinIO")) {
            self.is_minio.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}
