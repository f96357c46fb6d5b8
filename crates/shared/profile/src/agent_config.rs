//! The node agent's settings that follow from a profile.

use plimsoll_model::Quantity;
use plimsoll_topology::TopologyPolicy;
use serde_json::{Map, Value, json};

use crate::spec::KUBELET_CONFIG_ANNOTATION;
use crate::{InvalidField, PerformanceProfile};

/// The default hard eviction threshold for memory, which the reserved memory must include.
const EVICTION_THRESHOLD_BYTES: i64 = 100 << 20;

type Config = Map<String, Value>;

impl PerformanceProfile {
    /// Returns fields of a `KubeletConfiguration`. They are those in the profile's annotation, with
    /// the settings that follow from the spec written over them.
    pub fn agent_config(&self) -> Result<Config, InvalidField> {
        let annotation = self.annotation(KUBELET_CONFIG_ANNOTATION).unwrap_or("{}");
        let mut config: Config = serde_json::from_str(annotation)
            .map_err(|error| invalid_annotation(format!("is not a JSON object: {error}")))?;
        let policy = self
            .spec
            .numa
            .topology_policy
            .unwrap_or(TopologyPolicy::BestEffort);
        if policy == TopologyPolicy::SingleNumaNode {
            get_or_default(
                &mut config,
                "cpuManagerPolicyOptions",
                "full-pcpus-only",
                "true",
            )?;
        }
        let reserved_bytes = EVICTION_THRESHOLD_BYTES
            .saturating_add(reserved_memory(&mut config, "kubeReserved")?)
            .saturating_add(reserved_memory(&mut config, "systemReserved")?);
        if policy.is_enforced() {
            config.insert("memoryManagerPolicy".into(), "Static".into());
            let mib = (reserved_bytes.max(0) as u64).div_ceil(1 << 20);
            let on_first_node = json!([{"numaNode": 0, "limits": {"memory": format!("{mib}Mi")}}]);
            config.entry("reservedMemory").or_insert(on_first_node);
        }
        config.insert("cpuManagerPolicy".into(), "static".into());
        config.insert("reservedSystemCPUs".into(), json!(self.spec.cpu.reserved));
        config.insert("topologyManagerPolicy".into(), json!(policy));
        Ok(config)
    }
}

/// The bytes of memory that `section` reserves. If it says nothing, OpenShift's default is set.
fn reserved_memory(config: &mut Config, section: &str) -> Result<i64, InvalidField> {
    let text = match get_or_default(config, section, "memory", "500Mi")? {
        Value::String(text) => text.clone(),
        number => number.to_string(),
    };
    match text.parse::<Quantity>() {
        Ok(quantity) => Ok(quantity.value()),
        Err(error) => Err(invalid_annotation(format!("{section}.memory: {error}"))),
    }
}

/// Returns `config[section][key]`, after setting it to `default` if it was absent.
fn get_or_default<'a>(
    config: &'a mut Config,
    section: &str,
    key: &str,
    default: &str,
) -> Result<&'a Value, InvalidField> {
    match config.entry(section).or_insert_with(|| json!({})) {
        Value::Object(entries) => Ok(entries.entry(key).or_insert_with(|| default.into())),
        _ => Err(invalid_annotation(format!("{section} is not a map"))),
    }
}

fn invalid_annotation(message: String) -> InvalidField {
    InvalidField::new(
        format!("metadata.annotations.{KUBELET_CONFIG_ANNOTATION}"),
        message,
    )
}
