//! The fields of a PerformanceProfile, as OpenShift defines them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use plimsoll_model::{CpuSet, selectors::Labels};
use plimsoll_topology::TopologyPolicy;
use serde::Deserialize;
use serde_json::Value;

/// The annotation that holds further fields of a `KubeletConfiguration`, as JSON.
pub(crate) const KUBELET_CONFIG_ANNOTATION: &str = "kubeletconfig.experimental";

/// Every field of the spec, for suggesting the one that a user meant. `[]` stands for any item of a
/// list.
pub const SPEC_FIELDS: &[&str] = &[
    "additionalKernelArgs",
    "cpu",
    "cpu.reserved",
    "cpu.isolated",
    "cpu.balanceIsolated",
    "cpu.offlined",
    "cpu.shared",
    "cpu.ovsDpdk",
    "globallyDisableIrqLoadBalancing",
    "hardwareTuning",
    "hardwareTuning.isolatedCpuFreq",
    "hardwareTuning.reservedCpuFreq",
    "hugepages",
    "hugepages.defaultHugepagesSize",
    "hugepages.pages",
    "hugepages.pages[].size",
    "hugepages.pages[].count",
    "hugepages.pages[].node",
    "kernelPageSize",
    "machineConfigLabel",
    "machineConfigPoolSelector",
    "net",
    "net.userLevelNetworking",
    "net.devices",
    "net.devices[].interfaceName",
    "net.devices[].vendorID",
    "net.devices[].deviceID",
    "nodeSelector",
    "numa",
    "numa.topologyPolicy",
    "realTimeKernel",
    "realTimeKernel.enabled",
    "workloadHints",
    "workloadHints.realTime",
    "workloadHints.highPowerConsumption",
    "workloadHints.perPodPowerManagement",
    "workloadHints.mixedCpus",
];

