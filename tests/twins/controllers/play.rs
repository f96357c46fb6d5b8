//! Plays one step in one cluster.

use plimsoll_api::{Error, Patch};
use plimsoll_harness::*;

use crate::cluster::Cluster;
use crate::normal::NUDGE;
use crate::step::{HOLD, NS, Step, Target};
use crate::view::{Entry, View};
use crate::{kinds, pod_events};

/// Whether the step has anything to act on. One that hasn't is passed over.
pub fn has_effect(view: &View, step: &Step) -> bool {
    match step {
        Step::Create(manifest) => {
            let key = format!("{}/{}", manifest["kind"].text(), manifest.name());
            !view.entries.contains_key(&key)
        }
        // The binder and the protection controller would race for a volume that is being deleted.
        Step::Patch(target, ..) if target.kind() == "PersistentVolume" => {
            let volume = find(view, target, |_| true);
            volume.is_some_and(|it| it.normal["metadata"]["deletionTimestamp"].is_null())
        }
        Step::Patch(target, ..) | Step::Delete(target, _) | Step::Evict(target) => {
            find(view, target, |_| true).is_some()
        }
        Step::Release(target) => find(view, target, is_held).is_some(),
        Step::RollBack(kind, name) => {
            let workload = view.objects.get(kind, name);
            workload.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null())
        }
        Step::Pods(which, event) => !pod_events::choose(view, *which, *event).is_empty(),
        Step::Silence(node, _) => view.entries.contains_key(&format!("Node/{node}")),
        Step::Restart(..) => true,
    }
}

/// Returns what the API server said if it refused. `view` is the cluster as it was last seen.
pub async fn play(cluster: &Cluster, view: &View, step: &Step) -> Result<(), Error> {
    let client = cluster.client();
    let chosen = |target| find(view, target, |_| true).map(|entry| path(view, entry));
    match step {
        Step::Create(manifest) => {
            let manifest = fill_in(view, manifest);
            let kind = kinds::named(manifest["kind"].text());
            if kind.name == "Node" {
                let mut live = cluster.live_nodes.lock().unwrap();
                live.insert(manifest.name().to_owned());
            }
            let own = manifest["metadata"]["namespace"].as_str();
            let path = kind.collection(own.unwrap_or(&view.namespace));
            let path = format!("{path}?fieldValidation=Strict");
            client.post::<Value>(&path, &manifest).await?;
        }
        Step::Patch(target, part, patch) => {
            let path = [&chosen(target).unwrap_or_default(), *part].join("/");
            let path = format!("{}?fieldValidation=Strict", path.trim_end_matches('/'));
            let patch = fill_in(view, patch);
            client.patch::<Value>(&path, Patch::Merge, &patch).await?;
        }
        Step::Delete(target, options) => {
            let path = chosen(target).unwrap_or_default();
            client.delete(&path, options).await?;
        }
        Step::Release(target) => {
            let held = find(view, target, is_held).map(|entry| path(view, entry));
            let mut object: Value = client.get(held.as_deref().unwrap_or_default()).await?;
            let finalizers = object["metadata"]["finalizers"].as_array_mut();
            finalizers
                .into_iter()
                .for_each(|all| all.retain(|it| it != HOLD));
            let path = held.unwrap_or_default();
            client.put::<Value>(&path, &object).await?;
        }
        Step::RollBack(kind, name) => {
            let mut kubectl = cluster.sandbox.kubectl_command();
            kubectl.args(["rollout", "undo", "-n", &view.namespace, kind, name]);
            let outcome = kubectl.output().unwrap();
            if !outcome.status.success() {
                let said = String::from_utf8_lossy(&outcome.stderr);
                return Err(Error::status(409, "NoRollback", said.trim()));
            }
        }
        Step::Evict(target) => {
            let path = chosen(target).unwrap_or_default();
            let name = path.rsplit('/').next().unwrap_or_default();
            let eviction = object("Eviction", name).with(json!({"apiVersion": "policy/v1"}));
            let path = format!("{path}/eviction");
            client.post::<Value>(&path, &eviction).await?;
        }
        Step::Pods(which, event) => {
            for pod in pod_events::choose(view, *which, *event) {
                match pod_events::play(client, view, pod, *event).await {
                    // What happened to the pod before it may have got this one deleted.
                    Err(error) if error.is_not_found() => {}
                    result => result?,
                }
            }
        }
        Step::Silence(node, is_silent) => {
            let name = node.replace(NS, &view.namespace);
            if *is_silent {
                cluster.live_nodes.lock().unwrap().remove(&name);
            } else {
                cluster.live_nodes.lock().unwrap().insert(name.clone());
                let mut status = crate::nodes::status("True", None);
                status["conditions"][0]["lastHeartbeatTime"] = json!(jiff::Timestamp::now());
                let path = format!("/api/v1/nodes/{name}/status");
                let patch = json!({"status": status});
                client.patch::<Value>(&path, Patch::Merge, &patch).await?;
            }
        }
        Step::Restart(_, None) => {}
        Step::Restart(_, Some(step)) => Box::pin(play(cluster, view, step)).await?,
    }
    Ok(())
}

