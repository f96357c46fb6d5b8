//! The figures of one node, pod or container, as `-o json` gives them. `None` is a figure that the
//! node didn't report.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::args::Order;
use crate::objects;
use crate::summary::{self, Summary, Usage};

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
    pub held_bytes: Option<u64>,
    pub reclaimable_bytes: Option<u64>,
    pub working_set_bytes: Option<u64>,
    pub usage_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
}

impl Row {
    pub fn of_node(name: &str, summary: &Summary, throttling: &Throttling) -> Self {
        let throttled_ratio = worst(
            summary
                .pods()
                .iter()
                .filter_map(|pod| throttling.of_pod(pod)),
        );
        Self {
            node: name.into(),
            throttled_ratio,
            ..Self::of(&summary.node)
        }
    }

    /// One row, or with `by_container` one for each. A pod that hasn't started has a row without
    /// figures.
    pub fn of_pod(
        pod: &objects::Pod,
        stats: Option<&summary::Pod>,
        by_container: bool,
        throttling: &Throttling,
    ) -> Vec<Self> {
        let named = |row| Self {
            node: pod.node().into(),
            namespace: Some(pod.metadata.namespace.clone()),
            pod: Some(pod.metadata.name.clone()),
            ..row
        };
        let Some(stats) = stats else {
            return vec![named(Self::default())];
        };
        if !by_container {
            return vec![named(Self {
                throttled_ratio: throttling.of_pod(stats),
                ..Self::of_whole(stats)
            })];
        }
        let row = |container: &summary::Container| Self {
            container: Some(container.name.clone()),
            throttled_ratio: throttling.of(stats, &container.name),
            ..Self::of(&container.usage)
        };
        stats.containers().iter().map(row).map(named).collect()
    }

    fn of_whole(pod: &summary::Pod) -> Self {
        let own = Self::of(&pod.usage);
        let sum = |figure: fn(&Usage) -> Option<u64>| {
            pod.containers()
                .iter()
                .filter_map(|container| figure(&container.usage))
                .reduce(u64::saturating_add)
        };
        if own.held_bytes.is_some() {
            return own;
        }
        // kubelet's figures for a pod's own cgroup lag behind those for its containers, and start
        // at 0.
        Self {
            cpu_nano_cores: sum(|usage| usage.cpu.usage_nano_cores).or(own.cpu_nano_cores),
            working_set_bytes: sum(|usage| usage.memory.working_set_bytes)
                .max(own.working_set_bytes),
            usage_bytes: sum(|usage| usage.memory.usage_bytes).max(own.usage_bytes),
            ..own
        }
    }

    fn of(Usage { cpu, memory }: &Usage) -> Self {
        let (working_set, usage) = (memory.working_set_bytes, memory.usage_bytes);
        let reclaimable = memory
            .reclaimable_cache_bytes
            .zip(memory.reclaimable_slab_bytes);
        let reclaimable = reclaimable.map(|(cache, slab)| cache.saturating_add(slab));
        // An agent that is set to kubelet's formula reports a working set that overlaps the
        // reclaimable parts.
        let rest = reclaimable
            .map(|reclaimable| usage.map_or(u64::MAX, |usage| usage.saturating_sub(reclaimable)));
        // kubelet also says 0 where there is no limit.
        let available = memory
            .available_bytes
            .filter(|&bytes| bytes > 0 || reclaimable.is_some());
        Self {
            cpu_nano_cores: cpu.usage_nano_cores,
            held_bytes: working_set
                .zip(rest)
                .map(|(working_set, rest)| working_set.min(rest)),
            reclaimable_bytes: reclaimable,
            working_set_bytes: working_set,
            usage_bytes: usage,
            limit_bytes: working_set
                .zip(available)
                .map(|(used, left)| used.saturating_add(left)),
            ..Self::default()
        }
    }

    /// Whether [`Self::held`] is only an upper bound, and [`Self::reclaimable`] a lower one.
    pub fn is_unsplit(&self) -> bool {
        self.held_bytes.is_none() && self.working_set_bytes.is_some()
    }

    pub fn held(&self) -> Option<u64> {
        self.held_bytes.or(self.working_set_bytes)
    }

    pub fn reclaimable(&self) -> Option<u64> {
        self.reclaimable_bytes
            .or_else(|| Some(self.usage_bytes?.saturating_sub(self.working_set_bytes?)))
    }
}

pub fn sort(rows: &mut [Row], order: Order) {
    rows.sort_by_cached_key(|row| {
        let figure = match order {
            Order::Name => None,
            Order::Cpu => row.cpu_nano_cores,
            Order::Throttled => row.throttled_ratio.map(|ratio| (ratio * 1e9) as u64),
            Order::Held => row.held(),
            Order::Reclaimable => row.reclaimable(),
        };
        (
            Reverse(figure),
            row.namespace.clone(),
            row.pod.clone(),
            row.container.clone(),
            row.node.clone(),
        )
    });
}

