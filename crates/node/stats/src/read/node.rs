//! The figures of the node as a whole.

use plimsoll_node_host::{cgroups::Version, machine};

use super::{
    Cgroup, Memory, Pressure, Resource, StatsReader, WorkingSetFormula,
    memory::FileCache,
    pressure,
    text::{self, fields},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeMemory {
    pub capacity: u64,
    /// The signal `memory.available`.
    pub available: u64,
    pub memory: Memory,
}

impl StatsReader {
    /// The cgroup that the node is confined to, if it runs in a container or a sandbox.
    pub fn enclosure(&self) -> Option<Cgroup> {
        let top = self.cgroup("/".into());
        let folder = top.folder("memory")?;
        let enclosed = match top.version() {
            Version::V1 => !folder.join("release_agent").exists(),
            Version::V2 => folder.join("memory.current").exists(),
        };
        enclosed.then_some(top)
    }

    /// A node in an enclosure uses what that does, and has available what both it and the machine
    /// have left. Otherwise its page faults are left at 0: the kernel adds those up over all CPUs,
    /// and this is polled.
    pub fn node_memory(&self) -> Option<NodeMemory> {
        let whole = text::record("/proc/meminfo", |text| {
            Some(of_machine(text, self.host.formula))
        })?;
        if let Some((memory, limit)) = self
            .enclosure()
            .and_then(|top| Some((top.memory()?, top.memory_limit())))
        {
            let capacity = limit.map_or(whole.capacity, |limit| limit.min(whole.capacity));
            let available = capacity
                .saturating_sub(memory.working_set)
                .min(whole.available);
            return Some(NodeMemory {
                capacity,
                available,
                memory,
            });
        }
        Some(whole)
    }

    pub(crate) fn node_memory_with_faults(&self) -> Option<NodeMemory> {
        let mut node = self.node_memory()?;
        if node.memory.page_faults == 0 {
            [node.memory.page_faults, node.memory.major_page_faults] =
                text::table("/proc/vmstat", |text| {
                    Some(fields(text, ["pgfault", "pgmajfault"]))
                })?;
        }
        Some(node)
    }

    /// The CPU time that the node has used, in nanoseconds.
    pub fn node_cpu(&self) -> Option<u64> {
        self.cgroup("/".into()).cpu_time().or_else(|| {
            text::record("/proc/stat", |text| {
                let ticks = text
                    .lines()
                    .next()?
                    .split_ascii_whitespace()
                    .skip(1)
                    .filter_map(text::number);
                // All but idle, waiting and stolen time. Guests' time is in the first two already.
                let busy: u64 = ticks
                    .take(7)
                    .enumerate()
                    .filter(|(at, _)| !matches!(at, 3 | 4))
                    .map(|t| t.1)
                    .sum();
                Some(busy * (1_000_000_000 / rustix::param::clock_ticks_per_second()))
            })
        })
    }

    /// Of the whole machine. `None` where the kernel keeps no such figures.
    pub fn node_pressure(&self, resource: Resource) -> Option<Pressure> {
        text::record(
            ["/proc/pressure/", resource.name()].concat(),
            pressure::parse,
        )
    }

    /// The machine's processes and threads, and the most that it allows.
    pub fn node_tasks(&self) -> Option<(u64, u64)> {
        let now = text::record("/proc/loadavg", |text| {
            text::number(text.split_once('/')?.1.split(' ').next()?)
        })?;
        Some((now, machine::pid_limit().ok()?))
    }
}

pub(super) fn reclaimable_slab() -> Option<u64> {
    text::record("/proc/meminfo", |text| {
        Some(fields(text, ["SReclaimable:"])[0] << 10)
    })
}

fn of_machine(meminfo: &str, formula: WorkingSetFormula) -> NodeMemory {
    let bytes = |keys| fields::<4>(meminfo, keys).map(|kibibytes| kibibytes << 10);
    let [capacity, free, huge, slab] =
        bytes(["MemTotal:", "MemFree:", "Hugetlb:", "SReclaimable:"]);
    let [rss, cached, buffers, mapped] = bytes(["AnonPages:", "Cached:", "Buffers:", "Mapped:"]);
    let [active, inactive, dirty, writeback] =
        bytes(["Active(file):", "Inactive(file):", "Dirty:", "Writeback:"]);
    let [swap_total, swap_free] =
        fields(meminfo, ["SwapTotal:", "SwapFree:"]).map(|kibibytes| kibibytes << 10);
    let (cache, swap) = (cached + buffers, Some(swap_total.saturating_sub(swap_free)));
    // Huge pages are a resource of their own: neither used nor available. Kubelet sees only what
    // the root cgroup does.
    let (usage, room) = match formula {
        WorkingSetFormula::Unreclaimable => (
            capacity.saturating_sub(free + huge),
            capacity.saturating_sub(huge),
        ),
        WorkingSetFormula::Kubelet => (rss + cache, capacity),
    };
    let files = FileCache {
        active,
        inactive,
        dirty: dirty + writeback,
    };
    let memory = Memory {
        usage,
        rss,
        cache,
        mapped,
        swap,
        ..Memory::default()
    }
    .split(formula, files, slab);
    NodeMemory {
        capacity,
        available: room.saturating_sub(memory.working_set),
        memory,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_free_or_reclaimable_is_available_and_huge_pages_are_not() {
        let meminfo = "MemTotal: 1000 kB\nMemFree: 100 kB\nCached: 400 kB\nActive(file): 300 \
                       kB\nInactive(file): 50 kB\nDirty: 10 kB\nAnonPages: 200 kB\nMapped: 90 \
                       kB\nSReclaimable: 60 kB\nHugetlb: 200 kB\n";
        let held = of_machine(meminfo, WorkingSetFormula::Unreclaimable);
        assert_eq!(
            (held.available >> 10, held.memory.working_set >> 10),
            (100 + 300 + 60, 340)
        );
        let kubelet = of_machine(meminfo, WorkingSetFormula::Kubelet);
        assert_eq!(
            (kubelet.available >> 10, kubelet.memory.working_set >> 10),
            (450, 550)
        );
    }

    #[test]
    fn reads_this_machine_without_cgroups() {
        let reader = StatsReader::new(None, WorkingSetFormula::Unreclaimable);
        let node = reader.node_memory_with_faults().unwrap();
        assert_eq!(node.capacity, machine::memory_bytes().unwrap());
        assert!(
            node.memory.working_set > 0
                && node.memory.page_faults > 0
                && node.available < node.capacity
        );
        assert!(reader.node_cpu().unwrap() > 0);
        assert!(
            reader
                .node_tasks()
                .is_some_and(|(now, most)| 0 < now && now < most)
        );
    }
}
