//! A node together with the pods on it.

use std::rc::Rc;

use plimsoll_model::fit::NodeUsage;

use crate::pod::Footprint;
use crate::{Node, Pod};
use plimsoll_model::Interned;

/// A host's index in the cluster.
pub(crate) type Slot = usize;

#[derive(Default)]
pub(crate) struct Host {
    pub name: Rc<str>,
    /// Pods may be bound to a node that doesn't exist yet, or no longer.
    pub node: Option<Node>,
    pub residents: Vec<Rc<Pod>>,
    /// Pods that wait for their victims to leave.
    pub nominees: Vec<Rc<Pod>>,
    /// Of the residents.
    pub load: Load,
    /// Rises with each arrival in the cluster, so that equal nodes take turns.
    pub last_arrival: u64,
}

/// What some pods take together.
#[derive(Clone, Default)]
pub(crate) struct Load {
    pub usage: NodeUsage,
    pub weight: [i64; 2],
    pub with_volumes: Vec<Interned<Footprint>>,
    pub with_needs: Vec<Rc<Pod>>,
}

impl Load {
    pub fn add(&mut self, pod: &Rc<Pod>) {
        let footprint = &pod.footprint;
        self.usage.add(&footprint.demand);
        self.weight =
            [0, 1].map(|index| self.weight[index].saturating_add(footprint.weight[index]));
        if !footprint.needs.is_empty() {
            self.with_needs.push(pod.clone());
        }
        if !footprint.claims.is_empty() || !footprint.disks.is_empty() {
            self.with_volumes.push(footprint.clone());
        }
    }
}

impl<'a> FromIterator<&'a Rc<Pod>> for Load {
    fn from_iter<I: IntoIterator<Item = &'a Rc<Pod>>>(pods: I) -> Self {
        let mut load = Self::default();
        pods.into_iter().for_each(|pod| load.add(pod));
        load
    }
}
