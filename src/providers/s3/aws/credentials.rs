//! Chooses where the AWS credentials come from.
//!
//! We choose one source and never fall back to another, so a failure cannot make tuslock act as a
//! different user. We consider the sources in the same order as the SDK, except that the profile
//! configured for a store comes first.

use std::fmt;
use std::time::Duration;

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::{Profile, ProfileFileCredentialsProvider, ProfileSet};
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_sdk_s3::error::ErrorMetadata;

use super::https::TRUST_HINT;
use crate::error::Cause;
use crate::providers::bucket::{chain, variable};
use crate::providers::s3::settings::S3Settings;
use crate::store::{Check, Error, ErrorKind, Result};

/// The chosen source of credentials.
pub(super) struct ChosenCredentials {
    pub source: Source,
    /// The profile in `AWS_PROFILE`, if it is ignored because the environment has access keys.
    ignored_profile: Option<String>,
}

/// The places from which AWS credentials can come.
#[derive(Clone, Debug)]
pub(super) enum Source {
    Environment,
    Profile(String, Method),
    WebIdentity,
    Container,
    Instance,
}

/// How a profile gets its credentials. If the profile assumes a role, this can be the method of its
/// source profile.
#[derive(Clone, Copy, Debug)]
pub(super) enum Method {
    Keys,
    Role,
    Sso,
    Login,
    Process,
}

/// The profile settings that select each method, in the order in which the SDK checks them.
const METHODS: [(&str, Method); 9] = [
    ("credential_source", Method::Role),
    ("web_identity_token_file", Method::Role),
    ("sso_session", Method::Sso),
    ("sso_start_url", Method::Sso),
    ("login_session", Method::Login),
    ("credential_process", Method::Process),
    ("role_arn", Method::Role),
    ("aws_access_key_id", Method::Keys),
    ("aws_secret_access_key", Method::Keys),
];

impl ChosenCredentials {
    /// Chooses the source of credentials. `profiles` is the result of reading the AWS config files.
    /// An error there is ignored if we use the access keys in the environment.
    pub fn choose(settings: &S3Settings, profiles: Result<&ProfileSet, &Error>) -> Result<Self> {
        let env_profile = variable("AWS_PROFILE");
        check_profiles_agree(settings, env_profile.as_deref())?;
        // As in every AWS tool, access keys in the environment override `AWS_PROFILE`.
        if settings.profile.is_none() && keys_in_the_environment().is_some() {
            let has_credentials = profiles.is_ok_and(|profiles| method(profiles).is_some());
            let ignored_profile = env_profile.filter(|_| has_credentials);
            return Ok(Self { source: Source::Environment, ignored_profile });
        }

        let profiles = profiles.map_err(Clone::clone)?;
        let is_profile_named = settings.profile.is_some() || env_profile.is_some();
        let is_in_a_container = ["RELATIVE", "FULL"]
            .iter()
            .any(|form| variable(&format!("AWS_CONTAINER_CREDENTIALS_{form}_URI")).is_some());
        let source = match method(profiles) {
            Some(method) => Source::Profile(profiles.selected_profile().into(), method),
            None if is_profile_named => return Err(unusable_profile(profiles)),
            None if variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() => Source::WebIdentity,
            None if is_in_a_container => Source::Container,
            None => Source::Instance,
        };
        Ok(Self { source, ignored_profile: None })
    }

    /// Returns the SDK provider that loads credentials from the chosen source. `timeout` is the
    /// timeout of one S3 request.
    pub fn provider(&self, config: ProviderConfig, timeout: Duration) -> SharedCredentialsProvider {
        // Time out just before the request does, so that the error names the slow credential source
        // as the cause, and not the store.
        let timeout = timeout * 9 / 10;
        SharedCredentialsProvider::new(Reloading { source: self.source.clone(), config, timeout })
    }

