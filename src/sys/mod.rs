//! What tuslock needs from Linux: folders, mounts, processes and sockets.

mod access;
mod checks;
mod clock;
pub mod descriptors;
mod errors;
mod file_lease;
mod file_removal;
mod folder;
pub mod host;
mod lock_files;
mod mount;
mod mount_check;
mod probe;
mod prune;
mod record_lock;
mod sample;
mod signal;
mod stat;
mod worker;

use std::io;
use std::path::{Path, PathBuf};

pub use self::access::{SERVER_USER, ServerUser, UserFinder};
pub use self::checks::check_folder;
pub use self::clock::{learn_clock, learn_clock_by_touch};
pub use self::errors::cannot_open;
pub use self::errors::{
    found, has_errno, removal, unfit_mount, unless_stale, unless_taken, unreadable,
};
pub use self::file_lease::{FileLease, TIME_TO_OPEN};
pub use self::file_removal::FileRemoval;
pub use self::folder::{Folder, Names, Open, set_mark};
pub use self::lock_files::hand_over_lock_files;
pub use self::mount::{Family, FolderPath, Mount, SAME_HOST};
pub use self::mount_check::check_mount;
pub use self::probe::{replace, try_on_scratch};
pub use self::prune::{Record, Shape, TRUST_SIZES, UploadEntries, files_in};
pub use self::record_lock::{RecordLock, Region, Sharing};
pub use self::sample::Sample;
pub use self::signal::{remove_signal, write_signal};
pub use self::stat::{FileType, Stat};
pub use self::worker::Worker;
pub use self::worker::evict_one;
use crate::error::Result;
use crate::lock::{DataFile, Refusal, Trouble, Upload};
use crate::store::Settings;

/// Removals take turns at the folder's lock in the kernel, so more threads only spin there.
pub const CONCURRENCY: usize = 4;
/// Enough removals to hide the hop to a thread, and few enough to finish soon after Ctrl-C.
pub const BATCH: usize = 64;

/// Adds what the data file shows. It grows as bytes arrive, while the info file waits for the end.
pub fn with_data(upload: Upload, name: String, data: Option<Stat>) -> Upload {
    let is_elsewhere = upload.info.as_ref().is_ok_and(|info| info.is_concatenation);
    let data = data.filter(|data| data.file_type == FileType::File && !is_elsewhere);
    Upload {
        data_size: data.map(|data| data.size),
        last_bytes_at: data.map(|data| data.modified),
        data_file: data.map(|data| DataFile { id: data.id, name }),
        ..upload
    }
}

/// Something to do to an entry of a folder.
pub type Action = fn(&Folder, &str) -> io::Result<()>;

/// Acts on a lock file only while it is the one that we made.
pub fn if_unchanged(
    folder: &Folder,
    name: &str,
    ours: &Stat,
    act: Action,
) -> io::Result<Result<(), Refusal>> {
    match found(folder.stat(name))? {
        Some(named) if named.version() == ours.version() => act(folder, name).map(Ok),
        _ => Ok(Err(Refusal::NotOurs)),
    }
}

/// A text that changes with any write to these files.
fn version_of(files: impl IntoIterator<Item = Option<Stat>>) -> String {
    let version = |stat: Stat| format!("{}+{}", stat.version(), stat.size);
    let versions = files.into_iter().map(|stat| stat.map(version).unwrap_or_default());
    versions.collect::<Vec<_>>().join("/")
}

/// What keeps the server's `user` from making a lock in the folder at `path`.
pub fn trouble(path: &Path, folder: &Folder, user: &ServerUser) -> io::Result<Option<Trouble>> {
    let capacity = folder.capacity()?;
    if capacity.inodes.is_some_and(|(free, _)| free == 0) {
        return Ok(Some(Trouble::NoInodes));
    }
    let (free, all) = capacity.bytes;
    let reserve = if user.uid() == 0 { capacity.bytes_for_root } else { 0 };
    if all > 0 && free + reserve == 0 {
        return Ok(Some(Trouble::NoSpace));
    }
    Ok(user.trouble_with(path, &folder.own_stat()?))
}

/// A new upload folder is empty, and so is the mount point of a volume that is not there.
pub fn warning_if_empty(at: &FolderPath) -> Result<Option<String>> {
    let sample = Sample::take(at).map_err(|cause| cannot_open(&at.path, &cause))?;
    Ok(sample.is_empty().then(|| format!("{} is empty: is the volume mounted?", at.path.display())))
}

/// The path as it is shown: absolute, and with no slash at its end.
pub fn absolute(given: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(given).map_err(|cause| cannot_open(given, &cause))?;
    Ok(path.components().collect())
}

/// The settings that every store in a folder reads.
#[derive(Clone)]
pub struct FolderSettings {
    /// Whether every server runs on this host and in our pid namespace.
    pub is_same_host: bool,
    pub trusts_sizes: bool,
    pub server_user: Option<String>,
}

impl FolderSettings {
    pub fn parse(settings: &Settings) -> Self {
        Self {
            is_same_host: settings.is_on(&SAME_HOST),
            trusts_sizes: settings.is_on(&TRUST_SIZES),
            server_user: settings.get(&SERVER_USER).map(Into::into),
        }
    }

    /// Changes the settings for a simulation, in which this process is every server.
    pub fn act_as_the_servers(settings: &mut Settings) {
        settings.set(SAME_HOST.key, "true");
        settings.remove(&SERVER_USER);
    }
}
