//! Describes tus-java-server on disk to the rest of tuslock: its settings, how to recognise its
//! folders, and how to open them as a store.

use async_trait::async_trait;

use crate::lock::name::LEASE_FILE;
use crate::lock::{Artifact, Kind, Mechanism};
use crate::providers::folder::{SAME_HOST, SERVER_USER};
use crate::providers::java;
use crate::store::{
    Address, Flag, Generation, Mixture, Options, Provider, Registry, Result, Scheme, Server,
    Setting, SettingKind, Settings, Store,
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
        Flag {
            default: Some("lease"),
            ..Flag::of("simulate", "On disk, the kind of lock [default: lease]")
        },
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

    fn server_name(&self) -> &'static str {
        java::NAME
    }

    fn settings(&self) -> &'static [Setting] {
        &[MECHANISM, SERVER_USER, SAME_HOST]
    }

    /// Whether `folder` belongs to tus-java-server. We look for a lease or an info file. Folders
    /// named `locks` and `uploads` are not enough, because other servers use these names too.
    fn recognises(&self, folder: &FolderSample) -> bool {
        let has_leases = |locks: &FolderSample| {
            locks
                .names_ending_with(".lock")
                .any(|lease| locks.has_file(&format!("{lease}/{LEASE_FILE}")))
        };
        let has_uploads = |uploads: FolderSample| {
            uploads.names_ending_with("").any(|upload| uploads.has_file(&format!("{upload}/info")))
        };
        has_leases(folder)
            || folder.within("uploads").is_some_and(has_uploads)
            || folder.within("locks").as_ref().is_some_and(has_leases)
    }

    async fn open(
        &self,
        address: &Address,
        options: &Options,
        registry: &Registry,
    ) -> Result<Store> {
        super::open(address, options, registry.clone()).await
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
