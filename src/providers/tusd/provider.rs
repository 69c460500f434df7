//! Describes tusd to the rest of tuslock: its address scheme, its settings and the form of its
//! upload ids.

use async_trait::async_trait;
use percent_encoding::percent_decode_str;

use super::TusdInfo;
use crate::lock::{Artifact, Kind, Pasted, SpelledId, lower_case_uuid};
use crate::providers::folder::{FolderSettings, SAME_HOST, SERVER_USER, TRUST_SIZES};
use crate::store::{
    Address, Error, ErrorKind, Exclusion, Generation, Options, Provider, Registry, Result, Scheme,
    Server, Setting, Store,
};
use crate::sys::FolderSample;

/// Opens the folders of tusd servers that use tusd's file locker.
pub struct Tusd;

/// How tusd behaves, and the texts that describe this behaviour in tuslock's messages.
pub(super) const SERVER: Server = Server {
    spelling: spell,
    generation,
    signal_ignored_by: "tusd checks for a stop signal every 5 s, but lets a download run on",
    signal_cost: Some(
        "tusd answers a signalled request with 400, and tus-js-client then gives up without a retry",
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

#[async_trait]
impl Provider for Tusd {
    /// Returns the scheme `tusd:`, which the operator must always write. We never guess that a
    /// plain path is a tusd folder, because a wrong guess is dangerous. In tusd's folder, a file
    /// without a suffix is a customer's data and not a lock.
    fn scheme(&self) -> Scheme {
        Scheme::Folder("tusd")
    }

    fn example(&self) -> &'static str {
        "tusd:/path"
    }

    fn server_name(&self) -> &'static str {
        "tusd"
    }

    fn settings(&self) -> &'static [Setting] {
        &[SERVER_USER, SAME_HOST, TRUST_SIZES]
    }

    /// Whether the folder contains an info file that tusd could have written.
    fn recognises(&self, folder: &FolderSample) -> bool {
        folder.infos().any(|info| TusdInfo::parse(&info).is_ok())
    }

    async fn open(&self, address: &Address, options: &Options, _: &Registry) -> Result<Store> {
        super::open(address, options).await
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
