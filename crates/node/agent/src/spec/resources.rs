//! Translates a pod's requests and limits into cgroup settings, by kubelet's rules.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, ResourceRequirements};
use plimsoll_cri::v1::{HugepageLimit, LinuxContainerResources};
use plimsoll_model::{
    Qos, Resources,
    requests::{container_requests, containers, is_sidecar, pod_limits, pod_requests},
};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::cgroups::CgroupLimits;
use plimsoll_node_pod::PodExt;

const GUARANTEED_OOM_SCORE_ADJ: i64 = -997;
const BEST_EFFORT_OOM_SCORE_ADJ: i64 = 1000;

/// The CPU and memory of a container or a pod, which are what an in-place resize can change. CPU is
/// in thousandths of a core and memory in bytes. Zero means that the value isn't set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResourceAllocation {
    pub cpu_request: i64,
    pub cpu_limit: i64,
    pub memory_request: i64,
    pub memory_limit: i64,
}

impl ResourceAllocation {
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

    /// Returns the size of a pod's cgroup: its totals with its overhead, or none if it is
    /// BestEffort.
    pub fn of_pod(pod: &Pod) -> Self {
        if Qos::of(pod.spec()) == Qos::BestEffort {
            return Self::default();
        }
        Self::new(&pod_requests(pod.spec()), &pod_limits(pod.spec()))
    }

    /// Whether going from `self` to `new` changes `resource`, which is `cpu` or `memory`.
    pub fn changes(&self, new: &Self, resource: &str) -> bool {
        match resource {
            "cpu" => (self.cpu_request, self.cpu_limit) != (new.cpu_request, new.cpu_limit),
            _ => (self.memory_request, self.memory_limit) != (new.memory_request, new.memory_limit),
        }
    }

    /// Converts this to the settings that the runtime takes for a container or a sandbox.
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

    /// Converts this to the settings of a pod's own cgroup.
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

/// Converts a CPU request to `cpu.shares`, within the kernel's bounds.
pub fn shares(milli_cpu: i64) -> u64 {
    (milli_cpu.saturating_mul(1024) / 1000).clamp(2, 262_144) as u64
}

/// Converts a CPU limit to a CFS quota in microseconds. The kernel takes none under a millisecond.
fn quota(milli_cpu: i64, period: Duration) -> Option<i64> {
    (milli_cpu > 0).then(|| (milli_cpu.saturating_mul(period.as_micros() as i64) / 1000).max(1000))
}

/// What a container's cgroup settings take from the node.
pub struct ResourceHost<'a> {
    pub settings: &'a NodeSettings,
    /// The node's memory capacity, in bytes.
    pub memory: i64,
    /// The names of the huge page resources that the kernel has, such as `hugepages-2Mi`.
    pub huge_pages: Vec<String>,
    pub cgroup_v2: bool,
    /// Whether the kernel can limit a cgroup's swap.
    pub swap_accounted: bool,
}

impl ResourceHost<'_> {
    /// Returns a limit in bytes for each size of huge page that the node has, by the kernel's name
    /// for that size: `2MB` for 2Mi. A size that isn't in `limits` gets zero.
    pub fn page_limits(&self, limits: &Resources) -> impl Iterator<Item = (String, u64)> {
        self.huge_pages.iter().map(|resource| {
            let page_size = resource.trim_start_matches("hugepages-").replace('i', "B");
            (page_size, limits.get(resource) as u64)
        })
    }
}

/// Returns what the container's cgroup gets, after the defaults for missing values.
pub fn effective_allocation(pod: &Pod, container: &Container) -> ResourceAllocation {
    let mut allocation = ResourceAllocation::of(container);
    // A container without a limit of its own gets the pod's, so that it can see that in its cgroup.
    let pod_limits = Resources::limits(&pod.spec().resources);
    if allocation.cpu_limit <= 0 {
        allocation.cpu_limit = pod_limits.cpu;
    }
    if allocation.memory_limit <= 0 {
        allocation.memory_limit = pod_limits.memory;
    }
    let resources = container.resources.as_ref();
    let cpu_request = resources.and_then(|resources| resources.requests.as_ref()?.get("cpu"));
    if cpu_request.is_none() {
        allocation.cpu_request = allocation.cpu_limit;
    }
    allocation
}

