//! Requests and limits, as cgroup settings.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod, ResourceRequirements};
use plimsoll_cri::v1::{HugepageLimit, LinuxContainerResources};
use plimsoll_model::{
    Qos, Resources,
    requests::{is_sidecar, pod_limits, pod_requests},
};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::cgroups::CgroupLimits;

use crate::manifest::{CRITICAL_PRIORITY, Manifest};

/// What can be resized. Zero is unset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub cpu_request: i64,
    pub cpu_limit: i64,
    pub memory_request: i64,
    pub memory_limit: i64,
}

impl Size {
    pub fn new(requests: &Resources, limits: &Resources) -> Self {
        Self {
            cpu_request: requests.cpu,
            cpu_limit: limits.cpu,
            memory_request: requests.memory,
            memory_limit: limits.memory,
        }
    }

    pub fn of(container: &Container) -> Self {
        Self::of_requirements(&container.resources)
    }

    pub fn of_requirements(resources: &Option<ResourceRequirements>) -> Self {
        Self::new(
            &Resources::requests(resources),
            &Resources::limits(resources),
        )
    }

    pub fn of_pod(pod: &Pod) -> Self {
        Self::new(&pod_requests(pod.spec()), &pod_limits(pod.spec()))
    }

    /// Whether going from `self` to `new` changes `resource`.
    pub fn changes(&self, new: &Self, resource: &str) -> bool {
        match resource {
            "cpu" => (self.cpu_request, self.cpu_limit) != (new.cpu_request, new.cpu_limit),
            _ => (self.memory_request, self.memory_limit) != (new.memory_request, new.memory_limit),
        }
    }

    /// In the runtime's terms.
    pub fn to_runtime(self, settings: &NodeSettings) -> LinuxContainerResources {
        let period = settings.cpu_cfs_quota_period;
        LinuxContainerResources {
            cpu_shares: shares(self.cpu_request) as i64,
            cpu_quota: quota(self.cpu_limit, period)
                .filter(|_| settings.cpu_cfs_quota)
                .unwrap_or_default(),
            cpu_period: if settings.cpu_cfs_quota {
                period.as_micros() as i64
            } else {
                0
            },
            memory_limit_in_bytes: self.memory_limit,
            ..Default::default()
        }
    }

    /// For the cgroup of a whole pod.
    pub fn to_cgroup(self, settings: &NodeSettings) -> CgroupLimits {
        let period = settings.cpu_cfs_quota_period;
        CgroupLimits {
            cpu_shares: shares(self.cpu_request),
            cpu_quota_us: quota(self.cpu_limit, period).filter(|_| settings.cpu_cfs_quota),
            cpu_period_us: period.as_micros() as u64,
            memory_bytes: Some(self.memory_limit).filter(|limit| *limit > 0),
            pids: settings.pod_pids_limit,
        }
    }
}

pub fn shares(milli_cpu: i64) -> u64 {
    (milli_cpu.saturating_mul(1024) / 1000).clamp(2, 262_144) as u64
}

/// The kernel takes no quota under a millisecond.
fn quota(milli_cpu: i64, period: Duration) -> Option<i64> {
    (milli_cpu > 0).then(|| (milli_cpu.saturating_mul(period.as_micros() as i64) / 1000).max(1000))
}

/// What a container's settings depend on besides the pod.
pub struct Host<'a> {
    pub settings: &'a NodeSettings,
    pub memory: i64,
    /// The resources of those sizes that the node has pages of.
    pub huge_pages: Vec<String>,
    pub cgroup_v2: bool,
    /// Whether the kernel can limit a cgroup's swap.
    pub swap_accounted: bool,
}

impl Host<'_> {
    /// For each size that the node has, as the kernel names it: `2MB` for 2Mi. What asks for no
    /// pages may have none.
    pub fn page_limits(&self, limits: &Resources) -> impl Iterator<Item = (String, u64)> {
        self.huge_pages.iter().map(|name| {
            (
                name.trim_start_matches("hugepages-").replace('i', "B"),
                limits.get(name) as u64,
            )
        })
    }
}

