//! What we know about the servers that use a store, and what we may therefore claim.
//!
//! Opening a store produces an [`Identity`]. Some answers are dangerous if they are wrong, such as
//! "not locked". Each of those answers needs a proof, which is a value that only an `Identity` can
//! create. Without the evidence, the caller gets a [`MissingEvidence`] instead of the proof.

use super::{InfoDamage, Upload};

/// Which server uses a store, how it locks and where it runs, with the evidence for each.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Identity {
    /// The server's name, such as `tusd`.
    pub server: Fact<&'static str>,
    /// The server's version, or a range of versions such as `1.x`.
    pub version: Fact<String>,
    /// Where the server keeps its locks.
    pub locking: Fact<Locking>,
    /// Known only if every server that uses the store runs on this host.
    pub host: Fact<ThisHost>,
    /// Whether the store's contents or a running process show the server. If not, we rely on the
    /// address that the operator gave.
    pub(crate) has_a_sure_sign: bool,
    /// Set if the uploads are not where we look for them, or not in a form that we can read.
    pub(crate) why_uploads_are_unread: Option<MissingEvidence>,
    /// Set if we can see the servers' locks, but the servers might ignore a lock of ours.
    pub(crate) why_holds_may_fail: Option<MissingEvidence>,
}

/// Something that is either established or unknown.
pub type Fact<T> = Result<Known<T>, MissingEvidence>;

/// An established value, and the evidence for it.
#[derive(Clone, Debug)]
pub struct Known<T> {
    /// What is established.
    pub value: T,
    /// What we saw, or what the operator stated.
    pub evidence: String,
}

/// Where a server keeps its locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Locking {
    /// The locks are in the store. The text names their kind, such as `pid-files`.
    InStore(&'static str),
    /// The store has no upload yet, so nothing in it can be locked.
    NothingYet,
    /// The locks are in the server's memory, where no other process can see them.
    InMemory,
    /// The locks are in the server's memory, but each request has its upload's data open, and we
    /// can see that.
    ShownByOpenData,
    /// The locks are in a form that tuslock does not support.
    Unsupported,
}

/// Details about servers that all run on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThisHost {
    /// Whether the operator has stated that the servers use our pid namespace.
    pub is_our_namespace: bool,
    /// Whether we have checked that we may see which files the servers have open.
    pub(crate) shows_open_files: bool,
}

/// The reason why something is unknown, and how the operator can make it known.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MissingEvidence {
    /// What is missing, as a sentence without a full stop.
    pub why: String,
    /// What the operator can do.
    pub remedy: Remedy,
    /// Whether a server's lock in the store would supply the evidence. Opening a store reads only a
    /// sample of it, so a full scan can still find such a lock.
    pub(crate) is_supplied_by_a_lock: bool,
}

/// What the operator can do about [`MissingEvidence`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Follow this advice.
    Advice(String),
    /// Use this address, where the server's locks are.
    OpenAs(String),
    /// No evidence can exist outside the server. A HEAD request to the server frees an upload.
    SendHead,
}

/// Proves that we can see the servers' locks. "No locks" and "not locked" need this proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocksSeen(());

/// Proves that we can tell whether a request is using an upload. "Paused" needs this proof.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestsSeen(());

/// Proves that the servers respect a lock of ours. Taking a hold needs this proof.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ServersKeptOut(());

/// Proves that we can read the server's uploads. "Abandoned" and "no such upload" need this proof.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UploadsRead(());

impl<T> Known<T> {
    /// Returns the fact that `value` is established by `evidence`.
    pub fn because(value: T, evidence: impl Into<String>) -> Fact<T> {
        Ok(Self { value, evidence: evidence.into() })
    }
}

impl Locking {
    /// Returns the word for this kind of locking in JSON records.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InStore(kind) => kind,
            Self::NothingYet => "none-yet",
            Self::InMemory | Self::ShownByOpenData => "memory",
            Self::Unsupported => "unsupported",
        }
    }
}

impl MissingEvidence {
    /// Says `why` something is unknown, and gives `advice` on how to make it known.
    pub fn new(why: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::with_remedy(why, Remedy::Advice(advice.into()))
    }

    /// Like [`MissingEvidence::new`], for any kind of remedy.
    pub(crate) fn with_remedy(why: impl Into<String>, remedy: Remedy) -> Self {
        Self { why: why.into(), remedy, is_supplied_by_a_lock: false }
    }

