//! Samples page cache refaults, to detect thrashing.
//!
//! It reads nothing while memory has room, and one file while memory is full. It reads the pods'
//! cgroups only while the machine refaults pages that it has just dropped.

use std::fs;

use plimsoll_base::task::blocking;
use plimsoll_node_stats::{Cgroup, PsiResource, StatsReader};
use tokio::time::Instant;

use crate::{
    ActivePod,
    policy::{
        signal::Observations,
        thrashing::{self, Episode, RefaultCounters, Thrashing},
    },
};

/// The counter of recent refaults: the kernel activates a page that returns so soon that a little
/// more cache would have kept it. The second name is the one before Linux 5.9.
const RECENT_REFAULTS: [&str; 2] = ["workingset_activate_file", "workingset_activate"];
/// The counter of all refaults on cgroup v1. Older kernels have none, and there the count of all
/// charged pages stands in.
const REFAULTS: [&str; 3] = [
    "total_workingset_refault_file",
    "total_workingset_refault",
    "total_pgpgin",
];

/// Keeps the counters and samples from one check to the next.
#[derive(Default)]
pub struct ThrashingDetector {
    /// The time of the last check, and the machine's recent refaults at that time.
    machine: Option<(Instant, u64)>,
    pods: Vec<RefaultCounters>,
    episode: Episode,
}

impl ThrashingDetector {
    /// Takes a sample if one is due, and returns the evidence if it completes an episode.
    pub async fn check(
        &mut self,
        observations: &Observations,
        reader: &StatsReader,
        active_pods: impl FnOnce() -> Vec<ActivePod>,
    ) -> Option<Thrashing> {
        let Some((signal, observation)) = thrashing::full_memory(observations) else {
            *self = Self::default();
            return None;
        };
        let now = Instant::now();
        if self
            .machine
            .is_some_and(|(then, _)| now - then < thrashing::PERIOD)
        {
            return None;
        }
        let recent = bytes(&fs::read_to_string("/proc/vmstat").ok()?, &RECENT_REFAULTS)?;
        let (then, before) = self.machine.replace((now, recent))?;
        let machine = recent.saturating_sub(before);
        let time = now - then;
        if !thrashing::is_significant(machine, time) {
            *self = Self {
                machine: self.machine,
                ..Self::default()
            };
            return None;
        }
        let reader = reader.clone();
        let pods = active_pods();
        let read = move || Vec::from_iter(pods.iter().filter_map(|pod| counters(pod, &reader)));
        let pods = blocking(read).await;
        let before = std::mem::replace(&mut self.pods, pods);
        let totals = self.episode.add(
            thrashing::sample(&before, &self.pods, machine, time),
            observation.cache,
        )?;
        Some(Thrashing {
            signal,
            observation,
            totals,
        })
    }
}

fn counters(pod: &ActivePod, reader: &StatsReader) -> Option<RefaultCounters> {
    let cgroup = pod.cgroup(reader)?;
    let table = fs::read_to_string(cgroup.folder("memory")?.join("memory.stat")).ok()?;
    let mut containers = pod
        .running_containers()
        .filter_map(|(_, id)| cgroup.container(id));
    Some(RefaultCounters {
        uid: pod.uid(),
        refaults: bytes(&table, &REFAULTS).unwrap_or_default(),
        recent: bytes(&table, &RECENT_REFAULTS).filter(|_| !table.contains("total_")),
        stalled: cgroup
            .pressure(PsiResource::Memory)
            .map(|pressure| pressure.some.total_micros),
        at_limit: is_at_limit(&cgroup) || containers.any(|container| is_at_limit(&container)),
    })
}

/// The kernel reclaims pages in batches, so a cgroup at its limit stays a little below it.
fn is_at_limit(cgroup: &Cgroup) -> bool {
    cgroup.memory_limit().is_some_and(|limit| {
        cgroup
            .memory()
            .is_some_and(|memory| memory.usage >= limit / 4 * 3)
    })
}

/// Reads the first of these page counters that the table has, in bytes.
fn bytes(table: &str, keys: &[&str]) -> Option<u64> {
    let pages = |key: &&str| {
        table
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    };
    keys.iter()
        .find_map(pages)
        .map(|pages: u64| pages.saturating_mul(rustix::param::page_size() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_best_counter_that_the_kernel_has() {
        let page = rustix::param::page_size() as u64;
        let new =
            "total_pgpgin 9\ntotal_workingset_refault_anon 5\ntotal_workingset_refault_file 2\n";
        assert_eq!(
            (bytes(new, &REFAULTS), bytes("total_pgpgin 9\n", &REFAULTS)),
            (Some(2 * page), Some(9 * page))
        );
        assert_eq!(
            bytes("workingset_activate_anon 5\n", &RECENT_REFAULTS),
            None
        );
    }
}
