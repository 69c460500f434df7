//! Describes Node's server to the rest of tuslock, and recognises its folders.

use std::path::PathBuf;

use async_trait::async_trait;

use super::info::NodeInfo;
use super::layout::{INFO, NodeLayout};
use super::open_data::OpenData;
use crate::providers::folder::{
    self, FolderSettings, FolderStore, LockFolder, OTHER_HOSTS, Parts, SAME_HOST, SERVER_USER,
    TRUST_SIZES,
};
use crate::providers::{ALLOW_EMPTY, tusd};
use crate::store::{
    Address, Error, ErrorKind, Exclusion, Flag, Options, Provider, Result, Scheme, Server, Setting,
    SettingKind, Sign, Store,
};
use crate::sys::{FolderPath, FolderSample};

/// Opens the folders and the S3 buckets of Node's `@tus/server`.
pub struct Node;

pub(super) const SERVER: Server = Server {
    name: "node",
    // Like tusd, it stores an id unchanged, and a slash in an id means a subfolder.
    spelling: tusd::spell,
    signal_ignored_by: "This server has no stop signal",
    needs_a_disconnect: true,
    risk_to_a_complete_upload: "the application's onUploadFinish may still be working on it",
    why_release_is_slow: "Node waits for a silent client until that connection ends or times out",
    unforceable_lock: "data file open",
    why_progress_is_hidden: "its data file is missing",
    ..Server::PLAIN
};

/// The `--uncached` setting. Node's S3 store keeps each upload's info in memory until it restarts.
pub(super) const UNCACHED: Setting = Setting {
    flags: &[Flag::of(
        "prune",
        "For Node on S3: confirm that no server has these uploads in its cache, so that their multipart uploads can be aborted",
    )],
    ..Setting::new("uncached", SettingKind::Switch)
};

#[async_trait]
impl Provider for Node {
    fn scheme(&self) -> Scheme {
        Scheme::Folder("node")
    }

    fn example(&self) -> &'static str {
        "node:/path"
    }

    fn server(&self) -> &'static Server {
        &SERVER
    }

    fn settings(&self) -> &'static [Setting] {
        &[SERVER_USER, SAME_HOST, OTHER_HOSTS, TRUST_SIZES, UNCACHED, ALLOW_EMPTY]
    }

    fn recognise(&self, folder: &FolderSample) -> Option<Sign> {
        let id_in = |info: &[u8]| Some(NodeInfo::parse(info).ok()?.id);
        let sure = folder::sign_in_an_info(folder, ("Node's @tus/server", INFO), id_in);
        sure.or_else(|| folder::weak_sign(folder))
    }

    #[cfg(feature = "s3")]
    fn in_buckets(&self) -> Option<&dyn crate::store::BucketProvider> {
        Some(&super::s3::DIALECT)
    }

    async fn open(
        &self,
        address: &Address,
        options: &Options,
        sign: Option<Sign>,
    ) -> Result<Store> {
        Ok(FolderStore::open(address, options, sign, find_parts).await?.to_store())
    }

    async fn prepare_simulation(&self, _: &Address, _: &mut Options) -> Result<Exclusion> {
        let why =
            "this store's server cannot be simulated: Node's server keeps its locks in memory";
        Err(Error::new(ErrorKind::Unsupported, why)
            .with_hint("to test the running servers, add --server URL"))
    }
}

fn find_parts(path: PathBuf, options: &Options) -> Result<Parts> {
    let mut profile = folder::profile(&SERVER, format!("node:{}", path.display()), options);
    profile.can_tell_finished = FolderSettings::parse(&options.settings).trusts_sizes;
    let folder = FolderPath::find(path);
    Ok(Parts {
        locks: folder.clone(),
        uploads: folder,
        lock_folder: LockFolder::Required,
        profile,
        layout: Box::new(NodeLayout),
        lock_files: Box::new(OpenData),
    })
}
