//! Recording events about a pod, about one of its containers, and about the node.

use std::{borrow::Cow, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_api::events::{EventType, InvolvedObject, Recorder};

use crate::{container::ContainerKind, pod_ext::PodExt};

/// Records events about one pod, or about one of its containers. Recording never waits.
#[derive(Clone)]
pub struct PodEvents {
    recorder: Recorder,
    pod: Arc<Pod>,
    container: Option<String>,
}

impl PodEvents {
    pub fn new(recorder: &Recorder, pod: &Arc<Pod>) -> Self {
        Self {
            recorder: recorder.clone(),
            pod: pod.clone(),
            container: None,
        }
    }

    /// Returns a recorder whose events point at the container `name` of the same pod.
    pub fn for_container(&self, name: &str) -> Self {
        Self {
            container: Some(name.into()),
            ..Self::new(&self.recorder, &self.pod)
        }
    }

    pub fn pod(&self) -> &Arc<Pod> {
        &self.pod
    }

    pub fn container(&self) -> Option<&str> {
        self.container.as_deref()
    }

    pub fn normal(&self, reason: &'static str, message: String) {
        self.recorder.record(
            self.involved_object(),
            EventType::Normal,
            reason.into(),
            message,
        );
    }

    /// Records a warning, and logs it too.
    pub fn warning(&self, reason: impl Into<Cow<'static, str>>, message: String) {
        let reason = reason.into();
        tracing::warn!("pod {}: {reason}: {message}", self.pod.full_name());
        self.recorder
            .record(self.involved_object(), EventType::Warning, reason, message);
    }

    fn involved_object(&self) -> InvolvedObject {
        InvolvedObject {
            api_version: "v1",
            kind: "Pod",
            namespace: self.pod.namespace().into(),
            name: self.pod.name().into(),
            uid: self.pod.uid().to_string(),
            field_path: self.field_path().unwrap_or_default(),
        }
    }

    fn field_path(&self) -> Option<String> {
        let name = self.container()?;
        let list = match self.pod.container(name).map(|container| container.kind) {
            Some(ContainerKind::Init | ContainerKind::Sidecar) => "initContainers",
            Some(ContainerKind::Ephemeral) => "ephemeralContainers",
            Some(ContainerKind::Regular) | None => "containers",
        };
        Some(format!("spec.{list}{{{name}}}"))
    }
}

/// Records events about the node itself, and logs each of them. Recording never waits.
#[derive(Clone)]
pub struct NodeEvents {
    recorder: Recorder,
    node_name: String,
}

impl NodeEvents {
    pub fn new(recorder: &Recorder, node_name: &str) -> Self {
        Self {
            recorder: recorder.clone(),
            node_name: node_name.into(),
        }
    }

    pub fn normal(&self, reason: &'static str, message: String) {
        self.record(EventType::Normal, reason, message);
    }

    pub fn warning(&self, reason: &'static str, message: String) {
        self.record(EventType::Warning, reason, message);
    }

    pub fn record(&self, event_type: EventType, reason: &'static str, message: String) {
        tracing::info!("{reason}: {message}");
        let involved_object = InvolvedObject {
            kind: "Node",
            name: self.node_name.clone(),
            // `kubectl describe node` looks for events that have the node's name as their UID.
            uid: self.node_name.clone(),
            ..InvolvedObject::default()
        };
        self.recorder
            .record(involved_object, event_type, reason.into(), message);
    }
}
