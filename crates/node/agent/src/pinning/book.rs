//! Where every container is, beside the ledger that says where it should be. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{CpuSet, Uid};
use plimsoll_topology::{
    AdmittedPod, AllocationError, DevicesByResource, ExclusiveRequest, NodeAllocations,
    ObservedAllocation, RunState, is_memory,
};

#[derive(Default)]
pub struct Book {
    pub ledger: NodeAllocations,
    /// The admitted pods that could need something, under any policy.
    tenants: BTreeMap<Uid, AdmittedPod>,
    /// Those whose spec hasn't been seen yet. Their needs are guessed from their containers.
    guessed: BTreeSet<Uid>,
    /// Those whose devices are theirs for good.
    pub attached: BTreeSet<Uid>,
    pub seats: Vec<Seat>,
    unsettled: bool,
}

/// A container that runs, or is about to.
#[derive(Clone, Debug, PartialEq)]
pub struct Seat {
    pub uid: Uid,
    pub container: String,
    /// `None` until it has started.
    pub id: Option<String>,
    pub place: Place,
    /// Whether it is known to be in its place. If not, it may be anywhere among those CPUs.
    pub sure: bool,
    /// The CFS quota that it has while it shares CPUs. Zero if there is none, or it isn't known.
    pub quota: i64,
}

/// An empty set is one that was never narrowed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub cpus: CpuSet,
    pub mems: CpuSet,
    /// Whether it runs without a CFS quota.
    pub unlimited: bool,
}

impl Book {
    pub fn new(ledger: NodeAllocations) -> Self {
        Self {
            ledger,
            ..Self::default()
        }
    }

    /// Takes in a pod that was found in the runtime.
    pub fn recover(&mut self, tenant: AdmittedPod) {
        for resource in tenant
            .observed
            .values()
            .flat_map(|claim| claim.devices.keys())
        {
            self.ledger.devices.entry(resource.clone()).or_default();
        }
        self.guessed.insert(tenant.uid.clone());
        self.tenants.insert(tenant.uid.clone(), tenant);
        self.unsettled = true;
    }

    /// Takes in a pod that an earlier agent admitted.
    pub fn adopt(&mut self, uid: &Uid, name: String, requests: Vec<ExclusiveRequest>) {
        let observed = self
            .tenants
            .remove(uid)
            .map(|found| found.observed)
            .unwrap_or_default();
        self.unsettled |= self.guessed.remove(uid) || !requests.is_empty();
        if !requests.is_empty() {
            self.tenants.insert(
                uid.clone(),
                AdmittedPod {
                    uid: uid.clone(),
                    name,
                    requests,
                    observed,
                },
            );
        }
    }

    pub fn admit(
        &mut self,
        uid: &Uid,
        name: String,
        requests: Vec<ExclusiveRequest>,
    ) -> Result<(), AllocationError> {
        self.settle();
        self.ledger.admit(uid, &name, &requests)?;
        if !requests.is_empty() {
            self.tenants.insert(
                uid.clone(),
                AdmittedPod {
                    uid: uid.clone(),
                    name,
                    requests,
                    observed: BTreeMap::new(),
                },
            );
        }
        Ok(())
    }

    pub fn release(&mut self, uid: &Uid) {
        self.seats.retain(|seat| seat.uid != *uid);
        self.guessed.remove(uid);
        self.attached.remove(uid);
        self.unsettled |= self.tenants.remove(uid).is_some();
    }

    /// A container that no longer runs can be given what it went without.
    pub fn vacate(&mut self, has_ended: impl Fn(&Seat) -> bool) {
        self.unsettled |= self
            .seats
            .iter()
            .any(|seat| has_ended(seat) && self.tenants.contains_key(&seat.uid));
        self.seats.retain(|seat| !has_ended(seat));
    }

    pub fn offer(&mut self, devices: DevicesByResource) {
        self.ledger.devices.extend(devices);
        self.unsettled = true;
    }

