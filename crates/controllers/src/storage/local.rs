//! The provisioner of folders on nodes. A key with a namespace is a claim's.
//!
//! The node's agent makes a folder when a pod first mounts it. To have one removed, this asks in an annotation of the
//! Node, which is the only object that an agent may both watch and write, and deletes the volume once it has the answer.

use plimsoll_model::local_volumes::{FOLDER, PROVISIONER, RELEASED_PREFIX, REMOVED, REQUESTED};
use plimsoll_placement::storage::SELECTED_NODE;

use super::{BOUND_BY_CONTROLLER, PROVISIONED_BY, class_of};
use crate::engine::*;

/// On a volume, it names the node that has the folder.
const HOME: &str = "plimsoll.io/node";
const HOSTNAME: &str = "kubernetes.io/hostname";
/// Holds a volume that is deleted by hand until its folder is gone.
const FINALIZER: &str = "plimsoll.io/local-volume";

pub fn start(cx: &Rc<Context>) {
    cx.follow(CLAIMS);
    cx.follow(VOLUMES);
    cx.read(CLASSES);
    cx.on(NODES, |cx, change| {
        let whole = change.object.json();
        let released =
            whole["metadata"]["annotations"].entries().filter_map(|(key, _)| key.strip_prefix(RELEASED_PREFIX));
        released.for_each(|volume| cx.wake(Key::new("", volume)));
    });
    cx.run(async |cx, key| match (cx.store.get(CLAIMS, key), cx.store.get(VOLUMES, key)) {
        (Some(claim), _) => provision(cx, &claim).await,
        (_, Some(volume)) => reclaim(cx, &volume).await,
        _ if key.name.starts_with("pvc-") && key.namespace.is_empty() => forget(cx, &key.name).await,
        _ => Ok(()),
    });
}

async fn provision(cx: &Context, claim: &Object) -> Outcome {
    let (whole, name) = (claim.json(), format!("pvc-{}", claim.uid));
    let (spec, notes) = (&whole["spec"], &whole["metadata"]["annotations"]);
    let is_due = notes[super::PROVISIONER] == PROVISIONER && spec["volumeName"].is_null() && claim.deleted.is_none();
    let Some(class) =
        cx.store.named(CLASSES, class_of(&whole)).filter(|_| is_due && cx.store.named(VOLUMES, &name).is_none())
    else {
        return Ok(());
    };
    let is_shared = spec["accessModes"].items().iter().any(|mode| mode.text().ends_with("Many"));
    let refusal = match cx.store.named(NODES, notes[SELECTED_NODE].text()) {
        _ if spec["volumeMode"] == "Block" => "volumeMode: Block is not supported".into(),
        _ if is_shared => "only the access modes ReadWriteOnce and ReadWriteOncePod are supported".into(),
        _ if !spec["dataSourceRef"].is_null() || !spec["selector"].is_null() => {
            "a data source or a selector is not supported".into()
        }
        _ if notes[SELECTED_NODE].is_null() => "the class needs volumeBindingMode: WaitForFirstConsumer".into(),
        Some(node) if !node.label(HOSTNAME).is_empty() => {
            let mut owner = claim.reference();
            owner["apiVersion"] = json!("v1");
            let terms =
                json!([{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node.label(HOSTNAME)]}]}]);
            let annotations = json!({PROVISIONED_BY: PROVISIONER, BOUND_BY_CONTROLLER: "yes", HOME: node.name()});
            let volume = json!({"metadata": {"name": name, "annotations": annotations, "finalizers": [FINALIZER]}, "spec": {
                "capacity": {"storage": spec["resources"]["requests"]["storage"]}, "accessModes": spec["accessModes"], "claimRef": owner,
                "storageClassName": class.name(), "persistentVolumeReclaimPolicy": class.json()["reclaimPolicy"],
                "hostPath": {"path": format!("{FOLDER}/{name}"), "type": "DirectoryOrCreate"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
            }});
            cx.create(VOLUMES, "", &volume).await?;
            cx.note(claim, "ProvisioningSucceeded", format!("Made the volume {name} on {}", node.name()));
            return Ok(());
        }
        Some(node) => format!("{} has no label {HOSTNAME}", node.name()),
        // This tells the scheduler to choose again.
        None => {
            return cx.patch(claim, "", json!({"metadata": {"annotations": {SELECTED_NODE: null}}})).await.map(drop);
        }
    };
    cx.warn(claim, "ProvisioningFailed", format!("A folder on a node can't serve this claim: {refusal}."));
    Ok(())
}

async fn reclaim(cx: &Context, volume: &Object) -> Outcome {
    let whole = volume.json();
    let (phase, key) = (whole["status"]["phase"].text(), format!("{RELEASED_PREFIX}{}", volume.name()));
    let removes = whole["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
    if !volume.has_finalizer(FINALIZER)
        || phase == "Bound"
        || (volume.deleted.is_none() && !(removes && phase == "Released"))
    {
        return Ok(());
    }
    // Deleted first, it can't be bound again while its folder goes.
    if volume.deleted.is_none() {
        return cx.delete_unchanged(volume, Propagation::Background).await;
    }
    let home = Key::new("", whole["metadata"]["annotations"][HOME].text());
    if let Some(node) = cx.store.get(NODES, &home).filter(|_| removes) {
        match node.json()["metadata"]["annotations"][&key].text() {
            REMOVED => {}
            REQUESTED => return Ok(()),
            _ => return cx.amend(&node, "", json!({"metadata": {"annotations": {key: REQUESTED}}})).await,
        }
    }
    let rest: Vec<_> = volume.finalizers.iter().filter(|name| *name != FINALIZER).collect();
    ignore(404, cx.patch(volume, "", json!({"metadata": {"finalizers": rest}})).await)
}

/// Takes a volume that is gone off its node.
async fn forget(cx: &Context, volume: &str) -> Outcome {
    let key = format!("{RELEASED_PREFIX}{volume}");
    let nodes = cx.store.all(NODES).into_iter().filter(|node| node.json()["metadata"]["annotations"][&key] == REMOVED);
    all(nodes.map(async |node| cx.amend(&node, "", json!({"metadata": {"annotations": {&key: null}}})).await)).await
}
