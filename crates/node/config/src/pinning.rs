//! Reads the settings of kubelet's CPU, memory and topology managers into one [`AllocationPolicy`].

use std::collections::BTreeMap;

use plimsoll_model::CpuSet;
use plimsoll_topology::{AllocationPolicy, ResourceAmounts, is_memory};
use serde::Deserialize;
use serde_json::Value;

use crate::error::InvalidValue;
use crate::layers::Layers;
use crate::{Error, syntax};

const OPTIONS: &str = "cpuManagerPolicyOptions";

/// One entry of `reservedMemory`.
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
        reserved_cpus: reserved
            .map_err(|error| from.location("reservedSystemCPUs").error(error))?,
        topology_policy: from.get("topologyManagerPolicy")?,
        pod_scope: from.value("topologyManagerScope") == "pod",
        static_memory: from.value("memoryManagerPolicy") == "Static",
        reserved_memory: memory.map_err(|cause| from.location("reservedMemory").error(cause))?,
        ..AllocationPolicy::default()
    };
    if policy.static_cpus {
        for (name, value) in from.or_empty::<BTreeMap<String, String>>(OPTIONS)? {
            policy
                .set_option(&name, &value)
                .map_err(|cause| from.location(OPTIONS).error(cause))?;
        }
    }
    Ok(policy)
}

/// Warns about each of `cpuManagerPolicyOptions` that has no effect.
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
        .map(|warning| format!("{}: {warning}", from.location(OPTIONS)))
        .collect())
}

/// Reads a value as text. YAML turns a lone number, such as `reservedSystemCPUs: 0`, into a number.
fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Reads `reservedMemory`, from a file's list or a flag's text, by NUMA node.
fn reserved_memory(value: Value) -> Result<BTreeMap<u32, ResourceAmounts>, InvalidValue> {
    let reservations = match value {
        Value::Null => Vec::new(),
        Value::String(flag) => flag
            .split(';')
            .filter(|part| !part.is_empty())
            .map(parse_reservation)
            .collect::<Result<_, _>>()?,
        list => serde_json::from_value(list)?,
    };
    let mut all = BTreeMap::<u32, ResourceAmounts>::new();
    for Reservation { numa_node, limits } in reservations {
        for (name, amount) in limits {
            if !is_memory(&name) {
                return Err(InvalidValue::malformed(&name, "memory or hugepages-SIZE"));
            }
            let amount = syntax::amount(&text(&amount))?.value();
            let of_node = all.entry(numa_node).or_default();
            if of_node.insert(name.clone(), amount).is_some() {
                return Err(InvalidValue::ReservedTwice {
                    resource: name,
                    numa_node,
                });
            }
        }
    }
    Ok(all)
}

/// Parses one NUMA node's part of the flag, such as `0:memory=1Gi,hugepages-2Mi=64Mi`.
fn parse_reservation(part: &str) -> Result<Reservation, InvalidValue> {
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
    read().ok_or_else(|| InvalidValue::malformed(part, "NODE:RESOURCE=AMOUNT"))
}
