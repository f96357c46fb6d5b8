//! The provisioner of folders on nodes. A key is a claim's, a volume's or, in [`OF_NODES`], a
//! node's.
//!
//! The node's agent makes a folder when a pod first mounts it. To have one removed, this asks in an
//! annotation of the Node, which is the only object that an agent may both watch and write, and
//! deletes the volume once it has the answer. The agent reports each folder that it makes in the
//! same way, and this records it on the volume, which outlasts the Node.

use plimsoll_model::local_volumes::{
    CREATED, CREATED_PREFIX, FOLDER, PROVISIONER, RELEASED_PREFIX, REMOVED, REQUESTED,
};
use plimsoll_model::storage::SELECTED_NODE;

use super::{BOUND_BY_CONTROLLER, PROVISIONED_BY, class_of};
use crate::engine::*;

/// On a volume, it names the node that has the folder.
const HOME: &str = "plimsoll.io/node";
const HOSTNAME: &str = "kubernetes.io/hostname";
/// Holds a volume that is deleted by hand until its folder is gone.
const FINALIZER: &str = "plimsoll.io/local-volume";
/// Stands for the namespace in the key of a node with reports. No real namespace has such a name.
const OF_NODES: &str = "(nodes)";
const RECHECK: std::time::Duration = std::time::Duration::from_secs(5);

pub fn start(cx: &Rc<Context>) {
    cx.follow(CLAIMS);
    cx.follow(VOLUMES);
    cx.read(CLASSES);
    cx.on(NODES, |cx, change| {
        let whole = change.object.json();
        let released = whole["metadata"]["annotations"]
            .entries()
            .filter_map(|(key, _)| key.strip_prefix(RELEASED_PREFIX));
        released.for_each(|volume| cx.wake(Key::new("", volume)));
        if !reported(&whole).is_empty() {
            cx.wake(Key::new(OF_NODES, change.object.name()));
        }
    });
    cx.run(
        async |cx, key| match (cx.store.get(CLAIMS, key), cx.store.get(VOLUMES, key)) {
            (Some(claim), _) => provision(cx, &claim).await,
            (_, Some(volume)) => reclaim(cx, &volume).await,
            _ if &*key.namespace == OF_NODES => record(cx, &key.name).await,
            _ if key.name.starts_with("pvc-") && key.namespace.is_empty() => {
                forget(cx, &key.name).await
            }
            _ => Ok(()),
        },
    );
}

async fn provision(cx: &Context, claim: &Object) -> Outcome {
    let (whole, name) = (claim.json(), format!("pvc-{}", claim.uid));
    let (spec, notes) = (&whole["spec"], &whole["metadata"]["annotations"]);
    let is_due = notes[super::PROVISIONER] == PROVISIONER
        && spec["volumeName"].is_null()
        && claim.deleted.is_none();
    let Some(class) = cx
        .store
        .named(CLASSES, class_of(&whole))
        .filter(|_| is_due && cx.store.named(VOLUMES, &name).is_none())
    else {
        return Ok(());
    };
    let is_shared = spec["accessModes"]
        .items()
        .iter()
        .any(|mode| mode.text().ends_with("Many"));
    let refusal = match cx.store.named(NODES, notes[SELECTED_NODE].text()) {
        _ if spec["volumeMode"] == "Block" => "volumeMode: Block is not supported".into(),
        _ if is_shared => {
            "only the access modes ReadWriteOnce and ReadWriteOncePod are supported".into()
        }
        _ if !spec["dataSourceRef"].is_null() || !spec["selector"].is_null() => {
            "a data source or a selector is not supported".into()
        }
        _ if notes[SELECTED_NODE].is_null() => {
            "the class needs volumeBindingMode: WaitForFirstConsumer".into()
        }
        Some(node) if !node.label(HOSTNAME).is_empty() => {
            let mut owner = claim.reference();
            owner["apiVersion"] = json!("v1");
            let terms = json!([{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node.label(HOSTNAME)]}]}]);
            let annotations = json!({PROVISIONED_BY: PROVISIONER, BOUND_BY_CONTROLLER: "yes", HOME: node.name(), CREATED: "false"});
            let volume = json!({"metadata": {"name": name, "annotations": annotations, "finalizers": [FINALIZER]}, "spec": {
                "capacity": {"storage": spec["resources"]["requests"]["storage"]}, "accessModes": spec["accessModes"], "claimRef": owner,
                "storageClassName": class.name(), "persistentVolumeReclaimPolicy": class.json()["reclaimPolicy"],
                "hostPath": {"path": format!("{FOLDER}/{name}"), "type": "DirectoryOrCreate"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
            }});
            cx.create(VOLUMES, "", &volume).await?;
            cx.note(
                claim,
                "ProvisioningSucceeded",
                format!("Made the volume {name} on {}", node.name()),
            );
            return Ok(());
        }
        Some(node) => format!("{} has no label {HOSTNAME}", node.name()),
        // This tells the scheduler to choose again.
        None => {
            return cx
                .patch(
                    claim,
                    "",
                    json!({"metadata": {"annotations": {SELECTED_NODE: null}}}),
                )
                .await
                .map(drop);
        }
    };
    cx.warn(
        claim,
        "ProvisioningFailed",
        format!("A folder on a node can't serve this claim: {refusal}."),
    );
    Ok(())
}

