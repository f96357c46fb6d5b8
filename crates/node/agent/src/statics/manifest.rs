//! Reads one static pod. No API server has seen it, so its defaults and checks are done here.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, Pod, Toleration};
use plimsoll_model::{Quantity, items};
use plimsoll_node_config::{Error, read_document};

use crate::{
    files,
    manifest::{Manifest, SOURCE},
    runtime::labels,
    spec::referenced_objects,
};

/// A field, and what is wrong with it.
type Fault = (String, String);

pub fn read(file: &Path, node: &str) -> Result<Pod, Error> {
    // The digest is of what the file says, not of our types, so that it is the same in every build.
    let written = read_document::<serde_json::Value>(file)?.value;
    let document = read_document::<Pod>(file)?;
    for place in &document.unknown_fields {
        tracing::warn!("{place}: unknown field, ignored");
    }
    let mut pod = document.value;
    check(&pod, node).map_err(|(field, cause)| document.source.location(&field).error(cause))?;
    complete(
        &mut pod,
        node,
        files::digest(format!("{node}\n{written}").as_bytes()),
    );
    Ok(pod)
}

fn complete(pod: &mut Pod, node: &str, digest: String) {
    pod.metadata.name = Some(format!("{}-{node}", pod.name()));
    pod.metadata.namespace = Some(
        if pod.namespace().is_empty() {
            "default"
        } else {
            pod.namespace()
        }
        .into(),
    );
    pod.metadata.annotations.get_or_insert_default().extend([
        (SOURCE.into(), "file".into()),
        (labels::MANIFEST.into(), digest),
    ]);
    pod.status = None;
    let on_host_network = pod.on_host_network();
    let spec = pod.spec.get_or_insert_default();
    spec.node_name = Some(node.into());
    // Or the mirror would be evicted from a troubled node, while the pod runs on.
    let always = Toleration {
        operator: Some("Exists".into()),
        effect: Some("NoExecute".into()),
        ..Toleration::default()
    };
    if !items(&spec.tolerations).contains(&always) {
        spec.tolerations.get_or_insert_default().push(always);
    }
    for volume in spec.volumes.iter_mut().flatten() {
        if *volume
            == (k8s_openapi::api::core::v1::Volume {
                name: volume.name.clone(),
                ..Default::default()
            })
        {
            volume.empty_dir = Some(Default::default());
        }
    }
    for container in spec
        .init_containers
        .iter_mut()
        .flatten()
        .chain(&mut spec.containers)
    {
        container
            .termination_message_path
            .get_or_insert_with(|| "/dev/termination-log".into());
        container
            .termination_message_policy
            .get_or_insert_with(|| "File".into());
        for port in container
            .ports
            .iter_mut()
            .flatten()
            .filter(|_| on_host_network)
        {
            port.host_port.get_or_insert(port.container_port);
        }
        if let Some(resources) = &mut container.resources {
            for (name, limit) in resources.limits.iter().flatten() {
                resources
                    .requests
                    .get_or_insert_default()
                    .entry(name.clone())
                    .or_insert_with(|| limit.clone());
            }
        }
    }
}

fn require(holds: bool, field: impl ToString, cause: impl ToString) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err((field.to_string(), cause.to_string()))
    }
}

fn one_of(field: &str, value: &Option<String>, allowed: &[&str]) -> Result<(), Fault> {
    let known = value
        .as_deref()
        .is_none_or(|value| allowed.contains(&value));
    require(
        known,
        field,
        format_args!(
            "{:?} is not one of {}",
            value.as_deref().unwrap_or_default(),
            allowed.join(", ")
        ),
    )
}

/// Names end up in paths, so these checks also keep a pod's files in its folder.
fn name(field: &str, name: &str, dots: bool, longest: usize) -> Result<(), Fault> {
    let label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    let valid = name.len() <= longest
        && if dots {
            name.split('.').all(label)
        } else {
            label(name)
        };
    require(
        valid,
        field,
        format_args!("{name:?} must be 1 to {longest} lower-case letters, digits and inner dashes"),
    )
}

fn check(pod: &Pod, node: &str) -> Result<(), Fault> {
    let spec = pod.spec();
    name(
        "metadata.name",
        pod.name(),
        true,
        252usize.saturating_sub(node.len()),
    )?;
    if !pod.namespace().is_empty() {
        name("metadata.namespace", pod.namespace(), false, 63)?;
    }
    require(
        pod.metadata.uid.is_none() || pod.uid().is_plain(),
        "metadata.uid",
        "it may hold only letters, digits and dashes",
    )?;
    require(
        !spec.containers.is_empty(),
        "spec.containers",
        "a pod needs at least one container",
    )?;
    require(
        items(&spec.ephemeral_containers).is_empty(),
        "spec.ephemeralContainers",
        "a static pod can't have any",
    )?;
    one_of(
        "spec.restartPolicy",
        &spec.restart_policy,
        &["Always", "OnFailure", "Never"],
    )?;
    one_of(
        "spec.dnsPolicy",
        &spec.dns_policy,
        &["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"],
    )?;

    let refers = "a static pod can't refer to objects in the API";
    require(
        spec.service_account_name
            .as_deref()
            .is_none_or(str::is_empty),
        "spec.serviceAccountName",
        refers,
    )?;
    require(
        items(&spec.image_pull_secrets).is_empty(),
        "spec.imagePullSecrets",
        refers,
    )?;
    require(
        referenced_objects(pod).len() == spec.runtime_class_name.iter().len(),
        "spec.containers",
        refers,
    )?;
    let volumes = items(&spec.volumes);
    for (index, volume) in volumes.iter().enumerate() {
        let field = format!("spec.volumes[{index}]");
        name(&format!("{field}.name"), &volume.name, false, 63)?;
        require(
            volumes
                .iter()
                .take(index)
                .all(|other| other.name != volume.name),
            format_args!("{field}.name"),
            "it is used twice",
        )?;
        let projected = volume
            .projected
            .iter()
            .flat_map(|projected| items(&projected.sources));
        let local = volume.config_map.is_none()
            && volume.secret.is_none()
            && projected
                .clone()
                .all(|source| source.downward_api.is_some());
        require(local, &field, refers)?;
        require(
            !crate::volumes::persistent::is_claim(volume),
            &field,
            "a static pod can't have a claim",
        )?;
    }
    let mut names = Vec::new();
    for (list, containers) in [
        ("initContainers", items(&spec.init_containers)),
        ("containers", &spec.containers),
    ] {
        for (index, container) in containers.iter().enumerate() {
            let field = format!("spec.{list}[{index}]");
            require(
                !names.contains(&&container.name),
                format_args!("{field}.name"),
                "it is used twice",
            )?;
            names.push(&container.name);
            check_container(pod, container)
                .map_err(|(inner, cause)| (format!("{field}.{inner}"), cause))?;
        }
    }
    Ok(())
}

