//! Deletes a provisioned volume's directory when the controller asks for that in an annotation on
//! the Node. It waits until no pod on the node uses the volume.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node;
use plimsoll_api::Client;
use plimsoll_base::{
    Backoff,
    task::{blocking, until},
};
use plimsoll_cri::{
    RuntimeClient,
    v1::{ContainerState, Mount},
};
use plimsoll_model::local_volumes::{RELEASED_PREFIX, REMOVED, REQUESTED};
use plimsoll_node_pod::{NodeEvents, after};
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use crate::{claims, fs::tree, host::VolumeHost, layout};

const FAILED_DELETE: &str = "VolumeFailedDelete";

#[derive(Debug, thiserror::Error)]
enum DeleteError {
    #[error("a pod still uses it")]
    InUse,
    #[error(transparent)]
    Runtime(#[from] plimsoll_cri::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("can't tell the Node: {0}")]
    Report(#[from] plimsoll_api::Error),
}

/// Lists the names of the volumes that the controller has asked `node` to delete.
pub fn requested_volumes(node: &Node) -> Vec<String> {
    let annotations = node.metadata.annotations.iter().flatten();
    annotations
        .filter(|(_, value)| *value == REQUESTED)
        .filter_map(|(key, _)| key.strip_prefix(RELEASED_PREFIX))
        .map(String::from)
        .collect()
}

/// Deletes the volumes that are `requested`, and retries those that fail. While there are none, it
/// sleeps without a timer.
pub async fn run(
    host: Arc<VolumeHost>,
    client: Client,
    mut requested: watch::Receiver<Vec<String>>,
) {
    let events = NodeEvents::new(&host.recorder, &host.node_name);
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
    loop {
        let names = requested.borrow_and_update().clone();
        let mut must_retry = false;
        for name in names {
            // The request may have been withdrawn while the volumes before it were deleted.
            if !requested.borrow().contains(&name) {
                continue;
            }
            let Some(dir) = layout::provisioned_dir(&name) else {
                let message =
                    format!("Not removing the volume {name:?}: its name isn't pvc- and a UID");
                events.warning(FAILED_DELETE, message);
                continue;
            };
            if let Err(error) = Box::pin(delete(&host, &client, &name, dir)).await {
                let message = format!("Can't remove the volume {name} yet: {error}");
                events.warning(FAILED_DELETE, message);
                must_retry = true;
            }
        }
        let retry_at = must_retry.then(|| after(Instant::now(), backoff.step()));
        tokio::select! {
            open = requested.changed() => if open.is_ok() { backoff.reset() } else { return },
            () = until(retry_at) => {}
        }
    }
}

async fn delete(
    host: &VolumeHost,
    client: &Client,
    name: &str,
    dir: PathBuf,
) -> Result<(), DeleteError> {
    let pods_dir = host.paths.pods_dir();
    let volume = name.to_owned();
    let is_set_up = blocking(move || claims::is_recorded_by_any_pod(&pods_dir, &volume));
    if is_set_up.await || is_mounted_by_container(&host.runtime, name).await? {
        return Err(DeleteError::InUse);
    }
    blocking(move || tree::remove(&dir)).await?;
    tracing::info!("removed the volume {name}");
    Ok(report_deleted(host, client, name).await?)
}

/// Whether a container that hasn't exited mounts the volume or a subPath of it. This finds the pods
/// that have no claim record, such as those that kubelet started.
async fn is_mounted_by_container(
    runtime: &RuntimeClient,
    name: &str,
) -> Result<bool, plimsoll_cri::Error> {
    let is_of_volume = |mount: &Mount| mount.host_path.split('/').any(|part| part == name);
    for container in runtime.list_containers().await? {
        if container.state() == ContainerState::ContainerExited {
            continue;
        }
        let status = runtime.container_status(&container.id).await?;
        if status.is_some_and(|status| status.mounts.iter().any(is_of_volume)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Changes the Node's annotation for the volume from `requested` to `removed`.
async fn report_deleted(
    host: &VolumeHost,
    client: &Client,
    name: &str,
) -> Result<(), plimsoll_api::Error> {
    // Unlike a merge patch, a JSON patch can't bring back an annotation that the controller
    // deleted.
    let prefix = RELEASED_PREFIX.replace('/', "~1");
    let pointer = format!("/metadata/annotations/{prefix}{name}");
    let patch = json!([
        {"op": "test", "path": pointer, "value": REQUESTED},
        {"op": "replace", "path": pointer, "value": REMOVED},
    ]);
    let body = patch.to_string().into_bytes();
    let node = host.node_api_path();
    let patched = client.call(
        http::Method::PATCH,
        &node,
        "application/json-patch+json",
        body,
    );
    match patched.await {
        // 422 means that the test failed, so the request is no longer there.
        Err(error) if error.code() != Some(422) => Err(error),
        _ => Ok(()),
    }
}
