//! Which of some free CPUs to take: whole cores first, close together, and from the fullest part
//! that has room.

use std::cmp::Reverse;

use plimsoll_model::CpuSet;

use crate::{Machine, Policy};

/// `count` of `from`, or all of it.
pub(crate) fn pick(machine: &Machine, policy: &Policy, from: &CpuSet, count: usize) -> CpuSet {
    if from.len() <= count {
        return from.clone();
    }
    let zones: Vec<_> = machine
        .zones
        .values()
        .map(|zone| &zone.cpus & from)
        .filter(|cpus| !cpus.is_empty())
        .collect();
    if policy.distribute && zones.len() > 1 && zones.iter().all(|zone| zone.len() < count) {
        let step = Some(machine.threads())
            .filter(|threads| count.is_multiple_of(*threads))
            .unwrap_or(1);
        let shares = even_shares(&Vec::from_iter(zones.iter().map(CpuSet::len)), count, step);
        let parts = Vec::from_iter(
            zones
                .iter()
                .zip(shares)
                .map(|(zone, share)| pick(machine, policy, zone, share)),
        );
        return parts.iter().collect();
    }
    let cache = tightest(&machine.caches, from, count).filter(|_| policy.by_cache);
    let from = cache.as_ref().unwrap_or(from);

    let mut levels = vec![&zones[..], &machine.sockets];
    levels.sort_by_key(|groups| groups.len());
    levels.extend(policy.by_cache.then_some(&machine.caches[..]));
    levels.push(&machine.cores);
    let whole = machine.whole_cores(from);
    let mut taken = pack(
        &levels,
        &whole,
        whole.len().min(count - count % machine.threads()),
    );
    // The rest comes from cores that are broken already, near what is taken.
    while taken.len() < count {
        let left = from - &taken;
        let near = &left & &machine.cpus_in(&machine.zones_of(&taken));
        let left = if near.is_empty() { left } else { near };
        let cpu = tightest(&machine.cores, &left, 1).unwrap_or(left).first();
        taken = taken.iter().chain(cpu).collect();
    }
    taken
}

/// What `from` has of the group in which it has the fewest CPUs, but at least `count`.
fn tightest(groups: &[CpuSet], from: &CpuSet, count: usize) -> Option<CpuSet> {
    let roomy = groups.iter().filter(|group| group.overlap(from) >= count);
    roomy
        .min_by_key(|group| group.overlap(from))
        .map(|group| group & from)
}

/// At each level, as few groups as will do.
fn pack(levels: &[&[CpuSet]], from: &CpuSet, count: usize) -> CpuSet {
    let [groups, finer @ ..] = levels else {
        return from.iter().take(count).collect();
    };
    let mut parts: Vec<_> = groups
        .iter()
        .filter(|group| group.meets(from))
        .map(|group| group & from)
        .collect();
    parts.sort_by_key(|part| Reverse(part.len()));
    let mut taken = CpuSet::default();
    for (index, largest) in parts.iter().enumerate() {
        let missing = count.saturating_sub(taken.len());
        if largest.len() >= missing {
            let last = tightest(&parts[index..], from, missing).unwrap_or_default();
            return &taken | &pack(finer, &last, missing);
        }
        taken = &taken | largest;
    }
    taken
}

/// Deals `count` out in steps, always to the one that has the least and has room.
fn even_shares(rooms: &[usize], count: usize, step: usize) -> Vec<usize> {
    let (mut shares, mut left) = (vec![0; rooms.len()], count);
    for step in [step, 1] {
        while left >= step
            && let Some(next) = (0..rooms.len())
                .filter(|it| shares[*it] + step <= rooms[*it])
                .min_by_key(|it| shares[*it])
        {
            shares[next] += step;
            left -= step;
        }
    }
    shares
}
