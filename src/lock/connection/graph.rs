//! Graph algorithms on nodes that are numbered from 0.
//!
//! The callers use these algorithms to match uploads with connections. When many uploads stall at
//! once, nearly every upload has an edge to every connection. So the edges are not stored, and the
//! caller passes a function that says whether an edge exists. Memory use is linear in the number of
//! nodes, and no algorithm uses recursion.

use std::collections::VecDeque;

/// A maximum matching of a bipartite graph: a largest set of edges in which no node appears twice.
pub(super) struct Matching {
    /// For each left node, the right node that it is matched with.
    pub right_of: Vec<Option<usize>>,
    /// For each right node, the left node that it is matched with.
    pub left_of: Vec<Option<usize>>,
}

impl Matching {
    /// Finds a maximum matching by adding the left nodes one by one. `order` lists each left node
    /// once, and `right_count` is the number of right nodes. `edge(left, right)` says whether two
    /// nodes are connected.
    ///
    /// Put the nodes with the fewest edges first. Then earlier choices rarely have to be changed,
    /// and the running time is quadratic.
    pub fn maximum(
        order: &[usize],
        right_count: usize,
        edge: impl Fn(usize, usize) -> bool,
    ) -> Self {
        let mut matching =
            Self { right_of: vec![None; order.len()], left_of: vec![None; right_count] };
        // `came_from` records the left node from which a search reached each right node. The nodes
        // that a failed search visited cannot lead to an unmatched node. So `came_from` is reset
        // only after a success, and the next search skips those nodes.
        let mut came_from = vec![None; right_count];
        for &left in order {
            if let Some(free) = matching.find_augmenting_path(left, &mut came_from, &edge) {
                matching.shift_along_path(free, &came_from);
                came_from.fill(None);
            }
        }
        matching
    }

    /// Searches for an augmenting path: a path from `start` to an unmatched right node, whose edges
    /// are alternately outside and inside the matching. Returns the node at the end of the path, or
    /// `None` if there is no such path. Records in `came_from` the left node from which each right
    /// node was reached.
    fn find_augmenting_path(
        &self,
        start: usize,
        came_from: &mut [Option<usize>],
        edge: impl Fn(usize, usize) -> bool,
    ) -> Option<usize> {
        let mut queue = VecDeque::from([start]);
        while let Some(left) = queue.pop_front() {
            for (right, origin) in came_from.iter_mut().enumerate() {
                if origin.is_none() && edge(left, right) {
                    *origin = Some(left);
                    match self.left_of[right] {
                        Some(next) => queue.push_back(next),
                        None => return Some(right),
                    }
                }
            }
        }
        None
    }

    /// Adds one pair to the matching. Follows `came_from` backwards from the unmatched right node
    /// `free`. Matches each right node on that path with the left node from which it was reached.
    fn shift_along_path(&mut self, free: usize, came_from: &[Option<usize>]) {
        let mut next = Some(free);
        while let Some(right) = next
            && let Some(left) = came_from[right]
        {
            self.left_of[right] = Some(left);
            next = self.right_of[left].replace(right);
        }
    }
}

/// Returns, for each of the `count` nodes, whether it is a start node or can be reached from one.
pub(super) fn reachable(
    count: usize,
    is_start: impl Fn(usize) -> bool,
    edge: impl Fn(usize, usize) -> bool,
) -> Vec<bool> {
    let mut is_seen = vec![false; count];
    for start in (0..count).filter(|&node| is_start(node)) {
        visit_reachable(start, &mut is_seen, &edge);
    }
    is_seen
}

/// Returns the strongly connected components of a directed graph, using Kosaraju's algorithm. Each
/// component is a list of nodes that can all reach each other.
pub(super) fn components(count: usize, edge: impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
    let mut is_seen = vec![false; count];
    let roots = finishing_order(count, &edge).into_iter().rev();
    let found = roots.map(|root| visit_reachable(root, &mut is_seen, |from, to| edge(to, from)));
    found.filter(|component| !component.is_empty()).collect()
}

