//! Tracks which CPUs and NUMA nodes each container may be running on, next to the allocations that
//! say where it should run. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_cri::v1::LinuxContainerResources;
use plimsoll_model::{CpuSet, Uid};
use plimsoll_topology::{
    AdmittedPod, AllocationError, ContainerAllocation, DevicesByResource, ExclusiveRequest,
    NodeAllocations, ObservedAllocation, RunState, is_memory,
};

use super::error::ResourceError;

#[derive(Default)]
pub struct PinningState {
    pub allocations: NodeAllocations,
    /// The containers that run or are about to, of the pods that [`Self::should_track`].
    pub containers: Vec<TrackedContainer>,
    /// The pods whose devices can no longer be exchanged for others.
    pub attached: BTreeSet<Uid>,
    /// The admitted pods that would need something exclusive under some policy.
    pods: BTreeMap<Uid, AdmittedPod>,
    /// Those of `pods` whose spec hasn't been seen yet. Their requests are guessed from what their
    /// containers have.
    guessed: BTreeSet<Uid>,
    /// Whether `allocations` may be out of date.
    is_dirty: bool,
}

/// A container that runs, or is about to.
#[derive(Clone, Debug, PartialEq)]
pub struct TrackedContainer {
    /// The UID of its pod.
    pub uid: Uid,
    pub name: String,
    /// `None` until the runtime has been asked to start it.
    pub id: Option<String>,
    pub assignment: Assignment,
    /// Whether it is known to have exactly `assignment`. If not, it may have any part of those
    /// CPUs.
    pub is_confirmed: bool,
    /// The CFS quota that it has while it shares CPUs. Zero if it has none, or none is known.
    pub shared_quota: i64,
}

/// The cpuset of a container. An empty set stands for one that was never narrowed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    pub cpus: CpuSet,
    /// NUMA nodes.
    pub mems: CpuSet,
    /// Whether the container runs without a CFS quota, as a pinned one does.
    pub has_no_quota: bool,
}

impl TrackedContainer {
    pub fn is(&self, uid: &Uid, name: &str) -> bool {
        self.uid == *uid && self.name == name
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.id.as_deref() == Some(id)
    }

    /// Whether this is the named container, and the runtime has yet to be asked to start it.
    pub fn is_starting(&self, uid: &Uid, name: &str) -> bool {
        self.id.is_none() && self.is(uid, name)
    }

    /// The update that gives it `assignment`. The runtime leaves alone what is zero or empty.
    pub fn update_to(&self, assignment: &Assignment) -> LinuxContainerResources {
        let cpu_quota = if assignment.has_no_quota {
            -1
        } else if self.assignment.has_no_quota {
            self.shared_quota
        } else {
            0
        };
        LinuxContainerResources {
            cpuset_cpus: assignment.cpus.to_string(),
            cpuset_mems: assignment.mems.to_string(),
            cpu_quota,
            ..Default::default()
        }
    }
}

/// Pods and their allocations.
impl PinningState {
    pub fn new(allocations: NodeAllocations) -> Self {
        Self {
            allocations,
            ..Self::default()
        }
    }

    /// Takes in a pod that was found in the runtime, and whose spec isn't known yet.
    pub fn recover(&mut self, pod: AdmittedPod) {
        for resource in pod
            .observed
            .values()
            .flat_map(|container| container.devices.keys())
        {
            self.allocations
                .devices
                .entry(resource.clone())
                .or_default();
        }
        self.guessed.insert(pod.uid.clone());
        self.pods.insert(pod.uid.clone(), pod);
        self.is_dirty = true;
    }

    /// Takes in the spec of a pod that an earlier agent admitted.
    pub fn adopt(&mut self, uid: &Uid, name: String, requests: Vec<ExclusiveRequest>) {
        let observed = self
            .pods
            .remove(uid)
            .map(|pod| pod.observed)
            .unwrap_or_default();
        self.is_dirty |= self.guessed.remove(uid) || !requests.is_empty();
        self.insert(AdmittedPod {
            uid: uid.clone(),
            name,
            requests,
            observed,
        });
    }

    pub fn admit(
        &mut self,
        uid: &Uid,
        name: String,
        requests: Vec<ExclusiveRequest>,
    ) -> Result<(), AllocationError> {
        self.reallocate();
        self.allocations.admit(uid, &name, &requests)?;
        self.insert(AdmittedPod {
            uid: uid.clone(),
            name,
            requests,
            observed: BTreeMap::new(),
        });
        Ok(())
    }

    fn insert(&mut self, pod: AdmittedPod) {
        if !pod.requests.is_empty() {
            self.pods.insert(pod.uid.clone(), pod);
        }
    }

    pub fn release(&mut self, uid: &Uid) {
        self.containers.retain(|container| container.uid != *uid);
        self.guessed.remove(uid);
        self.attached.remove(uid);
        self.is_dirty |= self.pods.remove(uid).is_some();
    }

    /// Takes in the devices that plugins offer.
    pub fn set_devices(&mut self, devices: DevicesByResource) {
        self.allocations.devices.extend(devices);
        self.is_dirty = true;
    }

