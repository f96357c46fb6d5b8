//! One reading of the node and all its pods, with only the files that a page needs.

mod rates;
mod storage;

use std::time::Instant;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ContainerStatus;
use plimsoll_model::{Qos, Uid};
use plimsoll_node_host::machine;

pub use rates::Rates;
pub use storage::{Disks, PodStorage, Storage};

use crate::{
    Cgroup, Cpu, Memory, NodeMemory, Pressure, Resource, StatsReader,
    read::{CpuLimits, DiskTraffic, Interface, io},
    subject::{PodView, running},
};

/// Each takes in the ones before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Depth {
    /// CPU time and memory.
    Use,
    /// Throttling and the memory limit.
    Limits,
    /// Networks and pods' tasks.
    Traffic,
    /// The CPU's settings, and containers' disk traffic, tasks and kills.
    All,
}

pub struct Survey {
    pub time: Timestamp,
    pub node: Node,
    pub pods: Vec<PodFigures>,
}

pub struct Node {
    /// Its `memory_limit` is the capacity.
    pub figures: Figures,
    pub available: u64,
    pub all_pods: Option<Figures>,
    pub agent: Option<Figures>,
    /// Of the CPU, memory and I/O.
    pub pressure: [Option<Pressure>; 3],
    pub interfaces: Vec<Interface>,
    /// How many there are, and the most that there can be.
    pub tasks: Option<(u64, u64)>,
    pub cpus: Option<u64>,
}

pub struct PodFigures {
    pub subject: PodView,
    pub figures: Figures,
    /// Each with its place among [`PodView::containers`].
    containers: Vec<(usize, Figures)>,
    pub interfaces: Vec<Interface>,
}

pub struct Figures {
    pub group: Cgroup,
    pub at: Instant,
    pub cpu: Cpu,
    /// [`Rates`] fills this in.
    pub nano_cores: Option<u64>,
    pub memory: Memory,
    pub swap: Option<u64>,
    pub memory_limit: Option<u64>,
    pub cpu_limits: Option<CpuLimits>,
    pub tasks: Option<u64>,
    pub oom_kills: Option<u64>,
    /// With devices by name.
    pub disks: Vec<DiskTraffic>,
}

impl PodFigures {
    /// Those that run.
    pub fn containers(&self) -> impl Iterator<Item = (&ContainerStatus, &Figures)> {
        self.containers
            .iter()
            .filter_map(|(index, figures)| Some((self.subject.containers().nth(*index)?, figures)))
    }
}

impl Survey {
    /// Blocks. A pod or container that ends meanwhile is left out.
    pub fn take(reader: &StatsReader, subjects: Vec<PodView>, depth: Depth) -> Option<Self> {
        let mut taker = Taker {
            reader,
            depth,
            swap: machine::swap_is_on(),
            devices: Vec::new(),
        };
        let (time, node) = (Timestamp::now(), taker.node()?);
        let mut pods = Vec::with_capacity(subjects.len());
        pods.extend(
            subjects
                .into_iter()
                .filter_map(|subject| taker.pod(subject)),
        );
        Some(Self { time, node, pods })
    }

    fn figures_mut(&mut self) -> impl Iterator<Item = &mut Figures> {
        let Node {
            figures,
            all_pods,
            agent,
            ..
        } = &mut self.node;
        let pods = self.pods.iter_mut().flat_map(
            |PodFigures {
                 figures,
                 containers,
                 ..
             }| {
                [figures]
                    .into_iter()
                    .chain(containers.iter_mut().map(|(_, figures)| figures))
            },
        );
        [figures]
            .into_iter()
            .chain(all_pods)
            .chain(agent)
            .chain(pods)
    }
}

struct Taker<'a> {
    reader: &'a StatsReader,
    depth: Depth,
    swap: bool,
    /// Names by number.
    devices: Vec<(String, String)>,
}

