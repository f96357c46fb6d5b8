//! The settings of kubelet's CPU, memory and topology managers.

use std::{collections::BTreeMap, fmt};

use plimsoll_model::CpuSet;
use serde::{Deserialize, Serialize};

use crate::{Amounts, Machine, pick::pick};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub static_cpus: bool,
    /// No container is pinned to these.
    pub reserved: CpuSet,
    pub whole_cores: bool,
    /// No container runs on the reserved CPUs at all.
    pub strict: bool,
    pub distribute: bool,
    pub by_cache: bool,
    pub alignment: Alignment,
    /// All of a pod's containers are aligned together.
    pub pod_scope: bool,
    pub static_memory: bool,
    /// By NUMA node.
    pub reserved_memory: BTreeMap<u32, Amounts>,
}

/// The topology policy.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Alignment {
    #[default]
    None,
    BestEffort,
    Restricted,
    SingleNumaNode,
}

impl Alignment {
    pub const NAMES: [&str; 4] = ["none", "best-effort", "restricted", "single-numa-node"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn is_binding(self) -> bool {
        matches!(self, Self::Restricted | Self::SingleNumaNode)
    }
}

impl Policy {
    /// The `cpuManagerPolicyOptions` that act.
    pub const OPTIONS: [&str; 4] = [
        "full-pcpus-only",
        "strict-cpu-reservation",
        "distribute-cpus-across-numa",
        "prefer-align-cpus-by-uncorecache",
    ];
    /// kubelet's others.
    pub const INERT_OPTIONS: [&str; 2] = ["align-by-socket", "distribute-cpus-across-cores"];

    /// Sets one of `cpuManagerPolicyOptions`, and says whether it has an effect.
    pub fn set_option(&mut self, name: &str, value: &str) -> Result<bool, String> {
        let on = match value {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => return Err(format!("{value:?} is not true or false")),
        };
        let fields = [
            &mut self.whole_cores,
            &mut self.strict,
            &mut self.distribute,
            &mut self.by_cache,
        ];
        match Self::OPTIONS
            .iter()
            .zip(fields)
            .find(|(known, _)| **known == name)
        {
            Some((_, field)) => *field = on,
            None if Self::INERT_OPTIONS.contains(&name) => return Ok(!on),
            None => {
                return Err(format!(
                    "{name:?} is not one of {}",
                    Self::OPTIONS.join(", ")
                ));
            }
        }
        Ok(true)
    }

    /// The nearest policy that this machine can keep, and what had to give. Where no CPUs are
    /// named, `count` are reserved.
    pub fn fitted(&self, machine: &Machine, count: usize) -> (Self, Vec<String>) {
        let (mut fitted, mut problems, online) = (self.clone(), Vec::new(), machine.cpus());
        let missing = &self.reserved - &online;
        if !missing.is_empty() {
            problems.push(format!(
                "the reserved CPUs {missing} aren't among this node's, which are {online}"
            ));
            fitted.reserved = &self.reserved & &online;
        }
        if self.static_cpus && fitted.reserved.is_empty() {
            fitted.reserved = pick(
                machine,
                &Self::default(),
                &online,
                count.max(1).min(online.len()),
            );
        }
        if self.static_cpus && self.strict && fitted.reserved == online {
            problems.push(
                "every CPU is reserved, so pods share them in spite of strict-cpu-reservation"
                    .into(),
            );
            fitted.strict = false;
        }
        for zone in self
            .reserved_memory
            .keys()
            .filter(|zone| self.static_memory && !machine.zones.contains_key(zone))
        {
            problems.push(format!(
                "memory is reserved on NUMA node {zone}, which this node lacks"
            ));
        }
        (fitted, problems)
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.static_cpus {
            write!(out, "CPU policy static, CPUs {} reserved", self.reserved)?;
            let options = [
                self.whole_cores,
                self.strict,
                self.distribute,
                self.by_cache,
            ];
            Self::OPTIONS
                .iter()
                .zip(options)
                .filter(|(_, on)| *on)
                .try_for_each(|(name, _)| write!(out, ", {name}"))?;
        } else {
            out.write_str("CPU policy none")?;
        }
        let (scope, memory) = (
            if self.pod_scope {
                " for whole pods"
            } else {
                ""
            },
            ["None", "Static"],
        );
        write!(out, ", topology policy {}{scope}", self.alignment.name())?;
        write!(
            out,
            ", memory policy {}",
            memory[usize::from(self.static_memory)]
        )
    }
}
