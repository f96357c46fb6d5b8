//! Drawing up the ledger anew from what containers have, after a start or a change of policy or
//! hardware.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{CpuSet, Uid};

use crate::{Amounts, Grant, Ledger, Need, is_memory, ledger::Rigour, offer::Offer};

/// A pod that has been admitted.
#[derive(Clone, Debug)]
pub struct Tenant {
    pub uid: Uid,
    pub name: String,
    pub needs: Vec<Need>,
    /// By container.
    pub claims: BTreeMap<String, Claim>,
}

/// What a container has, or last had. It may be anything: another's CPUs, the shared pool, or CPUs
/// that are gone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub standing: Standing,
    pub cpus: CpuSet,
    pub mems: CpuSet,
    pub devices: BTreeMap<String, BTreeSet<String>>,
    /// Whether its pod's sandbox is up, into which a network plugin may have moved the devices.
    pub attached: bool,
}

/// The order in which containers are served.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Standing {
    Running,
    /// Its pod has started, but it doesn't run.
    Between,
    #[default]
    Unstarted,
}

impl Ledger {
    /// Never fails. A container for which something can't be found goes without, until a later call
    /// finds it.
    pub fn settle(&mut self, tenants: &[Tenant]) {
        self.pods.clear();
        let tenants: Vec<_> = tenants
            .iter()
            .filter(|tenant| self.concerns(&tenant.needs))
            .collect();
        let (nothing, mut containers) = (Claim::default(), Vec::new());
        for tenant in tenants {
            self.enter(&tenant.uid, &tenant.name, &tenant.needs);
            let claim = |need: &Need| tenant.claims.get(&need.container).unwrap_or(&nothing);
            containers.extend(
                tenant
                    .needs
                    .iter()
                    .enumerate()
                    .map(|(index, need)| (&tenant.uid, index, need, claim(need))),
            );
        }
        containers.sort_by_key(|(.., claim)| claim.standing);
        for equals in containers.chunk_by(|one, other| one.3.standing == other.3.standing) {
            equals
                .iter()
                .for_each(|(uid, index, need, claim)| self.keep(uid, *index, need, claim));
            equals
                .iter()
                .for_each(|(uid, index, need, claim)| self.repair(uid, *index, need, claim));
        }
    }

    fn keep(&mut self, uid: &Uid, index: usize, need: &Need, claim: &Claim) {
        let offer = Offer::new(self, uid, index, self.counted(need), Rigour::Repair);
        let mut grant = Grant::default();
        let count = offer.wanted.get("cpu").copied();
        if count == Some(claim.cpus.len() as i64)
            && claim.cpus.is_within(&offer.cpus)
            && offer.spares_a_cpu(&claim.cpus)
        {
            grant.cpus = claim.cpus.clone();
        }
        let memory: Amounts = offer
            .wanted
            .clone()
            .into_iter()
            .filter(|(resource, _)| is_memory(resource))
            .collect();
        if !memory.is_empty()
            && claim.mems.is_within(&self.machine.zone_numbers())
            && offer.keeps_memory_groups(&claim.mems)
            && memory
                .iter()
                .all(|(resource, amount)| offer.free(resource, &claim.mems) >= *amount)
        {
            (grant.memory, grant.mems) = (memory, claim.mems.clone());
        }
        for (resource, ids) in claim
            .devices
            .iter()
            .filter(|(resource, _)| offer.wanted.contains_key(*resource))
        {
            let known = self.devices.get(resource).and_then(Option::as_ref);
            let works = |id: &String| {
                known.is_none_or(|known| known.get(id).is_some_and(|device| device.healthy))
            };
            let usable = ids
                .iter()
                .all(|id| works(id) && !offer.is_taken(resource, id));
            // A device can't be taken from a container that runs.
            if claim.standing == Standing::Running
                || claim.attached
                || (usable && ids.len() as i64 == need.amount(resource))
            {
                grant.devices.insert(resource.clone(), ids.clone());
            }
        }
        self.record(uid, index, grant);
    }

    fn repair(&mut self, uid: &Uid, index: usize, need: &Need, claim: &Claim) {
        let mut missing = self.counted(need);
        let own = self.grant(uid, &need.container);
        missing.retain(|resource, _| !own.is_some_and(|grant| grant.has(resource)));
        // Nor can one be added to it.
        missing.retain(|name, _| {
            claim.standing != Standing::Running || name == "cpu" || is_memory(name)
        });
        // Without its devices' places, its CPUs could only be chosen blindly.
        if missing
            .keys()
            .any(|resource| self.devices.get(resource).is_some_and(Option::is_none))
        {
            return;
        }
        let liked = if claim.cpus.len() as i64 == need.amount("cpu") {
            claim.cpus.clone()
        } else {
            CpuSet::default()
        };
        let mut take = |wanted: Amounts| {
            if wanted.is_empty() {
                return true;
            }
            let mut offer = Offer::new(self, uid, index, wanted, Rigour::Repair);
            offer.home = &offer.home | &self.machine.zones_of(&liked);
            offer
                .take(None, &liked)
                .map(|grant| self.record(uid, index, grant))
                .is_ok()
        };
        if !take(missing.clone()) {
            // One thing that is short must not cost it the others.
            let (memory, others): (Amounts, Amounts) = missing
                .into_iter()
                .partition(|(resource, _)| is_memory(resource));
            for wanted in others
                .into_iter()
                .map(|one| Amounts::from([one]))
                .chain([memory])
            {
                take(wanted);
            }
        }
    }
}
