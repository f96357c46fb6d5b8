//! Making and removing an owner's pods, for every kind of owner.

use std::collections::{HashMap, HashSet};

use crate::engine::*;

/// One look creates or deletes no more than this, so that a change of mind is noticed.
pub const BURST: usize = 500;
/// The pods of one batch have at most this many bytes of JSON. In memory they take some twenty
/// times as much.
const BATCH_BYTES: usize = 256 * 1024;
/// With five random characters after it, a pod's name still fits a label.
pub const LONGEST_PREFIX: usize = 58;

/// A pod from a template.
pub fn from_template(owner: &Object, template: &Value, name: &str) -> Value {
    let from = &template["metadata"];
    let metadata = json!({
        "name": name, "generateName": prefix(owner), "ownerReferences": [owner.as_owner()],
        "labels": from["labels"], "annotations": from["annotations"], "finalizers": from["finalizers"],
    });
    json!({"metadata": metadata, "spec": template["spec"]})
}

/// What the names of an owner's pods begin with. The longest names have no room for the hyphen.
pub fn prefix(owner: &Object) -> String {
    if owner.name().len() < 253 {
        format!("{}-", owner.name())
    } else {
        owner.name().to_owned()
    }
}

/// Letters and digits that spell no word, from a digest that is the same in every build.
pub fn digest(text: &str, length: usize) -> String {
    const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    digest
        .as_ref()
        .iter()
        .take(length)
        .map(|byte| char::from(ALPHABET[usize::from(byte % 27)]))
        .collect()
}

/// Names for new pods, which look random but follow from the owner's version. So a request that is
/// repeated, or that a deposed leader sent, names a pod that is wanted anyway, and can't add one.
///
/// Take all of a look's names before its first request, so that they rest on the same cache as its
/// count of pods.
pub struct Names<'a> {
    cx: &'a Context,
    owner: &'a Object,
    taken: HashSet<String>,
    tries: HashMap<String, u64>,
}

impl<'a> Names<'a> {
    pub fn new(cx: &'a Context, owner: &'a Object) -> Self {
        Self {
            cx,
            owner,
            taken: HashSet::new(),
            tries: HashMap::new(),
        }
    }

    /// `node` is the one that the pod is meant for, if there is one.
    pub fn take(&mut self, prefix: &str, node: &str) -> String {
        let seed = format!("{} {} {prefix} {node}", self.owner.uid, self.owner.version);
        let tries = self.tries.entry(seed.clone()).or_default();
        loop {
            *tries = tries.wrapping_add(1);
            let name = format!(
                "{prefix:.LONGEST_PREFIX$}{}",
                digest(&format!("{seed} {tries}"), 5)
            );
            if self
                .cx
                .store
                .get(PODS, &self.owner.key.beside(&name))
                .is_none()
                && self.taken.insert(name.clone())
            {
                return name;
            }
        }
    }
}

/// Runs `create_one` for each of `wanted` in batches that double, so that a template which the API
/// server refuses costs one request. `create_one` builds its pod only at its turn, and a large
/// `template` keeps the batches small.
pub async fn in_batches<T>(
    cx: &Context,
    owner: &Object,
    template: &Value,
    wanted: &[T],
    create_one: impl AsyncFn(&T) -> Outcome,
) -> Outcome {
    let largest = if wanted.len() > 1 {
        largest_batch(template)
    } else {
        1
    };
    let (mut rest, mut size) = (wanted, 1);
    while !rest.is_empty()
        && cx
            .store
            .by_uid(owner.uid.as_str())
            .is_some_and(|owner| owner.deleted.is_none())
    {
        let batch;
        (batch, rest) = rest.split_at(size.min(rest.len()));
        size = size.saturating_mul(2).min(largest);
        match all(batch.iter().map(|item| create_one(item))).await {
            Err(error) if is_terminating(&error) => break,
            outcome => outcome?,
        }
    }
    Ok(())
}

fn largest_batch(template: &Value) -> usize {
    BATCH_BYTES
        .checked_div(template.to_string().len())
        .unwrap_or(1)
        .max(1)
}

