//! The names that servers give to an upload's artifacts.

use uuid::Uuid;

use super::{Kind, UploadId};

pub(crate) const LEASE_FILE: &str = "lease.json";
pub(crate) const LEASE_TEMP_PREFIX: &str = "lease.json.tmp.";
const SCRATCH_PREFIX: &str = "tuslock-scratch-";

pub(crate) fn lock(id: &UploadId) -> String {
    format!("{id}.lock")
}

pub(crate) fn stop(id: &UploadId) -> String {
    format!("{id}.stop")
}

pub(crate) fn mutex(id: &UploadId) -> String {
    format!("{id}.mutex")
}

/// A name for an empty scratch entry of ours. It reads as a stop signal for an upload that does
/// not exist, so if we die before removing it, any sweeper will.
pub(crate) fn scratch(unique: Uuid) -> String {
    stop(&scratch_id(unique))
}

/// A name for an empty scratch folder of ours. It reads as a leftover, which any sweeper removes.
pub(crate) fn scratch_folder(unique: Uuid) -> String {
    format!("{}.lock.evicting.{unique}", scratch_id(unique))
}

/// An upload that does not exist.
pub(crate) fn scratch_id(unique: Uuid) -> UploadId {
    UploadId::new(&format!("{SCRATCH_PREFIX}{unique}"))
        .expect("letters, digits and dashes make an id")
}

pub(crate) fn is_scratch(name: &str) -> bool {
    name.starts_with(SCRATCH_PREFIX)
}

/// The name under which a prune sets an upload aside, while it checks that nobody uses it. From
/// there the upload is either put back or deleted.
///
/// Only a tusd hook can make an id that starts with a dot, so no server finds this name or the
/// next two. Their suffixes are short enough for the longest id.
pub(crate) fn set_aside(name: &str) -> String {
    format!(".{name}.away")
}

/// The name under which a prune sets an upload's data aside, if the data is a separate entry.
pub(crate) fn set_aside_data(name: &str) -> String {
    format!(".{name}.data")
}

/// The name of an upload that a prune has checked, and has begun to delete.
pub(crate) fn tombstone(name: &str) -> String {
    format!(".{name}.gone")
}

/// The upload's own name, if `entry` is a name made by [`set_aside`] or [`tombstone`].
pub(crate) fn before_the_prune(entry: &str) -> Option<&str> {
    let entry = entry.strip_prefix('.')?;
    entry.strip_suffix(".away").or_else(|| entry.strip_suffix(".gone"))
}

/// Splits off the last suffix that Java servers use. Ids may hold dots, so only that one goes.
pub(crate) fn split(name: &str) -> Option<(&str, Kind)> {
    let (stem, suffix) = name.rsplit_once('.')?;
    match suffix {
        "lock" => Some((stem, Kind::Lock)),
        "stop" => Some((stem, Kind::Stop)),
        "mutex" => Some((stem, Kind::Mutex)),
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
