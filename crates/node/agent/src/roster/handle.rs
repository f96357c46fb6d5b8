//! How the rest of the agent reaches the roster.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use plimsoll_base::lock;
use plimsoll_model::Uid;
use plimsoll_node_pod::PodExt;
use plimsoll_node_server::PodView;
use tokio::sync::{mpsc, watch};

use super::Message;
use crate::pod::Verdict;

#[derive(Clone)]
pub struct Handle {
    pub(super) inbox: mpsc::UnboundedSender<Message>,
    /// The pods that are to be here, by UID.
    pub(super) views: Arc<Mutex<HashMap<Uid, watch::Receiver<PodView>>>>,
    pub(super) burstable_cpu: watch::Sender<i64>,
    pub(super) mirrored: watch::Sender<bool>,
    pub(super) running: watch::Sender<bool>,
}

impl Handle {
    pub fn views(&self) -> Vec<watch::Receiver<PodView>> {
        lock(&self.views).values().cloned().collect()
    }

    /// Fails a pod, unless it has ended already.
    pub fn end(&self, uid: Uid, verdict: Verdict) {
        self.send(Message::End(uid, verdict));
    }

    /// While the node shuts down it takes no pods.
    pub fn set_shutting_down(&self, shutting_down: bool) {
        self.send(Message::ShuttingDown(shutting_down));
    }

    /// What the Burstable pods request together.
    pub fn burstable_cpu(&self) -> watch::Receiver<i64> {
        self.burstable_cpu.subscribe()
    }

    /// Whether the static pods have their mirrors.
    pub fn mirrored(&self) -> watch::Receiver<bool> {
        self.mirrored.subscribe()
    }

    pub(super) fn send(&self, message: Message) {
        // The roster ends only with the process.
        let _ = self.inbox.send(message);
    }
}

impl plimsoll_node_server::PodProvider for Handle {
    fn pods(&self) -> Vec<PodView> {
        lock(&self.views)
            .values()
            .map(|view| view.borrow().clone())
            .collect()
    }

    fn find(&self, namespace: &str, name: &str) -> Option<watch::Receiver<PodView>> {
        let named = |view: &&watch::Receiver<PodView>| {
            let pod = &view.borrow().pod;
            (pod.namespace(), pod.name()) == (namespace, name)
        };
        lock(&self.views).values().find(named).cloned()
    }

    fn health(&self) -> Result<(), plimsoll_node_server::HealthError> {
        if *self.running.borrow() {
            Ok(())
        } else {
            Err(plimsoll_node_server::HealthError::NotSynced)
        }
    }
}
