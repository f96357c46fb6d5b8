//! Works out how much containers are throttled, from the CFS counters in successive summaries.

use std::collections::HashMap;

use plimsoll_metrics_api::summary::{PodStats, Summary, Usage};

/// For each cgroup, the share of CFS periods in which it ran out of quota. That is measured since
/// the previous observation or, the first time, since the cgroup was made.
#[derive(Default)]
pub struct Throttling(HashMap<Cgroup, Observation>);

#[derive(PartialEq, Eq, Hash)]
struct Cgroup {
    pod_uid: String,
    /// It is empty for the pod's own cgroup.
    container: String,
}

impl Cgroup {
    fn new(pod: &PodStats, container: &str) -> Self {
        Self {
            pod_uid: pod.pod_ref.uid.clone(),
            container: container.into(),
        }
    }
}

struct Observation {
    periods: u64,
    throttled_periods: u64,
    ratio: f64,
}

impl Observation {
    fn new(periods: u64, throttled_periods: u64, previous: Option<&Self>) -> Self {
        // A restarted container counts from zero again.
        let previous = previous
            .filter(|it| it.periods <= periods && it.throttled_periods <= throttled_periods);
        let new_periods = periods - previous.map_or(0, |it| it.periods);
        let new_throttled = throttled_periods - previous.map_or(0, |it| it.throttled_periods);
        Self {
            periods,
            throttled_periods,
            ratio: (new_throttled as f64 / new_periods.max(1) as f64).min(1.0),
        }
    }
}

impl Throttling {
    pub fn observe<'a>(&mut self, summaries: impl Iterator<Item = &'a Summary>) {
        let previous = std::mem::take(&mut self.0);
        for pod in summaries.flat_map(Summary::pods) {
            for (container, Usage { cpu, .. }) in cgroups(pod) {
                // A cgroup without a CPU limit has no periods.
                if let Some(periods @ 1..) = cpu.periods
                    && let Some(throttled) = cpu.throttled_periods
                {
                    let cgroup = Cgroup::new(pod, container);
                    let observation = Observation::new(periods, throttled, previous.get(&cgroup));
                    self.0.insert(cgroup, observation);
                }
            }
        }
    }

    pub fn of_container(&self, pod: &PodStats, container: &str) -> Option<f64> {
        Some(self.0.get(&Cgroup::new(pod, container))?.ratio)
    }

    /// The worst of the pod's cgroups. The pod's own counters don't show what its containers'
    /// limits do.
    pub fn of_pod(&self, pod: &PodStats) -> Option<f64> {
        let ratios = cgroups(pod).filter_map(|(container, _)| self.of_container(pod, container));
        ratios.max_by(f64::total_cmp)
    }

    /// The worst of the node's pods.
    pub fn of_node(&self, summary: &Summary) -> Option<f64> {
        let ratios = summary.pods().iter().filter_map(|pod| self.of_pod(pod));
        ratios.max_by(f64::total_cmp)
    }
}

/// Each container's name and usage, and then the pod's own usage under an empty name.
fn cgroups(pod: &PodStats) -> impl Iterator<Item = (&str, &Usage)> {
    let containers = pod.containers().iter();
    containers
        .map(|it| (it.name.as_str(), &it.usage))
        .chain([("", &pod.usage)])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::row::Row;
    use super::*;

    #[test]
    fn throttling_is_the_worst_containers_since_the_last_observation() {
        let mut throttling = Throttling::default();
        for (periods, throttled, expected) in [
            (0, 0, None),
            (100, 50, Some(0.5)),
            (110, 60, Some(1.0)),
            (110, 60, Some(0.0)),
            (4, 1, Some(0.25)),
        ] {
            let cpu = |throttled| json!({"periods": periods, "throttledPeriods": throttled});
            let container = json!({"name": "a", "cpu": cpu(throttled)});
            let pod = json!({"podRef": {"uid": "u"}, "cpu": cpu(0), "containers": [container]});
            let summary = serde_json::from_value(json!({"node": {}, "pods": [pod]})).unwrap();
            throttling.observe([&summary].into_iter());
            let row = Row::of_node("n", &summary, &throttling);
            assert_eq!(row.throttled_ratio, expected);
        }
    }
}
