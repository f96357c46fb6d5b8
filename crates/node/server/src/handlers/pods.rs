//! `/pods`, and the lookup of the pod and the container that a request names.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use plimsoll_node_stats::PodView;
use plimsoll_serving::reply::{self, HttpError, Response};
use tokio::sync::watch;

use super::Server;
use crate::route::PodName;

pub(super) fn list(server: &Server) -> Result<Response, HttpError> {
    let mut body = br#"{"kind":"PodList","apiVersion":"v1","metadata":{},"items":["#.to_vec();
    // The pods are copied one at a time, since a decoded pod is many times the size of its JSON.
    for (index, view) in server.node.pods().iter().enumerate() {
        if index > 0 {
            body.push(b',');
        }
        let pod = Pod {
            status: Some(PodStatus::clone(&view.status)),
            ..Pod::clone(&view.pod)
        };
        serde_json::to_writer(&mut body, &pod)
            .map_err(|error| HttpError::failed(error.to_string()))?;
    }
    body.extend(b"]}\n");
    Ok(reply::full(reply::JSON, body))
}

pub(super) fn find(server: &Server, pod: &PodName) -> Result<watch::Receiver<PodView>, HttpError> {
    let found = server.node.find(&pod.namespace, &pod.name);
    found
        .filter(|view| pod.uid.is_none() || view.borrow().pod.metadata.uid == pod.uid)
        .ok_or_else(|| HttpError::not_found(format!("pod {:?} does not exist", pod.name)))
}

pub(super) fn has_container(pod: &Pod, name: &str) -> bool {
    containers(pod).any(|(own_name, _)| own_name == name)
}

pub(super) fn has_tty(pod: &Pod, name: &str) -> bool {
    containers(pod).any(|(own_name, tty)| own_name == name && tty == Some(true))
}

/// The name and the `tty` field of each regular, init and ephemeral container.
fn containers(pod: &Pod) -> impl Iterator<Item = (&str, Option<bool>)> {
    pod.spec.iter().flat_map(|spec| {
        let declared = spec
            .containers
            .iter()
            .chain(spec.init_containers.iter().flatten());
        let ephemeral = spec.ephemeral_containers.iter().flatten();
        declared
            .map(|container| (&*container.name, container.tty))
            .chain(ephemeral.map(|container| (&*container.name, container.tty)))
    })
}

pub(super) fn container_status<'a>(
    status: &'a PodStatus,
    name: &str,
) -> Option<&'a ContainerStatus> {
    let lists = [
        &status.container_statuses,
        &status.init_container_statuses,
        &status.ephemeral_container_statuses,
    ];
    lists
        .into_iter()
        .flatten()
        .flatten()
        .find(|container| container.name == name)
}

/// Takes the runtime's own ID out of a status's `containerd://ID`.
pub(super) fn runtime_id(id: &Option<String>) -> Option<&str> {
    id.as_deref()?
        .rsplit("://")
        .next()
        .filter(|id| !id.is_empty())
}

/// The runtime's ID of the named container, if it is running.
pub(super) fn running_id<'a>(status: &'a PodStatus, name: &str) -> Option<&'a str> {
    let container = container_status(status, name)?;
    container
        .state
        .as_ref()?
        .running
        .as_ref()
        .and(runtime_id(&container.container_id))
}
