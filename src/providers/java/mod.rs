//! Support for tus-java-server. The disk, S3 and Azure stores each have a submodule, and the other
//! modules hold the code that they share.

pub mod azure;
pub mod disk;
mod info;
mod objects;
pub mod s3;
mod serialized;
mod sighting;
mod signals;
mod survey;

use crate::lock::{Artifact, Kind, Pasted, SpelledId, UploadId, is_uuid, lower_case_uuid, name};
use crate::store::{Flaw, Generation, Server};

/// The prefix of the locks in a bucket, if the store's address gives none.
const DEFAULT_PREFIX: &str = "locks/";

/// How tus-java-server behaves, and the texts that explain this to the user.
pub const SERVER: Server = Server {
    name: "tus-java-server",
    program: None,
    spelling: spell,
    generation: early_generation,
    signal_ignored_by: "Servers before 1.0.0-3.2, and requests without a body, never react to a stop signal",
    signal_cost: None,
    needs_a_disconnect: true,
    repairs_its_offset: true,
    risk_to_a_moving_upload: "its client must resume it",
    risk_to_a_complete_upload: "the application may still be processing it",
    why_release_is_slow: "a server that waits for a silent client releases the lock only when that connection ends or times out, and on a cloud store it may need 55 s to finish writing",
    risk_of_force: "Forcing does not stop a live writer: it may go on writing at the same time as the next holder for 10 s, or longer on older servers.",
    unforceable_lock: "kernel lock",
    why_progress_is_hidden: "this store receives data only in parts of up to 50 MiB, so a slow client can look stalled",
    hold_warning: None,
    durable_hold_warning: None,
    cleanup_advice: "on this store, let tus-java-server delete abandoned uploads: set withUploadExpirationPeriod, and call cleanup() regularly. Do not expire objects with a lifecycle rule, because finished uploads are stored under the same prefixes",
    mixture: None,
};

/// Finds the upload id in text that the user pasted, and encodes it as the server does in its file
/// and object names.
pub fn spell<'a>(pasted: &Pasted<'a>) -> SpelledId<'a> {
    let Pasted { stem, last, is_url, .. } = *pasted;
    // In a URL or a path, the id is the part after the last slash (`last`). Otherwise the id is the
    // whole text without a suffix such as `.lock` (`stem`).
    let is_path = is_url || stem.starts_with('/') || stem.contains("locks/") || is_uuid(last);
    if is_path {
        SpelledId { on_storage: encode(&lower_case_uuid(last)), as_written: last }
    } else {
        SpelledId { on_storage: encode(stem), as_written: stem }
    }
}

/// Encodes an id as tus-java-server does. The server first tries to URL-decode the id. It
/// URL-encodes the id only if the decoding succeeded and changed nothing. So an id that contains
/// `%`, `+` or a non-ASCII character stays as it is.
fn encode(id: &str) -> String {
    if !id.is_ascii() || id.contains(['%', '+']) {
        id.to_owned()
    } else {
        form_urlencoded::byte_serialize(id.as_bytes()).collect()
    }
}

/// Parses an object key, without the lock prefix, into the upload id and the kind of object.
/// Examples of kinds are a lock and a stop signal (a request to release the lock).
///
/// Returns `None` if a server would not write such a key.
pub fn parse_key(key: &str) -> Option<(UploadId, Kind)> {
    let (stem, kind) = name::split(key).filter(|(_, kind)| *kind != Kind::Leftover)?;
    // A server encodes every slash, unless the id already looks encoded.
    let is_server_key = !stem.contains('/') || encode(stem) == stem;
    let id = UploadId::new(stem).ok().filter(|id| is_server_key && !id.is_hidden())?;
    Some((id, kind))
}

