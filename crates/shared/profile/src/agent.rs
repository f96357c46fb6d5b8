//! The node agent's settings that follow from a profile.

use plimsoll_model::Quantity;
use plimsoll_topology::TopologyPolicy;
use serde_json::{Map, Value, json};

use crate::{InvalidField, PerformanceProfile, spec::KUBELET};

/// The default hard eviction threshold for memory.
const EVICTION_MARGIN: i64 = 100 << 20;

impl PerformanceProfile {
    /// Fields of a `KubeletConfiguration`: those of the annotation, with the profile's own written
    /// over them.
    pub fn agent_config(&self) -> Result<Map<String, Value>, InvalidField> {
        let problem =
            |message: String| InvalidField::new(format!("metadata.annotations.{KUBELET}"), message);
        let given = serde_json::from_str(self.annotation(KUBELET).unwrap_or("{}"));
        let mut config: Map<String, Value> =
            given.map_err(|error| problem(format!("is not a JSON object: {error}")))?;
        let alignment = self
            .spec
            .numa
            .topology_policy
            .unwrap_or(TopologyPolicy::BestEffort);
        let mut fill = |section: &str, key: &str, default: &str| {
            let entries = config
                .entry(section)
                .or_insert_with(|| json!({}))
                .as_object_mut();
            let entries = entries.ok_or_else(|| problem(format!("{section} is not a map")))?;
            Ok(entries.entry(key).or_insert_with(|| default.into()).clone())
        };
        if alignment == TopologyPolicy::SingleNumaNode {
            fill("cpuManagerPolicyOptions", "full-pcpus-only", "true")?;
        }
        let mut reserved = EVICTION_MARGIN;
        for section in ["kubeReserved", "systemReserved"] {
            let amount = fill(section, "memory", "500Mi")?;
            let amount = amount
                .as_str()
                .map_or_else(|| amount.to_string(), Into::into)
                .parse::<Quantity>();
            reserved = reserved.saturating_add(
                amount
                    .map_err(|error| problem(format!("{section}.memory: {error}")))?
                    .value(),
            );
        }
        if alignment.is_enforced() {
            config.insert("memoryManagerPolicy".into(), "Static".into());
            let limits =
                json!({"memory": format!("{}Mi", (reserved.max(0) as u64).div_ceil(1 << 20))});
            config
                .entry("reservedMemory")
                .or_insert_with(|| json!([{"numaNode": 0, "limits": limits}]));
        }
        config.insert("cpuManagerPolicy".into(), "static".into());
        config.insert("reservedSystemCPUs".into(), json!(self.spec.cpu.reserved));
        config.insert("topologyManagerPolicy".into(), json!(alignment));
        Ok(config)
    }
}
