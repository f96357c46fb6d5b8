//! Shows each policy and option by example.

use plimsoll_topology::{
    AdmittedPod, AllocationError, AllocationPolicy, ContainerAllocation, DeviceInfo,
    ExclusiveRequest, NodeAllocations, ObservedAllocation, RunState, TopologyPolicy,
};
use serde_json::json;

use crate::fixtures::{GIB, NIC, Shape, empty_node, pin, request, set, static_cpu_policy};

fn main_container<'a>(node: &'a NodeAllocations, pod: &str) -> &'a ContainerAllocation {
    node.container(&pod.into(), "main").unwrap()
}

fn static_memory_policy() -> AllocationPolicy {
    AllocationPolicy {
        static_memory: true,
        ..AllocationPolicy::default()
    }
}

#[test]
fn only_guaranteed_containers_with_whole_cpus_are_pinned() {
    let container = |name, cpu| {
        let size = json!({"cpu": cpu, "memory": "1Ki", NIC: "1"});
        json!({"name": name, "resources": {"requests": size, "limits": size}})
    };
    let requests = |containers| {
        let spec = serde_json::from_value(json!({"containers": containers})).unwrap();
        ExclusiveRequest::for_pod(&spec)
    };
    let guaranteed = requests([container("whole", "2"), container("part", "1500m")]);
    let amounts = guaranteed
        .iter()
        .map(|it| (it.amount("cpu"), it.amount("memory")));
    assert_eq!(Vec::from_iter(amounts), [(2, 1024), (0, 1024)]);
    let burstable = requests([container("whole", "2"), json!({"name": "free"})]);
    assert_eq!(burstable, [request("whole", &[(NIC, 1)])]);
}

#[test]
fn whole_cores_come_first_and_odd_cpus_fill_broken_cores() {
    let shape = Shape::new(1, 6).two_threads().interleaved();
    let mut node = empty_node(shape, static_cpu_policy("0"));
    assert_eq!(pin(&mut node, "a", 2).unwrap(), "1,7");
    assert_eq!(pin(&mut node, "b", 1).unwrap(), "6");
    assert_eq!(pin(&mut node, "c", 3).unwrap(), "2-3,8");
    assert_eq!(pin(&mut node, "d", 1).unwrap(), "9");
    assert_eq!(node.shared_cpus(), set("0,4-5,10-11"));
}

#[test]
fn a_reservation_by_count_takes_the_first_cores() {
    let machine = Shape::new(2, 4).two_threads().interleaved().build();
    let (fitted, warnings) = static_cpu_policy("").fit_to_machine(&machine, 3);
    assert_eq!(fitted, static_cpu_policy("0-1,8"));
    assert_eq!(warnings, [""; 0]);

    let machine = Shape::many_sockets().build();
    let (fitted, warnings) = static_cpu_policy("0,40").fit_to_machine(&machine, 0);
    assert_eq!(fitted, static_cpu_policy("0"));
    assert_eq!(
        warnings,
        ["the reserved CPUs 40 aren't among this node's, which are 0-23"]
    );
}

#[test]
fn full_pcpus_only_refuses_parts_of_cores() {
    let policy = AllocationPolicy {
        full_pcpus_only: true,
        ..static_cpu_policy("0,2")
    };
    let mut node = empty_node(Shape::new(1, 4).two_threads(), policy);
    assert_eq!(
        pin(&mut node, "odd", 3).unwrap_err().reason(),
        "SMTAlignmentError"
    );
    assert_eq!(
        pin(&mut node, "large", 6).unwrap_err().to_string(),
        "container main asks for 6 exclusive CPUs in whole cores, and 4 are free"
    );
    assert_eq!(pin(&mut node, "even", 4).unwrap(), "4-7");
}

#[test]
fn strict_reservation_keeps_a_cpu_for_the_others() {
    let policy = AllocationPolicy {
        strict_cpu_reservation: true,
        full_pcpus_only: true,
        ..static_cpu_policy("0-1,12-13")
    };
    let mut node = empty_node(Shape::many_sockets(), policy);
    assert_eq!(node.shared_cpus(), set("2-11,14-23"));
    let error = pin(&mut node, "all", 20).unwrap_err();
    assert!(matches!(error, AllocationError::LastSharedCpu { .. }));
    assert_eq!(pin(&mut node, "most", 19).unwrap(), "2-11,14-22");
    assert_eq!(node.shared_cpus(), set("23"));
}

