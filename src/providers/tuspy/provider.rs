//! Describes tuspyserver to the rest of tuslock: its address scheme, its settings and its
//! behaviour.

use async_trait::async_trait;

use super::{LOCKS, info};
use crate::lock::{Artifact, Kind};
use crate::providers::ALLOW_EMPTY;
use crate::providers::folder::{self, FolderSettings, OTHER_HOSTS, SAME_HOST, SERVER_USER};
use crate::store::{
    Address, Exclusion, Generation, Options, Provider, Result, Scheme, Server, Setting, Sign, Store,
};
use crate::sys::{FolderSample, cannot_open};

/// Opens the upload folders of tuspyserver.
pub struct Tuspy;

/// How tuspyserver behaves, and the texts that describe this behaviour in tuslock's messages.
pub(super) const SERVER: Server = Server {
    name: "tuspyserver",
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

    fn server(&self) -> &'static Server {
        &SERVER
    }

    fn example(&self) -> &'static str {
        "tuspy:/path"
    }

    fn settings(&self) -> &'static [Setting] {
        &[SERVER_USER, SAME_HOST, OTHER_HOSTS, ALLOW_EMPTY]
    }

    /// Looks for `.locks`, or for an info file that tuspyserver has written.
    fn recognise(&self, folder: &FolderSample) -> Option<Sign> {
        let path = folder.path();
        if path.ends_with(LOCKS) {
            return Some(Sign::sure(path.parent()?, "it is tuspyserver's lock folder"));
        }
        if folder.has_folder(LOCKS) {
            return Some(Sign::sure(path, format!("{LOCKS} is tuspyserver's lock folder")));
        }
        match folder.files_ending_with(".info").find(|(_, bytes)| info::is_info(bytes)) {
            Some((name, _)) => {
                Some(Sign::sure(path, format!("{name} is an info file of tuspyserver")))
            }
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
