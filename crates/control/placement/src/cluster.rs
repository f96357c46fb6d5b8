//! The scheduler's picture of the cluster: what the API has said, and the decisions that it hasn't
//! confirmed yet.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use plimsoll_model::Uid;

use crate::catalog::{Catalog, Object, Table};
use crate::census::{self, Census, Move, Role};
use crate::host::{Host, Slot};
use crate::node::ImageId;
use crate::topology::Topology;
use crate::victims::Exit;
use crate::{Hints, Node, Pod};

const MOST_TOPOLOGIES: usize = 64;

#[derive(Default)]
pub struct Cluster {
    pub(crate) hosts: Vec<Host>,
    slots: HashMap<Rc<str>, Slot>,
    free: Vec<Slot>,
    pub(crate) nodes: usize,
    placed: HashMap<Uid, (Slot, Rc<Pod>)>,
    pub(crate) nominated: HashMap<Uid, (Slot, Rc<Pod>)>,
    pub(crate) exits: HashMap<Uid, Exit>,
    pub(crate) census: Census,
    pub(crate) catalog: Catalog,
    /// How many nodes have each image.
    pub(crate) images: HashMap<ImageId, i64>,
    /// Rises with every change that outdates all rankings. Changes to pods don't: those are in the
    /// journal.
    pub(crate) epoch: u64,
    topologies: RefCell<HashMap<String, Rc<Topology>>>,
    hints: Hints,
}

impl Cluster {
    pub fn put_node(&mut self, node: Node) {
        let slot = self.occupy(&node.name);
        self.set_node(slot, Some(node));
    }

    pub fn remove_node(&mut self, name: &str) {
        if let Some(slot) = self.slot(name) {
            self.set_node(slot, None);
            self.vacate(slot);
        }
    }

