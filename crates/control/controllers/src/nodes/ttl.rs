//! Tells each node for how long it may cache Secrets and ConfigMaps: longer in a larger cluster.
//!
//! kubelet reads the annotation only if it is set to cache those objects rather than watch them.
//! Our agent always watches them.

use std::cell::Cell;
use std::rc::Rc;

use crate::cache::resource::NODES;
use crate::engine::{Context, Patch};
use crate::views::node::Node;

const ANNOTATION: &str = "node.alpha.kubernetes.io/ttl";

/// Each TTL in seconds, with the fewest and the most nodes for which it holds. The ranges overlap,
/// so that a cluster near a boundary doesn't rewrite all its nodes whenever one comes or goes.
const STEPS: [(i64, usize, usize); 5] = [
    (0, 0, 100),
    (15, 90, 500),
    (30, 450, 1000),
    (60, 900, 2000),
    (300, 1800, usize::MAX),
];

pub fn start(cx: &Rc<Context>) {
    let size = Rc::new(Cell::new(ClusterSize::default()));
    let shared = size.clone();
    cx.on_change(NODES, move |cx, change| {
        let before = shared.get();
        let after = match (change.old, change.new) {
            (None, _) => before.with_nodes(before.nodes.saturating_add(1)),
            (_, None) => before.with_nodes(before.nodes.saturating_sub(1)),
            _ => before,
        };
        shared.set(after);
        if after.ttl == before.ttl {
            cx.enqueue(change.object.key.clone());
        } else {
            cx.enqueue_all(cx.cache.list(NODES));
        }
    });
    cx.run(NODES, async move |cx, node| {
        match plan(&node.view()?, size.get().ttl) {
            Some(patch) => cx.patch(node, &patch).await,
            None => Ok(()),
        }
    });
}

#[derive(Clone, Copy, Default)]
struct ClusterSize {
    nodes: usize,
    ttl: i64,
}

impl ClusterSize {
    /// The TTL stays for as long as its range has this number of nodes.
    fn with_nodes(self, nodes: usize) -> Self {
        let fitting = STEPS
            .iter()
            .filter(|(_, fewest, most)| (fewest..=most).contains(&&nodes))
            .map(|(ttl, ..)| *ttl);
        let nearest = fitting.min_by_key(|ttl| ttl.abs_diff(self.ttl));
        Self {
            nodes,
            ttl: nearest.unwrap_or(self.ttl),
        }
    }
}

fn plan(node: &Node, ttl: i64) -> Option<Patch> {
    let current = node.metadata.annotation(ANNOTATION);
    let is_right = current.is_some_and(|text| text.parse() == Ok(ttl));
    (!is_right).then(|| Patch::annotation(ANNOTATION, Some(ttl.to_string())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::view;

    #[test]
    fn the_ttl_falls_at_smaller_sizes_than_it_rises() {
        let mut size = ClusterSize::default();
        let mut changes = Vec::new();
        for nodes in (1..=2500).chain((0..2500).rev()) {
            let before = std::mem::take(&mut size);
            size = before.with_nodes(nodes);
            changes.extend((size.ttl != before.ttl).then_some((nodes, size.ttl)));
        }
        let rising = [(101, 15), (501, 30), (1001, 60), (2001, 300)];
        let falling = [(1799, 60), (899, 30), (449, 15), (89, 0)];
        assert_eq!(changes, [rising, falling].concat());
    }

    #[test]
    fn only_a_node_with_another_ttl_is_written() {
        let plan = |annotations| plan(&view(&json!({"metadata": {"annotations": annotations}})), 0);
        assert_eq!(plan(json!({ANNOTATION: "0"})), None);
        for wrong in [
            json!({}),
            json!({ANNOTATION: "15"}),
            json!({ANNOTATION: "x"}),
        ] {
            let expected = Patch::annotation(ANNOTATION, Some("0".into()));
            assert_eq!(plan(wrong), Some(expected));
        }
    }
}
