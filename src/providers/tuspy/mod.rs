//! tuspyserver: an upload is `<id>` and `<id>.info`, and its lock a `flock` on `.locks/<id>.lock`.

mod flock;
mod info;
mod provider;

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use self::flock::Taker;
use super::flat::{FlatServer, FlatStore, Folders};
use crate::lock::{Artifact, Mode, Owner, Permit, UploadId};
use crate::store::{Check, Error, ErrorKind, HeldLock, Options, Outcome, Profile, Result, Server};
use crate::sys::{FileRemoval, Folder, Record, Shape, found};

const LOCKS: &str = ".locks";

pub struct Tuspy;

/// Why the server may be writing with no lock. It does so without complaint if it cannot make one.
enum Unlocked {
    NoFolder,
    NotWritable { why: String, fix: String },
}

#[async_trait]
impl FlatServer for Tuspy {
    fn words(&self) -> &'static Server {
        &provider::SERVER
    }

    fn shape(&self) -> Shape {
        Shape::Files { info: Some(".info"), others: &[".info.tmp"] }
    }

    fn find_locks(&self, uploads: &Path, _: &Options) -> Result<PathBuf> {
        Ok(uploads.join(LOCKS))
    }

    fn makes_its_lock_folder(&self) -> bool {
        true
    }

    fn fit(&self, profile: &mut Profile, _: &Options) {
        profile.descriptors_per_lock = 1;
    }

    fn read_record(&self, uploads: &Folder, _: &UploadId, key: &str) -> io::Result<Option<Record>> {
        info::read(uploads, key)
    }

    fn read_lock(&self, folders: &Folders, id: &UploadId) -> io::Result<Artifact> {
        flock::read(folders, id)
    }

    fn remove(&self, folders: &Folders, id: &UploadId, permit: &Permit) -> io::Result<FileRemoval> {
        flock::remove(folders, id, permit)
    }

    fn check_locking(&self, folders: &Folders) -> io::Result<Check> {
        const NAME: &str = "locking";
        Ok(match (why_unlocked(folders)?, &folders.layout.doubt) {
            (Some(it @ Unlocked::NoFolder), _) => Check::warn(NAME, it.why(), it.fix()),
            (Some(it), _) => Check::fail(NAME, it.why(), it.fix()),
            (None, Some(doubt)) => {
                Check::warn(NAME, doubt, "if every server runs on this host, add --same-host")
            }
            (None, None) => {
                Check::pass(NAME, "the server can write .locks, and so takes its locks")
            }
        })
    }

    async fn try_acquire(&self, store: &FlatStore, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        check_it_locks(store).await?;
        flock::take(store, id, Taker::Server).await
    }

    async fn check_hold(&self, store: &FlatStore, mode: Mode, durable: bool) -> Result<()> {
        if mode != Mode::Write || durable {
            return Err(Error::records_no_owners());
        }
        check_it_locks(store).await
    }

    async fn try_hold(
        &self,
        store: &FlatStore,
        id: &UploadId,
        _: &Owner,
    ) -> Outcome<Box<dyn HeldLock>> {
        flock::take(store, id, Taker::Hold).await
    }
}

fn why_unlocked(folders: &Folders) -> io::Result<Option<Unlocked>> {
    let Some(locks) = found(folders.locks())? else { return Ok(Some(Unlocked::NoFolder)) };
    let path = &folders.layout.locks.path;
    let user = folders.likely_server_user()?;
    let obstacle = user.obstacle(path, &locks.own_stat()?);
    Ok(obstacle.map(|why| Unlocked::NotWritable { why, fix: user.fix_for(path) }))
}

/// We never make the folder: with the wrong owner, it would turn the server's locking off.
async fn check_it_locks(store: &FlatStore) -> Result<()> {
    let Some(unlocked) = store.on_folders("read", why_unlocked).await? else { return Ok(()) };
    let message = format!("our lock might keep no server out: {}", unlocked.why());
    Err(Error::new(ErrorKind::Unsupported, message).with_hint(unlocked.fix()))
}

impl Unlocked {
    fn why(&self) -> String {
        match self {
            Self::NoFolder => "there is no .locks, so no server has taken a lock here yet".into(),
            Self::NotWritable { why, .. } => format!("{why}, and goes on with no lock"),
        }
    }

    fn fix(&self) -> &str {
        match self {
            Self::NoFolder => "the server makes it at its first PATCH, or you can, as its user",
            Self::NotWritable { fix, .. } => fix,
        }
    }
}
