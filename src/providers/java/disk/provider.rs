//! Describes tus-java-server on disk to the rest of tuslock: its settings, how to recognise its
//! folders, and how to open them as a store.

use std::path::Path;

use async_trait::async_trait;

use crate::lock::{Artifact, Kind, Mechanism};
use crate::providers::folder::{OTHER_HOSTS, SAME_HOST, SERVER_USER};
use crate::providers::{ALLOW_EMPTY, java};
use crate::store::{
    Address, Exclusion, Flag, Generation, Mixture, Options, Provider, Result, Scheme, Server,
    Setting, SettingKind, Settings, Sign, Store,
};
use crate::sys::FolderSample;

/// Recognises and opens the folders in which tus-java-server keeps its uploads and locks.
pub struct Disk;

/// How tus-java-server behaves on disk, where that differs from `java::SERVER`.
pub(super) const SERVER: Server = Server {
    generation,
    why_release_is_slow: "a server that is blocked reading a silent client lets go only when that connection ends or times out",
    mixture: Some(Mixture {
        both: "lease folders (2.x) and kernel locks (1.x)",
        fix: "stop every 1.x server before a 2.x one starts, or set 2.x to the legacy locker; then sweep",
    }),
    ..java::SERVER
};

const MECHANISMS: SettingKind = SettingKind::OneOf(
    "MECHANISM",
    &[
        ("lease", "Lease folders, used since 2.0.0"),
        ("fcntl", "Kernel locks, used by every 1.0.0-x"),
    ],
);
/// The `--mechanism` setting, which chooses the kind of lock that tuslock takes.
const MECHANISM: Setting = Setting {
    flags: &[
        Flag::of("hold", "On disk, take only this kind of lock [default: both]"),
        Flag::of("prune", "On disk, take only this kind of lock [default: both]"),
        Flag::of("simulate", "On disk, the kind of lock [default: lease; with --server, both]"),
    ],
    ..Setting::new("mechanism", MECHANISMS)
};

/// The two ways in which Java servers lock on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskMechanism {
    /// Lease folders, used since version 2.0.0. A lease is a lock that expires unless its holder
    /// renews it.
    Lease,
    /// Kernel locks, used by every version 1.0.0-x.
    Fcntl,
}

impl DiskMechanism {
    /// Returns the mechanism that the operator has chosen. `None` means that we take both kinds of
    /// lock.
    pub fn parse(settings: &Settings) -> Option<Self> {
        settings.get(&MECHANISM).map(|word| if word == "lease" { Self::Lease } else { Self::Fcntl })
    }
}

#[async_trait]
impl Provider for Disk {
    fn scheme(&self) -> Scheme {
        Scheme::Path
    }

    fn example(&self) -> &'static str {
        "/path, file:///path"
    }

    fn server(&self) -> &'static Server {
        &SERVER
    }

    fn settings(&self) -> &'static [Setting] {
        &[MECHANISM, SERVER_USER, SAME_HOST, OTHER_HOSTS, ALLOW_EMPTY]
    }

    fn store_of_data<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        let uploads = file.parent()?.parent().filter(|it| it.ends_with("uploads"))?;
        uploads.parent().filter(|_| file.ends_with("data"))
    }

    fn recognise(&self, folder: &FolderSample) -> Option<Sign> {
        super::identify::recognise(folder)
    }

    async fn open(
        &self,
        address: &Address,
        options: &Options,
        sign: Option<Sign>,
    ) -> Result<Store> {
        super::open(address, options, sign).await
    }

    /// A server takes only one kind of lock. Unless the operator chooses, we simulate leases.
    async fn prepare_simulation(&self, _: &Address, options: &mut Options) -> Result<Exclusion> {
        if DiskMechanism::parse(&options.settings).is_none() {
            options.settings.set(MECHANISM.key, "lease");
        }
        Ok(Exclusion::Atomic)
    }
}

/// Tells `doctor` which version of the server has created `artifact`, an entry in the lock folder.
/// Returns `None` if the entry does not show the version.
fn generation(artifact: &Artifact) -> Option<Generation> {
    let seen = match (artifact.kind, artifact.mechanism?) {
        (Kind::Lock, Mechanism::Fcntl) => "kernel lock files (1.x)",
        (Kind::Lock | Kind::Mutex, _) => "lease folders (2.x)",
        (Kind::Leftover, _) => "leftovers of an early 2.0.0 build",
        _ => return None,
    };
    java::early_generation(artifact).or(Some(Generation::without_flaw(seen)))
}
