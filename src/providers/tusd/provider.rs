//! Describes tusd to the rest of tuslock: its address scheme, its settings and the form of its
//! upload ids.

use async_trait::async_trait;
use percent_encoding::percent_decode_str;

use crate::lock::{Artifact, Kind, Pasted, SpelledId, lower_case_uuid};
use crate::providers::ALLOW_EMPTY;
use crate::providers::folder::{FolderSettings, OTHER_HOSTS, SAME_HOST, SERVER_USER, TRUST_SIZES};
use crate::store::{
    Address, Error, ErrorKind, Exclusion, Generation, Options, Provider, Result, Scheme, Server,
    Setting, Sign, Store,
};
use crate::sys::FolderSample;

/// Opens the folders of tusd servers that use tusd's file locker, and their buckets on S3.
pub struct Tusd;

/// How tusd behaves, and the texts that describe this behaviour in tuslock's messages.
pub(super) const SERVER: Server = Server {
    name: "tusd",
    program: Some("tusd"),
    spelling: spell,
    generation,
    signal_ignored_by: "tusd checks for a stop signal every 5 s, but lets a download run on",
    signal_cost: Some(
        "tusd ends the request with HTTP 400, and tus-js-client then gives up without a retry",
    ),
    needs_a_disconnect: false,
    repairs_its_offset: true,
    risk_to_a_moving_upload: "tusd answers 400, and tus-js-client then gives up without a retry",
    risk_to_a_complete_upload: "if a pre-finish hook is running, tusd cancels it and answers 500, and post-finish never runs",
    why_release_is_slow: "tusd ends a download only when its client does, or after twice -network-timeout",
    risk_of_force: "Forcing does not stop a live request: it may go on writing or reading while the next request runs, and removes that request's lock when it ends.",
    unforceable_lock: "data file open",
    why_progress_is_hidden: "a hook has put the data where tuslock cannot see it",
    ..Server::PLAIN
};

/// How tusd 1.x differs. It has no stop signal.
pub(super) const VERSION_1: Server = Server {
    signal_ignored_by: "tusd 1.x has no stop signal",
    signal_cost: None,
    needs_a_disconnect: true,
    risk_to_a_moving_upload: "its client must resume it",
    why_release_is_slow: "tusd 1.x waits for a silent client until its -timeout, or without end if that is 0",
    ..SERVER
};

#[async_trait]
impl Provider for Tusd {
    fn scheme(&self) -> Scheme {
        Scheme::Folder("tusd")
    }

    fn example(&self) -> &'static str {
        "tusd:/path"
    }

    fn server(&self) -> &'static Server {
        &SERVER
    }

    fn settings(&self) -> &'static [Setting] {
        &[SERVER_USER, SAME_HOST, OTHER_HOSTS, TRUST_SIZES, ALLOW_EMPTY]
    }

    fn recognise(&self, folder: &FolderSample) -> Option<Sign> {
        super::identify::recognise(folder)
    }

    fn store_named_by(&self, arguments: &[String]) -> Option<Address> {
        Some(super::program::store_named_by(arguments))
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
        super::open(address, options, sign).await
    }

    /// Always fails: all simulated servers share our pid, so none of their locks could look dead.
    fn check_simulated_crashes(&self) -> Result<()> {
        let why =
            "crashes cannot be simulated on tusd, because all simulated replicas share one pid";
        Err(Error::new(ErrorKind::Unsupported, why).with_hint("use --scenario resume or stampede"))
    }

    /// Changes the settings so that this process acts as the servers. Returns `Atomic`, because
    /// only one server can create the hard link that takes a lock.
    async fn prepare_simulation(&self, _: &Address, options: &mut Options) -> Result<Exclusion> {
        FolderSettings::act_as_the_servers(&mut options.settings);
        Ok(Exclusion::Atomic)
    }
}

/// Converts the text that an operator has pasted (an id, a path or a URL) to the id that tusd uses
/// on disk. tusd stores an id unchanged, and a slash in an id means a subfolder.
pub fn spell<'a>(pasted: &Pasted<'a>) -> SpelledId<'a> {
    let Pasted { stem, last, is_url, .. } = *pasted;
    if !is_url && !stem.starts_with('/') {
        return SpelledId { on_storage: lower_case_uuid(stem), as_written: stem };
    }
    // In a URL or an absolute path, the id is everything after `/files/`. If there is no `/files/`,
    // the id is the `last` part.
    let id = stem.split_once("/files/").map_or(last, |(_, id)| id);
    let decoded = percent_decode_str(id).decode_utf8_lossy();
    SpelledId { on_storage: lower_case_uuid(&decoded), as_written: id }
}

/// Returns the lock format that `doctor` reports for the store entry `artifact`, or `None` if the
/// entry is not a lock. tusd has only one format.
fn generation(artifact: &Artifact) -> Option<Generation> {
    (artifact.kind == Kind::Lock).then_some(Generation::without_flaw("tusd's pid files"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::UploadId;
    use crate::lock::fixtures::seeded;

    /// Returns the first upload id that the pasted `text` can mean.
    fn read(text: &str) -> String {
        UploadId::read(text, spell).unwrap()[0].to_string()
    }

    #[test]
    fn a_tusd_id_can_contain_slashes() {
        assert_eq!(read("http://h/files/acme/a%40b"), "acme/a@b");
        assert_eq!(read("acme/7.lock"), "acme/7");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_parsed_id_points_outside_the_store(text in r"([./\\%:é ]|\.\.|lock|://|\PC){0,12}") {
            for id in UploadId::read(&text, spell).unwrap_or_default() {
                prop_assert!(id.as_str().split('/').all(|part| !["", ".", ".."].contains(&part)));
            }
        }
    }
}