/// Returns `start` and all unseen nodes that can be reached from it, and sets `is_seen` for them.
/// Returns nothing if `start` was already seen.
fn visit_reachable(
    start: usize,
    is_seen: &mut [bool],
    edge: impl Fn(usize, usize) -> bool,
) -> Vec<usize> {
    if std::mem::replace(&mut is_seen[start], true) {
        return Vec::new();
    }
    let mut found = vec![start];
    let mut next_to_visit = 0;
    while let Some(&from) = found.get(next_to_visit) {
        for (to, is_seen) in is_seen.iter_mut().enumerate() {
            if !*is_seen && edge(from, to) {
                *is_seen = true;
                found.push(to);
            }
        }
        next_to_visit += 1;
    }
    found
}

/// Returns the nodes in the order in which a depth-first search finishes them (post-order).
fn finishing_order(count: usize, edge: impl Fn(usize, usize) -> bool) -> Vec<usize> {
    let mut is_seen = vec![false; count];
    let mut order = Vec::with_capacity(count);
    for root in 0..count {
        if std::mem::replace(&mut is_seen[root], true) {
            continue;
        }
        // Each entry of `path` is a node, with the nodes that we have not yet tried to reach from
        // it.
        let mut path = vec![(root, 0..count)];
        while let Some((from, untried)) = path.last_mut() {
            if let Some(to) = untried.find(|&to| !is_seen[to] && edge(*from, to)) {
                is_seen[to] = true;
                path.push((to, 0..count));
            } else {
                order.push(*from);
                path.pop();
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const NODES: usize = 6;

    /// Returns the adjacency matrix of a random graph.
    fn random_edges(seed: u64) -> [[bool; NODES]; NODES] {
        let mut dice = fastrand::Rng::with_seed(seed);
        let density = dice.f32();
        [[(); NODES]; NODES].map(|row| row.map(|()| dice.f32() < density))
    }

    /// Returns the size of the largest matching, by trying every matching. `taken` has one bit for
    /// each right node that is already matched.
    fn largest(rows: &[[bool; NODES]], taken: u32) -> usize {
        let Some((row, rest)) = rows.split_first() else { return 0 };
        let free = (0..NODES).filter(|&right| row[right] && taken & 1 << right == 0);
        free.map(|right| 1 + largest(rest, taken | 1 << right)).fold(largest(rest, taken), Ord::max)
    }

    #[test]
    fn a_matching_is_as_large_as_any() {
        for seed in 0..500 {
            let edges = random_edges(seed);
            let order = Vec::from_iter(0..NODES);
            let matching = Matching::maximum(&order, NODES, |left, right| edges[left][right]);
            for (left, right) in matching.right_of.iter().enumerate() {
                assert!(
                    right.is_none_or(|it| edges[left][it] && matching.left_of[it] == Some(left))
                );
            }
            assert_eq!(matching.right_of.iter().flatten().count(), largest(&edges, 0), "{seed}");
        }
    }

    #[test]
    fn nodes_share_a_component_exactly_if_each_reaches_the_other() {
        for seed in 0..500 {
            let edges = random_edges(seed);
            let edge = |from: usize, to: usize| edges[from][to];
            let reaches = |from, to: usize| reachable(NODES, |node| node == from, edge)[to];
            let components = components(NODES, edge);
            assert_eq!(components.concat().len(), NODES, "{seed}");
            for component in &components {
                for other in 0..NODES {
                    let is_mutual = reaches(component[0], other) && reaches(other, component[0]);
                    assert_eq!(component.contains(&other), is_mutual, "{seed}");
                }
            }
        }
    }

    #[test]
    fn a_dense_graph_takes_quadratic_time() {
        const MANY: usize = 1000;
        let tested = Cell::new(0);
        let edge = |left, right| {
            tested.set(tested.get() + 1);
            right <= left
        };
        Matching::maximum(&Vec::from_iter(0..MANY), MANY, edge);
        assert_eq!(components(MANY, edge).len(), MANY);
        assert!(tested.get() <= 3 * MANY * MANY, "{}", tested.get());
    }
}
