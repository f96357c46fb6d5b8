//! Reads a cgroup's memory, and splits it into the working set and what the kernel can reclaim.

use plimsoll_node_host::cgroups::Version;

use super::{Cgroup, node, text::fields};

/// How the working set is computed. `docs/memory.md` compares the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkingSetFormula {
    /// Usage less reclaimable slab, and less clean page cache that nothing maps.
    Unreclaimable,
    /// Usage less the inactive page cache, as kubelet computes it.
    Kubelet,
}

/// The memory of a cgroup or of the node, in bytes, and its counts of page faults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUsage {
    /// The kernel's raw figure.
    pub usage: u64,
    /// Computed by the node's [`WorkingSetFormula`].
    pub working_set: u64,
    /// Clean page cache that nothing maps.
    pub reclaimable_cache: u64,
    /// Directory entries, inodes and the like.
    pub reclaimable_slab: u64,
    /// The part of the working set that is dirty cache, which can be dropped once it is written to
    /// disk. It is 0 under kubelet's formula.
    pub unwritten: u64,
    /// Anonymous memory.
    pub rss: u64,
    /// All page cache, with tmpfs and shared memory.
    pub cache: u64,
    pub mapped: u64,
    /// On v1, `memory.stat` includes this. On v2 it is `None`, and [`Cgroup::swap`] reads it.
    pub(super) swap: Option<u64>,
    pub page_faults: u64,
    pub major_page_faults: u64,
}

/// What `memory.stat` or `/proc/meminfo` says about the page cache of files on disk.
pub(super) struct FileCache {
    pub active: u64,
    pub inactive: u64,
    /// Dirty or being written.
    pub dirty: u64,
}

impl MemoryUsage {
    /// The bytes that the kernel can take back at once.
    pub fn reclaimable(&self) -> u64 {
        self.reclaimable_cache + self.reclaimable_slab
    }

    /// Fills in the working set and the reclaimable parts.
    pub(super) fn split(mut self, formula: WorkingSetFormula, files: FileCache, slab: u64) -> Self {
        let on_disk = files.active + files.inactive;
        // The rest of the cache is shared or locked memory, and the kernel doesn't say how much of
        // that is mapped, so all of it is taken to be. Otherwise a database's shared buffers would
        // make as much clean cache count as mapped, and pods would be evicted for it.
        let mapped = self
            .mapped
            .saturating_sub(self.cache.saturating_sub(on_disk));
        let unmapped = on_disk.saturating_sub(mapped);
        // The figures come from several files, and the kernel batches its counting. So they may not
        // add up, and the working set is kept from falling below the anonymous memory.
        let spare = self.usage.saturating_sub(self.rss);
        self.reclaimable_cache = unmapped.saturating_sub(files.dirty).min(spare);
        self.reclaimable_slab = slab.min(spare - self.reclaimable_cache);
        if formula == WorkingSetFormula::Unreclaimable {
            self.unwritten = unmapped
                .saturating_sub(self.reclaimable_cache)
                .min(spare - self.reclaimable());
        }
        self.working_set = match formula {
            WorkingSetFormula::Unreclaimable => self.usage - self.reclaimable(),
            WorkingSetFormula::Kubelet => self.usage.saturating_sub(files.inactive),
        };
        self
    }
}

/// The keys of `memory.stat`. The two lists correspond, except for the last entry.
const V2_KEYS: [&str; 10] = [
    "anon",
    "file",
    "file_mapped",
    "file_dirty",
    "file_writeback",
    "active_file",
    "inactive_file",
    "pgfault",
    "pgmajfault",
    "slab_reclaimable",
];
const V1_KEYS: [&str; 10] = [
    "total_rss",
    "total_cache",
    "total_mapped_file",
    "total_dirty",
    "total_writeback",
    "total_active_file",
    "total_inactive_file",
    "total_pgfault",
    "total_pgmajfault",
    "total_swap",
];