    /// Computes the allocations anew if they may be out of date. Whatever still fits stays where it
    /// is.
    pub fn reallocate(&mut self) {
        if !std::mem::take(&mut self.is_dirty) {
            return;
        }
        for (uid, pod) in &mut self.pods {
            // What was allocated on a guess gives no right to keep it. Another pod may turn out to
            // have had it.
            if let Some(allocated) = self.allocations.pods.get(uid)
                && !self.guessed.contains(uid)
            {
                for allocation in &allocated.containers {
                    let observed = pod
                        .observed
                        .entry(allocation.container.clone())
                        .or_default();
                    keep_allocation(observed, allocation);
                }
            }
            for container in self
                .containers
                .iter()
                .filter(|container| container.uid == *uid)
            {
                pod.observed.entry(container.name.clone()).or_default();
            }
            for (name, observed) in &mut pod.observed {
                let is_running = self
                    .containers
                    .iter()
                    .any(|container| container.is(uid, name));
                observed.run_state = if is_running {
                    RunState::Running
                } else {
                    RunState::Stopped
                };
                observed.attached = self.attached.contains(uid);
            }
        }
        self.allocations
            .reconcile(&Vec::from_iter(self.pods.values().cloned()));
    }

    pub fn has_exclusive_cpus(&self, uid: &Uid) -> bool {
        let mut requests = self.pods.get(uid).into_iter().flat_map(|pod| &pod.requests);
        self.allocations.policy.static_cpus && requests.any(|request| request.amount("cpu") > 0)
    }

    /// Fails if the container lacks any part of what it needs, so that it can't start yet.
    pub fn check_allocated(&self, uid: &Uid, container: &str) -> Result<(), ResourceError> {
        let mut requests = self.pods.get(uid).into_iter().flat_map(|pod| &pod.requests);
        let Some(request) = requests.find(|request| request.container == container) else {
            return Ok(());
        };
        let allocation = self.allocations.container(uid, container);
        for (resource, amount) in self.allocations.managed_amounts(request) {
            if self
                .allocations
                .devices
                .get(&resource)
                .is_some_and(Option::is_none)
            {
                return Err(AllocationError::PluginNotRegistered(resource).into());
            }
            if allocation.is_some_and(|allocation| allocation.has(&resource)) {
                continue;
            }
            return Err(if resource == "cpu" {
                ResourceError::NoFreeCpus(amount)
            } else if is_memory(&resource) {
                ResourceError::NoFreeMemory {
                    resource,
                    bytes: amount,
                }
            } else {
                ResourceError::NoHealthyDevices {
                    resource,
                    count: amount,
                }
            });
        }
        Ok(())
    }
}

/// Records what a container was allocated as what it has, so that it keeps that if it can.
fn keep_allocation(observed: &mut ObservedAllocation, allocation: &ContainerAllocation) {
    if !allocation.cpus.is_empty() {
        observed.cpus.clone_from(&allocation.cpus);
    }
    if !allocation.mems.is_empty() {
        observed.mems.clone_from(&allocation.mems);
    }
    observed.devices.extend(allocation.devices.clone());
}

/// Containers and their cpusets.
impl PinningState {
    /// Whether it matters when this pod's containers run. Under the static CPU policy it does for
    /// all pods, since those on the shared CPUs must make way.
    pub fn should_track(&self, uid: &Uid) -> bool {
        let is_managed = |pod: &AdmittedPod| self.allocations.manages_any(&pod.requests);
        self.allocations.policy.static_cpus || self.pods.get(uid).is_some_and(is_managed)
    }

    /// Tracks a container that was started elsewhere, so that its cpuset can't be trusted.
    pub fn track_found(&mut self, mut container: TrackedContainer) {
        if self.allocations.policy.static_cpus {
            container.assignment.cpus = self.allocations.machine.cpus();
            container.is_confirmed = false;
        }
        self.containers.push(container);
    }

    /// Forgets containers that no longer run. Their next runs can then be given what they went
    /// without.
    pub fn untrack(&mut self, has_ended: impl Fn(&TrackedContainer) -> bool) {
        let mut ended = self
            .containers
            .iter()
            .filter(|container| has_ended(container));
        self.is_dirty |= ended.any(|container| self.pods.contains_key(&container.uid));
        self.containers.retain(|container| !has_ended(container));
    }

    pub fn container_mut(&mut self, id: &str) -> Option<&mut TrackedContainer> {
        self.containers
            .iter_mut()
            .find(|container| container.has_id(id))
    }

    pub fn is_starting(&self, uid: &Uid, name: &str) -> bool {
        self.containers
            .iter()
            .any(|container| container.is_starting(uid, name))
    }

