//! Makes the claim for each of a pod's generic ephemeral volumes. The pod owns it, so it goes with
//! the pod.

use std::collections::HashMap;

use super::protection::ephemeral_claim;
use crate::engine::*;

pub fn start(cx: &Rc<Context>) {
    cx.on(PODS, |cx, change| {
        if !change.object.pod().ephemeral.is_empty() {
            cx.wake(change.object.key.clone());
        }
    });
    cx.on(CLAIMS, |cx, change| {
        let owners = change
            .versions()
            .filter_map(|claim| claim.controller())
            .filter(|owner| owner.kind == PODS.kind);
        owners.for_each(|pod| cx.wake(change.object.key.beside(&pod.name)));
    });
    cx.reconcile(PODS, async |cx, pod| {
        let mut templates = None;
        for volume in pod.pod().ephemeral.iter().filter(|_| pod.deleted.is_none()) {
            let made = provide(cx, pod, volume, &mut templates).await;
            made.inspect_err(|error| {
                cx.warn(
                    pod,
                    "FailedBinding",
                    format!("ephemeral volume {volume}: {error}"),
                )
            })?;
        }
        Ok(())
    });
}

/// The cache doesn't keep a pod's `templates`, so they are fetched when the first is needed.
async fn provide(
    cx: &Context,
    pod: &Object,
    volume: &str,
    templates: &mut Option<HashMap<String, Value>>,
) -> Outcome {
    let key = pod.key.beside(&ephemeral_claim(pod.name(), volume));
    match cx.store.get(CLAIMS, &key) {
        Some(claim) if claim.is_controlled_by(pod) => return Ok(()),
        Some(_) => {
            return Err(Error::Malformed(format!(
                "PVC {key} was not created for pod {} (pod is not owner)",
                pod.key
            )));
        }
        None if templates.is_none() => *templates = Some(fetch_templates(cx, pod).await?),
        None => {}
    }
    let Some(template) = templates
        .as_ref()
        .and_then(|templates| templates.get(volume))
    else {
        return Ok(());
    };
    let metadata = json!({
        "name": key.name, "ownerReferences": [pod.as_owner()],
        "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
    });
    cx.create(
        CLAIMS,
        &key.namespace,
        &json!({"metadata": metadata, "spec": template["spec"]}),
    )
    .await
    .map(drop)
}

/// By the names of their volumes. There are none if another pod has taken this one's name.
async fn fetch_templates(cx: &Context, pod: &Object) -> Result<HashMap<String, Value>, Error> {
    let live = cx
        .call(http::Method::GET, &PODS.path(&pod.key), &Value::Null)
        .await?;
    let volumes = live["spec"]["volumes"]
        .items()
        .iter()
        .filter(|_| live["metadata"]["uid"] == pod.uid.as_str());
    Ok(volumes
        .map(|it| {
            (
                it["name"].text().into(),
                it["ephemeral"]["volumeClaimTemplate"].clone(),
            )
        })
        .collect())
}
