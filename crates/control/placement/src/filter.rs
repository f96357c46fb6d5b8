//! Whether one node can take a pod. The checks run in kube-scheduler's order, and the first that
//! fails gives the reason.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::Taint;
use plimsoll_model::fit::FitError;
use plimsoll_model::items;
use plimsoll_model::selectors::{matches_node, selector_matches, tolerates};

use crate::host::{Host, Load, Slot};
use crate::storage::Needs;
use crate::tally::Tallies;
use crate::{Cluster, Node, Question, Reason, Wishes, pinning};

/// A question, put to the cluster as it is now.
pub(crate) struct Inquiry<'a> {
    pub cluster: &'a Cluster,
    pub question: &'a Question,
    pub needs: Needs<'a>,
}

impl<'a> Inquiry<'a> {
    /// The error says why no node at all will do.
    pub fn new(cluster: &'a Cluster, question: &'a Question) -> Result<Self, String> {
        if !items(&question.wishes.spec.resource_claims).is_empty() {
            return Err("spec.resourceClaims is not supported by this scheduler".into());
        }
        Ok(Self {
            cluster,
            question,
            needs: Needs::new(&cluster.catalog, question)?,
        })
    }

    /// Every reason of the first check that fails. None means that the pod fits.
    pub fn objections(&self, slot: Slot, node: &Node, tallies: &Tallies) -> Vec<Reason> {
        match self.barred(node) {
            Some(reason) => vec![reason],
            None => {
                self.objections_under(slot, node, &self.load(&self.cluster.hosts[slot]), tallies)
            }
        }
    }

    /// For a node that doesn't bar the pod, if it had this load.
    pub fn objections_under(
        &self,
        slot: Slot,
        node: &Node,
        load: &Load,
        tallies: &Tallies,
    ) -> Vec<Reason> {
        let mut reasons = self.crowded(node, load);
        if reasons.is_empty() {
            reasons.extend(tallies.objection(self.question, tallies.spots(slot)));
        }
        reasons
    }

    /// What holds whatever pods there are.
    pub fn barred(&self, node: &Node) -> Option<Reason> {
        let wishes = &*self.question.wishes;
        let added = self.question.profile.added_affinity.as_ref();
        let added = added.and_then(|added| {
            added
                .required_during_scheduling_ignored_during_execution
                .as_ref()
        });
        let cordon = || Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        };
        if wishes
            .named
            .as_ref()
            .is_some_and(|names| names.iter().all(|name| **name != *node.name))
        {
            Some(Reason::NotNamed)
        } else if node.unschedulable && !tolerates(items(&wishes.spec.tolerations), &cordon()) {
            Some(Reason::Cordoned)
        } else if repelling_taint(wishes, node).is_some() {
            Some(Reason::Taint)
        } else if added.is_some_and(|added| !selector_matches(added, &node.name, &node.labels)) {
            Some(Reason::AddedAffinity)
        } else {
            (!matches_node(&wishes.spec, &node.name, &node.labels)).then_some(Reason::NodeAffinity)
        }
    }

    /// The residents, and the nominees that come before the asker.
    pub fn load<'h>(&self, host: &'h Host) -> Cow<'h, Load> {
        let mut load = Cow::Borrowed(&host.load);
        for nominee in host
            .nominees
            .iter()
            .filter(|nominee| self.question.yields_to(nominee))
        {
            load.to_mut().add(nominee);
        }
        load
    }

    /// What depends on the node's own pods and on storage.
    pub fn crowded(&self, node: &Node, load: &Load) -> Vec<Reason> {
        let footprint = &self.question.footprint;
        let mut reasons = Vec::new();
        for misfit in load.usage.fit_errors(&footprint.demand, &node.allocatable) {
            match misfit {
                FitError::PortConflict => return vec![Reason::Ports],
                FitError::Insufficient { resource, .. }
                    if self.question.profile.ignores(&resource) => {}
                FitError::Insufficient {
                    resource,
                    requested,
                    used,
                    capacity,
                } => {
                    let by = requested.saturating_add(used).saturating_sub(capacity);
                    reasons.push(Reason::Short {
                        resource,
                        by,
                        even_empty: requested > capacity,
                    });
                }
            }
        }
        if !reasons.is_empty() {
            return reasons;
        }
        if let Some(reason) = node
            .ledger
            .as_ref()
            .and_then(|ledger| pinning::objection(ledger, load, &footprint.needs))
        {
            return vec![reason];
        }
        let is_in_use = |(id, only_reads): (&String, &bool)| {
            let mut users = load
                .with_volumes
                .iter()
                .filter_map(|other| other.disks.get(id));
            users.any(|other_only_reads| !(*only_reads && *other_only_reads))
        };
        if footprint.disks.iter().any(is_in_use) {
            return vec![Reason::DiskInUse];
        }
        self.needs.objections(node, load)
    }
}

pub(crate) fn repelling_taint<'a>(wishes: &Wishes, node: &'a Node) -> Option<&'a Taint> {
    let tolerations = items(&wishes.spec.tolerations);
    node.taints
        .iter()
        .find(|taint| taint.effect != "PreferNoSchedule" && !tolerates(tolerations, taint))
}
