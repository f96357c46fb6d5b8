//! Reads who has which CPUs, NUMA nodes and devices from the sandboxes and containers that an
//! earlier agent left, whether that was Plimsoll or kubelet.

use std::collections::BTreeMap;

use plimsoll_cri::{
    Code, Error, RuntimeClient,
    v1::{Container, ContainerState, LinuxContainerResources, PodSandbox, PodSandboxState},
};
use plimsoll_model::{CpuSet, Uid};
use plimsoll_topology::{
    AdmittedPod, ExclusiveRequest, MachineTopology, ObservedAllocation, ResourceAmounts,
};

use super::{
    kubelet_checkpoint::{DeviceCheckpoint, DeviceIds},
    manager::ResourceManager,
    policy,
    state::{Assignment, TrackedContainer},
};
use crate::runtime::{labels, relist::PodFinder};

/// The `oom_score_adj` of the containers of Guaranteed pods.
const GUARANTEED_OOM_SCORE_ADJ: i64 = -997;
const SHARES_PER_CPU: i64 = 1024;

impl ResourceManager {
    /// Fills the manager's state from the runtime. It changes nothing on the node.
    pub async fn recover(&self, finder: &PodFinder) -> Result<(), Error> {
        let mut found = Recovered::default();
        found.add_sandboxes(finder.sandboxes().await?);

        // On a node that never pinned, some other tool set any cpusets, and they are left to it.
        let reads_cpusets = policy::has_pinned_since_boot(&self.settings.pinning, &self.paths);
        if reads_cpusets || !found.pods.is_empty() {
            for ((uid, name), run) in latest_runs(finder.runtime.list_containers().await?) {
                let mut assignment = Assignment::default();
                if reads_cpusets {
                    let resources = resources_of(&finder.runtime, &run.id).await?;
                    let machine = &self.allocations.borrow().machine;
                    assignment = found.add_cpuset(&uid, &name, &run, &resources, machine);
                }
                if is_running(&run)
                    && (found.pods.contains_key(&uid) || self.settings.pinning.static_cpus)
                {
                    found.containers.push(TrackedContainer {
                        uid,
                        name,
                        id: Some(run.id),
                        assignment,
                        is_confirmed: true,
                        shared_quota: 0,
                    });
                }
            }
        }

        self.update(|state| {
            state.attached.extend(found.attached);
            for pod in found.pods.into_values() {
                state.recover(pod);
            }
            // An update that was cut short may have reached the kernel and not the runtime's
            // record.
            for container in found.containers {
                state.track_found(container);
            }
        });
        Ok(())
    }
}

#[derive(Default)]
struct Recovered {
    pods: BTreeMap<Uid, AdmittedPod>,
    /// The pods whose running sandbox has devices.
    attached: Vec<Uid>,
    containers: Vec<TrackedContainer>,
}

impl Recovered {
    /// Records that a container needs `amounts`, and returns the place for what it has. Until its
    /// spec is seen, a container is taken to need what it has.
    fn add_request(
        &mut self,
        uid: &Uid,
        pod_labels: &BTreeMap<String, String>,
        container: &str,
        amounts: ResourceAmounts,
    ) -> &mut ObservedAllocation {
        let label = |key| pod_labels.get(key).map_or("", String::as_str);
        let pod = self.pods.entry(uid.clone()).or_insert_with(|| AdmittedPod {
            uid: uid.clone(),
            name: format!(
                "{}/{}",
                label(labels::POD_NAMESPACE),
                label(labels::POD_NAME)
            ),
            requests: Vec::new(),
            observed: BTreeMap::new(),
        });
        match pod
            .requests
            .iter_mut()
            .find(|request| request.container == container)
        {
            Some(request) => request.amounts.extend(amounts),
            None => pod.requests.push(ExclusiveRequest {
                container: container.into(),
                amounts,
                ..ExclusiveRequest::default()
            }),
        }
        pod.observed.entry(container.into()).or_default()
    }

