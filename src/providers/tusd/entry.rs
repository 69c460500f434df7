//! Telling tusd's locks from its customers' files. An upload may be called `a.lock` and hold a
//! number, so a file is a lock only when its name, its content and its neighbours all say so.

use std::io;
use std::sync::Arc;

use uuid::Uuid;

use super::Root;
use super::holder::HostView;
use crate::lock::{Artifact, Evidence, Kind, Liveness, Mechanism, UploadId, name};
use crate::sys::{self, Folder, ServerUser, Stat, found};

/// Ten digits and a newline.
const MAX_PID_BYTES: usize = 11;
/// So many entries are looked through for an info file, to learn whose they are.
const OWNER_SAMPLE: usize = 100;

/// The upload folder, or one below it.
pub(super) struct UploadFolder {
    pub root: Arc<Root>,
    pub host: Arc<HostView>,
    pub folder: Arc<Folder>,
    /// Its path below the upload folder: empty, or ending in a slash.
    pub prefix: String,
}

/// The id's last part and the kind that a file's name stands for.
pub(super) fn split(file: &str) -> Option<(&str, Kind)> {
    match file.rsplit_once('.')? {
        (base, "lock") => Some((base, Kind::Lock)),
        (base, "stop") => Some((base, Kind::Stop)),
        (lock, digits) if is_number(digits) => Some((lock.strip_suffix(".lock")?, Kind::Leftover)),
        _ => None,
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The number in an id that tusd makes itself. Its lock can outlive the upload's info file.
pub(super) fn default_id(base: &str) -> Option<u128> {
    let uuid = Uuid::try_parse(base).ok().filter(|_| base.len() == 32)?;
    (!base.bytes().any(|byte| byte.is_ascii_uppercase())).then(|| uuid.as_u128())
}

impl UploadFolder {
    pub fn top(root: Arc<Root>) -> crate::store::Result<Self> {
        let folder = root.top.open().map_err(|cause| sys::cannot_open(&root.top.path, &cause))?;
        let host = Arc::new(HostView::new(root.host.processes()));
        Ok(Self { root, host, folder: folder.into(), prefix: String::new() })
    }

    /// Another folder of the same store.
    pub fn at(&self, folder: impl Into<Arc<Folder>>, prefix: String) -> Self {
        Self { root: self.root.clone(), host: self.host.clone(), folder: folder.into(), prefix }
    }

    pub fn to_top(&self) -> io::Result<Self> {
        Ok(self.at(self.root.top.open()?, String::new()))
    }

    /// From the top, the entry at `path`, which must be a checked id or name.
    pub fn stat_below(&self, path: &str) -> io::Result<Option<Stat>> {
        found(self.holding(path).and_then(|(parent, file)| parent.folder.stat(file)))
    }

    /// From the top, the folder that holds `path` and the last part of that. `path` must be a
    /// checked id or name.
    pub fn holding<'p>(&self, path: &'p str) -> io::Result<(Self, &'p str)> {
        let (prefix, last) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        // On a shared mount, opening it again is what gets past the client's cache.
        let is_local = self.root.top.mount.is_local();
        let mut folder =
            if is_local { self.folder.clone() } else { self.folder.open_folder(".")?.into() };
        for part in prefix.split_terminator('/') {
            folder = folder.descend(part)?.into();
        }
        Ok((self.at(folder, prefix.into()), last))
    }

    pub fn has_info(&self, base: &str) -> io::Result<bool> {
        Ok(found(self.folder.stat(&format!("{base}.info")))?.is_some())
    }

    /// Whether a lock for this upload would be known as one.
    pub fn is_upload(&self, base: &str) -> io::Result<bool> {
        let is_known_by_name = default_id(base).is_some() || name::is_scratch(base);
        Ok(is_known_by_name
            || self.has_info(base)?
            || self.entries(base).left_by_a_prune()?.is_some())
    }

    /// Some files that tusd made: the upload's own, or else others' info files.
    pub fn made_by_server(&self, base: Option<&str>) -> io::Result<Vec<Stat>> {
        let stat = |name: &str| self.folder.stat(name).ok();
        let mut made = Vec::new();
        if let Some(base) = base {
            made.extend(stat(&format!("{base}.info")));
            made.extend(stat(base));
        }
        if made.is_empty() {
            for name in self.folder.names()?.take(OWNER_SAMPLE).flatten() {
                let info = name.to_str().filter(|name| name.ends_with(".info"));
                made.extend(info.and_then(stat));
            }
        }
        Ok(made)
    }

    pub fn likely_server_user(&self, base: &str) -> io::Result<ServerUser> {
        let made = self.made_by_server(Some(base))?;
        Ok(self.root.user_finder.guess(&made, &self.folder.own_stat()?))
    }

    /// `None` unless the file exists and is named like an artifact.
    pub fn read(&self, file: &str) -> Option<Artifact> {
        let (base, kind) = split(file)?;
        let name = format!("{}{file}", self.prefix);
        let id = UploadId::new(&format!("{}{base}", self.prefix)).ok()?;
        let clock = &self.root.clock;
        let artifact = match found(self.evidence(file, base, kind)).transpose()? {
            Ok((evidence, stat)) => {
                let artifact = Artifact::new(name, evidence, clock.earliest());
                let mut artifact = artifact.written(stat.modified, stat.version());
                if let Evidence::Pid(pid, _) = artifact.evidence {
                    artifact.is_unnamed_hold = stat.is_marked();
                    artifact.is_removal_unguarded = !self.folder.can_lease(&stat);
                    self.find_holder(&mut artifact, base, pid);
                }
                artifact
            }
            Err(cause) => sys::unreadable(&name, &cause, clock),
        };
        Some(artifact.of(id, kind, Mechanism::Tusd))
    }

    fn evidence(&self, file: &str, base: &str, kind: Kind) -> io::Result<(Evidence, Stat)> {
        // Never marked as blocking: not even a forced release may remove what could be data.
        let foreign = |what| Evidence::Foreign { what, blocks: false };
        if self.has_info(file)? {
            return Ok((foreign("an upload's data, named like a lock"), self.folder.stat(file)?));
        }
        if !self.is_upload(base)? {
            let evidence = foreign("named like a lock, with no upload beside it");
            return Ok((evidence, self.folder.stat(file)?));
        }
        let (stat, content) = self.folder.read(file, MAX_PID_BYTES)?;
        let text = content.as_deref().and_then(|bytes| str::from_utf8(bytes).ok());
        let digits =
            text.map(|text| text.strip_suffix('\n').unwrap_or(text)).filter(|text| is_number(text));
        let pid = digits.and_then(|digits| digits.parse().ok()).filter(|&pid| pid > 0);
        let evidence = match (kind, pid) {
            (Kind::Lock, Some(pid)) => Evidence::Pid(pid, Liveness::Unchecked),
            (Kind::Leftover, Some(_)) => Evidence::Marker,
            (Kind::Leftover | Kind::Stop, _) if stat.is_empty_file() => Evidence::Marker,
            _ => foreign("named like a lock, with other content"),
        };
        Ok((evidence, stat))
    }

    /// Does nothing where the signal's name is that of another upload's data.
    pub fn on_signal(&self, base: &str, act: sys::Action) -> io::Result<()> {
        let signal = format!("{base}.stop");
        if self.has_info(&signal)? { Ok(()) } else { act(&self.folder, &signal) }
    }
}
