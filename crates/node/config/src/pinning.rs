//! The settings of kubelet's CPU, memory and topology managers, as one policy.

use std::collections::BTreeMap;

use plimsoll_model::{CpuSet, Quantity};
use plimsoll_topology::{AllocationPolicy, ResourceAmounts, is_memory};
use serde::Deserialize;
use serde_json::Value;

use crate::layers::Layers;
use crate::{Error, syntax};

const OPTIONS: &str = "cpuManagerPolicyOptions";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Reservation {
    #[serde(default)]
    numa_node: u32,
    limits: BTreeMap<String, Value>,
}

pub(crate) fn policy(from: &Layers) -> Result<AllocationPolicy, Error> {
    let reserved = text(&from.value("reservedSystemCPUs")).parse::<CpuSet>();
    let memory = reserved_memory(from.value("reservedMemory"));
    let mut policy = AllocationPolicy {
        static_cpus: from.value("cpuManagerPolicy") == "static",
        reserved_cpus: reserved.map_err(|error| from.place("reservedSystemCPUs").error(error))?,
        topology_policy: from.get("topologyManagerPolicy")?,
        pod_scope: from.value("topologyManagerScope") == "pod",
        static_memory: from.value("memoryManagerPolicy") == "Static",
        reserved_memory: memory.map_err(|message| from.place("reservedMemory").error(message))?,
        ..AllocationPolicy::default()
    };
    if policy.static_cpus {
        for (name, value) in from.or_empty::<BTreeMap<String, String>>(OPTIONS)? {
            policy
                .set_option(&name, &value)
                .map_err(|message| from.place(OPTIONS).error(message))?;
        }
    }
    Ok(policy)
}

/// Names each option that is set to no effect.
pub(crate) fn warnings(from: &Layers, policy: &AllocationPolicy) -> Result<Vec<String>, Error> {
    let warning = |(name, value): (String, String)| match policy.clone().set_option(&name, &value) {
        _ if !policy.static_cpus => Some(format!(
            "{name} has no effect unless cpuManagerPolicy is static"
        )),
        Ok(false) => Some(format!("{name} has no effect in Plimsoll")),
        _ => None,
    };
    let options = from
        .or_empty::<BTreeMap<String, String>>(OPTIONS)?
        .into_iter();
    Ok(options
        .filter_map(warning)
        .map(|warning| format!("{}: {warning}", from.place(OPTIONS)))
        .collect())
}

/// YAML reads a lone number as one.
fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn reserved_memory(value: Value) -> Result<BTreeMap<u32, ResourceAmounts>, String> {
    let reservations = match value {
        Value::Null => Vec::new(),
        Value::String(flag) => flag
            .split(';')
            .filter(|part| !part.is_empty())
            .map(spelled)
            .collect::<Result<_, _>>()?,
        list => serde_json::from_value(list).map_err(|error| error.to_string())?,
    };
    let mut all = BTreeMap::<u32, ResourceAmounts>::new();
    for Reservation { numa_node, limits } in reservations {
        for (name, amount) in limits {
            if !is_memory(&name) {
                return Err(format!("{name:?} is not memory or hugepages-SIZE"));
            }
            let amount = syntax::amount(&text(&amount)).map(|amount: Quantity| amount.value())?;
            if all
                .entry(numa_node)
                .or_default()
                .insert(name.clone(), amount)
                .is_some()
            {
                return Err(format!("{name} is reserved twice on NUMA node {numa_node}"));
            }
        }
    }
    Ok(all)
}

/// Reads `0:memory=1Gi,hugepages-2Mi=64Mi`.
fn spelled(part: &str) -> Result<Reservation, String> {
    let read = || {
        let (node, limits) = part.split_once(':')?;
        let limit = |pair: &str| {
            pair.split_once('=')
                .map(|(name, amount)| (name.trim().into(), amount.trim().into()))
        };
        Some(Reservation {
            numa_node: node.trim().parse().ok()?,
            limits: limits.split(',').map(limit).collect::<Option<_>>()?,
        })
    };
    read().ok_or_else(|| format!("{part:?} is not NODE:RESOURCE=AMOUNT"))
}
