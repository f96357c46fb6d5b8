//! Creates and deletes an owner's pods, and records an event for each.

use std::rc::Rc;

use super::names;
use crate::cache::Object;
use crate::cache::resource::PODS;
use crate::engine::{Context, DeleteOptions, Event, concurrently};
use crate::error::{Error, Result};
use crate::views::ObjectMeta;
use crate::views::pod_template::{Pod, PodTemplate};

/// One reconcile creates or deletes at most this many pods, so that it soon notices a new spec.
pub const BURST_REPLICAS: usize = 500;
/// The pods of one batch have at most this many bytes of JSON. While they are being encoded, they
/// take about twenty times as much memory.
const BATCH_BYTES: usize = 256 * 1024;

/// The pod of this name that `owner` makes from a template.
pub fn pod_from_template(owner: &Object, template: &PodTemplate, name: &str) -> Pod {
    Pod {
        metadata: ObjectMeta {
            name: name.into(),
            generate_name: names::prefix(owner),
            labels: template.metadata.labels.clone(),
            annotations: template.metadata.annotations.clone(),
            finalizers: template.metadata.finalizers.clone(),
            owner_references: vec![owner.controller_reference()],
        },
        spec: template.spec.clone(),
    }
}

/// Runs `create_one` for each of `wanted`, in batches that double in size. So a template that the
/// API server refuses costs only one request. It stops early, without an error, if the owner or its
/// namespace is being deleted.
///
/// To save memory, `create_one` should build its pod itself, and the batches of a large `template`
/// stay small.
pub async fn slow_start<T>(
    cx: &Context,
    owner: &Object,
    template: &PodTemplate,
    wanted: &[T],
    create_one: impl AsyncFn(&T) -> Result,
) -> Result {
    let max_size = if wanted.len() > 1 {
        max_batch_size(template.canonical_text()?.len())
    } else {
        1
    };
    let is_owner_live = || {
        let cached = cx.cache.by_uid(owner.uid.as_str());
        cached.is_some_and(|owner| !owner.is_being_deleted())
    };
    let mut remaining = wanted;
    let mut size = 1;
    while !remaining.is_empty() && is_owner_live() {
        let (batch, rest) = remaining.split_at(size.min(remaining.len()));
        match concurrently(batch.iter().map(|item| create_one(item))).await {
            Err(error) if is_namespace_terminating(&error) => break,
            result => result?,
        }
        remaining = rest;
        size = size.saturating_mul(2).min(max_size);
    }
    Ok(())
}

fn max_batch_size(template_bytes: usize) -> usize {
    BATCH_BYTES.checked_div(template_bytes).unwrap_or(1).max(1)
}

pub async fn create(cx: &Context, owner: &Object, pod: &Pod) -> Result {
    let created = cx.create_dependent(owner, PODS, pod).await;
    match &created {
        Ok(pod) => {
            let message = format!("Created pod: {}", pod.name());
            cx.record(owner, Event::normal("SuccessfulCreate", message));
        }
        Err(error) if error.code() == Some(409) || is_namespace_terminating(error) => {}
        Err(error) => {
            let message = format!("Error creating: {}", message_without_pod_name(error));
            cx.record(owner, Event::warning("FailedCreate", message));
        }
    }
    created.map(drop)
}

/// Deletes the first [`BURST_REPLICAS`] of `pods`.
pub async fn delete(cx: &Context, owner: &Object, pods: &[Rc<Object>]) -> Result {
    let delete_one = async |pod: &Rc<Object>| {
        // We give no propagation policy, so that an `orphan` finalizer keeps the pod's dependents.
        let deleted = cx.delete_with(pod, DeleteOptions::default()).await;
        let event = match &deleted {
            Ok(()) => Event::normal("SuccessfulDelete", format!("Deleted pod: {}", pod.name())),
            Err(error) => Event::warning("FailedDelete", format!("Error deleting: {error}")),
        };
        cx.record(owner, event);
        deleted
    };
    concurrently(pods.iter().take(BURST_REPLICAS).map(delete_one)).await
}

/// Whether a write that failed may have been stored after all, or met an earlier one that was.
pub fn is_uncertain(error: &Error) -> bool {
    let Some(error @ plimsoll_api::Error::Status { code, .. }) = error.api() else {
        return true;
    };
    // Admission comes before the write. A webhook that is down gives an InternalError, and one that
    // denies the write may give any code.
    let is_from_admission = error.reason() == "InternalError" || error.is_webhook_denial();
    !is_from_admission && (*code == 409 || *code >= 500)
}

/// Whether a create was refused because its namespace is being deleted.
pub fn is_namespace_terminating(error: &Error) -> bool {
    error
        .api()
        .is_some_and(plimsoll_api::Error::is_namespace_terminating)
}

/// The error's message for an event or a condition. It leaves out the pod's name, which differs in
/// each try and would make every repeat look new.
pub fn message_without_pod_name(error: &Error) -> String {
    let text = error.to_string();
    match text.split_once(" \"").zip(text.split_once("\" is ")) {
        Some(((kind @ ("pods" | "Pod"), _), (_, rest))) => {
            format!("{kind} is {rest}").replace("pods is", "pod is")
        }
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::REPLICA_SETS;
    use crate::testing;

    fn refusal(code: u16, reason: &str, message: &str) -> Error {
        plimsoll_api::Error::status(code, reason, message).into()
    }

    #[test]
    fn a_pod_has_its_templates_whole_spec_and_only_part_of_its_metadata() {
        let owner = json!({"metadata": {"name": "web", "uid": "u"}});
        let owner = testing::object(REPLICA_SETS, &owner);
        let spec = json!({"containers": [{"name": "main", "future": 1}], "future": 2});
        let metadata = json!({"name": "ignored", "labels": {"a": "b"}, "finalizers": ["f"]});
        let template = testing::view(&json!({"metadata": metadata, "spec": spec}));
        let expected = json!({
            "metadata": {
                "name": "web-x",
                "generateName": "web-",
                "labels": {"a": "b"},
                "annotations": {},
                "finalizers": ["f"],
                "ownerReferences": [owner.controller_reference()],
            },
            "spec": spec,
        });
        let pod = pod_from_template(&owner, &template, "web-x");
        assert_eq!(json!(pod), expected);
    }

    #[test]
    fn large_pods_are_built_few_at_a_time() {
        assert!(max_batch_size(2_000) > 100);
        assert_eq!([100_000, 1_000_000].map(max_batch_size), [2, 1]);
    }

    #[test]
    fn a_refusal_by_admission_leaves_no_doubt() {
        let webhook_down = "Internal error occurred: failed calling webhook";
        let denial = r#"admission webhook "a.example.com" denied the request"#;
        for (code, reason, message, expected) in [
            (500, "InternalError", webhook_down, false),
            (409, "", denial, false),
            (500, "", "etcdserver: request timed out", true),
            (409, "AlreadyExists", "", true),
        ] {
            let error = refusal(code, reason, message);
            assert_eq!(is_uncertain(&error), expected, "{error}");
        }
    }

    #[test]
    fn repeats_of_a_refusal_read_the_same() {
        let error = refusal(403, "Forbidden", r#"pods "web-x" is forbidden: no quota"#);
        let message = message_without_pod_name(&error);
        assert_eq!(message, "pod is forbidden: no quota");
    }
}
