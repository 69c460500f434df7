//! Matching data with its info by name, as a folder is listed. Only data without an info is an
//! upload of its own, and this spares a call for each of the others.

use std::collections::{HashMap, HashSet};
use std::vec;

use super::entry::default_id;
use super::walk::{Candidate, Walk};
use crate::store::Result;

/// So many names of each kind wait for their partner. The rest are looked up one by one.
const MAX_WAITING: usize = 50_000;

/// A [`Walk`] that leaves out most of the data whose info it has met.
pub(super) struct Pairs {
    walk: Walk,
    infos: HashSet<u128>,
    data: HashMap<u128, Candidate>,
    /// What had no partner when the walk ended.
    left: Option<vec::IntoIter<Candidate>>,
}

impl Pairs {
    pub fn new(walk: Walk) -> Self {
        Self { walk, infos: HashSet::new(), data: HashMap::new(), left: None }
    }

    /// Returns the candidate, unless it is data that has an info or may yet meet one.
    fn meet(&mut self, candidate: Candidate) -> Option<Candidate> {
        if candidate.failure.is_some() {
            return Some(candidate);
        }
        if let Some(id) = candidate.path.strip_suffix(".info").and_then(default_id) {
            if self.data.remove(&id).is_none() && self.infos.len() < MAX_WAITING {
                self.infos.insert(id);
            }
            return Some(candidate);
        }
        match default_id(&candidate.path) {
            Some(id) if self.infos.remove(&id) => None,
            Some(id) if self.data.len() < MAX_WAITING => self.data.insert(id, candidate),
            _ => Some(candidate),
        }
    }
}

impl Iterator for Pairs {
    type Item = Result<Option<Candidate>>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(step) = self.walk.next() {
            return Some(step.map(|candidate| self.meet(candidate?)));
        }
        let drain = || Vec::from_iter(self.data.drain().map(|(_, data)| data)).into_iter();
        self.left.get_or_insert_with(drain).next().map(|data| Ok(Some(data)))
    }
}
