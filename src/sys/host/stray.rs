//! A writer that no lock stands for, as after a forced release. It is as much in the way as a lock.

use std::io;

use crate::lock::{Artifact, Evidence, Kind, Policy, Process, Timestamp, UploadId, judge};

/// The artifact of a writer. `name` leads from the lock folder to the upload's data.
pub fn stray_writer(
    id: &UploadId,
    name: String,
    process: Option<Process>,
    now: Timestamp,
) -> Artifact {
    let evidence = Evidence::Writer(process.as_ref().map(|process| process.pid));
    let artifact = Artifact::new(name, evidence, now).of(id.clone(), Kind::Lock, None);
    Artifact { process: process.map(Box::new), ..artifact }
}

/// An upload's entries, and its writer if none of them is a lock that may be held.
pub fn with_stray_writer(
    policy: &Policy,
    read_entries: impl Fn() -> io::Result<Vec<Artifact>>,
    find_writer: impl Fn() -> Option<Artifact>,
) -> io::Result<Vec<Artifact>> {
    let is_taken = |entry: &Artifact| {
        let verdict = judge(entry, entry.seen_at, policy);
        verdict.blocks || verdict.has_holder
    };
    let entries = read_entries()?;
    if entries.iter().any(is_taken) || find_writer().is_none() {
        return Ok(entries);
    }
    // A request locks before it opens and closes before it unlocks. So one that has just begun
    // shows its lock now, and one that has just ended is no writer any more.
    let mut entries = read_entries()?;
    if !entries.iter().any(is_taken) {
        entries.extend(find_writer());
    }
    Ok(entries)
}