    /// Records that a server's lock in the store would supply the evidence.
    pub(crate) fn unless_a_lock_is_seen(self) -> Self {
        Self { is_supplied_by_a_lock: true, ..self }
    }

    /// Returns the remedy as a sentence without a full stop.
    pub fn advice(&self) -> String {
        match &self.remedy {
            Remedy::Advice(advice) => advice.clone(),
            Remedy::OpenAs(address) => format!("name the store as {address}"),
            Remedy::SendHead => {
                "such locks end with their server, so they need no sweep. A HEAD request to the replica that holds an upload frees it, and release --server sends one".into()
            }
        }
    }
}

impl Identity {
    /// Returns the identity of a store that we know only from its address. The address says that
    /// `server` uses the store, and keeps its locks there.
    pub fn as_stated(server: &'static str) -> Self {
        const EVIDENCE: &str = "the address says so";
        let no_version = "nothing in the store shows the server's version";
        let no_host = "servers on any host can use this kind of store";
        Self {
            server: Known::because(server, EVIDENCE),
            version: Err(MissingEvidence::new(no_version, "look again during an upload")),
            locking: Known::because(Locking::InStore("leases"), EVIDENCE),
            host: Err(MissingEvidence::new(no_host, "none is needed")),
            has_a_sure_sign: false,
            why_uploads_are_unread: None,
            why_holds_may_fail: None,
        }
    }

    /// Proves that the store shows every lock of its servers.
    pub fn sees_locks(&self) -> Result<LocksSeen, MissingEvidence> {
        let Known { value, evidence } = self.locking.as_ref().map_err(Clone::clone)?;
        match value {
            Locking::InStore(_) | Locking::NothingYet | Locking::ShownByOpenData => {
                Ok(LocksSeen(()))
            }
            Locking::InMemory => Err(MissingEvidence::with_remedy(evidence, Remedy::SendHead)),
            Locking::Unsupported => {
                Err(MissingEvidence::new(evidence, "use that server's own tools"))
            }
        }
    }

    /// Like [`Identity::sees_locks`], for a single upload. `upload` is `None` if it was not read.
    pub(crate) fn sees_lock_of(
        &self,
        upload: Option<&Upload>,
    ) -> Result<LocksSeen, MissingEvidence> {
        self.check_is_the_servers(upload)?;
        self.sees_locks()
    }

    /// Fails if nothing shows that `upload` belongs to the server. Some servers keep only data
    /// files in their folder. To us, each of those files looks like an upload without its info.
    pub(crate) fn check_is_the_servers(
        &self,
        upload: Option<&Upload>,
    ) -> Result<(), MissingEvidence> {
        let has_only_data = upload.is_some_and(|it| it.info == Err(InfoDamage::Missing));
        if self.has_a_sure_sign || !has_only_data {
            return Ok(());
        }
        Err(MissingEvidence::new(
            "the file has no info file, and nothing else shows which server uses this folder",
            "check the address; tuslock stores lists the folders of this host's servers",
        ))
    }

    /// Proves that we would notice a request that is using an upload: by its lock, or because its
    /// process has the upload open.
    pub(crate) fn sees_requests(&self) -> Result<RequestsSeen, MissingEvidence> {
        if !self.host.as_ref().is_ok_and(|host| host.value.shows_open_files) {
            self.sees_locks()?;
        }
        Ok(RequestsSeen(()))
    }

    /// Whether we know that the servers keep their locks in memory.
    pub(crate) fn locks_in_memory(&self) -> bool {
        let is_memory = |it| matches!(it, Locking::InMemory | Locking::ShownByOpenData);
        self.locking.as_ref().is_ok_and(|locking| is_memory(locking.value))
    }

    /// Proves that a lock of ours keeps the servers away from an upload.
    pub(crate) fn keeps_servers_out(&self) -> Result<ServersKeptOut, MissingEvidence> {
        if let Some(known) = self.locking.as_ref().ok().filter(|_| self.locks_in_memory()) {
            let advice = "block the upload's URL at the proxy, or stop the server, while you work";
            return Err(MissingEvidence::new(&known.evidence, advice));
        }
        self.sees_locks()?;
        self.server.as_ref().map_err(Clone::clone)?;
        self.why_holds_may_fail.clone().map_or(Ok(ServersKeptOut(())), Err)
    }

    /// Proves that we look for uploads in the right place, and know their form.
    pub(crate) fn reads_uploads(&self) -> Result<UploadsRead, MissingEvidence> {
        self.why_uploads_are_unread.clone().map_or(Ok(UploadsRead(())), Err)
    }
}
