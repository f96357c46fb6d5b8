//! Lists all the pods in the runtime: at start, and then every `syncFrequency` to catch what no
//! event told of.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use plimsoll_base::files;
use plimsoll_cri::{
    Error, RuntimeClient,
    v1::{PodSandbox, PodSandboxState},
};
use plimsoll_model::Uid;
use plimsoll_node_host::cgroups::CgroupManager;
use plimsoll_node_pod::{Paths, annotations::CONFIG_SOURCE};

use super::labels;

/// The pods that have a sandbox in the runtime.
pub type RuntimePods = HashMap<Uid, RuntimePod>;

/// A pod as its newest sandbox describes it.
#[derive(Clone, Debug, Default)]
pub struct RuntimePod {
    pub namespace: String,
    pub name: String,
    pub is_static: bool,
    /// Whether kubelet fetched its manifest from `staticPodURL`.
    pub is_from_url: bool,
    /// The digest of a static pod's manifest, if Plimsoll made its sandbox.
    pub manifest: Option<String>,
    pub running: bool,
    /// Whether its sandbox runs, and was made by another kind of agent, such as kubelet.
    pub is_foreign: bool,
    /// In nanoseconds since 1970.
    pub created_at: i64,
    pub fingerprint: Fingerprint,
}

/// A hash of the IDs and states of a pod's sandboxes and containers, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn add(&mut self, id: &str, state: i32) {
        let mut hasher = DefaultHasher::new();
        (id, state).hash(&mut hasher);
        self.0 ^= hasher.finish();
    }
}

impl RuntimePod {
    fn add_sandbox(&mut self, sandbox: PodSandbox) {
        self.fingerprint.add(&sandbox.id, sandbox.state);
        if sandbox.created_at < self.created_at {
            return;
        }
        let running = sandbox.state() == PodSandboxState::SandboxReady;
        let source = sandbox.annotations.get(CONFIG_SOURCE).map(String::as_str);
        let metadata = sandbox.metadata.unwrap_or_default();
        *self = Self {
            namespace: metadata.namespace,
            name: metadata.name,
            is_static: source == Some("file"),
            is_from_url: source == Some("http"),
            manifest: sandbox.annotations.get(labels::MANIFEST).cloned(),
            running,
            is_foreign: running && !sandbox.annotations.contains_key(labels::FORMAT),
            created_at: sandbox.created_at,
            fingerprint: self.fingerprint,
        };
    }
}

/// Finds the pods of which there is anything on the node.
#[derive(Clone)]
pub struct PodFinder {
    pub runtime: RuntimeClient,
    pub paths: Paths,
    /// `None` where `cgroupsPerQOS` is off.
    pub cgroups: Option<CgroupManager>,
}

impl PodFinder {
    pub async fn runtime_pods(&self) -> Result<RuntimePods, Error> {
        let mut pods = RuntimePods::new();
        for sandbox in self.sandboxes().await? {
            // A sandbox without the label was made by hand, and is not a node agent's to remove.
            if let Some(uid) = labels::pod_uid(&sandbox.labels).filter(Uid::is_plain) {
                pods.entry(uid).or_default().add_sandbox(sandbox);
            }
        }
        for container in self.runtime.list_containers().await? {
            if let Some(pod) = labels::pod_uid(&container.labels).and_then(|uid| pods.get_mut(&uid))
            {
                pod.fingerprint.add(&container.id, container.state);
            }
        }
        Ok(pods)
    }

    /// All sandboxes. They carry their pods' labels and annotations, so a dozen large pods can be
    /// more than fits in one response. The runtime is then asked about one pod at a time.
    pub async fn sandboxes(&self) -> Result<Vec<PodSandbox>, Error> {
        match self.runtime.list_pod_sandboxes().await {
            Err(error) if error.is_too_large() => {}
            all => return all,
        }
        let identity = [labels::POD_UID, labels::POD_NAME, labels::POD_NAMESPACE];
        let mut all = Vec::new();
        for uid in self.pods_on_disk() {
            let selector = [(labels::POD_UID.into(), uid.to_string())].into();
            for mut sandbox in self.runtime.list_pod_sandboxes_with(selector).await? {
                sandbox
                    .labels
                    .retain(|key, _| identity.contains(&key.as_str()));
                sandbox
                    .annotations
                    .retain(|key, _| key == CONFIG_SOURCE || key.starts_with("io.plimsoll."));
                all.push(sandbox);
            }
        }
        Ok(all)
    }

    /// The pods that have a folder, logs or a cgroup on the node.
    pub fn pods_on_disk(&self) -> HashSet<Uid> {
        let folders = files::names(&self.paths.pods_dir())
            .into_iter()
            .map(Uid::new);
        // A log folder is named `NAMESPACE_NAME_UID`.
        let logs = files::names(&self.paths.pod_logs)
            .into_iter()
            .filter_map(|name| name.splitn(3, '_').nth(2).map(Uid::new));
        let cgroups = self
            .cgroups
            .iter()
            .flat_map(|cgroups| cgroups.pods())
            .map(|(_, uid)| uid);
        folders
            .chain(logs)
            .chain(cgroups)
            .filter(Uid::is_plain)
            .collect()
    }
}
