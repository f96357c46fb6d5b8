//! The figures of one node, pod or container.

use std::cmp::Reverse;

use plimsoll_metrics_api::objects::Pod;
use plimsoll_metrics_api::summary::{ContainerStats, PodStats, Summary, Usage};
use serde::Serialize;

use super::args::SortBy;
use super::throttling::Throttling;

/// All that is shown at one time.
pub struct Frame {
    pub rows: Vec<Row>,
    /// Errors and explanations, which go below the rows.
    pub notes: Vec<String>,
}

impl Frame {
    pub fn of_note(note: String) -> Self {
        Self {
            rows: Vec::new(),
            notes: vec![note],
        }
    }
}

/// What the rows of a frame stand for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowKind {
    Nodes,
    Pods {
        with_namespace: bool,
        by_container: bool,
    },
}

/// These are the fields that `-o json` prints. A figure is `None` if the node didn't report it.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    pub cpu_nano_cores: Option<u64>,
    pub throttled_ratio: Option<f64>,
    /// The memory that the kernel can't take back.
    pub held_bytes: Option<u64>,
    pub reclaimable_bytes: Option<u64>,
    pub working_set_bytes: Option<u64>,
    pub usage_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
}

impl Row {
    pub fn of_node(name: &str, summary: &Summary, throttling: &Throttling) -> Self {
        Self {
            node: name.into(),
            throttled_ratio: throttling.of_node(summary),
            ..Self::of_usage(&summary.node)
        }
    }

    /// Returns one row or, with `by_container`, one for each container. A pod that hasn't started
    /// gets one row without figures.
    pub fn of_pod(
        pod: &Pod,
        stats: Option<&PodStats>,
        by_container: bool,
        throttling: &Throttling,
    ) -> Vec<Self> {
        let with_names = |row| Self {
            node: pod.node_name().into(),
            namespace: Some(pod.metadata.namespace.clone()),
            pod: Some(pod.metadata.name.clone()),
            ..row
        };
        let Some(stats) = stats else {
            return vec![with_names(Self::default())];
        };
        if !by_container {
            return vec![with_names(Self {
                throttled_ratio: throttling.of_pod(stats),
                ..Self::of_whole_pod(stats)
            })];
        }
        let of_container = |container: &ContainerStats| Self {
            container: Some(container.name.clone()),
            throttled_ratio: throttling.of_container(stats, &container.name),
            ..Self::of_usage(&container.usage)
        };
        stats
            .containers()
            .iter()
            .map(of_container)
            .map(with_names)
            .collect()
    }

    fn of_whole_pod(pod: &PodStats) -> Self {
        let own = Self::of_usage(&pod.usage);
        if own.held_bytes.is_some() {
            return own;
        }
        // kubelet's figures for a pod's own cgroup start at 0, and lag behind its containers'.
        let sum = |figure: fn(&Usage) -> Option<u64>| {
            let figures = pod.containers().iter().filter_map(|it| figure(&it.usage));
            figures.reduce(u64::saturating_add)
        };
        Self {
            cpu_nano_cores: sum(|it| it.cpu.usage_nano_cores).or(own.cpu_nano_cores),
            working_set_bytes: sum(|it| it.memory.working_set_bytes).max(own.working_set_bytes),
            usage_bytes: sum(|it| it.memory.usage_bytes).max(own.usage_bytes),
            ..own
        }
    }

    fn of_usage(Usage { cpu, memory }: &Usage) -> Self {
        let add = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        let working_set = memory.working_set_bytes;
        let reclaimable = add(
            memory.reclaimable_cache_bytes,
            memory.reclaimable_slab_bytes,
        );
        // An agent that is set to kubelet's formula reports a working set that overlaps the
        // reclaimable memory, so the working set alone can overstate what is held.
        let held = working_set
            .zip(reclaimable)
            .map(|(working_set, reclaimable)| match memory.usage_bytes {
                Some(usage) => working_set.min(usage.saturating_sub(reclaimable)),
                None => working_set,
            });
        // kubelet also reports 0 available bytes where there is no limit.
        let is_kubelet = reclaimable.is_none();
        let available = memory
            .available_bytes
            .filter(|&bytes| bytes > 0 || !is_kubelet);
        Self {
            cpu_nano_cores: cpu.usage_nano_cores,
            held_bytes: held,
            reclaimable_bytes: reclaimable,
            working_set_bytes: working_set,
            usage_bytes: memory.usage_bytes,
            limit_bytes: add(working_set, available),
            ..Self::default()
        }
    }

    /// Whether [`Self::held`] is only an upper bound, and [`Self::reclaimable`] a lower one. That
    /// is so on a node that runs kubelet.
    pub fn has_only_bounds(&self) -> bool {
        self.held_bytes.is_none() && self.working_set_bytes.is_some()
    }

    pub fn held(&self) -> Option<u64> {
        self.held_bytes.or(self.working_set_bytes)
    }

    pub fn reclaimable(&self) -> Option<u64> {
        self.reclaimable_bytes
            .or_else(|| Some(self.usage_bytes?.saturating_sub(self.working_set_bytes?)))
    }

    /// The held and the reclaimable memory together.
    pub fn total_memory(&self) -> u64 {
        let held = self.held().unwrap_or(0);
        held.saturating_add(self.reclaimable().unwrap_or(0))
    }
}

/// Sorts by the chosen figure, largest first, and then by name.
pub fn sort(rows: &mut [Row], sort_by: SortBy) {
    rows.sort_by_cached_key(|row| {
        let figure = match sort_by {
            SortBy::Name => None,
            SortBy::Cpu => row.cpu_nano_cores,
            SortBy::Throttled => row.throttled_ratio.map(|ratio| (ratio * 1e9) as u64),
            SortBy::Held => row.held(),
            SortBy::Reclaimable => row.reclaimable(),
        };
        let names = [&row.namespace, &row.pod, &row.container].map(Clone::clone);
        (Reverse(figure), names, row.node.clone())
    });
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn memory_is_split_only_where_the_node_says_how() {
        let row = |memory: Value| Row::of_usage(&from_value(json!({"memory": memory})).unwrap());
        for working_set in [10, 70] {
            let split = row(json!({
                "usageBytes": 100,
                "workingSetBytes": working_set,
                "reclaimableCacheBytes": 60,
                "reclaimableSlabBytes": 30,
            }));
            assert_eq!(split.held_bytes, Some(10));
            assert_eq!(split.reclaimable_bytes, Some(90));
            assert!(!split.has_only_bounds());
        }
        let kubelet = row(json!({"usageBytes": 100, "workingSetBytes": 70, "availableBytes": 130}));
        assert_eq!(kubelet.held_bytes, None);
        assert_eq!(kubelet.reclaimable_bytes, None);
        assert!(kubelet.has_only_bounds());
        assert_eq!(kubelet.held(), Some(70));
        assert_eq!(kubelet.reclaimable(), Some(30));
        assert_eq!(kubelet.limit_bytes, Some(200));
    }

    #[test]
    fn kubelets_zeros_are_neither_a_pods_memory_nor_a_limit() {
        let memory =
            |bytes| json!({"usageBytes": bytes, "workingSetBytes": bytes, "availableBytes": 0});
        let containers = ["a", "b"].map(|name| json!({"name": name, "memory": memory(5)}));
        let pod = json!({"podRef": {"uid": "u"}, "memory": memory(0), "containers": containers});
        let row = Row::of_whole_pod(&from_value(pod).unwrap());
        assert_eq!(row.held(), Some(10));
        assert_eq!(row.limit_bytes, None);
    }
}
