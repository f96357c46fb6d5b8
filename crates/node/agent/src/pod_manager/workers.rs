//! The pods that have a worker, and what each of them holds of the node.

use std::collections::HashMap;

use plimsoll_base::{lock, task::publish};
use plimsoll_model::{Qos, Uid, fit::PodDemand};
use plimsoll_node_pod::PodExt;
use plimsoll_node_server::PodView;
use tokio::sync::watch;

use super::{
    handle::{Message, PodManagerHandle},
    preemption::OtherPod,
};
use crate::pod::{DesiredPod, KillRequest, worker::ProgressCallback};

/// Starts a pod's worker, as [`crate::pod::worker::WorkerFactory::spawn`] does.
type SpawnWorker =
    Box<dyn Fn(watch::Receiver<DesiredPod>, ProgressCallback) -> watch::Receiver<PodView>>;

/// The pod manager's side of one worker.
pub struct WorkerEntry {
    pub desired: watch::Sender<DesiredPod>,
    /// What the pod holds of the node, from its admission until its release.
    pub demand: Option<PodDemand>,
    pub is_released: bool,
    /// It is kept because it never changes, and is needed for all pods whenever one changes.
    qos: Qos,
}

pub struct Workers {
    entries: HashMap<Uid, WorkerEntry>,
    spawn_worker: SpawnWorker,
    handle: PodManagerHandle,
}

impl Workers {
    pub fn new(handle: PodManagerHandle, spawn_worker: SpawnWorker) -> Self {
        Self {
            entries: HashMap::new(),
            spawn_worker,
            handle,
        }
    }

    pub(super) fn get(&self, uid: &Uid) -> Option<&WorkerEntry> {
        self.entries.get(uid)
    }

    pub(super) fn get_mut(&mut self, uid: &Uid) -> Option<&mut WorkerEntry> {
        self.entries.get_mut(uid)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Uid, &WorkerEntry)> {
        self.entries.iter()
    }

    pub(super) fn entries_mut(&mut self) -> impl Iterator<Item = &mut WorkerEntry> {
        self.entries.values_mut()
    }

    /// Starts a worker for a pod that has none.
    pub(super) fn spawn(&mut self, desired: DesiredPod, demand: Option<PodDemand>) {
        let uid = desired.pod.uid();
        let is_orphan = desired.removed;
        let qos = Qos::of(desired.pod.spec());
        let (sender, receiver) = watch::channel(desired);
        let entry = WorkerEntry {
            desired: sender,
            demand,
            is_released: false,
            qos,
        };
        self.entries.insert(uid.clone(), entry);

        let handle = self.handle.clone();
        let own_uid = uid.clone();
        let on_progress = move |progress| handle.send(Message::Progress(own_uid.clone(), progress));
        let view = (self.spawn_worker)(receiver, Box::new(on_progress));
        if !is_orphan {
            lock(&self.handle.views).insert(uid, view);
        }
    }

    /// Tells a pod's worker that the pod is gone from its source.
    pub(super) fn mark_removed(&self, uid: &Uid) {
        lock(&self.handle.views).remove(uid);
        if let Some(entry) = self.get(uid) {
            entry
                .desired
                .send_if_modified(|desired| !std::mem::replace(&mut desired.removed, true));
        }
    }

    /// Forgets a worker that has ended.
    pub(super) fn remove(&mut self, uid: &Uid) {
        self.entries.remove(uid);
    }

    /// Fails a pod, unless it has ended already. The first request's reason stands, but a later one
    /// may shorten the grace period.
    pub(super) fn kill(&self, uid: &Uid, request: KillRequest) {
        let Some(entry) = self.get(uid).filter(|entry| !entry.is_released) else {
            return;
        };
        entry.desired.send_modify(|desired| {
            let grace_period = request.grace_period;
            let first = desired.kill.get_or_insert(request);
            first.grace_period = first.grace_period.into_iter().chain(grace_period).min();
        });
    }

    /// Whether the pod is gone from its source, and still holds its resources.
    pub(super) fn is_being_removed(&self, uid: &Uid) -> bool {
        self.get(uid)
            .is_some_and(|entry| entry.desired.borrow().removed && !entry.is_released)
    }

    /// All pods but `uid` that hold part of the node.
    pub(super) fn others(&self, uid: &Uid) -> Vec<OtherPod<'_>> {
        let others = self.iter().filter(|(other, _)| *other != uid);
        others
            .filter_map(|(_, entry)| {
                let demand = entry.demand.as_ref()?;
                let desired = entry.desired.borrow();
                Some(OtherPod {
                    pod: desired.pod.clone(),
                    demand,
                    is_terminating: desired.is_termination_requested(desired.api_status.as_deref()),
                })
            })
            .collect()
    }

    /// Tells the node's cgroups what the Burstable pods request together.
    pub(super) fn publish_burstable_cpu(&self) {
        let burstable = self
            .entries
            .values()
            .filter(|entry| entry.qos == Qos::Burstable);
        let requests = burstable.filter_map(|entry| Some(entry.demand.as_ref()?.requests.cpu));
        publish(
            &self.handle.burstable_cpu,
            requests.fold(0, i64::saturating_add),
        );
    }
}
