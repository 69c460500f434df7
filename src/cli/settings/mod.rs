//! Resolves which stores a command uses, and their settings. Flags override the environment, and
//! the environment overrides the config file.

mod config;
mod flags;
mod found;
mod spec;

use std::path::{Path, PathBuf};

use self::config::{Config, StoreConfig};
pub use self::flags::{HEADING, StoreFlags};
pub use self::found::{Found, Source, Use};
pub use self::spec::StoreSpec;
use super::args::Thresholds;
use super::context::Context;
use super::failure::Failure;
use super::present::Suggestions;
use crate::lock::Policy;
use crate::store::{Address, Options, Provider, Registry, Setting, SettingKind};
use crate::sys::descriptors;

impl Context {
    /// Returns the stores that the command works on. They come from the first of these that names
    /// one: `--store`, `TUSLOCK_STORE`, and the config file's default. If none does, we look for
    /// stores on this host.
    pub async fn stores(&self, usage: Use<'_>) -> Result<Vec<StoreSpec>, Failure> {
        let mut stores = self.named_stores(usage.thresholds)?;
        if stores.is_empty() {
            stores = self.unnamed_stores(usage).await?;
        }
        // `watch` has all stores open at once, so divide the free file descriptors among them.
        let files_per_store = descriptors::spare() / stores.len();
        for store in &mut stores {
            store.options.max_open_files = files_per_store;
        }
        Ok(stores)
    }

    /// Returns the stores that the operator has named, each only once.
    fn named_stores(&self, thresholds: Thresholds) -> Result<Vec<StoreSpec>, Failure> {
        let mut names = self.globals.store_flags.stores.clone();
        if names.is_empty() {
            names.extend(variable("TUSLOCK_STORE"));
        }
        let config = self.config_for(&names)?;
        if names.is_empty() {
            names.extend(config.default.clone());
        }
        let mut stores: Vec<StoreSpec> = Vec::new();
        for name in &names {
            let store = self.resolve(name.trim(), &config, thresholds)?;
            if !stores.iter().any(|other| is_same_store(other, &store)) {
                stores.push(store);
            }
        }
        Ok(stores)
    }

    /// Like [`Context::stores`], for a command that takes `--store` only once. There can still be
    /// several stores, if the operator has named none.
    pub async fn named_store_or_all_found(
        &self,
        usage: Use<'_>,
    ) -> Result<Vec<StoreSpec>, Failure> {
        let stores = self.stores(usage).await?;
        if stores.len() > 1 && !stores.iter().all(|store| store.was_found) {
            return Err(one_store_only());
        }
        Ok(stores)
    }

    /// Like [`Context::stores`], for a command that works on exactly one store.
    pub async fn store(&self, usage: Use<'_>) -> Result<StoreSpec, Failure> {
        let [store] = self.stores(usage).await?.try_into().map_err(|_| one_store_only())?;
        Ok(store)
    }

    /// Returns the folder `path` as a store, and ignores `TUSLOCK_STORE` and the config file.
    pub fn folder(&self, path: &Path) -> Result<StoreSpec, Failure> {
        self.resolve(&path.to_string_lossy(), &Config::default(), Thresholds::default())
    }

    /// Returns a builder for the commands that we suggest to the operator. Those commands repeat
    /// the flags of the current command that are needed to find `store`.
    pub fn suggestions(&self, store: &StoreSpec) -> Suggestions {
        let StoreFlags { stores, given, .. } = &self.globals.store_flags;
        let mut flags = Vec::new();
        if let Some(path) = &self.globals.config {
            flags.extend(["--config".into(), path.display().to_string()]);
        }
        for setting in self.registry.settings() {
            // `is_repeated` marks the settings that are needed to find the store.
            if let Some(value) = given.get(setting.key).filter(|_| setting.is_repeated) {
                flags.push(format!("--{}", setting.flag_name()));
                if !matches!(setting.kind, SettingKind::Switch) {
                    flags.push(value.clone());
                }
            }
        }
        Suggestions {
            store: store.as_typed.clone(),
            is_store_implied: stores.is_empty() && !store.was_found,
            has_servers: !store.servers.is_empty(),
            flags,
        }
    }

    /// Loads the config file only if `--config` or `TUSLOCK_CONFIG` names it, or if it may be
    /// needed to find the stores in `names`. Otherwise returns an empty config. So a store's full
    /// address still works when the default config file is broken.
    fn config_for(&self, names: &[String]) -> Result<Config, Failure> {
        let from_variable = variable("TUSLOCK_CONFIG").map(PathBuf::from);
        let named = self.globals.config.clone().or(from_variable);
        if named.is_some() || names.is_empty() || names.iter().any(|name| is_plain_name(name)) {
            Config::load(named.as_deref(), &self.registry)
        } else {
            Ok(Config::default())
        }
    }

