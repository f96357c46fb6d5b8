//! The node's half of our provisioner: it makes a volume's folder at first use, and never a second
//! time.
//!
//! A folder that is missing may be new or lost, and nothing on a disk that was replaced can tell
//! which. So the API keeps the record. The agent reports each folder on its Node, and the
//! controller moves the report to the PersistentVolume.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use plimsoll_api::{Client, Error, Patch, escape};
use plimsoll_base::Backoff;
use plimsoll_model::local_volumes::{CREATED, CREATED_PREFIX, FOLDER};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::host_path;
use crate::{
    context::{Context, Scope},
    files,
    manifest::Manifest,
    node,
};

/// A cache of the names that [`report_existing`] has reported.
const REPORTED: &str = "reported-volumes.json";
/// A Node's annotations are limited to 256 KiB in all.
const NAMES_PER_REPORT: usize = 100;
/// The scheduler sets it on a claim when it places the first pod that needs the claim's volume.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

/// `None` unless the name is `pvc-` and a UID.
pub fn folder(name: &str) -> Option<PathBuf> {
    let parts = name.strip_prefix("pvc-")?.split('-');
    let is_hex = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
    (parts.clone().map(str::len).eq([8, 4, 4, 4, 12]) && parts.clone().all(is_hex))
        .then(|| Path::new(FOLDER).join(name))
}

/// Whether the metadata of a PersistentVolume records that its folder was made.
pub fn is_recorded(volume: &ObjectMeta) -> bool {
    annotation(volume, CREATED) == Some("true")
}

fn annotation<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    object.annotations.as_ref()?.get(key).map(String::as_str)
}

/// For a volume with no record: makes its folder unless that was done before, and reports it before
/// any pod writes there.
pub async fn make_once(scope: &Scope, claim: &str, name: &str, folder: PathBuf) -> io::Result<()> {
    let context = &scope.context;
    let client = context
        .client
        .as_ref()
        .ok_or_else(|| io::Error::other("the node has no kubeconfig"))?;
    // The record moves from the Node to the volume, so looking in this order can't miss it.
    let node = metadata(client, &node::path(context)).await?;
    let volume = metadata(
        client,
        &format!("/api/v1/persistentvolumes/{}", escape(name)),
    )
    .await?;
    if annotation(&node, &format!("{CREATED_PREFIX}{name}")).is_some() || is_recorded(&volume) {
        return Ok(());
    }
    let was_made =
        annotation(&volume, CREATED).is_none() && was_used(scope, client, claim, &volume).await?;
    files::blocking(move || {
        if was_made {
            check(&folder)
        } else {
            make(&folder)
        }
    })
    .await?;
    let failed = |error| {
        io::Error::other(format!(
            "can't record the volume's folder on the Node: {error}"
        ))
    };
    report(context, client, &[name]).await.map_err(failed)
}

async fn metadata(client: &Client, path: &str) -> io::Result<ObjectMeta> {
    Ok(client
        .get::<Object>(path)
        .await
        .map_err(io::Error::other)?
        .metadata)
}

/// Version 0.1 kept no record, and its folder may have been lost before the upgrade. But it
/// provisioned a volume for a pod that was waiting, so the folder was made unless this is that pod,
/// and it has yet to run.
async fn was_used(
    scope: &Scope,
    client: &Client,
    claim: &str,
    volume: &ObjectMeta,
) -> io::Result<bool> {
    let namespace = format!("/api/v1/namespaces/{}", escape(scope.pod.namespace()));
    let claim = metadata(
        client,
        &format!("{namespace}/persistentvolumeclaims/{}", escape(claim)),
    )
    .await?;
    if annotation(&claim, SELECTED_NODE).is_none() {
        return Ok(false);
    }
    let path = format!("{namespace}/pods/{}", escape(scope.pod.name()));
    let pod: Box<Pod> = client.get(&path).await.map_err(io::Error::other)?;
    Ok(pod.metadata.creation_timestamp > volume.creation_timestamp || has_run(&pod))
}