/// Returns the CFS quota that a container has while it runs on shared CPUs, or zero for none.
pub fn quota_of(pod: &Pod, container: &Container, settings: &NodeSettings) -> i64 {
    effective_allocation(pod, container)
        .to_runtime(settings)
        .cpu_quota
}

/// Returns all of a container's cgroup settings, and its OOM score adjustment.
pub fn for_container(
    pod: &Pod,
    container: &Container,
    host: &ResourceHost,
) -> LinuxContainerResources {
    let allocation = effective_allocation(pod, container);
    let mut resources = allocation.to_runtime(host.settings);
    resources.hugepage_limits = host
        .page_limits(&Resources::limits(&container.resources))
        .map(|(page_size, limit)| HugepageLimit { page_size, limit })
        .collect();
    resources.oom_score_adj = oom_score_adj(pod, container, host.memory);
    // No container may swap. Under cgroup v1, the limit for swap includes the memory.
    if host.swap_accounted && host.cgroup_v2 {
        resources
            .unified
            .insert("memory.swap.max".into(), "0".into());
    } else if host.swap_accounted {
        resources.memory_swap_limit_in_bytes = allocation.memory_limit;
    }
    if host.cgroup_v2 && host.settings.single_process_oom_kill != Some(true) {
        resources
            .unified
            .insert("memory.oom.group".into(), "1".into());
    }
    resources
}

/// Returns kubelet's `oom_score_adj` for a container. The higher it is, the sooner the kernel kills
/// the container when the node runs out of memory.
fn oom_score_adj(pod: &Pod, container: &Container, node_memory: i64) -> i64 {
    let spec = pod.spec();
    let class = spec.priority_class_name.as_deref();
    if class == Some("system-node-critical") && pod.is_critical() {
        return GUARANTEED_OOM_SCORE_ADJ;
    }
    match Qos::of(spec) {
        Qos::Guaranteed => GUARANTEED_OOM_SCORE_ADJ,
        Qos::BestEffort => BEST_EFFORT_OOM_SCORE_ADJ,
        Qos::Burstable => burstable_oom_score_adj(spec, container, node_memory),
    }
}

/// The larger the share of the node's memory that a container requests, the lower its score. It
/// stays between those of the other two classes.
fn burstable_oom_score_adj(spec: &PodSpec, container: &Container, node_memory: i64) -> i64 {
    let request_of = |container: &Container| ResourceAllocation::of(container).memory_request;
    let mut request = request_of(container);
    // A sidecar must not be killed before the containers that it serves.
    if is_sidecar(container) {
        let smallest = spec.containers.iter().map(request_of).min();
        request = request.max(smallest.unwrap_or(0));
    }
    // What the pod requests beyond its containers' requests is shared equally among them.
    let of_containers = container_requests(spec).memory;
    let of_pod = Resources::requests(&spec.resources).memory;
    let remainder = of_pod.saturating_sub(of_containers).max(0);
    let share = remainder
        .checked_div(containers(spec).count() as i64)
        .unwrap_or(0);

    let bytes = request.max(0).saturating_add(share);
    let thousandths = bytes
        .saturating_mul(1000)
        .checked_div(node_memory)
        .unwrap_or(1000);
    1000_i64.saturating_sub(thousandths).clamp(3, 999)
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
            .all_containers()
            .map(|container| oom_score_adj(&pod, &container.container, 1000))
            .collect();
        assert_eq!(scores, [999, 750, 750]);
    }

    #[test]
    fn requests_that_add_up_to_more_than_any_number_still_give_a_score() {
        let huge = |name| json!({"name": name, "resources": {"requests": {"memory": "7Ei"}}});
        let pod: Pod = from_value(json!({"spec": {"containers": [huge("a"), huge("b")]}})).unwrap();
        assert_eq!(oom_score_adj(&pod, &pod.spec().containers[0], 1 << 30), 3);
    }

    #[test]
    fn an_init_container_takes_nothing_from_the_share_of_the_pods_request() {
        let asking = |bytes: &str| json!({"requests": {"memory": bytes}});
        let spec = json!({
            "resources": asking("500"),
            "initContainers": [{"name": "init", "resources": asking("100")}],
            "containers": [{"name": "main", "resources": asking("100")}],
        });
        let pod: Pod = from_value(json!({"spec": spec})).unwrap();
        assert_eq!(oom_score_adj(&pod, &pod.spec().containers[0], 1000), 700);
    }
}
