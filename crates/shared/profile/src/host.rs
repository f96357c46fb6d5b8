//! The facts about a host that a profile's meaning depends on.

use std::{collections::BTreeSet, fmt};

use plimsoll_model::CpuSet;
use plimsoll_topology::MachineTopology;

#[derive(Clone, Debug, Default)]
pub struct HostInfo {
    pub vendor: CpuVendor,
    pub machine: MachineTopology,
    /// All CPUs, including those that are offline.
    pub cpus: CpuSet,
    /// The sizes of huge pages that the kernel has, in KiB.
    pub page_sizes: BTreeSet<u64>,
    /// The arguments that the running kernel was started with.
    pub kernel_arguments: Vec<String>,
    pub real_time_kernel: bool,
}

/// The kinds of CPU that get different kernel arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CpuVendor {
    /// An Intel CPU on which `intel_pstate` is best disabled. That is Skylake or older, or one that
    /// doesn't name its generation, as in most virtual machines.
    #[default]
    Intel,
    RecentIntel,
    Amd,
    Arm,
}

impl CpuVendor {
    /// `vendor_id` is from `/proc/cpuinfo`, and `pmu_name` names the performance monitoring unit.
    /// Either may be empty.
    pub fn detect(vendor_id: &str, pmu_name: &str) -> Self {
        let is_old = matches!(
            pmu_name,
            "" | "sandybridge" | "ivybridge" | "haswell" | "broadwell" | "skylake"
        );
        match vendor_id {
            "GenuineIntel" if is_old => Self::Intel,
            "GenuineIntel" => Self::RecentIntel,
            "" => Self::Arm,
            _ => Self::Amd,
        }
    }

    pub(crate) fn is_intel(self) -> bool {
        matches!(self, Self::Intel | Self::RecentIntel)
    }

    pub(crate) fn is_x86(self) -> bool {
        self != Self::Arm
    }
}

impl fmt::Display for CpuVendor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Intel | Self::RecentIntel => "Intel",
            Self::Amd => "AMD",
            Self::Arm => "Arm",
        })
    }
}
