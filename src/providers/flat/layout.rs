//! The folder of the uploads, and that of their locks.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use nix::errno::Errno;

use super::FlatServer;
use crate::lock::UploadId;
use crate::store::{Address, Error, Options, Profile, Result, StoreClock};
use crate::sys::host::{Flocks, Host, Processes};
use crate::sys::{
    self, FileType, Folder, FolderPath, FolderSettings, ServerUser, Stat, UserFinder, Worker,
    cannot_open, found,
};

/// So many entries are looked through for the server's user.
const OWNERS_SAMPLED: usize = 8;

pub struct Layout {
    pub server: &'static dyn FlatServer,
    pub uploads: FolderPath,
    pub locks: FolderPath,
    /// Why a lock on this host may mean nothing on another.
    pub doubt: Option<String>,
    pub options: Options,
    pub profile: Profile,
    pub clock: StoreClock,
    pub user_finder: UserFinder,
    host: Host,
}

/// They are opened anew for each operation, so that a volume that has gone is noticed.
pub struct Folders {
    pub layout: Arc<Layout>,
    pub uploads: Folder,
    locks: Option<Folder>,
    pub processes: Arc<Processes>,
    pub flocks: Flocks,
}

/// A name in one of the folders.
pub(super) struct Entry {
    pub folders: Arc<Folders>,
    pub name: String,
}

impl Layout {
    pub(super) fn find(
        server: &'static dyn FlatServer,
        location: &Address,
        options: &Options,
        worker: Worker,
    ) -> Result<Self> {
        let uploads = FolderPath::find(location.require_folder()?.into());
        let warning = sys::warning_if_empty(&uploads)?;
        let locks = FolderPath::find(server.find_locks(&uploads.path, options)?);
        let shared = [&locks.mount, &uploads.mount].into_iter().find(|mount| !mount.is_local());
        let doubt = shared.filter(|_| !FolderSettings::parse(&options.settings).is_same_host).map(
            |mount| {
                format!(
                    "{} may be shared, and this server's locks are judged on one host only",
                    mount.kind
                )
            },
        );

        let host = Host::new(worker);
        let root = format!("{}/", locks.path.display());
        let mut profile =
            Profile::new(server.words(), location.to_string(), sys::CONCURRENCY, options);
        profile.root = root;
        profile.batch = sys::BATCH;
        profile.warning = warning;
        profile.data_root = format!("{}/", uploads.path.display());
        profile.host = Some(host.clone());
        server.fit(&mut profile, options);
        Ok(Self {
            server,
            uploads,
            locks,
            doubt,
            options: options.clone(),
            profile,
            clock: options.clock(),
            user_finder: UserFinder::new(options)?,
            host,
        })
    }

    pub(super) fn open(self: &Arc<Self>) -> Result<Folders> {
        let uploads = self.uploads.open().map_err(|it| cannot_open(&self.uploads.path, &it))?;
        let locks = self.locks.open();
        let locks =
            if self.server.makes_its_lock_folder() { found(locks) } else { locks.map(Some) };
        Ok(Folders {
            layout: self.clone(),
            uploads,
            locks: locks.map_err(|cause| cannot_open(&self.locks.path, &cause))?,
            processes: self.host.processes(),
            flocks: Flocks::default(),
        })
    }

    pub(super) fn list_locks(
        self: &Arc<Self>,
    ) -> Result<impl Iterator<Item = Result<Option<Entry>>> + use<>> {
        self.list(&self.locks, |folders| folders.locks.as_ref())
    }

    pub(super) fn list_uploads(
        self: &Arc<Self>,
    ) -> Result<impl Iterator<Item = Result<Option<Entry>>> + use<>> {
        self.list(&self.uploads, |folders| Some(&folders.uploads))
    }

    fn list(
        self: &Arc<Self>,
        at: &FolderPath,
        pick: fn(&Folders) -> Option<&Folder>,
    ) -> Result<impl Iterator<Item = Result<Option<Entry>>> + use<>> {
        let path = at.path.clone();
        let failed = move |cause| Error::io(format_args!("list {}", path.display()), &cause);
        let folders = Arc::new(self.open()?);
        let names = pick(&folders).map(Folder::names).transpose().map_err(&failed)?;
        // No server makes a name that is not text.
        let entry = move |name: OsString| {
            Some(Entry { folders: folders.clone(), name: name.into_string().ok()? })
        };
        Ok(names.into_iter().flatten().map(move |name| name.map(&entry).map_err(&failed)))
    }
}

impl Folders {
    /// Fails as for a missing file if the server has yet to make the folder.
    pub fn locks(&self) -> io::Result<&Folder> {
        self.locks.as_ref().ok_or(Errno::ENOENT.into())
    }

    /// The upload's data, if that is there.
    pub fn data(&self, id: &UploadId) -> io::Result<Option<Stat>> {
        let stat = found(self.uploads.stat(id.as_str()))?;
        Ok(stat.filter(|stat| stat.file_type == FileType::File))
    }

    pub(super) fn made_by_server(&self) -> io::Result<Vec<Stat>> {
        let names = self.uploads.names()?.take(OWNERS_SAMPLED).flatten();
        let stats = names.filter_map(|name| self.uploads.stat(name.to_str()?).ok());
        Ok(stats.filter(|stat| stat.file_type == FileType::File).collect())
    }

    pub fn likely_server_user(&self) -> io::Result<ServerUser> {
        Ok(self.layout.user_finder.guess(&self.made_by_server()?, &self.uploads.own_stat()?))
    }
}