    /// Describes the source of the credentials, for `doctor` and the debug log.
    pub fn finding(&self) -> String {
        match &self.ignored_profile {
            Some(profile) => format!("{}, and not the profile {profile}", self.source),
            None => self.source.to_string(),
        }
    }

    /// Returns the `doctor` check that names the source of the credentials. The check is a warning
    /// if keys in the environment override `AWS_PROFILE`.
    pub fn check(&self) -> Check {
        const NAME: &str = "credentials";
        let finding = format!("requests are signed with {}", self.finding());
        match &self.ignored_profile {
            Some(profile) => {
                let fix = format!(
                    "if those keys are for the wrong account, unset them or pass --profile {profile}"
                );
                Check::warn(NAME, finding, fix)
            }
            None => Check::pass(NAME, finding),
        }
    }

    /// Builds the error for credentials that could not be loaded, with a hint for their source.
    pub fn failure(&self, action: &str, error: &CredentialsError) -> Error {
        if let Some(untrusted) = Error::untrusted(action, error, TRUST_HINT) {
            return untrusted;
        }
        let source = &self.source;
        let failed = |why: String| Error::cannot(ErrorKind::Denied, action, why.as_str());
        if let Source::Instance = source {
            let cause = cause(error);
            let why = format!(
                "no AWS credentials could be loaded: none are set, and loading {source} failed: {cause}"
            );
            return failed(why)
                .with_hint("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass --profile");
        }
        let failed = failed(format!("no AWS credentials came from {source}: {}", cause(error)));
        let aws = |command: &str, profile: &str| {
            format!("aws {command} --profile {}", shlex::try_quote(profile).unwrap_or_default())
        };
        match source {
            Source::Profile(name, Method::Sso) => {
                failed.with_command("sign in again", &aws("sso login", name))
            }
            Source::Profile(name, Method::Login) => {
                failed.with_command("sign in again", &aws("login", name))
            }
            Source::Profile(name, Method::Process) => failed.with_command(
                "fix that process; to test it",
                &aws("sts get-caller-identity", name),
            ),
            Source::WebIdentity => failed.with_hint(
                "check AWS_WEB_IDENTITY_TOKEN_FILE, AWS_ROLE_ARN and the role's trust policy",
            ),
            Source::Container => failed.with_hint("check the role of the task or the pod"),
            _ => {
                failed.with_hint("check its keys, and the trust policy of any role that it assumes")
            }
        }
    }
}

/// Reads the access keys from the environment. The values are trimmed, because a Kubernetes secret
/// often ends with a newline.
fn keys_in_the_environment() -> Option<Credentials> {
    let key_id = variable("AWS_ACCESS_KEY_ID")?;
    let secret = variable("AWS_SECRET_ACCESS_KEY").or(variable("SECRET_ACCESS_KEY"))?;
    Some(Credentials::new(key_id, secret, variable("AWS_SESSION_TOKEN"), None, "environment"))
}

/// Returns how the selected profile gets its credentials, or `None` if it has none. If the profile
/// names a `source_profile`, returns the method of that source profile, unless that method is plain
/// access keys.
fn method(profiles: &ProfileSet) -> Option<Method> {
    let method_of = |profile: &Profile| METHODS.iter().find(|(key, _)| profile.get(key).is_some());
    let selected = profiles.get_profile(profiles.selected_profile())?;
    let base = selected.get("source_profile").and_then(|name| profiles.get_profile(name));
    match base.and_then(method_of) {
        Some(&(_, Method::Keys)) | None => method_of(selected).map(|&(_, method)| method),
        Some(&(_, method)) => Some(method),
    }
}