impl Cgroup {
    pub fn memory(&self) -> Option<MemoryUsage> {
        let v2 = self.version() == Version::V2;
        let usage_file = if v2 {
            "memory.current"
        } else {
            "memory.usage_in_bytes"
        };
        let usage = self.number("memory", usage_file)?;
        let stat = self.read("memory", "memory.stat", |text| {
            // v1 lists the cgroup's own figures before the totals.
            Some(if v2 {
                fields(text, V2_KEYS)
            } else {
                fields(&text[text.find("total_")?..], V1_KEYS)
            })
        })?;
        let [
            rss,
            cache,
            mapped,
            dirty,
            writeback,
            active,
            inactive,
            faults,
            major,
            swap_or_slab,
        ] = stat;
        let memory = MemoryUsage {
            usage,
            rss,
            cache,
            mapped,
            swap: (!v2).then_some(swap_or_slab),
            page_faults: faults,
            major_page_faults: major,
            ..MemoryUsage::default()
        };
        let slab = if v2 {
            swap_or_slab
        } else {
            let kernel = self
                .number("memory", "memory.kmem.usage_in_bytes")
                .unwrap_or_default();
            v1_slab(kernel, rss + mapped, node::reclaimable_slab)
        };
        let files = FileCache {
            active,
            inactive,
            dirty: dirty + writeback,
        };
        Some(memory.split(self.hierarchy.formula, files, slab))
    }

    /// Returns `None` if there is no limit.
    pub fn memory_limit(&self) -> Option<u64> {
        let file = if self.version() == Version::V2 {
            "memory.max"
        } else {
            "memory.limit_in_bytes"
        };
        self.number("memory", file).filter(|bytes| *bytes < 1 << 62)
    }

    /// The swap in use. `memory` is this cgroup's, and on v1 it already holds the answer.
    pub fn swap(&self, memory: &MemoryUsage) -> Option<u64> {
        memory
            .swap
            .or_else(|| self.number("memory", "memory.swap.current"))
    }

    /// How many of the cgroup's processes the OOM killer has killed. v1 leaves out the cgroups
    /// below.
    pub fn oom_kills(&self) -> Option<u64> {
        let file = if self.version() == Version::V2 {
            "memory.events"
        } else {
            "memory.oom_control"
        };
        self.read("memory", file, |text| Some(fields(text, ["oom_kill"])[0]))
    }

    /// The part of [`Self::oom_kills`] that happened in child cgroups that have since been removed.
    /// Only v2 keeps that count.
    pub fn oom_kills_in_removed(&self) -> Option<u64> {
        let all = (self.version() == Version::V2).then(|| self.oom_kills())??;
        let entries = std::fs::read_dir(self.folder("memory")?).ok()?.flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let kills_in = |name: &str| {
            Self::new(self.hierarchy.clone(), [self.path(), "/", name].concat()).oom_kills()
        };
        let in_children = children.filter_map(|child| kills_in(child.file_name().to_str()?));
        Some(all.saturating_sub(in_children.sum()))
    }
}

