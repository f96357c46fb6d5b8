//! Finds what a pod asks for that this agent doesn't support. Such a pod doesn't start, and its
//! status names the fields.

use k8s_openapi::api::core::v1::{Container, Pod, ResourceRequirements, VolumeMount};
use plimsoll_model::{Resources, items};
use plimsoll_node_pod::PodExt;

use super::{
    fields::{self, unknown},
    image_volumes,
};
use crate::runtime::RuntimeHealth;

/// The reason of the event and of the containers' waiting state.
pub const REASON: &str = "Unsupported";
/// Each container's status repeats the message. If that named a field of each container, the pod's
/// status would take quadratic space.
const MAX_FIELDS_NAMED: usize = 10;
const EPHEMERAL_CONTAINERS: &str = "spec.ephemeralContainers[";

/// Returns the message that names `fields`, or `None` if there are none.
pub fn message(fields: &[String]) -> Option<String> {
    list(fields).map(|list| format!("Plimsoll's node agent does not support {list}"))
}

/// Names the first few of `fields`, or returns `None` if there are none.
pub fn list(fields: &[String]) -> Option<String> {
    let (named, others) = fields.split_at(fields.len().min(MAX_FIELDS_NAMED));
    let named = named.join(", ");
    match others.len() {
        0 => (!fields.is_empty()).then_some(named),
        more => Some(format!("{named} and {more} more")),
    }
}

/// The pod without the volumes that have a field we lack. If its containers run already, rewriting
/// such a volume would take away what that field gave them.
pub fn without_refused_volumes(pod: &Pod) -> Pod {
    let refused = unsupported_fields(pod);
    let mut pod = pod.clone();
    let mut paths = (0_usize..).map(|index| format!("spec.volumes[{index}]"));
    if let Some(volumes) = pod.spec.as_mut().and_then(|spec| spec.volumes.as_mut()) {
        volumes.retain(|_| {
            paths
                .next()
                .is_some_and(|path| !refused.iter().any(|field| field.starts_with(&path)))
        });
    }
    pod
}

/// Lists the fields that keep the pod from starting. An ephemeral container is checked by itself
/// when it starts, with [`in_ephemeral_container`].
pub fn unsupported_fields(pod: &Pod) -> Vec<String> {
    let mut fields = refused_or_unknown(pod);
    fields.retain(|field| !field.starts_with(EPHEMERAL_CONTAINERS));
    if has_huge_pages(&pod.spec().resources) {
        fields.push("spec.resources (huge pages)".into());
    }
    fields
}

/// Lists the unsupported fields of the ephemeral container at `index`.
pub fn in_ephemeral_container(pod: &Pod, index: usize) -> Vec<String> {
    let path = format!("{EPHEMERAL_CONTAINERS}{index}].");
    let mut fields = refused_or_unknown(pod);
    fields.retain(|field| field.starts_with(&path));
    fields
}

fn refused_or_unknown(pod: &Pod) -> Vec<String> {
    let mut fields = fields::refused(pod.spec());
    fields.extend(unknown::refused(pod).map(|path| format!("{path} (an unknown field)")));
    fields
}

/// Lists the fields that `runtime` would ignore or fail on, when its `handler` runs the pod.
pub fn pod_on_runtime(pod: &Pod, runtime: &RuntimeHealth, handler: &str) -> Vec<String> {
    let mut fields = Vec::new();
    if pod.has_user_namespace() && !runtime.has_user_namespaces(handler) {
        let handler = match handler {
            "" => String::new(),
            name => format!("the handler {name} of "),
        };
        let RuntimeHealth { name, version, .. } = runtime;
        fields.push(format!("spec.hostUsers on {handler}{name} {version}"));
    }
    let spec = pod.spec();
    if items(&spec.volumes).iter().any(|it| it.image.is_some()) {
        for container in items(&spec.init_containers).iter().chain(&spec.containers) {
            fields.extend(container_on_runtime(pod, container, runtime));
        }
    }
    fields.dedup();
    fields
}

