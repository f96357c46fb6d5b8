//! One look at every pod in the runtime: at start, and as the slow resync.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use plimsoll_base::files;
use plimsoll_cri::{
    Error,
    v1::{PodSandbox, PodSandboxState},
};
use plimsoll_model::Uid;
use plimsoll_node_pod::annotations::CONFIG_SOURCE;

use super::labels;
use crate::context::Context;

pub type Survey = HashMap<Uid, Found>;

#[derive(Clone, Debug, Default)]
pub struct Found {
    pub namespace: String,
    pub name: String,
    pub is_static: bool,
    /// Whether kubelet fetched its manifest from `staticPodURL`.
    pub from_url: bool,
    /// The digest of a static pod's manifest, if we made its sandbox.
    pub manifest: Option<String>,
    pub running: bool,
    /// Whether another agent made its running sandbox.
    pub foreign: bool,
    pub created_at: i64,
    pub fingerprint: Fingerprint,
}

/// Stands for the IDs and states of a pod's sandboxes and containers, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn add(&mut self, id: &str, state: i32) {
        let mut hasher = DefaultHasher::new();
        (id, state).hash(&mut hasher);
        self.0 ^= hasher.finish();
    }
}

/// The pods that have files, logs or a cgroup on the node.
pub fn pods_with_traces(context: &Context) -> HashSet<Uid> {
    let paths = &context.paths;
    let logs = files::names(&paths.pod_logs)
        .into_iter()
        .filter_map(|name| name.splitn(3, '_').nth(2).map(Uid::new));
    let cgroups = context
        .cgroups
        .iter()
        .flat_map(|cgroups| cgroups.pods())
        .map(|(_, uid)| uid);
    files::names(&paths.pods_dir())
        .into_iter()
        .map(Uid::new)
        .chain(logs)
        .chain(cgroups)
        .filter(Uid::is_plain)
        .collect()
}

/// Every pod's sandboxes. They carry their pods' labels and annotations, so a dozen large pods are
/// more than the runtime lists at once. Then it is asked about one pod at a time.
pub async fn sandboxes(context: &Context) -> Result<Vec<PodSandbox>, Error> {
    match context.runtime.list_pod_sandboxes().await {
        Err(error) if error.is_too_large() => {}
        all => return all,
    }
    let mut all = Vec::new();
    for uid in pods_with_traces(context) {
        for mut sandbox in context
            .runtime
            .list_pod_sandboxes_with([(labels::POD_UID.into(), uid.to_string())].into())
            .await?
        {
            sandbox.labels.retain(|key, _| {
                [labels::POD_UID, labels::POD_NAME, labels::POD_NAMESPACE].contains(&&**key)
            });
            sandbox
                .annotations
                .retain(|key, _| key == CONFIG_SOURCE || key.starts_with("io.plimsoll."));
            all.push(sandbox);
        }
    }
    Ok(all)
}

pub async fn take(context: &Context) -> Result<Survey, Error> {
    let (runtime, mut survey) = (&context.runtime, Survey::new());
    for sandbox in sandboxes(context).await? {
        // A sandbox without the label was made by hand, and is not a node agent's to remove.
        let Some(uid) = sandbox
            .labels
            .get(labels::POD_UID)
            .map(Uid::new)
            .filter(Uid::is_plain)
        else {
            continue;
        };
        let found = survey.entry(uid).or_default();
        found.fingerprint.add(&sandbox.id, sandbox.state);
        if sandbox.created_at >= found.created_at {
            found.running = sandbox.state() == PodSandboxState::SandboxReady;
            let metadata = sandbox.metadata.unwrap_or_default();
            (found.namespace, found.name, found.created_at) =
                (metadata.namespace, metadata.name, sandbox.created_at);
            found.is_static = sandbox
                .annotations
                .get(CONFIG_SOURCE)
                .is_some_and(|source| source == "file");
            found.from_url = sandbox
                .annotations
                .get(CONFIG_SOURCE)
                .is_some_and(|source| source == "http");
            found.manifest = sandbox.annotations.get(labels::MANIFEST).cloned();
            found.foreign = found.running && !sandbox.annotations.contains_key(labels::FORMAT);
        }
    }
    for container in runtime.list_containers().await? {
        if let Some(found) = container
            .labels
            .get(labels::POD_UID)
            .and_then(|uid| survey.get_mut(&Uid::new(uid)))
        {
            found.fingerprint.add(&container.id, container.state);
        }
    }
    Ok(survey)
}
