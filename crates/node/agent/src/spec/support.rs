//! Finds what a pod asks for that this agent doesn't support. Such a pod doesn't start, and its
//! status names the fields.

use k8s_openapi::api::core::v1::{Container, EnvVar, Pod, ResourceRequirements};
use plimsoll_model::{Resources, items};
use plimsoll_node_pod::PodExt;
use plimsoll_node_volumes::unsupported_volume_field;

/// The reason of the event and of the containers' waiting state.
pub const REASON: &str = "Unsupported";
/// Each container's status repeats the message. If that named a field of each container, the pod's
/// status would take quadratic space.
const MAX_FIELDS_NAMED: usize = 10;

/// Returns the message that names `fields`, or `None` if there are none.
pub fn message(fields: &[String]) -> Option<String> {
    if fields.is_empty() {
        return None;
    }
    let (named, others) = fields.split_at(fields.len().min(MAX_FIELDS_NAMED));
    let mut message = format!(
        "Plimsoll's node agent does not support {}",
        named.join(", ")
    );
    if !others.is_empty() {
        message.push_str(&format!(" and {} more", others.len()));
    }
    Some(message)
}

/// Lists the fields that keep the pod from starting. An ephemeral container is checked by itself
/// when it starts, with [`in_container`].
pub fn unsupported_fields(pod: &Pod) -> Vec<String> {
    let spec = pod.spec();
    let mut fields = used_fields(
        "spec",
        &[
            ("hostUsers", spec.host_users == Some(false)),
            ("resourceClaims", !items(&spec.resource_claims).is_empty()),
            ("hostnameOverride", spec.hostname_override.is_some()),
            ("resources (huge pages)", has_huge_pages(&spec.resources)),
        ],
    );
    for (index, volume) in items(&spec.volumes).iter().enumerate() {
        if let Some(field) = unsupported_volume_field(volume) {
            fields.push(format!("spec.volumes[{index}].{field}"));
        }
    }
    for (list, containers) in [
        ("initContainers", items(&spec.init_containers)),
        ("containers", &spec.containers),
    ] {
        for (index, container) in containers.iter().enumerate() {
            let path = format!("spec.{list}[{index}]");
            fields.extend(in_container(&path, container));
            // The only supported policy on a container is the `Always` that makes a sidecar.
            let policy = container.restart_policy.as_deref();
            let is_sidecar = list == "initContainers" && policy == Some("Always");
            if policy.is_some() && !is_sidecar {
                fields.push(format!("{path}.restartPolicy"));
            }
        }
    }
    fields
}

/// Lists the unsupported fields of the container at `path` in the pod.
pub fn in_container(path: &str, container: &Container) -> Vec<String> {
    let is_from_file = |var: &EnvVar| {
        let source = var.value_from.as_ref();
        source.is_some_and(|source| source.file_key_ref.is_some())
    };
    let has_devices = !items(&container.volume_devices).is_empty();
    let has_restart_rules = !items(&container.restart_policy_rules).is_empty();
    let lifecycle = container.lifecycle.as_ref();
    let has_stop_signal = lifecycle.is_some_and(|lifecycle| lifecycle.stop_signal.is_some());
    let has_env_file = items(&container.env).iter().any(is_from_file);
    used_fields(
        path,
        &[
            ("volumeDevices", has_devices),
            ("restartPolicyRules", has_restart_rules),
            ("lifecycle.stopSignal", has_stop_signal),
            ("env[].valueFrom.fileKeyRef", has_env_file),
        ],
    )
}

/// Lists the annotations that ask CRI-O to tune a container's CPUs, if `runtime` isn't CRI-O.
/// Turning off the CPU quota is fine for a pod that `is_pinned`, which has none anyway.
pub fn crio_annotations(pod: &Pod, runtime: &str, is_pinned: bool) -> Vec<String> {
    if runtime == "cri-o" {
        return Vec::new();
    }
    let needs_crio = |key: &str, value: &str| match key.split_once(".crio.io") {
        Some(("cpu-quota", _)) if is_pinned => false,
        Some(("cpu-quota" | "cpu-load-balancing" | "irq-load-balancing", _)) => value != "enable",
        Some(("cpu-c-states" | "cpu-freq-governor" | "cpu-shared", _)) => true,
        _ => false,
    };
    let annotations = pod.metadata.annotations.iter().flatten();
    annotations
        .filter(|(key, value)| needs_crio(key, value))
        .map(|(key, _)| format!("the annotation {key} on {runtime}"))
        .collect()
}

/// Given fields below `path` and whether each is used, returns the full paths of those that are.
fn used_fields(path: &str, fields: &[(&str, bool)]) -> Vec<String> {
    fields
        .iter()
        .filter(|(_, is_used)| *is_used)
        .map(|(field, _)| format!("{path}.{field}"))
        .collect()
}

fn has_huge_pages(resources: &Option<ResourceRequirements>) -> bool {
    Resources::limits(resources)
        .iter()
        .any(|(name, amount)| name.starts_with("hugepages-") && amount > 0)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn thousands_of_fields_give_a_short_message() {
        let message = message(&vec!["spec.field".into(); 5000]).unwrap();
        assert!(
            message.len() < 200 && message.ends_with("spec.field and 4990 more"),
            "{message}"
        );
    }

    #[test]
    fn names_each_field() {
        let spec = json!({
            "hostUsers": false,
            "volumes": [{"name": "a", "emptyDir": {}}, {"name": "b", "csi": {"driver": "d"}}],
            "initContainers": [{"name": "side", "restartPolicy": "Always"}],
            "containers": [{"name": "c", "lifecycle": {"stopSignal": "SIGINT"}}],
        });
        assert_eq!(
            unsupported_fields(&from_value(json!({"spec": spec})).unwrap()),
            [
                "spec.hostUsers",
                "spec.volumes[1].csi",
                "spec.containers[0].lifecycle.stopSignal"
            ]
        );
    }
}
