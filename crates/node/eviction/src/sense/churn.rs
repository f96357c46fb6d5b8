//! Follows how much cache is read again. It reads nothing while memory has room, one file while it
//! is full, and the pods' figures only while the machine is reading again what it has just dropped.

use std::fs;

use plimsoll_node_stats::{Cgroup, Resource, StatsReader};
use tokio::time::Instant;

use super::blocking;
use crate::{
    ActivePod,
    decide::{
        signal::Readings,
        thrash::{self, Counters, Episode, Thrashing},
    },
};

/// The kernel activates a page that comes back so soon that a little more cache would have kept it.
/// The second name is that before Linux 5.9.
const RECENT: [&str; 2] = ["workingset_activate_file", "workingset_activate"];
/// Older kernels count no refaults on cgroup v1, where all the pages that were charged stand in.
const REFAULTS: [&str; 3] = [
    "total_workingset_refault_file",
    "total_workingset_refault",
    "total_pgpgin",
];

#[derive(Default)]
pub struct Churn {
    /// The time of the last look, and the machine's recent refaults then.
    machine: Option<(Instant, u64)>,
    pods: Vec<Counters>,
    episode: Episode,
}

impl Churn {
    pub async fn look(
        &mut self,
        readings: &Readings,
        reader: &StatsReader,
        active_pods: impl FnOnce() -> Vec<ActivePod>,
    ) -> Option<Thrashing> {
        let Some((signal, level)) = thrash::full(readings) else {
            *self = Self::default();
            return None;
        };
        let now = Instant::now();
        if self
            .machine
            .is_some_and(|(then, _)| now - then < thrash::PERIOD)
        {
            return None;
        }
        let recent = bytes(&fs::read_to_string("/proc/vmstat").ok()?, &RECENT)?;
        let (then, before) = self.machine.replace((now, recent))?;
        let (machine, time) = (recent.saturating_sub(before), now - then);
        if !thrash::is_notable(machine, time) {
            *self = Self {
                machine: self.machine,
                ..Self::default()
            };
            return None;
        }
        let (reader, active_pods) = (reader.clone(), active_pods());
        let pods = blocking(move || {
            Vec::from_iter(active_pods.iter().filter_map(|pod| counters(pod, &reader)))
        })
        .await;
        let before = std::mem::replace(&mut self.pods, pods);
        let over = self.episode.add(
            thrash::sample(&before, &self.pods, machine, time),
            level.cache,
        )?;
        Some(Thrashing {
            signal,
            level,
            over,
        })
    }
}

fn counters(tenant: &ActivePod, reader: &StatsReader) -> Option<Counters> {
    let group = tenant.cgroup(reader)?;
    let table = fs::read_to_string(group.folder("memory")?.join("memory.stat")).ok()?;
    let mut containers = tenant
        .containers()
        .filter_map(|(_, id)| group.container(id));
    Some(Counters {
        uid: tenant.uid(),
        refaults: bytes(&table, &REFAULTS).unwrap_or_default(),
        recent: bytes(&table, &RECENT).filter(|_| !table.contains("total_")),
        stalled: group
            .pressure(Resource::Memory)
            .map(|pressure| pressure.some.total_micros),
        confined: is_at_limit(&group) || containers.any(|container| is_at_limit(&container)),
    })
}

/// Reclaim frees pages in batches, so usage hovers a little below a limit that binds.
fn is_at_limit(group: &Cgroup) -> bool {
    group.memory_limit().is_some_and(|limit| {
        group
            .memory()
            .is_some_and(|memory| memory.usage >= limit / 4 * 3)
    })
}

/// The first of these counts of pages that the table has.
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
        assert_eq!(bytes("workingset_activate_anon 5\n", &RECENT), None);
    }
}
