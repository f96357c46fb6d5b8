//! Opens the sockets for device plugins and for the pod resources API, and follows the devices that
//! the plugins offer.

use std::{fs, io, path::Path, sync::Arc};

use plimsoll_base::files;
use plimsoll_base::task::blocking;
use plimsoll_model::PodPhase;
use plimsoll_node_plugins::{
    plugin_watcher,
    pod_resources::{self, ListedPod},
};
use plimsoll_node_pod::{ContainerKind, DEVICE_PLUGINS_DIR, PodExt};
use plimsoll_node_server::{PodProvider, PodView};

use super::{kubelet_checkpoint::DeviceCheckpoint, manager::ResourceManager, policy};

/// The cache file of the resources that plugins have offered on this node. After a reboot, it makes
/// a pod wait for its plugin.
const KNOWN_RESOURCES_FILE: &str = "devices.json";

impl ResourceManager {
    /// Takes the node's exclusive resources over from any earlier agent. A step that fails is
    /// logged, and the others still happen.
    pub fn open_sockets(self: &Arc<Self>, pods: impl PodProvider) {
        let root = &self.paths.root;
        self.expect_known_resources();
        warn_unless(
            "note that containers are pinned",
            policy::remember_pinning(&self.settings.pinning, &self.paths),
        );
        warn_unless(
            "remove kubelet's checkpoints",
            policy::remove_kubelet_checkpoints(&self.paths),
        );
        warn_unless(
            "serve device plugins",
            self.plugins
                .serve_registration(Path::new(DEVICE_PLUGINS_DIR)),
        );
        let registry = root.join("plugins_registry");
        warn_unless(
            "watch for device plugins",
            plugin_watcher::start(&registry, vec![Box::new(self.plugins.clone())]),
        );
        let socket = root.join("pod-resources/kubelet.sock");
        let list_pods = move || pods.pods().iter().filter_map(listed_pod).collect();
        warn_unless(
            "serve pod resources",
            pod_resources::serve(&socket, self.watch_allocations(), list_pods),
        );
        self.follow_devices();
    }

    /// Marks the resources that plugins offered to an earlier agent as waiting for their plugins.
    fn expect_known_resources(&self) {
        let cached = fs::read(self.paths.cache(KNOWN_RESOURCES_FILE)).unwrap_or_default();
        let cached: Vec<String> = serde_json::from_slice(&cached).unwrap_or_default();
        let known = cached
            .into_iter()
            .chain(DeviceCheckpoint::read().resources());
        self.update(|state| state.set_devices(known.map(|resource| (resource, None)).collect()));
    }

    fn follow_devices(self: &Arc<Self>) {
        let manager = self.clone();
        let mut offered = self.plugins.watch_devices();
        tokio::spawn(async move {
            while offered.changed().await.is_ok() {
                let devices = offered.borrow_and_update().clone();
                let resources: Vec<_> = manager.update(|state| {
                    state.set_devices(devices);
                    state.allocations.devices.keys().cloned().collect()
                });
                let file = manager.paths.cache(KNOWN_RESOURCES_FILE);
                let write = move || files::replace_private(&file, &serde_json::to_vec(&resources)?);
                warn_unless("keep the list of device resources", blocking(write).await);
            }
        });
    }
}

fn warn_unless(task: &str, result: io::Result<()>) {
    if let Err(error) = result {
        tracing::warn!("can't {task}: {error}");
    }
}

/// A pod as the pod resources API lists it, unless it has ended.
fn listed_pod(PodView { pod, status, .. }: &PodView) -> Option<ListedPod> {
    if PodPhase::of(status).is_terminal() {
        return None;
    }
    let long_running = pod.all_containers().filter(|container| {
        matches!(
            container.kind,
            ContainerKind::Regular | ContainerKind::Sidecar
        )
    });
    Some(ListedPod {
        uid: pod.uid(),
        namespace: pod.namespace().into(),
        name: pod.name().into(),
        containers: long_running
            .map(|container| container.name().into())
            .collect(),
    })
}
