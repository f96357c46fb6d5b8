//! Reads the kernel's accounting from cgroup files and `/proc`. Nothing is polled or cached, and a
//! figure that can't be read is `None`.

mod cgroup;
mod cpu;
pub(crate) mod io;
mod memory;
mod node;
mod pressure;
mod text;

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicUsize},
};

use plimsoll_model::{Qos, Uid};
use plimsoll_node_host::cgroups::{CgroupManager, Version};

pub use cgroup::Cgroup;
pub use cpu::{CpuLimits, CpuUsage, Throttling};
pub use io::{DiskTraffic, Interface};
pub use memory::{MemoryUsage, WorkingSetFormula};
pub use node::{NodeMemory, TaskCount};
pub use pressure::{Psi, PsiData, PsiResource};

/// Reads the node's stats, and finds the [`Cgroup`]s of its pods. Clones are cheap.
#[derive(Clone)]
pub struct StatsReader {
    hierarchy: Arc<CgroupLayout>,
    /// `None` where `cgroupsPerQOS` is off.
    cgroups: Option<CgroupManager>,
}

/// What all of a node's cgroups share.
struct CgroupLayout {
    formula: WorkingSetFormula,
    version: Version,
    /// Where each controller's hierarchy is mounted.
    mounts: Vec<(&'static str, PathBuf)>,
    /// The index of the naming scheme that last matched a container's cgroup. It is tried first.
    naming: AtomicUsize,
}

impl StatsReader {
    pub fn new(cgroups: Option<CgroupManager>, formula: WorkingSetFormula) -> Self {
        let version = cgroups.as_ref().map_or(Version::V2, CgroupManager::version);
        let mount = |controller| Some((controller, cgroups.as_ref()?.mount(controller).ok()?));
        let mut mounts: Vec<_> = ["memory", "cpu", "cpuacct", "pids", "blkio"]
            .into_iter()
            .filter_map(mount)
            .collect();
        if version == Version::V2 {
            mounts.extend(mount("unified"));
        } else {
            // On a hybrid host the runtime puts containers in the v2 hierarchy too, and only that
            // one has pressure stall information.
            let unified = PathBuf::from("/sys/fs/cgroup/unified");
            if unified.is_dir() {
                mounts.push(("unified", unified));
            }
        }
        Self {
            hierarchy: Arc::new(CgroupLayout {
                formula,
                version,
                mounts,
                naming: AtomicUsize::new(0),
            }),
            cgroups,
        }
    }

    /// The cgroup with this path from the root, such as `/system.slice`.
    pub fn cgroup(&self, path: String) -> Cgroup {
        Cgroup::new(self.hierarchy.clone(), path)
    }

    /// The agent's own cgroup, unless that is the root.
    pub(crate) fn own_cgroup(&self) -> Option<Cgroup> {
        let start = if self.hierarchy.version == Version::V2 {
            "0::"
        } else {
            ":memory:"
        };
        let path = |text: &str| {
            text.lines()
                .find_map(|line| Some(line.split_once(start)?.1.to_owned()))
        };
        text::read_once("/proc/self/cgroup", path)
            .filter(|path| path != "/")
            .map(|path| self.cgroup(path))
    }

    /// The cgroup `kubepods`, which holds all pods. It does no I/O, and returns `None` if
    /// `cgroupsPerQOS` is off.
    pub fn all_pods(&self) -> Option<Cgroup> {
        Some(self.cgroup(self.cgroups.as_ref()?.qos_cgroup(Qos::Guaranteed)))
    }

    /// A pod's cgroup. It does no I/O, and returns `None` if `cgroupsPerQOS` is off.
    pub fn pod(&self, qos: Qos, uid: &Uid) -> Option<Cgroup> {
        let cgroups = self.cgroups.as_ref().filter(|_| uid.is_plain())?;
        Some(self.cgroup(cgroups.pod_cgroup_parent(qos, uid)))
    }
}
