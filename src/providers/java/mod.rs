//! tus-java-server: what its stores on disk, S3 and Azure share, and a module for each.

pub mod azure;
pub mod disk;
mod info;
mod objects;
pub mod s3;
mod serialized;
mod signals;

use crate::lock::{Artifact, Kind, Pasted, SpelledId, UploadId, is_uuid, lower_case_uuid, name};
use crate::store::{Error, Flaw, Generation, Server, StopSignal};

pub const SERVER: Server = Server {
    spelling: spell,
    generation: early_generation,
    stop_signal: Some(StopSignal {
        ignored_by: "Servers before 1.0.0-3.2, and requests without a body, never react",
        cost: None,
    }),
    needs_a_disconnect: true,
    mends_its_offset: true,
    risk_to_a_moving_upload: "its client must resume it",
    risk_to_a_complete_upload: "the application may be half way through its work on it",
    letting_go_late: "a server that is blocked reading a silent client lets go only when that connection ends or times out, and a cloud holder may drain for 55 s",
    risk_of_force: "Forcing does not stop a live writer: it may go on writing for 10 s, on older servers for longer, beside the next one.",
    unforceable_lock: "kernel lock",
    seeing_only_parts: "this store sees bytes only as parts of up to 50 MiB arrive, so a slow client can look stalled",
    hold_warning: None,
    durable_hold_warning: None,
    mixture: None,
};

pub fn spell<'a>(pasted: &Pasted<'a>) -> SpelledId<'a> {
    let Pasted { stem, last, is_url, .. } = *pasted;
    let is_path = is_url || stem.starts_with('/') || stem.contains("locks/") || is_uuid(last);
    if is_path {
        SpelledId { on_storage: encode(&lower_case_uuid(last)), as_written: last }
    } else {
        SpelledId { on_storage: encode(stem), as_written: stem }
    }
}

/// Java form-decodes an id, and encodes it only if decoding worked and changed nothing.
fn encode(id: &str) -> String {
    if !id.is_ascii() || id.contains(['%', '+']) {
        id.to_owned()
    } else {
        form_urlencoded::byte_serialize(id.as_bytes()).collect()
    }
}

/// The upload and the kind that a key below a cloud prefix stands for.
pub fn parse_key(key: &str) -> Option<(UploadId, Kind)> {
    let (stem, kind) = name::split(key).filter(|(_, kind)| *kind != Kind::Leftover)?;
    // A server encodes every slash, unless the id already looks encoded.
    let is_a_servers = !stem.contains('/') || encode(stem) == stem;
    let id = UploadId::new(stem).ok().filter(|_| is_a_servers)?;
    Some((id, kind))
}

pub fn no_prune_in_the_cloud() -> Error {
    Error::deletes_no_uploads().with_hint(
        "here tus-java-server does this job: set withUploadExpirationPeriod, and call cleanup() regularly. Do not expire objects by a lifecycle rule, since finished uploads lie under the same prefixes",
    )
}

/// The first builds of 2.0.0 show by the names in their leases.
pub fn early_generation(artifact: &Artifact) -> Option<Generation> {
    let flaw = Flaw {
        what: "That build never notices that it lost a lock, and heeds no mutex",
        fix: "upgrade it; until then keep --lock-age at 120s or more",
    };
    let generation = Generation { seen: "leases of an early 2.0.0 build", flaw: Some(flaw) };
    artifact.lease()?.is_early_format.then_some(generation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_key_is_a_lock_only_if_java_would_leave_its_slash() {
        assert!(parse_key("backup/a.stop").is_none());
        assert!(parse_key("é/a.stop").is_some());
        assert!(parse_key("é/../a.stop").is_none());
    }
}
