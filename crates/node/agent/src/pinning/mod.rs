//! Exclusive CPUs, NUMA memory and devices. No file records who has what: the containers themselves
//! tell.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

mod book;
mod devices;
mod mover;
mod recover;
mod seating;
mod sockets;

use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_base::task::publish;
use plimsoll_model::{Quantity, Uid};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::affinity;
use plimsoll_node_plugins::DeviceManager;
use plimsoll_node_pod::PodExt;
use plimsoll_topology::{AllocationError, AllocationPolicy, ExclusiveRequest, NodeAllocations};
use tokio::sync::watch;

use self::book::{Book, Place, Seat};
pub use self::{
    devices::{Fittings, attach},
    mover::keep,
    recover::recover,
    seating::Ticket,
    sockets::open,
};
use crate::{runtime::exits, spec::resources};

/// The reason that a container shows while it waits for CPUs, memory or devices.
pub const WAITING: &str = "WaitingForResources";

pub struct Pins {
    book: watch::Sender<Book>,
    /// The book's, for those who needn't wake for each container.
    ledger: watch::Sender<NodeAllocations>,
    plugins: DeviceManager,
    /// How the configured policy had to give way to the machine.
    pub misfits: Vec<String>,
}

/// A run of a container, as its worker sees it.
pub struct Sighting<'a> {
    pub id: &'a str,
    pub container: &'a str,
    pub runs: bool,
}

impl Pins {
    /// Named reserved CPUs take the place of the CPU in the other reservations, as in kubelet.
    pub fn new(settings: &mut NodeSettings) -> Self {
        let machine = plimsoll_node_tuning::host::read_topology(Path::new("/"));
        let unknown = machine.as_ref().err().map(|error| {
            format!("nothing is pinned, since the machine's layout is unknown: {error}")
        });
        if unknown.is_some() {
            settings.pinning = AllocationPolicy::default();
        }
        let machine = machine.unwrap_or_default();
        let [kube, system] = [&settings.kube_reserved, &settings.system_reserved]
            .map(|all| all.get("cpu").map_or(0, |cpu| cpu.milli()));
        let count = (kube.saturating_add(system) as usize).div_ceil(1000);
        let (policy, mut misfits) = settings.pinning.fit_to_machine(&machine, count);
        misfits.extend(unknown);
        if !settings.pinning.reserved_cpus.is_empty() {
            settings.kube_reserved.remove("cpu");
            settings.system_reserved.insert(
                "cpu".into(),
                Quantity::from_value(policy.reserved_cpus.len() as i64),
            );
        }
        let ledger = NodeAllocations {
            policy,
            machine,
            ..NodeAllocations::default()
        };
        let book = watch::Sender::new(Book::new(ledger.clone()));
        Self {
            book,
            ledger: watch::Sender::new(ledger),
            plugins: DeviceManager::default(),
            misfits,
        }
    }

    pub fn ledger(&self) -> watch::Receiver<NodeAllocations> {
        self.ledger.subscribe()
    }

    /// Changes the book, settles it, and wakes the mover.
    fn edit<T: Default>(&self, change: impl FnOnce(&mut Book) -> T) -> T {
        let mut result = T::default();
        self.book.send_modify(|book| {
            result = change(book);
            book.settle();
            if *self.ledger.borrow() != book.ledger {
                publish(&self.ledger, book.ledger.clone());
            }
        });
        result
    }

    /// For a pod that an earlier agent admitted. It counts from the next [`Self::settle`], so that
    /// of a batch of such pods none takes what another has.
    pub fn adopt(&self, pod: &Pod) {
        self.book.send_if_modified(|book| {
            book.adopt(
                &pod.uid(),
                pod.full_name(),
                ExclusiveRequest::for_pod(pod.spec()),
            );
            false
        });
    }

    pub fn settle(&self) {
        self.edit(|_| ());
    }

    /// Why the pod must wait, unless it now has all that it needs.
    pub fn admit(&self, pod: &Pod) -> Option<AllocationError> {
        self.edit(|book| {
            book.admit(
                &pod.uid(),
                pod.full_name(),
                ExclusiveRequest::for_pod(pod.spec()),
            )
            .err()
        })
    }

    /// What [`Self::admit`] would say. It changes nothing.
    pub fn would_refuse(&self, pod: &Pod) -> Option<AllocationError> {
        self.ledger
            .borrow()
            .clone()
            .admit(
                &pod.uid(),
                &pod.full_name(),
                &ExclusiveRequest::for_pod(pod.spec()),
            )
            .err()
    }

    pub fn release(&self, uid: &Uid) {
        self.edit(|book| book.release(uid));
    }

    /// Whether the new size would change what the pod has for itself, which can't be done in place.
    pub fn is_resized(&self, old: &Pod, new: &Pod) -> bool {
        let ledger = self.ledger.borrow();
        let counted = |pod: &Pod| {
            let needs = ExclusiveRequest::for_pod(pod.spec())
                .into_iter()
                .map(|need| (ledger.managed_amounts(&need), need.container));
            Vec::from_iter(needs.filter(|(amounts, _)| !amounts.is_empty()))
        };
        counted(old) != counted(new)
    }

    pub fn pins_cpus(&self, uid: &Uid) -> bool {
        self.book.borrow().pins_cpus(uid)
    }

    pub fn is_pinned(&self, uid: &Uid, container: &str) -> bool {
        self.ledger
            .borrow()
            .container(uid, container)
            .is_some_and(|grant| grant.has("cpu"))
    }

    /// Keeps a sandbox's pause process on the reserved CPUs. CRI has no call for that.
    pub fn park(&self, sandbox: &str, pid: i32) {
        let policy = &self.ledger.borrow().policy;
        if policy.static_cpus
            && exits::is_pause(sandbox, pid)
            && let Err(error) = affinity::set(pid, &policy.reserved_cpus)
        {
            tracing::warn!("a pause process stays free to run on pinned CPUs: {error}");
        }
    }

    /// Takes in what a pod's worker has observed.
    pub fn see<'a>(
        &self,
        pod: &Pod,
        settings: &NodeSettings,
        sightings: impl Iterator<Item = Sighting<'a>>,
    ) {
        let uid = pod.uid();
        if !self.book.borrow().tracks(&uid) && self.book.borrow().seats.is_empty() {
            return;
        }
        self.edit(|book| {
            for Sighting {
                id,
                container,
                runs,
            } in sightings
            {
                let quota = pod.container(container).map_or(0, |member| {
                    resources::quota_of(pod, &member.container, settings)
                });
                let is_starting = |seat: &Seat| {
                    seat.id.is_none() && seat.uid == uid && seat.container == container
                };
                let is_new = runs && book.tracks(&uid) && !book.seats.iter().any(is_starting);
                match book
                    .seats
                    .iter_mut()
                    .find(|seat| seat.id.as_deref() == Some(id))
                {
                    Some(seat) if runs => seat.quota = quota,
                    Some(_) => book.vacate(|seat| seat.id.as_deref() == Some(id)),
                    None if is_new => {
                        let (uid, container, id) = (uid.clone(), container.into(), Some(id.into()));
                        book.find(Seat {
                            uid,
                            container,
                            id,
                            place: Place {
                                unlimited: true,
                                ..Place::default()
                            },
                            sure: false,
                            quota,
                        });
                    }
                    None => {}
                }
            }
        });
    }
}
