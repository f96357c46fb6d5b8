//! A claim's next step: to a volume that exists, to one that a provisioner is to make, or to the
//! phase `Lost`. None of it depends on the time.

use std::cmp::Reverse;
use std::rc::Rc;

use plimsoll_model::storage::{self as model, ClaimPhase, SELECTED_NODE};

use super::index::Index;
use crate::cache::{Object, Typed, Update};
use crate::engine::Event;
use crate::error::Result;
use crate::storage::annotations::{BETA_STORAGE_PROVISIONER, BIND_COMPLETED, STORAGE_PROVISIONER};
use crate::views::persistent_volume_claim::PersistentVolumeClaim;
use crate::views::storage_class::StorageClass;

/// What is known of the volume in the claim's `spec.volumeName`.
pub enum NamedVolume {
    Cached(Rc<Object>),
    NotCached,
    /// The API server has confirmed that there is no such volume.
    Gone,
}

pub struct Inputs<'a> {
    pub claim: &'a Typed<PersistentVolumeClaim>,
    pub named_volume: &'a NamedVolume,
    pub index: &'a Index,
    pub classes: &'a [Rc<Object>],
    /// Whether dynamic provisioning is on.
    pub may_provision: bool,
}

#[derive(Debug)]
pub enum ClaimPlan {
    Nothing,
    /// The claim waits, and this says why.
    Report(Event),
    /// Bind the claim to this volume, or finish doing so.
    Bind(Rc<Object>),
    Update {
        update: Update<PersistentVolumeClaim>,
        /// What to report once it is written.
        then: Option<Event>,
    },
    MarkLost {
        event: Event,
        status: Option<Update<PersistentVolumeClaim>>,
    },
    /// Ask the API server for the named volume. If it is gone, plan again with that.
    ConfirmVolumeIsGone,
}

pub fn plan(inputs: &Inputs) -> Result<ClaimPlan> {
    let claim = inputs.claim;
    let was_bound = claim.metadata.annotation(BIND_COMPLETED).is_some();
    if was_bound || !claim.spec.volume_name.is_empty() {
        return plan_for_named_volume(claim, inputs.named_volume, was_bound);
    }
    if claim.object.is_being_deleted() {
        return Ok(ClaimPlan::Nothing);
    }
    let class = inputs
        .classes
        .iter()
        .find(|class| class.name() == claim.storage_class());
    let class = class
        .map(|class| class.view::<StorageClass>())
        .transpose()?;
    let request = claim.object.parse()?;
    let mut volume = inputs
        .index
        .best_reserved_volume(&claim.object.key, &request);
    // For a claim that waits for its pod, the scheduler chooses among the free volumes.
    if volume.is_none()
        && !class
            .as_ref()
            .is_some_and(StorageClass::waits_for_first_consumer)
    {
        volume = inputs.index.best_free_volume(&request);
    }
    Ok(match volume {
        Some(volume) => ClaimPlan::Bind(volume.clone()),
        None => plan_provisioning(inputs, class.as_ref()),
    })
}

/// A claim that was bound never gets another volume, because a new and empty one would hide the
/// loss of its data.
fn plan_for_named_volume(
    claim: &Typed<PersistentVolumeClaim>,
    volume: &NamedVolume,
    was_bound: bool,
) -> Result<ClaimPlan> {
    let name = &claim.spec.volume_name;
    let event = match volume {
        _ if name.is_empty() => Event::warning(
            "ClaimLost",
            format!("The claim has the annotation {BIND_COMPLETED}, but names no volume."),
        ),
        NamedVolume::Cached(object) => {
            let volume: model::PersistentVolume = object.parse()?;
            let request = claim.object.parse()?;
            let is_free = volume.spec.claim_ref.is_none();
            if volume.is_bound_to(&request)
                || (is_free && (was_bound || volume.satisfies_claim(&request)))
            {
                return Ok(ClaimPlan::Bind(object.clone()));
            }
            if is_free {
                let message =
                    format!("The volume {name:?} is too small, or of another class or mode.");
                Event::warning("VolumeMismatch", message)
            } else {
                let reason = if was_bound {
                    "ClaimMisbound"
                } else {
                    "FailedBinding"
                };
                Event::warning(
                    reason,
                    format!("The volume {name:?} is bound to another claim."),
                )
            }
        }
        _ if !was_bound => return Ok(ClaimPlan::Nothing),
        NamedVolume::NotCached => return Ok(ClaimPlan::ConfirmVolumeIsGone),
        NamedVolume::Gone => Event::warning(
            "ClaimLost",
            format!("The volume {name:?} is gone, and with it the claim's data."),
        ),
    };
    if !was_bound {
        return Ok(ClaimPlan::Report(event));
    }
    let status = claim.edit(|PersistentVolumeClaim { status, .. }| {
        status.phase = ClaimPhase::Lost;
        status.access_modes.clear();
        status.capacity.clear();
        status.current_volume_attributes_class_name = None;
    });
    Ok(ClaimPlan::MarkLost { event, status })
}

