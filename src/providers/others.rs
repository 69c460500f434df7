//! Recognises info files that resemble those of tusd or tus-java-server, but belong to another
//! server. A lock of ours would not keep that server out.

use serde_json::Value;

use crate::lock::read_json;
use crate::store::Sign;
use crate::sys::FolderSample;

/// A server whose info files resemble those of tusd or tus-java-server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherServer {
    /// Node's `@tus/server`, which has a provider only for disk and S3.
    Node,
    /// An application that uses tusd's code with a store of its own.
    EmbeddedTusd,
    /// A server that we know nothing about.
    Unknown,
}

impl OtherServer {
    /// Returns the server that wrote the info file `bytes`. Returns `None` if tusd, tuspyserver
    /// or Java could have written it, or if it is not an info file.
    pub fn of_info(bytes: &[u8]) -> Option<Self> {
        let info: Value = read_json(bytes).ok()?;
        let has = |key| info.get(key).is_some();
        if has("id") && has("creation_date") {
            return Some(Self::Node);
        }
        if has("ID") && info["Storage"]["Type"].as_str().is_some_and(|kind| kind != "filestore") {
            return Some(Self::EmbeddedTusd);
        }
        // tusd writes its keys with capitals, and tuspyserver writes neither `id` nor `length`.
        (has("offset") && (has("id") || has("length"))).then_some(Self::Unknown)
    }

    /// Returns the server's name in JSON records, if it has one.
    pub fn name(self) -> Option<&'static str> {
        (self == Self::Node).then_some("node")
    }

    /// Says that the info file `name` belongs to this server.
    pub fn evidence(self, name: &str) -> String {
        let server = match self {
            Self::Node => "Node's @tus/server, which keeps its locks in memory",
            Self::EmbeddedTusd => "an application that embeds tusd with a store of its own",
            Self::Unknown => "a server that tuslock does not know",
        };
        format!("{name} is an info file of {server}")
    }
}

/// Looks for an upload of an unsupported server: a data file, with that server's info file beside
/// it. Returns the server's name, if it has one, and the sign.
pub fn recognise(folder: &FolderSample) -> Option<(Option<&'static str>, Sign)> {
    [".info", ".json"].into_iter().find_map(|suffix| {
        folder.files_ending_with(suffix).find_map(|(name, bytes)| {
            let server = OtherServer::of_info(&bytes)?;
            let has_data = folder.has_file(name.strip_suffix(suffix)?);
            let is_an_upload = has_data || server != OtherServer::Unknown;
            is_an_upload.then(|| (server.name(), Sign::sure(folder.path(), server.evidence(name))))
        })
    })
}
