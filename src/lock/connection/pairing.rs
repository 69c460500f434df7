//! Matches the uploads of a server process with its connections. The result is a list of groups. In
//! each group, every connection is known to carry one of the group's uploads, and no other request.

use std::cmp::Reverse;

use super::graph::{self, Matching};
use super::rules::Rules;
use super::{Candidates, Connection, Match, Traffic};

/// The result of matching the uploads of a [`Traffic`] with its connections. Uploads and
/// connections are given by their index in the [`Traffic`].
pub(crate) struct Pairing<'a> {
    traffic: &'a Traffic,
    rules: Rules<'a>,
    groups: Vec<Group>,
    results: Vec<UploadResult>,
}

/// A set of uploads, and the same number of connections that belong only to those uploads.
pub(crate) struct Group {
    /// Each pair is the index of an upload and the index of a connection. If there are several
    /// pairs, we do not know which connection carries which upload, so the pairs are only one
    /// possible match.
    pub pairs: Vec<(usize, usize)>,
}

/// The result of the matching for one upload.
#[derive(Clone, Copy)]
enum UploadResult {
    /// The upload is in the group with this index.
    Grouped(usize),
    /// This upload competes with other uploads for the same connections, and there are fewer
    /// connections than uploads.
    TooFewConnections,
    /// There are more possible connections than this upload and its competitors need. A competitor
    /// is an upload that could use the same connections. An extra connection may carry a request
    /// that is not an upload.
    TooManyConnections,
}

impl<'a> Pairing<'a> {
    /// Matches as many uploads as possible with one connection each. Then puts into groups the
    /// uploads that have neither too few nor too many possible connections.
    pub fn of(traffic: &'a Traffic) -> Self {
        let rules = Rules::new(traffic);
        let count = traffic.uploads.len();
        // Large uploads and "moving" ones (which are receiving bytes) have the fewest possible
        // connections. The matching is fastest if those uploads come first.
        let mut order = Vec::from_iter(0..count);
        order.sort_by_key(|&it| Reverse((rules.is_moving(it), traffic.uploads[it].stored)));
        let can_carry = |upload, connection| rules.can_carry(upload, connection);
        let Matching { right_of: connection_of, left_of: upload_of } =
            Matching::maximum(&order, traffic.connections.len(), can_carry);

        // A connection is spare if no upload is matched with it. If the server has sent a response
        // on a connection, that connection is spare even if it is matched. The reason is that it
        // may use HTTP/2 and carry any number of uploads.
        let has_a_spare = |upload| {
            let is_spare = |it: usize| upload_of[it].is_none() || rules.is_answered(upload, it);
            (0..upload_of.len()).any(|it| is_spare(it) && can_carry(upload, it))
        };
        let can_take_from =
            |taker, owner: usize| connection_of[owner].is_some_and(|it| can_carry(taker, it));
        // An upload has too few connections if it got none, and too many if it could use a spare
        // one. The same then applies to every upload that competes with it for connections,
        // directly or through other uploads.
        let has_too_few = graph::reachable(count, |it| connection_of[it].is_none(), can_take_from);
        let has_too_many = graph::reachable(count, has_a_spare, |to, from| can_take_from(from, to));

        let has_exactly_enough = |&upload: &usize| !has_too_few[upload] && !has_too_many[upload];
        let pairs =
            (0..count).filter(has_exactly_enough).filter_map(|it| Some((it, connection_of[it]?)));
        let groups = Group { pairs: pairs.collect() }.split(can_carry);
        let groups: Vec<_> = groups.into_iter().flat_map(|it| it.split_by_time(&rules)).collect();

        let ungrouped = |has_too_few_connections| {
            if has_too_few_connections {
                UploadResult::TooFewConnections
            } else {
                UploadResult::TooManyConnections
            }
        };
        let mut results: Vec<_> = has_too_few.into_iter().map(ungrouped).collect();
        for (index, group) in groups.iter().enumerate() {
            group.pairs.iter().for_each(|&(it, _)| results[it] = UploadResult::Grouped(index));
        }
        Self { traffic, rules, groups, results }
    }

    /// Returns the groups whose connections may be closed. A group is returned only if
    /// `is_selected` accepts all of its uploads. Also, each of its connections must have no recent
    /// incoming data and no queued bytes.
    pub fn groups_to_end(&self, is_selected: impl Fn(usize) -> bool) -> Vec<&Group> {
        let is_all_selected = |group: &Group| group.pairs.iter().all(|&(it, _)| is_selected(it));
        self.groups.iter().filter(|it| is_all_selected(it) && self.is_at_rest(it)).collect()
    }

