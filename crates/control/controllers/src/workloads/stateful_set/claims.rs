//! A StatefulSet's claims. One is never deleted here: its owner says whether the garbage collector
//! takes it, and when.

use std::collections::HashSet;

use crate::engine::*;

fn templates(spec: &Value) -> &[Value] {
    spec["volumeClaimTemplates"].items()
}

fn name_of(template: &Value, pod: &str) -> String {
    format!("{}-{pod}", template["metadata"]["name"].text())
}

/// Gives a pod its claims as volumes, in place of any of the same names.
pub fn mount(spec: &Value, pod: &mut Value, pod_name: &str) {
    let (volumes, mut taken) = (&mut pod["spec"]["volumes"], HashSet::new());
    let mut claims = Vec::new();
    for template in templates(spec) {
        let name = template["metadata"]["name"].text();
        if taken.insert(name) {
            claims.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name_of(template, pod_name)}}));
        }
    }
    volumes.retain(|volume| !taken.contains(volume["name"].text()));
    claims.into_iter().for_each(|claim| volumes.push(claim));
}

/// Makes the claims of a pod that is about to be created.
pub async fn prepare(cx: &Context, set: &Object, spec: &Value, pod: &str) -> Outcome {
    for template in templates(spec) {
        let key = set.key.beside(&name_of(template, pod));
        let is_leaving = |claim: &Object| {
            claim.deleted.is_some()
                || claim
                    .owners
                    .iter()
                    .any(|owner| owner.kind == PODS.kind && owner.name == pod)
        };
        match cx.store.get(CLAIMS, &key) {
            Some(claim) if is_leaving(&claim) => {
                return Err(Error::Malformed(format!(
                    "the claim {key} of an earlier pod is still being deleted"
                )));
            }
            Some(_) => {}
            None => create(cx, set, spec, template, &key).await?,
        }
    }
    Ok(())
}

/// Gives a pod's claims the owner that the retention policy calls for, and makes those that it is
/// waiting for.
pub async fn maintain(
    cx: &Context,
    set: &Object,
    spec: &Value,
    pod: &Object,
    is_wanted: bool,
) -> Outcome {
    for template in templates(spec) {
        let key = set.key.beside(&name_of(template, pod.name()));
        match cx.store.get(CLAIMS, &key) {
            Some(claim) => {
                let policy = &spec["persistentVolumeClaimRetentionPolicy"];
                if let Some(owners) = new_owners(policy, &claim.owners, set, pod, is_wanted) {
                    let mut edited = claim.json();
                    edited["metadata"]["ownerReferences"] = json!(owners);
                    cx.put(&claim, "", &edited).await?;
                }
            }
            None if is_wanted && pod.is_active() && pod.pod().phase == Phase::Pending => {
                create(cx, set, spec, template, &key).await?;
            }
            None => {}
        }
    }
    Ok(())
}

/// A claim's owners, if they must change.
fn new_owners(
    policy: &Value,
    owners: &[Owner],
    set: &Object,
    pod: &Object,
    is_wanted: bool,
) -> Option<Vec<Value>> {
    let is_ours = |owner: &Owner| owner.uid == set.uid.as_str() || owner.uid == pod.uid.as_str();
    let is_namesake = |owner: &Owner| {
        [set, pod]
            .iter()
            .any(|it| owner.kind == it.resource.kind && owner.name == it.name())
    };
    let (ours, others): (Vec<_>, Vec<_>) = owners.iter().partition(|owner| is_ours(owner));
    // The policy of an earlier set or pod of the same name still holds for this claim.
    if others.iter().any(|owner| is_namesake(owner)) {
        return None;
    }
    let owner = if others.iter().any(|owner| owner.controller) {
        None
    } else if !is_wanted && policy["whenScaled"] == "Delete" {
        Some(pod)
    } else {
        (policy["whenDeleted"] == "Delete").then_some(set)
    };
    let present = ours
        .iter()
        .map(|owner| (owner.uid.as_str(), owner.controller));
    if present.eq(owner.map(|owner| (owner.uid.as_str(), true))) {
        return None;
    }
    Some(
        others
            .iter()
            .map(|other| json!(other))
            .chain(owner.map(Object::as_owner))
            .collect(),
    )
}