/// The volumes whose folders the node's agent has reported.
fn reported(node: &Value) -> Vec<&str> {
    node["metadata"]["annotations"]
        .entries()
        .filter_map(|(key, _)| key.strip_prefix(CREATED_PREFIX))
        .collect()
}

/// Moves a node's reports to their volumes. Each is on the one or the other at every moment.
async fn record(cx: &Context, node: &str) -> Outcome {
    let Some(node) = cx.store.named(NODES, node) else {
        return Ok(());
    };
    let whole = node.json();
    let names = reported(&whole);
    if names.is_empty() {
        return Ok(());
    }
    for volume in names
        .iter()
        .filter_map(|name| cx.store.named(VOLUMES, name))
    {
        let notes = &volume.json()["metadata"]["annotations"];
        // A node has no say over the volumes of others.
        let is_its_own = notes[HOME] == node.name()
            || (notes[HOME].is_null() && notes[PROVISIONED_BY] == PROVISIONER);
        if is_its_own && notes[CREATED] != "true" {
            cx.amend(
                &volume,
                "",
                json!({"metadata": {"annotations": {CREATED: "true"}}}),
            )
            .await?;
        }
    }
    let moved = Value::from_iter(
        names
            .iter()
            .map(|name| (format!("{CREATED_PREFIX}{name}"), Value::Null)),
    );
    cx.amend(&node, "", json!({"metadata": {"annotations": moved}}))
        .await
}

/// Whether the volume's data is to be removed.
///
/// The phase alone can't tell: it lags behind an edit that takes the volume from its claim, or
/// reserves it for another.
fn is_disposable(volume: &Value) -> bool {
    volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        && volume["status"]["phase"] == "Released"
        && !volume["spec"]["claimRef"]["uid"].text().is_empty()
}

async fn reclaim(cx: &Context, volume: &Object) -> Outcome {
    let (whole, key) = (volume.json(), format!("{RELEASED_PREFIX}{}", volume.name()));
    let removes = volume.has_finalizer(FINALIZER) && is_disposable(&whole);
    let node = cx
        .store
        .named(NODES, whole["metadata"]["annotations"][HOME].text());
    let request = node
        .as_ref()
        .map(|node| node.json()["metadata"]["annotations"][&key].clone())
        .unwrap_or_default();
    let ask = async |request: Value| match &node {
        Some(node) => {
            cx.amend(
                node,
                "",
                json!({"metadata": {"annotations": {&key: request}}}),
            )
            .await
        }
        None => Ok(()),
    };
    if !removes && request == REQUESTED {
        // While the node was away, someone has changed the policy or made the volume anew, to save
        // the data.
        ask(Value::Null).await?;
    }
    if !volume.has_finalizer(FINALIZER) || whole["status"]["phase"] == "Bound" {
        return Ok(());
    }
    let claim = cx.store.by_uid(whole["spec"]["claimRef"]["uid"].text());
    let has_claim = claim.is_some_and(|claim| {
        ["", volume.name()].contains(&claim.json()["spec"]["volumeName"].text())
    });
    if has_claim && whole["status"]["phase"] == "Released" {
        // Either our copy of the claim is behind, or the volume is about to be bound again.
        cx.wake_in(&Key::new("", volume.name()), RECHECK);
        return Ok(());
    }
    if volume.deleted.is_none() {
        // Deleted first, it can't be bound again while its folder goes.
        return if removes {
            cx.delete_unchanged(volume, Propagation::Background).await
        } else {
            Ok(())
        };
    }
    if removes && node.is_some() && request != REMOVED {
        return if request == REQUESTED {
            Ok(())
        } else {
            ask(REQUESTED.into()).await
        };
    }
    let rest: Vec<_> = volume
        .finalizers
        .iter()
        .filter(|name| *name != FINALIZER)
        .collect();
    ignore(
        404,
        cx.patch(volume, "", json!({"metadata": {"finalizers": rest}}))
            .await,
    )
}

/// Takes a volume that is gone off its node.
async fn forget(cx: &Context, volume: &str) -> Outcome {
    let key = format!("{RELEASED_PREFIX}{volume}");
    let nodes = cx
        .store
        .all(NODES)
        .into_iter()
        .filter(|node| node.json()["metadata"]["annotations"][&key] == REMOVED);
    all(nodes.map(async |node| {
        cx.amend(
            &node,
            "",
            json!({"metadata": {"annotations": {&key: null}}}),
        )
        .await
    }))
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_goes_only_if_the_volume_still_names_the_claim_that_released_it() {
        let volume = |policy, phase, claim| json!({"spec": {"persistentVolumeReclaimPolicy": policy, "claimRef": claim}, "status": {"phase": phase}});
        let bound = || json!({"name": "data", "uid": "1"});
        assert!(is_disposable(&volume("Delete", "Released", bound())));
        for kept in [
            volume("Retain", "Released", bound()),
            volume("Delete", "Released", Value::Null),
            volume("Delete", "Released", json!({"name": "the-next"})),
            volume("Delete", "Available", Value::Null),
        ] {
            assert!(!is_disposable(&kept), "{kept}");
        }
    }
}
