//! The scheduler's picture of the cluster: what the API has said, and the decisions that the API
//! hasn't confirmed yet.

mod deletions;
mod node_info;
mod pod_index;
mod topology;
mod volume_binding;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use plimsoll_model::Uid;

use self::deletions::Deletion;
pub(crate) use self::node_info::{NodeIndex, NodeInfo, PodTotals};
pub(crate) use self::pod_index::{PodChange, PodIndex, Presence, add_count};
pub(crate) use self::topology::{Domain, Topology, WHOLE_CLUSTER};
pub use self::volume_binding::{VolumeBinding, VolumeBindingError};
use crate::hints::QueueingHints;
use crate::objects::{CachedObject, ImageId, Lister, Listers, Node, PodInfo};

/// Pods can name any number of topology keys, so the cache of topologies is emptied at this size.
const MAX_CACHED_TOPOLOGIES: usize = 64;

/// The nodes with their pods, and the other objects that scheduling reads.
#[derive(Default)]
pub struct SchedulerCache {
    pub(crate) node_infos: Vec<NodeInfo>,
    node_indexes: HashMap<Rc<str>, NodeIndex>,
    unused_indexes: Vec<NodeIndex>,
    /// How many of `node_infos` have a Node.
    pub(crate) node_count: usize,
    /// The pods that are bound or assumed.
    assigned: HashMap<Uid, PodOnNode>,
    pub(crate) nominated: HashMap<Uid, PodOnNode>,
    deletions: HashMap<Uid, Deletion>,
    pub(crate) pod_index: PodIndex,
    pub(crate) listers: Listers,
    /// How many nodes have each image.
    pub(crate) image_node_counts: HashMap<ImageId, i64>,
    /// Rises with every change that makes all rankings stale. Changes to pods don't raise it, since
    /// rankings read those from the journal in `pod_index`.
    pub(crate) generation: u64,
    /// The topologies computed so far, by topology key.
    topologies: RefCell<HashMap<String, Rc<Topology>>>,
    hints: QueueingHints,
}

pub(crate) struct PodOnNode {
    pub node: NodeIndex,
    pub pod: Rc<PodInfo>,
}

// Nodes.
impl SchedulerCache {
    /// Adds a node, or replaces its earlier version.
    pub fn put_node(&mut self, node: Node) {
        let index = self.index_or_insert(&node.name);
        self.set_node(index, Some(node));
    }

    /// Removes a node. Its pods stay until they are removed themselves.
    pub fn remove_node(&mut self, name: &str) {
        if let Some(index) = self.node_index(name) {
            self.set_node(index, None);
            self.release_if_unused(index);
        }
    }

    /// Replaces all nodes with a new list. `unreadable` names the listed nodes that couldn't be
    /// decoded. Those keep their last known version.
    pub fn replace_nodes<'a>(
        &mut self,
        nodes: Vec<Node>,
        unreadable: impl IntoIterator<Item = &'a str>,
    ) {
        let mut listed: HashSet<&str> = nodes.iter().map(|node| &*node.name).collect();
        for name in unreadable {
            listed.insert(name);
        }
        let known = self.node_indexes.keys();
        let gone: Vec<_> = known
            .filter(|it| !listed.contains(it.as_ref()))
            .cloned()
            .collect();
        for name in gone {
            self.remove_node(&name);
        }
        for node in nodes {
            self.put_node(node);
        }
    }

    fn set_node(&mut self, index: NodeIndex, new: Option<Node>) {
        let old = &mut self.node_infos[index].node;
        if *old == new {
            return;
        }
        if !matches!((&*old, &new), (Some(old), Some(new)) if old.filters_like(new)) {
            self.hints.insert(QueueingHints::NODE_CHANGED);
            self.topologies.get_mut().clear();
        }
        for (node, delta) in [(&*old, -1), (&new, 1)] {
            let Some(node) = node else { continue };
            self.node_count = self.node_count.saturating_add_signed(delta as isize);
            for (image, _) in &node.images {
                add_count(&mut self.image_node_counts, *image, delta);
            }
        }
        *old = new;
        self.generation += 1;
    }

    pub(crate) fn node_index(&self, name: &str) -> Option<NodeIndex> {
        self.node_indexes.get(name).copied()
    }

    pub(crate) fn node(&self, name: &str) -> Option<&Node> {
        self.node_infos[self.node_index(name)?].node.as_ref()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (NodeIndex, &Node)> {
        let infos = self.node_infos.iter().enumerate();
        infos.filter_map(|(index, info)| Some((index, info.node.as_ref()?)))
    }

    pub(crate) fn topology(&self, key: &str) -> Rc<Topology> {
        let compute = || Rc::new(Topology::new(&self.node_infos, key));
        if key == WHOLE_CLUSTER {
            // This one also covers the entries without a Node, which change without notice.
            return compute();
        }
        let mut cached = self.topologies.borrow_mut();
        if cached.len() >= MAX_CACHED_TOPOLOGIES {
            cached.clear();
        }
        cached.entry(key.into()).or_insert_with(compute).clone()
    }

    fn index_or_insert(&mut self, name: &str) -> NodeIndex {
        if let Some(index) = self.node_index(name) {
            return index;
        }
        let index = self.unused_indexes.pop().unwrap_or_else(|| {
            self.node_infos.push(NodeInfo::default());
            self.node_infos.len() - 1
        });
        let name = Rc::<str>::from(name);
        self.node_infos[index].name = name.clone();
        self.node_indexes.insert(name, index);
        index
    }

    fn release_if_unused(&mut self, index: NodeIndex) {
        let info = &mut self.node_infos[index];
        if info.is_unused() {
            self.node_indexes.remove(&std::mem::take(info).name);
            self.unused_indexes.push(index);
        }
    }
}