    /// Returns what is known about the connection of one upload.
    pub fn match_of(&self, upload: usize) -> Match {
        let result = self.results[upload];
        if let UploadResult::Grouped(index) = result {
            let group = &self.groups[index];
            let found = Candidates::of(self.connections_of(group));
            return if self.is_at_rest(group) { Match::Silent(found) } else { Match::Busy(found) };
        }
        let connections = &self.traffic.connections;
        let mut possible = Vec::from_iter(0..connections.len());
        possible.retain(|&it| self.rules.can_carry(upload, it));
        // Sort the most likely connections first, so that they become the examples.
        possible.sort_by_key(|&it| !self.rules.fits_in_time(upload, it));
        let Some(&most_likely) = possible.first() else { return Match::None };
        let found = Candidates::of(possible.iter().map(|&it| &connections[it]));
        // One connection may carry several uploads (HTTP/2). We suspect that if there are fewer
        // connections than uploads. We also suspect it if the server sent data on the most likely
        // connection during the upload.
        let is_shared = matches!(result, UploadResult::TooFewConnections)
            || self.rules.is_answered(upload, most_likely);
        if is_shared { Match::Shared(found) } else { Match::Ambiguous(found) }
    }

    /// Whether every connection of the group is idle: it has received no data recently, and has no
    /// queued bytes.
    fn is_at_rest(&self, group: &Group) -> bool {
        self.connections_of(group).all(Connection::is_at_rest)
    }

    fn connections_of(&self, group: &Group) -> impl Iterator<Item = &Connection> {
        group.pairs.iter().map(|&(_, connection)| &self.traffic.connections[connection])
    }
}

impl Group {
    /// Splits the group into as many parts as possible. Two uploads stay in the same part if they
    /// could exchange connections, directly or through other uploads. `can_carry(upload,
    /// connection)` says whether the connection may belong to the upload.
    fn split(&self, can_carry: impl Fn(usize, usize) -> bool) -> Vec<Self> {
        let pairs = &self.pairs;
        // Whether the upload of pair `taker` could use the connection of pair `owner`.
        let can_take_from = |taker: usize, owner: usize| can_carry(pairs[taker].0, pairs[owner].1);
        let part =
            |members: Vec<usize>| Self { pairs: members.iter().map(|&it| pairs[it]).collect() };
        graph::components(pairs.len(), can_take_from).into_iter().map(part).collect()
    }

    /// Splits the group further by the time at which each connection became silent.
    ///
    /// Using times is safe here: every connection of the group carries one of the group's uploads,
    /// so a wrong time can only confuse two of those uploads. If the times contradict each other,
    /// the group is not split.
    fn split_by_time(self, rules: &Rules) -> Vec<Self> {
        let (uploads, connections): (Vec<_>, Vec<_>) = self.pairs.iter().copied().unzip();
        let fits = |upload, it| rules.fits_in_time(upload, it) && rules.can_carry(upload, it);
        // An upload has a time match if the upload has stopped, and a connection stopped receiving
        // data at about the same time. Such an upload is paired only with a connection that stopped
        // at about that time.
        let has_time_match = |&upload: &usize| {
            !rules.is_moving(upload) && connections.iter().any(|&it| fits(upload, it))
        };
        let has_time_match: Vec<_> = uploads.iter().map(has_time_match).collect();
        // From here on, uploads and connections are given by their index in this group.
        let is_likely = |upload: usize, connection: usize| {
            if has_time_match[upload] {
                fits(uploads[upload], connections[connection])
            } else {
                rules.can_carry(uploads[upload], connections[connection])
            }
        };

        let mut order = Vec::from_iter(0..uploads.len());
        order.sort_by_key(|&upload| !has_time_match[upload]);
        let matched = Matching::maximum(&order, connections.len(), is_likely).right_of;
        let pairs = matched.into_iter().enumerate().map(|(upload, it)| Some((upload, it?)));
        // If an upload got no connection, the times contradict each other.
        let Some(pairs) = pairs.collect() else { return vec![self] };
        let mut parts = Self { pairs }.split(is_likely);
        // Convert the indexes in this group back to indexes in the `Traffic`.
        for (upload, connection) in parts.iter_mut().flat_map(|part| &mut part.pairs) {
            (*upload, *connection) = (uploads[*upload], connections[*connection]);
        }
        parts
    }
}