/// Lists what `runtime` would ignore or fail on in the container's image volumes.
pub fn container_on_runtime(
    pod: &Pod,
    container: &Container,
    runtime: &RuntimeHealth,
) -> Option<String> {
    let volumes = image_volumes::mounted_by(pod, container);
    let is_of_image = |mount: &&VolumeMount| volumes.contains_key(mount.name.as_str());
    let has_sub_path = |mount: &&VolumeMount| {
        let mut paths = mount.sub_path.iter().chain(&mount.sub_path_expr);
        paths.any(|path| !path.is_empty())
    };
    let mut mounts = items(&container.volume_mounts).iter().filter(is_of_image);
    let (mount, part) = if !runtime.has_image_volumes() {
        (mounts.next()?, "")
    } else if !runtime.has_image_sub_paths() {
        (mounts.find(has_sub_path)?, " with a subPath")
    } else {
        return None;
    };
    let mut volumes = items(&pod.spec().volumes).iter();
    let index = volumes.position(|volume| volume.name == mount.name)?;
    let RuntimeHealth { name, version, .. } = runtime;
    Some(format!(
        "spec.volumes[{index}].image{part} on {name} {version}"
    ))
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
    fn an_ephemeral_container_is_refused_by_itself() {
        let devices = json!({"name": "debug", "volumeDevices": [{"name": "a"}]});
        let spec = json!({
            "volumes": [{"name": "a", "emptyDir": {}}, {"name": "b", "csi": {"driver": "d"}}],
            "ephemeralContainers": [{"name": "fine"}, devices],
        });
        let pod = from_value(json!({"spec": spec})).unwrap();
        assert_eq!(unsupported_fields(&pod), ["spec.volumes[1].csi"]);
        assert_eq!(in_ephemeral_container(&pod, 0), [""; 0]);
        assert_eq!(
            in_ephemeral_container(&pod, 1),
            ["spec.ephemeralContainers[1].volumeDevices"]
        );
    }

    #[test]
    fn an_image_volume_needs_a_runtime_that_is_known_to_mount_it() {
        let mounts = json!([{"name": "v"}, {"name": "v", "subPathExpr": "$(A)"}]);
        let spec = json!({
            "volumes": [{"name": "v", "image": {}}],
            "containers": [{"volumeMounts": mounts}],
        });
        let pod = from_value(json!({"spec": spec})).unwrap();
        let (whole, part) = (Some("image"), Some("image with a subPath"));
        for (name, version, refused) in [
            ("containerd", "1.7.24~ds1", whole),
            ("containerd", "v2.0.5", whole),
            ("containerd", "2.1.9+unknown", part),
            ("containerd", "v2.10.0", None),
            ("containerd", "", whole),
            ("cri-o", "1.31.0", part),
            ("cri-o", "1.33.1", None),
            ("docker", "28.0.1", whole),
        ] {
            let runtime = RuntimeHealth {
                name: name.into(),
                version: version.into(),
                ..RuntimeHealth::default()
            };
            let expected = refused.map(|it| format!("spec.volumes[0].{it} on {name} {version}"));
            assert_eq!(pod_on_runtime(&pod, &runtime, ""), expected.as_slice());
        }
    }

    #[test]
    fn only_a_volume_with_a_refused_field_is_left_as_it_is() {
        let volumes = serde_json::json!([
            {"name": "owned", "secret": {"secretName": "a", "defaultUser": 7}},
            {"name": "plain", "secret": {"secretName": "a"}},
        ]);
        let pod = serde_json::json!({"spec": {"containers": [], "volumes": volumes}});
        let kept = without_refused_volumes(&serde_json::from_value(pod).unwrap());
        let names = kept
            .spec
            .unwrap()
            .volumes
            .unwrap()
            .into_iter()
            .map(|it| it.name);
        assert_eq!(Vec::from_iter(names), ["plain"]);
    }
}