fn has_run(pod: &Pod) -> bool {
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten().any(
        |ContainerStatus {
             container_id,
             restart_count,
             last_state,
             ..
         }| {
            container_id.is_some()
                || *restart_count > 0
                || last_state
                    .as_ref()
                    .is_some_and(|last| last.terminated.is_some())
        },
    )
}

/// Any user of a pod may write there, and no user of the host can reach it.
fn make(folder: &Path) -> io::Result<()> {
    files::make_dirs(Path::new(FOLDER), 0o700)?;
    // No permissions mark a folder that isn't finished. Any other mode is its user's choice, and
    // stays.
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o000)
        .create(folder)
        .map_err(files::at(folder))?;
    check(folder)?;
    // Or a power cut could take the folder and leave its record.
    fs::File::open(FOLDER)?.sync_all()
}

/// Fails if a folder that was made is no longer there. It blocks.
pub fn check(folder: &Path) -> io::Result<()> {
    let path = folder.display();
    if !fs::exists(folder).map_err(files::at(folder))? {
        return Err(io::Error::other(format!(
            "the volume's folder {path} has been lost from this node. Put it back, or start again \
             with no data by running there: install -d -m 0777 {path}"
        )));
    }
    files::set_mode(Path::new(FOLDER), 0o700)?;
    if fs::metadata(folder)?.mode() & 0o777 == 0 {
        files::set_mode(folder, 0o777)?;
    }
    host_path::check(folder, "Directory")
}

async fn report(context: &Context, client: &Client, names: &[&str]) -> Result<(), Error> {
    let annotations = Value::from_iter(
        names
            .iter()
            .map(|name| (format!("{CREATED_PREFIX}{name}"), "true")),
    );
    let patch = json!({"metadata": {"annotations": annotations}});
    client
        .patch::<IgnoredAny>(&node::path(context), Patch::Merge, &patch)
        .await
        .map(drop)
}

/// Reports the folders that are there at the agent's start, so that those made by kubelet or by an
/// earlier version are protected even while no pod uses them.
pub async fn report_existing(context: Arc<Context>, client: Client) {
    let _ = context
        .facts
        .clone()
        .wait_for(|facts| facts.uid.is_some())
        .await;
    let (cache, mut pauses) = (
        context.paths.cache(REPORTED),
        Backoff::new(Duration::from_secs(1), Duration::from_secs(60)),
    );
    let file = cache.clone();
    let found = files::blocking(move || {
        let reported = fs::read(file)
            .ok()
            .and_then(|text| serde_json::from_slice::<BTreeSet<String>>(&text).ok());
        let existing = files::names(Path::new(FOLDER))
            .into_iter()
            .filter(|name| folder(name).is_some());
        Ok((BTreeSet::from_iter(existing), reported.unwrap_or_default()))
    });
    let (existing, reported) = found.await.unwrap_or_default();
    let new = Vec::from_iter(existing.difference(&reported).map(String::as_str));
    if new.is_empty() {
        return;
    }
    for names in new.chunks(NAMES_PER_REPORT) {
        while let Err(error) = report(&context, &client, names).await {
            tracing::warn!("can't record the provisioned volumes on the Node: {error}");
            pauses.wait().await;
        }
    }
    let text = json!(existing).to_string();
    if let Err(error) =
        files::blocking(move || files::replace_private(&cache, text.as_bytes())).await
    {
        tracing::warn!("can't note which provisioned volumes were recorded: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_claims_uid_names_a_folder() {
        let name = "pvc-0a1b2c3d-0000-4000-8000-0123456789ab";
        assert_eq!(folder(name), Some(Path::new(FOLDER).join(name)));
        for bad in [
            "",
            "..",
            "pvc-",
            &name[4..],
            &format!("{name}/.."),
            &name.replace("0a1b2c3d", "/../../."),
        ] {
            assert_eq!(folder(bad), None, "{bad}");
        }
    }
}