/// Whether a write may have gone through after all, or met an earlier one that did.
pub fn is_uncertain(error: &Error) -> bool {
    let Error::Status {
        code,
        reason,
        message,
        ..
    } = error
    else {
        return true;
    };
    // Admission comes before the write. A webhook that is down gives an InternalError, and one that
    // denies any code.
    let is_from_admission = reason == "InternalError" || message.starts_with("admission webhook ");
    !is_from_admission && (*code == 409 || *code >= 500)
}

/// Whether the refusal is that of a namespace which is being deleted.
pub fn is_terminating(error: &Error) -> bool {
    error.code() == Some(403) && error.to_string().contains("because it is being terminated")
}

pub async fn create(cx: &Context, owner: &Object, pod: Value) -> Outcome {
    let created = cx.create(PODS, &owner.key.namespace, &pod).await;
    match &created {
        Ok(pod) => cx.note(
            owner,
            "SuccessfulCreate",
            format!("Created pod: {}", pod.name()),
        ),
        Err(error) if error.code() == Some(409) || is_terminating(error) => {}
        Err(error) => cx.warn(
            owner,
            "FailedCreate",
            format!("Error creating: {}", cause(error)),
        ),
    }
    created.map(drop)
}

/// The refusal without the pod's name, which would make each repeat look new.
pub fn cause(error: &Error) -> String {
    let text = error.to_string();
    match text.split_once(" \"").zip(text.split_once("\" is ")) {
        Some(((kind @ ("pods" | "Pod"), _), (_, rest))) => {
            format!("{kind} is {rest}").replace("pods is", "pod is")
        }
        _ => text,
    }
}

pub async fn delete(cx: &Context, owner: &Object, pods: &[Rc<Object>]) -> Outcome {
    all(pods.iter().take(BURST).map(async |pod| {
        // With no policy of ours, an `orphan` finalizer on the pod keeps its dependents.
        let deleted = cx.delete_with(pod, json!({})).await;
        match &deleted {
            Ok(()) => cx.note(
                owner,
                "SuccessfulDelete",
                format!("Deleted pod: {}", pod.name()),
            ),
            Err(error) => cx.warn(owner, "FailedDelete", format!("Error deleting: {error}")),
        }
        deleted
    }))
    .await
}

/// How many of the pods are Ready, and how many available. The owner is woken when the next becomes
/// so.
pub fn readiness<'a>(
    cx: &Context,
    owner: &Object,
    pods: impl IntoIterator<Item = &'a Rc<Object>>,
    min_ready: i64,
) -> (usize, usize) {
    let now = now();
    let ready = pods
        .into_iter()
        .map(|pod| pod.pod())
        .filter(|pod| pod.is_ready);
    let (available, waiting): (Vec<_>, Vec<_>) =
        ready.partition(|pod| pod.is_available(min_ready, now));
    if let Some(since) = waiting.iter().map(|pod| pod.ready_since).min() {
        cx.wake_at(
            &owner.key,
            since.saturating_add(min_ready).saturating_add(1),
        );
    }
    (
        available.len().saturating_add(waiting.len()),
        available.len(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_pods_are_built_few_at_a_time() {
        let batch = |bytes: usize| largest_batch(&json!("x".repeat(bytes)));
        assert!(batch(2_000) > 100);
        assert_eq!([batch(100_000), batch(1_000_000)], [2, 1]);
    }

    #[test]
    fn a_refusal_by_admission_leaves_no_doubt() {
        let refusal =
            |code, reason: &str, message: &str| is_uncertain(&Error::status(code, reason, message));
        assert!(!refusal(
            500,
            "InternalError",
            "Internal error occurred: failed calling webhook"
        ));
        assert!(!refusal(
            409,
            "",
            r#"admission webhook "a.example.com" denied the request"#
        ));
        assert!(
            refusal(500, "", "etcdserver: request timed out") && refusal(409, "AlreadyExists", "")
        );
    }
}
