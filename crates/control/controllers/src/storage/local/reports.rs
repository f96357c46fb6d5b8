//! Moves an agent's reports of the folders that it has made from its Node to their volumes.

use std::collections::BTreeMap;
use std::rc::Rc;

use plimsoll_model::local_volumes::{CREATED, CREATED_PREFIX, PROVISIONER};

use super::provision::NODE_ANNOTATION;
use crate::cache::{Object, Typed};
use crate::engine::Patch;
use crate::storage::annotations::PROVISIONED_BY;
use crate::views::node::Node;
use crate::views::persistent_volume::PersistentVolume;

/// The names of the volumes whose folders the node's agent has reported.
pub fn reported_volumes(node: &Node) -> impl Iterator<Item = &str> {
    let keys = node.metadata.annotations.keys();
    keys.filter_map(|key| key.strip_prefix(CREATED_PREFIX))
}

/// The patches to write, in order. The Node's comes last, so that each report is on the Node or on
/// its volume at every moment. `volumes` are those of the reported ones that exist.
pub fn plan(node: &Typed<Node>, volumes: &[Typed<PersistentVolume>]) -> Vec<(Rc<Object>, Patch)> {
    let mut patches = Vec::new();
    for volume in volumes {
        let annotation = |key| volume.metadata.annotation(key);
        // A node has no say over the volumes of other nodes.
        let is_on_node = match annotation(NODE_ANNOTATION) {
            Some(name) => name == node.object.name(),
            None => annotation(PROVISIONED_BY) == Some(PROVISIONER),
        };
        if is_on_node && annotation(CREATED) != Some("true") {
            patches.push((
                volume.object.clone(),
                Patch::annotation(CREATED, Some("true".into())),
            ));
        }
    }
    let reports = reported_volumes(node).map(|name| (format!("{CREATED_PREFIX}{name}"), None));
    let removals: BTreeMap<_, _> = reports.collect();
    if !removals.is_empty() {
        patches.push((node.object.clone(), Patch::Annotations(removals)));
    }
    patches
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::NODES;
    use crate::storage::fixtures::volume;
    use crate::testing;

    #[test]
    fn a_report_is_recorded_only_on_a_volume_of_the_same_node() {
        let metadata = json!({"name": "n", "annotations": {format!("{CREATED_PREFIX}v"): "true"}});
        let node = testing::typed(NODES, &json!({"metadata": metadata}));
        for (annotations, expected) in [
            (json!({NODE_ANNOTATION: "n"}), "v n"),
            (json!({PROVISIONED_BY: PROVISIONER}), "v n"),
            (json!({NODE_ANNOTATION: "n", CREATED: "true"}), "n"),
            (
                json!({NODE_ANNOTATION: "other", PROVISIONED_BY: PROVISIONER}),
                "n",
            ),
            (json!({}), "n"),
        ] {
            let patches = plan(
                &node,
                &[volume(json!({"metadata": {"annotations": annotations}}))],
            );
            let patched: Vec<_> = patches.iter().map(|(object, _)| object.name()).collect();
            assert_eq!(patched.join(" "), expected, "{annotations}");
        }
    }
}