#[test]
fn a_large_container_is_packed_or_distributed() {
    for (distribute_across_numa, expected) in [(false, "2-5,8-15"), (true, "2-13")] {
        let policy = AllocationPolicy {
            distribute_across_numa,
            ..static_cpu_policy("0-1")
        };
        let mut node = empty_node(Shape::new(2, 4).two_threads(), policy);
        assert_eq!(pin(&mut node, "a", 12).unwrap(), expected);
    }
}

#[test]
fn a_container_can_keep_to_one_cache() {
    for (align_by_uncore_cache, expected) in [(false, "2-4"), (true, "4-6")] {
        let policy = AllocationPolicy {
            align_by_uncore_cache,
            ..static_cpu_policy("0-1")
        };
        let mut node = empty_node(Shape::new(1, 8), policy);
        assert_eq!(pin(&mut node, "a", 3).unwrap(), expected);
    }
}

#[test]
fn the_topology_policies_differ_in_what_they_refuse() {
    // A pod asks for three CPUs where no NUMA node has that many free. On the first machine none
    // ever could. On the second, other pods have taken them.
    let outcomes = |topology_policy| {
        let with_reserved = |reserved| {
            let policy = AllocationPolicy {
                topology_policy,
                ..static_cpu_policy(reserved)
            };
            empty_node(Shape::new(2, 4), policy)
        };
        let too_small = with_reserved("0-1,4-5");
        let mut crowded = with_reserved("0");
        assert_eq!(pin(&mut crowded, "a", 2).unwrap(), "1-2");
        assert_eq!(pin(&mut crowded, "b", 2).unwrap(), "4-5");
        [too_small, crowded].map(|mut node| pin(&mut node, "new", 3).map_err(|it| it.reason()))
    };
    let gets = |cpus: &str| Ok(cpus.to_owned());
    let refused = || Err("TopologyAffinityError");
    assert_eq!(
        outcomes(TopologyPolicy::None),
        [gets("2-3,6"), gets("3,6-7")]
    );
    assert_eq!(
        outcomes(TopologyPolicy::BestEffort),
        outcomes(TopologyPolicy::None)
    );
    assert_eq!(
        outcomes(TopologyPolicy::Restricted),
        [gets("2-3,6"), refused()]
    );
    assert_eq!(
        outcomes(TopologyPolicy::SingleNumaNode),
        [refused(), refused()]
    );
}

#[test]
fn the_pod_scope_aligns_containers_together() {
    for (pod_scope, cpus_each, expected) in [
        (false, 2, Some("1-2,4-5")),
        (true, 2, Some("4-7")),
        (false, 3, Some("1-6")),
        (true, 3, None),
    ] {
        let policy = AllocationPolicy {
            topology_policy: TopologyPolicy::SingleNumaNode,
            pod_scope,
            ..static_cpu_policy("0")
        };
        let mut node = empty_node(Shape::new(2, 4), policy);
        let requests = ["a", "b"].map(|name| request(name, &[("cpu", cpus_each)]));
        let outcome = node.admit(&"pod".into(), "pod", &requests);
        assert_eq!(
            outcome.ok().map(|()| node.exclusive_cpus()),
            expected.map(set)
        );
    }
}

#[test]
fn later_containers_reuse_an_init_containers_cpus_but_not_a_sidecars() {
    let mut node = empty_node(Shape::new(1, 5), static_cpu_policy("0"));
    let sizes = [("sidecar", 1), ("init", 3), ("main", 2)];
    let requests = sizes.map(|(name, cpus)| request(name, &[("cpu", cpus)]));
    node.admit(&"pod".into(), "pod", &requests).unwrap();
    let containers = node.pods[&"pod".into()].containers.iter();
    let cpus: Vec<_> = containers.map(|it| it.cpus.to_string()).collect();
    assert_eq!(cpus, ["1", "2-4", "2-3"]);
}

