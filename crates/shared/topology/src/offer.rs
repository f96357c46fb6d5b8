//! What there is for one container, and the taking of it.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{CpuSet, Uid};

use crate::{
    Amounts, Device, Grant, Ledger, Refusal, is_memory, ledger::Rigour, needs::peak, pick::pick,
};

pub(crate) struct Offer<'a> {
    pub ledger: &'a Ledger,
    pub wanted: Amounts,
    pub rigour: Rigour,
    pub asker: String,
    /// What its pod holds for containers that never run beside it.
    spare: Vec<&'a Grant>,
    /// What is held by all the others, pod by pod.
    rivals: Vec<Vec<&'a Grant>>,
    /// The CPUs that it could have, and those of them that its pod holds already.
    pub cpus: CpuSet,
    pub own_cpus: CpuSet,
    /// The NUMA nodes of what its pod holds already.
    pub home: CpuSet,
}

impl<'a> Offer<'a> {
    /// For the container at `index` among the pod's grants.
    pub fn new(
        ledger: &'a Ledger,
        uid: &Uid,
        index: usize,
        wanted: Amounts,
        rigour: Rigour,
    ) -> Self {
        let own = ledger
            .pods
            .get(uid)
            .map_or(&[][..], |holder| &holder.grants);
        let (mut spare, mut beside) = (Vec::new(), Vec::new());
        for (other, grant) in own.iter().enumerate().filter(|(other, _)| *other != index) {
            if own[other.min(index)].passing {
                &mut spare
            } else {
                &mut beside
            }
            .push(grant);
        }
        let others = ledger.pods.iter().filter(|(other, _)| *other != uid);
        let rivals: Vec<_> = others
            .map(|(_, holder)| Vec::from_iter(&holder.grants))
            .chain([beside])
            .collect();
        let mut cpus =
            &ledger.pinnable() - &rivals.iter().flatten().map(|grant| &grant.cpus).collect();
        if ledger.policy.whole_cores && rigour == Rigour::Admission {
            cpus = ledger.machine.whole_cores(&cpus);
        }
        let own_cpus = &cpus & &spare.iter().map(|grant| &grant.cpus).collect();
        let places = |grant: &Grant| {
            let device = |(resource, id): (&String, &String)| {
                ledger.devices.get(resource)?.as_ref()?.get(id)
            };
            let ids = grant
                .devices
                .iter()
                .flat_map(|(resource, ids)| ids.iter().map(move |id| (resource, id)));
            let zones = ledger.machine.zones_of(&grant.cpus);
            ids.filter_map(device)
                .map(|device| &device.zones)
                .chain([&zones, &grant.mems])
                .collect::<CpuSet>()
        };
        let kept = own.get(index).map(places).unwrap_or_default();
        let home = if kept.is_empty() {
            Vec::from_iter(spare.iter().copied().map(places))
                .iter()
                .collect()
        } else {
            kept
        };
        let asker = format!(
            "container {}",
            own.get(index).map_or("", |grant| &grant.container)
        );
        Self {
            ledger,
            wanted,
            rigour,
            asker,
            spare,
            rivals,
            cpus,
            own_cpus,
            home,
        }
    }

    /// For a pod that holds nothing yet, as if it were one container.
    pub fn for_pod(ledger: &'a Ledger, uid: &Uid, wanted: Amounts) -> Self {
        Self {
            asker: "the pod".into(),
            ..Self::new(ledger, uid, 0, wanted, Rigour::Admission)
        }
    }

    /// What these NUMA nodes would have with no pod on them.
    pub fn capacity(&self, resource: &str, zones: &CpuSet) -> i64 {
        let Ledger {
            machine, policy, ..
        } = self.ledger;
        match resource {
            "cpu" if policy.whole_cores => machine
                .whole_cores(&self.ledger.pinnable())
                .overlap(&machine.cpus_in(zones)) as i64,
            "cpu" => self.ledger.pinnable().overlap(&machine.cpus_in(zones)) as i64,
            _ if is_memory(resource) => {
                let of = |amounts: Option<&Amounts>| {
                    amounts
                        .and_then(|all| all.get(resource))
                        .copied()
                        .unwrap_or_default()
                };
                let left = |zone| {
                    let all = of(machine.zones.get(&zone).map(|zone| &zone.memory));
                    all.saturating_sub(of(policy.reserved_memory.get(&zone)))
                        .max(0)
                };
                zones.iter().map(left).fold(0, i64::saturating_add)
            }
            _ => self.devices(resource, zones).count() as i64,
        }
    }

