//! Binds claims to volumes, and releases a volume whose claim is gone. A key with a namespace is a claim's.
//!
//! The volume is written first, at the version that was seen to be free, so no two claims can get it. Each later step
//! follows from the objects alone, so a binding that was cut short is finished by the next look.

use plimsoll_placement::storage::{Claim, SELECTED_NODE, Volume};

use super::{BOUND_BY_CONTROLLER, PROVISIONED_BY, PROVISIONER, claim_of, class_of};
use crate::engine::*;

const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";

pub fn start(cx: &Rc<Context>) {
    cx.on(CLAIMS, |cx, change| {
        cx.wake(change.object.key.clone());
        let volumes = if change.new.is_none() { cx.store.all(VOLUMES) } else { Vec::new() };
        cx.wake_all(
            volumes
                .into_iter()
                .filter(|it| {
                    it.parse::<Volume>().is_ok_and(|it| it.names(&change.object.key.namespace, change.object.name()))
                })
                .collect(),
        );
    });
    cx.on(VOLUMES, |cx, change| {
        cx.wake(change.object.key.clone());
        change.versions().filter_map(|volume| claim_of(&volume.json())).for_each(|claim| cx.wake(claim));
        if change.new.is_some_and(|volume| volume.json()["status"]["phase"] == "Available") {
            wake_unbound(cx);
        }
    });
    cx.on(CLASSES, |cx, _| wake_unbound(cx));
    cx.run_in_turn(async |cx, key| match (cx.store.get(CLAIMS, key), cx.store.get(VOLUMES, key)) {
        (Some(claim), _) => settle_claim(cx, &claim).await,
        (_, Some(volume)) => settle_volume(cx, &volume).await,
        _ => Ok(()),
    });
}

fn wake_unbound(cx: &Context) {
    let claims = cx.store.all(CLAIMS).into_iter();
    cx.wake_all(claims.filter(|claim| claim.parse::<Claim>().is_ok_and(|claim| !claim.is_bound())).collect());
}

async fn set_phase(cx: &Context, object: &Object, phase: &str, message: &str) -> Outcome {
    let whole = object.json();
    let mut status = whole["status"].clone();
    (status["phase"], status["message"]) = (json!(phase), json!(Some(message).filter(|it| !it.is_empty())));
    cx.put_status(object, whole, status).await
}

async fn settle_claim(cx: &Context, claim: &Rc<Object>) -> Outcome {
    let (whole, wanted) = (claim.json(), claim.parse::<Claim>()?);
    let named = whole["spec"]["volumeName"].text();
    if named.is_empty() {
        return if claim.deleted.is_some() { Ok(()) } else { find_volume(cx, claim, whole, &wanted).await };
    }
    let volume =
        cx.store.named(VOLUMES, named).map(|volume| Ok::<_, Error>((volume.parse::<Volume>()?, volume))).transpose()?;
    let problem = match volume {
        Some((offer, volume)) if offer.is_promised_to(&wanted) => return bind(cx, claim, &volume).await,
        Some((offer, volume)) if claim_of(&volume.json()).is_none() => {
            if wanted.is_bound() || offer.could_serve(&wanted) {
                return bind(cx, claim, &volume).await;
            }
            ("VolumeMismatch", format!("The volume {named:?} is too small, or of another class or mode."))
        }
        Some(_) => (
            if wanted.is_bound() { "ClaimMisbound" } else { "FailedBinding" },
            format!("The volume {named:?} is bound to another claim."),
        ),
        None if !wanted.is_bound() || cx.live(VOLUMES, &Key::new("", named)).await?.is_some() => return Ok(()),
        None => ("ClaimLost", format!("The volume {named:?} is gone, and with it the claim's data.")),
    };
    cx.warn(claim, problem.0, problem.1);
    if wanted.is_bound() { set_phase(cx, claim, "Lost", "").await } else { Ok(()) }
}

async fn find_volume(cx: &Context, claim: &Rc<Object>, mut whole: Value, wanted: &Claim) -> Outcome {
    let class = cx.store.named(CLASSES, class_of(&whole)).map(|class| class.json()).unwrap_or_default();
    let waits = class["volumeBindingMode"] == "WaitForFirstConsumer";
    let offers = cx.store.all(VOLUMES).into_iter().filter_map(|volume| Some((volume.parse::<Volume>().ok()?, volume)));
    let fitting = offers.filter(|(offer, _)| offer.suits(wanted) && (!waits || offer.is_promised_to(wanted)));
    if let Some((_, volume)) = fitting.min_by_key(|(offer, _)| (!offer.is_promised_to(wanted), offer.excess())) {
        return bind(cx, claim, &volume).await;
    }
    let (provisioner, notes) = (class["provisioner"].text(), &whole["metadata"]["annotations"]);
    if let Some(default) =
        default_class(cx).filter(|_| whole["spec"]["storageClassName"].is_null() && class_of(&whole).is_empty())
    {
        whole["spec"]["storageClassName"] = json!(default.name());
        return cx.put(claim, "", &whole).await.map(drop);
    } else if waits && notes[SELECTED_NODE].is_null() {
        cx.note(claim, "WaitForFirstConsumer", "waiting for first consumer to be created before binding".into());
    } else if class_of(&whole).is_empty()
        || provisioner == "kubernetes.io/no-provisioner"
        || cx.args.enable_dynamic_provisioning == Some(false)
    {
        cx.note(
            claim,
            "FailedBinding",
            "no persistent volume is available for this claim, and none can be provisioned".into(),
        );
    } else if class.is_null() {
        cx.warn(claim, "ProvisioningFailed", format!("storageclass.storage.k8s.io {:?} not found", class_of(&whole)));
    } else if provisioner.starts_with("kubernetes.io/") {
        cx.warn(claim, "ProvisioningFailed", format!("The built-in provisioner {provisioner} is not supported."));
    } else if notes[PROVISIONER] != provisioner {
        for key in [PROVISIONER, "volume.beta.kubernetes.io/storage-provisioner"] {
            whole["metadata"]["annotations"][key] = json!(provisioner);
        }
        cx.put(claim, "", &whole).await?;
        cx.note(
            claim,
            "ExternalProvisioning",
            format!("Waiting for the provisioner {provisioner} to create a volume."),
        );
    }
    Ok(())
}

