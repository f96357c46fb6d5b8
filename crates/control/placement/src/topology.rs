//! The nodes, divided into domains by the value of one label.

use std::collections::HashMap;

use crate::host::{Host, Slot};

pub(crate) type Domain = usize;

pub(crate) struct Topology {
    by_slot: Vec<Option<u32>>,
    /// The number of nodes in each domain.
    pub sizes: Vec<u32>,
}

impl Topology {
    /// The empty key, which no label has, puts all hosts in one domain.
    pub fn new(hosts: &[Host], key: &str) -> Self {
        let (mut domains, mut sizes) = (HashMap::new(), Vec::new());
        let by_slot = hosts.iter().map(|host| {
            let value = if key.is_empty() {
                ""
            } else {
                host.node.as_ref()?.labels.get(key)?
            };
            let domain = *domains.entry(value).or_insert_with(|| {
                sizes.push(0);
                sizes.len() - 1
            });
            sizes[domain] += 1;
            Some(domain as u32)
        });
        Self {
            by_slot: by_slot.collect(),
            sizes,
        }
    }

    pub fn domain(&self, slot: Slot) -> Option<Domain> {
        self.by_slot.get(slot)?.map(|domain| domain as Domain)
    }
}
