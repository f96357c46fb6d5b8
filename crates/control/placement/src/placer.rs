//! Chooses nodes, keeping the rankings of the questions that were asked last.

use std::collections::HashMap;
use std::rc::Rc;

use crate::filter::Inquiry;
use crate::host::Slot;
use crate::ranking::Ranking;
use crate::storage::Reservation;
use crate::{Cluster, Question};

/// The rankings that are kept cover about this many nodes together, at some 100 bytes each.
const BUDGET: usize = 50_000;
const FEWEST: usize = 8;
const MOST: usize = 256;

#[derive(Debug, PartialEq)]
pub struct Choice {
    pub node: Rc<str>,
    /// What must be settled about the pod's claims before it is bound.
    pub reservations: Vec<Reservation>,
}

/// It serves one [`Cluster`].
#[derive(Default)]
pub struct Placer {
    rankings: HashMap<Rc<Question>, Ranking>,
}

impl Placer {
    /// The best node that fits, out of all. A nominated pod gets its node as soon as that fits.
    pub fn choose(&mut self, cluster: &Cluster, question: &Rc<Question>) -> Option<Choice> {
        let inquiry = Inquiry::new(cluster, question).ok()?;
        let nominated = question
            .asker
            .as_ref()
            .and_then(|(uid, _)| cluster.nomination(uid));
        let slot = nominated
            .and_then(|name| best_of(&inquiry, [&**name]))
            .or_else(|| match &question.wishes.named {
                Some(names) => best_of(&inquiry, names.iter().map(String::as_str)),
                None => self.best(&inquiry, question),
            })?;
        let host = &cluster.hosts[slot];
        Some(Choice {
            node: host.name.clone(),
            reservations: inquiry.needs.reservations(host.node.as_ref()?).ok()?,
        })
    }

    fn best(&mut self, inquiry: &Inquiry, question: &Rc<Question>) -> Option<Slot> {
        let cluster = inquiry.cluster;
        let kept = self
            .rankings
            .remove(question)
            .and_then(|ranking| ranking.catch_up(inquiry));
        if kept.is_none() {
            self.make_room(cluster);
        }
        let ranking = kept.unwrap_or_else(|| Ranking::new(inquiry, cluster.all_nodes()));
        let best = ranking.best(inquiry);
        // Storage has no journal, and a pod with claims seldom has a twin.
        if question.asker.is_none() && question.footprint.claims.is_empty() {
            self.rankings.insert(question.clone(), ranking);
        }
        best
    }

    fn make_room(&mut self, cluster: &Cluster) {
        self.rankings
            .retain(|_, ranking| ranking.epoch == cluster.epoch);
        if self.rankings.len() >= (BUDGET / cluster.hosts.len().max(1)).clamp(FEWEST, MOST) {
            let oldest = self.rankings.values().map(|ranking| ranking.moves).min();
            self.rankings
                .extract_if(|_, ranking| Some(ranking.moves) == oldest)
                .next();
        }
    }
}

fn best_of<'a>(inquiry: &Inquiry, names: impl IntoIterator<Item = &'a str>) -> Option<Slot> {
    let cluster = inquiry.cluster;
    let nodes = names
        .into_iter()
        .filter_map(|name| cluster.slot(name).zip(cluster.node(name)));
    Ranking::new(inquiry, nodes).best(inquiry)
}

impl Cluster {
    /// Whether the node is there, and its labels and taints still let the pod on.
    pub fn still_admits(&self, question: &Question, node: &str) -> bool {
        self.node(node)
            .zip(Inquiry::new(self, question).ok())
            .is_some_and(|(node, it)| it.barred(node).is_none())
    }
}
