//! Plays random histories of a node, with admissions, exits, crashes, and changes of policy and
//! hardware in any order. The invariants are checked after every step.

use std::collections::BTreeMap;

use plimsoll_model::{CpuSet, Uid};
use plimsoll_topology::{
    AdmittedPod, AllocationError, AllocationPolicy, ContainerAllocation, DeviceInfo,
    ExclusiveRequest, MachineTopology, NodeAllocations, ObservedAllocation, RunState,
    TopologyPolicy,
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::fixtures::{GIB, NIC, request, set};
use crate::strategies::{ContainerSize, Found, Step, machines, policies, steps};

fn config() -> ProptestConfig {
    let is_long = std::env::var("PLIMSOLL_TEST_LONG").is_ok_and(|long| long == "1");
    ProptestConfig {
        cases: if is_long { 5000 } else { 250 },
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_cpu_is_given_twice_or_leaked(
        machine in machines(),
        policy in policies(),
        steps in vec(steps(), 1..30),
    ) {
        let mut node = SimulatedNode::new(machine, policy);
        for (number, step) in steps.into_iter().enumerate() {
            node.step(number, step);
            node.check_containers();
            node.check_shared_pool();
        }
    }
}

struct SimulatedNode {
    /// The machine with all its CPUs online.
    full_machine: MachineTopology,
    configured_policy: AllocationPolicy,
    reserved_count: usize,
    allocations: NodeAllocations,
    pods: BTreeMap<Uid, Vec<ExclusiveRequest>>,
}

impl SimulatedNode {
    /// The node has eight NICs, of which one is unhealthy.
    fn new(machine: MachineTopology, policy: AllocationPolicy) -> Self {
        let nic = |id: u32| {
            let device = DeviceInfo {
                healthy: id != 3,
                numa_nodes: CpuSet::from_iter([id % machine.numa_nodes.len() as u32]),
            };
            (id.to_string(), device)
        };
        let allocations = NodeAllocations {
            policy: policy.fit_to_machine(&machine, 1).0,
            machine: machine.clone(),
            devices: [(NIC.into(), Some((0..8).map(nic).collect()))].into(),
            pods: BTreeMap::new(),
        };
        Self {
            full_machine: machine,
            configured_policy: policy,
            reserved_count: 1,
            allocations,
            pods: BTreeMap::new(),
        }
    }

    fn step(&mut self, number: usize, step: Step) {
        match step {
            Step::Admit(sizes) => return self.admit(Uid::new(number.to_string()), &sizes),
            Step::Crash(found) => return self.reconcile(&found),
            Step::Exit(index) => {
                let uid = self.pods.keys().nth(index % self.pods.len().max(1));
                if let Some(uid) = uid.cloned() {
                    self.pods.remove(&uid);
                    self.allocations.pods.remove(&uid);
                }
            }
            Step::Configure {
                policy,
                reserved_count,
            } => {
                self.configured_policy = policy;
                self.reserved_count = reserved_count;
            }
            Step::Unplug(cpus) => {
                self.allocations.machine =
                    without_cpus(&self.full_machine, &CpuSet::from_iter(cpus));
            }
        }
        self.reconcile(&[Found::InPlace]);
    }

    fn admit(&mut self, uid: Uid, sizes: &[ContainerSize]) {
        let requests = requests_for(sizes);
        let before = self.allocations.clone();
        let outcome = self.allocations.admit(&uid, "pod", &requests);
        let after = &self.allocations;
        if let Err(error) = outcome {
            assert_eq!(*after, before, "a refusal changed the allocations");
            check_refusal(&error, &before, &requests);
            return;
        }
        for (other, allocation) in &before.pods {
            assert_eq!(after.pods[other], *allocation, "an admission moved a pod");
        }
        for request in &requests {
            let managed = after.managed_amounts(request);
            if managed.is_empty() {
                continue;
            }
            let allocation = after.container(&uid, &request.container).unwrap();
            assert!(managed.keys().all(|resource| allocation.has(resource)));
            if after.policy.full_pcpus_only {
                assert_eq!(after.machine.whole_cores(&allocation.cpus), allocation.cpus);
            }
            if after.policy.topology_policy == TopologyPolicy::SingleNumaNode {
                let numa_nodes = &after.machine.numa_ids_of(&allocation.cpus) | &allocation.mems;
                assert!(numa_nodes.len() <= 1);
            }
        }
        self.pods.insert(uid, requests);
    }

    /// Rebuilds the allocations as the agent does when it starts.
    fn reconcile(&mut self, found: &[Found]) {
        let before = self.allocations.clone();
        let mut found = found.iter().cycle();
        let mut pods = Vec::new();
        for (uid, requests) in &self.pods {
            let mut observed = BTreeMap::new();
            for ExclusiveRequest { container, .. } in requests {
                let allocation = observe(&before, uid, container, *found.next().unwrap());
                observed.insert(container.clone(), allocation);
            }
            pods.push(AdmittedPod {
                uid: uid.clone(),
                name: "pod".into(),
                requests: requests.clone(),
                observed,
            });
        }
        let (policy, _) = self
            .configured_policy
            .fit_to_machine(&before.machine, self.reserved_count);
        self.allocations.policy = policy;
        self.allocations.reconcile(&pods);
        if self.allocations.policy.static_cpus {
            check_reconciled_cpus(&before, &self.allocations, &pods);
        }
    }

    fn check_containers(&self) {
        let NodeAllocations {
            policy,
            machine,
            pods,
            ..
        } = &self.allocations;
        let mut all = Vec::new();
        for (uid, pod) in pods {
            assert!(
                self.pods.contains_key(uid),
                "a pod that has gone holds something"
            );
            all.extend(pod.containers.iter().map(|allocation| (uid, allocation)));
        }
        let allocatable = &machine.cpus() - &policy.reserved_cpus;
        for (index, &(uid, allocation)) in all.iter().enumerate() {
            let mut requests = self.pods[uid].iter();
            let request = requests
                .find(|it| it.container == allocation.container)
                .unwrap();
            assert!([0, request.amount("cpu")].contains(&(allocation.cpus.len() as i64)));
            assert!(allocation.cpus.is_subset(&allocatable));
            for &(later_uid, later) in &all[index + 1..] {
                if later_uid != uid || !allocation.is_init {
                    check_disjoint(allocation, later);
                }
            }

            let in_same_group = all
                .iter()
                .filter(|(_, it)| !it.is_init && it.mems == allocation.mems);
            let held: i64 = in_same_group.flat_map(|(_, it)| it.memory.values()).sum();
            let reserved = if allocation.mems.contains(0) { GIB } else { 0 };
            assert!(held <= allocation.mems.len() as i64 * 4 * GIB - reserved);
        }
    }

    fn check_shared_pool(&self) {
        let policy = &self.allocations.policy;
        let shared = self.allocations.shared_cpus();
        let exclusive = self.allocations.exclusive_cpus();
        assert!(!shared.is_empty());
        assert!(!shared.intersects(&exclusive));
        if policy.static_cpus && policy.strict_cpu_reservation {
            assert!(!shared.intersects(&policy.reserved_cpus));
        }
        let accounted_for = &(&shared | &exclusive) | &policy.reserved_cpus;
        assert_eq!(
            accounted_for,
            self.allocations.machine.cpus(),
            "CPUs leaked"
        );
    }
}

/// The last container is never an init container.
fn requests_for(sizes: &[ContainerSize]) -> Vec<ExclusiveRequest> {
    let mut requests = Vec::new();
    for (index, size) in sizes.iter().enumerate() {
        let is_init = size.is_init && index + 1 < sizes.len();
        let kind = if is_init { "init" } else { "main" };
        let mut amounts = vec![
            ("cpu", size.cpus),
            ("memory", size.gib * GIB),
            (NIC, size.nics),
        ];
        amounts.retain(|(_, amount)| *amount > 0);
        requests.push(request(&format!("{kind}{index}"), &amounts));
    }
    requests
}

fn without_cpus(machine: &MachineTopology, offline: &CpuSet) -> MachineTopology {
    let mut machine = machine.clone();
    let groups = [
        &mut machine.cores,
        &mut machine.sockets,
        &mut machine.caches,
    ];
    let numa_nodes = machine.numa_nodes.values_mut().map(|it| &mut it.cpus);
    for cpus in groups.into_iter().flatten().chain(numa_nodes) {
        *cpus = &*cpus - offline;
    }
    machine
}

/// What the agent would read from a container that is found in this state.
fn observe(node: &NodeAllocations, uid: &Uid, container: &str, found: Found) -> ObservedAllocation {
    let allocation = node.container(uid, container).cloned().unwrap_or_default();
    let mut observed = ObservedAllocation {
        run_state: RunState::Running,
        cpus: if allocation.has("cpu") {
            allocation.cpus
        } else {
            node.shared_cpus()
        },
        mems: allocation.mems,
        devices: allocation.devices,
        attached: false,
    };
    match found {
        Found::InPlace => {}
        Found::Stopped => observed.run_state = RunState::Stopped,
        Found::NotStarted => observed = ObservedAllocation::default(),
        Found::Unpinned => {
            observed.cpus = CpuSet::default();
            observed.mems = CpuSet::default();
        }
        Found::OnOthersCpus => {
            observed.cpus = node
                .exclusive_cpus()
                .iter()
                .take(observed.cpus.len())
                .collect();
        }
        Found::OnMadeUpCpus => {
            observed.cpus = observed.cpus.iter().map(|cpu| cpu * 7).collect();
            observed.mems = set("40");
        }
    }
    observed
}

/// Checks that a refusal has a cause.
fn check_refusal(error: &AllocationError, node: &NodeAllocations, requests: &[ExclusiveRequest]) {
    match error {
        AllocationError::Insufficient {
            resource,
            full_pcpus_only: false,
            ..
        } if resource == "cpu" => {
            let requested: i64 = requests.iter().map(|it| it.amount("cpu")).sum();
            let free = node.free_cpus();
            assert!(requested > free.len() as i64, "{error}, with {free} free");
        }
        AllocationError::TopologyAffinity { .. } => {
            assert!(node.policy.topology_policy.is_enforced())
        }
        _ => {}
    }
}

/// Checks that no container was moved, or left unpinned, without need.
fn check_reconciled_cpus(before: &NodeAllocations, after: &NodeAllocations, pods: &[AdmittedPod]) {
    let mut with_cpu_requests = Vec::new();
    for pod in pods {
        let requests = pod.requests.iter().filter(|it| it.amount("cpu") > 0);
        with_cpu_requests.extend(requests.map(|request| (pod, request)));
    }
    let all_were_in_place = with_cpu_requests.iter().all(|(pod, request)| {
        let observed = &pod.observed[&request.container];
        let old = before.container(&pod.uid, &request.container);
        observed.run_state == RunState::Running
            && old.is_some_and(|old| old.has("cpu") && old.cpus == observed.cpus)
    });
    let allocatable = &after.machine.cpus() - &after.policy.reserved_cpus;
    let leaves_shared_cpu =
        !after.policy.strict_cpu_reservation || !allocatable.is_subset(&before.exclusive_cpus());
    for (pod, request) in with_cpu_requests {
        let old = &pod.observed[&request.container].cpus;
        let new = &after.container(&pod.uid, &request.container).unwrap().cpus;
        if all_were_in_place && leaves_shared_cpu && old.is_subset(&allocatable) {
            assert_eq!(old, new, "CPUs that still fitted were changed");
        }
        if new.is_empty() {
            let free = after.free_cpus().len() as i64;
            assert!(request.amount("cpu") >= free, "it could have been pinned");
        }
    }
}

/// Checks two containers that can run at the same time.
fn check_disjoint(one: &ContainerAllocation, other: &ContainerAllocation) {
    assert!(
        !one.cpus.intersects(&other.cpus),
        "CPUs were given twice: {one:?} and {other:?}"
    );
    assert!(one.mems == other.mems || !one.mems.intersects(&other.mems));
    if let Some((nics, other_nics)) = one.devices.get(NIC).zip(other.devices.get(NIC)) {
        assert!(nics.is_disjoint(other_nics));
    }
}
