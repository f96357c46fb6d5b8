//! A claim's next step: to a volume that exists, to one that a provisioner is to make, or to the
//! phase `Lost`.

use std::cell::RefCell;
use std::cmp::Reverse;

use plimsoll_model::storage::{PersistentVolume, PersistentVolumeClaim, SELECTED_NODE};

use super::index::Index;
use super::volumes::set_phase;
use crate::engine::*;
use crate::storage::{BETA_CLASS, BOUND_BY_CONTROLLER, PROVISIONER, claim_of, class_of};

const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// On a volume that has grown while its file system hasn't yet.
const SIZE_BEFORE_RESIZE: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";

pub async fn settle(cx: &Context, index: &RefCell<Index>, claim: &Rc<Object>) -> Outcome {
    let (whole, wanted) = (claim.json(), claim.parse::<PersistentVolumeClaim>()?);
    let named = whole["spec"]["volumeName"].text();
    let was_bound = !whole["metadata"]["annotations"][BIND_COMPLETED].is_null();
    if named.is_empty() && !was_bound {
        return if claim.deleted.is_some() {
            Ok(())
        } else {
            find_volume(cx, index, claim, &wanted).await
        };
    }
    let volume = cx
        .store
        .named(VOLUMES, named)
        .map(|volume| Ok::<_, Error>((volume.parse::<PersistentVolume>()?, volume)))
        .transpose()?;
    let (reason, message) = match volume {
        Some((offer, volume)) if offer.is_bound_to(&wanted) => {
            return bind(cx, claim, &volume).await;
        }
        Some((offer, volume)) if claim_of(&volume.json()).is_none() => {
            if was_bound || offer.satisfies_claim(&wanted) {
                return bind(cx, claim, &volume).await;
            }
            (
                "VolumeMismatch",
                format!("The volume {named:?} is too small, or of another class or mode."),
            )
        }
        Some(_) => (
            if was_bound {
                "ClaimMisbound"
            } else {
                "FailedBinding"
            },
            format!("The volume {named:?} is bound to another claim."),
        ),
        // A new and empty volume would hide the loss.
        None if named.is_empty() => (
            "ClaimLost",
            format!("The claim has the annotation {BIND_COMPLETED}, but names no volume."),
        ),
        None if !was_bound || cx.live(VOLUMES, &Key::new("", named)).await?.is_some() => {
            return Ok(());
        }
        None => (
            "ClaimLost",
            format!("The volume {named:?} is gone, and with it the claim's data."),
        ),
    };
    cx.warn(claim, reason, message);
    if !was_bound {
        return Ok(());
    }
    let mut status = whole["status"].clone();
    status["phase"] = json!("Lost");
    [
        "accessModes",
        "capacity",
        "currentVolumeAttributesClassName",
    ]
    .into_iter()
    .for_each(|field| status.remove(field));
    cx.put_status(claim, whole, status).await
}

/// Settles the claims that a free volume suits until one has taken it. To wake them all for each
/// volume would cost the square of their number.
pub async fn offer(cx: &Context, index: &RefCell<Index>, volume: &Object) -> Outcome {
    if !index.borrow().is_free(&volume.key) || waits_for_pod(&class_named_by(cx, &volume.json())) {
        return Ok(());
    }
    let (suited, mut outcome) = (index.borrow().claims_suited_by(&volume.key), Ok(()));
    for claim in suited.iter().filter_map(|key| cx.store.get(CLAIMS, key)) {
        // A claim that can't be written holds up no other.
        outcome = outcome.and(settle(cx, index, &claim).await);
        if !index.borrow().is_free(&volume.key) {
            break;
        }
    }
    outcome
}

/// Null if the claim's or the volume's class doesn't exist.
fn class_named_by(cx: &Context, object: &Value) -> Value {
    cx.store
        .named(CLASSES, class_of(object))
        .map(|class| class.json())
        .unwrap_or_default()
}

fn waits_for_pod(class: &Value) -> bool {
    class["volumeBindingMode"] == "WaitForFirstConsumer"
}

async fn find_volume(
    cx: &Context,
    index: &RefCell<Index>,
    claim: &Rc<Object>,
    wanted: &PersistentVolumeClaim,
) -> Outcome {
    let whole = claim.json();
    let class = class_named_by(cx, &whole);
    let found = {
        let index = index.borrow();
        let reserved = index.reserved_for(&claim.key).filter_map(|key| {
            let offer = cx
                .store
                .get(VOLUMES, key)?
                .parse::<PersistentVolume>()
                .ok()?;
            offer
                .matches_claim(wanted)
                .then(|| (offer.best_fit_key(), key))
        });
        // For a claim that waits for its pod, the scheduler chooses among the free ones.
        let free = || {
            if waits_for_pod(&class) {
                None
            } else {
                index.best_free_volume(wanted)
            }
        };
        reserved
            .min()
            .map(|(_, key)| key)
            .or_else(free)
            .and_then(|key| cx.store.get(VOLUMES, key))
    };
    match found {
        Some(volume) => bind(cx, claim, &volume).await,
        None => ask_for_volume(cx, claim, whole, &class).await,
    }
}

