//! NodeMetrics and PodMetrics, made from nodes' summaries.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::GROUP_VERSION;
use super::route::Resource;
use crate::objects::{Metadata, Node, Pod};
use crate::summary::{Summary, Usage};

/// A summary doesn't say over what time its CPU figure is the mean. Autoscalers use this to skip a
/// pod's start.
const WINDOW: &str = "15s";

pub struct Metrics<'a> {
    metadata: &'a Metadata,
    time: Timestamp,
    /// A pod's containers, or the node as one.
    parts: Vec<(&'a str, Figures)>,
}

#[derive(Clone, Copy)]
struct Figures {
    nanocores: u64,
    bytes: u64,
}

impl Figures {
    fn of(usage: &Usage) -> Option<Self> {
        Some(Self {
            nanocores: usage.cpu.usage_nano_cores?,
            bytes: usage.memory.working_set_bytes?,
        })
    }

    fn quantities(self) -> Value {
        let memory = match self.bytes % 1024 {
            0 => format!("{}Ki", self.bytes / 1024),
            _ => self.bytes.to_string(),
        };
        json!({"cpu": format!("{}n", self.nanocores), "memory": memory})
    }
}

impl<'a> Metrics<'a> {
    pub fn of_node(node: &'a Node, summary: &Summary) -> Option<Self> {
        let parts = vec![("", Figures::of(&summary.node)?)];
        Some(Self {
            metadata: &node.metadata,
            time: summary.node.cpu.time?,
            parts,
        })
    }

    /// `None` while a container lacks a figure: an autoscaler would take the rest for the whole.
    pub fn of_pod(pod: &'a Pod, summary: &'a Summary) -> Option<Self> {
        let containers = summary.pod(pod)?.containers();
        let parts = containers
            .iter()
            .map(|container| Some((container.name.as_str(), Figures::of(&container.usage)?)));
        let time = containers
            .iter()
            .filter_map(|container| container.usage.cpu.time)
            .min()?;
        Some(Self {
            metadata: &pod.metadata,
            time,
            parts: parts.collect::<Option<_>>()?,
        })
    }

    fn total(&self) -> Figures {
        let sum = |field: fn(&Figures) -> u64| {
            self.parts
                .iter()
                .map(|(_, part)| field(part))
                .fold(0, u64::saturating_add)
        };
        Figures {
            nanocores: sum(|part| part.nanocores),
            bytes: sum(|part| part.bytes),
        }
    }

    pub fn object(&self, resource: Resource) -> Value {
        let time = self.time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let mut object = json!({
            "kind": resource.kind(), "apiVersion": GROUP_VERSION, "metadata": self.metadata,
            "timestamp": time, "window": WINDOW,
        });
        object["metadata"]["creationTimestamp"] = time.into();
        match resource {
            Resource::Nodes => object["usage"] = self.total().quantities(),
            Resource::Pods => {
                let containers = self
                    .parts
                    .iter()
                    .map(|(name, part)| json!({"name": name, "usage": part.quantities()}));
                object["containers"] = containers.collect();
            }
        }
        object
    }
}

pub fn list(resource: Resource, all: &[Metrics]) -> Value {
    let items: Vec<_> = all.iter().map(|metrics| metrics.object(resource)).collect();
    json!({"kind": format!("{}List", resource.kind()), "apiVersion": GROUP_VERSION, "metadata": {}, "items": items})
}

/// What `kubectl get` prints. Each row has the whole object, for `--sort-by` and `--show-labels`.
pub fn table(resource: Resource, all: &[Metrics]) -> Value {
    let columns = [
        ("Name", "name"),
        ("CPU", ""),
        ("Memory", ""),
        ("Window", ""),
    ]
    .map(|(name, format)| json!({"name": name, "type": "string", "format": format}));
    let row = |metrics: &Metrics| {
        let Figures { nanocores, bytes } = metrics.total();
        let (cpu, memory) = (
            format!("{}m", nanocores.div_ceil(1_000_000)),
            format!("{}Ki", bytes / 1024),
        );
        json!({"cells": [metrics.metadata.name, cpu, memory, WINDOW], "object": metrics.object(resource)})
    };
    let rows: Vec<_> = all.iter().map(row).collect();
    json!({"kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": {}, "columnDefinitions": columns, "rows": rows})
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
        let pods = json!([
            {"podRef": {"uid": "whole"}, "containers": [container("a", Some(5))]},
            {"podRef": {"uid": "partial"}, "containers": [container("a", Some(5)), container("b", None)]},
            {"podRef": {"uid": "empty"}, "containers": null},
        ]);
        let summary = serde_json::from_value(json!({"node": {}, "pods": pods})).unwrap();
        let object = |metadata: Value| {
            let pod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            Metrics::of_pod(&pod, &summary).map(|metrics| metrics.object(Resource::Pods))
        };
        let whole = object(json!({"uid": "whole"})).unwrap();
        assert_eq!(
            whole["containers"],
            json!([{"name": "a", "usage": {"cpu": "5n", "memory": "2Ki"}}])
        );
        assert_eq!(whole["timestamp"], "2030-01-01T00:00:00Z");
        assert_eq!(
            object(
                json!({"uid": "mirror", "annotations": {"kubernetes.io/config.mirror": "whole"}})
            ),
            Some(whole)
        );
        for uid in ["partial", "empty", "new"] {
            assert_eq!(object(json!({"uid": uid})), None, "{uid}");
        }
    }
}
