//! Why a pod fits nowhere, and what kinds of change could help it.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::Taint;

use crate::filter::{Inquiry, repelling_taint};
use crate::tally::Tallies;
use crate::{Cluster, Hints, Node, Question, Reason};

/// It prints as kube-scheduler's sentence: "0/500 nodes are available: 497 Insufficient cpu, ...".
pub struct Diagnosis<'a> {
    question: &'a Question,
    nodes: usize,
    /// Each node with its reasons, which are none if it fits. Or one reason for all nodes.
    pub findings: Result<Vec<(&'a Node, Vec<Reason>)>, String>,
}

impl<'a> Diagnosis<'a> {
    pub fn new(cluster: &'a Cluster, question: &'a Question) -> Self {
        let findings = Inquiry::new(cluster, question).map(|inquiry| {
            let tallies = Tallies::new(&inquiry);
            cluster
                .all_nodes()
                .map(|(slot, node)| (node, inquiry.objections(slot, node, &tallies)))
                .collect()
        });
        Self {
            question,
            nodes: cluster.nodes,
            findings,
        }
    }

    pub fn has_nodes(&self) -> bool {
        self.nodes > 0
    }

    pub fn hints(&self) -> Hints {
        let Question {
            footprint, spreads, ..
        } = self.question;
        let storage = if footprint.claims.is_empty() {
            Hints::NONE
        } else {
            Hints::STORAGE
        };
        let Ok(findings) = &self.findings else {
            return storage.and(if self.has_nodes() {
                Hints::NONE
            } else {
                Hints::NODES
            });
        };
        let waits_on_pods = findings
            .iter()
            .any(|(_, it)| is_crowded(it) || it.contains(&Reason::PodAffinity));
        let needs_company =
            !footprint.affinity.is_empty() || spreads.iter().any(|spread| spread.hard);
        storage
            .and(Hints::NODES)
            .and(match (waits_on_pods, needs_company) {
                (false, _) => Hints::NONE,
                (true, false) => Hints::ROOM,
                (true, true) => Hints::ROOM.and(Hints::NEIGHBOURS),
            })
    }

    /// The first taint that keeps the pod off this node.
    pub fn taint(&self, node: &'a Node) -> Option<&'a Taint> {
        repelling_taint(&self.question.wishes, node)
    }

    /// The node that comes closest to fitting: of those that are only crowded, the one that lacks
    /// the smallest share of what the pod asks for. Then come those that are too small, and then
    /// the rest.
    pub fn nearest_miss(&self) -> Option<&(&'a Node, Vec<Reason>)> {
        let distance = |reason: &Reason| match reason {
            Reason::Short {
                resource,
                by,
                even_empty,
            } => {
                let share = *by as f64
                    / self.question.footprint.demand.requests.get(resource).max(1) as f64;
                share / (1.0 + share) + if *even_empty { 10.0 } else { 0.0 }
            }
            Reason::NotNamed | Reason::NodeAffinity | Reason::AddedAffinity => 1000.0,
            Reason::Cordoned | Reason::Taint => 100.0,
            _ => 1.0,
        };
        let total = |(_, reasons): &(_, Vec<Reason>)| reasons.iter().map(distance).sum::<f64>();
        self.findings
            .as_ref()
            .ok()?
            .iter()
            .min_by(|a, b| total(a).total_cmp(&total(b)).then(a.0.name.cmp(&b.0.name)))
    }
}

/// Whether taking pods off the node could end all these objections.
pub(crate) fn is_crowded(reasons: &[Reason]) -> bool {
    !reasons.is_empty() && reasons.iter().all(Reason::is_crowding)
}

impl fmt::Display for Diagnosis<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.findings {
            _ if self.nodes == 0 => out.write_str("no nodes available to schedule pods"),
            Err(refusal) => write!(out, "0/{} nodes are available: {refusal}.", self.nodes),
            Ok(findings) => out.write_str(&summary(
                self.nodes,
                findings.iter().flat_map(|(_, reasons)| reasons),
            )),
        }
    }
}

pub(crate) fn summary(
    nodes: usize,
    reasons: impl IntoIterator<Item = impl fmt::Display>,
) -> String {
    let (mut counts, mut words) = (BTreeMap::<String, usize>::new(), String::new());
    for reason in reasons {
        words.clear();
        let _ = fmt::Write::write_fmt(&mut words, format_args!("{reason}"));
        match counts.get_mut(&words) {
            Some(count) => *count += 1,
            None => drop(counts.insert(words.clone(), 1)),
        }
    }
    let mut parts: Vec<_> = counts
        .iter()
        .map(|(words, count)| format!("{count} {words}"))
        .collect();
    parts.sort();
    format!("0/{nodes} nodes are available: {}.", parts.join(", "))
}
