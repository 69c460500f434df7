//! Finds stores when the operator has named none, and decides which of them a command may use.
//!
//! Any user can start a process that looks like a server and names a store. So a command only reads
//! a store that was found that way, unless the operator confirms it on a terminal. A bucket that
//! was found is never contacted.

use std::collections::BTreeSet;
use std::fmt;

use futures::future::join_all;

use super::StoreSpec;
use super::config::Config;
use crate::cli::args::Thresholds;
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::printable;
use crate::cli::term::Ui;
use crate::engine;
use crate::sys::host::{Processes, RIGHTS_TO_SEE_OPEN_FILES};
use crate::sys::{FolderPath, FolderSample, Worker};

/// What a command will do with its stores.
#[derive(Clone, Copy, Default)]
pub struct Use<'a> {
    /// Whether it may change them.
    pub changes: bool,
    /// Whether it is `prune`, which never guesses tus-java-server's default folder.
    pub is_a_prune: bool,
    /// The uploads that it is about. Of the stores that we find, only those that have one of these
    /// uploads are used.
    pub ids: &'a [String],
    pub thresholds: Thresholds,
}

/// How we know of a store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Config,
    /// A process of this host names it, or is writing one of its uploads.
    Process,
    /// It is the folder that tus-java-server uses if the application chooses none.
    Default,
}

/// A store that the operator has not named.
pub struct Found {
    /// The name of a store in the config file, or else its address.
    pub name: String,
    /// `None` if tuslock must not or cannot open the store.
    pub spec: Option<StoreSpec>,
    pub source: Source,
    /// The server's name, if one of its processes was found.
    pub server: Option<&'static str>,
    pub pids: BTreeSet<i32>,
}

impl Source {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Process => "process",
            Self::Default => "default",
        }
    }
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.source, self.pids.first()) {
            (Source::Process, Some(pid)) => write!(f, "{} (used by pid {pid})", self.name),
            (Source::Default, _) => write!(f, "{} (the default of tus-java-server)", self.name),
            _ => f.write_str(&self.name),
        }
    }
}

impl Found {
    fn new(spec: StoreSpec, source: Source) -> Self {
        Self {
            name: spec.name.clone(),
            spec: Some(spec),
            source,
            server: None,
            pids: BTreeSet::new(),
        }
    }

    /// Returns the store's settings, if it is a folder that we can open.
    fn folder(&self) -> Option<&StoreSpec> {
        self.spec.as_ref().filter(|spec| spec.address.folder().is_some())
    }

    /// Whether the store has one of the uploads that the `ids` name. `None` if the search failed.
    async fn has_one_of(&self, ids: &[String]) -> Option<bool> {
        let Some(spec) = self.folder() else { return Some(false) };
        let uploads = engine::resolve_all(&spec.view().await.ok()?, ids).await.ok()?;
        Some(uploads.iter().any(|upload| upload.is_found))
    }
}

impl Context {
    /// Lists the config file's stores, the stores of this host's servers, and tus-java-server's
    /// default folder if that folder is in use.
    pub async fn find_stores(&self, thresholds: Thresholds) -> Result<Vec<Found>, Failure> {
        let config = self.config_for(&[])?;
        let mut found = Vec::new();
        for name in config.stores.keys() {
            found.push(Found::new(self.resolve(name, &config, thresholds)?, Source::Config));
        }
        let by_address = |address: &str| self.resolve(address, &Config::default(), thresholds);
        let default = by_address(&std::env::temp_dir().join("tus").to_string_lossy())?;
        let running = self.registry.running_stores(&default.options).await?;
        if is_in_use(&default).await && !found.iter().any(|it| has_folder_of(it, &default)) {
            found.push(Found::new(default, Source::Default));
        }
        for store in running {
            let name = store.address.to_string();
            let spec = store.is_supported.then(|| by_address(&name)).transpose()?;
            let is_known =
                |it: &&mut Found| spec.as_ref().is_some_and(|spec| has_folder_of(it, spec));
            let (server, pids) = (store.server, store.pids);
            match found.iter_mut().find(is_known) {
                Some(known) => (known.server, known.pids) = (server, pids),
                None => found.push(Found { name, spec, source: Source::Process, server, pids }),
            }
        }
        Ok(found)
    }