// Pods.
impl SchedulerCache {
    /// Counts a pod on a node, in place of its earlier version or its nomination. This serves both
    /// to assume a pod and to record one that the API shows as bound.
    pub fn put_pod(&mut self, pod: Rc<PodInfo>, node: &str) {
        if self.refresh_pod(&pod, node) {
            return;
        }
        let deletion = self.deletions.get(&pod.uid).copied();
        self.remove_pod(&pod.uid);
        if let Some(deletion) = deletion {
            self.deletions.insert(pod.uid.clone(), deletion);
        }
        let node = self.index_or_insert(node);
        self.pod_index.record(PodChange::assigned(&pod, node, 1));
        let info = &mut self.node_infos[node];
        info.totals.add(&pod);
        info.pods.push(pod.clone());
        info.last_pod_added = self.pod_index.journal_position;
        self.assigned
            .insert(pod.uid.clone(), PodOnNode { node, pod });
        self.hints.insert(QueueingHints::POD_ADDED);
    }

    /// Handles the usual update, which changes no count: the pod is already on this node and is
    /// equivalent. Only its start time is taken over. Returns false for any other update.
    fn refresh_pod(&mut self, pod: &PodInfo, node: &str) -> bool {
        let node = self.node_index(node);
        let Some(old) = self.assigned.get_mut(&pod.uid) else {
            return false;
        };
        if node != Some(old.node) || !old.pod.is_equivalent(pod) {
            return false;
        }
        if *old.pod != *pod {
            let refreshed = Rc::new(PodInfo {
                start_time: pod.start_time,
                ..(*old.pod).clone()
            });
            let mut on_node = self.node_infos[old.node].pods.iter_mut();
            if let Some(entry) = on_node.find(|it| Rc::ptr_eq(it, &old.pod)) {
                *entry = refreshed.clone();
            }
            old.pod = refreshed;
        }
        true
    }

    /// Frees what the pod had on its node, or what its nomination held for it.
    pub fn remove_pod(&mut self, uid: &Uid) {
        self.clear_nomination(uid);
        let Some(PodOnNode { node, pod }) = self.assigned.remove(uid) else {
            return;
        };
        self.deletions.remove(uid);
        let info = &mut self.node_infos[node];
        info.pods.retain(|other| !Rc::ptr_eq(other, &pod));
        // The sums saturate, so subtracting the pod could give a wrong result.
        info.totals = info.pods.iter().collect();
        self.record_removal(PodChange::assigned(&pod, node, -1));
    }

    /// Removes all assigned and nominated pods for which `keep` is false.
    pub fn retain_pods(&mut self, keep: impl Fn(&Uid) -> bool) {
        let known = self.assigned.keys().chain(self.nominated.keys());
        let gone: Vec<_> = known.filter(|uid| !keep(uid)).cloned().collect();
        for uid in gone {
            self.remove_pod(&uid);
        }
    }

    /// Holds room for the pod on a node, against pods of the same or a lower priority.
    pub fn nominate(&mut self, pod: &Rc<PodInfo>, node: &str) {
        if let Some(old) = self.nominated.get(&pod.uid)
            && self.node_index(node) == Some(old.node)
            && old.pod.is_equivalent(pod)
        {
            return;
        }
        self.clear_nomination(&pod.uid);
        let node = self.index_or_insert(node);
        self.node_infos[node].nominated_pods.push(pod.clone());
        self.pod_index.record(PodChange::nominated(pod, node, 1));
        let pod = pod.clone();
        self.nominated
            .insert(pod.uid.clone(), PodOnNode { node, pod });
    }

    pub fn clear_nomination(&mut self, uid: &Uid) {
        let Some(PodOnNode { node, pod }) = self.nominated.remove(uid) else {
            return;
        };
        let info = &mut self.node_infos[node];
        info.nominated_pods.retain(|other| other.uid != *uid);
        self.record_removal(PodChange::nominated(&pod, node, -1));
    }

    pub fn nominated_node(&self, uid: &Uid) -> Option<&Rc<str>> {
        Some(&self.node_infos[self.nominated.get(uid)?.node].name)
    }

    fn record_removal(&mut self, change: PodChange) {
        self.release_if_unused(change.node);
        self.pod_index.record(change);
        self.hints.insert(QueueingHints::POD_REMOVED);
    }
}

// Other objects.
impl SchedulerCache {
    /// Changes the objects of one kind. `change` returns whether it made a difference.
    pub fn update<T: CachedObject>(&mut self, change: impl FnOnce(&mut Lister<T>) -> bool) {
        if change(T::lister(&mut self.listers)) {
            self.hints.insert(T::HINTS);
            if T::AFFECTS_RANKINGS {
                self.generation += 1;
            }
        }
    }

    /// Returns the kinds of change that have happened since the last call.
    pub fn take_hints(&mut self) -> QueueingHints {
        std::mem::take(&mut self.hints)
    }
}
