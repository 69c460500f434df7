//! Describes tuspyserver to the rest of tuslock: its address scheme, its settings and its
//! behaviour.

use async_trait::async_trait;

use super::{LOCKS, info};
use crate::lock::{Artifact, Kind};
use crate::providers::folder::{FolderSettings, SAME_HOST, SERVER_USER};
use crate::store::{
    Address, Exclusion, Generation, Options, Provider, Registry, Result, Scheme, Server, Setting,
    Store,
};
use crate::sys::{FolderSample, cannot_open};

/// Opens the upload folders of tuspyserver.
pub struct Tuspy;

/// How tuspyserver behaves, and the texts that describe this behaviour in tuslock's messages.
pub(super) const SERVER: Server = Server {
    generation,
    signal_ignored_by: "This server has no stop signal",
    needs_a_disconnect: true,
    repairs_its_offset: false,
    risk_to_a_moving_upload: "its client must resume it",
    risk_to_a_complete_upload: "its request may be about to save the offset",
    why_release_is_slow: "tuspyserver waits for a silent client until that connection ends",
    risk_of_force: "Its lock is never forced: a second writer would corrupt the upload.",
    unforceable_lock: "kernel lock",
    why_progress_is_hidden: "its data file is missing",
    hold_warning: Some(
        "a PATCH for a held upload freezes its whole tuspyserver worker for up to 30 s, and then gets 503. DELETE takes no lock, so a hold does not stop it",
    ),
    ..Server::PLAIN
};

#[async_trait]
impl Provider for Tuspy {
    fn scheme(&self) -> Scheme {
        Scheme::Folder("tuspy")
    }

    fn server_name(&self) -> &'static str {
        "tuspyserver"
    }

    fn example(&self) -> &'static str {
        "tuspy:/path"
    }

    fn settings(&self) -> &'static [Setting] {
        &[SERVER_USER, SAME_HOST]
    }

    /// Whether the folder contains `.locks`, or an info file that tuspyserver could have written.
    fn recognises(&self, folder: &FolderSample) -> bool {
        folder.has_folder(LOCKS) || folder.infos().any(|bytes| info::is_info(&bytes))
    }

    fn lock_folder(&self) -> Option<&'static str> {
        Some(LOCKS)
    }

    async fn open(&self, address: &Address, options: &Options, _: &Registry) -> Result<Store> {
        super::open(address, options).await
    }

    /// Creates `.locks` in the temporary store `scratch`, as the server would at its first request,
    /// and changes the settings so that this process acts as the servers. Returns `Atomic`, because
    /// the kernel gives an exclusive `flock` to only one holder.
    async fn prepare_simulation(
        &self,
        scratch: &Address,
        options: &mut Options,
    ) -> Result<Exclusion> {
        FolderSettings::act_as_the_servers(&mut options.settings);
        let locks = scratch.require_folder()?.join(LOCKS);
        std::fs::create_dir(&locks).map_err(|cause| cannot_open(&locks, &cause))?;
        Ok(Exclusion::Atomic)
    }
}

/// Returns the lock format that `doctor` reports for the store entry `artifact`, or `None` if the
/// entry is not a lock. tuspyserver has only one format.
fn generation(artifact: &Artifact) -> Option<Generation> {
    (artifact.kind == Kind::Lock).then_some(Generation::without_flaw("tuspyserver's lock files"))
}