fn default_class(cx: &Context) -> Option<Rc<Object>> {
    let is_default = |class: &Rc<Object>| {
        class.json()["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true"
    };
    cx.store.all(CLASSES).into_iter().filter(is_default).max_by_key(|class| class.created)
}

/// Writes only what isn't so already.
async fn bind(cx: &Context, claim: &Rc<Object>, volume: &Rc<Object>) -> Outcome {
    let save = async |object: &Rc<Object>, edited: &Value| {
        if *edited == object.json() { Ok(object.clone()) } else { cx.put(object, "", edited).await }
    };
    let (mut offer, mut whole) = (volume.json(), claim.json());
    if claim_of(&offer).is_none() {
        offer["metadata"]["annotations"][BOUND_BY_CONTROLLER] = json!("yes");
    }
    if offer["spec"]["claimRef"]["uid"] != claim.uid.as_str() {
        offer["spec"]["claimRef"] = claim.reference();
        offer["spec"]["claimRef"]["apiVersion"] = json!("v1");
    }
    set_phase(cx, &*save(volume, &offer).await?, "Bound", "").await?;
    if whole["spec"]["volumeName"].is_null() {
        (whole["spec"]["volumeName"], whole["metadata"]["annotations"][BOUND_BY_CONTROLLER]) =
            (json!(volume.name()), json!("yes"));
    }
    whole["metadata"]["annotations"][BIND_COMPLETED] = json!("yes");
    let claim = save(claim, &whole).await?;
    let mut status = whole["status"].clone();
    if status["phase"] != "Bound" {
        (status["phase"], status["capacity"]) = (json!("Bound"), offer["spec"]["capacity"].clone());
        status["currentVolumeAttributesClassName"] = offer["spec"]["volumeAttributesClassName"].clone();
    }
    status["accessModes"] = offer["spec"]["accessModes"].clone();
    cx.put_status(&claim, claim.json(), status).await
}

async fn settle_volume(cx: &Context, volume: &Object) -> Outcome {
    let mut whole = volume.json();
    let (uid, notes) = (whole["spec"]["claimRef"]["uid"].text(), &whole["metadata"]["annotations"]);
    let Some(key) = claim_of(&whole).filter(|_| !uid.is_empty()) else {
        return set_phase(cx, volume, "Available", "").await;
    };
    let (policy, is_provisioned) =
        (whole["spec"]["persistentVolumeReclaimPolicy"].text(), !notes[PROVISIONED_BY].is_null());
    let is_released = ["Released", "Failed"].contains(&whole["status"]["phase"].text());
    match cx
        .store
        .get(CLAIMS, &key)
        .filter(|claim| claim.uid.as_str() == uid)
        .map(|claim| claim.json()["spec"]["volumeName"].take())
    {
        Some(named) if named.is_null() || named == volume.name() => return Ok(()),
        // Its claim got another volume first.
        Some(_) if is_provisioned && policy == "Delete" => {}
        Some(_) if notes[BOUND_BY_CONTROLLER].is_null() => {
            whole["spec"]["claimRef"].remove("uid");
            return cx.put(volume, "", &whole).await.map(drop);
        }
        Some(_) => {
            whole["spec"].remove("claimRef");
            whole["metadata"]["annotations"].remove(BOUND_BY_CONTROLLER);
            return cx.put(volume, "", &whole).await.map(drop);
        }
        // A release can cost the data, so the cache's word isn't enough.
        None if !is_released && cx.live(CLAIMS, &key).await?.is_some_and(|live| live["uid"] == uid) => return Ok(()),
        None => {}
    }
    let problem = match policy {
        "Recycle" => "The reclaim policy Recycle is not supported.",
        "Delete" if !is_provisioned && whole["spec"]["csi"].is_null() => {
            "No provisioner made this volume, so none can delete it."
        }
        _ => return set_phase(cx, volume, "Released", "").await,
    };
    set_phase(cx, volume, "Failed", problem).await
}
