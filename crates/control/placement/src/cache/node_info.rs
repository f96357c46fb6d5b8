//! A node together with the pods on it, and the sum of what they use.

use std::rc::Rc;

use plimsoll_model::Interned;
use plimsoll_model::fit::NodeUsage;

use crate::objects::{Node, NonZeroRequests, PodInfo, PodRequirements};

/// A node's position in the cache. It is reused once the node and all its pods are gone.
pub(crate) type NodeIndex = usize;

#[derive(Default)]
pub(crate) struct NodeInfo {
    pub name: Rc<str>,
    /// It is `None` if pods are bound to a node that doesn't exist yet, or no longer exists.
    pub node: Option<Node>,
    /// The pods that are bound to the node, or assumed to be.
    pub pods: Vec<Rc<PodInfo>>,
    /// The pods that have preempted others here, and wait for those to leave.
    pub nominated_pods: Vec<Rc<PodInfo>>,
    /// The sum over `pods`.
    pub totals: PodTotals,
    /// The journal's position when a pod was last added. It breaks ties, so that nodes with equal
    /// scores are used in rotation.
    pub last_pod_added: u64,
}

impl NodeInfo {
    pub fn is_unused(&self) -> bool {
        self.node.is_none() && self.pods.is_empty() && self.nominated_pods.is_empty()
    }
}

/// What a set of pods takes from a node.
#[derive(Clone, Default)]
pub(crate) struct PodTotals {
    pub usage: NodeUsage,
    pub non_zero_requests: NonZeroRequests,
    /// The pods that have claims or network disks.
    pub with_volumes: Vec<Interned<PodRequirements>>,
    /// The pods that qualify for exclusive CPUs, memory or devices.
    pub with_exclusive_requests: Vec<Rc<PodInfo>>,
}

impl PodTotals {
    pub fn add(&mut self, pod: &Rc<PodInfo>) {
        let requirements = &pod.requirements;
        self.usage.add(&requirements.demand);
        let sum = &mut self.non_zero_requests;
        sum.cpu = sum.cpu.saturating_add(requirements.non_zero_requests.cpu);
        sum.memory = sum
            .memory
            .saturating_add(requirements.non_zero_requests.memory);
        if !requirements.exclusive_requests.is_empty() {
            self.with_exclusive_requests.push(pod.clone());
        }
        if !requirements.claims.is_empty() || !requirements.disks.is_empty() {
            self.with_volumes.push(requirements.clone());
        }
    }
}

impl<'a> FromIterator<&'a Rc<PodInfo>> for PodTotals {
    fn from_iter<I: IntoIterator<Item = &'a Rc<PodInfo>>>(pods: I) -> Self {
        let mut totals = Self::default();
        for pod in pods {
            totals.add(pod);
        }
        totals
    }
}
