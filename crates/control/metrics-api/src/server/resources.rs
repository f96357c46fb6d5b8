//! Builds NodeMetrics and PodMetrics from nodes' summaries.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::GROUP_VERSION;
use super::route::Resource;
use crate::objects::{Metadata, Node, Pod};
use crate::summary::{Summary, Usage};

/// The time over which CPU use is said to be averaged. A summary doesn't give that, but autoscalers
/// need it in order to skip a pod's start.
const WINDOW: &str = "15s";

/// The metrics of one node or pod.
pub struct ObjectMetrics<'a> {
    metadata: &'a Metadata,
    time: Timestamp,
    /// Each container's name and usage. A node has one entry, with an empty name.
    containers: Vec<(&'a str, ResourceUsage)>,
}

#[derive(Clone, Copy, Default)]
struct ResourceUsage {
    nanocores: u64,
    memory_bytes: u64,
}

impl ResourceUsage {
    fn of(usage: &Usage) -> Option<Self> {
        Some(Self {
            nanocores: usage.cpu.usage_nano_cores?,
            memory_bytes: usage.memory.working_set_bytes?,
        })
    }

    fn to_json(self) -> Value {
        let memory = match self.memory_bytes % 1024 {
            0 => format!("{}Ki", self.memory_bytes / 1024),
            _ => self.memory_bytes.to_string(),
        };
        json!({"cpu": format!("{}n", self.nanocores), "memory": memory})
    }
}

impl<'a> ObjectMetrics<'a> {
    pub fn of_node(node: &'a Node, summary: &Summary) -> Option<Self> {
        Some(Self {
            metadata: &node.metadata,
            time: summary.node.cpu.time?,
            containers: vec![("", ResourceUsage::of(&summary.node)?)],
        })
    }

    /// Returns `None` while any container lacks a figure, since an autoscaler would take the others
    /// for the whole pod.
    pub fn of_pod(pod: &'a Pod, summary: &'a Summary) -> Option<Self> {
        let containers = summary.pod(pod)?.containers();
        let usages = containers
            .iter()
            .map(|it| Some((it.name.as_str(), ResourceUsage::of(&it.usage)?)));
        Some(Self {
            metadata: &pod.metadata,
            time: containers.iter().filter_map(|it| it.usage.cpu.time).min()?,
            containers: usages.collect::<Option<_>>()?,
        })
    }

    fn total(&self) -> ResourceUsage {
        let mut total = ResourceUsage::default();
        for (_, usage) in &self.containers {
            total.nanocores = total.nanocores.saturating_add(usage.nanocores);
            total.memory_bytes = total.memory_bytes.saturating_add(usage.memory_bytes);
        }
        total
    }

    pub fn to_json(&self, resource: Resource) -> Value {
        let time = self.time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let mut object = json!({
            "kind": resource.kind(),
            "apiVersion": GROUP_VERSION,
            "metadata": self.metadata,
            "timestamp": time,
            "window": WINDOW,
        });
        object["metadata"]["creationTimestamp"] = time.into();
        match resource {
            Resource::Nodes => object["usage"] = self.total().to_json(),
            Resource::Pods => {
                let containers = self.containers.iter();
                object["containers"] = containers
                    .map(|(name, usage)| json!({"name": name, "usage": usage.to_json()}))
                    .collect();
            }
        }
        object
    }
}

pub fn list(resource: Resource, all: &[ObjectMetrics]) -> Value {
    let items: Vec<_> = all
        .iter()
        .map(|metrics| metrics.to_json(resource))
        .collect();
    json!({
        "kind": format!("{}List", resource.kind()),
        "apiVersion": GROUP_VERSION,
        "metadata": {},
        "items": items,
    })
}

/// The Table that `kubectl get` prints. Each row has the whole object, for `--sort-by` and
/// `--show-labels`.
pub fn table(resource: Resource, all: &[ObjectMetrics]) -> Value {
    let column = |name, format| json!({"name": name, "type": "string", "format": format});
    let columns = [
        column("Name", "name"),
        column("CPU", ""),
        column("Memory", ""),
        column("Window", ""),
    ];
    let row = |metrics: &ObjectMetrics| {
        let total = metrics.total();
        let cpu = format!("{}m", total.nanocores.div_ceil(1_000_000));
        let memory = format!("{}Ki", total.memory_bytes / 1024);
        json!({
            "cells": [metrics.metadata.name, cpu, memory, WINDOW],
            "object": metrics.to_json(resource),
        })
    };
    json!({
        "kind": "Table",
        "apiVersion": "meta.k8s.io/v1",
        "metadata": {},
        "columnDefinitions": columns,
        "rows": Vec::from_iter(all.iter().map(row)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_has_metrics_only_under_its_own_uid_and_with_every_figure() {
        let container = |name, nanocores: Option<u64>| {
            let cpu = json!({"time": "2030-01-01T00:00:00.5Z", "usageNanoCores": nanocores});
            json!({"name": name, "cpu": cpu, "memory": {"workingSetBytes": 2048}})
        };
        let complete = container("a", Some(5));
        let pods = json!([
            {"podRef": {"uid": "whole"}, "containers": [complete]},
            {"podRef": {"uid": "partial"}, "containers": [complete, container("b", None)]},
            {"podRef": {"uid": "empty"}, "containers": null},
        ]);
        let summary = serde_json::from_value(json!({"node": {}, "pods": pods})).unwrap();
        let metrics_of = |metadata: Value| {
            let pod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            ObjectMetrics::of_pod(&pod, &summary).map(|it| it.to_json(Resource::Pods))
        };
        let whole = metrics_of(json!({"uid": "whole"})).unwrap();
        assert_eq!(
            whole["containers"],
            json!([{"name": "a", "usage": {"cpu": "5n", "memory": "2Ki"}}])
        );
        assert_eq!(whole["timestamp"], "2030-01-01T00:00:00Z");
        let mirror =
            json!({"uid": "mirror", "annotations": {"kubernetes.io/config.mirror": "whole"}});
        assert_eq!(metrics_of(mirror), Some(whole));
        for uid in ["partial", "empty", "new"] {
            assert_eq!(metrics_of(json!({"uid": uid})), None, "{uid}");
        }
    }
}
