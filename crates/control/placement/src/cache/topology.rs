//! Divides the nodes into topology domains by the value of one label, such as their zone.

use std::collections::HashMap;

use super::{NodeIndex, NodeInfo};

/// A topology key that no label has. It puts all nodes into one domain.
pub(crate) const WHOLE_CLUSTER: &str = "";

/// A domain's number within its [`Topology`].
pub(crate) type Domain = usize;

pub(crate) struct Topology {
    /// Each node's domain by its index. A node without the label has none.
    node_domains: Vec<Option<u32>>,
    /// The number of nodes in each domain.
    pub domain_sizes: Vec<u32>,
}

impl Topology {
    pub fn new(nodes: &[NodeInfo], key: &str) -> Self {
        let mut domains_by_value = HashMap::new();
        let mut domain_sizes = Vec::new();
        let node_domains = nodes.iter().map(|info| {
            let value = if key == WHOLE_CLUSTER {
                ""
            } else {
                info.node.as_ref()?.labels.get(key)?
            };
            let domain = *domains_by_value.entry(value).or_insert_with(|| {
                domain_sizes.push(0);
                domain_sizes.len() - 1
            });
            domain_sizes[domain] += 1;
            Some(domain as u32)
        });
        Self {
            node_domains: node_domains.collect(),
            domain_sizes,
        }
    }

    pub fn domain_of(&self, node: NodeIndex) -> Option<Domain> {
        self.node_domains.get(node)?.map(|domain| domain as Domain)
    }
}
