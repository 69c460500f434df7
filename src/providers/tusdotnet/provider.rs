//! Describes tusdotnet to the rest of tuslock: its address scheme, its settings and its behaviour.

use async_trait::async_trait;

use super::sidecars;
use crate::lock::{Artifact, Kind};
use crate::providers::ALLOW_EMPTY;
use crate::providers::folder::{
    self, FolderSettings, OTHER_HOSTS, SAME_HOST, SERVER_USER, TRUST_SIZES,
};
use crate::store::{
    Address, Error, ErrorKind, Exclusion, Flag, Generation, Options, Provider, Result, Scheme,
    Server, Setting, SettingKind, Sign, Store,
};
use crate::sys::FolderSample;

/// Opens the upload folders of tusdotnet servers.
pub struct Tusdotnet;

/// How tusdotnet behaves, and the texts that describe this behaviour in tuslock's messages.
pub(super) const SERVER: Server = Server {
    name: "tusdotnet",
    generation,
    signal_ignored_by: "This server has no stop signal",
    needs_a_disconnect: true,
    // tusdotnet uses the size of the data file as the offset, so the two always agree.
    repairs_its_offset: true,
    risk_to_a_moving_upload: "its client must resume it",
    risk_to_a_complete_upload: "the application's completion callback may still be working on it",
    why_release_is_slow: "tusdotnet waits for a silent client until its read timeout, which is 60 s by default",
    risk_of_force: "Forcing does not stop a live request. When that request ends, it removes the next request's lock.",
    unforceable_lock: "data file open",
    why_progress_is_hidden: "its data file is missing",
    durable_hold_warning: Some(
        "tusdotnet's locks never expire, so an expired hold keeps the servers out until unhold or a sweep removes it",
    ),
    ..Server::PLAIN
};

const LOCK_DIR: Setting = Setting {
    flags: &[Flag::global(
        "The folder of tusdotnet's DiskFileLockProvider; hold needs it [default: the upload folder]",
    )],
    is_repeated: true,
    selects_the_store: true,
    ..Setting::new("lock_dir", SettingKind::Folder)
};

/// Returns the value of `--lock-dir`, if the operator has passed that flag.
pub(super) fn lock_dir(options: &Options) -> Option<&str> {
    options.settings.get(&LOCK_DIR)
}

#[async_trait]
impl Provider for Tusdotnet {
    fn scheme(&self) -> Scheme {
        Scheme::Folder("tusdotnet")
    }

    fn example(&self) -> &'static str {
        "tusdotnet:/path"
    }

    fn server(&self) -> &'static Server {
        &SERVER
    }

    fn settings(&self) -> &'static [Setting] {
        &[LOCK_DIR, SERVER_USER, SAME_HOST, OTHER_HOSTS, TRUST_SIZES, ALLOW_EMPTY]
    }

    /// Looks for a data file `<id>` together with its `<id>.uploadlength`.
    fn recognise(&self, folder: &FolderSample) -> Option<Sign> {
        let has_data =
            |name: &&str| name.strip_suffix(sidecars::LENGTH).is_some_and(|id| folder.has_file(id));
        match folder.names_ending_with(sidecars::LENGTH).find(has_data) {
            Some(name) => Some(Sign::sure(folder.path(), format!("{name} is a file of tusdotnet"))),
            None => folder::weak_sign(folder),
        }
    }

    async fn open(
        &self,
        address: &Address,
        options: &Options,
        sign: Option<Sign>,
    ) -> Result<Store> {
        super::open(address, options, sign).await
    }

    /// Always fails: the lock file of a crashed tusdotnet stays forever, so no other simulated
    /// server could take over the upload.
    fn check_simulated_crashes(&self) -> Result<()> {
        let why =
            "the marker of a crashed tusdotnet stays forever, so no other replica could take over";
        Err(Error::new(ErrorKind::Unsupported, why).with_hint("use --scenario stampede"))
    }

    /// Changes the settings so that this process acts as the servers, and keeps their locks in the
    /// temporary store `scratch`. Returns `Atomic`, because only one server can create a lock file.
    async fn prepare_simulation(
        &self,
        scratch: &Address,
        options: &mut Options,
    ) -> Result<Exclusion> {
        FolderSettings::act_as_the_servers(&mut options.settings);
        options.settings.set(LOCK_DIR.key, scratch.require_folder()?.to_string_lossy());
        Ok(Exclusion::Atomic)
    }
}

/// Returns the lock format that `doctor` reports for the store entry `artifact`, or `None` if the
/// entry is not a lock. tusdotnet has only one format.
fn generation(artifact: &Artifact) -> Option<Generation> {
    (artifact.kind == Kind::Lock).then_some(Generation::without_flaw("tusdotnet's markers"))
}