fn check_container(pod: &Pod, container: &Container) -> Result<(), Fault> {
    name("name", &container.name, false, 63)?;
    let image = container.image.as_deref().unwrap_or_default();
    require(!image.is_empty(), "image", "it is required")?;
    crate::images::Reference::parse(image)
        .map_err(|cause| ("image".into(), format!("{image:?}: {cause}")))?;
    one_of(
        "imagePullPolicy",
        &container.image_pull_policy,
        &["Always", "IfNotPresent", "Never"],
    )?;
    for (index, mount) in items(&container.volume_mounts).iter().enumerate() {
        let known = items(&pod.spec().volumes)
            .iter()
            .any(|volume| volume.name == mount.name);
        require(
            known,
            format_args!("volumeMounts[{index}].name"),
            format_args!("there is no volume {:?}", mount.name),
        )?;
        require(
            !mount.mount_path.is_empty(),
            format_args!("volumeMounts[{index}].mountPath"),
            "it is required",
        )?;
    }
    for (index, port) in items(&container.ports).iter().enumerate() {
        require(
            (1..=65535).contains(&port.container_port),
            format_args!("ports[{index}].containerPort"),
            "it must be 1 to 65535",
        )?;
    }
    let probes = [
        ("startupProbe", &container.startup_probe),
        ("readinessProbe", &container.readiness_probe),
        ("livenessProbe", &container.liveness_probe),
    ];
    for (field, probe) in probes
        .into_iter()
        .filter_map(|(field, probe)| Some((field, probe.as_ref()?)))
    {
        let handlers = [
            probe.exec.is_some(),
            probe.http_get.is_some(),
            probe.tcp_socket.is_some(),
            probe.grpc.is_some(),
        ];
        require(
            handlers.iter().filter(|given| **given).count() == 1,
            field,
            "it needs one of exec, httpGet, tcpSocket and grpc",
        )?;
    }
    let Some(resources) = &container.resources else {
        return Ok(());
    };
    for (kind, list) in [
        ("requests", &resources.requests),
        ("limits", &resources.limits),
    ] {
        for (resource, text) in list.iter().flatten() {
            let field = format!("resources.{kind}.{resource}");
            let amount: Quantity =
                text.0
                    .parse()
                    .map_err(|error: plimsoll_model::QuantityError| {
                        (field.clone(), error.to_string())
                    })?;
            require(amount.milli() >= 0, &field, "it can't be negative")?;
            let limit = resources
                .limits
                .as_ref()
                .and_then(|limits| limits.get(resource)?.0.parse::<Quantity>().ok());
            require(
                limit.is_none_or(|limit| amount <= limit),
                &field,
                "it is above the limit",
            )?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: web\nspec:\n  \
                         containers:\n  - name: main\n    image: app:1\n";

    fn read_text(text: &str) -> Result<Pod, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path(), "n1").map_err(|error| error.to_string())
    }

    #[test]
    fn the_digest_is_a_stored_format_that_ignores_how_the_file_is_saved() {
        let pod = read_text(CLEAN).unwrap();
        assert_eq!(
            (pod.full_name().as_str(), pod.annotation(labels::MANIFEST)),
            ("default/web-n1", Some("0314903137b9a3b31bd784ace34f8a12"))
        );
        let json = r#"{"kind": "Pod", "apiVersion": "v1", "spec": {"containers": [{"image": "app:1", "name": "main"}]}, "metadata": {"name": "web"}}"#;
        for text in [
            &format!("\u{feff}# web\r\n{}", CLEAN.replace('\n', "\r\n")),
            json,
        ] {
            assert_eq!(read_text(text).unwrap(), pod);
        }
        assert_ne!(
            read_text(&CLEAN.replace("app:1", "app:2"))
                .unwrap()
                .metadata,
            pod.metadata
        );
    }

    #[test]
    fn a_fault_has_its_line_and_field() {
        for (text, expected) in [
            (
                CLEAN.replace("main", "../up"),
                ":7: spec.containers[0].name: ",
            ),
            (
                format!("{CLEAN}    resources:\n      limits:\n        memory: 1GB\n"),
                ":11: spec.containers[0].resources.limits.memory: ",
            ),
            (
                format!("{CLEAN}  volumes:\n  - name: v\n    secret: {{secretName: s}}\n"),
                ":10: spec.volumes[0]: ",
            ),
        ] {
            let error = read_text(&text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