    /// Returns the address and all settings of the store `name`, which is either a name in the
    /// config file or an address. The flags in `thresholds` override the config file.
    fn resolve(
        &self,
        name: &str,
        config: &Config,
        thresholds: Thresholds,
    ) -> Result<StoreSpec, Failure> {
        let address = self.locate(name, config)?;
        let configured = config.stores.get(name);
        let file = configured.cloned().unwrap_or_default();

        let mut policy = Policy::default();
        policy.lock_age = thresholds.lock_age.or(file.lock_age).unwrap_or(policy.lock_age);
        policy.stop_age = thresholds.stop_age.or(file.stop_age).unwrap_or(policy.stop_age);
        Ok(StoreSpec {
            name: if configured.is_some() { name.into() } else { address.to_string() },
            as_typed: name.into(),
            was_found: false,
            servers: file.servers.clone(),
            options: self.options(&address, &file, &config.path)?,
            registry: self.registry.clone(),
            address,
            policy,
        })
    }

    /// Returns the address for `name`, which is either a store's name in the config file or an
    /// address.
    fn locate(&self, name: &str, config: &Config) -> Result<Address, Failure> {
        if let Some(StoreConfig { address: Some(address), .. }) = config.stores.get(name) {
            // A relative path is relative to the config file, not to the working directory, because
            // cron chooses its own working directory.
            let config_folder = config.path.parent().unwrap_or(Path::new(""));
            return Ok(self.registry.parse(address)?.map_folder(|it| config_folder.join(it)));
        }
        if is_plain_name(name) && !config.stores.is_empty() && !Path::new(name).exists() {
            let file = config.path.display();
            let known: Vec<_> = config.stores.keys().map(String::as_str).collect();
            return Err(Failure::usage(
                format!("{file} has no store called {name}, and there is no such folder"),
                format!("it has: {}", known.join(", ")),
            ));
        }
        Ok(self.registry.parse(name)?)
    }

    /// Builds the options for opening the store at `address`. `file` is the store's entry in the
    /// config file. A flag overrides a value in `file`. We also ignore a store setting in `file` if
    /// an environment variable sets it, because the environment overrides the config file. A
    /// relative folder in `file` is relative to the folder that contains `config_path`.
    fn options(
        &self,
        address: &Address,
        file: &StoreConfig,
        config_path: &Path,
    ) -> Result<Options, Failure> {
        let given = &self.globals.store_flags.given;
        let mut options = Options::default();
        options.concurrency = self.globals.concurrency.or(file.concurrency.map(Into::into));
        options.timeout = self.globals.timeout.or(file.timeout).unwrap_or(options.timeout);
        options.interrupt = self.interrupt.token();
        options.shows_secrets = self.globals.show_secrets;
        let provider = self.registry.provider_of(address)?;
        for setting in self.registry.settings() {
            let key = setting.key;
            let configured = file.settings.get(key).filter(|_| !has_variable(provider, setting));
            let configured = configured.map(|value| match (setting.kind, config_path.parent()) {
                (SettingKind::Folder, Some(folder)) => {
                    folder.join(value).to_string_lossy().into_owned()
                }
                _ => value.clone(),
            });
            if let Some(flag) = given.get(key) {
                options.settings.set_from_a_flag(key, flag);
            } else if let Some(value) = configured {
                options.settings.set(key, value);
            }
        }
        self.registry.check_settings(&options.settings)?;
        Ok(options)
    }
}

/// Returns the environment variable `name`, or `None` if it is unset or blank.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Whether an environment variable sets `setting`. Several providers (kinds of store) can share a
/// setting, and each has its own variables for it. So if `provider` defines the setting, we check
/// the variables of that provider.
fn has_variable(provider: &dyn Provider, setting: &Setting) -> bool {
    let own = provider.settings().iter().find(|own| own.key == setting.key);
    own.unwrap_or(setting).variables.iter().any(|name| variable(name).is_some())
}

/// Whether `name` could be a store's name in the config file, because it has no path or URL syntax.
fn is_plain_name(name: &str) -> bool {
    !name.contains(['/', ':', '='])
}

/// Whether `first` and `second` are the same store. They must have the same address, and the same
/// value for every setting that selects the store. A `/` at the end of a value is ignored.
fn is_same_store(first: &StoreSpec, second: &StoreSpec) -> bool {
    let is_same_value = |setting: &&Setting| {
        let values = [first, second].map(|store| store.options.settings.get(setting));
        let [first, second] = values.map(|value| value.map(|it| it.trim_end_matches('/')));
        first == second
    };
    let settings = first.registry.settings();
    first.address == second.address
        && settings.iter().filter(|setting| setting.selects_the_store).all(is_same_value)
}

fn one_store_only() -> Failure {
    Failure::usage("this command works on one store", "give --store once")
}

/// Returns the names of the stores in the config file, or none if that file cannot be read.
pub fn store_names(config: Option<PathBuf>, registry: &Registry) -> Vec<String> {
    let named = config.or(variable("TUSLOCK_CONFIG").map(PathBuf::from));
    let config = Config::load(named.as_deref(), registry).unwrap_or_default();
    config.stores.into_keys().collect()
}
