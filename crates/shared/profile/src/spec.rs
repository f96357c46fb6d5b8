//! The fields of a profile.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use plimsoll_model::{CpuSet, selectors::Labels};
use plimsoll_topology::TopologyPolicy;
use serde::Deserialize;
use serde_json::Value;

pub(crate) const KUBELET: &str = "kubeletconfig.experimental";

/// Every field of the spec, for suggesting the right one. `[]` stands for any item of a list.
pub const SPEC_FIELDS: &str = "additionalKernelArgs cpu cpu.reserved cpu.isolated cpu.balanceIsolated cpu.offlined \
     cpu.shared cpu.ovsDpdk globallyDisableIrqLoadBalancing hardwareTuning \
     hardwareTuning.isolatedCpuFreq hardwareTuning.reservedCpuFreq hugepages \
     hugepages.defaultHugepagesSize hugepages.pages hugepages.pages[].size \
     hugepages.pages[].count hugepages.pages[].node kernelPageSize machineConfigLabel \
     machineConfigPoolSelector net net.userLevelNetworking net.devices \
     net.devices[].interfaceName net.devices[].vendorID net.devices[].deviceID nodeSelector numa \
     numa.topologyPolicy realTimeKernel realTimeKernel.enabled workloadHints \
     workloadHints.realTime workloadHints.highPowerConsumption \
     workloadHints.perPodPowerManagement workloadHints.mixedCpus";

/// Declares structs in which every field may be left out.
macro_rules! sections {
    ($($visible:vis struct $name:ident { $($(#[$note:meta])* $shown:vis $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize, PartialEq)]
        #[serde(default, rename_all = "camelCase")]
        $visible struct $name { $($(#[$note])* $shown $field: $type,)* }
    )*};
}

sections! {
    pub struct PerformanceProfile {
        pub api_version: String,
        pub kind: String,
        pub metadata: ObjectMeta,
        pub(crate) spec: Spec,
        status: Value,
    }
    pub(crate) struct Spec {
        pub additional_kernel_args: Vec<String>,
        pub cpu: Cpu,
        pub globally_disable_irq_load_balancing: bool,
        pub hardware_tuning: Option<Frequencies>,
        pub hugepages: HugePages,
        pub kernel_page_size: Option<String>,
        pub machine_config_label: Option<Labels>,
        pub machine_config_pool_selector: Option<Labels>,
        pub net: Net,
        pub node_selector: Labels,
        pub numa: Numa,
        pub real_time_kernel: RealTimeKernel,
        pub workload_hints: Hints,
    }
    pub(crate) struct Cpu {
        pub reserved: CpuSet,
        pub isolated: CpuSet,
        pub balance_isolated: Option<bool>,
        pub offlined: CpuSet,
        pub shared: CpuSet,
        pub ovs_dpdk: CpuSet,
    }
    pub(crate) struct Frequencies {
        pub isolated_cpu_freq: u64,
        pub reserved_cpu_freq: u64,
    }
    pub(crate) struct HugePages {
        pub default_hugepages_size: Option<String>,
        pub pages: Vec<Pages>,
    }
    pub(crate) struct Pages {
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
        #[serde(rename = "vendorID")] pub vendor_id: Option<String>,
        #[serde(rename = "deviceID")] pub device_id: Option<String>,
    }
    pub(crate) struct Numa {
        pub topology_policy: Option<TopologyPolicy>,
    }
    pub(crate) struct RealTimeKernel {
        pub enabled: bool,
    }
    pub(crate) struct Hints {
        pub real_time: Option<bool>,
        pub high_power_consumption: bool,
        pub per_pod_power_management: bool,
        pub mixed_cpus: bool,
    }
}

/// The sizes of huge pages that some architecture has, in KiB.
pub(crate) fn page_kib(size: &str) -> Option<u64> {
    let sizes = [
        ("64k", 64),
        ("2M", 2 << 10),
        ("32M", 32 << 10),
        ("512M", 512 << 10),
        ("1G", 1 << 20),
        ("16G", 16 << 20),
    ];
    BTreeMap::from(sizes).get(size).copied()
}

impl PerformanceProfile {
    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata
            .annotations
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }

    pub(crate) fn is_real_time(&self) -> bool {
        self.spec.workload_hints.real_time != Some(false)
    }

    /// The fields and annotations that it sets, and that Plimsoll takes no account of.
    pub fn ignored_fields(&self) -> Vec<String> {
        let Spec {
            cpu,
            net,
            workload_hints: hints,
            ..
        } = &self.spec;
        let fields = [
            ("cpu.offlined", !cpu.offlined.is_empty()),
            ("cpu.shared", !cpu.shared.is_empty()),
            ("cpu.ovsDpdk", !cpu.ovs_dpdk.is_empty()),
            ("hardwareTuning", self.spec.hardware_tuning.is_some()),
            (
                "kernelPageSize",
                self.spec
                    .kernel_page_size
                    .as_ref()
                    .is_some_and(|size| size != "4k"),
            ),
            (
                "machineConfigLabel",
                self.spec.machine_config_label.is_some(),
            ),
            (
                "machineConfigPoolSelector",
                self.spec.machine_config_pool_selector.is_some(),
            ),
            ("net.userLevelNetworking", net.user_level_networking),
            ("net.devices", !net.devices.is_empty()),
            ("realTimeKernel.enabled", self.spec.real_time_kernel.enabled),
            ("workloadHints.mixedCpus", hints.mixed_cpus),
        ];
        let keys = self.metadata.annotations.iter().flat_map(BTreeMap::keys);
        let annotations = keys.filter(|key| key.starts_with("performance.openshift.io/"));
        let fields = fields
            .iter()
            .filter(|(_, set)| *set)
            .map(|(field, _)| format!("spec.{field}"));
        fields
            .chain(annotations.map(|key| format!("metadata.annotations.{key}")))
            .collect()
    }
}
