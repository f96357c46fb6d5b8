//! What a profile changes in a running kernel.

use plimsoll_model::CpuSet;

use crate::spec::page_size_kib;
use crate::{HostInfo, PerformanceProfile};

/// Files with their values, for every profile.
const COMMON_SETTINGS: [(&str, &str); 7] = [
    ("proc/sys/net/ipv4/tcp_fastopen", "3"),
    ("proc/sys/vm/dirty_ratio", "10"),
    ("proc/sys/vm/dirty_background_ratio", "3"),
    ("proc/sys/vm/swappiness", "10"),
    ("proc/sys/kernel/timer_migration", "1"),
    ("sys/kernel/mm/transparent_hugepage/enabled", "never"),
    ("sys/kernel/mm/ksm/run", "0"),
];
/// These are added by `workloadHints.realTime`.
const REAL_TIME_SETTINGS: [(&str, &str); 4] = [
    ("proc/sys/kernel/sched_rt_runtime_us", "-1"),
    ("proc/sys/kernel/hung_task_timeout_secs", "600"),
    ("proc/sys/kernel/nmi_watchdog", "0"),
    ("proc/sys/vm/stat_interval", "10"),
];
/// These are added unless the host runs a real-time kernel.
const STANDARD_KERNEL_SETTINGS: [(&str, &str); 3] = [
    ("proc/sys/net/core/busy_read", "50"),
    ("proc/sys/net/core/busy_poll", "50"),
    ("proc/sys/kernel/numa_balancing", "0"),
];
/// These keep the kernel's work queues on the housekeeping CPUs.
const WORK_QUEUE_MASKS: [&str; 2] = [
    "sys/devices/virtual/workqueue/cpumask",
    "sys/bus/workqueue/devices/writeback/cpumask",
];

/// All that a profile changes on a host without a reboot.
#[derive(Clone, Debug, PartialEq)]
pub struct HostTuning {
    pub settings: Vec<KernelSetting>,
    /// The CPUs that aren't isolated. systemd and its services run on these.
    pub housekeeping: CpuSet,
    /// Interrupts are kept off these CPUs.
    pub irq_banned: CpuSet,
}

/// A value for a file in `/proc` or `/sys`.
#[derive(Clone, Debug, PartialEq)]
pub struct KernelSetting {
    /// The path, without its leading slash.
    pub file: String,
    pub value: String,
}

impl KernelSetting {
    pub fn new(file: impl Into<String>, value: impl Into<String>) -> Self {
        Self {
            file: file.into(),
            value: value.into(),
        }
    }
}

impl PerformanceProfile {
    pub fn tuning(&self, host: &HostInfo) -> HostTuning {
        let isolated = &self.spec.cpu.isolated;
        let housekeeping = &host.cpus - isolated;
        let mask = housekeeping.mask();
        let mut files = Vec::from(COMMON_SETTINGS);
        if self.is_real_time() {
            files.extend(REAL_TIME_SETTINGS);
        }
        if !host.real_time_kernel {
            files.extend(STANDARD_KERNEL_SETTINGS);
        }
        files.extend(WORK_QUEUE_MASKS.map(|file| (file, mask.as_str())));
        let settings = files
            .into_iter()
            .map(|(file, value)| KernelSetting::new(file, value));
        let irq_banned = if self.spec.globally_disable_irq_load_balancing {
            isolated.clone()
        } else {
            CpuSet::default()
        };
        HostTuning {
            settings: settings.chain(self.huge_page_settings()).collect(),
            housekeeping,
            irq_banned,
        }
    }

    fn huge_page_settings(&self) -> Vec<KernelSetting> {
        let all = &self.spec.hugepages.pages;
        let is_set_by_node = |size| all.iter().any(|it| it.size == size && it.node.is_some());
        let mut settings = Vec::new();
        for pages in all {
            let folder = match pages.node {
                Some(node) => format!("sys/devices/system/node/node{node}"),
                // Writing the total would undo the counts for single nodes, so it is left to the
                // kernel's arguments.
                None if is_set_by_node(pages.size.as_str()) => continue,
                None => "sys/kernel/mm".into(),
            };
            let kib = page_size_kib(&pages.size).unwrap_or_default();
            let file = format!("{folder}/hugepages/hugepages-{kib}kB/nr_hugepages");
            settings.push(KernelSetting::new(file, pages.count.to_string()));
        }
        settings
    }
}
