//! What a profile changes in a running kernel.

use plimsoll_model::CpuSet;

use crate::{HostInfo, PerformanceProfile, spec::page_kib};

const ALWAYS: [(&str, &str); 7] = [
    ("proc/sys/net/ipv4/tcp_fastopen", "3"),
    ("proc/sys/vm/dirty_ratio", "10"),
    ("proc/sys/vm/dirty_background_ratio", "3"),
    ("proc/sys/vm/swappiness", "10"),
    ("proc/sys/kernel/timer_migration", "1"),
    ("sys/kernel/mm/transparent_hugepage/enabled", "never"),
    ("sys/kernel/mm/ksm/run", "0"),
];
const REAL_TIME: [(&str, &str); 4] = [
    ("proc/sys/kernel/sched_rt_runtime_us", "-1"),
    ("proc/sys/kernel/hung_task_timeout_secs", "600"),
    ("proc/sys/kernel/nmi_watchdog", "0"),
    ("proc/sys/vm/stat_interval", "10"),
];
const UNLESS_REAL_TIME_KERNEL: [(&str, &str); 3] = [
    ("proc/sys/net/core/busy_read", "50"),
    ("proc/sys/net/core/busy_poll", "50"),
    ("proc/sys/kernel/numa_balancing", "0"),
];
const WORK_QUEUES: [&str; 2] = [
    "sys/devices/virtual/workqueue/cpumask",
    "sys/bus/workqueue/devices/writeback/cpumask",
];

#[derive(Clone, Debug, PartialEq)]
pub struct HostTuning {
    pub settings: Vec<KernelSetting>,
    /// Where systemd and its services run.
    pub housekeeping: CpuSet,
    /// Interrupts are kept off these.
    pub shielded: CpuSet,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KernelSetting {
    /// From the root.
    pub file: String,
    pub value: String,
}

impl PerformanceProfile {
    pub fn tuning(&self, host: &HostInfo) -> HostTuning {
        let (spec, housekeeping) = (&self.spec, &host.cpus - &self.spec.cpu.isolated);
        let setting = |file: &str, value: &str| KernelSetting {
            file: file.into(),
            value: value.into(),
        };
        let fixed = [
            (true, &ALWAYS[..]),
            (self.is_real_time(), &REAL_TIME),
            (!host.real_time_kernel, &UNLESS_REAL_TIME_KERNEL),
        ];
        let fixed = fixed
            .into_iter()
            .filter(|(applies, _)| *applies)
            .flat_map(|(_, settings)| settings);
        let mut settings: Vec<_> = fixed.map(|(file, value)| setting(file, value)).collect();
        settings.extend(WORK_QUEUES.map(|file| setting(file, &housekeeping.mask())));
        for pages in &spec.hugepages.pages {
            let pool = format!(
                "hugepages/hugepages-{}kB/nr_hugepages",
                page_kib(&pages.size).unwrap_or_default()
            );
            let folder = match pages.node {
                Some(node) => format!("sys/devices/system/node/node{node}"),
                // The total would undo the counts for single nodes, so it is left to the kernel's
                // arguments.
                None if spec
                    .hugepages
                    .pages
                    .iter()
                    .any(|other| other.size == pages.size && other.node.is_some()) =>
                {
                    continue;
                }
                None => "sys/kernel/mm".into(),
            };
            settings.push(setting(
                &format!("{folder}/{pool}"),
                &pages.count.to_string(),
            ));
        }
        let shielded = if spec.globally_disable_irq_load_balancing {
            spec.cpu.isolated.clone()
        } else {
            CpuSet::default()
        };
        HostTuning {
            settings,
            housekeeping,
            shielded,
        }
    }
}
