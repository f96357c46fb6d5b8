//! Each policy and option, by example.

use plimsoll_topology::{
    AdmittedPod, AllocationError, AllocationPolicy, DeviceInfo, ExclusiveRequest, NodeAllocations,
    ObservedAllocation, RunState, TopologyPolicy,
};
use serde_json::json;

use crate::world::*;

#[test]
fn only_guaranteed_containers_with_whole_cpus_are_pinned() {
    let container = |name, cpu| {
        let size = json!({"cpu": cpu, "memory": "1Ki", "example.com/nic": "1"});
        json!({"name": name, "resources": {"requests": size, "limits": size}})
    };
    let requests = |spec| ExclusiveRequest::for_pod(&serde_json::from_value(spec).unwrap());
    let guaranteed =
        requests(json!({"containers": [container("whole", "2"), container("part", "1500m")]}));
    assert_eq!(
        Vec::from_iter(
            guaranteed
                .iter()
                .map(|it| (it.amount("cpu"), it.amount("memory")))
        ),
        [(2, 1024), (0, 1024)]
    );
    let burstable = requests(json!({"containers": [container("whole", "2"), {"name": "free"}]}));
    assert_eq!(burstable, [need("whole", &[("example.com/nic", 1)])]);
}

#[test]
fn whole_cores_come_first_and_odd_cpus_fill_broken_cores() {
    let mut ledger = ledger(machine(1, 1, 6, 2, true), pinning("0"));
    let picks = [("a", 2), ("b", 1), ("c", 3), ("d", 1)]
        .map(|(pod, cpus)| pin(&mut ledger, pod, cpus).unwrap());
    assert_eq!(picks, ["1,7", "6", "2-3,8", "9"]);
    assert_eq!(ledger.shared_cpus(), set("0,4-5,10-11"));
}

#[test]
fn a_reservation_by_count_takes_the_first_cores() {
    assert_eq!(
        pinning("").fit_to_machine(&machine(2, 1, 4, 2, true), 3),
        (pinning("0-1,8"), vec![])
    );
    let (fitted, problems) = pinning("0,40").fit_to_machine(&many_sockets(), 0);
    assert_eq!(
        (fitted, &problems[..]),
        (
            pinning("0"),
            &["the reserved CPUs 40 aren't among this node's, which are 0-23".into()][..]
        )
    );
}

#[test]
fn full_pcpus_only_refuses_parts_of_cores() {
    let mut ledger = ledger(
        machine(1, 1, 4, 2, false),
        AllocationPolicy {
            full_pcpus_only: true,
            ..pinning("0,2")
        },
    );
    assert_eq!(
        pin(&mut ledger, "odd", 3).unwrap_err().reason(),
        "SMTAlignmentError"
    );
    let refusal = pin(&mut ledger, "large", 6).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "container main asks for 6 exclusive CPUs in whole cores, and 4 are free"
    );
    assert_eq!(pin(&mut ledger, "even", 4).unwrap(), "4-7");
}

#[test]
fn strict_reservation_keeps_a_cpu_for_the_others() {
    let mut ledger = ledger(
        many_sockets(),
        AllocationPolicy {
            strict_cpu_reservation: true,
            full_pcpus_only: true,
            ..pinning("0-1,12-13")
        },
    );
    assert_eq!(ledger.shared_cpus(), set("2-11,14-23"));
    assert!(matches!(
        pin(&mut ledger, "all", 20),
        Err(AllocationError::LastSharedCpu { .. })
    ));
    assert_eq!(pin(&mut ledger, "most", 19).unwrap(), "2-11,14-22");
    assert_eq!(ledger.shared_cpus(), set("23"));
}

#[test]
fn a_large_container_is_packed_or_distributed() {
    let picked = |distribute_across_numa| {
        pin(
            &mut ledger(
                machine(2, 1, 4, 2, false),
                AllocationPolicy {
                    distribute_across_numa,
                    ..pinning("0-1")
                },
            ),
            "a",
            12,
        )
    };
    assert_eq!(
        [false, true].map(|distribute_across_numa| picked(distribute_across_numa).unwrap()),
        ["2-5,8-15", "2-13"]
    );
}

