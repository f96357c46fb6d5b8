//! The provisioner of folders on nodes, behind the default StorageClass.
//!
//! A node's agent makes a volume's folder when a pod first mounts it. The agent and this controller
//! speak through annotations on the Node, which is the only object that an agent may both watch and
//! write:
//!
//! - The agent reports each folder that it makes. This controller records that on the volume, which
//!   outlasts the Node.
//! - This controller asks for a folder's removal, and lets the volume go once the agent has
//!   answered.
//!
//! A key in the queue is a claim's, a volume's, or with the namespace [`NODE_KEYS`] a node's.

mod provision;
mod reclaim;
mod reports;

use std::rc::Rc;
use std::time::Duration;

use plimsoll_model::local_volumes::RELEASED_PREFIX;

use self::provision::ProvisionPlan;
use self::reclaim::ReclaimStep;
use crate::cache::resource::{
    NODES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES,
};
use crate::cache::{Change, Key, Object, Typed};
use crate::engine::{Context, Propagation, concurrently};
use crate::error::Result;
use crate::views::node::Node;
use crate::views::persistent_volume::PersistentVolume;
use crate::views::persistent_volume_claim::PersistentVolumeClaim;

/// Stands for the namespace in a node's key. No real namespace has such a name.
const NODE_KEYS: &str = "(nodes)";
const RECHECK_DELAY: Duration = Duration::from_secs(5);

pub fn start(cx: &Rc<Context>) {
    cx.enqueue_on_change(PERSISTENT_VOLUME_CLAIMS);
    cx.enqueue_on_change(PERSISTENT_VOLUMES);
    cx.watch(STORAGE_CLASSES);
    cx.on_change(NODES, on_node_change);
    cx.run_keys(async |cx, key| {
        if let Some(claim) = cx.cache.get(PERSISTENT_VOLUME_CLAIMS, key) {
            reconcile_claim(cx, &Typed::new(&claim)?).await
        } else if let Some(volume) = cx.cache.get(PERSISTENT_VOLUMES, key) {
            reconcile_volume(cx, &Typed::new(&volume)?).await
        } else if &*key.namespace == NODE_KEYS {
            reconcile_reports(cx, &key.name).await
        } else if key.namespace.is_empty() && key.name.starts_with(provision::NAME_PREFIX) {
            forget_volume(cx, &key.name).await
        } else {
            Ok(())
        }
    });
}

fn on_node_change(cx: &Context, change: &Change) {
    let node = change.object.view::<Node>().unwrap_or_default();
    for key in node.metadata.annotations.keys() {
        if let Some(volume) = key.strip_prefix(RELEASED_PREFIX) {
            cx.enqueue(Key::cluster_scoped(volume));
        }
    }
    if reports::reported_volumes(&node).next().is_some() {
        cx.enqueue(Key::new(NODE_KEYS, change.object.name()));
    }
}

fn cached_node(cx: &Context, name: Option<&str>) -> Option<Rc<Object>> {
    cx.cache.get_cluster_scoped(NODES, name?)
}

async fn reconcile_claim(cx: &Context, claim: &Typed<PersistentVolumeClaim>) -> Result {
    let volume_name = provision::volume_name(&claim.object);
    let class = cx
        .cache
        .get_cluster_scoped(STORAGE_CLASSES, claim.storage_class());
    let inputs = provision::Inputs {
        claim,
        class: class.as_ref().map(Typed::new).transpose()?,
        selected_node: cached_node(cx, provision::selected_node(claim)),
        has_volume: cx
            .cache
            .get_cluster_scoped(PERSISTENT_VOLUMES, &volume_name)
            .is_some(),
    };
    match provision::plan(&inputs) {
        ProvisionPlan::Nothing => {}
        ProvisionPlan::Refuse(event) => cx.record(&claim.object, event),
        ProvisionPlan::Reschedule(patch) => cx.patch_unchanged(&claim.object, &patch).await?,
        ProvisionPlan::Create { volume, then } => {
            cx.create(PERSISTENT_VOLUMES, "", &volume).await?;
            cx.record(&claim.object, then);
        }
    }
    Ok(())
}

async fn reconcile_volume(cx: &Context, volume: &Typed<PersistentVolume>) -> Result {
    let node = cached_node(cx, volume.metadata.annotation(provision::NODE_ANNOTATION));
    let node = node.as_ref().map(Typed::new).transpose()?;
    let claim = cx.cache.by_uid(volume.claim_uid());
    // Whatever else has the claim's UID counts as a claim that names no volume.
    let claim = claim.map(|claim| claim.view().unwrap_or_default());
    for step in reclaim::plan(volume, node.as_ref(), claim.as_ref()) {
        match step {
            ReclaimStep::PatchNode(node, patch) => cx.patch(&node, &patch).await?,
            ReclaimStep::Recheck => cx.enqueue_after(&volume.object.key, RECHECK_DELAY),
            ReclaimStep::Delete => {
                cx.delete_unchanged(&volume.object, Some(Propagation::Background))
                    .await?;
            }
            ReclaimStep::Finalize(patch) => cx.patch_unchanged(&volume.object, &patch).await?,
        }
    }
    Ok(())
}

async fn reconcile_reports(cx: &Context, node: &str) -> Result {
    let Some(node) = cached_node(cx, Some(node)) else {
        return Ok(());
    };
    let node = Typed::new(&node)?;
    let volumes = reports::reported_volumes(&node)
        .filter_map(|name| cx.cache.get_cluster_scoped(PERSISTENT_VOLUMES, name))
        .map(|volume| Typed::new(&volume))
        .collect::<Result<Vec<_>>>()?;
    for (object, patch) in reports::plan(&node, &volumes) {
        cx.patch(&object, &patch).await?;
    }
    Ok(())
}

async fn forget_volume(cx: &Context, volume: &str) -> Result {
    let nodes = cx.cache.list(NODES);
    concurrently(nodes.iter().map(
        async |node| match reclaim::plan_gone(volume, &node.view()?) {
            Some(patch) => cx.patch(node, &patch).await,
            None => Ok(()),
        },
    ))
    .await
}
