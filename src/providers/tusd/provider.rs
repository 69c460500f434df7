//! tusd's entry in the registry: its scheme, its settings and its ids.

use std::sync::Arc;

use async_trait::async_trait;
use percent_encoding::percent_decode_str;

use super::{TusdInfo, TusdStore};
use crate::lock::{Artifact, Kind, Pasted, SpelledId, lower_case_uuid};
use crate::store::{
    Error, ErrorKind, Exclusion, Generation, Location, LockStore, Options, Provider, Result,
    Scheme, Server, Setting, StopSignal,
};
use crate::sys::{SAME_HOST, SERVER_USER, Sample, TRUST_SIZES};

pub struct Tusd;

pub(super) const SERVER: Server = Server {
    spelling: spell,
    generation,
    stop_signal: Some(StopSignal {
        ignored_by: "tusd looks for one every 5 s, but lets a download run on",
        cost: Some(
            "tusd answers a signalled request with 400, and tus-js-client then gives up without a retry",
        ),
    }),
    needs_a_disconnect: false,
    mends_its_offset: true,
    risk_to_a_moving_upload: "tusd answers 400, and tus-js-client then gives up without a retry",
    risk_to_a_complete_upload: "if a pre-finish hook is running, tusd cancels it and answers 500, and post-finish never runs",
    letting_go_late: "tusd ends a download only when its client does, or after twice -network-timeout",
    risk_of_force: "Forcing does not stop a live request: it may go on writing or reading beside the next one, and removes that one's lock when it ends.",
    unforceable_lock: "data file open",
    seeing_only_parts: "a hook has put the data where it cannot be seen",
    hold_warning: None,
    durable_hold_warning: None,
    mixture: None,
};

#[async_trait]
impl Provider for Tusd {
    /// It is never guessed from a bare path: a file without a suffix there is a customer's data.
    fn scheme(&self) -> Scheme {
        Scheme::Folder("tusd")
    }

    fn example(&self) -> &'static str {
        "tusd:/path"
    }

    fn settings(&self) -> &'static [Setting] {
        &[SERVER_USER, SAME_HOST, TRUST_SIZES]
    }

    fn recognises(&self, folder: &Sample) -> bool {
        folder.infos().any(|info| TusdInfo::parse(&info).is_ok())
    }

    async fn open(&self, location: &Location, options: &Options) -> Result<Arc<dyn LockStore>> {
        Ok(Arc::new(TusdStore::open(&location.path, options).await?))
    }

    fn check_simulated_crashes(&self) -> Result<()> {
        let why = "the replicas share one pid, so on tusd none of them can crash";
        Err(Error::new(ErrorKind::Unsupported, why).with_hint("use --scenario resume or stampede"))
    }

    async fn prepare_scratch(&self, _: &Location, options: &mut Options) -> Result<Exclusion> {
        options.act_as_the_servers();
        Ok(Exclusion::Atomic)
    }
}

/// tusd stores an id as it is, and a slash makes a folder.
pub fn spell<'a>(pasted: &Pasted<'a>) -> SpelledId<'a> {
    let Pasted { stem, last, is_url, .. } = *pasted;
    if !is_url && !stem.starts_with('/') {
        return SpelledId { on_storage: lower_case_uuid(stem), as_written: stem };
    }
    let id = stem.split_once("/files/").map_or(last, |(_, id)| id);
    let decoded = percent_decode_str(id).decode_utf8_lossy();
    SpelledId { on_storage: lower_case_uuid(&decoded), as_written: id }
}

fn generation(artifact: &Artifact) -> Option<Generation> {
    (artifact.kind == Kind::Lock).then_some(Generation::sound("tusd's pid files"))
}