/// Recognizes a lease (a lock that expires) from an early build of tus-java-server 2.0.0. That
/// build uses different field names.
///
/// Returns the description of that build for `doctor`, or `None` if `artifact` is any other entry
/// of the store.
pub fn early_generation(artifact: &Artifact) -> Option<Generation> {
    let flaw = Flaw {
        what: "That build never notices that it lost a lock, and ignores the mutex",
        fix: "upgrade it; until then keep --lock-age at 120s or more",
    };
    let generation = Generation { seen: "leases of an early 2.0.0 build", flaw: Some(flaw) };
    artifact.lease()?.is_early_format.then_some(generation)
}

/// Names the store by the folder or bucket that has both `locks/` and the uploads.
fn name_the_store(profile: &mut crate::store::Profile) {
    let Some(parent) = profile.address.trim_end_matches('/').strip_suffix("/locks") else { return };
    // In a bucket, a longer address would be read as the prefix of the locks.
    let is_a_bucket = parent.split_once("://").is_some_and(|(_, rest)| !rest.contains('/'));
    if parent.starts_with('/') || is_a_bucket {
        profile.name = parent.into();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::InvalidId;
    use crate::lock::fixtures::seeded;

    #[test]
    fn a_nested_key_is_a_lock_only_if_java_would_leave_its_slash() {
        assert!(parse_key("backup/a.stop").is_none());
        assert!(parse_key("é/a.stop").is_some());
        assert!(parse_key("é/../a.stop").is_none());
    }

    const UUID: &str = "85d3c383-91e2-4b68-af73-fd056aad3155";

    /// Returns the most likely upload id for the pasted `text`.
    fn read(text: &str) -> String {
        UploadId::read(text, spell).unwrap()[0].to_string()
    }

    #[test]
    fn whatever_an_operator_has_at_hand_names_the_same_upload() {
        for text in [
            UUID.to_uppercase(),
            format!("  {UUID}\r\n"),
            format!("\"{UUID}\""),
            format!("https://tus.example/files/upload/{UUID}?token=a/b#top"),
            format!("http://tus.example:8080/{}/", UUID.to_uppercase()),
            format!("files/upload/{UUID}"),
            format!("{UUID}.stop"),
            format!("locks/{UUID}.lock"),
            format!("/mnt/tus/locks/{UUID}.lock/lease.json"),
            format!("{UUID}.lock.evicting.{UUID}"),
        ] {
            assert_eq!(read(&text), UUID, "{text}");
        }
    }

    #[test]
    fn names_are_encoded_as_java_encodes_them() {
        for (id, name) in [
            ("a b", "a+b"),
            ("a/b", "a%2Fb"),
            ("~", "%7E"),
            ("a%2Fb", "a%2Fb"),
            ("x+y", "x+y"),
            ("50%", "50%"),
            ("é a", "é a"),
            ("v1.2*", "v1.2*"),
        ] {
            assert_eq!(read(id), name);
        }
    }

    #[test]
    fn a_listed_name_that_is_too_long_to_encode_is_read_as_it_stands() {
        let name = "}".repeat(100);
        assert_eq!(read(&format!("{name}.stop")), name);
    }

    #[test]
    fn an_id_that_ends_like_a_lock_is_a_later_reading() {
        let readings = UploadId::read("a.lock", spell).unwrap();
        assert_eq!(readings, ["a", "a.lock"].map(|id| UploadId::new(id).unwrap()));
    }

    #[test]
    fn bad_ids_are_refused_with_their_cause() {
        for (text, cause) in [
            (" ", InvalidId::Empty),
            ("https://tus.example", InvalidId::Empty),
            ("../etc/passwd", InvalidId::Segment),
            ("a\u{1b}[31m", InvalidId::Character),
            ("a\nb", InvalidId::Character),
            (&"x".repeat(250), InvalidId::TooLong),
        ] {
            assert_eq!(UploadId::read(text, spell), Err(cause), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_reading_leaves_the_store(text in r"([./\\%:é ]|\.\.|lock|://|\PC){0,12}") {
            for id in UploadId::read(&text, spell).unwrap_or_default() {
                prop_assert!(id.as_str().split('/').all(|part| !["", ".", ".."].contains(&part)));
            }
        }
    }
}