    /// Draws up the ledger anew if it may be out of date. Whatever still fits stays where it is.
    pub fn settle(&mut self) {
        if !std::mem::take(&mut self.unsettled) {
            return;
        }
        for tenant in self.tenants.values_mut() {
            // What a guess was given is no claim: it may be what another pod turns out to have had.
            let grants = self
                .ledger
                .pods
                .get(&tenant.uid)
                .into_iter()
                .flat_map(|holder| &holder.containers);
            for grant in grants.filter(|_| !self.guessed.contains(&tenant.uid)) {
                let claim = tenant.observed.entry(grant.container.clone()).or_default();
                for (claimed, granted) in [
                    (&mut claim.cpus, &grant.cpus),
                    (&mut claim.mems, &grant.mems),
                ] {
                    if !granted.is_empty() {
                        claimed.clone_from(granted);
                    }
                }
                claim.devices.extend(grant.devices.clone());
            }
            for seat in self.seats.iter().filter(|seat| seat.uid == tenant.uid) {
                tenant.observed.entry(seat.container.clone()).or_default();
            }
            for (
                container,
                ObservedAllocation {
                    run_state,
                    attached,
                    ..
                },
            ) in &mut tenant.observed
            {
                *attached = self.attached.contains(&tenant.uid);
                let runs = self
                    .seats
                    .iter()
                    .any(|seat| seat.uid == tenant.uid && seat.container == *container);
                *run_state = if runs {
                    RunState::Running
                } else {
                    RunState::Stopped
                };
            }
        }
        self.ledger
            .reconcile(&Vec::from_iter(self.tenants.values().cloned()));
    }

    /// Whether a pod's containers are to have CPUs of their own.
    pub fn pins_cpus(&self, uid: &Uid) -> bool {
        let requests = self
            .tenants
            .get(uid)
            .into_iter()
            .flat_map(|tenant| &tenant.requests);
        self.ledger.policy.static_cpus && requests.into_iter().any(|need| need.amount("cpu") > 0)
    }

    /// Whether the node must know when a container runs.
    pub fn tracks(&self, uid: &Uid) -> bool {
        self.ledger.policy.static_cpus
            || self
                .tenants
                .get(uid)
                .is_some_and(|tenant| self.ledger.manages_any(&tenant.requests))
    }

    /// Why a container can't start yet.
    pub fn lack(&self, uid: &Uid, container: &str) -> Option<String> {
        let need = self
            .tenants
            .get(uid)?
            .requests
            .iter()
            .find(|need| need.container == container)?;
        let grant = self.ledger.container(uid, container);
        self.ledger.managed_amounts(need).into_iter().find_map(
            |(resource, amount)| match &*resource {
                _ if self
                    .ledger
                    .devices
                    .get(&resource)
                    .is_some_and(Option::is_none) =>
                {
                    Some(AllocationError::PluginNotRegistered(resource).to_string())
                }
                _ if grant.is_some_and(|grant| grant.has(&resource)) => None,
                "cpu" => Some(format!("waiting for {amount} exclusive CPUs to come free")),
                _ if is_memory(&resource) => Some(format!(
                    "waiting for {amount} bytes of {resource} to come free"
                )),
                _ => Some(format!(
                    "waiting for {amount} healthy devices of {resource}"
                )),
            },
        )
    }

    /// Where a container should be.
    pub fn place(&self, seat: &Seat) -> Place {
        let (ledger, now) = (&self.ledger, &seat.place);
        let grant = ledger
            .container(&seat.uid, &seat.container)
            .cloned()
            .unwrap_or_default();
        let pinned = !grant.cpus.is_empty();
        let shared = if ledger.policy.static_cpus || !now.cpus.is_empty() {
            ledger.shared_cpus()
        } else {
            CpuSet::default()
        };
        let stays = now.mems.is_empty() || self.guessed.contains(&seat.uid);
        let anywhere = if stays {
            now.mems.clone()
        } else {
            ledger.machine.numa_ids()
        };
        Place {
            cpus: if pinned { grant.cpus } else { shared },
            mems: if grant.mems.is_empty() {
                anywhere
            } else {
                grant.mems
            },
            unlimited: pinned || (now.unlimited && seat.quota == 0),
        }
    }

