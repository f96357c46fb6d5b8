//! Creates a provisioned volume's directory at its first use, and never a second time.
//!
//! A missing directory may be new or lost, and after a disk has been replaced nothing on the node
//! can tell which. So the API keeps the record: the agent reports each directory in an annotation
//! on its Node, and the controller moves that to the PersistentVolume.

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use plimsoll_api::{Client, Error, Patch, escape};
use plimsoll_base::{Backoff, files, task::blocking};
use plimsoll_model::{
    items,
    local_volumes::{CREATED, CREATED_PREFIX, FOLDER},
};
use plimsoll_node_pod::PodExt;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::dir::{ProvisionedError, check_dir, create_dir};
use crate::{claims::claim_name, host::VolumeHost, layout, plugin::MountRequest};

/// The file that caches the names that [`report_existing`] has reported.
const REPORTED_CACHE: &str = "reported-volumes.json";
/// Reports are made in batches, since a Node's annotations are limited to 256 KiB in all.
const NAMES_PER_REPORT: usize = 100;
/// The scheduler sets this on a claim when it places the first pod that needs the claim's volume.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Whether a PersistentVolume's metadata records that its directory was created.
pub fn is_recorded_as_created(volume: &ObjectMeta) -> bool {
    annotation(volume, CREATED) == Some("true")
}

/// Creates the directory of the PersistentVolume `name`, unless that was done before. The creation
/// is reported before this returns, and so before any pod writes there.
pub async fn create_once(
    host: &VolumeHost,
    name: &str,
    request: &MountRequest<'_>,
) -> Result<(), ProvisionedError> {
    let client = host.client.as_ref().ok_or(ProvisionedError::NoKubeconfig)?;
    let history = look_up_history(host, client, name, request).await;
    let prepare = match history.map_err(ProvisionedError::Lookup)? {
        History::Recorded => return Ok(()),
        History::UsedWithoutRecord => check_dir,
        History::NeverUsed => create_dir,
    };
    let dir = request.path.clone();
    blocking(move || prepare(&dir)).await?;
    let reported = report(host, client, &[name]).await;
    reported.map_err(ProvisionedError::Report)
}

/// What the API tells of a volume's directory.
enum History {
    /// Its creation is recorded.
    Recorded,
    /// Version 0.1, which kept no record, must have created it.
    UsedWithoutRecord,
    NeverUsed,
}

async fn look_up_history(
    host: &VolumeHost,
    client: &Client,
    name: &str,
    request: &MountRequest<'_>,
) -> Result<History, Error> {
    // The record moves from the Node to the volume, so reading them in this order can't miss it.
    let node = get_metadata(client, &host.node_api_path()).await?;
    let volume_path = format!("/api/v1/persistentvolumes/{}", escape(name));
    let volume = get_metadata(client, &volume_path).await?;
    let is_on_node = annotation(&node, &format!("{CREATED_PREFIX}{name}")).is_some();
    if is_on_node || is_recorded_as_created(&volume) {
        return Ok(History::Recorded);
    }
    let is_from_version_0_1 = annotation(&volume, CREATED).is_none();
    if is_from_version_0_1 && was_used(client, request, &volume).await? {
        return Ok(History::UsedWithoutRecord);
    }
    Ok(History::NeverUsed)
}

/// Whether a pod has used a volume of version 0.1, whose directory may have been lost before the
/// upgrade. That version provisioned a volume for a pod that was waiting for it. So the volume has
/// been used, unless this is that very pod and it has yet to run.
async fn was_used(
    client: &Client,
    request: &MountRequest<'_>,
    volume: &ObjectMeta,
) -> Result<bool, Error> {
    let claim_path = format!(
        "/api/v1/namespaces/{}/persistentvolumeclaims/{}",
        escape(request.pod.namespace()),
        escape(&claim_name(request.pod, request.volume).unwrap_or_default())
    );
    let claim = get_metadata(client, &claim_path).await?;
    if annotation(&claim, SELECTED_NODE).is_none() {
        return Ok(false);
    }
    let pod: Box<Pod> = client.get(&request.pod.api_path()).await?;
    Ok(pod.metadata.creation_timestamp > volume.creation_timestamp || has_run(&pod))
}

fn has_run(pod: &Pod) -> bool {
    let Some(status) = &pod.status else {
        return false;
    };
    let was_started = |container: &ContainerStatus| {
        let last_state = container.last_state.as_ref();
        container.container_id.is_some()
            || container.restart_count > 0
            || last_state.is_some_and(|state| state.terminated.is_some())
    };
    items(&status.init_container_statuses)
        .iter()
        .chain(items(&status.container_statuses))
        .any(was_started)
}

/// Reports the directories that exist when the agent starts. That protects those that kubelet or an
/// earlier version created, even while no pod uses them.
pub async fn report_existing(host: &VolumeHost, client: &Client) {
    let cache = host.paths.cache(REPORTED_CACHE);
    let file = cache.clone();
    let on_disk = blocking(move || (existing_volumes(), read_reported(&file)));
    let (existing, reported) = on_disk.await;
    let unreported: Vec<_> = existing.difference(&reported).map(String::as_str).collect();
    if unreported.is_empty() {
        return;
    }
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
    for names in unreported.chunks(NAMES_PER_REPORT) {
        while let Err(error) = report(host, client, names).await {
            tracing::warn!("can't record the provisioned volumes on the Node: {error}");
            backoff.wait().await;
        }
    }
    let json = json!(existing).to_string();
    let saved = blocking(move || files::replace_private(&cache, json.as_bytes()));
    if let Err(error) = saved.await {
        tracing::warn!("can't note which provisioned volumes were recorded: {error}");
    }
}

fn existing_volumes() -> BTreeSet<String> {
    let names = files::names(Path::new(FOLDER)).into_iter();
    names
        .filter(|name| layout::provisioned_dir(name).is_some())
        .collect()
}

/// A cache that is missing or damaged counts as empty, and everything is then reported again.
fn read_reported(cache: &Path) -> BTreeSet<String> {
    let json = fs::read(cache).unwrap_or_default();
    serde_json::from_slice(&json).unwrap_or_default()
}

/// Annotates the Node with the names of volumes whose directories exist.
async fn report(host: &VolumeHost, client: &Client, names: &[&str]) -> Result<(), Error> {
    let annotations: Value = names
        .iter()
        .map(|name| (format!("{CREATED_PREFIX}{name}"), "true"))
        .collect();
    let patch = json!({"metadata": {"annotations": annotations}});
    let _: IgnoredAny = client
        .patch(&host.node_api_path(), Patch::Merge, &patch)
        .await?;
    Ok(())
}

async fn get_metadata(client: &Client, path: &str) -> Result<ObjectMeta, Error> {
    #[derive(Deserialize)]
    struct Object {
        metadata: ObjectMeta,
    }
    Ok(client.get::<Object>(path).await?.metadata)
}

fn annotation<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    object.annotations.as_ref()?.get(key).map(String::as_str)
}