/// Declares structs in which every field may be left out.
macro_rules! profile_structs {
    ($($visibility:vis struct $name:ident {
        $($(#[$attribute:meta])* $field_visibility:vis $field:ident: $type:ty,)*
    })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize, PartialEq)]
        #[serde(default, rename_all = "camelCase")]
        $visibility struct $name {
            $($(#[$attribute])* $field_visibility $field: $type,)*
        }
    )*};
}

profile_structs! {
    pub struct PerformanceProfile {
        pub api_version: String,
        pub kind: String,
        pub metadata: ObjectMeta,
        pub(crate) spec: ProfileSpec,
        status: Value,
    }

    pub(crate) struct ProfileSpec {
        pub additional_kernel_args: Vec<String>,
        pub cpu: Cpu,
        pub globally_disable_irq_load_balancing: bool,
        pub hardware_tuning: Option<HardwareTuning>,
        pub hugepages: HugePages,
        pub kernel_page_size: Option<String>,
        pub machine_config_label: Option<Labels>,
        pub machine_config_pool_selector: Option<Labels>,
        pub net: Net,
        pub node_selector: Labels,
        pub numa: Numa,
        pub real_time_kernel: RealTimeKernel,
        pub workload_hints: WorkloadHints,
    }

    pub(crate) struct Cpu {
        pub reserved: CpuSet,
        pub isolated: CpuSet,
        pub balance_isolated: Option<bool>,
        pub offlined: CpuSet,
        pub shared: CpuSet,
        pub ovs_dpdk: CpuSet,
    }

    pub(crate) struct HardwareTuning {
        pub isolated_cpu_freq: u64,
        pub reserved_cpu_freq: u64,
    }

    pub(crate) struct HugePages {
        pub default_hugepages_size: Option<String>,
        pub pages: Vec<HugePage>,
    }

    pub(crate) struct HugePage {
        pub size: String,
        pub count: u32,
        pub node: Option<u32>,
    }

    pub(crate) struct Net {
        pub user_level_networking: bool,
        pub devices: Vec<NetDevice>,
    }

    pub(crate) struct NetDevice {
        pub interface_name: Option<String>,
        #[serde(rename = "vendorID")]
        pub vendor_id: Option<String>,
        #[serde(rename = "deviceID")]
        pub device_id: Option<String>,
    }

    pub(crate) struct Numa {
        pub topology_policy: Option<TopologyPolicy>,
    }

    pub(crate) struct RealTimeKernel {
        pub enabled: bool,
    }

    pub(crate) struct WorkloadHints {
        pub real_time: Option<bool>,
        pub high_power_consumption: bool,
        pub per_pod_power_management: bool,
        pub mixed_cpus: bool,
    }
}

/// A huge page's size in KiB, if some architecture has pages of that size.
pub(crate) fn page_size_kib(size: &str) -> Option<u64> {
    Some(match size {
        "64k" => 64,
        "2M" => 2 << 10,
        "32M" => 32 << 10,
        "512M" => 512 << 10,
        "1G" => 1 << 20,
        "16G" => 16 << 20,
        _ => return None,
    })
}

impl PerformanceProfile {
    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(key)?)
    }

    /// Whether `workloadHints.realTime` is on, as it is by default.
    pub(crate) fn is_real_time(&self) -> bool {
        self.spec.workload_hints.real_time != Some(false)
    }

    /// Every set of CPUs with its field, starting with the two that are required.
    pub(crate) fn cpu_sets(&self) -> [(&'static str, &CpuSet); 5] {
        let cpu = &self.spec.cpu;
        [
            ("cpu.reserved", &cpu.reserved),
            ("cpu.isolated", &cpu.isolated),
            ("cpu.offlined", &cpu.offlined),
            ("cpu.shared", &cpu.shared),
            ("cpu.ovsDpdk", &cpu.ovs_dpdk),
        ]
    }

    /// The reserved and the isolated CPUs, each with its field.
    pub(crate) fn required_cpu_sets(&self) -> [(&'static str, &CpuSet); 2] {
        let [reserved, isolated, ..] = self.cpu_sets();
        [reserved, isolated]
    }

    /// Every CPU up to the highest that the profile names.
    pub fn implied_cpus(&self) -> CpuSet {
        let sets = self.cpu_sets().into_iter();
        let highest = sets.filter_map(|(_, cpus)| cpus.iter().last()).max();
        (0..=highest.unwrap_or_default()).collect()
    }

    /// The paths of the fields and annotations that are set, but have no effect in Plimsoll.
    pub fn ignored_fields(&self) -> Vec<String> {
        let spec = &self.spec;
        let has_large_pages = spec.kernel_page_size.as_ref().is_some_and(|it| it != "4k");
        let has_pool_selector = spec.machine_config_pool_selector.is_some();
        let mut ignored = Vec::new();
        for (field, is_set) in [
            ("cpu.offlined", !spec.cpu.offlined.is_empty()),
            ("cpu.shared", !spec.cpu.shared.is_empty()),
            ("cpu.ovsDpdk", !spec.cpu.ovs_dpdk.is_empty()),
            ("hardwareTuning", spec.hardware_tuning.is_some()),
            ("kernelPageSize", has_large_pages),
            ("machineConfigLabel", spec.machine_config_label.is_some()),
            ("machineConfigPoolSelector", has_pool_selector),
            ("net.userLevelNetworking", spec.net.user_level_networking),
            ("net.devices", !spec.net.devices.is_empty()),
            ("realTimeKernel.enabled", spec.real_time_kernel.enabled),
            ("workloadHints.mixedCpus", spec.workload_hints.mixed_cpus),
        ] {
            if is_set {
                ignored.push(format!("spec.{field}"));
            }
        }
        for (key, _) in self.metadata.annotations.iter().flatten() {
            if key.starts_with("performance.openshift.io/") {
                ignored.push(format!("metadata.annotations.{key}"));
            }
        }
        ignored
    }
}
