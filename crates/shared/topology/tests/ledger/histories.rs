//! Random lives of a node: admissions, exits, crashes and changes of policy and hardware, in any
//! order.

use std::collections::BTreeMap;

use plimsoll_model::{CpuSet, Uid};
use plimsoll_topology::{
    AdmittedPod, AllocationError, AllocationPolicy, ContainerAllocation, DeviceInfo,
    ExclusiveRequest, MachineTopology, NodeAllocations, ObservedAllocation, RunState,
    TopologyPolicy,
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::world::*;

const NIC: &str = "example.com/nic";

#[derive(Clone, Debug)]
enum Step {
    Admit(Vec<(bool, i64, i64, i64)>),
    Exit(usize),
    /// The agent starts again. Each number says what became of one container's claim.
    Crash(Vec<u8>),
    Configure(AllocationPolicy, usize),
    /// These CPUs go offline, and all others are online.
    Unplug(Vec<u32>),
}

fn machines() -> impl Strategy<Value = MachineTopology> {
    let zones = prop_oneof![4 => 1..=2u32, 2 => Just(4), 1 => Just(8), 1 => Just(16)];
    let shapes = (
        zones,
        1..=2u32,
        1..=16u32,
        prop_oneof![Just(1u32), Just(2), Just(4)],
        any::<bool>(),
    );
    let shaped = shapes.prop_map(|(zones, sockets, cores, threads, apart)| {
        machine(
            zones,
            sockets,
            cores.min(512 / (zones * sockets * threads)),
            threads,
            apart,
        )
    });
    prop_oneof![1 => Just(many_sockets()), 1 => Just(machine(4, 1, 64, 2, true)), 6 => shaped]
}

fn policies() -> impl Strategy<Value = AllocationPolicy> {
    let alignments = [
        TopologyPolicy::None,
        TopologyPolicy::BestEffort,
        TopologyPolicy::Restricted,
        TopologyPolicy::SingleNumaNode,
    ];
    let parts = (
        prop::bool::weighted(0.9),
        vec(0..30u32, 0..5),
        any::<[bool; 6]>(),
        0..4usize,
    );
    parts.prop_map(
        move |(
            static_cpus,
            reserved,
            [
                full_pcpus_only,
                strict_cpu_reservation,
                distribute_across_numa,
                align_by_uncore_cache,
                pod_scope,
                static_memory,
            ],
            at,
        )| {
            AllocationPolicy {
                static_cpus,
                reserved_cpus: reserved.into_iter().collect(),
                full_pcpus_only,
                strict_cpu_reservation,
                distribute_across_numa,
                align_by_uncore_cache,
                topology_policy: alignments[at],
                pod_scope,
                static_memory,
                reserved_memory: [(0, [("memory".into(), GIB)].into())].into(),
            }
        },
    )
}

fn steps() -> impl Strategy<Value = Step> {
    let cpus =
        prop_oneof![6 => 0..5i64, 2 => (1..8i64).prop_map(|pairs| pairs * 2), 1 => 0..150i64];
    prop_oneof![
        8 => vec((prop::bool::weighted(0.3), cpus, 0..3i64, prop_oneof![4 => Just(0), 1 => 1..3i64]), 1..4).prop_map(Step::Admit),
        3 => any::<usize>().prop_map(Step::Exit),
        2 => vec(0..12u8, 1..8).prop_map(Step::Crash),
        2 => (policies(), 0..4usize).prop_map(|(policy, count)| Step::Configure(policy, count)),
        1 => vec(1..40u32, 0..12).prop_map(Step::Unplug),
    ]
}

struct Node {
    built: MachineTopology,
    wanted: (AllocationPolicy, usize),
    ledger: NodeAllocations,
    pods: BTreeMap<Uid, Vec<ExclusiveRequest>>,
}

impl Node {
    fn step(&mut self, number: usize, step: Step) {
        match step {
            Step::Admit(containers) => self.admit(Uid::new(number.to_string()), &containers),
            Step::Exit(index) => {
                if let Some(uid) = self
                    .pods
                    .keys()
                    .nth(index % self.pods.len().max(1))
                    .cloned()
                {
                    self.pods.remove(&uid);
                    self.ledger.pods.remove(&uid);
                }
                self.restart(&[0]);
            }
            Step::Crash(fates) => self.restart(&fates),
            Step::Configure(policy, count) => {
                self.wanted = (policy, count);
                self.restart(&[0]);
            }
            Step::Unplug(cpus) => {
                let (gone, mut machine) = (CpuSet::from_iter(cpus), self.built.clone());
                let groups = [
                    &mut machine.cores,
                    &mut machine.sockets,
                    &mut machine.caches,
                ]
                .into_iter()
                .flatten();
                groups
                    .chain(machine.numa_nodes.values_mut().map(|zone| &mut zone.cpus))
                    .for_each(|it| *it = &*it - &gone);
                self.ledger.machine = machine;
                self.restart(&[0]);
            }
        }
    }

    fn admit(&mut self, uid: Uid, containers: &[(bool, i64, i64, i64)]) {
        let requests = containers
            .iter()
            .enumerate()
            .map(|(index, (init, cpus, gib, nics))| {
                let name = format!(
                    "{}{index}",
                    if *init && index + 1 < containers.len() {
                        "init"
                    } else {
                        "main"
                    }
                );
                let amounts = [("cpu", *cpus), ("memory", gib * GIB), (NIC, *nics)];
                need(
                    &name,
                    &Vec::from_iter(amounts.into_iter().filter(|(_, amount)| *amount > 0)),
                )
            });
        let (requests, before) = (Vec::from_iter(requests), self.ledger.clone());
        let outcome = self.ledger.admit(&uid, "pod", &requests);
        let NodeAllocations {
            policy, machine, ..
        } = &self.ledger;
        if let Err(refusal) = outcome {
            assert_eq!(self.ledger, before, "a refusal changed the ledger");
            let all_cpus: i64 = requests.iter().map(|need| need.amount("cpu")).sum();
            let for_cpus = matches!(&refusal, AllocationError::Insufficient { resource, full_pcpus_only: false, .. } if resource == "cpu");
            assert!(
                !for_cpus || all_cpus > before.free_cpus().len() as i64,
                "{refusal}, with {} free",
                before.free_cpus()
            );
            assert!(
                policy.topology_policy.is_enforced()
                    || !matches!(refusal, AllocationError::TopologyAffinity { .. })
            );
            return;
        }
        assert!(
            before
                .pods
                .iter()
                .all(|(other, holder)| self.ledger.pods[other] == *holder),
            "an admission moved a pod"
        );
        for need in requests
            .iter()
            .filter(|need| !self.ledger.managed_amounts(need).is_empty())
        {
            let grant = self.ledger.container(&uid, &need.container).unwrap();
            assert!(
                self.ledger
                    .managed_amounts(need)
                    .keys()
                    .all(|resource| grant.has(resource))
            );
            assert!(!policy.full_pcpus_only || machine.whole_cores(&grant.cpus) == grant.cpus);
            assert!(
                policy.topology_policy != TopologyPolicy::SingleNumaNode
                    || (&machine.numa_ids_of(&grant.cpus) | &grant.mems).len() <= 1
            );
        }
        self.pods.insert(uid, requests);
    }

    /// A fate of 0 to 5 is a container that runs where it should. The others are what a crash at a
    /// bad moment leaves.
    fn restart(&mut self, fates: &[u8]) {
        let (before, mut fates) = (self.ledger.clone(), fates.iter().cycle());
        let mut tenants = Vec::new();
        for (uid, requests) in &self.pods {
            let claim = |need: &ExclusiveRequest| {
                let ContainerAllocation {
                    cpus,
                    mems,
                    devices,
                    ..
                } = before
                    .container(uid, &need.container)
                    .cloned()
                    .unwrap_or_default();
                let cpus = if cpus.is_empty() {
                    before.shared_cpus()
                } else {
                    cpus
                };
                let own = ObservedAllocation {
                    run_state: RunState::Running,
                    cpus,
                    mems,
                    devices,
                    attached: false,
                };
                let claim = match fates.next().unwrap() {
                    0..=5 => own,
                    6 | 7 => ObservedAllocation {
                        run_state: RunState::Stopped,
                        ..own
                    },
                    8 => ObservedAllocation::default(),
                    9 => ObservedAllocation {
                        cpus: CpuSet::default(),
                        mems: CpuSet::default(),
                        ..own
                    },
                    10 => ObservedAllocation {
                        cpus: before
                            .exclusive_cpus()
                            .iter()
                            .take(own.cpus.len())
                            .collect(),
                        ..own
                    },
                    _ => ObservedAllocation {
                        cpus: own.cpus.iter().map(|cpu| cpu * 7).collect(),
                        mems: set("40"),
                        ..own
                    },
                };
                (need.container.clone(), claim)
            };
            tenants.push(AdmittedPod {
                uid: uid.clone(),
                name: "pod".into(),
                requests: requests.clone(),
                observed: requests.iter().map(claim).collect(),
            });
        }
        self.ledger.policy = self
            .wanted
            .0
            .fit_to_machine(&self.ledger.machine, self.wanted.1)
            .0;
        self.ledger.reconcile(&tenants);

        let observed = || {
            tenants
                .iter()
                .flat_map(|tenant| tenant.requests.iter().map(move |need| (tenant, need)))
        };
        let truthful = observed().all(|(tenant, need)| {
            let (claim, old) = (
                &tenant.observed[&need.container],
                before.container(&tenant.uid, &need.container),
            );
            need.amount("cpu") == 0
                || (claim.run_state == RunState::Running
                    && old.is_some_and(|old| old.cpus == claim.cpus && old.has("cpu")))
        });
        let pinnable = &self.ledger.machine.cpus() - &self.ledger.policy.reserved_cpus;
        let roomy = !self.ledger.policy.strict_cpu_reservation
            || !pinnable.is_subset(&before.exclusive_cpus());
        for (tenant, need) in
            observed().filter(|(_, need)| need.amount("cpu") > 0 && self.ledger.policy.static_cpus)
        {
            let (old, new) = (
                &tenant.observed[&need.container].cpus,
                &self
                    .ledger
                    .container(&tenant.uid, &need.container)
                    .unwrap()
                    .cpus,
            );
            assert!(
                !(truthful && roomy && old.is_subset(&pinnable)) || old == new,
                "{old} still fitted, and became {new}"
            );
            assert!(
                !new.is_empty() || need.amount("cpu") >= self.ledger.free_cpus().len() as i64,
                "it could have been pinned"
            );
        }
    }

    fn check(&self) {
        let NodeAllocations {
            policy,
            machine,
            pods,
            ..
        } = &self.ledger;
        assert!(
            pods.keys().all(|uid| self.pods.contains_key(uid)),
            "a pod that has gone holds something"
        );
        let grants = Vec::from_iter(
            pods.iter()
                .flat_map(|(uid, holder)| holder.containers.iter().map(move |grant| (uid, grant))),
        );
        for (index, (uid, grant)) in grants.iter().enumerate() {
            let need = self.pods[*uid]
                .iter()
                .find(|need| need.container == grant.container)
                .unwrap();
            assert!([0, need.amount("cpu")].contains(&(grant.cpus.len() as i64)));
            assert!(
                grant
                    .cpus
                    .is_subset(&(&machine.cpus() - &policy.reserved_cpus))
            );
            for (_, later) in grants[index + 1..]
                .iter()
                .filter(|(other, _)| other != uid || !grant.is_init)
            {
                assert!(
                    !grant.cpus.intersects(&later.cpus),
                    "CPUs were given twice: {grant:?} and {later:?}"
                );
                assert!(grant.mems == later.mems || !grant.mems.intersects(&later.mems));
                assert!(
                    grant
                        .devices
                        .get(NIC)
                        .zip(later.devices.get(NIC))
                        .is_none_or(|(a, b)| a.is_disjoint(b))
                );
            }
            let beside = grants
                .iter()
                .filter(|(_, other)| !other.is_init && other.mems == grant.mems);
            let held: i64 = beside.flat_map(|(_, other)| other.memory.values()).sum();
            assert!(
                held <= grant.mems.len() as i64 * 4 * GIB - i64::from(grant.mems.contains(0)) * GIB
            );
        }
        let (shared, pinned) = (self.ledger.shared_cpus(), self.ledger.exclusive_cpus());
        assert!(!shared.is_empty() && !shared.intersects(&pinned));
        assert!(
            !(policy.static_cpus
                && policy.strict_cpu_reservation
                && shared.intersects(&policy.reserved_cpus))
        );
        assert_eq!(
            &(&shared | &pinned) | &policy.reserved_cpus,
            machine.cpus(),
            "CPUs leaked"
        );
    }
}

fn cases() -> u32 {
    if std::env::var("PLIMSOLL_TEST_LONG").is_ok_and(|long| long == "1") {
        5000
    } else {
        250
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: cases(), rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_cpu_is_given_twice_or_leaked(built in machines(), policy in policies(), steps in vec(steps(), 1..30)) {
        let mut ledger = ledger(built.clone(), policy.fit_to_machine(&built, 1).0);
        let nic = |id: u32| (id.to_string(), DeviceInfo { healthy: id != 3, numa_nodes: CpuSet::from_iter([id % built.numa_nodes.len() as u32]) });
        ledger.devices.insert(NIC.into(), Some((0..8).map(nic).collect()));
        let mut node = Node { built, wanted: (policy, 1), ledger, pods: BTreeMap::new() };
        for (number, step) in steps.into_iter().enumerate() {
            node.step(number, step);
            node.check();
        }
    }
}
