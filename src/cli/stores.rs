//! From flags, the environment and the config file, in that order of precedence, to open stores.

use std::path::Path;
use std::sync::Arc;

use super::Context;
use super::args::{self, Thresholds};
use super::config::{Config, StoreConfig};
use super::failure::{Exit, Failure};
use crate::engine::{self, CancellationToken, Tally};
use crate::lock::{Policy, Span, UploadId};
use crate::store::throttle::throttled;
use crate::store::{Address, Error, LockStore, LockView, Options, descriptors};

/// Less than this can be a slow reply.
const NOTABLE_SKEW_MS: u64 = 5_000;

/// A store that was asked for, with all its settings resolved.
pub struct Choice {
    /// Its name in the config file, or else its address.
    pub name: String,
    pub address: Address,
    pub options: Options,
    pub policy: Policy,
    /// The flags that name this store again, for the commands that we suggest.
    pub flags: Vec<String>,
    interrupt: CancellationToken,
}

impl Choice {
    pub async fn open(&self) -> Result<Arc<dyn LockStore>, Error> {
        let store = self.address.open(&self.options).await?;
        Ok(throttled(store, self.interrupt.clone()))
    }

    /// For the commands that only look.
    pub async fn view(&self) -> Result<Arc<dyn LockView>, Failure> {
        Ok(self.open().await?)
    }

    /// A command for this store, fit to paste into a shell.
    pub fn command(&self, name: &str, subject: Option<&str>, more: &[&str]) -> String {
        let flags = self.flags.iter().map(String::as_str).chain(more.iter().copied());
        let words: Vec<&str> = match subject {
            Some(subject) if subject.starts_with('-') => flags.chain(["--", subject]).collect(),
            _ => subject.into_iter().chain(flags).collect(),
        };
        shlex::try_join(["tuslock", name].into_iter().chain(words)).unwrap_or_default()
    }
}

impl Context {
    /// The stores of a command that takes several.
    pub fn choices(&self, thresholds: Thresholds) -> Result<Vec<Choice>, Failure> {
        let mut names = self.globals.stores.clone();
        names.extend(variable("TUSLOCK_STORE").filter(|_| names.is_empty()));
        // A store that is spelt out works at 3 a.m. even if somebody has broken the usual file.
        let named =
            self.globals.config.clone().or_else(|| variable("TUSLOCK_CONFIG").map(Into::into));
        let needs_config =
            named.is_some() || names.is_empty() || names.iter().any(|name| is_bare(name));
        let config = if needs_config { Config::load(named.as_deref())? } else { Config::default() };
        if names.is_empty() {
            let servers_default =
                || std::env::temp_dir().join("tus").to_string_lossy().into_owned();
            names.push(config.default.clone().unwrap_or_else(servers_default));
        }
        let mut choices: Vec<Choice> = Vec::new();
        for name in &names {
            let choice = self.choose(name.trim(), &config, thresholds)?;
            let is_new = |other: &Choice| {
                (&other.address, &other.options.endpoint, &other.options.account)
                    != (&choice.address, &choice.options.endpoint, &choice.options.account)
            };
            if choices.iter().all(is_new) {
                choices.push(choice);
            }
        }
        // `watch` has them all open at once.
        let share = descriptors::spare() / choices.len().max(1);
        for choice in &mut choices {
            choice.options.descriptors = share;
        }
        Ok(choices)
    }

    /// The store of a command that takes one.
    pub fn choice(&self, thresholds: Thresholds) -> Result<Choice, Failure> {
        let [choice] = self
            .choices(thresholds)?
            .try_into()
            .map_err(|_| Failure::usage("this command works on one store", "give --store once"))?;
        Ok(choice)
    }

