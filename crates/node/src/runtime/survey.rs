//! One look at every pod in the runtime: at start, and as the slow resync.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use plimsoll_cri::v1::{ListContainersRequest, ListPodSandboxRequest, PodSandboxState};
use plimsoll_model::Uid;

use super::{Error, Runtime, labels};
use crate::manifest::SOURCE;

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

pub async fn take(runtime: &Runtime) -> Result<Survey, Error> {
    let mut survey = Survey::new();
    for sandbox in runtime.call(runtime.pods().list_pod_sandbox(ListPodSandboxRequest::default())).await?.items {
        // A sandbox without the label was made by hand, and is not a node agent's to remove.
        let Some(uid) = sandbox.labels.get(labels::POD_UID).map(Uid::new).filter(Uid::is_plain) else { continue };
        let found = survey.entry(uid).or_default();
        found.fingerprint.add(&sandbox.id, sandbox.state);
        if sandbox.created_at >= found.created_at {
            found.running = sandbox.state() == PodSandboxState::SandboxReady;
            let metadata = sandbox.metadata.unwrap_or_default();
            (found.namespace, found.name, found.created_at) = (metadata.namespace, metadata.name, sandbox.created_at);
            found.is_static = sandbox.annotations.get(SOURCE).is_some_and(|source| source == "file");
            found.from_url = sandbox.annotations.get(SOURCE).is_some_and(|source| source == "http");
            found.manifest = sandbox.annotations.get(labels::MANIFEST).cloned();
            found.foreign = found.running && !sandbox.annotations.contains_key(labels::FORMAT);
        }
    }
    for container in runtime.call(runtime.pods().list_containers(ListContainersRequest::default())).await?.containers {
        if let Some(found) = container.labels.get(labels::POD_UID).and_then(|uid| survey.get_mut(&Uid::new(uid))) {
            found.fingerprint.add(&container.id, container.state);
        }
    }
    Ok(survey)
}