#[test]
fn cpus_and_memory_follow_a_device() {
    let policy = AllocationPolicy {
        topology_policy: TopologyPolicy::SingleNumaNode,
        static_memory: true,
        ..static_cpu_policy("0")
    };
    let mut node = empty_node(Shape::new(2, 4), policy);
    let requests = [request("main", &[("cpu", 3), ("memory", GIB), (NIC, 1)])];
    node.devices.insert(NIC.into(), None);
    assert_eq!(
        node.admit(&"a".into(), "a", &requests),
        Err(AllocationError::PluginNotRegistered(NIC.into()))
    );

    let nic = |id: &str, healthy, numa_nodes| {
        let numa_nodes = set(numa_nodes);
        (
            id.to_owned(),
            DeviceInfo {
                healthy,
                numa_nodes,
            },
        )
    };
    let nics = [
        nic("a", false, "0"),
        nic("b", true, "1"),
        nic("c", true, "1"),
    ];
    node.devices.insert(NIC.into(), Some(nics.into()));
    node.admit(&"a".into(), "a", &requests).unwrap();
    let expected = json!({
        "container": "main",
        "cpus": "4-6",
        "mems": "1",
        "memory": {"memory": GIB},
        "devices": {NIC: ["b"]},
    });
    assert_eq!(json!(main_container(&node, "a")), expected);
    assert_eq!(
        node.admit(&"b".into(), "b", &requests)
            .unwrap_err()
            .to_string(),
        "container main doesn't fit on 1 NUMA node(s) under the topology policy single-numa-node: \
         node 0 has 0 of the 1 of example.com/nic free, node 1 has 1 of the 3 exclusive CPUs free"
    );

    for (preferred, held) in [("a", "b"), ("c", "c")] {
        node.use_preferred_devices(&"a".into(), "main", NIC, [preferred.into()].into());
        assert_eq!(
            main_container(&node, "a").devices[NIC],
            [held.into()].into()
        );
    }
    let read_back: NodeAllocations = serde_json::from_str(&node.to_annotation()).unwrap();
    assert_eq!(read_back, node);
}

#[test]
fn pinned_memory_never_straddles_another_containers_node() {
    let mut node = empty_node(Shape::new(2, 2), static_memory_policy());
    let mut admit = |pod: &str, gib| {
        node.admit(
            &pod.into(),
            pod,
            &[request("main", &[("memory", gib * GIB)])],
        )
    };
    admit("small", 1).unwrap();
    let error = admit("wide", 5).unwrap_err();
    assert!(matches!(error, AllocationError::MemoryGroups { .. }));
    admit("whole", 4).unwrap();
}

fn admitted_pod(name: &str, amount: (&str, i64), observed: ObservedAllocation) -> AdmittedPod {
    AdmittedPod {
        uid: name.into(),
        name: name.into(),
        requests: vec![request("main", &[amount])],
        observed: [("main".into(), observed)].into(),
    }
}

#[test]
fn a_new_reservation_moves_only_the_cpus_that_it_takes() {
    let pod = |name, run_state, cpus| {
        let observed = ObservedAllocation {
            run_state,
            cpus: set(cpus),
            ..ObservedAllocation::default()
        };
        admitted_pod(name, ("cpu", 2), observed)
    };
    let mut node = empty_node(Shape::new(1, 7), static_cpu_policy("0-1"));
    node.reconcile(&[
        pod("stopped", RunState::Stopped, "5-6"),
        pod("moved", RunState::Running, "1-2"),
        pod("stays", RunState::Running, "3-4"),
    ]);
    assert_eq!(main_container(&node, "stays").cpus, set("3-4"));
    assert_eq!(main_container(&node, "moved").cpus, set("2,5"));
    assert_eq!(main_container(&node, "stopped").cpus, set(""));
}

/// In kubernetes/kubernetes#131253, a NUMA node came back from a reboot with 4 MiB less, and
/// kubelet wouldn't start.
#[test]
fn a_numa_node_that_shrank_keeps_what_still_fits() {
    let mut node = empty_node(Shape::new(2, 2), static_memory_policy());
    let first = node.machine.numa_nodes.get_mut(&0).unwrap();
    first.memory.insert("memory".into(), 4 * GIB - (4 << 20));
    let observed = ObservedAllocation {
        run_state: RunState::Stopped,
        mems: set("0"),
        ..ObservedAllocation::default()
    };
    node.reconcile(&["a", "b"].map(|pod| admitted_pod(pod, ("memory", 2 * GIB), observed.clone())));
    assert_eq!(main_container(&node, "a").mems, set("0"));
    assert_eq!(main_container(&node, "b").mems, set("1"));
}