impl Taker<'_> {
    fn node(&self) -> Option<Node> {
        let reader = self.reader;
        let NodeMemory {
            capacity,
            available,
            memory,
        } = reader.node_memory_with_faults()?;
        let mut figures = Figures::new(
            reader.cgroup("/".into()),
            Cpu {
                nanos: reader.node_cpu()?,
                throttling: None,
            },
            memory,
        );
        (figures.memory_limit, figures.swap) = (Some(capacity), figures.group.swap(&memory));
        let (limits, traffic) = (self.depth >= Depth::Limits, self.depth >= Depth::Traffic);
        Some(Node {
            figures,
            available,
            all_pods: reader
                .all_pods()
                .filter(|_| limits)
                .and_then(|group| self.group(group)),
            agent: limits.then(|| self.group(reader.own_cgroup()?)).flatten(),
            pressure: [Resource::Cpu, Resource::Memory, Resource::Io]
                .map(|of| limits.then(|| reader.node_pressure(of))?),
            interfaces: traffic
                .then(|| io::interfaces("self"))
                .flatten()
                .unwrap_or_default(),
            tasks: traffic.then(|| reader.node_tasks()).flatten(),
            cpus: (self.depth == Depth::All)
                .then(|| Some(machine::cpu_count().ok()? as u64))
                .flatten(),
        })
    }

    fn pod(&mut self, subject: PodView) -> Option<PodFigures> {
        let spec = subject.pod.spec.as_ref()?;
        let mut figures = self.group(self.reader.pod(Qos::of(spec), &Uid::new(subject.uid()))?)?;
        let mut containers = Vec::with_capacity(subject.containers().filter_map(running).count());
        for (index, container) in subject.containers().enumerate() {
            containers.extend(
                running(container)
                    .and_then(|(id, _)| Some((index, self.container(&figures.group, id)?))),
            );
        }
        let mut interfaces = None;
        if self.depth >= Depth::Traffic {
            figures.tasks = figures.group.tasks();
        }
        if self.depth >= Depth::Traffic && spec.host_network != Some(true) {
            // The sandbox has one process, so its list is short. CRI-O may run it with none.
            let sandbox = subject
                .sandbox_id
                .as_deref()
                .and_then(|id| figures.group.container(id)?.any_process());
            let process = sandbox.or_else(|| {
                containers
                    .iter()
                    .find_map(|(_, figures)| figures.group.any_process())
            });
            interfaces = process.and_then(io::interfaces);
        }
        Some(PodFigures {
            subject,
            figures,
            containers,
            interfaces: interfaces.unwrap_or_default(),
        })
    }

    fn container(&mut self, pod: &Cgroup, id: &str) -> Option<Figures> {
        let mut figures = self.group(pod.container(id)?)?;
        if self.depth == Depth::All {
            (figures.tasks, figures.oom_kills) = (figures.group.tasks(), figures.group.oom_kills());
            figures.disks = figures.group.disk_traffic().unwrap_or_default();
            figures
                .disks
                .iter_mut()
                .for_each(|disk| self.name_device(&mut disk.device));
        }
        Some(figures)
    }

    fn group(&self, group: Cgroup) -> Option<Figures> {
        let limits = self.depth >= Depth::Limits;
        let memory = group.memory()?;
        let memory_limit = limits.then(|| group.memory_limit()).flatten();
        let swap = if self.swap {
            group.swap(&memory)
        } else {
            Some(0)
        };
        let cpu_limits = (self.depth == Depth::All)
            .then(|| group.cpu_limits())
            .flatten();
        let cpu = if limits {
            group.cpu()?
        } else {
            Cpu {
                nanos: group.cpu_time()?,
                throttling: None,
            }
        };
        Some(Figures {
            memory_limit,
            swap,
            cpu_limits,
            ..Figures::new(group, cpu, memory)
        })
    }

    fn name_device(&mut self, device: &mut String) {
        if !self.devices.iter().any(|(number, _)| number == device) {
            self.devices
                .extend(io::device_name(device).map(|name| (device.clone(), name)));
        }
        if let Some((_, name)) = self.devices.iter().find(|(number, _)| number == device) {
            device.replace_range(.., name);
        }
    }
}

impl Figures {
    fn new(group: Cgroup, cpu: Cpu, memory: Memory) -> Self {
        Self {
            group,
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

/// A short stand-in for a long path, as the key of what is kept between surveys.
fn key(of: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, RandomState};
    static STATE: std::sync::LazyLock<RandomState> = std::sync::LazyLock::new(RandomState::new);
    STATE.hash_one(of)
}