/// Plans for a claim that no volume matches. `class` is `None` if the claim's doesn't exist.
fn plan_provisioning(inputs: &Inputs, class: Option<&StorageClass>) -> ClaimPlan {
    let claim = inputs.claim;
    let write = |update: Option<_>, then| match update {
        Some(update) => ClaimPlan::Update { update, then },
        None => ClaimPlan::Nothing,
    };
    if claim.requested_class().is_none()
        && let Some(default) = default_class(inputs.classes)
    {
        let name = default.name().to_owned();
        return write(
            claim.edit(|claim| claim.spec.storage_class_name = Some(name)),
            None,
        );
    }
    if class.is_some_and(StorageClass::waits_for_first_consumer)
        && claim.metadata.annotation(SELECTED_NODE).is_none()
    {
        let message = "waiting for first consumer to be created before binding";
        return ClaimPlan::Report(Event::normal("WaitForFirstConsumer", message));
    }
    if claim.storage_class().is_empty()
        || class.is_some_and(|class| class.provisioner == "kubernetes.io/no-provisioner")
        || !inputs.may_provision
    {
        let message =
            "no persistent volume is available for this claim, and none can be provisioned";
        return ClaimPlan::Report(Event::normal("FailedBinding", message));
    }
    let Some(StorageClass { provisioner, .. }) = class else {
        let message = format!(
            "storageclass.storage.k8s.io {:?} not found",
            claim.storage_class()
        );
        return ClaimPlan::Report(Event::warning("ProvisioningFailed", message));
    };
    if provisioner.starts_with("kubernetes.io/") {
        let message = format!("The built-in provisioner {provisioner} is not supported.");
        return ClaimPlan::Report(Event::warning("ProvisioningFailed", message));
    }
    if claim.metadata.annotation(STORAGE_PROVISIONER) == Some(provisioner) {
        return ClaimPlan::Nothing;
    }
    let update = claim.edit(|claim| {
        claim
            .metadata
            .set_annotation(STORAGE_PROVISIONER, provisioner);
        claim
            .metadata
            .set_annotation(BETA_STORAGE_PROVISIONER, provisioner);
    });
    let message = format!("Waiting for the provisioner {provisioner} to create a volume.");
    write(update, Some(Event::normal("ExternalProvisioning", message)))
}

