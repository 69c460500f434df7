//! Matches data files with their info files by name while a folder is listed.
//!
//! An upload is normally listed by its info file, and by its data file only if it has no info file.
//! Matching the names in memory saves a `stat` call for each data file that has an info file.

use std::collections::{HashMap, HashSet};
use std::vec;

use super::names::default_id;
use crate::providers::folder::{Entries, Entry};
use crate::store::Result;

/// The largest number of data files that we remember while we wait for their info files. The same
/// limit applies to the info files. When the limit is reached, we list each further data file, and
/// the caller looks for its info file on disk.
const MAX_WAITING: usize = 50_000;

/// A listing that leaves out most of the data files whose info file is in the same listing.
pub(super) struct Pairs {
    /// The listing of the folder, which has both data files and info files.
    walk: Entries,
    /// The ids of the info files whose data file has not been listed yet.
    infos: HashSet<u128>,
    /// The data files whose info file has not been listed yet, by id.
    data: HashMap<u128, Entry>,
    /// The data files that still had no info file when the walk ended.
    unmatched: Option<vec::IntoIter<Entry>>,
}

impl Pairs {
    pub fn new(walk: Entries) -> Self {
        Self { walk, infos: HashSet::new(), data: HashMap::new(), unmatched: None }
    }

    /// Returns `entry` if it should be listed now. Returns `None` for a data file whose info file
    /// was already listed, or may still be listed later.
    fn match_entry(&mut self, entry: Entry) -> Option<Entry> {
        if entry.failure.is_some() {
            return Some(entry);
        }
        if let Some(id) = entry.path.strip_suffix(".info").and_then(default_id) {
            if self.data.remove(&id).is_none() && self.infos.len() < MAX_WAITING {
                self.infos.insert(id);
            }
            return Some(entry);
        }
        match default_id(&entry.path) {
            Some(id) if self.infos.remove(&id) => None,
            // Keep the entry for later. `insert` returns `None`, because the id is new.
            Some(id) if self.data.len() < MAX_WAITING => self.data.insert(id, entry),
            _ => Some(entry),
        }
    }
}

impl Iterator for Pairs {
    type Item = Result<Option<Entry>>;

    /// Yields the entries of the listing, and at the end the data files that had no info file.
    /// `Ok(None)` means that this step has no entry to report, but the listing continues.
    fn next(&mut self) -> Option<Self::Item> {
        if let Some(step) = self.walk.next() {
            return Some(step.map(|entry| self.match_entry(entry?)));
        }
        let drain = || Vec::from_iter(self.data.drain().map(|(_, data)| data)).into_iter();
        self.unmatched.get_or_insert_with(drain).next().map(|data| Ok(Some(data)))
    }
}
