//! Reads the node and all its pods for one request, and only the files that the endpoint needs.

mod cpu_rates;
mod storage;

use std::time::Instant;

pub use cpu_rates::CpuRates;
use jiff::Timestamp;
use plimsoll_model::{Qos, Uid};
use plimsoll_node_host::machine;
pub use storage::{ContainerStorage, NodeStorage, PodStorage, StorageCache, UsedFilesystem};

use crate::{
    kernel::{
        Cgroup, CpuLimits, CpuUsage, DiskTraffic, Interface, MemoryUsage, Psi, PsiResource,
        StatsReader, TaskCount, io,
    },
    pod::{PodView, RunningContainer},
};

/// How much to read. Each level includes the ones before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    CpuAndMemory,
    /// Adds throttling, memory limits, and the node's PSI and system cgroups.
    Limits,
    /// Adds network interfaces, and the tasks of the node and of pods.
    Network,
    /// Adds CPU limits, and containers' disk I/O, tasks and OOM kills.
    All,
}

/// The stats of the node and its pods at one moment.
pub struct NodeSnapshot {
    pub time: Timestamp,
    pub node: NodeTotals,
    pub pods: Vec<PodSnapshot>,
}

/// The stats of the node as a whole.
pub struct NodeTotals {
    /// The root cgroup. Its `memory_limit` is the node's capacity.
    pub stats: CgroupStats,
    /// The memory that is available, in bytes.
    pub available: u64,
    pub all_pods: Option<CgroupStats>,
    pub agent: Option<CgroupStats>,
    pub cpu_psi: Option<Psi>,
    pub memory_psi: Option<Psi>,
    pub io_psi: Option<Psi>,
    pub interfaces: Vec<Interface>,
    pub tasks: Option<TaskCount>,
    pub cpus: Option<u64>,
}

pub struct PodSnapshot {
    pub view: PodView,
    pub stats: CgroupStats,
    /// The running containers, each with its index in [`PodView::containers`].
    containers: Vec<(usize, CgroupStats)>,
    pub interfaces: Vec<Interface>,
}

/// What was read from one cgroup. The [`Detail`] decides which of the optional fields are set.
pub struct CgroupStats {
    pub cgroup: Cgroup,
    /// When it was read.
    pub at: Instant,
    pub cpu: CpuUsage,
    /// [`CpuRates`] fills this in.
    pub nano_cores: Option<u64>,
    pub memory: MemoryUsage,
    pub swap: Option<u64>,
    pub memory_limit: Option<u64>,
    pub cpu_limits: Option<CpuLimits>,
    pub tasks: Option<u64>,
    pub oom_kills: Option<u64>,
    pub disks: Vec<DiskTraffic>,
}

impl PodSnapshot {
    /// The running containers, with their stats.
    pub fn containers(&self) -> impl Iterator<Item = (RunningContainer<'_>, &CgroupStats)> {
        self.containers.iter().filter_map(|(index, stats)| {
            let status = self.view.containers().nth(*index)?;
            Some((RunningContainer::of(status)?, stats))
        })
    }
}

impl NodeSnapshot {
    /// Reads the snapshot, which blocks. A pod or container that ends meanwhile is left out.
    pub fn take(reader: &StatsReader, views: Vec<PodView>, detail: Detail) -> Option<Self> {
        let mut collector = Collector {
            reader,
            detail,
            swap_is_on: machine::swap_is_on(),
            device_names: Vec::new(),
        };
        let time = Timestamp::now();
        let node = collector.node()?;
        let mut pods = Vec::with_capacity(views.len());
        pods.extend(views.into_iter().filter_map(|view| collector.pod(view)));
        Some(Self { time, node, pods })
    }

    fn cgroups_mut(&mut self) -> impl Iterator<Item = &mut CgroupStats> {
        let node = &mut self.node;
        let of_node = std::iter::once(&mut node.stats)
            .chain(&mut node.all_pods)
            .chain(&mut node.agent);
        let of_pods = self.pods.iter_mut().flat_map(|pod| {
            let containers = pod.containers.iter_mut().map(|(_, stats)| stats);
            std::iter::once(&mut pod.stats).chain(containers)
        });
        of_node.chain(of_pods)
    }
}

/// Reads the parts of one snapshot.
struct Collector<'a> {
    reader: &'a StatsReader,
    detail: Detail,
    swap_is_on: bool,
    /// The block devices that have been looked up, as their number and their path.
    device_names: Vec<(String, String)>,
}

