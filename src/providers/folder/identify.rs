//! The part of a folder's [`Identity`] that is the same for every server: whether the folder is a
//! store at all, and whether its servers run on this host.

use std::path::Path;
use std::sync::Arc;

use nix::unistd::Uid;

use super::{Folders, Root};
use crate::error::{Error, ErrorKind, Result};
use crate::lock::{Fact, Identity, Known, MissingEvidence, ThisHost, is_uuid};
use crate::providers::ALLOW_EMPTY;
use crate::store::{Options, Purpose, Sign};
use crate::sys::host::why_servers_may_be_unseen;
use crate::sys::{FolderPath, FolderSample};

/// Looks for an info file of `server` that has the id of its own name. `id_in` reads the id from an
/// info file, whose name ends with `suffix`. An id can contain slashes, so the id also shows how
/// far above the file the store's folder is.
pub fn sign_in_an_info(
    folder: &FolderSample,
    (server, suffix): (&str, &str),
    id_in: impl Fn(&[u8]) -> Option<String>,
) -> Option<Sign> {
    let signs = folder.files_ending_with(suffix).filter_map(|(name, bytes)| {
        let (id, data) = (id_in(&bytes)?, folder.path().join(name.strip_suffix(suffix)?));
        let store = data.ancestors().nth(Path::new(&id).iter().count())?;
        data.ends_with(&id)
            .then(|| Sign::sure(store, format!("{id}{suffix} is an info file of {server}")))
    });
    signs.max_by_key(|sign| sign.store == folder.path())
}

/// Returns a weak sign if some file is named like the info file or the lock of an upload. Several
/// servers use such names, so the sign only supports an address that states the server. A data file
/// is no sign, because every server has those.
pub fn weak_sign(folder: &FolderSample) -> Option<Sign> {
    let is_tus_name = |name: &&str| {
        let is_beside_an_upload =
            name.trim_start_matches('.').split_once('.').is_some_and(|(stem, _)| is_uuid(stem));
        is_beside_an_upload || name.strip_suffix(".info").is_some_and(|data| folder.has_file(data))
    };
    let has_a_pid = |(_, bytes): &(&str, Vec<u8>)| {
        str::from_utf8(bytes).is_ok_and(|it| it.trim().parse::<u32>().is_ok())
    };
    let pid_file = || Some(folder.files_ending_with(".lock").find(has_a_pid)?.0);
    let name = folder.names().find(is_tus_name).or_else(pid_file)?;
    Some(Sign::weak(folder.path(), format!("the address says so, and {name} fits that")))
}

/// Completes the identity in the profile of `root`. `sign` is what showed the folder's server.
/// Fails if there is no sign, and the folder may be the mount point of a missing volume.
pub(super) fn identify(
    root: Root,
    path: &Path,
    sign: Option<Sign>,
    options: &Options,
) -> Result<Root> {
    let root = Arc::new(root);
    let folders = root.open()?;
    let opened_folder =
        folders.uploads().and_then(|it| it.folder.stat_as_opened()).ok().map(|it| it.id);
    let mut profile = root.profile.clone();
    profile.identity.has_a_sure_sign = sign.as_ref().is_some_and(|sign| sign.is_sure);
    let server = profile.server.name;
    let found = match sign {
        Some(sign) => Known::because(server, sign.evidence),
        None => server_without_a_sign(server, &FolderPath::find(path.into()), options)?,
    };
    profile.identity.server = found.clone();
    root.lock_files
        .identify(&folders, &mut profile)
        .map_err(|cause| Error::io(format_args!("read {}", path.display()), &cause))?;
    if let Err(missing) = found {
        profile.identity.server = Err(missing.clone());
        profile.identity.why_uploads_are_unread = Some(missing.clone());
        profile.identity.locking = Err(missing.unless_a_lock_is_seen());
        profile.identity.has_a_sure_sign = false;
    }
    check_open_files(&folders, &mut profile.identity);
    Ok(Root { profile, opened_folder, ..Root::clone(&root) })
}

/// Decides about a folder that shows no sign of `server`, although the address states that server.
///
/// An empty folder is accepted if something shows that its volume is mounted. Other files leave the
/// server unknown, because they may be the data of a server that keeps everything else in memory.
fn server_without_a_sign(
    server: &'static str,
    folder: &FolderPath,
    options: &Options,
) -> Result<Fact<&'static str>> {
    let stated = |reason: &str| {
        Known::because(
            server,
            format!("the address says so. The folder has no upload, but {reason}"),
        )
    };
    if options.settings.is_on(&ALLOW_EMPTY) {
        return Ok(stated("--allow-empty is set"));
    }
    let (path, sample) = (folder.path.display(), FolderSample::take(folder).ok());
    let is_on_a_volume = folder.mount.is_a_volume_for(&folder.path);
    let may_be_unmounted = !is_on_a_volume && sample.as_ref().is_none_or(FolderSample::is_whole);
    if may_be_unmounted && options.purpose == Purpose::Work {
        let message = format!(
            "{path} has no file of {server}, so it may be the wrong folder, or a volume that is not mounted"
        );
        return Err(Error::new(ErrorKind::NotAStore, message).with_hint(
            "check the path, and that the volume is mounted. If the store is only new, add --allow-empty",
        ));
    }
    Ok(if sample.is_some_and(|sample| !sample.is_empty()) {
        Err(MissingEvidence::new(
            format!(
                "{path} has other files, and none of those that tuslock has looked at shows which server uses it"
            ),
            "check the path; tuslock stores lists the folders of this host's servers. If this is the right folder, add --allow-empty",
        ))
    } else if is_on_a_volume {
        stated(&format!("it is on the mounted volume {}", folder.mount.point.display()))
    } else {
        stated("it may be new")
    })
}

/// Records whether we can see the servers' open files. That matters only if we cannot see their
/// locks, so we do not read `/proc` for it otherwise.
fn check_open_files(folders: &Arc<Folders>, identity: &mut Identity) {
    if identity.sees_locks().is_err()
        && let Ok(host) = &mut identity.host
    {
        host.value.shows_open_files = folders.shows_the_servers_files();
    }
}

impl Folders {
    /// Whether we have the right to see which files the servers of this host have open.
    pub fn shows_the_servers_files(self: &Arc<Self>) -> bool {
        let files = self.made_by_server(None).unwrap_or_default();
        let user = self.root.user_finder.find(&files);
        !self.processes.is_partial()
            || user.is_some_and(|user| user.uid() == Uid::effective().as_raw())
    }

    /// Finds out whether every server that uses the store runs on this host.
    pub fn find_host(&self) -> Fact<ThisHost> {
        let Root { uploads, locks, settings, .. } = &*self.root;
        let host = ThisHost { is_our_namespace: settings.is_same_host, shows_open_files: false };
        if settings.is_same_host {
            return Known::because(host, "--same-host says so");
        }
        if settings.has_other_hosts {
            return Err(MissingEvidence::new(
                "--other-hosts says that servers run on other hosts",
                "if every server runs on this host now, leave out --other-hosts",
            ));
        }
        let mut doubts =
            [uploads, locks].into_iter().map(|it| why_servers_may_be_unseen(it, &self.processes));
        match doubts.find_map(|doubt| doubt) {
            Some(why) => Err(MissingEvidence::new(
                why,
                "run tuslock on the server's host. If every server already shares this host and pid namespace with tuslock, add --same-host",
            )),
            None => Known::because(
                host,
                format!(
                    "the folder is on a local {} that is not exported, and tuslock sees every process",
                    uploads.mount.kind
                ),
            ),
        }
    }
}
