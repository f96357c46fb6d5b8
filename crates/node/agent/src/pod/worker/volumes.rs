//! Starts and stops the task that keeps a pod's volumes up, as the plan says.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_base::task::publish;
use plimsoll_node_objects::{ObjectManager, WatchedObject};
use plimsoll_node_volumes::VolumeManager;
use tokio::sync::watch;

use super::message::{Inbox, Message};
use crate::{
    pod::{plan::VolumeAction, state::PodState},
    spec::{referenced_objects, support},
};

/// Where the content of pods' volumes and variables comes from.
pub struct VolumeSources {
    pub volumes: Arc<VolumeManager>,
    pub objects: ObjectManager,
}

/// The handle of one pod's volume task.
pub struct VolumeTask {
    sources: Arc<VolumeSources>,
    inbox: Inbox,
    /// Gives the task the pod's latest version. Dropping it ends the task.
    pod: Option<watch::Sender<Arc<Pod>>>,
    /// Keeps watches open on the objects that the pod's containers need in order to start.
    objects: Vec<WatchedObject>,
}

impl VolumeTask {
    pub fn new(sources: &Arc<VolumeSources>, inbox: &Inbox) -> Self {
        Self {
            sources: sources.clone(),
            inbox: inbox.clone(),
            pod: None,
            objects: Vec::new(),
        }
    }

    pub fn apply(&mut self, action: VolumeAction, state: &PodState) {
        let pod = &match state.unsupported {
            Some(_) => Arc::new(support::without_refused_volumes(state.pod())),
            None => state.pod().clone(),
        };
        match action {
            VolumeAction::Start => self.start(pod),
            VolumeAction::Update => {
                if let Some(sender) = &self.pod {
                    publish(sender, pod.clone());
                }
            }
            VolumeAction::Stop => {
                self.pod = None;
                self.objects = Vec::new();
            }
        }
    }

    fn start(&mut self, pod: &Arc<Pod>) {
        let (sender, versions) = watch::channel(pod.clone());
        let volumes = self.sources.volumes.clone();
        let inbox = self.inbox.clone();
        tokio::spawn(async move {
            let report = |status| drop(inbox.send(Message::Volumes(status)));
            volumes.sync_pod(versions, report).await;
            let _ = inbox.send(Message::VolumeTaskEnded);
        });
        self.pod = Some(sender);
        let keys = referenced_objects(pod).into_iter();
        self.objects = keys.map(|key| self.sources.objects.watch(key)).collect();
    }
}
