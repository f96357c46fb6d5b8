//! Decides whether one node can take a pod. The filters run in kube-scheduler's order, and the
//! first that fails gives the reason. They come in three groups, by what they depend on:
//!
//! 1. [`CycleState::check_node`] reads only the Node: its name, taints and labels.
//! 2. [`CycleState::check_capacity`] also reads the node's own pods, and storage.
//! 3. [`TopologyCounts::check`] reads the pods on other nodes too, for spread and affinity.
//!
//! A ranking relies on this split to repeat only the checks that a change can affect.

mod domain_counts;
mod pinning;
mod reason;
mod topology_counts;
mod volumes;

use std::borrow::Cow;

use k8s_openapi::api::core::v1::Taint;
use plimsoll_model::fit::FitError;
use plimsoll_model::selectors::{matches_node, selector_matches};

pub(crate) use self::domain_counts::{NodeDomain, Rule};
pub(crate) use self::reason::are_resolvable;
pub use self::reason::{FilterReason, PreFilterError};
pub(crate) use self::topology_counts::TopologyCounts;
use self::volumes::PodVolumeClaims;
use crate::cache::{NodeIndex, NodeInfo, PodTotals, SchedulerCache};
use crate::equivalence::EquivalenceClass;
use crate::objects::Node;

/// What the filters and scores share during one attempt to schedule a pod.
pub(crate) struct CycleState<'a> {
    pub cache: &'a SchedulerCache,
    pub class: &'a EquivalenceClass,
    pub claims: PodVolumeClaims<'a>,
}

impl<'a> CycleState<'a> {
    /// Runs the checks that don't depend on any node, which kube-scheduler calls PreFilter.
    pub fn new(
        cache: &'a SchedulerCache,
        class: &'a EquivalenceClass,
    ) -> Result<Self, PreFilterError> {
        if let Some(field) = &class.constraints.unsupported_field {
            return Err(PreFilterError::Unsupported(field.clone()));
        }
        Ok(Self {
            cache,
            class,
            claims: PodVolumeClaims::new(&cache.listers, class)?,
        })
    }

    /// Runs all filters. Returns every reason of the first that fails, or none if the pod fits.
    pub fn filter(
        &self,
        index: NodeIndex,
        node: &Node,
        counts: &TopologyCounts,
    ) -> Vec<FilterReason> {
        if let Some(reason) = self.check_node(node) {
            return vec![reason];
        }
        let totals = self.totals_with_nominated(&self.cache.node_infos[index]);
        self.filter_with_pods(index, node, &totals, counts)
    }

    /// Runs the filters that depend on pods, as if the node had those in `totals`.
    pub fn filter_with_pods(
        &self,
        index: NodeIndex,
        node: &Node,
        totals: &PodTotals,
        counts: &TopologyCounts,
    ) -> Vec<FilterReason> {
        let mut reasons = self.check_capacity(node, totals);
        if reasons.is_empty() {
            reasons.extend(counts.check(self.class, counts.domains_of(index)));
        }
        reasons
    }

    /// Runs the filters that no pod affects: NodeUnschedulable, TaintToleration and NodeAffinity.
    pub fn check_node(&self, node: &Node) -> Option<FilterReason> {
        let constraints = &*self.class.constraints;
        if let Some(names) = &constraints.node_names
            && names.iter().all(|name| **name != *node.name)
        {
            return Some(FilterReason::NodeNotNamed);
        }
        if node.unschedulable && !constraints.tolerates(&unschedulable_taint()) {
            return Some(FilterReason::NodeUnschedulable);
        }
        if constraints.untolerated_taint(node).is_some() {
            return Some(FilterReason::UntoleratedTaint);
        }
        if let Some(added) = &self.class.profile.added_affinity
            && let Some(required) = &added.required_during_scheduling_ignored_during_execution
            && !selector_matches(required, &node.name, &node.labels)
        {
            return Some(FilterReason::AddedAffinity);
        }
        if !matches_node(&constraints.spec, &node.name, &node.labels) {
            return Some(FilterReason::NodeAffinity);
        }
        None
    }

    /// The totals of the node's pods, and of the nominated pods that this pod must leave room for.
    pub fn totals_with_nominated<'n>(&self, info: &'n NodeInfo) -> Cow<'n, PodTotals> {
        let mut totals = Cow::Borrowed(&info.totals);
        for nominated in &info.nominated_pods {
            if self.class.yields_to(nominated) {
                totals.to_mut().add(nominated);
            }
        }
        totals
    }

    /// Runs the filters for ports, resources, pinning and volumes.
    pub fn check_capacity(&self, node: &Node, totals: &PodTotals) -> Vec<FilterReason> {
        let reasons = self.check_ports_and_resources(node, totals);
        if !reasons.is_empty() {
            return reasons;
        }
        let exclusive_requests = &self.class.requirements.exclusive_requests;
        if let Some(allocations) = &node.allocations
            && let Some(reason) = pinning::check(allocations, totals, exclusive_requests)
        {
            return vec![reason];
        }
        if self.has_disk_conflict(totals) {
            return vec![FilterReason::DiskConflict];
        }
        self.claims.check(node, totals)
    }

    fn check_ports_and_resources(&self, node: &Node, totals: &PodTotals) -> Vec<FilterReason> {
        let demand = &self.class.requirements.demand;
        let mut reasons = Vec::new();
        for error in totals.usage.fit_errors(demand, &node.allocatable) {
            match error {
                FitError::PortConflict => return vec![FilterReason::PortConflict],
                FitError::Insufficient { resource, .. }
                    if self.class.profile.ignores_resource(&resource) => {}
                FitError::Insufficient {
                    resource,
                    requested,
                    used,
                    capacity,
                } => reasons.push(FilterReason::Insufficient {
                    resource,
                    shortfall: requested.saturating_add(used).saturating_sub(capacity),
                    even_if_empty: requested > capacity,
                }),
            }
        }
        reasons
    }

    fn has_disk_conflict(&self, totals: &PodTotals) -> bool {
        self.class.requirements.disks.iter().any(|(id, read_only)| {
            let mut other_uses = totals.with_volumes.iter().filter_map(|it| it.disks.get(id));
            other_uses.any(|other_read_only| !(*read_only && *other_read_only))
        })
    }
}

/// The taint that a pod must tolerate to go on a cordoned node.
fn unschedulable_taint() -> Taint {
    Taint {
        key: "node.kubernetes.io/unschedulable".into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    }
}
