//! Reads one static pod's manifest, and fills in the defaults that the API server would.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Toleration, Volume};
use plimsoll_config::{Error, document::read_document};
use plimsoll_model::items;
use plimsoll_node_pod::{PodExt, annotations::CONFIG_SOURCE, digest};

use super::validation::{InvalidPodField, validate};
use crate::{runtime::labels, spec::fields::unknown};

/// Reads and validates a manifest. The pod has no UID yet, unless the file gives one. An error
/// names the file, the line and the field.
pub fn read(file: &Path, node_name: &str) -> Result<Pod, Error> {
    // The digest is taken of what the file says rather than of our types, so that it is the same in
    // every version of the agent.
    let written = read_document::<serde_json::Value>(file)?.value;
    let document = read_document::<Pod>(file)?;
    for location in &document.unknown_fields {
        tracing::warn!("{location}: unknown field");
    }
    let mut pod = document.value;
    if let Err(InvalidPodField { field, problem }) = validate(&pod, node_name) {
        return Err(document.source.location(&field).error(problem));
    }
    unknown::record(&mut pod, written.to_string().as_bytes())
        .map_err(|error| document.source.location("spec").error(error))?;
    let digest = digest(format!("{node_name}\n{written}").as_bytes());
    bind_to_node(&mut pod, node_name, digest);
    apply_defaults(pod.spec.get_or_insert_default());
    Ok(pod)
}

/// Makes the pod this node's static pod, as kubelet does.
fn bind_to_node(pod: &mut Pod, node_name: &str, digest: String) {
    pod.metadata.name = Some(format!("{}-{node_name}", pod.name()));
    if pod.namespace().is_empty() {
        pod.metadata.namespace = Some("default".into());
    }
    let annotations = pod.metadata.annotations.get_or_insert_default();
    annotations.insert(CONFIG_SOURCE.into(), "file".into());
    annotations.insert(labels::MANIFEST.into(), digest);
    pod.status = None;

    let spec = pod.spec.get_or_insert_default();
    spec.node_name = Some(node_name.into());
    // Without this, the mirror pod would be evicted from a troubled node while the pod runs on.
    let all_no_execute = Toleration {
        operator: Some("Exists".into()),
        effect: Some("NoExecute".into()),
        ..Toleration::default()
    };
    if !items(&spec.tolerations).contains(&all_no_execute) {
        spec.tolerations
            .get_or_insert_default()
            .push(all_no_execute);
    }
}

fn apply_defaults(spec: &mut PodSpec) {
    for volume in spec.volumes.iter_mut().flatten() {
        let without_source = Volume {
            name: volume.name.clone(),
            ..Volume::default()
        };
        if *volume == without_source {
            volume.empty_dir = Some(Default::default());
        }
    }
    let on_host_network = spec.host_network == Some(true);
    let init_containers = spec.init_containers.iter_mut().flatten();
    for container in init_containers.chain(&mut spec.containers) {
        apply_container_defaults(container, on_host_network);
    }
}

fn apply_container_defaults(container: &mut Container, on_host_network: bool) {
    container
        .termination_message_path
        .get_or_insert_with(|| "/dev/termination-log".into());
    container
        .termination_message_policy
        .get_or_insert_with(|| "File".into());
    if on_host_network {
        for port in container.ports.iter_mut().flatten() {
            port.host_port.get_or_insert(port.container_port);
        }
    }
    // A missing request defaults to the limit.
    if let Some(resources) = &mut container.resources {
        for (name, limit) in resources.limits.iter().flatten() {
            let requests = resources.requests.get_or_insert_default();
            requests
                .entry(name.clone())
                .or_insert_with(|| limit.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: web\nspec:\n  \
                         containers:\n  - name: main\n    image: app:1\n";

    fn read_text(text: &str) -> Result<Pod, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path(), "n1")
    }

    #[test]
    fn the_digest_is_a_stored_format_that_ignores_how_the_file_is_saved() {
        let pod = read_text(CLEAN).unwrap();
        assert_eq!(
            (pod.full_name().as_str(), pod.annotation(labels::MANIFEST)),
            ("default/web-n1", Some("0314903137b9a3b31bd784ace34f8a12"))
        );
        let json = r#"{"kind": "Pod", "apiVersion": "v1",
            "spec": {"containers": [{"image": "app:1", "name": "main"}]},
            "metadata": {"name": "web"}}"#;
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
    fn an_error_has_its_line_and_field() {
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
            let error = read_text(&text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