#[test]
fn a_container_can_keep_to_one_cache() {
    let picked = |align_by_uncore_cache| {
        pin(
            &mut ledger(
                machine(1, 1, 8, 1, false),
                AllocationPolicy {
                    align_by_uncore_cache,
                    ..pinning("0-1")
                },
            ),
            "a",
            3,
        )
    };
    assert_eq!(
        [false, true].map(|align_by_uncore_cache| picked(align_by_uncore_cache).unwrap()),
        ["2-4", "4-6"]
    );
}

#[test]
fn the_topology_policies_differ_in_what_they_refuse() {
    let outcomes = |topology_policy| {
        let two_free_each = ledger(
            machine(2, 1, 4, 1, false),
            AllocationPolicy {
                topology_policy,
                ..pinning("0-1,4-5")
            },
        );
        let mut crowded = ledger(
            machine(2, 1, 4, 1, false),
            AllocationPolicy {
                topology_policy,
                ..pinning("0")
            },
        );
        assert_eq!(
            ["a", "b"].map(|pod| pin(&mut crowded, pod, 2).unwrap()),
            ["1-2", "4-5"]
        );
        [two_free_each, crowded]
            .map(|mut ledger| pin(&mut ledger, "new", 3).map_err(|refusal| refusal.reason()))
    };
    let (spread, refused) = (
        |list: &str| Ok(list.to_owned()),
        Err("TopologyAffinityError"),
    );
    assert_eq!(
        outcomes(TopologyPolicy::None),
        [spread("2-3,6"), spread("3,6-7")]
    );
    assert_eq!(
        outcomes(TopologyPolicy::BestEffort),
        outcomes(TopologyPolicy::None)
    );
    assert_eq!(
        outcomes(TopologyPolicy::Restricted),
        [spread("2-3,6"), refused.clone()]
    );
    assert_eq!(
        outcomes(TopologyPolicy::SingleNumaNode),
        [refused.clone(), refused]
    );
}

#[test]
fn the_pod_scope_aligns_containers_together() {
    let admitted = |pod_scope, cpus| {
        let policy = AllocationPolicy {
            topology_policy: TopologyPolicy::SingleNumaNode,
            pod_scope,
            ..pinning("0")
        };
        let mut ledger = ledger(machine(2, 1, 4, 1, false), policy);
        let requests = ["a", "b"].map(|name| need(name, &[("cpu", cpus)]));
        ledger
            .admit(&"pod".into(), "pod", &requests)
            .ok()
            .map(|()| ledger.exclusive_cpus().to_string())
    };
    assert_eq!(
        [admitted(false, 2), admitted(true, 2)],
        [Some("1-2,4-5".into()), Some("4-7".into())]
    );
    assert_eq!(
        [admitted(false, 3), admitted(true, 3)],
        [Some("1-6".into()), None]
    );
}

#[test]
fn later_containers_reuse_an_init_containers_cpus_but_not_a_sidecars() {
    let mut ledger = ledger(machine(1, 1, 5, 1, false), pinning("0"));
    let requests =
        [("sidecar", 1), ("init", 3), ("main", 2)].map(|(name, cpus)| need(name, &[("cpu", cpus)]));
    ledger.admit(&"pod".into(), "pod", &requests).unwrap();
    assert_eq!(
        Vec::from_iter(
            ledger.pods[&"pod".into()]
                .containers
                .iter()
                .map(|it| it.cpus.to_string())
        ),
        ["1", "2-4", "2-3"]
    );
}

fn with_nics(ledger: &mut NodeAllocations) {
    let nic = |id: &str, healthy, zones| {
        (
            id.to_owned(),
            DeviceInfo {
                healthy,
                numa_nodes: set(zones),
            },
        )
    };
    let nics = [
        nic("a", false, "0"),
        nic("b", true, "1"),
        nic("c", true, "1"),
    ];
    ledger
        .devices
        .insert("example.com/nic".into(), Some(nics.into()));
}

