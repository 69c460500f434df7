//! From flags and the environment to open stores.

use std::sync::Arc;

use tuslock::engine::{self, Tally};
use tuslock::lock::{Policy, Span, UploadId};
use tuslock::store::{Address, LockStore, LockView, Options};

use super::Context;
use super::args::{self, Thresholds};
use super::failure::{Exit, Failure};

/// Less than this can be a slow reply.
const NOTABLE_SKEW_MS: u64 = 5_000;

/// A store that was asked for, with all its settings resolved.
pub struct Choice {
    pub address: Address,
    pub options: Options,
    pub policy: Policy,
    /// The flags that name this store again, for the commands that we suggest.
    pub flags: Vec<String>,
}

impl Choice {
    pub async fn open(&self) -> Result<Arc<dyn LockStore>, Failure> {
        Ok(self.address.open(&self.options).await?)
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
        let mut choices: Vec<Choice> = Vec::new();
        for name in self.store_names() {
            let choice = self.choose(&name, thresholds)?;
            if choices.iter().all(|other| other.address != choice.address) {
                choices.push(choice);
            }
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

    fn store_names(&self) -> Vec<String> {
        if !self.globals.stores.is_empty() {
            return self.globals.stores.clone();
        }
        let from_environment =
            std::env::var("TUSLOCK_STORE").ok().filter(|name| !name.trim().is_empty());
        let servers_default = || std::env::temp_dir().join("tus").to_string_lossy().into_owned();
        vec![from_environment.unwrap_or_else(servers_default)]
    }

    pub fn choose(&self, name: &str, thresholds: Thresholds) -> Result<Choice, Failure> {
        let globals = &self.globals;
        let mut options = Options::default();
        options.concurrency = globals.concurrency;
        options.timeout = globals.timeout.unwrap_or(options.timeout);
        options.conditions = globals.s3_conditions.and_then(Into::into);
        options.endpoint =
            globals.endpoint.as_deref().map(args::endpoint).transpose().map_err(|why| {
                Failure::usage(
                    format!("bad endpoint: {why}"),
                    "write it like http://127.0.0.1:9000",
                )
            })?;

        options.same_host = globals.same_host;
        options.server_user = globals.server_user.clone();
        options.metadata_prefix =
            globals.metadata_prefix.clone().unwrap_or(options.metadata_prefix);

        let mut policy = Policy::default();
        policy.lock_age = thresholds.lock_age.unwrap_or(policy.lock_age);
        policy.stop_age = thresholds.stop_age.unwrap_or(policy.stop_age);

        let mut flags = Vec::new();
        if !globals.stores.is_empty() {
            flags.extend(["-s".into(), name.into()]);
        }
        flags.extend(globals.endpoint.iter().flat_map(|url| ["--endpoint".into(), url.clone()]));
        flags.extend(globals.same_host.then(|| "--same-host".into()));
        Ok(Choice { address: name.parse()?, options, policy, flags })
    }

    /// Tells of what a pass over a store has shown to be amiss with it.
    pub fn warn_about(&self, view: &dyn LockView, tally: &Tally) {
        let address = &view.profile().address;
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
