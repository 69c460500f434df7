//! Looks at the first objects under one prefix of a bucket or container, for the sign of a server.

use super::objects::{Objects, SAMPLE, Sampled};
use super::{info, parse_key};
use crate::lock::name::SET_ASIDE_INFO;
use crate::lock::{Evidence, Kind, Locking};
use crate::providers::others::OtherServer;
use crate::providers::tusd::TusdInfo;
use crate::store::{ErrorKind, Result};

/// How many locks, and how many info files, we read under one prefix.
const MAX_OBJECTS_READ: usize = 2;

/// What a prefix contains.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Contents {
    /// The prefix is empty, or has only holds and stop signals.
    Nothing,
    /// The prefix has objects, but none that we have read is a server's.
    Unrelated,
    /// Like `Unrelated`, but the prefix has deeper levels, and we have seen only their start.
    Partial,
    /// We are not allowed to list the prefix.
    Denied,
    Sign(Sighting),
}

/// An object that a server wrote. Each variant has the object's key.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Sighting {
    JavaLock(String),
    JavaInfo(String),
    Other { key: String, what: OtherObject, content: Vec<u8> },
}

/// An object of a server other than tus-java-server.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum OtherObject {
    TusdInfo,
    NodesBlob,
    Info(OtherServer),
    Lease,
}

impl Sighting {
    pub fn key(&self) -> &str {
        let (Self::JavaLock(key) | Self::JavaInfo(key) | Self::Other { key, .. }) = self;
        key
    }

    /// Says which object we saw, and what it shows.
    pub fn evidence(&self) -> String {
        let key = self.key();
        match self {
            Self::JavaLock(_) => format!("{key} is a lock of tus-java-server"),
            Self::JavaInfo(_) => format!("{key} is an info file of tus-java-server"),
            Self::Other { what: OtherObject::TusdInfo, .. } => format!(
                "{key} is tusd's info file. On a cloud store tusd keeps its locks in memory, so these locks cannot be seen, released or held from outside"
            ),
            Self::Other { what: OtherObject::NodesBlob, .. } => {
                format!("{key} is an upload of Node's @tus/server, which keeps its locks in memory")
            }
            Self::Other { what: OtherObject::Info(server), .. } => server.evidence(key),
            Self::Other { what: OtherObject::Lease, .. } => {
                format!("{key} is a lock of a server that tuslock does not know")
            }
        }
    }

    /// For an object of another server, returns that server's name and how it locks.
    pub fn server_and_locking(&self) -> (Option<&'static str>, Locking) {
        match self {
            Self::Other { what: OtherObject::TusdInfo, .. } => (Some("tusd"), Locking::InMemory),
            Self::Other {
                what: OtherObject::Info(OtherServer::Node) | OtherObject::NodesBlob,
                ..
            } => (OtherServer::Node.name(), Locking::InMemory),
            _ => (None, Locking::Unsupported),
        }
    }
}