/// Estimates reclaimable slab on v1, which has only one figure for all kernel memory. Page tables
/// take 8 bytes of that for each mapped page of 4 KiB, and the result can't exceed the whole
/// machine's reclaimable slab.
fn v1_slab(kernel: u64, mapped: u64, of_machine: impl FnOnce() -> Option<u64>) -> u64 {
    let rest = kernel.saturating_sub(mapped / 512);
    // Every machine has this much, so most cgroups are spared the read of `/proc/meminfo`.
    if rest <= 4 << 20 {
        rest
    } else {
        rest.min(of_machine().unwrap_or(rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn v2_keeps_what_the_kernel_cannot_drop() {
        let top = tempfile::tempdir().unwrap();
        let stat = "anon 100\nfile 900\nshmem 200\nfile_mapped 250\nfile_dirty 30\nfile_writeback \
                    20\ninactive_file 100\nactive_file 600\nslab_reclaimable \
                    400\nslab_unreclaimable 10\n";
        let files = [
            ("memory.current", "1410\n"),
            ("memory.stat", stat),
            ("memory.max", "max\n"),
        ];
        let cgroup = Cgroup::fake(top.path(), Version::V2, &files);
        let memory = cgroup.memory().unwrap();
        assert_eq!(
            (memory.reclaimable_cache, memory.reclaimable_slab),
            (600, 400)
        );
        assert_eq!(memory.working_set, 100 + 200 + 50 + 30 + 20 + 10);
        assert_eq!(memory.unwritten, 30 + 20);
        assert_eq!(cgroup.memory_limit(), None);
    }

    #[test]
    fn kills_in_containers_that_still_run_are_not_those_of_removed_ones() {
        let top = tempfile::tempdir().unwrap();
        let files = [
            ("memory.events", "oom 9\noom_kill 5\n"),
            ("a.scope/memory.events", "oom 1\noom_kill 2\n"),
        ];
        let count = |version| Cgroup::fake(top.path(), version, &files).oom_kills_in_removed();
        assert_eq!([Version::V2, Version::V1].map(count), [Some(3), None]);
    }

    #[test]
    fn shared_memory_counts_once_whether_it_is_mapped_or_not() {
        let held = |mapped| {
            let memory = MemoryUsage {
                usage: 1000,
                cache: 1000,
                mapped,
                ..MemoryUsage::default()
            };
            memory
                .split(
                    WorkingSetFormula::Unreclaimable,
                    FileCache {
                        active: 100,
                        inactive: 500,
                        dirty: 0,
                    },
                    0,
                )
                .working_set
        };
        assert_eq!([0, 400, 450].map(held), [400, 400, 450]);
    }

    #[test]
    fn v1_reads_the_figures_that_cover_the_groups_below() {
        let top = tempfile::tempdir().unwrap();
        let files = [
            ("memory.usage_in_bytes", "3024\n"),
            ("memory.kmem.usage_in_bytes", "1000\n"),
            ("memory.limit_in_bytes", "9223372036854771712\n"),
            (
                "memory.stat",
                "cache 1\nrss 1\nactive_file 1\ntotal_cache 1000\ntotal_rss \
                 1024\ntotal_active_file 1000\n",
            ),
        ];
        let cgroup = Cgroup::fake(top.path(), Version::V1, &files);
        let memory = cgroup.memory().unwrap();
        assert_eq!(
            (
                memory.working_set,
                memory.reclaimable_cache,
                memory.reclaimable_slab
            ),
            (1026, 1000, 998)
        );
        assert_eq!(cgroup.memory_limit(), None);
    }

    #[test]
    fn v1_counts_kernel_memory_that_cannot_be_slab_as_held() {
        assert_eq!(v1_slab(10 * MIB, 1024 * MIB, || Some(100 * MIB)), 8 * MIB);
        assert_eq!(v1_slab(500 * MIB, 0, || Some(100 * MIB)), 100 * MIB);
    }

    #[test]
    fn kubelets_formula_drops_only_the_inactive_cache() {
        let files = FileCache {
            active: 600,
            inactive: 100,
            dirty: 0,
        };
        let memory = MemoryUsage {
            usage: 1000,
            ..MemoryUsage::default()
        }
        .split(WorkingSetFormula::Kubelet, files, 200);
        assert_eq!((memory.working_set, memory.reclaimable()), (900, 900));
    }

    #[test]
    fn figures_from_different_moments_never_hide_anonymous_memory() {
        let files = FileCache {
            active: 5000,
            inactive: 0,
            dirty: 0,
        };
        let memory = MemoryUsage {
            usage: 1000,
            rss: 300,
            ..MemoryUsage::default()
        }
        .split(WorkingSetFormula::Unreclaimable, files, 5000);
        assert_eq!((memory.working_set, memory.reclaimable()), (300, 700));
    }
}
