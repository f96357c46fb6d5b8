//! What a pod may ask for that this agent lacks. Such a pod doesn't start, and its status names the
//! field.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, Pod, ResourceRequirements, Volume};
use plimsoll_model::items;

use crate::{manifest::Manifest, volumes};

pub const REASON: &str = "Unsupported";
/// Each container's status repeats the message, so naming a field of each would take quadratic
/// space.
const MOST_FIELDS_NAMED: usize = 10;

pub fn message(fields: &[String]) -> Option<String> {
    let (named, others) = fields.split_at(fields.len().min(MOST_FIELDS_NAMED));
    let more = if others.is_empty() {
        String::new()
    } else {
        format!(" and {} more", others.len())
    };
    (!named.is_empty()).then(|| {
        format!(
            "Plimsoll's node agent does not support {}{more}",
            named.join(", ")
        )
    })
}

/// The fields that keep the pod from starting. Ephemeral containers are judged alone, when they
/// start.
pub fn lacking(pod: &Pod) -> Vec<String> {
    let spec = pod.spec();
    let mut fields = Vec::new();
    let asked = [
        ("hostUsers", spec.host_users == Some(false)),
        ("resourceClaims", !items(&spec.resource_claims).is_empty()),
        ("hostnameOverride", spec.hostname_override.is_some()),
        ("resources (huge pages)", has_huge_pages(&spec.resources)),
    ];
    add(&mut fields, "spec", asked);
    for (index, volume) in items(&spec.volumes).iter().enumerate() {
        fields.extend(in_volume(volume).map(|field| format!("spec.volumes[{index}].{field}")));
    }
    for (list, containers) in [
        ("initContainers", items(&spec.init_containers)),
        ("containers", &spec.containers),
    ] {
        for (index, container) in containers.iter().enumerate() {
            let path = format!("spec.{list}[{index}]");
            fields.extend(in_container(&path, container));
            // Only an init container's own policy of Always is known, which makes it a sidecar.
            let own = container.restart_policy.as_deref();
            add(
                &mut fields,
                &path,
                [(
                    "restartPolicy",
                    own.is_some_and(|own| own != "Always" || list == "containers"),
                )],
            );
        }
    }
    fields
}

/// The annotations that ask CRI-O to tune a container's CPUs, where the runtime is another. Pinned
/// containers have no quota anyway.
pub fn crio_annotations(pod: &Pod, runtime: &str, is_pinned: bool) -> Vec<String> {
    let asks = |(key, value): &(&String, &String)| match key
        .split_once(".crio.io")
        .map(|(name, _)| name)
    {
        Some("cpu-quota") if is_pinned => false,
        Some("cpu-quota" | "cpu-load-balancing" | "irq-load-balancing") => *value != "enable",
        Some("cpu-c-states" | "cpu-freq-governor" | "cpu-shared") => true,
        _ => false,
    };
    let asked = pod
        .metadata
        .annotations
        .iter()
        .flatten()
        .filter(asks)
        .filter(|_| runtime != "cri-o");
    asked
        .map(|(key, _)| format!("the annotation {key} on {runtime}"))
        .collect()
}

pub fn in_container(path: &str, container: &Container) -> Vec<String> {
    let from_file = items(&container.env).iter().any(|var| {
        var.value_from
            .as_ref()
            .is_some_and(|from| from.file_key_ref.is_some())
    });
    let asked = [
        (
            "volumeDevices",
            !items(&container.volume_devices).is_empty(),
        ),
        (
            "restartPolicyRules",
            !items(&container.restart_policy_rules).is_empty(),
        ),
        (
            "lifecycle.stopSignal",
            container
                .lifecycle
                .as_ref()
                .is_some_and(|hooks| hooks.stop_signal.is_some()),
        ),
        ("env[].valueFrom.fileKeyRef", from_file),
    ];
    let mut fields = Vec::new();
    add(&mut fields, path, asked);
    fields
}

fn add<const N: usize>(fields: &mut Vec<String>, path: &str, asked: [(&str, bool); N]) {
    fields.extend(
        asked
            .iter()
            .filter(|(_, asked)| *asked)
            .map(|(field, _)| format!("{path}.{field}")),
    );
}

fn has_huge_pages(resources: &Option<ResourceRequirements>) -> bool {
    plimsoll_model::Resources::limits(resources)
        .iter()
        .any(|(name, amount)| name.starts_with("hugepages-") && amount > 0)
}

fn in_volume(volume: &Volume) -> Option<String> {
    if volumes::path(Path::new(""), volume).is_none() && !volumes::persistent::is_claim(volume) {
        let fields = serde_json::to_value(volume).unwrap_or_default();
        let kind = fields
            .as_object()
            .and_then(|fields| fields.keys().find(|key| *key != "name"));
        return Some(kind.map_or("(of an unknown kind)", String::as_str).into());
    }
    let medium = volume
        .empty_dir
        .as_ref()
        .and_then(|empty| empty.medium.as_deref())
        .unwrap_or_default();
    if !["", "Memory"].contains(&medium) && !medium.starts_with("HugePages") {
        return Some("emptyDir.medium".into());
    }
    let sources = items(&volume.projected.as_ref()?.sources);
    sources.iter().enumerate().find_map(|(index, source)| {
        let bundle = source
            .cluster_trust_bundle
            .as_ref()
            .map(|_| "clusterTrustBundle");
        let kind = bundle.or(source.pod_certificate.as_ref().map(|_| "podCertificate"))?;
        Some(format!("projected.sources[{index}].{kind}"))
    })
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
            lacking(&from_value(json!({"spec": spec})).unwrap()),
            [
                "spec.hostUsers",
                "spec.volumes[1].csi",
                "spec.containers[0].lifecycle.stopSignal"
            ]
        );
    }
}