    pub fn choose(
        &self,
        name: &str,
        config: &Config,
        thresholds: Thresholds,
    ) -> Result<Choice, Failure> {
        let (address, file) = look_up(name, config)?;
        let globals = &self.globals;
        let unless_set = |value: Option<String>, variables: &[&str]| {
            value.filter(|_| variables.iter().all(|name| variable(name).is_none()))
        };
        let endpoint_variables: &[&str] = match address {
            Address::Azure { .. } => &["AZURE_STORAGE_CONNECTION_STRING"],
            _ => &["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"],
        };
        let endpoint = globals.endpoint.clone().or(unless_set(file.endpoint, endpoint_variables));

        let mut options = Options::default();
        options.endpoint = endpoint.as_deref().map(args::endpoint).transpose().map_err(|why| {
            Failure::usage(format!("bad endpoint: {why}"), "write it like http://127.0.0.1:9000")
        })?;
        options.region = unless_set(file.region, &["AWS_REGION", "AWS_DEFAULT_REGION"]);
        options.profile = unless_set(file.profile, &["AWS_PROFILE"]);
        options.account =
            unless_set(file.account, &["AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_CONNECTION_STRING"]);
        options.mechanism = file.mechanism;
        options.concurrency = globals.concurrency.or(file.concurrency.map(Into::into));
        options.timeout = globals.timeout.or(file.timeout).unwrap_or(options.timeout);
        options.conditions = globals.s3_conditions.or(file.s3_conditions).and_then(Into::into);
        options.same_host = globals.same_host || file.same_host;
        options.server_user = globals.server_user.clone().or(file.server_user);
        options.metadata_prefix = globals
            .metadata_prefix
            .clone()
            .or(file.metadata_prefix)
            .unwrap_or(options.metadata_prefix);

        let mut policy = Policy::default();
        policy.lock_age = thresholds.lock_age.or(file.lock_age).unwrap_or(policy.lock_age);
        policy.stop_age = thresholds.stop_age.or(file.stop_age).unwrap_or(policy.stop_age);

        let given = [
            ("-s", (!globals.stores.is_empty()).then(|| name.to_owned())),
            ("--config", globals.config.as_ref().map(|path| path.display().to_string())),
            ("--endpoint", globals.endpoint.clone()),
            ("--metadata-prefix", globals.metadata_prefix.clone()),
            ("--server-user", globals.server_user.clone()),
        ];
        let flags =
            given.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten();
        let flags = flags.chain(globals.same_host.then(|| "--same-host".into())).collect();
        let name = if config.stores.contains_key(name) { name.into() } else { address.to_string() };
        Ok(Choice { name, address, options, policy, flags, interrupt: self.interrupt.token() })
    }

    /// Tells of what a pass over a store has shown to be amiss with it.
    pub fn warn_about(&self, view: &dyn LockView, tally: &Tally) {
        let address = &view.profile().address;
        view.profile().caveat.iter().for_each(|caveat| self.ui.warn(caveat));
        if tally.is_mixed() {
            self.ui.warn(&format!(
                "{address} has both lease folders (2.x) and kernel locks (1.x). The two do not exclude each other, so servers of both kinds can write one upload at once"
            ));
        }
        let offset = view.clock().offset_ms();
        if offset.unsigned_abs() >= NOTABLE_SKEW_MS {
            let skew = Span(std::time::Duration::from_millis(offset.unsigned_abs()));
            let side = if offset < 0 { "ahead of" } else { "behind" };
            self.ui.warn(&format!(
                "clock skew: this machine is {skew} {side} {address}. Locks were judged by the earlier clock"
            ));
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Whether it could be a store's name in the config file.
fn is_bare(name: &str) -> bool {
    !name.contains(['/', ':', '='])
}

/// The address that `name` stands for, with its settings if the config file has it.
fn look_up(name: &str, config: &Config) -> Result<(Address, StoreConfig), Failure> {
    let Some(file) = config.stores.get(name) else {
        if is_bare(name) && !config.stores.is_empty() && !Path::new(name).exists() {
            let known: Vec<_> = config.stores.keys().map(String::as_str).collect();
            let message = format!(
                "{} has no store called {name}, and there is no such folder",
                config.path.display()
            );
            return Err(Failure::usage(message, format!("it has: {}", known.join(", "))));
        }
        return Ok((name.parse()?, StoreConfig::default()));
    };
    let mut address = file.address.parse()?;
    if let (Address::Disk(path) | Address::Tusd(path), Some(folder)) =
        (&mut address, config.path.parent())
    {
        // Cron starts in a folder of its own choosing.
        *path = folder.join(&*path);
    }
    Ok((address, file.clone()))
}

/// The uploads that `texts` name, each once. One bad id stops the command before it acts on any.
pub async fn resolve_ids(view: &dyn LockView, texts: &[String]) -> Result<Vec<UploadId>, Failure> {
    let (mut ids, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for text in texts {
        let id = engine::resolve(view, text).await?;
        if seen.insert(id.clone()) {
            ids.push(id);
        }
    }
    Ok(ids)
}

/// The exit of a command that went through several stores. A missing store among others is not
/// wrong usage: the others were served.
pub fn combined(exits: &[Exit]) -> Exit {
    match exits.iter().copied().max().unwrap_or(Exit::Done) {
        Exit::Usage if exits.iter().any(|&exit| exit != Exit::Usage) => Exit::Incomplete,
        worst => worst,
    }
}
