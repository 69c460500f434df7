//! Recognises a folder of tusd, and finds out its version and where it runs.

use std::sync::Arc;

use super::{TusdInfo, program, provider, servers};
use crate::lock::{Known, Locking};
use crate::providers::folder::{self, Folders};
use crate::providers::others::OtherServer;
use crate::store::{Profile, Sign};
use crate::sys::FolderSample;

/// Looks for an info file of tusd's file store.
pub(super) fn recognise(folder: &FolderSample) -> Option<Sign> {
    let id_in = |info: &[u8]| {
        let id = TusdInfo::parse(info).ok()?.id()?;
        OtherServer::of_info(info).is_none().then(|| id.to_string())
    };
    folder::sign_in_an_info(folder, ("tusd", ".info"), id_in).or_else(|| folder::weak_sign(folder))
}

/// Adds what the running servers show to `profile`.
pub(super) fn identify(folders: &Arc<Folders>, profile: &mut Profile) {
    let identity = &mut profile.identity;
    identity.host = folders.find_host();
    identity.why_holds_may_fail = servers::role_for_a_lock(folders, &identity.host, None).err();

    let running = servers::running(folders);
    let evidence = match running.iter().find(|server| server.process.command == "tusd") {
        Some(server) => format!("{} names this folder, and always locks in it", server.process),
        None => {
            "tusd locks beside its uploads. A hold checks that no other process writes its upload"
                .into()
        }
    };
    identity.locking = Known::because(Locking::InStore("pid-files"), evidence);

    // If the servers differ, the newest one decides, because it obeys stop signals.
    let versions = running.iter().filter_map(|it| Some((program::version_of(it.process.pid)?, it)));
    if let Some((version, server)) = versions.max_by_key(|(version, _)| version.clone()) {
        if is_version_1(&version) {
            profile.server = &provider::VERSION_1;
        }
        identity.version = Known::because(version, format!("the program of {}", server.process));
    }
}

pub(super) fn is_version_1(version: &str) -> bool {
    version.starts_with("1.")
}
