//! Keeps a claim while a pod uses it, and a volume while it is bound.

use crate::engine::*;

/// Gives a living object the finalizer, and takes it from a deleted one that is `unused`.
async fn protect(
    cx: &Context,
    object: &Object,
    finalizer: &str,
    is_unused: impl AsyncFnOnce() -> Result<bool, Error>,
) -> Outcome {
    let mut whole = object.json();
    match (object.deleted, object.has_finalizer(finalizer)) {
        (None, false) => whole["metadata"]["finalizers"].push(json!(finalizer)),
        (Some(_), true) if is_unused().await? => whole["metadata"]["finalizers"].retain(|name| name != finalizer),
        _ => return Ok(()),
    }
    ignore(404, cx.put(object, "", &whole).await)
}

pub fn start_for_volumes(cx: &Rc<Context>) {
    cx.follow(VOLUMES);
    cx.reconcile(VOLUMES, async |cx, volume| {
        protect(cx, volume, "kubernetes.io/pv-protection", async || Ok(volume.json()["status"]["phase"] != "Bound"))
            .await
    });
}

pub fn start_for_claims(cx: &Rc<Context>) {
    cx.follow(CLAIMS);
    cx.on(PODS, |cx, change| {
        if change.new.is_none_or(|pod| pod.deleted.is_some()) {
            let pod = change.object;
            let own = pod.pod().ephemeral.iter().map(|volume| format!("{}-{volume}", pod.name()));
            own.chain(pod.pod().claims.iter().cloned()).for_each(|name| cx.wake(pod.key.beside(&name)));
        }
    });
    cx.reconcile(CLAIMS, async |cx, claim| {
        protect(cx, claim, "kubernetes.io/pvc-protection", async || is_unused(cx, claim).await).await
    });
}

async fn is_unused(cx: &Context, claim: &Object) -> Result<bool, Error> {
    let uses =
        |pod: &Rc<Object>| !pod.pod().node.is_empty() && pod.pod().claims.iter().any(|name| name == claim.name());
    // A pod that has shut down may be waiting for this very claim, which it owns, to go.
    let owns = |pod: &Rc<Object>| {
        claim.is_controlled_by(pod)
            && !pod.pod().ephemeral.is_empty()
            && !pod.pod().node.is_empty()
            && pod.deleted.is_none_or(|end| now() < end && !pod.pod().phase.has_ended())
    };
    if let Some(user) = cx.store.within(PODS, &claim.key.namespace).iter().find(|pod| uses(pod) || owns(pod)) {
        user.deleted.filter(|end| now() < *end).inspect(|end| cx.wake_at(&claim.key, *end));
        return Ok(false);
    }
    // A pod that was just bound may not be in the cache yet.
    let live = cx.call(http::Method::GET, &PODS.collection(&claim.key.namespace), &Value::Null).await?;
    let volumes = live["items"]
        .items()
        .iter()
        .filter(|pod| !pod["spec"]["nodeName"].is_null())
        .flat_map(|pod| pod["spec"]["volumes"].items());
    Ok(volumes.into_iter().all(|volume| volume["persistentVolumeClaim"]["claimName"] != claim.name()))
}
