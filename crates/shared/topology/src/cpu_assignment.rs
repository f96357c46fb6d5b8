//! Chooses which of the free CPUs a container gets. It takes whole cores first, keeps them close
//! together, and uses the fullest NUMA node, socket or cache that has room, to limit fragmentation.

use std::cmp::Reverse;

use plimsoll_model::CpuSet;

use crate::{AllocationPolicy, MachineTopology};

/// Takes `count` CPUs of `available`, or all of them if there are no more.
pub(crate) fn take_by_topology(
    machine: &MachineTopology,
    policy: &AllocationPolicy,
    available: &CpuSet,
    count: usize,
) -> CpuSet {
    if available.len() <= count {
        return available.clone();
    }
    let by_numa_node: Vec<_> = machine
        .numa_nodes
        .values()
        .map(|node| &node.cpus & available)
        .filter(|cpus| !cpus.is_empty())
        .collect();
    let needs_several_nodes =
        by_numa_node.len() > 1 && by_numa_node.iter().all(|cpus| cpus.len() < count);
    if policy.distribute_across_numa && needs_several_nodes {
        return take_distributed(machine, policy, &by_numa_node, count);
    }

    let one_cache =
        best_fit(&machine.caches, available, count).filter(|_| policy.align_by_uncore_cache);
    let available = one_cache.as_ref().unwrap_or(available);

    // A socket may hold several NUMA nodes or the reverse. The coarser level comes first.
    let mut levels = vec![&by_numa_node[..], &machine.sockets];
    levels.sort_by_key(|groups| groups.len());
    if policy.align_by_uncore_cache {
        levels.push(&machine.caches);
    }
    levels.push(&machine.cores);
    let whole_cores = machine.whole_cores(available);
    let in_whole_cores = count - count % machine.threads_per_core();
    let mut taken = take_packed(&levels, &whole_cores, whole_cores.len().min(in_whole_cores));

    // The rest comes from cores that are partly used already, on the same NUMA nodes if possible.
    while taken.len() < count {
        let left = available - &taken;
        let near = &left & &machine.cpus_of(&machine.numa_ids_of(&taken));
        let candidates = if near.is_empty() { left } else { near };
        let core = best_fit(&machine.cores, &candidates, 1).unwrap_or(candidates);
        taken = taken.iter().chain(core.first()).collect();
    }
    taken
}

/// Takes an even share from each NUMA node, in whole cores if `count` allows that.
fn take_distributed(
    machine: &MachineTopology,
    policy: &AllocationPolicy,
    by_numa_node: &[CpuSet],
    count: usize,
) -> CpuSet {
    let threads = machine.threads_per_core();
    let step = if count.is_multiple_of(threads) {
        threads
    } else {
        1
    };
    let capacities: Vec<_> = by_numa_node.iter().map(CpuSet::len).collect();
    let parts: Vec<_> = by_numa_node
        .iter()
        .zip(even_shares(&capacities, count, step))
        .map(|(cpus, share)| take_by_topology(machine, policy, cpus, share))
        .collect();
    parts.iter().collect()
}

/// The available CPUs of the group that has the fewest of them, but at least `count`.
fn best_fit(groups: &[CpuSet], available: &CpuSet, count: usize) -> Option<CpuSet> {
    groups
        .iter()
        .filter(|group| group.overlap(available) >= count)
        .min_by_key(|group| group.overlap(available))
        .map(|group| group & available)
}

/// Takes CPUs from as few groups as possible at each level, from the coarsest level to the finest.
fn take_packed(levels: &[&[CpuSet]], available: &CpuSet, count: usize) -> CpuSet {
    let [groups, finer_levels @ ..] = levels else {
        return available.iter().take(count).collect();
    };
    let mut parts: Vec<_> = groups
        .iter()
        .filter(|group| group.intersects(available))
        .map(|group| group & available)
        .collect();
    parts.sort_by_key(|part| Reverse(part.len()));
    let mut taken = CpuSet::default();
    for (index, largest) in parts.iter().enumerate() {
        let missing = count.saturating_sub(taken.len());
        if largest.len() >= missing {
            let last = best_fit(&parts[index..], available, missing).unwrap_or_default();
            return &taken | &take_packed(finer_levels, &last, missing);
        }
        taken = &taken | largest;
    }
    taken
}

/// Splits `count` into shares that are as even as the capacities allow. It adds `step` at a time to
/// the smallest share that has room, and then hands out the remainder one by one.
fn even_shares(capacities: &[usize], count: usize, step: usize) -> Vec<usize> {
    let mut shares = vec![0; capacities.len()];
    let mut left = count;
    for step in [step, 1] {
        while left >= step {
            let with_room = (0..shares.len()).filter(|&it| shares[it] + step <= capacities[it]);
            let Some(smallest) = with_room.min_by_key(|&it| shares[it]) else {
                break;
            };
            shares[smallest] += step;
            left -= step;
        }
    }
    shares
}