    /// Chooses the stores for a command that names none, and tells the operator which they are.
    pub(super) async fn unnamed_stores(&self, usage: Use<'_>) -> Result<Vec<StoreSpec>, Failure> {
        let is_unattended_change = usage.changes && !self.ui.can_ask();
        let may_use = |it: &Found| match it.source {
            Source::Default => !usage.is_a_prune,
            Source::Config | Source::Process => it.folder().is_some() && !is_unattended_change,
        };
        let found = self.find_stores(usage.thresholds).await?;
        let (mut usable, others): (Vec<_>, Vec<_>) = found.into_iter().partition(may_use);
        if usable.is_empty() {
            return Err(no_store(&others));
        }
        if usable.len() + others.len() > 1 && !usage.ids.is_empty() {
            usable = with_the_uploads(&self.ui, usable, usage.ids).await?;
        }
        // A job in cron that has lost its store must not work on another one in silence.
        let warn = if usage.changes { Ui::warn_even_if_quiet } else { Ui::warn };
        warn(&self.ui, &format!("no store was named, so tuslock uses {}", listed(&usable)));
        if !others.is_empty() {
            let left_out = listed(&others);
            self.ui.warn_even_if_quiet(&format!(
                "tuslock leaves out {left_out}; tuslock stores has the details"
            ));
        }
        if Processes::default().is_partial() {
            self.ui
                .warn(&format!("some servers may be missing, because {RIGHTS_TO_SEE_OPEN_FILES}"));
        }

        let mut stores = Vec::new();
        for found in usable {
            let must_ask = usage.changes && found.source != Source::Default;
            if !must_ask
                || self
                    .ui
                    .confirm(format!("Use {}?", printable(&found.to_string())), &self.interrupt)
                    .await?
                    == Some(true)
            {
                stores.extend(found.spec.map(|spec| StoreSpec { was_found: true, ..spec }));
            }
        }
        if stores.is_empty() {
            return Err(Failure::without_hint(
                Exit::Refused,
                "not confirmed, so nothing was changed",
            ));
        }
        Ok(stores)
    }
}

/// Keeps the `stores` that have one of the uploads. If there is none, keeps those that could not be
/// searched, so that the command reports the cause. Fails if no store is left.
async fn with_the_uploads(
    ui: &Ui,
    stores: Vec<Found>,
    ids: &[String],
) -> Result<Vec<Found>, Failure> {
    let answers = join_all(stores.iter().map(|store| store.has_one_of(ids))).await;
    if answers.iter().all(|answer| *answer == Some(false)) {
        let message = format!("no store was named, and that upload is not in {}", listed(&stores));
        return Err(Failure::usage(
            message,
            "give --store. tuslock stores lists the stores, and tuslock uploads TEXT finds an upload by its name",
        ));
    }
    let wanted = answers.contains(&Some(true)).then_some(true);
    let mut kept = Vec::new();
    for (store, answer) in stores.into_iter().zip(answers) {
        if answer == wanted {
            kept.push(store);
        } else if answer.is_none() {
            ui.warn_even_if_quiet(&format!(
                "tuslock leaves out {store}, which it could not search"
            ));
        }
    }
    Ok(kept)
}

/// Whether `found` is the same folder as `other`.
fn has_folder_of(found: &Found, other: &StoreSpec) -> bool {
    found.folder().is_some_and(|spec| spec.address.folder() == other.address.folder())
}

/// Whether the folder of tus-java-server at `store` holds an upload or a lock.
async fn is_in_use(store: &StoreSpec) -> bool {
    let Some(path) = store.address.folder().map(ToOwned::to_owned) else { return false };
    let has_entries = move || {
        let sample_of = |name| FolderSample::take(&FolderPath::find(path.join(name)));
        Ok(["uploads", "locks"].into_iter().flat_map(sample_of).any(|it| !it.is_empty()))
    };
    Worker::new(&store.name, store.options.timeout).run(has_entries).await.unwrap_or(false)
}

/// Builds the failure for a command that has no store to use. `others` are the stores that were
/// found, but that this command uses only if it is told to.
fn no_store(others: &[Found]) -> Failure {
    let message = match others {
        [] => "no store was named, and none was found on this host".into(),
        _ => format!("no store was named, and this command does not guess {}", listed(others)),
    };
    Failure::usage(
        message,
        "give --store, or set TUSLOCK_STORE. As root, tuslock stores finds the servers of this host",
    )
}

fn listed(stores: &[Found]) -> String {
    stores.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