impl Collector<'_> {
    fn node(&self) -> Option<NodeTotals> {
        let reader = self.reader;
        let memory = reader.node_memory_with_faults()?;
        let cpu = CpuUsage {
            nanos: reader.node_cpu()?,
            throttling: None,
        };
        let mut stats = CgroupStats::new(reader.cgroup("/".into()), cpu, memory.memory);
        stats.memory_limit = Some(memory.capacity);
        stats.swap = stats.cgroup.swap(&memory.memory);
        let mut node = NodeTotals {
            stats,
            available: memory.available,
            all_pods: None,
            agent: None,
            cpu_psi: None,
            memory_psi: None,
            io_psi: None,
            interfaces: Vec::new(),
            tasks: None,
            cpus: None,
        };
        if self.detail >= Detail::Limits {
            node.all_pods = reader.all_pods().and_then(|cgroup| self.cgroup(cgroup));
            node.agent = reader.own_cgroup().and_then(|cgroup| self.cgroup(cgroup));
            node.cpu_psi = reader.node_pressure(PsiResource::Cpu);
            node.memory_psi = reader.node_pressure(PsiResource::Memory);
            node.io_psi = reader.node_pressure(PsiResource::Io);
        }
        if self.detail >= Detail::Network {
            node.interfaces = io::interfaces("self").unwrap_or_default();
            node.tasks = reader.node_tasks();
        }
        if self.detail == Detail::All {
            node.cpus = machine::cpu_count().ok().map(|count| count as u64);
        }
        Some(node)
    }

    fn pod(&mut self, view: PodView) -> Option<PodSnapshot> {
        let spec = view.pod.spec.as_ref()?;
        let cgroup = self.reader.pod(Qos::of(spec), &Uid::new(view.uid()))?;
        let mut stats = self.cgroup(cgroup)?;
        let running = view.containers().filter_map(RunningContainer::of).count();
        let mut containers = Vec::with_capacity(running);
        for (index, status) in view.containers().enumerate() {
            if let Some(container) = RunningContainer::of(status)
                && let Some(container_stats) = self.container(&stats.cgroup, container.id)
            {
                containers.push((index, container_stats));
            }
        }
        let mut interfaces = Vec::new();
        if self.detail >= Detail::Network {
            stats.tasks = stats.cgroup.tasks();
        }
        if self.detail >= Detail::Network && spec.host_network != Some(true) {
            // Any process of the pod shows its network. The sandbox is tried first because it has
            // only one process to list, but CRI-O may run a sandbox with none.
            let sandbox = view.sandbox_id.as_deref();
            let in_sandbox = sandbox.and_then(|id| stats.cgroup.container(id)?.any_process());
            let in_container = || {
                containers
                    .iter()
                    .find_map(|(_, stats)| stats.cgroup.any_process())
            };
            let process = in_sandbox.or_else(in_container);
            interfaces = process.and_then(io::interfaces).unwrap_or_default();
        }
        Some(PodSnapshot {
            view,
            stats,
            containers,
            interfaces,
        })
    }

    fn container(&mut self, pod: &Cgroup, id: &str) -> Option<CgroupStats> {
        let mut stats = self.cgroup(pod.container(id)?)?;
        if self.detail == Detail::All {
            stats.tasks = stats.cgroup.tasks();
            stats.oom_kills = stats.cgroup.oom_kills();
            stats.disks = stats.cgroup.disk_traffic().unwrap_or_default();
            for disk in &mut stats.disks {
                self.name_device(&mut disk.device);
            }
        }
        Some(stats)
    }

    fn cgroup(&self, cgroup: Cgroup) -> Option<CgroupStats> {
        let memory = cgroup.memory()?;
        let cpu = if self.detail >= Detail::Limits {
            cgroup.cpu()?
        } else {
            CpuUsage {
                nanos: cgroup.cpu_time()?,
                throttling: None,
            }
        };
        let mut stats = CgroupStats::new(cgroup, cpu, memory);
        stats.swap = if self.swap_is_on {
            stats.cgroup.swap(&memory)
        } else {
            Some(0)
        };
        if self.detail >= Detail::Limits {
            stats.memory_limit = stats.cgroup.memory_limit();
        }
        if self.detail == Detail::All {
            stats.cpu_limits = stats.cgroup.cpu_limits();
        }
        Some(stats)
    }

    /// Replaces a device's number with its path, if it has one.
    fn name_device(&mut self, device: &mut String) {
        if let Some((_, name)) = self
            .device_names
            .iter()
            .find(|(number, _)| number == device)
        {
            device.clone_from(name);
        } else if let Some(name) = io::device_name(device) {
            let number = std::mem::replace(device, name.clone());
            self.device_names.push((number, name));
        }
    }
}

impl CgroupStats {
    fn new(cgroup: Cgroup, cpu: CpuUsage, memory: MemoryUsage) -> Self {
        Self {
            cgroup,
            at: Instant::now(),
            cpu,
            nano_cores: None,
            memory,
            swap: None,
            memory_limit: None,
            cpu_limits: None,
            tasks: None,
            oom_kills: None,
            disks: Vec::new(),
        }
    }
}

/// Hashes a long path or ID to a short key, for what is cached between snapshots.
fn key(of: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, RandomState};
    static STATE: std::sync::LazyLock<RandomState> = std::sync::LazyLock::new(RandomState::new);
    STATE.hash_one(of)
}
