//! What a profile depends on of a host.

use std::{collections::BTreeSet, fmt};

use plimsoll_model::CpuSet;
use plimsoll_topology::MachineTopology;

#[derive(Clone, Debug, Default)]
pub struct HostInfo {
    pub vendor: CpuVendor,
    pub machine: MachineTopology,
    /// With those that are offline.
    pub cpus: CpuSet,
    /// The sizes of huge pages that its kernel has, in KiB.
    pub page_sizes: BTreeSet<u64>,
    pub kernel_arguments: Vec<String>,
    pub real_time_kernel: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CpuVendor {
    /// One whose own frequency driver is best left off: Skylake or older, or one that doesn't say,
    /// as in most guests.
    #[default]
    Intel,
    RecentIntel,
    Amd,
    Arm,
}

impl CpuVendor {
    /// From `vendor_id` in `/proc/cpuinfo`, and the name of the performance monitoring unit.
    pub fn of(id: &str, pmu: &str) -> Self {
        let old = [
            "",
            "sandybridge",
            "ivybridge",
            "haswell",
            "broadwell",
            "skylake",
        ];
        match id {
            "GenuineIntel" if old.contains(&pmu) => Self::Intel,
            "GenuineIntel" => Self::RecentIntel,
            "" => Self::Arm,
            _ => Self::Amd,
        }
    }
}

impl fmt::Display for CpuVendor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["Intel", "Intel", "AMD", "Arm"][*self as usize])
    }
}
