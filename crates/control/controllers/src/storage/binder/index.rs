//! Which volumes and claims could concern each other, so that a change to one doesn't make the
//! binder read all the others.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use plimsoll_model::storage as model;

use crate::cache::{Key, Object};
use crate::views::persistent_volume::PersistentVolume;
use crate::views::persistent_volume_claim::PersistentVolumeClaim;

/// The key of the claim that a volume is bound to or reserved for.
pub fn claim_key(volume: &PersistentVolume) -> Option<Key> {
    let claim = volume.spec.claim_ref.as_ref()?;
    Some(Key::new(&claim.namespace, &claim.name))
}

fn claim_named_by(volume: &Rc<Object>) -> Option<Key> {
    claim_key(&volume.view().ok()?)
}

fn volume_named_by(claim: &Rc<Object>) -> Option<Key> {
    let name = claim.view::<PersistentVolumeClaim>().ok()?.spec.volume_name;
    (!name.is_empty()).then(|| Key::cluster_scoped(&name))
}

#[derive(Default)]
pub struct Index {
    /// The volumes that name a claim, by the claim's key and then their own.
    volumes_by_claim: BTreeMap<(Key, Key), Rc<Object>>,
    /// The claims that name a volume: the volume's key, and then the claim's.
    claims_by_volume: BTreeSet<(Key, Key)>,
    /// The volumes that name no claim.
    free_volumes: BTreeMap<Key, (Rc<Object>, model::PersistentVolume)>,
    /// The claims that name no volume.
    unbound_claims: BTreeMap<Key, model::PersistentVolumeClaim>,
}

impl Index {
    /// Takes in a change to a claim. Returns the volumes that name the claim.
    pub fn update_claim(&mut self, old: Option<&Rc<Object>>, new: Option<&Rc<Object>>) -> Vec<Key> {
        let Some(key) = new.or(old).map(|claim| &claim.key) else {
            return Vec::new();
        };
        self.unbound_claims.remove(key);
        if let Some(volume) = old.and_then(volume_named_by) {
            self.claims_by_volume.remove(&(volume, key.clone()));
        }
        if let Some(volume) = new.and_then(volume_named_by) {
            self.claims_by_volume.insert((volume, key.clone()));
        } else if let Some(Ok(claim)) = new.map(|claim| claim.parse()) {
            self.unbound_claims.insert(key.clone(), claim);
        }
        self.volumes_naming(key)
            .map(|volume| volume.key.clone())
            .collect()
    }

    /// Takes in a change to a volume. Returns the claims that name the volume, or that it names.
    pub fn update_volume(
        &mut self,
        old: Option<&Rc<Object>>,
        new: Option<&Rc<Object>>,
    ) -> Vec<Key> {
        let Some(volume) = new.or(old) else {
            return Vec::new();
        };
        let key = &volume.key;
        let mut claims: Vec<_> = self.claims_naming(key).cloned().collect();
        self.free_volumes.remove(key);
        if let Some(claim) = old.and_then(claim_named_by) {
            self.volumes_by_claim.remove(&(claim.clone(), key.clone()));
            claims.push(claim);
        }
        if let Some(claim) = new.and_then(claim_named_by) {
            self.volumes_by_claim
                .insert((claim.clone(), key.clone()), volume.clone());
            claims.push(claim);
        } else if let Some(Ok(parsed)) = new.map(|volume| volume.parse()) {
            self.free_volumes
                .insert(key.clone(), (volume.clone(), parsed));
        }
        claims
    }

    fn volumes_naming(&self, claim: &Key) -> impl Iterator<Item = &Rc<Object>> + use<'_> {
        let claim = claim.clone();
        self.volumes_by_claim
            .range((claim.clone(), Key::default())..)
            .take_while(move |((named, _), _)| *named == claim)
            .map(|(_, volume)| volume)
    }

    fn claims_naming(&self, volume: &Key) -> impl Iterator<Item = &Key> {
        self.claims_by_volume
            .range((volume.clone(), Key::default())..)
            .take_while(move |(named, _)| named == volume)
            .map(|(_, claim)| claim)
    }

    pub fn unbound_claims(&self) -> impl Iterator<Item = &Key> {
        self.unbound_claims.keys()
    }

    pub fn is_free(&self, volume: &Key) -> bool {
        self.free_volumes.contains_key(volume)
    }

    /// The unbound claims that could be given this free volume.
    pub fn claims_matching(&self, volume: &Key) -> Vec<Key> {
        let Some((_, volume)) = self.free_volumes.get(volume) else {
            return Vec::new();
        };
        let claims = self.unbound_claims.iter();
        let matching = claims.filter(|(_, claim)| volume.matches_claim(claim));
        matching.map(|(key, _)| key.clone()).collect()
    }

    /// Of the volumes that are reserved for the claim and match it, the one that wastes the least.
    pub fn best_reserved_volume(
        &self,
        key: &Key,
        claim: &model::PersistentVolumeClaim,
    ) -> Option<&Rc<Object>> {
        let matching = self.volumes_naming(key).filter_map(|object| {
            let volume: model::PersistentVolume = object.parse().ok()?;
            volume
                .matches_claim(claim)
                .then(|| (object, volume.best_fit_key()))
        });
        matching
            .min_by_key(|(_, fit)| *fit)
            .map(|(object, _)| object)
    }

    /// Of the free volumes that match the claim, the one that wastes the least.
    pub fn best_free_volume(&self, claim: &model::PersistentVolumeClaim) -> Option<&Rc<Object>> {
        self.free_volumes
            .values()
            .filter(|(_, volume)| volume.matches_claim(claim))
            .min_by_key(|(_, volume)| volume.best_fit_key())
            .map(|(object, _)| object)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::storage::fixtures::{claim, claim_ref, volume};

    fn names(keys: Vec<Key>) -> Vec<String> {
        keys.iter().map(|key| key.name.to_string()).collect()
    }

    #[test]
    fn a_change_concerns_only_what_names_it_or_could_use_it() {
        let named = |name, spec| claim(json!({"metadata": {"name": name}, "spec": spec})).object;
        let unbound = named("data", json!({}));
        let of_another_class = named("slow", json!({"storageClassName": "slow"}));
        let naming = named("naming", json!({"volumeName": "v"}));
        let mut index = Index::default();
        for claim in [&of_another_class, &naming, &unbound] {
            assert!(index.update_claim(None, Some(claim)).is_empty());
        }

        let free = volume(json!({})).object;
        assert_eq!(names(index.update_volume(None, Some(&free))), ["naming"]);
        assert_eq!(names(index.claims_matching(&free.key)), ["data"]);
        assert_eq!(
            index.best_free_volume(&unbound.parse().unwrap()),
            Some(&free)
        );

        let reserved = volume(json!({"spec": {"claimRef": claim_ref("")}})).object;
        index.update_volume(Some(&free), Some(&reserved));
        assert_eq!(index.best_free_volume(&unbound.parse().unwrap()), None);
        assert_eq!(names(index.update_claim(Some(&unbound), None)), ["v"]);
        index.update_volume(Some(&reserved), None);
        assert!(index.volumes_by_claim.is_empty() && index.free_volumes.is_empty());
    }
}