    /// Reads each pod's devices from its newest sandbox, or from the checkpoint if kubelet made
    /// that.
    fn add_sandboxes(&mut self, mut sandboxes: Vec<PodSandbox>) {
        let checkpoint = DeviceCheckpoint::read();
        sandboxes.sort_by_key(|sandbox| sandbox.created_at);
        let newest: BTreeMap<_, _> = sandboxes
            .into_iter()
            .filter_map(|sandbox| Some((labels::pod_uid(&sandbox.labels)?, sandbox)))
            .collect();
        for (uid, sandbox) in newest {
            let by_container: BTreeMap<String, DeviceIds> =
                if sandbox.annotations.contains_key(labels::FORMAT) {
                    let text = sandbox
                        .annotations
                        .get(labels::DEVICES)
                        .map_or("", String::as_str);
                    serde_json::from_slice(text.as_bytes()).unwrap_or_default()
                } else {
                    checkpoint.devices_of(&uid)
                };
            if !by_container.is_empty() && sandbox.state() == PodSandboxState::SandboxReady {
                self.attached.push(uid.clone());
            }
            for (container, devices) in by_container {
                let counts = devices
                    .iter()
                    .map(|(resource, ids)| (resource.clone(), ids.len() as i64));
                let observed =
                    self.add_request(&uid, &sandbox.labels, &container, counts.collect());
                observed.devices = devices;
            }
        }
    }

    /// Records a container's cpuset, if it has one, and returns that.
    fn add_cpuset(
        &mut self,
        uid: &Uid,
        name: &str,
        run: &Container,
        resources: &LinuxContainerResources,
        machine: &MachineTopology,
    ) -> Assignment {
        let cpus: CpuSet = resources.cpuset_cpus.parse().unwrap_or_default();
        let mems: CpuSet = resources.cpuset_mems.parse().unwrap_or_default();
        if !cpus.is_empty() || !mems.is_empty() {
            let count = cpus.len() as i64;
            let is_pinned = count > 0
                && resources.cpu_shares == count.saturating_mul(SHARES_PER_CPU)
                && (resources.cpu_quota < 0 || resources.oom_score_adj == GUARANTEED_OOM_SCORE_ADJ);
            let mut amounts = ResourceAmounts::new();
            if is_pinned && is_running(run) {
                amounts.insert("cpu".into(), count);
            }
            // A container that is no longer bound to NUMA nodes has all of them, and must not claim
            // them as one group.
            let is_unbound =
                mems == machine.numa_ids() && !(is_pinned && machine.numa_ids_of(&cpus) == mems);
            let observed = self.add_request(uid, &run.labels, name, amounts);
            observed.cpus = cpus.clone();
            observed.mems = if is_unbound {
                CpuSet::default()
            } else {
                mems.clone()
            };
        }
        Assignment {
            cpus,
            mems,
            has_no_quota: resources.cpu_quota <= 0,
        }
    }
}

fn is_running(run: &Container) -> bool {
    matches!(
        run.state(),
        ContainerState::ContainerRunning | ContainerState::ContainerUnknown
    )
}

/// The run of each container that is running, or else its newest, by pod and container name.
fn latest_runs(mut runs: Vec<Container>) -> BTreeMap<(Uid, String), Container> {
    runs.sort_by_key(|run| (is_running(run), run.created_at));
    let key = |run: &Container| {
        Some((
            labels::pod_uid(&run.labels)?,
            run.metadata.as_ref()?.name.clone(),
        ))
    };
    runs.into_iter()
        .filter_map(|run| Some((key(&run)?, run)))
        .collect()
}

/// A container that the runtime can't describe counts as one that was never pinned.
async fn resources_of(runtime: &RuntimeClient, id: &str) -> Result<LinuxContainerResources, Error> {
    match runtime.container_status(id).await {
        Err(error) if error.code() == Code::Unavailable => Err(error),
        result => Ok(result
            .ok()
            .and_then(|status| status?.resources?.linux)
            .unwrap_or_default()),
    }
}
