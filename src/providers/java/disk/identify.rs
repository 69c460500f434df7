//! Recognises a folder of tus-java-server, and finds out how its servers lock.

use std::sync::Arc;

use super::provider::DiskMechanism;
use super::{entry, folders};
use crate::lock::name::LEASE_FILE;
use crate::lock::{
    Artifact, Evidence, Fact, Identity, Known, Locking, Mechanism, MissingEvidence, State, is_uuid,
    judge,
};
use crate::providers::folder::{Folders, Root};
use crate::store::Sign;
use crate::sys::FolderSample;

/// How many entries we check for the data of another server.
const IDS_CHECKED: usize = 8;

/// Looks for the folders of an upload or of a lease. An empty `locks/` is only a weak sign.
pub(super) fn recognise(folder: &FolderSample) -> Option<Sign> {
    let path = folder.path();
    let (locks, uploads) = (folder.within("locks"), folder.within("uploads"));
    if let Some(file) = uploads.as_ref().and_then(file_of_an_upload) {
        return Some(Sign::sure(path, format!("uploads/{file} is a file of tus-java-server")));
    }
    if let Some(lease) = lease_in(locks.as_ref().unwrap_or(folder)) {
        let sign = Sign::sure(path, format!("{lease} is a lease of tus-java-server"));
        return Some(Sign {
            is_also_the_parent: locks.is_none() && path.ends_with("locks"),
            ..sign
        });
    }
    if path.ends_with("uploads")
        && let Some(file) = file_of_an_upload(folder)
    {
        return Some(Sign::sure(path.parent()?, format!("{file} is a file of tus-java-server")));
    }
    let is_like_a_new_store = match (&locks, &uploads) {
        (None, None) => path.ends_with("locks") && !has_uploads_of_another_server(folder),
        (None, Some(uploads)) => uploads.is_empty(),
        _ => !locks.iter().chain(&uploads).any(has_uploads_of_another_server),
    };
    let sign = Sign::weak(path, "it has the folders that tus-java-server makes");
    let is_also_the_parent = locks.is_none() && uploads.is_none();
    is_like_a_new_store.then_some(Sign { is_also_the_parent, ..sign })
}

/// Whether `folder` has an info file, or a file with content that is named like an upload. This
/// server has no such file directly in `locks/` or `uploads/`, but other servers use folders with
/// those names too.
fn has_uploads_of_another_server(folder: &FolderSample) -> bool {
    let has_info = |suffix| folder.names_ending_with(suffix).any(|name| folder.has_file(name));
    let mut ids = folder.names().filter(|name| is_uuid(name)).take(IDS_CHECKED);
    [".info", ".json"].into_iter().any(has_info) || ids.any(|id| folder.has_content(id))
}

/// Returns the path of an upload's info or data file below `uploads`.
fn file_of_an_upload(uploads: &FolderSample) -> Option<String> {
    let files = uploads.names_ending_with("").flat_map(|id| ["info", "data"].map(|it| (id, it)));
    files.map(|(id, file)| format!("{id}/{file}")).find(|path| uploads.has_file(path))
}

/// Returns the name of a lease folder in `locks`.
fn lease_in(locks: &FolderSample) -> Option<&str> {
    locks.names_ending_with(".lock").find(|lease| locks.has_file(&format!("{lease}/{LEASE_FILE}")))
}

/// Adds how the servers lock to `identity`. `mechanism` is the kind of lock that the operator chose
/// for our own locks.
pub(super) fn identify(
    folders: &Arc<Folders>,
    mechanism: Option<DiskMechanism>,
    identity: &mut Identity,
) {
    let root = &folders.root;
    let has_lock_folder = root.locks.path.symlink_metadata().is_ok();
    let uploads = FolderSample::take(&root.uploads).ok();
    if !has_lock_folder && uploads.is_none() {
        identity.server = Err(MissingEvidence::new(
            "the folder is empty, so nothing shows which server it is for",
            "state the server with a scheme such as tusd:. For tus-java-server, create locks/ as its user",
        ));
    }
    let lock_names = FolderSample::take(&root.locks).ok();

    // Reading locks and processes takes time, so we do it only if a decision depends on it.
    let is_lock_folder_ours = root.our_lock_folder_marker().is_some();
    let reads_locks = root.is_examined_fully || mechanism.is_some() || is_lock_folder_ours;
    let names_to_read = lock_names.as_ref().filter(|_| reads_locks);
    let locks = names_to_read.map_or_else(Vec::new, |names| server_locks(folders, names));
    // An upload of this server is a folder, which is a sure sign even if its info is missing.
    identity.has_a_sure_sign |=
        !locks.is_empty() || uploads.as_ref().is_some_and(FolderSample::has_subfolders);
    if let Some(lock) = locks.iter().max_by_key(|lock| (is_held(root, lock), lock.written_at)) {
        identity.version = version_of(lock);
    }
    let foreign_lease = lock_names.and_then(|names| lease_of_another_server(folders, &names));
    identity.locking = if let Some(name) = foreign_lease {
        let evidence = format!("locks/{name} is a lock of a server that tuslock does not know");
        Known::because(Locking::Unsupported, evidence)
    } else if !locks.is_empty() || has_lock_folder && !is_lock_folder_ours {
        locking_in_the_store(&locks)
    } else if uploads.is_none_or(|uploads| uploads.is_empty()) {
        Known::because(Locking::NothingYet, "the store has no upload yet")
    } else {
        Err(no_lock_folder(root))
    };
    if root.is_examined_fully || identity.locking.is_err() {
        identity.host = folders.find_host();
    }
    identity.why_holds_may_fail = folders::why_holds_may_fail(root, mechanism)
        .or_else(|| locks.iter().find_map(|lock| other_kind_in_use(root, lock)));
}

