//! The cluster that a scheduler finds when it starts, and what it has left there afterwards.

use std::{collections::HashMap, future::pending};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_api::{Client, ClientOptions, escape};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;

use super::Size;
use crate::{
    bench::sandbox,
    history::new_uuid,
    load::{cluster, density::pod_spec, namespace::Namespace, simulated::nodes::Nodes},
};

/// Enough to keep the API server busy, and to let etcd commit many at a time.
const CREATES_IN_FLIGHT: usize = 64;

pub struct Scene {
    pub namespace: Namespace,
    pub pods: u32,
    nodes: Nodes,
}

#[derive(Deserialize)]
pub struct Page<T> {
    pub metadata: Rest,
    pub items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rest {
    r#continue: String,
    pub remaining_item_count: usize,
}

impl Scene {
    /// Leaves etcd and the API server alone with the nodes and the pods. With no node controller,
    /// nodes need no heartbeat.
    pub async fn set(size: &Size) -> Result<Self> {
        let (client, run) = (
            Client::connect(None, ClientOptions::default()).await?,
            new_uuid()?,
        );
        let (cluster, images) = cluster::describe(&client).await?;
        let namespace = Namespace::create(&client, &run).await?;
        namespace.accepts_pods().await?;
        exempt_scheduler(&client).await?;
        // The API server would keep calling it.
        client
            .delete(
                "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io",
                &json!({}),
            )
            .await?;
        for part in [
            "scheduler",
            "controllers",
            "node",
            "proxy",
            "dns",
            "metrics",
        ] {
            sandbox::kill_part(part)?;
        }
        // Past the default of 100 requests in flight, kube-scheduler dials a connection for each
        // further one.
        sandbox::restart_part("apiserver", "--http2-max-streams-per-connection=100000")?;
        client.reconnect().await;
        // With the real node gone, the pods need no selector and no toleration, which would be more
        // work to schedule.
        client
            .delete("/api/v1/nodes", &json!({}))
            .await
            .context("can't delete the sandbox's node")?;
        let nodes = Nodes {
            client: client.clone(),
            run,
            count: size.nodes,
            version: cluster.version,
            tainted: false,
        };
        nodes.add(pending()).await?;

        let (client, spec) = (&client, &pod_spec(images.pause, false));
        let path = &format!("{}?fieldValidation=Ignore", namespace.pods());
        let create = |index| async move {
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod_name(index)}, "spec": spec});
            client
                .post::<IgnoredAny>(path, &pod)
                .await
                .map(drop)
                .context("can't create a pod")
        };
        stream::iter(0..size.pods)
            .map(Ok)
            .try_for_each_concurrent(CREATES_IN_FLIGHT, create)
            .await?;
        Ok(Self {
            namespace,
            pods: size.pods,
            nodes,
        })
    }

    /// The path of the pods' events.
    pub fn events(&self) -> String {
        format!("/api/v1/namespaces/{}/events", self.namespace.name())
    }

    pub async fn scheduled_events(&self) -> Result<usize> {
        Ok(self
            .list::<IgnoredAny>(&self.events(), "reason=Scheduled")
            .await?
            .len())
    }

    /// Pods on a node. It fails unless every pod is on one of ours.
    pub async fn least_and_most(&self) -> Result<(u32, u32)> {
        #[derive(Deserialize)]
        struct Pod {
            spec: Spec,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            #[serde(default)]
            node_name: String,
        }
        let mut counts: HashMap<_, u32> = (0..self.nodes.count)
            .map(|index| (self.nodes.name(index), 0))
            .collect();
        for pod in self.list::<Pod>(&self.namespace.pods(), "").await? {
            counts
                .entry(pod.spec.node_name)
                .and_modify(|count| *count += 1);
        }
        let bound: u32 = counts.values().sum();
        ensure!(
            bound == self.pods,
            "only {bound} of {} pods are on the nodes",
            self.pods
        );
        counts
            .values()
            .copied()
            .min()
            .zip(counts.values().copied().max())
            .context("no nodes")
    }

    async fn list<T: DeserializeOwned>(&self, path: &str, fields: &str) -> Result<Vec<T>> {
        let (mut items, mut from) = (Vec::new(), String::new());
        loop {
            let query = format!(
                "{path}?limit=5000&fieldSelector={}&continue={}",
                escape(fields),
                escape(&from)
            );
            let page: Page<T> = self
                .namespace
                .client()
                .get(&query)
                .await
                .with_context(|| format!("can't list {path}"))?;
            items.extend(page.items);
            from = page.metadata.r#continue;
            if from.is_empty() {
                return Ok(items);
            }
        }
    }
}

/// At these client limits kube-scheduler overflows its queue in the API server's flow control, and
/// both then spend most of their time on refusals and retries. That would flatter us.
async fn exempt_scheduler(client: &Client) -> Result<()> {
    let all = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    let schema = json!({"metadata": {"name": "plimsoll-bench"}, "spec": {
        "matchingPrecedence": 2,
        "priorityLevelConfiguration": {"name": "exempt"},
        "rules": [{"subjects": [{"kind": "User", "user": {"name": "system:kube-scheduler"}}], "resourceRules": [all]}],
    }});
    let made = client
        .post::<IgnoredAny>("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas", &schema)
        .await;
    made.map(drop)
        .context("can't exempt the scheduler from flow control")
}

/// Names sort as the pods were created.
pub fn pod_name(index: u32) -> String {
    format!("pod-{index:06}")
}
