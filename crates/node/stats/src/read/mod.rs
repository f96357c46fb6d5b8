//! Reads the kernel's accounts. Nothing is polled or kept, and a figure that can't be read is
//! `None`.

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
pub use cpu::{Cpu, CpuLimits, Throttling};
pub use io::{DiskTraffic, Interface};
pub use memory::{Memory, WorkingSetFormula};
pub use node::NodeMemory;
pub use pressure::{Pressure, Resource, Stall};

/// The way to the node's figures and its cgroups'. Clones are cheap.
#[derive(Clone)]
pub struct StatsReader {
    host: Arc<Host>,
    /// `None` where `cgroupsPerQOS` is off.
    cgroups: Option<CgroupManager>,
}

struct Host {
    formula: WorkingSetFormula,
    version: Version,
    mounts: Vec<(&'static str, PathBuf)>,
    /// Which way of naming a container's cgroup was right last time.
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
        // Beside v1, the runtime puts containers in this hierarchy too, and only it has pressure
        // figures.
        let hybrid = Some(("unified", PathBuf::from("/sys/fs/cgroup/unified")))
            .filter(|(_, path)| path.is_dir());
        mounts.extend(if version == Version::V2 {
            mount("unified")
        } else {
            hybrid
        });
        Self {
            host: Arc::new(Host {
                formula,
                version,
                mounts,
                naming: AtomicUsize::new(0),
            }),
            cgroups,
        }
    }

    /// A cgroup by its path from the top, such as `/system.slice`.
    pub fn cgroup(&self, path: String) -> Cgroup {
        Cgroup::new(self.host.clone(), path)
    }

    /// The agent's own cgroup, unless that is the top one.
    pub(crate) fn own_cgroup(&self) -> Option<Cgroup> {
        let start = if self.host.version == Version::V2 {
            "0::"
        } else {
            ":memory:"
        };
        let path = |text: &str| {
            text.lines()
                .find_map(|line| Some(line.split_once(start)?.1.to_owned()))
        };
        text::record("/proc/self/cgroup", path)
            .filter(|path| path != "/")
            .map(|path| self.cgroup(path))
    }

    /// `kubepods`, which holds all pods. Like the next, it does no I/O, and is `None` where
    /// `cgroupsPerQOS` is off.
    pub fn all_pods(&self) -> Option<Cgroup> {
        Some(self.cgroup(self.cgroups.as_ref()?.class(Qos::Guaranteed)))
    }

    pub fn pod(&self, qos: Qos, uid: &Uid) -> Option<Cgroup> {
        Some(
            self.cgroup(
                self.cgroups
                    .as_ref()
                    .filter(|_| uid.is_plain())?
                    .pod_cgroup_parent(qos, uid),
            ),
        )
    }
}
