//! The nodes in order of merit for one question, kept current by looking again only at those where
//! a pod came or went.
//!
//! Part of a node's score is its own. The rest is relative to the other nodes, and so can change
//! everywhere with one pod, but it is the same for all nodes in one situation. So each situation
//! keeps its nodes sorted by their own scores, and a decision compares only the best of each.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use crate::Node;
use crate::filter::Inquiry;
use crate::host::Slot;
use crate::score::{self, Appeal, Situation};
use crate::tally::Tallies;

/// The best comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// The bits of a number that isn't negative, which sort as it does.
    score: Reverse<u64>,
    last_arrival: u64,
    slot: Slot,
}

/// A node that doesn't bar the pod.
struct Entry {
    appeal: Appeal,
    images: f64,
    /// `None` while it has no room.
    filed: Option<(Rc<Situation>, Rank)>,
}

pub(crate) struct Ranking {
    pub epoch: u64,
    /// How far it has read the journal.
    pub moves: u64,
    tallies: Tallies,
    entries: Vec<Option<Entry>>,
    situations: HashMap<Rc<Situation>, BTreeSet<Rank>>,
}

impl Ranking {
    /// Ranks these nodes and no others.
    pub fn new<'a>(inquiry: &Inquiry, nodes: impl Iterator<Item = (Slot, &'a Node)>) -> Self {
        let cluster = inquiry.cluster;
        let mut this = Self {
            epoch: cluster.epoch,
            moves: cluster.census.moves,
            tallies: Tallies::new(inquiry),
            entries: Vec::new(),
            situations: HashMap::new(),
        };
        this.entries.resize_with(cluster.hosts.len(), || None);
        for (slot, node) in nodes.filter(|(_, node)| inquiry.barred(node).is_none()) {
            let (appeal, images) = (
                Appeal::of(inquiry.question, node),
                score::images(inquiry, node),
            );
            this.entries[slot] = Some(Entry {
                appeal,
                images,
                filed: None,
            });
            this.file(inquiry, slot);
        }
        this
    }

    /// Takes in what has happened since. `None` if it has to be built again instead.
    pub fn catch_up(mut self, inquiry: &Inquiry) -> Option<Self> {
        let (census, columns) = (&inquiry.cluster.census, self.tallies.all.len());
        let mut touched = Vec::new();
        for step in census
            .since(self.moves)
            .filter(|_| self.epoch == inquiry.cluster.epoch)?
        {
            self.tallies.count(inquiry, step);
            touched.push(step.slot);
        }
        if self.tallies.all.len() != columns {
            return None;
        }
        touched.sort_unstable();
        touched.dedup();
        touched
            .into_iter()
            .for_each(|slot| self.file(inquiry, slot));
        self.moves = census.moves;
        Some(self)
    }

    fn file(&mut self, inquiry: &Inquiry, slot: Slot) {
        let host = &inquiry.cluster.hosts[slot];
        let (Some(Some(entry)), Some(node)) = (self.entries.get_mut(slot), &host.node) else {
            return;
        };
        if let Some((situation, rank)) = entry.filed.take()
            && let Some(peers) = self.situations.get_mut(&situation)
            && peers.remove(&rank)
            && peers.is_empty()
        {
            self.situations.remove(&situation);
        }
        if !inquiry.crowded(node, &inquiry.load(host)).is_empty() {
            return;
        }
        let score = entry.images + score::resources(inquiry.question, node, &host.load);
        let rank = Rank {
            score: Reverse(score.abs().to_bits()),
            last_arrival: host.last_arrival,
            slot,
        };
        let situation = Situation {
            appeal: entry.appeal,
            spots: self.tallies.spots(slot).collect(),
        };
        let peers = self.situations.entry(Rc::new(situation));
        entry.filed = Some((peers.key().clone(), rank));
        peers.or_default().insert(rank);
    }

    pub fn best(&self, inquiry: &Inquiry) -> Option<Slot> {
        let open = |situation: &Situation| {
            self.tallies
                .objection(inquiry.question, situation.spots.iter().copied())
                .is_none()
        };
        let (situations, leaders): (Vec<_>, Vec<&Rank>) = (self.situations.iter())
            .filter(|(situation, _)| open(situation))
            .filter_map(|(situation, peers)| Some(((&**situation, peers.len()), peers.first()?)))
            .unzip();
        if let [only] = leaders[..] {
            return Some(only.slot);
        }
        let scores = score::situations(inquiry.question, &self.tallies, &situations);
        let overall = |(rank, more): (&Rank, f64)| Rank {
            score: Reverse((f64::from_bits(rank.score.0) + more).abs().to_bits()),
            ..*rank
        };
        Some(leaders.into_iter().zip(scores).map(overall).min()?.slot)
    }
}
