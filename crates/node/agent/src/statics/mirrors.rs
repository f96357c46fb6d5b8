//! Keeps one mirror pod in the API for each static pod, and deletes all other mirror pods.
//!
//! A mirror pod is how kubectl and the scheduler see a static pod. Deleting it doesn't stop the
//! static pod, and it is then created again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_api::{Client, Error, escape};
use plimsoll_base::{
    Backoff,
    task::{publish, until},
};
use plimsoll_model::Uid;
use plimsoll_node_pod::{
    PodExt, after,
    annotations::{CONFIG_MIRROR, UNKNOWN_FIELDS},
};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use super::manifest_dir::StaticPods;
use crate::{node::LocalNode, runtime::labels};

/// A mirror pod, as the API shows it.
#[derive(Clone, PartialEq)]
pub struct MirrorPod {
    /// The path of its URL on the API server, which stands for its namespace and name.
    pub path: String,
    /// The UID of the static pod that it is the mirror of.
    pub of: Uid,
    /// Whether someone has asked for its deletion.
    pub deleting: bool,
}

/// The mirror pods that there should be, and those that there are.
#[derive(Clone, Default, PartialEq)]
pub struct MirrorState {
    pub statics: StaticPods,
    /// The mirror pods by their own UID, or `None` until the API's pods have been listed.
    pub mirrors: Option<BTreeMap<Uid, MirrorPod>>,
    /// The static pods that have lost their manifest, and are still being stopped.
    pub ending: BTreeSet<Uid>,
}

impl MirrorState {
    /// A mirror pod stays until its static pod has ended, so that the scheduler still counts the
    /// pod and its logs can be read.
    fn should_delete(&self, mirror: &MirrorPod) -> bool {
        let mut pods = self.statics.pods.iter();
        let is_outdated = match pods.find(|pod| pod.api_path() == mirror.path) {
            Some(pod) => pod.uid() != mirror.of,
            None => self.statics.complete,
        };
        mirror.deleting || (is_outdated && !self.ending.contains(&mirror.of))
    }

    /// A static pod gets a mirror pod if its name is free, or is held by an outdated mirror pod
    /// that the same pass deletes. If its own mirror pod is being deleted, it waits until that is
    /// gone.
    fn should_create(&self, pod: &Pod) -> bool {
        let mut mirrors = self.mirrors.iter().flat_map(BTreeMap::values);
        !mirrors.any(|mirror| {
            mirror.path == pod.api_path() && (mirror.of == pod.uid() || !self.should_delete(mirror))
        })
    }
}

/// Creates and deletes mirror pods whenever `state` changes. It never returns.
///
/// `tried` turns true once every static pod has its mirror pod, or has been refused one.
pub async fn run(
    client: Client,
    node_name: String,
    mut node: watch::Receiver<LocalNode>,
    mut state: watch::Receiver<MirrorState>,
    tried: watch::Sender<bool>,
) {
    if state.borrow().statics.pods.is_empty() {
        publish(&tried, true);
    }
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(60));
    loop {
        let current = state.borrow_and_update().clone();
        let node_uid = node.borrow_and_update().uid.clone();
        let mut errors = Vec::new();
        // A mirror pod must name the Node as its owner, so nothing is done until that is known.
        if let Some(uid) = node_uid.filter(|_| current.mirrors.is_some()) {
            let owner = Owner {
                name: &node_name,
                uid,
            };
            errors = reconcile(&client, &current, &owner).await;
            let all_answered = errors.iter().all(|error| error.code().is_some());
            if all_answered {
                publish(&tried, true);
            }
        }
        let retry_at = if errors.is_empty() {
            backoff.reset();
            None
        } else {
            Some(after(Instant::now(), backoff.step()))
        };
        tokio::select! {
            Ok(()) = state.changed() => {}
            Ok(()) = node.changed() => {}
            () = until(retry_at) => {}
        }
    }
}

/// The Node that owns the mirror pods.
struct Owner<'a> {
    name: &'a str,
    uid: Uid,
}

/// Makes every deletion and creation that `state` calls for, and returns the errors.
async fn reconcile(client: &Client, state: &MirrorState, owner: &Owner<'_>) -> Vec<Error> {
    let mut errors = Vec::new();
    for (uid, mirror) in state.mirrors.iter().flatten() {
        if !state.should_delete(mirror) {
            continue;
        }
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid.as_str()}});
        if let Err(error) = client.delete(&mirror.path, &options).await
            && !error.is_not_found()
        {
            errors.push(error);
        }
    }
    for pod in &state.statics.pods {
        if state.should_create(pod)
            && let Err(error) = create(client, pod, owner).await
        {
            // A conflict only means that the watch has yet to show a mirror pod.
            if error.code() != Some(409) {
                let name = pod.full_name();
                tracing::warn!("can't make the mirror of the static pod {name}: {error}");
            }
            errors.push(error);
        }
    }
    errors
}

async fn create(client: &Client, pod: &Pod, owner: &Owner<'_>) -> Result<IgnoredAny, Error> {
    let mut annotations = pod.metadata.annotations.clone().unwrap_or_default();
    annotations.remove(labels::MANIFEST);
    annotations.remove(UNKNOWN_FIELDS);
    annotations.insert(CONFIG_MIRROR.into(), pod.uid().to_string());
    let mirror = json!({
        "metadata": {
            "name": pod.name(),
            "labels": pod.metadata.labels,
            "annotations": annotations,
            "ownerReferences": [{
                "apiVersion": "v1",
                "kind": "Node",
                "name": owner.name,
                "uid": owner.uid.as_str(),
                "controller": true,
            }],
        },
        "spec": pod.spec,
    });
    let path = format!("/api/v1/namespaces/{}/pods", escape(pod.namespace()));
    client.post(&path, &mirror).await
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    /// Returns a state with the static pod `web`, whose UID is `new`, and with one mirror pod.
    fn state(mirror: &MirrorPod) -> MirrorState {
        let metadata = json!({"name": "web", "namespace": "default", "uid": "new"});
        let pod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        MirrorState {
            statics: StaticPods {
                pods: vec![Arc::new(pod)],
                complete: true,
                listed: true,
            },
            mirrors: Some([("mirror".into(), mirror.clone())].into()),
            ending: BTreeSet::new(),
        }
    }

    fn mirror(name: &str, of: &str) -> MirrorPod {
        MirrorPod {
            path: format!("/api/v1/namespaces/default/pods/{name}"),
            of: of.into(),
            deleting: false,
        }
    }

    #[test]
    fn an_outdated_mirror_pod_is_replaced_only_once_its_pod_has_ended() {
        let outdated = mirror("web", "old");
        let mut state = state(&outdated);
        assert!(state.should_delete(&outdated));
        assert!(state.should_create(&state.statics.pods[0]));

        state.ending.insert("old".into());
        assert!(!state.should_delete(&outdated));
        assert!(!state.should_create(&state.statics.pods[0]));
    }

    #[test]
    fn a_mirror_pod_without_a_manifest_stays_while_any_manifest_is_invalid() {
        let orphan = mirror("other", "other");
        let mut state = state(&orphan);
        assert!(state.should_delete(&orphan));
        state.statics.complete = false;
        assert!(!state.should_delete(&orphan));
    }
}