    /// The cpuset that a container should have.
    pub fn desired_assignment(&self, container: &TrackedContainer) -> Assignment {
        let allocations = &self.allocations;
        let current = &container.assignment;
        let allocation = allocations.container(&container.uid, &container.name);
        let allocation = allocation.cloned().unwrap_or_default();
        let is_pinned = !allocation.cpus.is_empty();
        // A set that was narrowed once must be widened by name, since an empty one changes nothing.
        let cpus = if is_pinned {
            allocation.cpus
        } else if allocations.policy.static_cpus || !current.cpus.is_empty() {
            allocations.shared_cpus()
        } else {
            CpuSet::default()
        };
        let mems = if !allocation.mems.is_empty() {
            allocation.mems
        } else if current.mems.is_empty() || self.guessed.contains(&container.uid) {
            current.mems.clone()
        } else {
            allocations.machine.numa_ids()
        };
        Assignment {
            cpus,
            mems,
            has_no_quota: is_pinned || (current.has_no_quota && container.shared_quota == 0),
        }
    }

    /// Returns the containers that need an update, each with its desired cpuset. Until an update is
    /// confirmed, the container counts as running on both its old and its new CPUs.
    pub fn begin_updates(&mut self) -> Vec<(TrackedContainer, Assignment)> {
        let desired: Vec<_> = self
            .containers
            .iter()
            .map(|container| self.desired_assignment(container))
            .collect();
        let mut updates = Vec::new();
        for (container, desired) in self.containers.iter_mut().zip(desired) {
            if container.id.is_some()
                && (!container.is_confirmed || container.assignment != desired)
            {
                container.assignment.cpus = &container.assignment.cpus | &desired.cpus;
                container.is_confirmed = false;
                updates.push((container.clone(), desired));
            }
        }
        updates
    }

    /// The first other container that may still run on this one's exclusive CPUs.
    pub fn conflicting_container(&self, uid: &Uid, name: &str) -> Option<&TrackedContainer> {
        let cpus = &self.allocations.container(uid, name)?.cpus;
        self.containers
            .iter()
            .find(|other| other.assignment.cpus.intersects(cpus) && !other.is(uid, name))
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_topology::{AllocationPolicy, MachineTopology, NumaNode};

    use super::*;

    fn set(list: &str) -> CpuSet {
        list.parse().unwrap()
    }

    /// A node with four CPUs, of which the first is reserved.
    fn node(static_cpus: bool) -> PinningState {
        let numa_node = NumaNode {
            cpus: set("0-3"),
            ..NumaNode::default()
        };
        PinningState::new(NodeAllocations {
            policy: AllocationPolicy {
                static_cpus,
                reserved_cpus: set("0"),
                ..AllocationPolicy::default()
            },
            machine: MachineTopology {
                numa_nodes: [(0, numa_node)].into(),
                cores: ["0", "1", "2", "3"].map(set).into(),
                ..MachineTopology::default()
            },
            ..NodeAllocations::default()
        })
    }

    fn on(cpus: &str, has_no_quota: bool) -> Assignment {
        Assignment {
            cpus: set(cpus),
            has_no_quota,
            ..Assignment::default()
        }
    }

    fn running(pod: &str, assignment: Assignment) -> TrackedContainer {
        TrackedContainer {
            uid: Uid::new(pod),
            name: "main".into(),
            id: Some(pod.into()),
            assignment,
            is_confirmed: true,
            shared_quota: 100_000,
        }
    }

    fn one_cpu() -> Vec<ExclusiveRequest> {
        vec![ExclusiveRequest {
            container: "main".into(),
            is_init: false,
            amounts: [("cpu".into(), 1)].into(),
        }]
    }

    fn admit(state: &mut PinningState, pod: &str) -> Result<(), AllocationError> {
        state.admit(&Uid::new(pod), pod.into(), one_cpu())
    }

    #[test]
    fn a_container_on_its_way_to_more_cpus_is_in_the_way_of_a_pinned_one() {
        let mut state = node(true);
        state.containers.push(running("shared", on("0", false)));
        assert_eq!(state.begin_updates()[0].1.cpus, set("0-3"));
        admit(&mut state, "pinned").unwrap();
        let other = state.conflicting_container(&Uid::new("pinned"), "main");
        assert_eq!(other.unwrap().uid.as_str(), "shared");
    }

    #[test]
    fn a_pod_keeps_its_cpu_before_and_after_its_spec_is_seen() {
        let mut state = node(true);
        let uid = Uid::new("old");
        let observed = ObservedAllocation {
            cpus: set("3"),
            ..ObservedAllocation::default()
        };
        state.recover(AdmittedPod {
            uid: uid.clone(),
            name: "old".into(),
            requests: one_cpu(),
            observed: [("main".into(), observed)].into(),
        });
        state.track_found(running("old", on("3", true)));
        admit(&mut state, "a").unwrap();
        admit(&mut state, "b").unwrap();
        assert!(admit(&mut state, "c").is_err());
        state.adopt(&uid, "old".into(), one_cpu());
        state.reallocate();
        assert_eq!(state.begin_updates()[0].1, on("3", true));
    }

    #[test]
    fn without_the_policy_a_container_gets_all_cpus_and_its_quota_back() {
        let mut state = node(false);
        state.containers.push(running("pinned", on("3", true)));
        state.containers.push(running("plain", on("", false)));
        let desired = Vec::from_iter(state.begin_updates().into_iter().map(|(_, to)| to));
        assert_eq!(desired, [on("0-3", false)]);
    }
}