async fn create(cx: &Context, set: &Object, spec: &Value, template: &Value, key: &Key) -> Outcome {
    let from = &template["metadata"];
    let mut labels = from["labels"].clone();
    spec["selector"]["matchLabels"]
        .entries()
        .for_each(|(key, value)| labels[key] = value.clone());
    let owner = (spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete")
        .then(|| set.as_owner());
    // An owner in the template keeps the claim for as long as that owner lasts.
    let mut owners = from["ownerReferences"].items().to_vec();
    if !owners.iter().any(|other| other["controller"] == true) {
        owners.extend(owner);
    }
    let metadata = json!({
        "name": key.name, "labels": labels, "annotations": from["annotations"], "finalizers": from["finalizers"],
        "ownerReferences": owners,
    });
    let created = cx
        .create(
            CLAIMS,
            &key.namespace,
            &json!({"metadata": metadata, "spec": template["spec"]}),
        )
        .await;
    if let Err(error) = &created {
        cx.warn(
            set,
            "FailedCreate",
            format!("Error creating the claim {}: {error}", key.name),
        );
    }
    created.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The UIDs of the claim's new owners. Its present ones are given by kind, name and UID.
    fn owners(policy: [&str; 2], present: &[[&str; 3]], is_wanted: bool) -> Option<String> {
        let set = Object::fixture(
            STATEFUL_SETS,
            &json!({"metadata": {"name": "db", "uid": "set"}}),
        );
        let pod = Object::fixture(PODS, &json!({"metadata": {"name": "db-0", "uid": "pod"}}));
        let owner = |[kind, name, uid]: &[&str; 3]| {
            let controller = *kind != "Backup";
            serde_json::from_value(
                json!({"kind": kind, "name": name, "uid": uid, "controller": controller}),
            )
            .unwrap()
        };
        let present: Vec<Owner> = present.iter().map(owner).collect();
        let policy = json!({"whenScaled": policy[0], "whenDeleted": policy[1]});
        let owners = new_owners(&policy, &present, &set, &pod, is_wanted)?;
        Some(
            owners
                .iter()
                .map(|owner| owner["uid"].text())
                .collect::<Vec<_>>()
                .join(" "),
        )
    }

    #[test]
    fn each_claim_takes_the_place_of_the_volume_of_its_name() {
        let names = (0..10_000).map(|number| format!("v{number}"));
        let templates: Vec<_> = names
            .clone()
            .chain(names)
            .map(|name| json!({"metadata": {"name": name}}))
            .collect();
        let mut pod =
            json!({"spec": {"volumes": [{"name": "v0", "emptyDir": {}}, {"name": "own"}]}});
        mount(
            &json!({"volumeClaimTemplates": templates}),
            &mut pod,
            "db-0",
        );
        let volumes = pod["spec"]["volumes"].items();
        let first = json!({"name": "v0", "persistentVolumeClaim": {"claimName": "v0-db-0"}});
        assert_eq!(
            (volumes.len(), &volumes[..2]),
            (10_001, &[json!({"name": "own"}), first][..])
        );
    }

    #[test]
    fn the_policy_chooses_the_owner() {
        let (set, backup) = (
            ["StatefulSet", "db", "set"],
            ["Backup", "nightly", "backup"],
        );
        assert_eq!(
            owners(["Delete", "Delete"], &[backup], true).unwrap(),
            "backup set"
        );
        assert_eq!(owners(["Delete", "Delete"], &[set], false).unwrap(), "pod");
        assert_eq!(owners(["Retain", "Retain"], &[set], false).unwrap(), "");
        assert_eq!(owners(["Retain", "Delete"], &[set, backup], false), None);
    }

    #[test]
    fn a_claim_of_another_controller_or_of_a_namesake_is_left_alone() {
        for other in [
            ["Database", "db", "operator"],
            ["Pod", "db-0", "earlier"],
            ["StatefulSet", "db", "earlier"],
        ] {
            assert_eq!(
                owners(["Delete", "Delete"], &[other], false),
                None,
                "{other:?}"
            );
        }
    }
}