/// Of several default classes, the newest counts, and then the first by name.
fn default_class(classes: &[Rc<Object>]) -> Option<&Rc<Object>> {
    classes
        .iter()
        .filter(|class| {
            class
                .view::<StorageClass>()
                .is_ok_and(|class| class.is_default())
        })
        .min_by_key(|class| (Reverse(class.creation_timestamp), class.name()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::storage::fixtures::{claim, claim_ref, class, volume};
    use crate::testing::NOW;

    /// The plan in a few words.
    fn planned(
        claim_changes: Value,
        named: NamedVolume,
        volumes: &[Value],
        classes: &[Value],
    ) -> String {
        let mut index = Index::default();
        for changes in volumes {
            index.update_volume(None, Some(&volume(changes.clone()).object));
        }
        let inputs = Inputs {
            claim: &claim(claim_changes),
            named_volume: &named,
            index: &index,
            classes: &Vec::from_iter(classes.iter().cloned().map(class)),
            may_provision: true,
        };
        match plan(&inputs).unwrap() {
            ClaimPlan::Nothing => "nothing".into(),
            ClaimPlan::Report(event) => event.reason.into(),
            ClaimPlan::Bind(volume) => format!("bind {}", volume.name()),
            ClaimPlan::Update { update, .. } => {
                match update.wanted.metadata.annotation(STORAGE_PROVISIONER) {
                    Some(provisioner) => format!("ask {provisioner}"),
                    None => format!("set class {}", update.wanted.storage_class()),
                }
            }
            ClaimPlan::MarkLost { event, status } => {
                assert_eq!(status.unwrap().wanted.status.phase, ClaimPhase::Lost);
                format!("lost: {}", event.reason)
            }
            ClaimPlan::ConfirmVolumeIsGone => "confirm".into(),
        }
    }

    #[test]
    fn a_claim_that_names_a_volume_gets_that_one_or_none() {
        let cached = |spec| NamedVolume::Cached(volume(json!({"spec": spec})).object);
        let small = || json!({"capacity": {"storage": "1Gi"}});
        let of = |uid| json!({"claimRef": claim_ref(uid)});
        // Each case: whether the claim was bound before, the volume, and the plan.
        for (was_bound, named, expected) in [
            (false, cached(json!({})), "bind v"),
            (false, cached(of("")), "bind v"),
            (false, cached(small()), "VolumeMismatch"),
            (false, cached(of("other")), "FailedBinding"),
            (false, NamedVolume::NotCached, "nothing"),
            (true, cached(of("c")), "bind v"),
            (true, cached(small()), "bind v"),
            (true, cached(of("other")), "lost: ClaimMisbound"),
            (true, NamedVolume::NotCached, "confirm"),
            (true, NamedVolume::Gone, "lost: ClaimLost"),
        ] {
            let annotations = json!({BIND_COMPLETED: was_bound.then_some("yes")});
            let claim =
                json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": "v"}});
            let spare = json!({"metadata": {"name": "spare"}});
            assert_eq!(planned(claim, named, &[spare], &[json!({})]), expected);
        }
    }

    #[test]
    fn a_claim_that_names_no_volume_gets_the_best_match() {
        let sized = |name, size| {
            let spec = json!({"capacity": {"storage": size}});
            json!({"metadata": {"name": name}, "spec": spec})
        };
        let reserved = |size| {
            let spec = json!({"claimRef": claim_ref(""), "storageClassName": "other"});
            crate::testing::with(sized("reserved", size), json!({"spec": spec}))
        };
        let was_bound = json!({"metadata": {"annotations": {BIND_COMPLETED: "yes"}}});
        let deleted = json!({"metadata": {"deletionTimestamp": NOW}});
        let now = "Immediate";
        let later = "WaitForFirstConsumer";
        for (claim, more, mode, expected) in [
            (json!({}), sized("tight", "2Gi"), now, "bind tight"),
            (json!({}), sized("small", "1Gi"), now, "bind roomy"),
            (json!({}), reserved("8Ei"), now, "bind reserved"),
            (json!({}), reserved("1Gi"), now, "bind roomy"),
            (json!({}), reserved("2Gi"), later, "bind reserved"),
            (
                json!({}),
                sized("tight", "2Gi"),
                later,
                "WaitForFirstConsumer",
            ),
            (deleted, sized("tight", "2Gi"), now, "nothing"),
            (was_bound, sized("tight", "2Gi"), now, "lost: ClaimLost"),
        ] {
            let volumes = [sized("roomy", "9Gi"), more];
            let classes = [json!({"volumeBindingMode": mode})];
            assert_eq!(
                planned(claim, NamedVolume::NotCached, &volumes, &classes),
                expected
            );
        }
    }

    #[test]
    fn a_claim_that_nothing_matches_goes_to_its_provisioner() {
        let annotated = |key: &str, value| json!({"metadata": {"annotations": {key: value}}});
        let of_class = |name: Option<&str>| json!({"spec": {"storageClassName": name}});
        let default = |name, group| {
            let annotations = json!({format!("{group}.kubernetes.io/is-default-class"): "true"});
            json!({"metadata": {"name": name, "annotations": annotations}})
        };
        let defaults = vec![
            default("a", "other"),
            default("b", "storageclass.beta"),
            default("c", "storageclass"),
        ];
        let waiting = json!({"volumeBindingMode": "WaitForFirstConsumer"});
        let by = |provisioner| vec![json!({"provisioner": provisioner})];
        for (claim, classes, expected) in [
            (json!({}), by("a.com/b"), "ask a.com/b"),
            (
                annotated(STORAGE_PROVISIONER, "a.com/b"),
                by("a.com/b"),
                "nothing",
            ),
            (
                annotated(SELECTED_NODE, "n"),
                vec![waiting],
                "ask example.com/disks",
            ),
            (
                json!({}),
                by("kubernetes.io/no-provisioner"),
                "FailedBinding",
            ),
            (json!({}), by("kubernetes.io/aws-ebs"), "ProvisioningFailed"),
            (json!({}), vec![], "ProvisioningFailed"),
            (of_class(None), defaults.clone(), "set class b"),
            (of_class(Some("")), defaults, "FailedBinding"),
            (of_class(None), vec![], "FailedBinding"),
        ] {
            assert_eq!(
                planned(claim, NamedVolume::NotCached, &[], &classes),
                expected
            );
        }
    }
}
