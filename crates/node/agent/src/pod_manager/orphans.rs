//! Removes what is left of pods that no source wants. Each such orphan gets a worker like any other
//! pod, with only its name and UID to go by.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::{
    api::core::v1::{Pod, PodSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use plimsoll_model::{Uid, fit::PodDemand};
use plimsoll_node_pod::annotations::CONFIG_SOURCE;

use super::{config::PodConfig, manager::PodManager, workers::Workers};
use crate::{
    pod::DesiredPod,
    runtime::relist::{RuntimePod, RuntimePods},
};

/// What an earlier agent left on the node.
#[derive(Default)]
pub struct Inherited {
    /// The pods that the runtime had at start. They are kept until the API's first list.
    pub in_runtime: RuntimePods,
    /// The UIDs of the same pods, until the disk has been searched for orphans. That search passes
    /// them over, since the runtime tells which source they came from and their files don't.
    until_disk_searched: Option<HashSet<Uid>>,
}

impl Inherited {
    pub fn new(in_runtime: RuntimePods) -> Self {
        Self {
            until_disk_searched: Some(in_runtime.keys().cloned().collect()),
            in_runtime,
        }
    }
}

impl PodManager {
    /// Syncs every pod, and deals with what an earlier agent left in the runtime and on disk.
    pub(super) fn sync_with_inherited(&mut self) {
        // Orphans come first, so that a static pod's new version waits for its old one to end.
        remove_from_runtime(&self.inherited.in_runtime, &self.config, &mut self.workers);
        self.sync_all();
        self.remove_orphans_on_disk();
        if self.config.is_api_listed() {
            self.inherited.in_runtime = RuntimePods::new();
        }
    }

    /// Removes the files and cgroups of pods that the runtime no longer has. It does so once, as
    /// soon as both sources have been read, since files don't tell which source their pod came
    /// from.
    pub(super) fn remove_orphans_on_disk(&mut self) {
        let is_ready = self.config.are_all_sources_listed();
        let Some(in_runtime) = self.inherited.until_disk_searched.take_if(|_| is_ready) else {
            return;
        };
        for uid in self.finder.pods_on_disk().difference(&in_runtime) {
            remove_if_orphan(uid, &RuntimePod::default(), &self.config, &mut self.workers);
        }
    }
}

/// Removes the orphans among the pods that the runtime has.
pub fn remove_from_runtime(pods: &RuntimePods, config: &PodConfig, workers: &mut Workers) {
    for (uid, pod) in pods {
        remove_if_orphan(uid, pod, config, workers);
    }
}

fn remove_if_orphan(uid: &Uid, found: &RuntimePod, config: &PodConfig, workers: &mut Workers) {
    if !config.is_orphan(uid, found.is_static) || workers.get(uid).is_some() {
        return;
    }
    let RuntimePod {
        namespace, name, ..
    } = found;
    tracing::info!("removing what is left of the pod {namespace}/{name} ({uid})");
    let mut pod = pod_named(uid, namespace, name);
    let mut spec = PodSpec::default();
    if found.is_static {
        // A static pod, such as etcd, gets the usual grace period.
        pod.metadata.annotations = Some([(CONFIG_SOURCE.into(), "file".into())].into());
    } else {
        // Only a forced deletion removes a pod from the API while it runs.
        spec.termination_grace_period_seconds = Some(0);
    }
    pod.spec = Some(spec);
    let desired = DesiredPod {
        pod: Arc::new(pod),
        removed: true,
        ..DesiredPod::default()
    };
    // An empty demand still makes a static pod of the same name wait for this one.
    workers.spawn(desired, Some(PodDemand::default()));
}

/// A stand-in for a pod whose spec is unknown.
pub fn pod_named(uid: &Uid, namespace: &str, name: &str) -> Pod {
    Pod {
        metadata: ObjectMeta {
            uid: Some(uid.to_string()),
            name: Some(name.into()),
            namespace: Some(namespace.into()),
            ..ObjectMeta::default()
        },
        ..Pod::default()
    }
}
