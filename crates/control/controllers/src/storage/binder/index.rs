//! Which volumes and claims could concern each other, so that a change to one doesn't have all the
//! others read.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::storage::{PersistentVolume, PersistentVolumeClaim};

use crate::engine::*;
use crate::storage::claim_of;

/// Pairs of keys, found by the first.
#[derive(Default)]
struct Links(BTreeSet<(Key, Key)>);

impl Links {
    fn from<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Key> {
        self.0
            .range((key.clone(), Key::default())..)
            .take_while(move |(from, _)| from == key)
            .map(|(_, to)| to)
    }
}

#[derive(Default)]
pub struct Index {
    /// From a claim to the volumes whose `claimRef` names it.
    reserved: Links,
    /// From a volume to the claims whose `volumeName` names it.
    requested: Links,
    /// Those that name no claim.
    free_volumes: BTreeMap<Key, PersistentVolume>,
    /// Those that name no volume.
    open_claims: BTreeMap<Key, PersistentVolumeClaim>,
}

fn volume_of(claim: &Object) -> Option<Key> {
    claim.json()["spec"]["volumeName"]
        .as_str()
        .map(|name| Key::new("", name))
}

impl Index {
    /// Returns the volumes that the change concerns.
    pub fn update_claim(&mut self, old: Option<&Object>, new: Option<&Object>) -> Vec<Key> {
        let Some(key) = new.or(old).map(|claim| &claim.key) else {
            return Vec::new();
        };
        self.open_claims.remove(key);
        if let Some(volume) = old.and_then(volume_of) {
            self.requested.0.remove(&(volume, key.clone()));
        }
        match new.map(|claim| (claim, volume_of(claim))) {
            Some((_, Some(volume))) => self.requested.0.extend([(volume, key.clone())]),
            Some((claim, None)) => self
                .open_claims
                .extend(claim.parse().map(|claim| (key.clone(), claim))),
            None => {}
        }
        self.reserved.from(key).cloned().collect()
    }

    /// Returns the claims that name the volume, or that it names.
    pub fn update_volume(&mut self, old: Option<&Object>, new: Option<&Object>) -> Vec<Key> {
        let Some(key) = new.or(old).map(|volume| &volume.key) else {
            return Vec::new();
        };
        let mut concerned: Vec<_> = self.requested.from(key).cloned().collect();
        self.free_volumes.remove(key);
        if let Some(claim) = old.and_then(|volume| claim_of(&volume.json())) {
            self.reserved.0.remove(&(claim.clone(), key.clone()));
            concerned.push(claim);
        }
        if let Some(claim) = new.and_then(|volume| claim_of(&volume.json())) {
            self.reserved.0.insert((claim.clone(), key.clone()));
            concerned.push(claim);
        } else if let Some(Ok(volume)) = new.map(Object::parse::<PersistentVolume>) {
            self.free_volumes.insert(key.clone(), volume);
        }
        concerned
    }

    pub fn open_claims(&self) -> impl Iterator<Item = &Key> {
        self.open_claims.keys()
    }

    pub fn reserved_for<'a>(&'a self, claim: &'a Key) -> impl Iterator<Item = &'a Key> {
        self.reserved.from(claim)
    }

    pub fn is_free(&self, volume: &Key) -> bool {
        self.free_volumes.contains_key(volume)
    }

    /// The open claims that could be given this free volume.
    pub fn claims_suited_by(&self, volume: &Key) -> Vec<Key> {
        let Some(volume) = self.free_volumes.get(volume) else {
            return Vec::new();
        };
        self.open_claims
            .iter()
            .filter(|(_, claim)| volume.matches_claim(claim))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// The one that wastes the least.
    pub fn best_free_volume(&self, claim: &PersistentVolumeClaim) -> Option<&Key> {
        let suitable = self
            .free_volumes
            .iter()
            .filter(|(_, volume)| volume.matches_claim(claim));
        suitable
            .min_by_key(|(_, volume)| volume.best_fit_key())
            .map(|(key, _)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_concerns_only_what_names_it_or_could_use_it() {
        let claim = |name: &str, spec: Value| {
            Object::fixture(
                CLAIMS,
                &json!({"metadata": {"namespace": "n", "name": name}, "spec": spec}),
            )
        };
        let volume = |spec: Value| {
            Object::fixture(
                VOLUMES,
                &json!({"metadata": {"name": "v"}, "spec": spec, "status": {"phase": "Available"}}),
            )
        };
        let names = |keys: Vec<Key>| Vec::from_iter(keys.iter().map(|key| key.name.to_string()));
        let (mut index, open) = (Index::default(), claim("open", json!({})));
        let others = [
            ("fast", json!({"storageClassName": "fast"})),
            ("naming", json!({"volumeName": "v"})),
        ];
        for claim in others
            .map(|(name, spec)| claim(name, spec))
            .iter()
            .chain([&open])
        {
            assert!(index.update_claim(None, Some(claim)).is_empty());
        }
        let (free, reserved) = (
            volume(json!({})),
            volume(json!({"claimRef": {"namespace": "n", "name": "open"}})),
        );
        assert_eq!(names(index.update_volume(None, Some(&free))), ["naming"]);
        assert_eq!(names(index.claims_suited_by(&free.key)), ["open"]);
        assert_eq!(
            index.best_free_volume(&open.parse().unwrap()),
            Some(&free.key)
        );
        index.update_volume(Some(&free), Some(&reserved));
        assert_eq!(index.best_free_volume(&open.parse().unwrap()), None);
        assert_eq!(names(index.update_claim(Some(&open), None)), ["v"]);
        index.update_volume(Some(&reserved), None);
        assert!(index.reserved.0.is_empty() && index.free_volumes.is_empty());
    }
}