    pub fn free(&self, resource: &str, zones: &CpuSet) -> i64 {
        match resource {
            "cpu" => self.cpus.overlap(&self.ledger.machine.cpus_in(zones)) as i64,
            _ if is_memory(resource) => {
                let held = |grant: &&Grant| {
                    let amount = grant
                        .memory
                        .get(resource)
                        .filter(|_| grant.mems.meets(zones));
                    (grant.passing, amount.copied().unwrap_or_default())
                };
                let peaks = self.rivals.iter().map(|pod| peak(pod.iter().map(held)));
                peaks
                    .fold(self.capacity(resource, zones), i64::saturating_sub)
                    .max(0)
            }
            _ => self.free_devices(resource, zones).len() as i64,
        }
    }

    /// The kernel takes a container's memory from any of its NUMA nodes. So an amount can be
    /// promised only while all containers that have one of those nodes have exactly the same ones.
    pub fn keeps_memory_groups(&self, zones: &CpuSet) -> bool {
        !self.wanted.keys().any(|resource| is_memory(resource))
            || self
                .rivals
                .iter()
                .flatten()
                .all(|grant| grant.mems == *zones || !grant.mems.meets(zones))
    }

    pub fn is_taken(&self, resource: &str, id: &str) -> bool {
        self.rivals.iter().flatten().any(|grant| {
            grant
                .devices
                .get(resource)
                .is_some_and(|ids| ids.contains(id))
        })
    }

    /// Whether strict reservation would still leave the other containers a CPU.
    pub fn spares_a_cpu(&self, taken: &CpuSet) -> bool {
        !(self.ledger.policy.strict && self.ledger.free().is_within(taken))
    }

    fn devices(
        &self,
        resource: &str,
        zones: &CpuSet,
    ) -> impl Iterator<Item = (&'a String, &'a Device)> {
        let all = self
            .ledger
            .devices
            .get(resource)
            .into_iter()
            .flatten()
            .flatten();
        let everywhere = *zones == self.ledger.machine.zone_numbers();
        all.filter(move |(_, it)| {
            it.healthy && (everywhere || it.zones.is_empty() || it.zones.meets(zones))
        })
    }

    /// Those that its pod holds already come first.
    fn free_devices(&self, resource: &str, zones: &CpuSet) -> Vec<&'a String> {
        let held = |grants: &[&'a Grant]| -> BTreeSet<&'a String> {
            grants
                .iter()
                .filter_map(|grant| grant.devices.get(resource))
                .flatten()
                .collect()
        };
        let (taken, own) = (held(&self.rivals.concat()), held(&self.spare));
        let mut free: Vec<_> = self
            .devices(resource, zones)
            .filter(|(id, _)| !taken.contains(id))
            .collect();
        free.sort_by_key(|(id, device)| (!own.contains(id), !device.zones.is_within(zones)));
        free.into_iter().map(|(id, _)| id).collect()
    }

    /// `bounds` are its pod's NUMA nodes, in the pod scope. It gets the `liked` CPUs where it can.
    pub fn take(&self, bounds: Option<&CpuSet>, liked: &CpuSet) -> Result<Grant, Refusal> {
        let (zones, mut grant) = (self.zones(bounds)?, Grant::default());
        for (resource, amount) in &self.wanted {
            let count = usize::try_from(*amount).unwrap_or_default();
            if resource == "cpu" {
                grant.cpus = self.take_cpus(&zones, count, liked)?;
            } else if is_memory(resource) {
                grant.memory.insert(resource.clone(), *amount);
                grant.mems = zones.clone();
            } else {
                let ids = self
                    .free_devices(resource, &zones)
                    .into_iter()
                    .take(count)
                    .cloned()
                    .collect();
                grant
                    .devices
                    .extend(BTreeMap::from([(resource.clone(), ids)]));
            }
        }
        Ok(grant)
    }

    fn take_cpus(&self, zones: &CpuSet, count: usize, liked: &CpuSet) -> Result<CpuSet, Refusal> {
        let Ledger {
            machine, policy, ..
        } = self.ledger;
        let all = &self.cpus & &machine.cpus_in(zones);
        let whole = machine.whole_cores(&all);
        // A repair breaks cores only if it must.
        let all = if policy.whole_cores && whole.len() >= count {
            whole
        } else {
            all
        };
        let mut taken = CpuSet::default();
        for from in [&all & &self.own_cpus, &all & liked, all] {
            taken = &taken | &pick(machine, policy, &(&from - &taken), count - taken.len());
        }
        if self.spares_a_cpu(&taken) {
            Ok(taken)
        } else {
            Err(Refusal::LastSharedCpu {
                asker: self.asker.clone(),
            })
        }
    }
}
