//! Reads the stats of the node as a whole.

use plimsoll_node_host::{cgroups::Version, machine};

use super::{
    Cgroup, MemoryUsage, Psi, PsiResource, StatsReader, WorkingSetFormula,
    memory::FileCache,
    pressure,
    text::{self, fields},
};

/// The node's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeMemory {
    pub capacity: u64,
    /// The signal `memory.available`.
    pub available: u64,
    pub memory: MemoryUsage,
}

/// The number of processes and threads on the machine, and the most that the kernel allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskCount {
    pub current: u64,
    pub limit: u64,
}

impl StatsReader {
    /// The cgroup that the node is confined to, if it runs in a container or a sandbox.
    pub fn enclosing_cgroup(&self) -> Option<Cgroup> {
        let top = self.cgroup("/".into());
        let folder = top.folder("memory")?;
        let enclosed = match top.version() {
            Version::V1 => !folder.join("release_agent").exists(),
            Version::V2 => folder.join("memory.current").exists(),
        };
        enclosed.then_some(top)
    }

    /// Reads the node's memory. A node in a container uses what that container uses, and has
    /// available what both the container and the machine have left.
    ///
    /// On a whole machine, the page faults are left at 0. The kernel has to add them up over all
    /// CPUs, and the eviction manager polls this function.
    pub fn node_memory(&self) -> Option<NodeMemory> {
        let whole = text::read_once("/proc/meminfo", |text| {
            Some(of_machine(text, self.hierarchy.formula))
        })?;
        if let Some((memory, limit)) = self
            .enclosing_cgroup()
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

    /// Like [`Self::node_memory`], with the page faults.
    pub(crate) fn node_memory_with_faults(&self) -> Option<NodeMemory> {
        let mut node = self.node_memory()?;
        if node.memory.page_faults == 0 {
            let read = |text: &str| Some(fields(text, ["pgfault", "pgmajfault"]));
            let [all, major] = text::read_to_end("/proc/vmstat", read)?;
            node.memory.page_faults = all;
            node.memory.major_page_faults = major;
        }
        Some(node)
    }

    /// The CPU time that the node has used, in nanoseconds.
    pub fn node_cpu(&self) -> Option<u64> {
        let from_cgroup = self.cgroup("/".into()).cpu_time();
        from_cgroup.or_else(|| text::read_once("/proc/stat", busy_nanos))
    }

    /// The machine's pressure stall information, or `None` if the kernel keeps none.
    pub fn node_pressure(&self, resource: PsiResource) -> Option<Psi> {
        text::read_once(
            ["/proc/pressure/", resource.name()].concat(),
            pressure::parse,
        )
    }

    pub fn node_tasks(&self) -> Option<TaskCount> {
        let current = text::read_once("/proc/loadavg", |text| {
            text::number(text.split_once('/')?.1.split(' ').next()?)
        })?;
        Some(TaskCount {
            current,
            limit: machine::pid_limit().ok()?,
        })
    }
}

/// Adds up the CPU time in `/proc/stat`, without idle, I/O wait and stolen time. The time of guests
/// is already part of `user` and `nice`.
fn busy_nanos(stat: &str) -> Option<u64> {
    const IDLE: usize = 3;
    const IO_WAIT: usize = 4;
    const STEAL: usize = 7;
    let columns = stat.lines().next()?.split_ascii_whitespace().skip(1);
    let busy_ticks: u64 = columns
        .filter_map(text::number)
        .take(STEAL)
        .enumerate()
        .filter(|(column, _)| !matches!(*column, IDLE | IO_WAIT))
        .map(|(_, ticks)| ticks)
        .sum();
    Some(busy_ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second()))
}

pub(super) fn reclaimable_slab() -> Option<u64> {
    text::read_once("/proc/meminfo", |text| {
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
    let cache = cached + buffers;
    let swap = Some(swap_total.saturating_sub(swap_free));
    // Huge pages are a resource of their own, so they count as neither used nor available.
    // kubelet's formula counts only what the root cgroup accounts for.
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
    let memory = MemoryUsage {
        usage,
        rss,
        cache,
        mapped,
        swap,
        ..MemoryUsage::default()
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
                .is_some_and(|tasks| 0 < tasks.current && tasks.current < tasks.limit)
        );
    }
}
