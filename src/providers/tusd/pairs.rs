//! Matching data with its info by name, as a folder is listed. Only data without an info is an
//! upload of its own, and this spares a call for each of the others.

use std::collections::{HashMap, HashSet};
use std::vec;

use super::names::default_id;
use crate::providers::folder::{Entries, Entry};
use crate::store::Result;

/// So many names of each kind wait for their partner. The rest are looked up one by one.
const MAX_WAITING: usize = 50_000;

/// A listing that leaves out most of the data whose info it has met.
pub(super) struct Pairs {
    walk: Entries,
    infos: HashSet<u128>,
    data: HashMap<u128, Entry>,
    /// What had no partner when the walk ended.
    left: Option<vec::IntoIter<Entry>>,
}

impl Pairs {
    pub fn new(walk: Entries) -> Self {
        Self { walk, infos: HashSet::new(), data: HashMap::new(), left: None }
    }

    /// Returns the candidate, unless it is data that has an info or may yet meet one.
    fn meet(&mut self, entry: Entry) -> Option<Entry> {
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
            Some(id) if self.data.len() < MAX_WAITING => self.data.insert(id, entry),
            _ => Some(entry),
        }
    }
}

impl Iterator for Pairs {
    type Item = Result<Option<Entry>>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(step) = self.walk.next() {
            return Some(step.map(|entry| self.meet(entry?)));
        }
        let drain = || Vec::from_iter(self.data.drain().map(|(_, data)| data)).into_iter();
        self.left.get_or_insert_with(drain).next().map(|data| Ok(Some(data)))
    }
}
