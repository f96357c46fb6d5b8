//! Random lives of a node: admissions, exits, crashes and changes of policy and hardware, in any
//! order.

use std::collections::BTreeMap;

use plimsoll_model::{CpuSet, Uid};
use plimsoll_topology::{
    Alignment, Claim, Device, Grant, Ledger, Machine, Need, Policy, Refusal, Standing, Tenant,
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
    Configure(Policy, usize),
    /// These CPUs go offline, and all others are online.
    Unplug(Vec<u32>),
}

fn machines() -> impl Strategy<Value = Machine> {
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

fn policies() -> impl Strategy<Value = Policy> {
    let alignments = [
        Alignment::None,
        Alignment::BestEffort,
        Alignment::Restricted,
        Alignment::SingleNumaNode,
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
                whole_cores,
                strict,
                distribute,
                by_cache,
                pod_scope,
                static_memory,
            ],
            at,
        )| {
            Policy {
                static_cpus,
                reserved: reserved.into_iter().collect(),
                whole_cores,
                strict,
                distribute,
                by_cache,
                alignment: alignments[at],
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
    built: Machine,
    wanted: (Policy, usize),
    ledger: Ledger,
    pods: BTreeMap<Uid, Vec<Need>>,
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
                    .chain(machine.zones.values_mut().map(|zone| &mut zone.cpus))
                    .for_each(|it| *it = &*it - &gone);
                self.ledger.machine = machine;
                self.restart(&[0]);
            }
        }
    }

    fn admit(&mut self, uid: Uid, containers: &[(bool, i64, i64, i64)]) {
        let needs = containers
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
        let (needs, before) = (Vec::from_iter(needs), self.ledger.clone());
        let outcome = self.ledger.admit(&uid, "pod", &needs);
        let Ledger {
            policy, machine, ..
        } = &self.ledger;
        if let Err(refusal) = outcome {
            assert_eq!(self.ledger, before, "a refusal changed the ledger");
            let all_cpus: i64 = needs.iter().map(|need| need.amount("cpu")).sum();
            let for_cpus = matches!(&refusal, Refusal::Short { resource, whole_cores: false, .. } if resource == "cpu");
            assert!(
                !for_cpus || all_cpus > before.free().len() as i64,
                "{refusal}, with {} free",
                before.free()
            );
            assert!(policy.alignment.is_binding() || !matches!(refusal, Refusal::Unaligned { .. }));
            return;
        }
        assert!(
            before
                .pods
                .iter()
                .all(|(other, holder)| self.ledger.pods[other] == *holder),
            "an admission moved a pod"
        );
        for need in needs
            .iter()
            .filter(|need| !self.ledger.counted(need).is_empty())
        {
            let grant = self.ledger.grant(&uid, &need.container).unwrap();
            assert!(
                self.ledger
                    .counted(need)
                    .keys()
                    .all(|resource| grant.has(resource))
            );
            assert!(!policy.whole_cores || machine.whole_cores(&grant.cpus) == grant.cpus);
            assert!(
                policy.alignment != Alignment::SingleNumaNode
                    || (&machine.zones_of(&grant.cpus) | &grant.mems).len() <= 1
            );
        }
        self.pods.insert(uid, needs);
    }

    /// A fate of 0 to 5 is a container that runs where it should. The others are what a crash at a
    /// bad moment leaves.
    fn restart(&mut self, fates: &[u8]) {
        let (before, mut fates) = (self.ledger.clone(), fates.iter().cycle());
        let mut tenants = Vec::new();
        for (uid, needs) in &self.pods {
            let claim = |need: &Need| {
                let Grant {
                    cpus,
                    mems,
                    devices,
                    ..
                } = before
                    .grant(uid, &need.container)
                    .cloned()
                    .unwrap_or_default();
                let cpus = if cpus.is_empty() {
                    before.shared()
                } else {
                    cpus
                };
                let own = Claim {
                    standing: Standing::Running,
                    cpus,
                    mems,
                    devices,
                    attached: false,
                };
                let claim = match fates.next().unwrap() {
                    0..=5 => own,
                    6 | 7 => Claim {
                        standing: Standing::Between,
                        ..own
                    },
                    8 => Claim::default(),
                    9 => Claim {
                        cpus: CpuSet::default(),
                        mems: CpuSet::default(),
                        ..own
                    },
                    10 => Claim {
                        cpus: before.pinned().iter().take(own.cpus.len()).collect(),
                        ..own
                    },
                    _ => Claim {
                        cpus: own.cpus.iter().map(|cpu| cpu * 7).collect(),
                        mems: set("40"),
                        ..own
                    },
                };
                (need.container.clone(), claim)
            };
            tenants.push(Tenant {
                uid: uid.clone(),
                name: "pod".into(),
                needs: needs.clone(),
                claims: needs.iter().map(claim).collect(),
            });
        }
        self.ledger.policy = self.wanted.0.fitted(&self.ledger.machine, self.wanted.1).0;
        self.ledger.settle(&tenants);

        let claims = || {
            tenants
                .iter()
                .flat_map(|tenant| tenant.needs.iter().map(move |need| (tenant, need)))
        };
        let truthful = claims().all(|(tenant, need)| {
            let (claim, old) = (
                &tenant.claims[&need.container],
                before.grant(&tenant.uid, &need.container),
            );
            need.amount("cpu") == 0
                || (claim.standing == Standing::Running
                    && old.is_some_and(|old| old.cpus == claim.cpus && old.has("cpu")))
        });
        let pinnable = &self.ledger.machine.cpus() - &self.ledger.policy.reserved;
        let roomy = !self.ledger.policy.strict || !pinnable.is_within(&before.pinned());
        for (tenant, need) in
            claims().filter(|(_, need)| need.amount("cpu") > 0 && self.ledger.policy.static_cpus)
        {
            let (old, new) = (
                &tenant.claims[&need.container].cpus,
                &self
                    .ledger
                    .grant(&tenant.uid, &need.container)
                    .unwrap()
                    .cpus,
            );
            assert!(
                !(truthful && roomy && old.is_within(&pinnable)) || old == new,
                "{old} still fitted, and became {new}"
            );
            assert!(
                !new.is_empty() || need.amount("cpu") >= self.ledger.free().len() as i64,
                "it could have been pinned"
            );
        }
    }

    fn check(&self) {
        let Ledger {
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
                .flat_map(|(uid, holder)| holder.grants.iter().map(move |grant| (uid, grant))),
        );
        for (index, (uid, grant)) in grants.iter().enumerate() {
            let need = self.pods[*uid]
                .iter()
                .find(|need| need.container == grant.container)
                .unwrap();
            assert!([0, need.amount("cpu")].contains(&(grant.cpus.len() as i64)));
            assert!(grant.cpus.is_within(&(&machine.cpus() - &policy.reserved)));
            for (_, later) in grants[index + 1..]
                .iter()
                .filter(|(other, _)| other != uid || !grant.passing)
            {
                assert!(
                    !grant.cpus.meets(&later.cpus),
                    "CPUs were given twice: {grant:?} and {later:?}"
                );
                assert!(grant.mems == later.mems || !grant.mems.meets(&later.mems));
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
                .filter(|(_, other)| !other.passing && other.mems == grant.mems);
            let held: i64 = beside.flat_map(|(_, other)| other.memory.values()).sum();
            assert!(
                held <= grant.mems.len() as i64 * 4 * GIB - i64::from(grant.mems.contains(0)) * GIB
            );
        }
        let (shared, pinned) = (self.ledger.shared(), self.ledger.pinned());
        assert!(!shared.is_empty() && !shared.meets(&pinned));
        assert!(!(policy.static_cpus && policy.strict && shared.meets(&policy.reserved)));
        assert_eq!(
            &(&shared | &pinned) | &policy.reserved,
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
        let mut ledger = ledger(built.clone(), policy.fitted(&built, 1).0);
        let nic = |id: u32| (id.to_string(), Device { healthy: id != 3, zones: CpuSet::from_iter([id % built.zones.len() as u32]) });
        ledger.devices.insert(NIC.into(), Some((0..8).map(nic).collect()));
        let mut node = Node { built, wanted: (policy, 1), ledger, pods: BTreeMap::new() };
        for (number, step) in steps.into_iter().enumerate() {
            node.step(number, step);
            node.check();
        }
    }
}