    /// Those named in `unreadable` stay as they are.
    pub fn replace_nodes<'a>(
        &mut self,
        nodes: Vec<Node>,
        unreadable: impl IntoIterator<Item = &'a str>,
    ) {
        let mut listed: HashSet<&str> = nodes.iter().map(|node| &*node.name).collect();
        unreadable
            .into_iter()
            .for_each(|name| _ = listed.insert(name));
        let gone: Vec<_> = self
            .slots
            .keys()
            .filter(|name| !listed.contains(name.as_ref()))
            .cloned()
            .collect();
        gone.iter().for_each(|name| self.remove_node(name));
        nodes.into_iter().for_each(|node| self.put_node(node));
    }

    fn set_node(&mut self, slot: Slot, new: Option<Node>) {
        let held = &mut self.hosts[slot].node;
        if *held == new {
            return;
        }
        if !held
            .as_ref()
            .zip(new.as_ref())
            .is_some_and(|(old, new)| old.takes_the_same_pods(new))
        {
            self.hints = self.hints.and(Hints::NODES);
            self.topologies.get_mut().clear();
        }
        for (node, count) in [(&*held, -1), (&new, 1)] {
            let Some(node) = node else { continue };
            self.nodes = self.nodes.saturating_add_signed(count as isize);
            node.images
                .iter()
                .for_each(|(image, _)| census::add(&mut self.images, *image, count));
        }
        *held = new;
        self.epoch += 1;
    }

    /// Counts the pod on this node, in place of its earlier version or its nomination.
    pub fn put_pod(&mut self, pod: Rc<Pod>, node: &str) {
        let here = self.slot(node);
        if let Some((slot, old)) = self.placed.get_mut(&pod.uid)
            && here == Some(*slot)
            && old.is_like(&pod)
        {
            if **old != *pod {
                let pod = Rc::new(Pod {
                    started: pod.started,
                    ..(**old).clone()
                });
                let residents = self.hosts[*slot].residents.iter_mut();
                residents
                    .filter(|resident| Rc::ptr_eq(resident, old))
                    .for_each(|resident| *resident = pod.clone());
                *old = pod;
            }
            return;
        }
        let exit = self.exits.get(&pod.uid).copied();
        self.remove_pod(&pod.uid);
        self.exits.extend(exit.map(|exit| (pod.uid.clone(), exit)));
        let slot = self.occupy(node);
        self.census.record(Move::of_resident(&pod, slot, 1));
        let host = &mut self.hosts[slot];
        host.load.add(&pod);
        host.residents.push(pod.clone());
        host.last_arrival = self.census.moves;
        self.placed.insert(pod.uid.clone(), (slot, pod));
        self.hints = self.hints.and(Hints::NEIGHBOURS);
    }

    /// Frees the room that the pod had, or that was held for it.
    pub fn remove_pod(&mut self, uid: &Uid) {
        self.withdraw(uid);
        let Some((slot, pod)) = self.placed.remove(uid) else {
            return;
        };
        self.exits.remove(uid);
        let host = &mut self.hosts[slot];
        host.residents
            .retain(|resident| !Rc::ptr_eq(resident, &pod));
        // Sums saturate, so subtracting could go wrong.
        host.load = host.residents.iter().collect();
        self.departed(Move::of_resident(&pod, slot, -1));
    }

    pub fn retain_pods(&mut self, keep: impl Fn(&Uid) -> bool) {
        let gone: Vec<_> = self
            .placed
            .keys()
            .chain(self.nominated.keys())
            .filter(|uid| !keep(uid))
            .cloned()
            .collect();
        gone.iter().for_each(|uid| self.remove_pod(uid));
    }

    /// Holds room for the pod against those of the same or a lower priority.
    pub fn nominate(&mut self, pod: &Rc<Pod>, node: &str) {
        if self
            .nominated
            .get(&pod.uid)
            .is_some_and(|(slot, old)| self.slot(node) == Some(*slot) && old.is_like(pod))
        {
            return;
        }
        self.withdraw(&pod.uid);
        let slot = self.occupy(node);
        self.hosts[slot].nominees.push(pod.clone());
        self.nominated.insert(pod.uid.clone(), (slot, pod.clone()));
        self.census.record(Move {
            pod: pod.clone(),
            slot,
            role: Role::Nominee,
            count: 1,
        });
    }

    /// Ends the pod's nomination.
    pub fn withdraw(&mut self, uid: &Uid) {
        let Some((slot, pod)) = self.nominated.remove(uid) else {
            return;
        };
        self.hosts[slot]
            .nominees
            .retain(|nominee| nominee.uid != *uid);
        self.departed(Move {
            pod,
            slot,
            role: Role::Nominee,
            count: -1,
        });
    }

    pub fn nomination(&self, uid: &Uid) -> Option<&Rc<str>> {
        self.nominated
            .get(uid)
            .map(|(slot, _)| &self.hosts[*slot].name)
    }

    fn departed(&mut self, step: Move) {
        self.vacate(step.slot);
        self.census.record(step);
        self.hints = self.hints.and(Hints::ROOM);
    }

    /// Changes the objects of one kind. `change` says whether it made a difference.
    pub fn edit<T: Object>(&mut self, change: impl FnOnce(&mut Table<T>) -> bool) {
        if change(T::table(&mut self.catalog)) {
            self.hints = self.hints.and(T::HINTS);
            self.epoch += u64::from(T::IN_RANKINGS);
        }
    }

    /// The kinds of change since the last call.
    pub fn take_hints(&mut self) -> Hints {
        std::mem::take(&mut self.hints)
    }

    pub(crate) fn slot(&self, name: &str) -> Option<Slot> {
        self.slots.get(name).copied()
    }

    pub(crate) fn node(&self, name: &str) -> Option<&Node> {
        self.hosts[self.slot(name)?].node.as_ref()
    }

    pub(crate) fn all_nodes(&self) -> impl Iterator<Item = (Slot, &Node)> {
        self.hosts
            .iter()
            .enumerate()
            .filter_map(|(slot, host)| Some((slot, host.node.as_ref()?)))
    }

    pub(crate) fn topology(&self, key: &str) -> Rc<Topology> {
        if key.is_empty() {
            // It covers hosts without a node too, which come and go within an epoch.
            return Rc::new(Topology::new(&self.hosts, key));
        }
        let mut known = self.topologies.borrow_mut();
        if known.len() >= MOST_TOPOLOGIES {
            known.clear();
        }
        known
            .entry(key.into())
            .or_insert_with(|| Rc::new(Topology::new(&self.hosts, key)))
            .clone()
    }

    fn occupy(&mut self, name: &str) -> Slot {
        self.slot(name).unwrap_or_else(|| {
            let slot = self.free.pop().unwrap_or_else(|| {
                self.hosts.push(Host::default());
                self.hosts.len() - 1
            });
            self.hosts[slot].name = name.into();
            self.slots.insert(self.hosts[slot].name.clone(), slot);
            slot
        })
    }

    fn vacate(&mut self, slot: Slot) {
        let host = &mut self.hosts[slot];
        if host.node.is_none() && host.residents.is_empty() && host.nominees.is_empty() {
            self.slots.remove(&std::mem::take(host).name);
            self.free.push(slot);
        }
    }
}