/// Reads the entries in a `sample` of the lock folder, and returns the locks that servers have
/// made.
fn server_locks(folders: &Arc<Folders>, sample: &FolderSample) -> Vec<Artifact> {
    let Ok(locks) = folders.locks() else { return Vec::new() };
    let artifacts = sample.names().filter_map(|name| entry::read(&locks, name));
    artifacts.filter(|it| it.is_a_servers_lock()).collect()
}

/// Reads a few leases. If none of them has the form of this server, returns the name of one.
fn lease_of_another_server(folders: &Arc<Folders>, sample: &FolderSample) -> Option<String> {
    let locks = folders.locks().ok()?;
    let mut name = None;
    for lease in sample.names_ending_with(".lock").filter_map(|it| entry::read(&locks, it)) {
        match lease.evidence {
            Evidence::NotUnderstood => name = Some(lease.name),
            _ if lease.is_a_servers_lock() => return None,
            _ => {}
        }
    }
    name
}

fn is_held(root: &Root, lock: &Artifact) -> bool {
    judge(lock, lock.seen_at, &root.profile.policy()).state == State::Held
}

/// Returns the server's version, which follows from the kind of its `lock`.
fn version_of(lock: &Artifact) -> Fact<String> {
    let (version, kind) = match lock.mechanism {
        Some(Mechanism::Fcntl) => ("1.x, or 2.x with the legacy locker", "kernel lock file"),
        _ => ("2.x", "lease folder"),
    };
    Known::because(version.into(), format!("{} is a {kind}", lock.name))
}

/// Names the kinds of lock in use. `locks` are the servers' locks that we have read.
fn locking_in_the_store(locks: &[Artifact]) -> Fact<Locking> {
    let has = |mechanism| locks.iter().any(|lock| lock.mechanism == Some(mechanism));
    let kind = match (has(Mechanism::Lease), has(Mechanism::Fcntl)) {
        (true, false) => "leases",
        (false, true) => "kernel-locks",
        _ => "leases-or-kernel-locks",
    };
    let evidence = match locks.first() {
        Some(lock) => format!("a server made locks/{}", lock.name),
        None => "locks/ exists, and no server has a lock there now. A hold checks that no other process writes its upload".into(),
    };
    Known::because(Locking::InStore(kind), evidence)
}

/// Explains why a store with uploads, but with no lock folder of a server, may hide its locks.
fn no_lock_folder(root: &Root) -> MissingEvidence {
    let locks = root.locks.path.display();
    let (sign, step) = match root.our_lock_folder_marker() {
        Some(marker) => {
            (format!("tuslock made {locks}, not a server"), format!("remove {}", marker.display()))
        }
        None => (format!("there are uploads but no {locks}"), "create it as their user".into()),
    };
    MissingEvidence::new(
        format!("{sign}, so the servers may lock in memory or elsewhere"),
        format!("use the storage path that has the servers' locks/. If they do lock here, {step}"),
    )
    .unless_a_lock_is_seen()
}

/// Objects if a server holds `lock`, and the `mechanism` setting leaves that kind of lock out.
fn other_kind_in_use(root: &Root, lock: &Artifact) -> Option<MissingEvidence> {
    let is_left_out = lock.mechanism == root.profile.lock_left_out && is_held(root, lock);
    is_left_out.then(|| {
        MissingEvidence::new(
            format!(
                "a server holds {}, a kind of lock that the mechanism setting leaves out",
                root.profile.path(lock)
            ),
            "to take both kinds of lock, remove --mechanism and the mechanism setting in the config file",
        )
    })
}
