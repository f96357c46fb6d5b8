//! Sets up the cluster that a scheduler finds when it starts, and reads what it has done there.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_api::Client;
use plimsoll_load::cluster;
use plimsoll_load::namespace::Namespace;
use plimsoll_load::pod_spec::pod_spec;
use plimsoll_load::run_id::new_uuid;
use plimsoll_load::simulated::SimulatedNodes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::args::SchedulerLoad;
use crate::list::list;
use crate::sandbox;

/// This many keep the API server busy, and let etcd commit many at a time.
const CREATES_IN_FLIGHT: usize = 64;
const METRICS_API_SERVICE: &str =
    "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io";

/// A cluster of only etcd and the API server, with simulated nodes and unbound pods.
pub struct Fixture {
    pub namespace: Namespace,
    pub pods: u32,
    nodes: SimulatedNodes,
}

impl Fixture {
    pub async fn set_up(load: &SchedulerLoad) -> Result<Self> {
        let run = new_uuid()?;
        let namespace = sandbox::create_namespace(&run).await?;
        let client = namespace.client();
        let (cluster, images) = cluster::describe(client).await?;
        exempt_from_flow_control(client).await?;
        stop_other_parts(client).await?;
        // With the real node gone, the pods need no selector and no toleration, which would be more
        // work to schedule.
        sandbox::delete_node(client).await?;
        // With no node lifecycle controller, the nodes need no heartbeat.
        let nodes = SimulatedNodes {
            client: client.clone(),
            run,
            count: load.nodes,
            version: cluster.version,
            tainted: false,
        };
        nodes.add(std::future::pending()).await?;
        create_pods(&namespace, &pod_spec(images.pause, false), load.pods).await?;
        Ok(Self {
            namespace,
            pods: load.pods,
            nodes,
        })
    }

    pub fn events_path(&self) -> String {
        format!("/api/v1/namespaces/{}/events", self.namespace.name())
    }

    /// The number of `Scheduled` events.
    pub async fn scheduled_events(&self) -> Result<usize> {
        let client = self.namespace.client();
        let events = list::<IgnoredAny>(client, &self.events_path(), "reason=Scheduled").await?;
        Ok(events.len())
    }

    /// The least and the most pods on a node. It fails unless every pod is on one of our nodes.
    pub async fn pods_per_node(&self) -> Result<RangeInclusive<u32>> {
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
        for pod in list::<Pod>(self.namespace.client(), &self.namespace.pods_path(), "").await? {
            if let Some(count) = counts.get_mut(&pod.spec.node_name) {
                *count += 1;
            }
        }
        let bound: u32 = counts.values().sum();
        ensure!(
            bound == self.pods,
            "only {bound} of {} pods are on the nodes",
            self.pods
        );
        let least = counts.values().min().context("no nodes")?;
        let most = counts.values().max().context("no nodes")?;
        Ok(*least..=*most)
    }
}

/// At these client limits kube-scheduler overflows its queue in the API server's flow control, and
/// both then spend most of their time on rejections and retries. That would flatter us.
async fn exempt_from_flow_control(client: &Client) -> Result<()> {
    let schema = json!({
        "metadata": {"name": "plimsoll-bench"},
        "spec": {
            "matchingPrecedence": 2,
            "priorityLevelConfiguration": {"name": "exempt"},
            "rules": [{
                "subjects": [{"kind": "User", "user": {"name": "system:kube-scheduler"}}],
                "resourceRules": [{
                    "verbs": ["*"],
                    "apiGroups": ["*"],
                    "resources": ["*"],
                    "namespaces": ["*"],
                    "clusterScope": true,
                }],
            }],
        },
    });
    let path = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas";
    let result = client.post::<IgnoredAny>(path, &schema).await;
    result.context("can't exempt the scheduler from flow control")?;
    Ok(())
}

/// Leaves only etcd and the API server running.
async fn stop_other_parts(client: &Client) -> Result<()> {
    // Otherwise the API server would keep calling the metrics API.
    client.delete(METRICS_API_SERVICE, &json!({})).await?;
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
    // Past the default of 100 requests in flight, kube-scheduler opens a connection for each
    // further one.
    sandbox::restart_part("apiserver", "--http2-max-streams-per-connection=100000")?;
    client.reconnect().await;
    Ok(())
}

async fn create_pods(namespace: &Namespace, spec: &Value, count: u32) -> Result<()> {
    let path = format!("{}?fieldValidation=Ignore", namespace.pods_path());
    let create = async |index| {
        let metadata = json!({"name": pod_name(index)});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        namespace
            .client()
            .post::<IgnoredAny>(&path, &pod)
            .await
            .map(drop)
    };
    stream::iter(0..count)
        .map(Ok)
        .try_for_each_concurrent(CREATES_IN_FLIGHT, create)
        .await
        .context("can't create a pod")
}

/// The names sort in the order in which the pods are created.
pub fn pod_name(index: u32) -> String {
    format!("pod-{index:06}")
}