    /// The containers that aren't where they should be. Until they are, they count as in both
    /// places.
    pub fn begin_moves(&mut self) -> Vec<(Seat, Place)> {
        let (mut moves, places) = (
            Vec::new(),
            Vec::from_iter(self.seats.iter().map(|seat| self.place(seat))),
        );
        for (seat, to) in self.seats.iter_mut().zip(places) {
            if seat.id.is_some() && (!seat.sure || seat.place != to) {
                (seat.place.cpus, seat.sure) = (&seat.place.cpus | &to.cpus, false);
                moves.push((seat.clone(), to));
            }
        }
        moves
    }

    /// The first other container that may still run on this one's own CPUs.
    pub fn intruder(&self, uid: &Uid, container: &str) -> Option<&Seat> {
        let own = &self.ledger.container(uid, container)?.cpus;
        self.seats.iter().find(|seat| {
            seat.place.cpus.intersects(own) && (&seat.uid, &*seat.container) != (uid, container)
        })
    }

    /// Takes in a container that started without our knowing where.
    pub fn find(&mut self, mut seat: Seat) {
        if self.ledger.policy.static_cpus {
            (seat.place.cpus, seat.sure) = (self.ledger.machine.cpus(), false);
        }
        self.seats.push(seat);
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_topology::{AllocationPolicy, MachineTopology, NumaNode};

    use super::*;

    fn set(list: &str) -> CpuSet {
        list.parse().unwrap()
    }

    fn book(static_cpus: bool) -> Book {
        let cores = ["0", "1", "2", "3"].map(set).into();
        let machine = MachineTopology {
            numa_nodes: [(
                0,
                NumaNode {
                    cpus: set("0-3"),
                    ..NumaNode::default()
                },
            )]
            .into(),
            cores,
            ..MachineTopology::default()
        };
        Book::new(NodeAllocations {
            policy: AllocationPolicy {
                static_cpus,
                reserved_cpus: set("0"),
                ..AllocationPolicy::default()
            },
            machine,
            ..NodeAllocations::default()
        })
    }

    fn seat(name: &str, cpus: &str, unlimited: bool) -> Seat {
        let place = Place {
            cpus: set(cpus),
            unlimited,
            ..Place::default()
        };
        Seat {
            uid: Uid::new(name),
            container: "main".into(),
            id: Some(name.into()),
            place,
            sure: true,
            quota: 100_000,
        }
    }

    fn one_cpu() -> Vec<ExclusiveRequest> {
        vec![ExclusiveRequest {
            container: "main".into(),
            is_init: false,
            amounts: [("cpu".into(), 1)].into(),
        }]
    }

    #[test]
    fn a_container_on_its_way_to_more_cpus_is_in_the_way_of_a_pinned_one() {
        let (mut book, uid) = (book(true), Uid::new("pinned"));
        book.seats.push(seat("shared", "0", false));
        assert_eq!(book.begin_moves()[0].1.cpus, set("0-3"));
        book.admit(&uid, "pinned".into(), one_cpu()).unwrap();
        assert_eq!(book.intruder(&uid, "main").unwrap().uid.as_str(), "shared");
    }

    #[test]
    fn a_pod_keeps_its_cpu_before_and_after_its_spec_is_seen() {
        let (mut book, uid) = (book(true), Uid::new("old"));
        let observed = [(
            "main".into(),
            ObservedAllocation {
                cpus: set("3"),
                ..ObservedAllocation::default()
            },
        )]
        .into();
        book.recover(AdmittedPod {
            uid: uid.clone(),
            name: "old".into(),
            requests: one_cpu(),
            observed,
        });
        book.find(seat("old", "3", true));
        ["a", "b"].iter().for_each(|name| {
            book.admit(&Uid::new(*name), (*name).into(), one_cpu())
                .unwrap()
        });
        assert!(book.admit(&Uid::new("c"), "c".into(), one_cpu()).is_err());
        book.adopt(&uid, "old".into(), one_cpu());
        book.settle();
        assert_eq!(book.begin_moves()[0].1, seat("old", "3", true).place);
    }

    #[test]
    fn without_the_policy_a_container_gets_all_cpus_and_its_quota_back() {
        let mut book = book(false);
        book.seats
            .extend([seat("pinned", "3", true), seat("plain", "", false)]);
        let moves = Vec::from_iter(book.begin_moves().into_iter().map(|(_, to)| to));
        assert_eq!(moves, [seat("pinned", "0-3", false).place]);
    }
}
