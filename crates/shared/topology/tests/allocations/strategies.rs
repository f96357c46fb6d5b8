//! Generates the machines, policies and steps of a random history.

use plimsoll_topology::{AllocationPolicy, MachineTopology, TopologyPolicy};
use proptest::{collection::vec, prelude::*};

use crate::fixtures::{GIB, Shape};

const MAX_CPUS: u32 = 512;

#[derive(Clone, Debug)]
pub enum Step {
    Admit(Vec<ContainerSize>),
    /// The pod at this index, modulo their number, ends.
    Exit(usize),
    /// The agent starts again, and finds its containers in these states, repeated as needed.
    Crash(Vec<Found>),
    Configure {
        policy: AllocationPolicy,
        reserved_count: usize,
    },
    /// These CPUs go offline, and all others are online.
    Unplug(Vec<u32>),
}

#[derive(Clone, Copy, Debug)]
pub struct ContainerSize {
    pub is_init: bool,
    pub cpus: i64,
    pub gib: i64,
    pub nics: i64,
}

/// How a container is found at a start. All but the first are what a crash at a bad moment leaves.
#[derive(Clone, Copy, Debug)]
pub enum Found {
    InPlace,
    Stopped,
    NotStarted,
    Unpinned,
    OnOthersCpus,
    OnMadeUpCpus,
}

pub fn machines() -> impl Strategy<Value = MachineTopology> {
    let numa_nodes = prop_oneof![4 => 1..=2u32, 2 => Just(4), 1 => Just(8), 1 => Just(16)];
    let threads = prop_oneof![Just(1u32), Just(2), Just(4)];
    let dimensions = (numa_nodes, 1..=2u32, 1..=16u32, threads, any::<bool>());
    let random = dimensions.prop_map(|(numa_nodes, sockets, cores, threads, interleaved)| {
        let shape = Shape {
            numa_nodes,
            sockets_per_numa_node: sockets,
            cores_per_socket: cores.min(MAX_CPUS / (numa_nodes * sockets * threads)),
            threads_per_core: threads,
            interleaved,
        };
        shape.build()
    });
    let largest = Shape::new(4, 64).two_threads().interleaved().build();
    prop_oneof![1 => Just(Shape::many_sockets().build()), 1 => Just(largest), 6 => random]
}

pub fn policies() -> impl Strategy<Value = AllocationPolicy> {
    const TOPOLOGY_POLICIES: [TopologyPolicy; 4] = [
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
        |(static_cpus, reserved, flags, policy_index)| AllocationPolicy {
            static_cpus,
            reserved_cpus: reserved.into_iter().collect(),
            full_pcpus_only: flags[0],
            strict_cpu_reservation: flags[1],
            distribute_across_numa: flags[2],
            align_by_uncore_cache: flags[3],
            topology_policy: TOPOLOGY_POLICIES[policy_index],
            pod_scope: flags[4],
            static_memory: flags[5],
            reserved_memory: [(0, [("memory".into(), GIB)].into())].into(),
        },
    )
}

fn container_sizes() -> impl Strategy<Value = ContainerSize> {
    let even = (1..8i64).prop_map(|pairs| pairs * 2);
    let cpus = prop_oneof![6 => 0..5i64, 2 => even, 1 => 0..150i64];
    let nics = prop_oneof![4 => Just(0), 1 => 1..3i64];
    (prop::bool::weighted(0.3), cpus, 0..3i64, nics).prop_map(|(is_init, cpus, gib, nics)| {
        ContainerSize {
            is_init,
            cpus,
            gib,
            nics,
        }
    })
}

fn found_states() -> impl Strategy<Value = Found> {
    (0..12u8).prop_map(|number| match number {
        0..=5 => Found::InPlace,
        6 | 7 => Found::Stopped,
        8 => Found::NotStarted,
        9 => Found::Unpinned,
        10 => Found::OnOthersCpus,
        _ => Found::OnMadeUpCpus,
    })
}

pub fn steps() -> impl Strategy<Value = Step> {
    let configure = (policies(), 0..4usize).prop_map(|(policy, reserved_count)| Step::Configure {
        policy,
        reserved_count,
    });
    prop_oneof![
        8 => vec(container_sizes(), 1..4).prop_map(Step::Admit),
        3 => any::<usize>().prop_map(Step::Exit),
        2 => vec(found_states(), 1..8).prop_map(Step::Crash),
        2 => configure,
        1 => vec(1..40u32, 0..12).prop_map(Step::Unplug),
    ]
}