/// The share of scheduling periods in which a cgroup ran out of quota: since it was last observed,
/// or since it began.
#[derive(Default)]
pub struct Throttling(HashMap<(String, String), Observation>);

struct Observation {
    periods: u64,
    throttled: u64,
    ratio: f64,
}

impl Throttling {
    pub fn observe<'a>(&mut self, summaries: impl Iterator<Item = &'a Summary>) {
        let before = std::mem::take(&mut self.0);
        for pod in summaries.flat_map(Summary::pods) {
            for (name, Usage { cpu, .. }) in cgroups(pod) {
                // Without a limit there are no periods.
                let (Some(periods @ 1..), Some(throttled)) = (cpu.periods, cpu.throttled_periods)
                else {
                    continue;
                };
                let key = (pod.pod_ref.uid.clone(), name.to_owned());
                // A restarted container counts from zero again.
                let since = |last: &Observation| {
                    periods
                        .checked_sub(last.periods)
                        .zip(throttled.checked_sub(last.throttled))
                };
                let (all, some) = before
                    .get(&key)
                    .and_then(since)
                    .unwrap_or((periods, throttled));
                self.0.insert(
                    key,
                    Observation {
                        periods,
                        throttled,
                        ratio: (some as f64 / all.max(1) as f64).min(1.0),
                    },
                );
            }
        }
    }

    fn of(&self, pod: &summary::Pod, container: &str) -> Option<f64> {
        self.0
            .get(&(pod.pod_ref.uid.clone(), container.to_owned()))
            .map(|observation| observation.ratio)
    }

    /// A pod's own counters leave out what its containers' limits do.
    fn of_pod(&self, pod: &summary::Pod) -> Option<f64> {
        worst(cgroups(pod).filter_map(|(name, _)| self.of(pod, name)))
    }
}

fn cgroups(pod: &summary::Pod) -> impl Iterator<Item = (&str, &Usage)> {
    pod.containers()
        .iter()
        .map(|container| (container.name.as_str(), &container.usage))
        .chain([("", &pod.usage)])
}

fn worst(ratios: impl Iterator<Item = f64>) -> Option<f64> {
    ratios.max_by(f64::total_cmp)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn memory_is_split_only_where_the_node_says_how() {
        let row =
            |memory: Value| Row::of(&serde_json::from_value(json!({"memory": memory})).unwrap());
        for working_set in [10, 70] {
            let split = row(json!({
                "usageBytes": 100, "workingSetBytes": working_set, "reclaimableCacheBytes": 60, "reclaimableSlabBytes": 30,
            }));
            assert_eq!(
                (
                    split.held_bytes,
                    split.reclaimable_bytes,
                    split.is_unsplit()
                ),
                (Some(10), Some(90), false)
            );
        }
        let kubelet = row(json!({"usageBytes": 100, "workingSetBytes": 70, "availableBytes": 130}));
        assert_eq!(
            (
                kubelet.held_bytes,
                kubelet.reclaimable_bytes,
                kubelet.is_unsplit()
            ),
            (None, None, true)
        );
        assert_eq!(
            (kubelet.held(), kubelet.reclaimable(), kubelet.limit_bytes),
            (Some(70), Some(30), Some(200))
        );
    }

    #[test]
    fn kubelets_zeros_are_neither_a_pods_memory_nor_a_limit() {
        let memory =
            |bytes| json!({"usageBytes": bytes, "workingSetBytes": bytes, "availableBytes": 0});
        let containers = ["a", "b"].map(|name| json!({"name": name, "memory": memory(5)}));
        let pod = json!({"podRef": {"uid": "u"}, "memory": memory(0), "containers": containers});
        let row = Row::of_whole(&serde_json::from_value(pod).unwrap());
        assert_eq!((row.held(), row.limit_bytes), (Some(10), None));
    }

    #[test]
    fn throttling_is_the_worst_containers_since_the_last_look() {
        let mut throttling = Throttling::default();
        for (periods, throttled, expected) in [
            (0, 0, None),
            (100, 50, Some(0.5)),
            (110, 60, Some(1.0)),
            (110, 60, Some(0.0)),
            (4, 1, Some(0.25)),
        ] {
            let cpu = |throttled| json!({"periods": periods, "throttledPeriods": throttled});
            let pod = json!({"podRef": {"uid": "u"}, "cpu": cpu(0), "containers": [{"name": "a", "cpu": cpu(throttled)}]});
            let summary = serde_json::from_value(json!({"node": {}, "pods": [pod]})).unwrap();
            throttling.observe([&summary].into_iter());
            assert_eq!(
                Row::of_node("n", &summary, &throttling).throttled_ratio,
                expected
            );
        }
    }
}
