//! Keeps one mirror pod in the API for each static pod, and no others.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_api::{Client, Error, escape};
use plimsoll_base::Backoff;
use plimsoll_model::Uid;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use super::Statics;
use crate::{
    context::Context,
    manifest::{MIRROR, Manifest, after},
    runtime::labels,
    task::{publish, until},
};

/// A mirror pod, as the API shows it.
#[derive(Clone, PartialEq)]
pub struct Mirror {
    pub path: String,
    /// The UID of the static pod that it stands for.
    pub of: Uid,
    pub deleting: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct State {
    pub statics: Statics,
    /// By their own UID. `None` until the API's pods have been listed.
    pub mirrors: Option<BTreeMap<Uid, Mirror>>,
    /// The static pods that have lost their manifest, and are still being stopped.
    pub ending: BTreeSet<Uid>,
}

impl State {
    /// A mirror stays until its pod has ended, so that the scheduler counts the pod and its logs
    /// can be read.
    fn is_outdated(&self, mirror: &Mirror) -> bool {
        let namesake = self
            .statics
            .pods
            .iter()
            .find(|pod| pod.api_path() == mirror.path);
        let is_wrong = namesake.map_or(self.statics.complete, |pod| pod.uid() != mirror.of);
        mirror.deleting || (is_wrong && !self.ending.contains(&mirror.of))
    }
}

/// `tried` turns true once every static pod has its mirror, or has been refused one.
pub async fn keep(
    context: Arc<Context>,
    client: Client,
    mut state: watch::Receiver<State>,
    tried: watch::Sender<bool>,
) {
    if state.borrow().statics.pods.is_empty() {
        publish(&tried, true);
    }
    let mut facts = context.facts.clone();
    let mut pauses = Backoff::new(Duration::from_millis(200), Duration::from_secs(60));
    loop {
        let (now, node) = (
            state.borrow_and_update().clone(),
            facts.borrow_and_update().uid.clone(),
        );
        let mut errors = Vec::new();
        if let Some((mirrors, node)) = now.mirrors.as_ref().zip(node) {
            for (uid, mirror) in mirrors {
                if now.is_outdated(mirror) {
                    let options =
                        json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid.as_str()}});
                    errors.extend(
                        client
                            .delete(&mirror.path, &options)
                            .await
                            .err()
                            .filter(|error| error.code() != Some(404)),
                    );
                }
            }
            let stays = |mirror: &Mirror, pod: &Pod| {
                mirror.path == pod.api_path()
                    && (mirror.of == pod.uid() || !now.is_outdated(mirror))
            };
            for pod in now
                .statics
                .pods
                .iter()
                .filter(|pod| !mirrors.values().any(|mirror| stays(mirror, pod)))
            {
                if let Err(error) = create(&context, &client, pod, &node).await {
                    if error.code() != Some(409) {
                        tracing::warn!(
                            "can't make the mirror of the static pod {}: {error}",
                            pod.full_name()
                        );
                    }
                    errors.push(error);
                }
            }
            if errors.iter().all(|error| error.code().is_some()) {
                publish(&tried, true);
            }
        }
        if errors.is_empty() {
            pauses.reset();
        }
        tokio::select! {
            Ok(()) = state.changed() => {}
            Ok(()) = facts.changed() => {}
            () = until((!errors.is_empty()).then(|| after(Instant::now(), pauses.step()))) => {}
        }
    }
}

async fn create(
    context: &Context,
    client: &Client,
    pod: &Pod,
    node: &Uid,
) -> Result<IgnoredAny, Error> {
    let mut annotations = pod.metadata.annotations.clone().unwrap_or_default();
    annotations.remove(labels::MANIFEST);
    annotations.insert(MIRROR.into(), pod.uid().to_string());
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": context.settings.node_name, "uid": node.as_str(), "controller": true});
    let mirror = json!({
        "metadata": {"name": pod.name(), "labels": pod.metadata.labels, "annotations": annotations, "ownerReferences": [owner]},
        "spec": pod.spec,
    });
    client
        .post(
            &format!("/api/v1/namespaces/{}/pods", escape(pod.namespace())),
            &mirror,
        )
        .await
}
