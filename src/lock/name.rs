//! The names of an upload's lock, stop signal and mutex, and of tuslock's own temporary entries.
//!
//! A *stop signal* asks a lock's holder to release the lock. The code calls tuslock's temporary
//! entries *scratch* entries. A *sweep* is the operation that removes old, unused locks and similar
//! entries. A *prune* is the operation that deletes old uploads.

use uuid::Uuid;

use super::{Kind, UploadId};

pub(crate) const LEASE_FILE: &str = "lease.json";
pub(crate) const LEASE_TEMP_PREFIX: &str = "lease.json.tmp.";
const SCRATCH_PREFIX: &str = "tuslock-scratch-";

/// The end of the key under which a prune keeps an upload's info object while it deletes the
/// upload.
pub(crate) const SET_ASIDE_INFO: &str = ".info.tuslock-away";

/// Returns the name of the upload's lock.
pub(crate) fn lock(id: &UploadId) -> String {
    format!("{id}.lock")
}

/// Returns the name of the upload's stop signal.
pub(crate) fn stop(id: &UploadId) -> String {
    format!("{id}.stop")
}

/// Returns the name of the mutex that protects changes to the upload's lock.
pub(crate) fn mutex(id: &UploadId) -> String {
    format!("{id}.mutex")
}

/// Returns a name for an empty temporary entry that tuslock creates. The name looks like a stop
/// signal for an upload that does not exist. So if we crash and leave the entry behind, a later
/// sweep removes it.
pub(crate) fn scratch(unique: Uuid) -> String {
    stop(&scratch_id(unique))
}

/// Returns a name for an empty temporary folder that tuslock creates. The name looks like that of a
/// half-removed lock ([`Kind::Leftover`]). So if we crash and leave the folder behind, a later
/// sweep removes it.
pub(crate) fn scratch_folder(unique: Uuid) -> String {
    format!("{}.lock.evicting.{unique}", scratch_id(unique))
}

/// Returns an id that no real upload has, for use in temporary entries.
pub(crate) fn scratch_id(unique: Uuid) -> UploadId {
    UploadId::new(&format!("{SCRATCH_PREFIX}{unique}"))
        .expect("letters, digits and dashes make an id")
}

/// Whether `name` belongs to one of tuslock's own temporary entries, as named by [`scratch`] or
/// [`scratch_folder`].
pub(crate) fn is_scratch(name: &str) -> bool {
    name.starts_with(SCRATCH_PREFIX)
}

/// Returns a temporary name for an upload. A prune uses this name while it checks that nobody uses
/// the upload. After the check, the upload is either renamed back or deleted.
///
/// This name and those from [`set_aside_data`] and [`tombstone`] start with a dot. That hides the
/// upload from servers, because ids do not start with a dot. (The only exception is an id from a
/// hook, which is application code that the tusd server runs.) The suffixes are short enough that
/// the longest id still fits in a file name.
pub(crate) fn set_aside(name: &str) -> String {
    format!(".{name}.away")
}

/// Returns the temporary name that a prune gives to an upload's data, if the store keeps the data
/// in a separate file or folder.
pub(crate) fn set_aside_data(name: &str) -> String {
    format!(".{name}.data")
}

/// Returns the name that marks an upload as being deleted (its *tombstone* name). A prune gives the
/// upload this name after the check, and then deletes the upload's files.
pub(crate) fn tombstone(name: &str) -> String {
    format!(".{name}.gone")
}

/// Returns the upload's original name, if `entry` is a temporary name from [`set_aside`] or
/// [`tombstone`]. Returns `None` for any other name.
pub(crate) fn before_the_prune(entry: &str) -> Option<&str> {
    let entry = entry.strip_prefix('.')?;
    entry.strip_suffix(".away").or_else(|| entry.strip_suffix(".gone"))
}

/// Splits an entry's name into the upload id and the kind, by the suffixes that Java servers use.
/// Only the last suffix is removed, because an id may contain dots. Returns `None` if the suffix is
/// unknown.
pub(crate) fn split(name: &str) -> Option<(&str, Kind)> {
    let (stem, suffix) = name.rsplit_once('.')?;
    match suffix {
        "lock" => Some((stem, Kind::Lock)),
        "stop" => Some((stem, Kind::Stop)),
        "mutex" => Some((stem, Kind::Mutex)),
        // A half-created lock is named `<id>.lock.stage.<uuid>`, and a half-removed lock is named
        // `<id>.lock.evicting.<uuid>`.
        _ if Uuid::try_parse(suffix).is_ok() => stem
            .strip_suffix(".lock.stage")
            .or_else(|| stem.strip_suffix(".lock.evicting"))
            .map(|id| (id, Kind::Leftover)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_known_suffix_is_split_off() {
        let stage = "a.b.lock.stage.0fbc099b-7c36-4185-9935-a8d4c80acb4f";
        assert_eq!(split("a.stop.lock"), Some(("a.stop", Kind::Lock)));
        assert_eq!(split("a.lock.mutex"), Some(("a.lock", Kind::Mutex)));
        assert_eq!(split(stage), Some(("a.b", Kind::Leftover)));
        assert_eq!(split("a.lock.stage.old"), None);
        assert_eq!(split("a"), None);
    }
}
