//! Removes a provisioned volume's folder when the Node says so.

use std::{path::PathBuf, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node;
use plimsoll_api::{Client, events::EventType};
use plimsoll_base::Backoff;
use plimsoll_cri::v1::ContainerState;
use plimsoll_model::local_volumes::{RELEASED_PREFIX, REMOVED, REQUESTED};
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use super::{persistent, provisioned::folder, tree};
use crate::{context::Context, files, node, task::until};

const FAILED: &str = "VolumeFailedDelete";

/// The names of the volumes whose removal is asked for.
pub fn requested(node: &Node) -> Vec<String> {
    let asked = node
        .metadata
        .annotations
        .iter()
        .flatten()
        .filter(|(_, value)| *value == REQUESTED);
    asked
        .filter_map(|(key, _)| key.strip_prefix(RELEASED_PREFIX))
        .map(String::from)
        .collect()
}

/// Removes the volumes that are `requested`. With none, nothing wakes it.
pub async fn run(
    context: Arc<Context>,
    client: Client,
    mut requested: watch::Receiver<Vec<String>>,
) {
    let mut pauses = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
    loop {
        let (names, mut again) = (requested.borrow_and_update().clone(), false);
        for name in names {
            // It may have been withdrawn while those before it were removed.
            if !requested.borrow().contains(&name) {
                continue;
            }
            let Some(folder) = folder(&name) else {
                let message =
                    format!("Not removing the volume {name:?}: its name isn't pvc- and a UID");
                context.node_event(EventType::Warning, FAILED, message);
                continue;
            };
            if let Err(cause) = Box::pin(remove(&context, &client, &name, folder)).await {
                context.node_event(
                    EventType::Warning,
                    FAILED,
                    format!("Can't remove the volume {name} yet: {cause}"),
                );
                again = true;
            }
        }
        tokio::select! {
            open = requested.changed() => if open.is_ok() { pauses.reset() } else { return },
            () = until(again.then(|| pauses.step()).and_then(|pause| Instant::now().checked_add(pause))) => {}
        }
    }
}

async fn remove(
    context: &Context,
    client: &Client,
    name: &str,
    folder: PathBuf,
) -> Result<(), String> {
    let (pods, volume) = (context.paths.pods(), name.to_owned());
    let set_up = files::blocking(move || Ok(persistent::is_set_up(&pods, &volume))).await;
    if set_up.map_err(|error| error.to_string())?
        || is_mounted(context, name)
            .await
            .map_err(|it| it.to_string())?
    {
        return Err("a pod still uses it".into());
    }
    files::blocking(move || tree::remove(&folder))
        .await
        .map_err(|error| error.to_string())?;
    tracing::info!("removed the volume {name}");
    // Unlike a merge, this can't bring back an annotation that the controller has deleted.
    let path = format!(
        "/metadata/annotations/{}{name}",
        RELEASED_PREFIX.replace('/', "~1")
    );
    let patch = json!([{"op": "test", "path": path, "value": REQUESTED}, {"op": "replace", "path": path, "value": REMOVED}]);
    let (node, kind) = (node::path(context), "application/json-patch+json");
    match client
        .call(
            http::Method::PATCH,
            &node,
            kind,
            patch.to_string().into_bytes(),
        )
        .await
    {
        // 422 is a failed test: the request is no longer there.
        Err(error) if error.code() != Some(422) => Err(format!("can't tell the Node: {error}")),
        _ => Ok(()),
    }
}

/// Whether a container has the volume or a subPath of it. This finds the pods that left no note,
/// such as kubelet's.
async fn is_mounted(context: &Context, name: &str) -> Result<bool, plimsoll_cri::Error> {
    let runtime = &context.runtime;
    let listed = runtime.list_containers().await?;
    for container in listed
        .into_iter()
        .filter(|one| one.state() != ContainerState::ContainerExited)
    {
        let status = runtime.container_status(&container.id).await?;
        if status
            .iter()
            .flat_map(|it| &it.mounts)
            .any(|mount| mount.host_path.split('/').any(|part| part == name))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