/// Has upstream's controllers look at their objects again. They retry a failed write only after a
/// long while, and wait for an event in some states that ours act on at once.
pub async fn nudge(cluster: &Cluster, view: &View) {
    let stamp = json!({NUDGE: jiff::Timestamp::now().as_millisecond().to_string()});
    let send = async |entry, patch: Value| {
        let path = path(view, entry);
        // It may have gone meanwhile.
        _ = cluster
            .client()
            .patch::<Value>(&path, Patch::Merge, &patch)
            .await;
    };
    for entry in view.entries.values().flatten() {
        // Each kind gets it where its controller won't copy it to other objects.
        let metadata = match entry.object.kind.name {
            "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Namespace" => {
                json!({"labels": stamp})
            }
            "ReplicationController"
            | "Job"
            | "CronJob"
            | "PodDisruptionBudget"
            | "Service"
            | "PersistentVolumeClaim" => json!({"annotations": stamp}),
            "ResourceQuota" => {
                // Only a change of its limits has it counted anew.
                for limit in [json!("1Ti"), Value::Null] {
                    send(
                        entry,
                        json!({"spec": {"hard": {"requests.example.com/nudge": limit}}}),
                    )
                    .await;
                }
                continue;
            }
            _ => continue,
        };
        send(entry, json!({"metadata": metadata})).await;
    }
}

fn is_held(entry: &Entry) -> bool {
    let finalizers = entry.normal["metadata"]["finalizers"].items();
    finalizers.iter().any(|it| it == HOLD)
}

fn find<'a>(view: &'a View, target: &Target, suits: fn(&Entry) -> bool) -> Option<&'a Entry> {
    let mut all: Vec<_> = view.of_kind(target.kind()).filter(|it| suits(it)).collect();
    match target {
        Target::Named(_, name) => all.into_iter().find(|entry| entry.normal.name() == name),
        Target::Nth(_, number) => (!all.is_empty()).then(|| all.swap_remove(number % all.len())),
    }
}

fn path(view: &View, entry: &Entry) -> String {
    let json = &entry.object.json;
    let own = json["metadata"]["namespace"].as_str();
    let collection = entry.object.kind.collection(own.unwrap_or(&view.namespace));
    format!("{collection}/{}", json.name())
}

/// Puts in the namespace's real name, and the UIDs of the objects that are referred to.
fn fill_in(view: &View, body: &Value) -> Value {
    let text = body.to_string().replace(NS, &view.namespace);
    let mut body: Value = serde_json::from_str(&text).unwrap();
    let uid_of = |kind: &str, name: &Value| {
        let object = view.objects.get(kind, name.text());
        json!(
            object.map_or(format!("{}-absent-{}", view.namespace, name.text()), |it| {
                it.uid().into()
            })
        )
    };
    if let Some(Value::Array(owners)) = body.pointer_mut("/metadata/ownerReferences") {
        for owner in owners.iter_mut().filter(|it| it["uid"].is_null()) {
            owner["uid"] = uid_of(owner["kind"].text(), &owner["name"]);
        }
    }
    if let Some(claim) = body
        .pointer_mut("/spec/claimRef")
        .filter(|it| it["uid"] == "?")
    {
        claim["uid"] = uid_of("PersistentVolumeClaim", &claim["name"]);
    }
    body
}