/// Lists the first objects under `prefix`, and reads a few of them.
pub(super) async fn look_at(store: &impl Objects, prefix: &str) -> Result<Contents> {
    let objects = match store.sample(prefix).await {
        Err(error) if error.kind() == ErrorKind::Denied => return Ok(Contents::Denied),
        objects => objects?,
    };
    let mut other = objects.iter().find_map(nodes_upload);
    let keys: Vec<_> = objects.into_iter().map(|object| object.key).collect();
    let ending_with = |suffix| keys.iter().filter(move |key| key.ends_with(suffix));
    let locks = ending_with(".lock").take(MAX_OBJECTS_READ);
    let infos = ending_with(".info").chain(ending_with(SET_ASIDE_INFO));
    for key in locks.chain(infos.take(MAX_OBJECTS_READ)) {
        // One lock that cannot be read must not stop the work on the others. The command reads
        // that lock again, and reports the failure.
        let content = match store.content(key).await {
            Err(error) if error.kind() == ErrorKind::Unavailable && !key.ends_with(".lock") => {
                return Err(error);
            }
            content => content.ok().flatten(),
        };
        match sighting_of(key, content.as_deref()) {
            // The info of a known server counts for more than a customer's file named `.lock`.
            Some(
                info @ Sighting::Other {
                    what: OtherObject::TusdInfo | OtherObject::Info(OtherServer::Node),
                    ..
                },
            ) if other
                .as_ref()
                .is_some_and(|it| it.server_and_locking().1 == Locking::Unsupported) =>
            {
                other = Some(info);
            }
            Some(sighting @ Sighting::Other { .. }) => other = other.or(Some(sighting)),
            Some(java) => return Ok(Contents::Sign(java)),
            None => {}
        }
    }
    let is_unrelated = |key: &String| {
        !key.ends_with('/') && parse_key(key.strip_prefix(prefix).unwrap_or(key)).is_none()
    };
    let is_deeper = |key: &String| key.strip_prefix(prefix).is_some_and(|it| it.contains('/'));
    let rest = if keys.len() >= SAMPLE.into() && keys.iter().any(is_deeper) {
        Contents::Partial
    } else if keys.iter().any(is_unrelated) {
        Contents::Unrelated
    } else {
        Contents::Nothing
    };
    Ok(other.map_or(rest, Contents::Sign))
}

/// Recognises an upload of Node's server on Azure, whose info is in the metadata of its blob.
fn nodes_upload(Sampled { key, info }: &Sampled) -> Option<Sighting> {
    let content = info.clone()?.into_bytes();
    let is_nodes = OtherServer::of_info(&content) == Some(OtherServer::Node);
    is_nodes.then(|| Sighting::Other { key: key.clone(), what: OtherObject::NodesBlob, content })
}

/// Decides whose lock or info file the object `key` is. `content` is `None` if the object could not
/// be read.
fn sighting_of(key: &str, content: Option<&[u8]>) -> Option<Sighting> {
    let other = |what| Some(Sighting::Other { key: key.into(), what, content: content?.into() });
    if key.ends_with(".lock") {
        let name = key.rsplit('/').next().unwrap_or(key);
        let is_named_like_ours = parse_key(name).is_some_and(|(_, kind)| kind == Kind::Lock);
        let content = content?;
        return match Evidence::of_lease(content) {
            // An operator's hold says nothing about the server.
            Evidence::Lease(lease) if lease.owner_list.is_some() => None,
            Evidence::Lease(lease) if lease.holder.is_some() && lease.expires_at.is_some() => {
                is_named_like_ours.then(|| Sighting::JavaLock(key.into()))
            }
            Evidence::Lease(_) | Evidence::NotUnderstood if looks_like_a_lease(content) => {
                other(OtherObject::Lease)
            }
            // On Azure, the lock is a lease on a blob with this content.
            _ => (is_named_like_ours && content == b"lock").then(|| Sighting::JavaLock(key.into())),
        };
    }
    let is_in_the_usual_place = key.rsplit('/').nth(1) == Some("metadata");
    let java = || Some(Sighting::JavaInfo(key.into()));
    match content {
        Some(bytes) if TusdInfo::parse(bytes).is_ok() => other(OtherObject::TusdInfo),
        Some(bytes) if OtherServer::of_info(bytes) == Some(OtherServer::Node) => {
            other(OtherObject::Info(OtherServer::Node))
        }
        // An info file that is damaged, or that we may not read, still counts by its name.
        _ if is_in_the_usual_place => java(),
        Some(bytes) if info::check_known(bytes).is_ok() => java(),
        content => other(OtherObject::Info(OtherServer::of_info(content?)?)),
    }
}

/// Whether the JSON contains a word that another server's lease might use.
pub(super) fn looks_like_a_lease(json: &[u8]) -> bool {
    let text = String::from_utf8_lossy(json).to_lowercase();
    ["exp", "ttl", "until", "lease", "owner", "holder"].iter().any(|word| text.contains(word))
}
