//! Applies the watches' events to the cache and the queue.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::rc::Rc;

use jiff::Timestamp;
use plimsoll_api::{Unreadable, WatchEvent};
use plimsoll_model::Uid;
use plimsoll_placement::objects::{Assignment, DecodedPod, PodInfo, UnboundState};
use tokio::time::Instant;

use super::{PendingPod, ReportState, Scheduler};
use crate::informers::Update;
use crate::queue::QueueKey;

impl<'a> Scheduler<'a> {
    pub(super) fn handle_update(&mut self, update: Update) {
        match update {
            Update::Cache(change) => change(&mut self.cache),
            Update::Pods(WatchEvent::Changed(pod), _) => self.on_pod_changed(pod),
            Update::Pods(WatchEvent::Deleted(pod), _) => self.on_pod_deleted(&pod.pod.uid),
            Update::Pods(WatchEvent::Listed(pods), unreadable) => {
                self.on_pods_listed(pods, &unreadable);
            }
        }
    }

    fn on_pods_listed(&mut self, mut pods: Vec<DecodedPod>, unreadable: &[Unreadable]) {
        self.remove_unlisted_pods(&pods, unreadable);
        // Pending pods enter the queue in the order in which they were created.
        pods.sort_by_cached_key(|pod| match &pod.assignment {
            Assignment::Bound(_) => None,
            Assignment::Unbound(unbound) => Some(unbound.creation_time),
        });
        for pod in pods {
            self.on_pod_changed(pod);
        }
    }

    /// A deletion that the watch missed shows only as a gap in the next list.
    fn remove_unlisted_pods(&mut self, pods: &[DecodedPod], unreadable: &[Unreadable]) {
        let unreadable: Vec<_> = unreadable.iter().map(|pod| Uid::new(&pod.uid)).collect();
        let listed: HashSet<_> = pods
            .iter()
            .map(|it| &it.pod.uid)
            .chain(&unreadable)
            .collect();
        let pending = self.pending_keys.keys();
        let gone: Vec<_> = pending
            .filter(|uid| !listed.contains(uid))
            .cloned()
            .collect();
        for uid in gone {
            self.on_pod_deleted(&uid);
        }
        self.cache.retain_pods(|uid| listed.contains(uid));
    }

    fn on_pod_changed(&mut self, DecodedPod { pod, assignment }: DecodedPod) {
        match assignment {
            Assignment::Bound(node) => self.on_pod_bound(pod, &node),
            Assignment::Unbound(_) if pod.is_terminating() => self.on_pod_deleted(&pod.uid),
            Assignment::Unbound(unbound) => match self.pending_keys.get(&pod.uid) {
                Some(key) => self.update_pending(*key, pod, unbound),
                None => self.add_pending(pod, unbound),
            },
        }
    }

    fn on_pod_bound(&mut self, pod: Rc<PodInfo>, node: &str) {
        if let Some(key) = self.pending_keys.remove(&pod.uid) {
            let was_backing_off = self.queue.is_backing_off(key);
            if let Some(pending) = self.remove_pending(key) {
                self.finish_binding(*pending, node, was_backing_off);
            }
        }
        self.cache.put_pod(pod.clone(), node);
        if pod.is_terminating() {
            self.cache
                .deletion_observed(&pod.uid, Timestamp::now().as_second());
        }
    }

    fn on_pod_deleted(&mut self, uid: &Uid) {
        if let Some(key) = self.pending_keys.remove(uid)
            && let Some(assumption) = self.remove_pending(key).and_then(|it| it.assumption)
        {
            self.cache
                .revert_assumed_volumes(&assumption.volume_bindings);
        }
        self.cache.remove_pod(uid);
    }

    /// Queues a new pod, unless it is for another scheduler.
    fn add_pending(&mut self, pod: Rc<PodInfo>, unbound: UnboundState) {
        let scheduler_name = unbound.constraints.scheduler_name();
        let Some(profile) = self.profiles.iter().find(|it| it.name() == scheduler_name) else {
            return;
        };
        // The cache can have the pod on a node only if etcd was restored from an older snapshot.
        self.cache.remove_pod(&pod.uid);
        if let Some(node) = &unbound.nominated_node {
            self.cache.nominate(&pod, node);
        }
        self.arrivals += 1;
        let key = QueueKey {
            priority: Reverse(pod.priority()),
            arrival: self.arrivals,
        };
        if unbound.constraints.is_gated() {
            self.queue.add_gated(key);
        } else {
            self.queue.activate(key);
        }
        self.pending_keys.insert(pod.uid.clone(), key);
        let pending = PendingPod {
            pod,
            unbound,
            profile,
            queued_at: Instant::now(),
            assumption: None,
            failed_bindings: 0,
            report: ReportState::default(),
        };
        self.pending.insert(key, Box::new(pending));
    }

    fn update_pending(&mut self, key: QueueKey, pod: Rc<PodInfo>, unbound: UnboundState) {
        let Some(pending) = self.pending.get_mut(&key) else {
            return;
        };
        let affects_scheduling =
            !pending.pod.is_equivalent(&pod) || pending.unbound.constraints != unbound.constraints;
        pending.unbound = unbound;
        if affects_scheduling {
            pending.pod = pod;
        }
        if self.queue.is_gated(key) && !pending.unbound.constraints.is_gated() {
            pending.queued_at = Instant::now();
            self.queue.activate(key);
        } else if affects_scheduling {
            self.queue.retry(key);
        }
    }

    /// The caller has already removed the key from `pending_keys`.
    fn remove_pending(&mut self, key: QueueKey) -> Option<Box<PendingPod<'a>>> {
        self.queue.remove(key);
        self.awaiting_volumes.remove(&key);
        // Give back the memory that a burst of pods has left in the tables.
        if self.pending_keys.capacity() > 1024 + 8 * self.pending_keys.len() {
            self.pending_keys.shrink_to_fit();
            self.pending.shrink_to_fit();
        }
        self.pending.remove(&key)
    }
}