fn effective_size(pod: &Pod, container: &Container) -> Size {
    let (mut size, whole) = (
        Size::of(container),
        Resources::limits(&pod.spec().resources),
    );
    // A container without limits of its own has the pod's, so that it sees them in its cgroup.
    for (limit, fallback) in [
        (&mut size.cpu_limit, whole.cpu),
        (&mut size.memory_limit, whole.memory),
    ] {
        *limit = if *limit > 0 { *limit } else { fallback };
    }
    if container
        .resources
        .as_ref()
        .and_then(|own| own.requests.as_ref()?.get("cpu"))
        .is_none()
    {
        size.cpu_request = size.cpu_limit;
    }
    size
}

/// A container's CFS quota while it shares CPUs, or zero.
pub fn quota_of(pod: &Pod, container: &Container, settings: &NodeSettings) -> i64 {
    effective_size(pod, container)
        .to_runtime(settings)
        .cpu_quota
}

pub fn for_container(pod: &Pod, container: &Container, host: &Host) -> LinuxContainerResources {
    let (size, limits) = (
        effective_size(pod, container),
        Resources::limits(&container.resources),
    );
    let mut resources = size.to_runtime(host.settings);
    resources.hugepage_limits = host
        .page_limits(&limits)
        .map(|(page_size, limit)| HugepageLimit { page_size, limit })
        .collect();
    resources.oom_score_adj = oom_score(pod, container, host.memory);
    // No container may swap.
    if host.swap_accounted && host.cgroup_v2 {
        resources
            .unified
            .insert("memory.swap.max".into(), "0".into());
    } else if host.swap_accounted {
        resources.memory_swap_limit_in_bytes = size.memory_limit;
    }
    if host.cgroup_v2 && host.settings.single_process_oom_kill != Some(true) {
        resources
            .unified
            .insert("memory.oom.group".into(), "1".into());
    }
    resources
}

/// The smaller a container's share of the node's memory, the sooner the kernel kills it.
fn oom_score(pod: &Pod, container: &Container, node_memory: i64) -> i64 {
    let spec = pod.spec();
    let node_critical = spec.priority_class_name.as_deref() == Some("system-node-critical")
        && (pod.is_static() || pod.priority() >= CRITICAL_PRIORITY);
    match Qos::of(spec) {
        _ if node_critical => -997,
        Qos::Guaranteed => -997,
        Qos::BestEffort => 1000,
        Qos::Burstable => {
            let request = |container: &Container| Size::of(container).memory_request;
            let all: Vec<_> = plimsoll_model::requests::containers(spec)
                .map(request)
                .collect();
            let claimed = all.iter().copied().fold(0, i64::saturating_add);
            let unclaimed = Resources::requests(&spec.resources)
                .memory
                .saturating_sub(claimed)
                .max(0);
            // A sidecar must not die before the containers that it serves.
            let floor = spec
                .containers
                .iter()
                .map(request)
                .min()
                .filter(|_| is_sidecar(container));
            let own = request(container).max(floor.unwrap_or(0));
            let bytes = own.saturating_add(unclaimed.checked_div(all.len() as i64).unwrap_or(0));
            let thousandths = bytes
                .saturating_mul(1000)
                .checked_div(node_memory)
                .unwrap_or(1000);
            1000_i64.saturating_sub(thousandths).clamp(3, 999)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn cpu_stays_within_the_kernels_bounds() {
        assert_eq!([0, 250, i64::MAX].map(shares), [2, 256, 262_144]);
        assert_eq!(
            [0, 1, 1500].map(|cpu| quota(cpu, Duration::from_millis(100))),
            [None, Some(1000), Some(150_000)]
        );
    }

    #[test]
    fn a_sidecar_is_killed_no_sooner_than_its_main_container() {
        let main = json!({"name": "main", "resources": {"requests": {"memory": "250"}}});
        let init = json!([{"name": "init"}, {"name": "side", "restartPolicy": "Always"}]);
        let pod: Pod =
            from_value(json!({"spec": {"initContainers": init, "containers": [main]}})).unwrap();
        let scores: Vec<_> = pod
            .members()
            .map(|member| oom_score(&pod, &member.container, 1000))
            .collect();
        assert_eq!(scores, [999, 750, 750]);
    }

    #[test]
    fn requests_that_add_up_to_more_than_any_number_still_give_a_score() {
        let huge = |name| json!({"name": name, "resources": {"requests": {"memory": "7Ei"}}});
        let pod: Pod = from_value(json!({"spec": {"containers": [huge("a"), huge("b")]}})).unwrap();
        assert_eq!(oom_score(&pod, &pod.spec().containers[0], 1 << 30), 3);
    }
}