/// Fails if the store's configuration and `AWS_PROFILE` name different profiles. We do not pick
/// one, because we cannot tell whether the operator set `AWS_PROFILE` for this store or for other
/// work.
fn check_profiles_agree(settings: &S3Settings, env_profile: Option<&str>) -> Result<()> {
    let store_profile = settings.profile.as_deref().filter(|_| !settings.is_profile_from_a_flag);
    match store_profile.zip(env_profile) {
        Some((ours, other)) if ours != other => {
            let why =
                format!("the store uses the AWS profile {ours}, but AWS_PROFILE names {other}");
            Err(Error::new(ErrorKind::Invalid, why)
                .with_hint("unset AWS_PROFILE, or choose one of the two with --profile"))
        }
        _ => Ok(()),
    }
}

/// Builds the error for a selected profile that is missing or has no credentials.
fn unusable_profile(profiles: &ProfileSet) -> Error {
    let name = profiles.selected_profile();
    if profiles.get_profile(name).is_some() {
        let why = format!("the AWS profile {name} has no credentials");
        return Error::new(ErrorKind::Invalid, why).with_hint(
            "add credentials to it. To use the role of this machine or pod, do not set a profile in the store, --profile or AWS_PROFILE",
        );
    }
    let mut known: Vec<_> = profiles.profiles().collect();
    known.sort_unstable();
    let hint = match known.as_slice() {
        [] => "no profiles are defined in ~/.aws/config, or in the file that AWS_CONFIG_FILE names"
            .into(),
        known => format!("the known profiles are: {}", known.join(", ")),
    };
    let why = format!("there is no AWS profile called {name}");
    Error::new(ErrorKind::Invalid, why).with_hint(hint)
}

/// Returns why the credentials could not be loaded: the service's error code and message if it sent
/// any, and otherwise the innermost error.
fn cause(error: &CredentialsError) -> Cause {
    match chain(error).find_map(|cause| cause.downcast_ref::<ErrorMetadata>()) {
        Some(reply) => {
            let parts: Vec<_> = [reply.code(), reply.message()].into_iter().flatten().collect();
            Cause::quoting(&parts.join(": "))
        }
        None => Cause::innermost(error),
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Environment => f.write_str("the keys in the environment"),
            Self::Profile(name, method) => {
                let what = match method {
                    Method::Keys => "keys",
                    Method::Role => "role",
                    Method::Sso => "SSO session",
                    Method::Login => "login session",
                    Method::Process => "credential_process",
                };
                write!(f, "the {what} of the profile {name}")
            }
            Self::WebIdentity => f.write_str("the web identity in the environment"),
            Self::Container => f.write_str("the container's role"),
            Self::Instance => f.write_str("the instance's role"),
        }
    }
}

/// A credentials provider that reads its source again on every call.
///
/// The S3 client calls this provider when the credentials are about to expire, or after 15 minutes
/// if they have no expiry. The SDK's providers read a profile only once, so each call creates a new
/// provider.
#[derive(Debug)]
struct Reloading {
    source: Source,
    config: ProviderConfig,
    timeout: Duration,
}

impl ProvideCredentials for Reloading {
    /// Loads the credentials with a new SDK provider for the source. Fails after `self.timeout`.
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        let config = &self.config;
        let provider: Box<dyn ProvideCredentials> = match &self.source {
            Source::Environment => {
                let keys = keys_in_the_environment();
                let keys = keys.ok_or_else(CredentialsError::not_loaded_no_source);
                return future::ProvideCredentials::ready(keys);
            }
            Source::Profile(name, _) => Box::new(
                ProfileFileCredentialsProvider::builder()
                    .configure(config)
                    .profile_name(name)
                    .build(),
            ),
            Source::WebIdentity => {
                Box::new(WebIdentityTokenCredentialsProvider::builder().configure(config).build())
            }
            Source::Container => {
                Box::new(EcsCredentialsProvider::builder().configure(config).build())
            }
            Source::Instance => {
                Box::new(ImdsCredentialsProvider::builder().configure(config).build())
            }
        };
        future::ProvideCredentials::new(async move {
            let in_time = tokio::time::timeout(self.timeout, provider.provide_credentials()).await;
            in_time.unwrap_or(Err(CredentialsError::provider_timed_out(self.timeout)))
        })
    }
}
