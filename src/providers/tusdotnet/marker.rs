//! The lock: an empty file, which is made exclusively and unlinked at the end of the request.
//!
//! It names no holder and never expires, so a crash leaves its upload blocked for ever. Only the
//! `flock` that a PATCH has on the data shows a request. Testing that lock could fail the PATCH.

use std::fs::File;
use std::io;

use async_trait::async_trait;

use crate::lock::{
    Artifact, Evidence, Kind, LockReport, Mechanism, OwnerList, Permit, Refusal, UploadId, name,
};
use crate::providers::flat::{FlatStore, Folders};
use crate::store::{HeldLock, Outcome, Removal};
use crate::sys::{self, FolderSettings, Region, Sharing, Stat};

const MECHANISM: Mechanism = Mechanism::Other("tusdotnet");
/// Well over the largest roster.
const MAX_FILE_BYTES: usize = 64 << 10;

pub(super) fn read(folders: &Folders, id: &UploadId) -> io::Result<Artifact> {
    let (stat, content) = folders.locks()?.read(&name::lock(id), MAX_FILE_BYTES)?;
    let lock = |report| {
        let evidence = Evidence::Reported(LockReport { outlives_its_holder: true, ..report });
        folders.artifact(&name::lock(id), evidence, &stat).of(id.clone(), Kind::Lock, MECHANISM)
    };
    let data = folders.data(id)?;
    if !stat.is_empty_file() {
        let owner_list =
            content.and_then(|bytes| OwnerList::parse(&String::from_utf8_lossy(&bytes)));
        return Ok(match owner_list.filter(|owner_list| !owner_list.owners().is_empty()) {
            Some(owner_list) => lock(LockReport {
                is_held: Some(true),
                owner_list: Some(owner_list),
                ..LockReport::default()
            }),
            None => folders.foreign(id, &stat, data.is_some()),
        });
    }
    let Some(data) = data else {
        return Ok(lock(unattended(None, "its upload is not in this folder, so check --store")));
    };

    let writer = folders.writer(&data);
    let flock = folders.flocks.on(&data, &folders.layout.uploads.mount, stat.modified)?;
    let report = match (&writer, flock) {
        (Some(writer), _) => written(format!("{writer} has the upload open to write")),
        (None, Some(_)) => written("the upload's data is locked".into()),
        (None, None) => without_a_writer(folders, id, &data)?,
    };
    Ok(Artifact {
        last_bytes_at: Some(data.modified),
        process: writer.map(Box::new),
        ..lock(report)
    })
}

/// Removing the marker would let no second writer in: the data is locked too.
fn written(reason: String) -> LockReport {
    LockReport { is_held: Some(true), can_be_forced: false, reason, ..LockReport::default() }
}

fn unattended(is_held: Option<bool>, why: &str) -> LockReport {
    let reason = format!("marker with no writer in sight; {why}");
    LockReport { is_held, can_be_forced: true, reason, ..LockReport::default() }
}

fn without_a_writer(folders: &Folders, id: &UploadId, data: &Stat) -> io::Result<LockReport> {
    if !FolderSettings::parse(&folders.layout.options.settings).is_same_host {
        return Ok(unattended(None, "without --same-host, one may be elsewhere"));
    }
    let info = folders.record(id)?.and_then(|it| it.info.ok());
    Ok(match info.map(|info| info.length.is_some_and(|length| data.size >= length)) {
        Some(false) => unattended(Some(false), "the upload is unfinished"),
        Some(true) => unattended(None, "the upload is complete, so a callback may have it"),
        None => unattended(None, "whether the upload is complete cannot be read"),
    })
}

/// The marker, read while no other tuslock can change it.
pub(super) struct Guarded {
    pub marker: Artifact,
    _locked: File,
}

/// The guard is a record lock, which the server's own `flock` on a new marker does not meet.
/// `None` if another tuslock has it, or has just replaced the marker.
pub(super) fn guard(folders: &Folders, id: &UploadId) -> io::Result<Option<Guarded>> {
    let locks = folders.locks()?;
    let file = locks.open_to_lock(&name::lock(id))?;
    if !Region::WHOLE.try_lock(&file, Sharing::Exclusive)? {
        return Ok(None);
    }
    let marker = read(folders, id)?;
    let is_current = marker.version == locks.stat_of(&file)?.version();
    Ok(is_current.then_some(Guarded { marker, _locked: file }))
}

pub(super) fn remove(folders: &Folders, id: &UploadId, permit: &Permit) -> io::Result<Removal> {
    match guard(folders, id)? {
        None => Ok(Removal::Busy),
        Some(guarded) if !permit.covers(&guarded.marker) => Ok(Removal::Changed),
        Some(_guarded) => sys::removal(folders.locks()?.unlink(&*name::lock(id))),
    }
}

/// Takes the lock as the server does, which takes no marker over.
pub(super) async fn take(store: &FlatStore, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
    let create = |folders: &Folders, id: &UploadId| {
        let locks = folders.locks()?;
        let created = sys::unless_taken(locks.create_file(&name::lock(id)))?;
        created.map(|file| locks.stat_of(&file)).transpose()
    };
    let Some(file) = store.on_upload(id, "lock", create).await? else {
        return Ok(Err(Refusal::Held));
    };
    Ok(Ok(Box::new(MarkerTenure { store: store.clone(), id: id.clone(), file })))
}

struct MarkerTenure {
    store: FlatStore,
    id: UploadId,
    file: Stat,
}

impl MarkerTenure {
    async fn if_ours(&self, verb: &str, then: sys::Action) -> Outcome {
        let file = self.file;
        let work = move |folders: &Folders, id: &UploadId| {
            sys::if_unchanged(folders.locks()?, &name::lock(id), &file, then)
        };
        self.store.on_upload(&self.id, verb, work).await
    }
}

#[async_trait]
impl HeldLock for MarkerTenure {
    fn expires(&self) -> bool {
        false
    }

    async fn renew(&mut self) -> Outcome {
        self.if_ours("read", |_, _| Ok(())).await
    }

    async fn release(&mut self) -> Outcome {
        self.if_ours("unlock", |folder, name| folder.unlink(name)).await
    }
}