#[test]
fn cpus_and_memory_follow_a_device() {
    let policy = AllocationPolicy {
        topology_policy: TopologyPolicy::SingleNumaNode,
        static_memory: true,
        ..pinning("0")
    };
    let mut ledger = ledger(machine(2, 1, 4, 1, false), policy);
    let requests = [need(
        "main",
        &[("cpu", 3), ("memory", GIB), ("example.com/nic", 1)],
    )];
    ledger.devices.insert("example.com/nic".into(), None);
    assert_eq!(
        ledger.admit(&"a".into(), "a", &requests),
        Err(AllocationError::PluginNotRegistered(
            "example.com/nic".into()
        ))
    );
    with_nics(&mut ledger);
    ledger.admit(&"a".into(), "a", &requests).unwrap();
    let grant = json!({"container": "main", "cpus": "4-6", "mems": "1", "memory": {"memory": GIB}, "devices": {"example.com/nic": ["b"]}});
    assert_eq!(json!(ledger.container(&"a".into(), "main")), grant);
    assert_eq!(
        ledger
            .admit(&"b".into(), "b", &requests)
            .unwrap_err()
            .to_string(),
        "container main doesn't fit on 1 NUMA node(s) under the topology policy single-numa-node: \
         node 0 has 0 of the 1 of example.com/nic free, node 1 has 1 of the 3 exclusive CPUs free"
    );
    for (chosen, held) in [("a", "b"), ("c", "c")] {
        ledger.use_preferred_devices(
            &"a".into(),
            "main",
            "example.com/nic",
            [chosen.into()].into(),
        );
        assert_eq!(
            ledger.container(&"a".into(), "main").unwrap().devices["example.com/nic"],
            [held.into()].into()
        );
    }
    assert_eq!(
        serde_json::from_str::<NodeAllocations>(&ledger.to_annotation()).unwrap(),
        ledger
    );
}

#[test]
fn pinned_memory_never_straddles_another_containers_node() {
    let mut ledger = ledger(
        machine(2, 1, 2, 1, false),
        AllocationPolicy {
            static_memory: true,
            ..AllocationPolicy::default()
        },
    );
    let mut admit =
        |pod: &str, gib| ledger.admit(&pod.into(), pod, &[need("main", &[("memory", gib * GIB)])]);
    admit("small", 1).unwrap();
    assert!(matches!(
        admit("wide", 5),
        Err(AllocationError::MemoryGroups { .. })
    ));
    admit("whole", 4).unwrap();
}

fn tenant(
    name: &str,
    amounts: &[(&str, i64)],
    run_state: RunState,
    cpus: &str,
    mems: &str,
) -> AdmittedPod {
    let claim = ObservedAllocation {
        run_state,
        cpus: set(cpus),
        mems: set(mems),
        ..ObservedAllocation::default()
    };
    AdmittedPod {
        uid: name.into(),
        name: name.into(),
        requests: vec![need("main", amounts)],
        observed: [("main".into(), claim)].into(),
    }
}

#[test]
fn a_new_reservation_moves_only_the_cpus_that_it_takes() {
    let mut ledger = ledger(machine(1, 1, 7, 1, false), pinning("0-1"));
    ledger.reconcile(&[
        tenant("between", &[("cpu", 2)], RunState::Stopped, "5-6", ""),
        tenant("moved", &[("cpu", 2)], RunState::Running, "1-2", ""),
        tenant("stays", &[("cpu", 2)], RunState::Running, "3-4", ""),
    ]);
    let cpus = ["stays", "moved", "between"].map(|pod| {
        ledger
            .container(&pod.into(), "main")
            .unwrap()
            .cpus
            .to_string()
    });
    assert_eq!(cpus, ["3-4", "2,5", ""]);
}

/// 131253: a NUMA node came back from a reboot with 4 MiB less, and kubelet wouldn't start.
#[test]
fn a_numa_node_that_shrank_keeps_what_still_fits() {
    let mut ledger = ledger(
        machine(2, 1, 2, 1, false),
        AllocationPolicy {
            static_memory: true,
            ..AllocationPolicy::default()
        },
    );
    *ledger
        .machine
        .numa_nodes
        .get_mut(&0)
        .unwrap()
        .memory
        .get_mut("memory")
        .unwrap() -= 4 << 20;
    ledger.reconcile(
        &["a", "b"].map(|pod| tenant(pod, &[("memory", 2 * GIB)], RunState::Stopped, "", "0")),
    );
    assert_eq!(
        ["a", "b"].map(|pod| ledger
            .container(&pod.into(), "main")
            .unwrap()
            .mems
            .to_string()),
        ["0", "1"]
    );
}
