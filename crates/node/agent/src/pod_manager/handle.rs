//! How the rest of the agent reaches the pod manager.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::Node;
use plimsoll_base::lock;
use plimsoll_model::Uid;
use plimsoll_node_pod::PodExt;
use plimsoll_node_server::{HealthError, PodProvider, PodView};
use tokio::sync::{mpsc, watch};

use crate::{
    pod::{KillRequest, worker::WorkerProgress},
    runtime::relist::RuntimePods,
    statics::StaticPods,
};

/// An event for the pod manager, from any source but the watch on the API server.
pub enum Message {
    StaticPodsChanged(StaticPods),
    Relisted(RuntimePods),
    Progress(Uid, WorkerProgress),
    Kill(Uid, KillRequest),
    ShuttingDown(bool),
    /// The Node as read straight from the API server, or `None` if it couldn't be read in time.
    NodeRead(Option<Box<Node>>),
}

/// Returns a handle, and the messages that are sent through it and its clones.
pub fn channel() -> (PodManagerHandle, mpsc::UnboundedReceiver<Message>) {
    let (inbox, messages) = mpsc::unbounded_channel();
    let handle = PodManagerHandle {
        inbox,
        views: Arc::default(),
        burstable_cpu: Default::default(),
        mirrors_created: Default::default(),
        has_synced: Default::default(),
    };
    (handle, messages)
}

#[derive(Clone)]
pub struct PodManagerHandle {
    inbox: mpsc::UnboundedSender<Message>,
    pub(super) views: Arc<Mutex<HashMap<Uid, watch::Receiver<PodView>>>>,
    pub(super) burstable_cpu: watch::Sender<i64>,
    pub(super) mirrors_created: watch::Sender<bool>,
    /// Whether the pods that were there at start have their workers.
    pub(super) has_synced: watch::Sender<bool>,
}

impl PodManagerHandle {
    /// Follows each pod that is to be on the node.
    pub fn views(&self) -> Vec<watch::Receiver<PodView>> {
        lock(&self.views).values().cloned().collect()
    }

    pub fn view(&self, uid: &Uid) -> Option<watch::Receiver<PodView>> {
        lock(&self.views).get(uid).cloned()
    }

    /// Fails a pod, unless it has ended already.
    pub fn kill(&self, uid: Uid, request: KillRequest) {
        self.send(Message::Kill(uid, request));
    }

    /// While the node shuts down, it admits no pods.
    pub fn set_shutting_down(&self, is_shutting_down: bool) {
        self.send(Message::ShuttingDown(is_shutting_down));
    }

    /// Follows the millicores that the Burstable pods request together.
    pub fn watch_burstable_cpu(&self) -> watch::Receiver<i64> {
        self.burstable_cpu.subscribe()
    }

    /// Follows whether the static pods have their mirror pods.
    pub fn watch_mirrors_created(&self) -> watch::Receiver<bool> {
        self.mirrors_created.subscribe()
    }

    pub(super) fn send(&self, message: Message) {
        // The pod manager ends only with the process.
        let _ = self.inbox.send(message);
    }
}

impl PodProvider for PodManagerHandle {
    fn pods(&self) -> Vec<PodView> {
        lock(&self.views)
            .values()
            .map(|view| view.borrow().clone())
            .collect()
    }

    fn find(&self, namespace: &str, name: &str) -> Option<watch::Receiver<PodView>> {
        let is_named = |view: &&watch::Receiver<PodView>| {
            let pod = &view.borrow().pod;
            pod.namespace() == namespace && pod.name() == name
        };
        lock(&self.views).values().find(is_named).cloned()
    }

    fn health(&self) -> Result<(), HealthError> {
        if *self.has_synced.borrow() {
            Ok(())
        } else {
            Err(HealthError::NotSynced)
        }
    }
}
