//! The settings of kubelet's CPU, memory and topology managers.

use std::{collections::BTreeMap, fmt};

use plimsoll_model::CpuSet;
use serde::{Deserialize, Serialize};

use crate::{MachineTopology, ResourceAmounts, cpu_assignment::take_by_topology};

/// The `cpuManagerPolicyOptions` that have an effect.
const OPTIONS: [&str; 4] = [
    "full-pcpus-only",
    "strict-cpu-reservation",
    "distribute-cpus-across-numa",
    "prefer-align-cpus-by-uncorecache",
];
/// kubelet's other options, which are accepted but have no effect.
const IGNORED_OPTIONS: [&str; 2] = ["align-by-socket", "distribute-cpus-across-cores"];

/// How a node gives out exclusive resources. It is part of the Node's annotation, so the serialised
/// names must not change.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocationPolicy {
    /// Whether `cpuManagerPolicy` is `static`.
    pub static_cpus: bool,
    /// No container is pinned to these CPUs.
    #[serde(rename = "reserved")]
    pub reserved_cpus: CpuSet,
    /// Containers get only whole cores.
    #[serde(rename = "wholeCores")]
    pub full_pcpus_only: bool,
    /// No container runs on the reserved CPUs at all.
    #[serde(rename = "strict")]
    pub strict_cpu_reservation: bool,
    /// A container that needs several NUMA nodes gets an even share of CPUs from each.
    #[serde(rename = "distribute")]
    pub distribute_across_numa: bool,
    /// A container's CPUs share one last-level cache where they can.
    #[serde(rename = "byCache")]
    pub align_by_uncore_cache: bool,
    #[serde(rename = "alignment")]
    pub topology_policy: TopologyPolicy,
    /// Whether `topologyManagerScope` is `pod`, which aligns all of a pod's containers together.
    pub pod_scope: bool,
    /// Whether `memoryManagerPolicy` is `Static`.
    pub static_memory: bool,
    /// The memory that is kept from containers, by NUMA node.
    pub reserved_memory: BTreeMap<u32, ResourceAmounts>,
}

/// The value of `topologyManagerPolicy`.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TopologyPolicy {
    #[default]
    None,
    BestEffort,
    Restricted,
    SingleNumaNode,
}

impl TopologyPolicy {
    pub const NAMES: [&str; 4] = ["none", "best-effort", "restricted", "single-numa-node"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Whether the policy refuses a pod that can't be aligned.
    pub fn is_enforced(self) -> bool {
        matches!(self, Self::Restricted | Self::SingleNumaNode)
    }
}

/// A bad entry in `cpuManagerPolicyOptions`.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PolicyOptionError {
    #[error("{0:?} is not true or false")]
    NotBoolean(String),
    #[error("{0:?} is not one of {known}", known = OPTIONS.join(", "))]
    UnknownOption(String),
}

impl AllocationPolicy {
    /// Sets one of `cpuManagerPolicyOptions`. Returns false if this turns on an option that has no
    /// effect in Plimsoll.
    pub fn set_option(&mut self, name: &str, value: &str) -> Result<bool, PolicyOptionError> {
        let is_on = match value {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => return Err(PolicyOptionError::NotBoolean(value.into())),
        };
        if IGNORED_OPTIONS.contains(&name) {
            return Ok(!is_on);
        }
        let fields = [
            &mut self.full_pcpus_only,
            &mut self.strict_cpu_reservation,
            &mut self.distribute_across_numa,
            &mut self.align_by_uncore_cache,
        ];
        let mut options = OPTIONS.into_iter().zip(fields);
        let (_, field) = options
            .find(|(option, _)| *option == name)
            .ok_or_else(|| PolicyOptionError::UnknownOption(name.into()))?;
        *field = is_on;
        Ok(true)
    }

    /// Returns the nearest policy that this machine can keep, and a warning for each thing that it
    /// can't. If the policy names no reserved CPUs, `reserved_count` of them are chosen.
    pub fn fit_to_machine(
        &self,
        machine: &MachineTopology,
        reserved_count: usize,
    ) -> (Self, Vec<String>) {
        let mut fitted = self.clone();
        let mut warnings = Vec::new();
        let online = machine.cpus();

        let missing = &self.reserved_cpus - &online;
        if !missing.is_empty() {
            warnings.push(format!(
                "the reserved CPUs {missing} aren't among this node's, which are {online}"
            ));
            fitted.reserved_cpus = &self.reserved_cpus & &online;
        }
        if self.static_cpus && fitted.reserved_cpus.is_empty() {
            let count = reserved_count.max(1).min(online.len());
            fitted.reserved_cpus = take_by_topology(machine, &Self::default(), &online, count);
        }
        if self.static_cpus && self.strict_cpu_reservation && fitted.reserved_cpus == online {
            warnings.push(
                "every CPU is reserved, so pods share them in spite of strict-cpu-reservation"
                    .into(),
            );
            fitted.strict_cpu_reservation = false;
        }
        for id in self.reserved_memory.keys() {
            if self.static_memory && !machine.numa_nodes.contains_key(id) {
                warnings.push(format!(
                    "memory is reserved on NUMA node {id}, which this node lacks"
                ));
            }
        }
        (fitted, warnings)
    }
}

impl fmt::Display for AllocationPolicy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.static_cpus {
            write!(
                out,
                "CPU policy static, CPUs {} reserved",
                self.reserved_cpus
            )?;
            let values = [
                self.full_pcpus_only,
                self.strict_cpu_reservation,
                self.distribute_across_numa,
                self.align_by_uncore_cache,
            ];
            for (option, is_on) in OPTIONS.into_iter().zip(values) {
                if is_on {
                    write!(out, ", {option}")?;
                }
            }
        } else {
            out.write_str("CPU policy none")?;
        }
        write!(out, ", topology policy {}", self.topology_policy.name())?;
        if self.pod_scope {
            out.write_str(" for whole pods")?;
        }
        let memory_policy = if self.static_memory { "Static" } else { "None" };
        write!(out, ", memory policy {memory_policy}")
    }
}
