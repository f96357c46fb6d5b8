//! Taking in what the API says.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::rc::Rc;

use plimsoll_api::WatchEvent;
use plimsoll_model::Uid;
use plimsoll_placement::{Pod, Sighting, Standing, Unbound};
use tokio::time::Instant;

use super::{Pending, Stage, Term};
use crate::feeds::Update;
use crate::queue::Ticket;

impl Term<'_> {
    pub(super) fn observe(&mut self, update: Update) {
        match update {
            Update::Other(change) => change(&mut self.cluster),
            Update::Pods(WatchEvent::Changed(sighting), _) => self.see(sighting),
            Update::Pods(WatchEvent::Deleted(sighting), _) => self.forget(&sighting.pod.uid),
            Update::Pods(WatchEvent::Listed(mut all), unreadable) => {
                // Deletions that the watch missed show only as gaps in the list.
                let unreadable: Vec<_> = unreadable.iter().map(|pod| Uid::new(&pod.uid)).collect();
                let listed: HashSet<_> = all
                    .iter()
                    .map(|sighting| &sighting.pod.uid)
                    .chain(&unreadable)
                    .collect();
                let gone: Vec<_> = self
                    .tickets
                    .keys()
                    .filter(|uid| !listed.contains(uid))
                    .cloned()
                    .collect();
                gone.iter().for_each(|uid| self.forget(uid));
                self.cluster.retain_pods(|uid| listed.contains(uid));
                drop(listed);
                all.sort_by_cached_key(|sighting| match &sighting.standing {
                    Standing::Bound(_) => None,
                    Standing::Unbound(unbound) => Some(unbound.created),
                });
                all.into_iter().for_each(|sighting| self.see(sighting));
            }
        }
    }

    fn see(&mut self, Sighting { pod, standing }: Sighting) {
        match standing {
            Standing::Bound(node) => {
                if let Some(pending) = self.take(&pod.uid) {
                    self.confirmed(*pending, &node);
                }
                self.cluster.put_pod(pod.clone(), &node);
                if pod.grace.is_some() {
                    self.cluster
                        .exit_begun(&pod.uid, jiff::Timestamp::now().as_second());
                }
            }
            Standing::Unbound(_) if pod.grace.is_some() => self.forget(&pod.uid),
            Standing::Unbound(unbound) => match self.tickets.get(&pod.uid) {
                Some(ticket) => self.update(*ticket, pod, unbound),
                None => self.admit(pod, unbound),
            },
        }
    }

    fn admit(&mut self, pod: Rc<Pod>, unbound: Unbound) {
        let Some(served) = self
            .settings
            .profiles
            .iter()
            .find(|it| it.profile.name == unbound.wishes.scheduler())
        else {
            return;
        };
        // It can have been counted on a node only before a restore from a snapshot.
        self.cluster.remove_pod(&pod.uid);
        if let Some(node) = &unbound.nominated {
            self.cluster.nominate(&pod, node);
        }
        self.arrivals += 1;
        let (ticket, is_gated) = (
            Ticket(Reverse(pod.priority()), self.arrivals),
            unbound.wishes.gates().next().is_some(),
        );
        self.tickets.insert(pod.uid.clone(), ticket);
        let (queued, stage, reporting) = (Instant::now(), Stage::Gated, Default::default());
        self.pending.insert(
            ticket,
            Box::new(Pending {
                pod,
                unbound,
                served,
                queued,
                stage,
                failures: 0,
                reporting,
            }),
        );
        if is_gated {
            self.gated.insert(ticket);
        } else {
            self.enqueue(ticket);
        }
    }

    fn update(&mut self, ticket: Ticket, pod: Rc<Pod>, unbound: Unbound) {
        let Some(pending) = self.pending.get_mut(&ticket) else {
            return;
        };
        let differs = !pending.pod.is_like(&pod) || pending.unbound.wishes != unbound.wishes;
        let is_gated = unbound.wishes.gates().next().is_some();
        pending.unbound = unbound;
        if differs {
            pending.pod = pod;
        }
        match pending.stage {
            Stage::Gated if !is_gated => {
                pending.queued = Instant::now();
                self.enqueue(ticket);
            }
            Stage::Queued if differs => self.enqueue(ticket),
            _ => {}
        }
    }

    fn forget(&mut self, uid: &Uid) {
        if let Some(Stage::Placed(attempt)) = self.take(uid).map(|pending| pending.stage) {
            self.release_volumes(&attempt);
        }
        self.cluster.remove_pod(uid);
    }
}

impl<'a> Term<'a> {
    fn take(&mut self, uid: &Uid) -> Option<Box<Pending<'a>>> {
        let ticket = self.tickets.remove(uid)?;
        self.queue.remove(ticket);
        for set in [
            &mut self.gated,
            &mut self.resting,
            &mut self.awaiting_volumes,
        ] {
            set.remove(&ticket);
        }
        if self.tickets.capacity() > 1024 + 8 * self.tickets.len() {
            self.tickets.shrink_to_fit();
            self.pending.shrink_to_fit();
        }
        self.pending.remove(&ticket)
    }
}
