//! What every pod on the node shares.

use std::{borrow::Cow, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_api::{
    Client,
    events::{EventType, Recorder},
};
use plimsoll_cri::{CallObserver, RuntimeClient};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_eviction::PressureConditions;
use plimsoll_node_host::cgroups::CgroupManager;
use plimsoll_node_logs::LogRotator;
use plimsoll_node_objects::{ObjectManager, OfflineCache, ServiceLister};
use plimsoll_node_pod::{NodeEvents, Paths, PodEvents};
use plimsoll_node_stats::StatsProvider;
use plimsoll_node_volumes::VolumeManager;
use tokio::sync::watch;

use crate::{
    images::ImageManager,
    node::Facts,
    pinning::Pins,
    runtime::{Health, StartLimiter},
};

pub struct Context {
    pub settings: Arc<NodeSettings>,
    pub paths: Paths,
    /// `None` on a standalone node.
    pub client: Option<Client>,
    pub events: Recorder,
    pub runtime: RuntimeClient,
    pub starts: Arc<StartLimiter>,
    pub health: watch::Receiver<Health>,
    pub facts: watch::Receiver<Facts>,
    /// `None` where `cgroupsPerQOS` is off.
    pub cgroups: Option<CgroupManager>,
    pub pressure: PressureConditions,
    pub stats: Arc<StatsProvider>,
    pub images: ImageManager,
    pub rotator: LogRotator,
    pub cache: OfflineCache,
    pub objects: ObjectManager,
    pub services: ServiceLister,
    pub volumes: Arc<VolumeManager>,
    pub pins: Pins,
}

/// A pod, or one of its containers, as something that events and complaints are about.
#[derive(Clone)]
pub struct Scope {
    pub context: Arc<Context>,
    pub pod: Arc<Pod>,
    pub container: Option<String>,
}

impl CallObserver for Scope {
    fn stuck(&self, method: &'static str, waited: Duration) {
        let whom = self
            .container
            .as_ref()
            .map_or("the pod".into(), |name| format!("container {name}"));
        let waited = waited.as_secs();
        self.warn(
            "RuntimeStuck",
            format!("The runtime has not answered {method} for {whom} in {waited} s"),
        );
    }

    fn finished(&self, method: &'static str, succeeded: bool, took: Duration) {
        self.context
            .stats
            .metrics
            .record_runtime_operation(method, succeeded, took);
    }
}

impl Scope {
    /// The client for calls on behalf of this pod or container. If one hangs, an event says so.
    pub fn runtime(&self) -> RuntimeClient {
        self.context.runtime.with_observer(self.clone())
    }

    pub fn of(context: &Arc<Context>, pod: &Arc<Pod>) -> Self {
        Self {
            context: context.clone(),
            pod: pod.clone(),
            container: None,
        }
    }

    pub fn container(&self, name: &str) -> Self {
        Self {
            container: Some(name.into()),
            ..Self::of(&self.context, &self.pod)
        }
    }

    pub fn events(&self) -> PodEvents {
        let events = PodEvents::new(&self.context.events, &self.pod);
        match &self.container {
            Some(name) => events.for_container(name),
            None => events,
        }
    }

    pub fn note(&self, reason: &'static str, message: String) {
        self.events().normal(reason, message);
    }

    pub fn warn(&self, reason: impl Into<Cow<'static, str>>, message: String) {
        self.events().warning(reason, message);
    }
}

impl Context {
    /// Records an event about the node itself.
    pub fn node_event(&self, severity: EventType, reason: &'static str, message: String) {
        NodeEvents::new(&self.events, &self.settings.node_name).record(severity, reason, message);
    }
}