/// `class` is null if the claim's doesn't exist.
async fn ask_for_volume(cx: &Context, claim: &Object, mut whole: Value, class: &Value) -> Outcome {
    let (provisioner, notes) = (
        class["provisioner"].text(),
        &whole["metadata"]["annotations"],
    );
    let names_no_class = whole["spec"]["storageClassName"].is_null() && notes[BETA_CLASS].is_null();
    if let Some(default) = names_no_class
        .then(|| default_class(cx.store.all(CLASSES)))
        .flatten()
    {
        whole["spec"]["storageClassName"] = json!(default.name());
        cx.put(claim, "", &whole).await?;
    } else if waits_for_pod(class) && notes[SELECTED_NODE].is_null() {
        cx.note(
            claim,
            "WaitForFirstConsumer",
            "waiting for first consumer to be created before binding".into(),
        );
    } else if class_of(&whole).is_empty()
        || provisioner == "kubernetes.io/no-provisioner"
        || cx.args.enable_dynamic_provisioning == Some(false)
    {
        let message =
            "no persistent volume is available for this claim, and none can be provisioned";
        cx.note(claim, "FailedBinding", message.into());
    } else if class.is_null() {
        cx.warn(
            claim,
            "ProvisioningFailed",
            format!(
                "storageclass.storage.k8s.io {:?} not found",
                class_of(&whole)
            ),
        );
    } else if provisioner.starts_with("kubernetes.io/") {
        cx.warn(
            claim,
            "ProvisioningFailed",
            format!("The built-in provisioner {provisioner} is not supported."),
        );
    } else if notes[PROVISIONER] != provisioner {
        for key in [PROVISIONER, "volume.beta.kubernetes.io/storage-provisioner"] {
            whole["metadata"]["annotations"][key] = json!(provisioner);
        }
        cx.put(claim, "", &whole).await?;
        let message = format!("Waiting for the provisioner {provisioner} to create a volume.");
        cx.note(claim, "ExternalProvisioning", message);
    }
    Ok(())
}

/// Of several, the newest, and then the first by name.
fn default_class(classes: Vec<Rc<Object>>) -> Option<Rc<Object>> {
    let is_default = |class: &Rc<Object>| {
        let notes = &class.json()["metadata"]["annotations"];
        [
            "storageclass.kubernetes.io/is-default-class",
            "storageclass.beta.kubernetes.io/is-default-class",
        ]
        .into_iter()
        .any(|key| notes[key] == "true")
    };
    classes
        .into_iter()
        .filter(is_default)
        .min_by_key(|class| (Reverse(class.created), class.key.clone()))
}

/// Writes only what isn't so already.
async fn bind(cx: &Context, claim: &Rc<Object>, volume: &Rc<Object>) -> Outcome {
    let save = async |object: &Rc<Object>, edited: &Value| {
        if *edited == object.json() {
            Ok(object.clone())
        } else {
            cx.put(object, "", edited).await
        }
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
        whole["spec"]["volumeName"] = json!(volume.name());
        whole["metadata"]["annotations"][BOUND_BY_CONTROLLER] = json!("yes");
    }
    whole["metadata"]["annotations"][BIND_COMPLETED] = json!("yes");
    let claim = save(claim, &whole).await?;
    cx.put_status(&claim, claim.json(), bound_status(&whole["status"], &offer))
        .await
}

fn bound_status(before: &Value, volume: &Value) -> Value {
    let mut status = before.clone();
    if before["phase"] != "Bound" {
        (status["phase"], status["capacity"]) =
            (json!("Bound"), volume["spec"]["capacity"].clone());
        let before_resize = volume["metadata"]["annotations"][SIZE_BEFORE_RESIZE].text();
        if before_resize.parse::<plimsoll_model::Quantity>().is_ok() {
            status["capacity"]["storage"] = json!(before_resize);
        }
    }
    if before["phase"] == "Pending" {
        status["currentVolumeAttributesClassName"] =
            volume["spec"]["volumeAttributesClassName"].clone();
    }
    status["accessModes"] = volume["spec"]["accessModes"].clone();
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_volume_suits_its_claim_in_any_class_but_not_at_any_size() {
        let claim: PersistentVolumeClaim = serde_json::from_value(json!({
            "metadata": {"namespace": "n", "name": "data"},
            "spec": {"storageClassName": "local", "selector": {"matchLabels": {"a": "b"}}, "resources": {"requests": {"storage": "2"}}},
        }))
        .unwrap();
        let suits = |size: &str| {
            let spec = json!({"claimRef": {"namespace": "n", "name": "data"}, "capacity": {"storage": size}});
            serde_json::from_value::<PersistentVolume>(json!({"spec": spec}))
                .unwrap()
                .matches_claim(&claim)
        };
        assert_eq!(["1", "2", "8Ei"].map(suits), [false, true, true]);
    }

    #[test]
    fn the_default_class_may_have_the_older_annotation_and_a_tie_goes_by_name() {
        let class = |name: &str, group: &str| {
            let annotations = json!({format!("{group}.kubernetes.io/is-default-class"): "true"});
            Object::fixture(
                CLASSES,
                &json!({"metadata": {"name": name, "annotations": annotations}}),
            )
        };
        let classes = vec![
            class("a", "other"),
            class("b", "storageclass.beta"),
            class("c", "storageclass"),
        ];
        assert_eq!(default_class(classes).unwrap().name(), "b");
    }
}
