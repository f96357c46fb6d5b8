//! The volume binder. It binds claims to volumes, and releases a volume whose claim is gone. A key
//! with a namespace is a claim's, and one without is a volume's.
//!
//! The volume is written first, at the version that was seen to be free, so no two claims can get
//! it. Each later step follows from the objects alone, so the next reconcile finishes a binding
//! that was cut short.

mod binding;
mod claim_plan;
mod index;
mod volume_plan;

use std::cell::RefCell;
use std::rc::Rc;

use self::claim_plan::{ClaimPlan, NamedVolume};
use self::index::Index;
use self::volume_plan::{ClaimState, VolumePlan};
use crate::cache::resource::{PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES};
use crate::cache::{Key, Object, Typed, Update};
use crate::engine::Context;
use crate::error::Result;
use crate::views::Kind;
use crate::views::persistent_volume::PersistentVolume;
use crate::views::persistent_volume_claim::PersistentVolumeClaim;
use crate::views::storage_class::StorageClass;

pub fn start(cx: &Rc<Context>) {
    let index = Rc::new(RefCell::new(Index::default()));
    cx.on_change(PERSISTENT_VOLUME_CLAIMS, {
        let index = index.clone();
        move |cx, change| {
            cx.enqueue(change.object.key.clone());
            for volume in index.borrow_mut().update_claim(change.old, change.new) {
                cx.enqueue(volume);
            }
        }
    });
    cx.on_change(PERSISTENT_VOLUMES, {
        let index = index.clone();
        move |cx, change| {
            cx.enqueue(change.object.key.clone());
            for claim in index.borrow_mut().update_volume(change.old, change.new) {
                cx.enqueue(claim);
            }
        }
    });
    cx.on_change(STORAGE_CLASSES, {
        let index = index.clone();
        move |cx, _| {
            for claim in index.borrow().unbound_claims() {
                cx.enqueue(claim.clone());
            }
        }
    });
    cx.run_keys_serially(async move |cx, key| {
        if let Some(claim) = cx.cache.get(PERSISTENT_VOLUME_CLAIMS, key) {
            reconcile_claim(cx, &index, &claim).await
        } else if let Some(volume) = cx.cache.get(PERSISTENT_VOLUMES, key) {
            let volume = Typed::new(&volume)?;
            reconcile_volume(cx, &volume).await?;
            offer_to_claims(cx, &index, &volume).await
        } else {
            Ok(())
        }
    });
}

async fn reconcile_claim(cx: &Context, index: &RefCell<Index>, object: &Rc<Object>) -> Result {
    let claim = Typed::<PersistentVolumeClaim>::new(object)?;
    let volume_key = Key::cluster_scoped(&claim.spec.volume_name);
    let mut named_volume = match cx.cache.get(PERSISTENT_VOLUMES, &volume_key) {
        Some(volume) => NamedVolume::Cached(volume),
        None => NamedVolume::NotCached,
    };
    loop {
        let plan = claim_plan::plan(&claim_plan::Inputs {
            claim: &claim,
            named_volume: &named_volume,
            index: &index.borrow(),
            classes: &cx.cache.list(STORAGE_CLASSES),
            may_provision: cx.args.enable_dynamic_provisioning != Some(false),
        })?;
        match plan {
            ClaimPlan::Nothing => {}
            ClaimPlan::Report(event) => cx.record(object, event),
            ClaimPlan::Bind(volume) => bind(cx, claim, Typed::new(&volume)?).await?,
            ClaimPlan::Update { update, then } => {
                cx.update(&update).await?;
                if let Some(event) = then {
                    cx.record(object, event);
                }
            }
            ClaimPlan::MarkLost { event, status } => {
                cx.record(object, event);
                cx.update_status(status).await?;
            }
            ClaimPlan::ConfirmVolumeIsGone => {
                if cx
                    .live_metadata(PERSISTENT_VOLUMES, &volume_key)
                    .await?
                    .is_none()
                {
                    named_volume = NamedVolume::Gone;
                    continue;
                }
            }
        }
        return Ok(());
    }
}

/// Each of the four writes is made only if it changes something.
async fn bind(
    cx: &Context,
    claim: Typed<PersistentVolumeClaim>,
    volume: Typed<PersistentVolume>,
) -> Result {
    let volume = save(cx, binding::volume_spec(&volume, &claim.object), volume).await?;
    cx.update_status(binding::volume_status(&volume)).await?;
    let claim = save(cx, binding::claim_spec(&claim, &volume.object), claim).await?;
    cx.update_status(binding::claim_status(&claim, &volume))
        .await
}

/// Returns the object as it is after the update, or `unchanged` if there is none.
async fn save<V: Kind>(
    cx: &Context,
    update: Option<Update<V>>,
    unchanged: Typed<V>,
) -> Result<Typed<V>> {
    match update {
        Some(update) => Typed::new(&cx.update(&update).await?),
        None => Ok(unchanged),
    }
}

async fn reconcile_volume(cx: &Context, volume: &Typed<PersistentVolume>) -> Result {
    let claim_key = index::claim_key(volume).unwrap_or_default();
    let mut claim = match cx.cache.get(PERSISTENT_VOLUME_CLAIMS, &claim_key) {
        Some(claim) if claim.uid.as_str() == volume.claim_uid() => ClaimState::Cached {
            volume_name: claim.view::<PersistentVolumeClaim>()?.spec.volume_name,
        },
        _ => ClaimState::NotCached,
    };
    loop {
        match volume_plan::plan(volume, &claim) {
            None => {}
            Some(VolumePlan::SetPhase(update)) => cx.update_status(Some(update)).await?,
            Some(VolumePlan::Unbind(update)) => {
                cx.update(&update).await?;
            }
            Some(VolumePlan::ConfirmClaimIsGone) => {
                let uid = volume.claim_uid();
                if !cx
                    .exists_live(PERSISTENT_VOLUME_CLAIMS, &claim_key, uid)
                    .await?
                {
                    claim = ClaimState::Gone;
                    continue;
                }
            }
        }
        return Ok(());
    }
}

/// Reconciles the claims that a free volume matches, until one has taken it. To enqueue them all
/// for each volume would cost the square of their number.
async fn offer_to_claims(
    cx: &Context,
    index: &RefCell<Index>,
    volume: &Typed<PersistentVolume>,
) -> Result {
    let key = &volume.object.key;
    let waits_for_a_pod = || {
        let class = cx
            .cache
            .get_cluster_scoped(STORAGE_CLASSES, volume.storage_class());
        let class = class.and_then(|class| class.view::<StorageClass>().ok());
        class.is_some_and(|class| class.waits_for_first_consumer())
    };
    if !index.borrow().is_free(key) || waits_for_a_pod() {
        return Ok(());
    }
    let claims = index.borrow().claims_matching(key);
    let mut result = Ok(());
    for claim in claims
        .iter()
        .filter_map(|key| cx.cache.get(PERSISTENT_VOLUME_CLAIMS, key))
    {
        // A claim that can't be written holds up no other.
        result = result.and(reconcile_claim(cx, index, &claim).await);
        if !index.borrow().is_free(key) {
            break;
        }
    }
    result
}
