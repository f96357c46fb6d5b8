//! Making and removing an owner's pods, for every kind of owner.

use std::hash::Hash;

use crate::engine::*;

/// One look creates or deletes no more than this, so that a change of mind is noticed.
pub const BURST: usize = 500;

/// A pod from a template, still without a name.
pub fn from_template(owner: &Object, template: &Value) -> Value {
    let from = &template["metadata"];
    let metadata = json!({
        "generateName": format!("{}-", owner.name()), "ownerReferences": [owner.as_owner()],
        "labels": from["labels"], "annotations": from["annotations"], "finalizers": from["finalizers"],
    });
    json!({"metadata": metadata, "spec": template["spec"]})
}

/// Letters and digits that spell no word, from a digest that is the same in every build.
pub fn digest(text: &str, length: usize) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    digest.as_ref().iter().take(length).map(|byte| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()])).collect()
}

/// Creates the pods in batches that double, so that a template which the API server refuses costs one request.
///
/// The names look random, but follow from the owner's version. So a request that is repeated, or that a deposed leader
/// sent, names a pod that is wanted anyway, and can't add one.
pub async fn create(cx: &Context, owner: &Object, mut pods: Vec<Value>) -> Outcome {
    let mut taken = std::collections::HashSet::new();
    let mut tries = std::collections::HashMap::<String, u32>::new();
    for pod in pods.iter_mut().filter(|pod| pod["metadata"]["name"].is_null()) {
        let stem = pod["metadata"]["generateName"].text();
        let seed = format!("{} {} {stem} {}", owner.uid, owner.version, pod["spec"]["affinity"]["nodeAffinity"]);
        let (stem, number) = (&stem[..stem.floor_char_boundary(58)], tries.entry(seed.clone()).or_default());
        let name = loop {
            *number += 1;
            let name = format!("{stem}{}", digest(&format!("{seed} {number}"), 5));
            if cx.store.get(PODS, &owner.key.beside(&name)).is_none() && taken.insert(name.clone()) {
                break name;
            }
        };
        pod["metadata"]["name"] = json!(name);
    }
    let (mut rest, mut size) = (&pods[..], 1);
    while !rest.is_empty() && cx.store.by_uid(owner.uid.as_str()).is_some_and(|owner| owner.deleted.is_none()) {
        let batch;
        (batch, rest) = rest.split_at(size.min(rest.len()));
        size *= 2;
        match all(batch.iter().map(|pod| create_one(cx, owner, pod))).await {
            Err(error) if is_terminating(&error) => break,
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Whether the refusal is that of a namespace which is being deleted.
pub fn is_terminating(error: &Error) -> bool {
    error.code() == Some(403) && error.to_string().contains("because it is being terminated")
}

async fn create_one(cx: &Context, owner: &Object, pod: &Value) -> Outcome {
    let created = cx.create(PODS, &owner.key.namespace, pod).await;
    match &created {
        Ok(pod) => cx.note(owner, "SuccessfulCreate", format!("Created pod: {}", pod.name())),
        Err(error) if error.code() == Some(409) || is_terminating(error) => {}
        Err(error) => cx.warn(owner, "FailedCreate", format!("Error creating: {}", cause(error))),
    }
    created.map(drop)
}

/// The refusal without the pod's name, which would make each repeat look new.
pub fn cause(error: &Error) -> String {
    let text = error.to_string();
    match text.split_once(" \"").zip(text.split_once("\" is ")) {
        Some(((kind @ ("pods" | "Pod"), _), (_, rest))) => format!("{kind} is {rest}").replace("pods is", "pod is"),
        _ => text,
    }
}

pub async fn delete(cx: &Context, owner: &Object, pods: &[Rc<Object>]) -> Outcome {
    all(pods.iter().take(BURST).map(async |pod| {
        let deleted = cx.delete(pod).await;
        match &deleted {
            Ok(()) => cx.note(owner, "SuccessfulDelete", format!("Deleted pod: {}", pod.name())),
            Err(error) => cx.warn(owner, "FailedDelete", format!("Error deleting: {error}")),
        }
        deleted
    }))
    .await
}

/// How many of the pods are Ready, and how many available. The owner is woken when the next becomes so.
pub fn readiness<'a>(
    cx: &Context,
    owner: &Object,
    pods: impl IntoIterator<Item = &'a Rc<Object>>,
    min_ready: i64,
) -> (usize, usize) {
    let (now, mut counts) = (now(), (0, 0));
    for pod in pods.into_iter().map(|pod| pod.pod()).filter(|pod| pod.is_ready) {
        counts.0 += 1;
        if pod.is_available(min_ready, now) {
            counts.1 += 1;
        } else {
            cx.wake_at(&owner.key, pod.ready_since + min_ready + 1);
        }
    }
    counts
}

pub fn group_by<K: Eq + Hash>(
    pods: &[Rc<Object>],
    key: impl Fn(&Object) -> K,
) -> std::collections::HashMap<K, Vec<Rc<Object>>> {
    let mut groups = std::collections::HashMap::<K, Vec<_>>::new();
    pods.iter().for_each(|pod| groups.entry(key(pod)).or_default().push(pod.clone()));
    groups
}
