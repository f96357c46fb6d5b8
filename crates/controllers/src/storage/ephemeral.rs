//! Makes the claim for each of a pod's generic ephemeral volumes. The pod owns it, so it goes with the pod.

use crate::engine::*;

pub fn start(cx: &Rc<Context>) {
    cx.on(PODS, |cx, change| {
        if !change.object.pod().ephemeral.is_empty() {
            cx.wake(change.object.key.clone());
        }
    });
    cx.follow_owned(CLAIMS, PODS);
    cx.reconcile(PODS, async |cx, pod| {
        for volume in pod.pod().ephemeral.iter().filter(|_| pod.deleted.is_none()) {
            let key = pod.key.beside(&format!("{}-{volume}", pod.name()));
            let made = match cx.store.get(CLAIMS, &key) {
                Some(claim) if claim.is_controlled_by(pod) => Ok(()),
                Some(_) => {
                    Err(Error::Malformed(format!("PVC {key} was not created for pod {} (pod is not owner)", pod.key)))
                }
                None => create(cx, pod, volume, &key).await,
            };
            made.inspect_err(|error| cx.warn(pod, "FailedBinding", format!("ephemeral volume {volume}: {error}")))?;
        }
        Ok(())
    });
}

/// The cache doesn't keep a pod's templates.
async fn create(cx: &Context, pod: &Object, volume: &str, key: &Key) -> Outcome {
    let live = cx.call(http::Method::GET, &PODS.path(&pod.key), &Value::Null).await?;
    let found = live["spec"]["volumes"]
        .items()
        .iter()
        .find(|it| it["name"] == volume && live["metadata"]["uid"] == pod.uid.as_str());
    let Some(template) = found.map(|it| &it["ephemeral"]["volumeClaimTemplate"]) else { return Ok(()) };
    let from = &template["metadata"];
    let metadata = json!({"name": key.name, "labels": from["labels"], "annotations": from["annotations"], "ownerReferences": [pod.as_owner()]});
    cx.create(CLAIMS, &key.namespace, &json!({"metadata": metadata, "spec": template["spec"]})).await.map(drop)
}
