//! A cgroup's memory, split into what it holds and what the kernel can take back.

use plimsoll_node_host::cgroups::Version;

use super::{Cgroup, node, text::fields};

/// What the working set means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkingSetFormula {
    /// Usage without reclaimable slab, and without clean cache that nothing maps.
    Unreclaimable,
    /// Usage without the inactive cache.
    Kubelet,
}

/// Bytes, but for the two counters at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// The kernel's raw figure.
    pub usage: u64,
    /// By the node's [`WorkingSetFormula`].
    pub working_set: u64,
    /// Clean page cache that nothing maps.
    pub reclaimable_cache: u64,
    /// Directory entries, inodes and the like.
    pub reclaimable_slab: u64,
    /// Of a [`WorkingSetFormula::Unreclaimable`] working set, the cache that can be dropped once it has been written
    /// to disk.
    pub unwritten: u64,
    /// Anonymous memory.
    pub rss: u64,
    /// All page cache, with tmpfs and shared memory.
    pub cache: u64,
    pub mapped: u64,
    /// v1 gives this for nothing; on v2 it is `None`, and [`Cgroup::swap`] reads it.
    pub(super) swap: Option<u64>,
    pub page_faults: u64,
    pub major_page_faults: u64,
}

/// What `memory.stat` and `/proc/meminfo` say of the cache of files on disk.
pub(super) struct FileCache {
    pub active: u64,
    pub inactive: u64,
    /// Dirty or being written.
    pub dirty: u64,
}

impl Memory {
    pub fn reclaimable(&self) -> u64 {
        self.reclaimable_cache + self.reclaimable_slab
    }

    /// Fills in the working set and the reclaimable parts.
    pub(super) fn split(mut self, formula: WorkingSetFormula, files: FileCache, slab: u64) -> Self {
        let on_disk = files.active + files.inactive;
        // The rest of the cache is shared or locked memory, and the kernel doesn't say how much of
        // that is mapped. Taking it to be none would count as much clean cache as a database has
        // shared buffers, and evict for it.
        let mapped = self
            .mapped
            .saturating_sub(self.cache.saturating_sub(on_disk));
        let unmapped = on_disk.saturating_sub(mapped);
        // The figures come from several files, and the kernel batches its counting: anonymous
        // memory is a floor.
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
    pub fn memory(&self) -> Option<Memory> {
        let v2 = self.version() == Version::V2;
        let usage = self.number(
            "memory",
            if v2 {
                "memory.current"
            } else {
                "memory.usage_in_bytes"
            },
        )?;
        let stat = self.read("memory", "memory.stat", |text| {
            // v1 lists the group's own figures first.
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
            last,
        ] = stat;
        let memory = Memory {
            usage,
            rss,
            cache,
            mapped,
            swap: (!v2).then_some(last),
            page_faults: faults,
            major_page_faults: major,
            ..Memory::default()
        };
        let slab = if v2 {
            last
        } else {
            let kernel = self
                .number("memory", "memory.kmem.usage_in_bytes")
                .unwrap_or_default();
            v1_slab(kernel, rss + mapped, node::reclaimable_slab)
        };
        Some(memory.split(
            self.host.formula,
            FileCache {
                active,
                inactive,
                dirty: dirty + writeback,
            },
            slab,
        ))
    }

    /// `None` where there is no limit.
    pub fn memory_limit(&self) -> Option<u64> {
        let file = if self.version() == Version::V2 {
            "memory.max"
        } else {
            "memory.limit_in_bytes"
        };
        self.number("memory", file).filter(|bytes| *bytes < 1 << 62)
    }

    pub fn swap(&self, memory: &Memory) -> Option<u64> {
        memory
            .swap
            .or_else(|| self.number("memory", "memory.swap.current"))
    }

    /// How many of the group's processes the kernel has killed for lack of memory. v1 leaves out
    /// the groups below.
    pub fn oom_kills(&self) -> Option<u64> {
        let file = if self.version() == Version::V2 {
            "memory.events"
        } else {
            "memory.oom_control"
        };
        self.read("memory", file, |text| Some(fields(text, ["oom_kill"])[0]))
    }

    /// Those of [`Self::oom_kills`] that were in groups below that have since been removed. Only v2
    /// keeps them.
    pub fn oom_kills_in_removed(&self) -> Option<u64> {
        let all = (self.version() == Version::V2).then(|| self.oom_kills())??;
        let entries = std::fs::read_dir(self.folder("memory")?).ok()?.flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let of = |name: &str| {
            Self::new(self.host.clone(), [self.path(), "/", name].concat()).oom_kills()
        };
        Some(
            all.saturating_sub(
                children
                    .filter_map(|child| of(child.file_name().to_str()?))
                    .sum(),
            ),
        )
    }
}

/// v1 has one figure for all kernel memory. Of that, page tables take 8 bytes for each mapped page
/// of 4 KiB, and no more can be reclaimable than the whole machine has.
fn v1_slab(kernel: u64, mapped: u64, of_machine: impl FnOnce() -> Option<u64>) -> u64 {
    let rest = kernel.saturating_sub(mapped / 512);
    // Every machine has this much, which spares most groups a second file.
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
        let group = Cgroup::fake(top.path(), Version::V2, &files);
        let memory = group.memory().unwrap();
        assert_eq!(
            (memory.reclaimable_cache, memory.reclaimable_slab),
            (600, 400)
        );
        assert_eq!(memory.working_set, 100 + 200 + 50 + 30 + 20 + 10);
        assert_eq!(memory.unwritten, 30 + 20);
        assert_eq!(group.memory_limit(), None);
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
            let memory = Memory {
                usage: 1000,
                cache: 1000,
                mapped,
                ..Memory::default()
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
        let group = Cgroup::fake(top.path(), Version::V1, &files);
        let memory = group.memory().unwrap();
        assert_eq!(
            (
                memory.working_set,
                memory.reclaimable_cache,
                memory.reclaimable_slab
            ),
            (1026, 1000, 998)
        );
        assert_eq!(group.memory_limit(), None);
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
        let memory = Memory {
            usage: 1000,
            ..Memory::default()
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
        let memory = Memory {
            usage: 1000,
            rss: 300,
            ..Memory::default()
        }
        .split(WorkingSetFormula::Unreclaimable, files, 5000);
        assert_eq!((memory.working_set, memory.reclaimable()), (300, 700));
    }
}
