//! The intended differences after which the clusters won't be alike again.

mod batch;
mod network;
mod ownership;
mod storage;
mod workloads;

use plimsoll_harness::*;
use plimsoll_twins::compare::Difference;
use plimsoll_twins::intended::Intended;
use plimsoll_twins::intended::controllers::*;

use super::{is_deleted, kind_of};
use crate::step::{NS, Program, Step, Target};
use crate::view::{View, is_extra_deletion};

/// The row that explains all these differences.
pub fn parting(differences: &[Difference], views: &[View; 2], played: &[Step]) -> Option<Intended> {
    let [ours, upstream] = views;
    let only_in = |kinds: &[&str]| differences.iter().all(|it| kinds.contains(&kind_of(it)));
    let mut roles = upstream.objects.of_kind("ClusterRole");
    // By these rows, we may delete what upstream keeps.
    if roles.any(|role| ownership::is_overdue(role, views)) {
        return Some(LATE_COLLECTION);
    } else if ownership::has_a_new_dependent_of_a_deleted_owner(views, played) {
        return Some(NEW_DEPENDENT);
    } else if let Some(row) = batch::of_schedule(differences, views) {
        return Some(row);
    } else if workloads::may_have_lost_a_revision(played)
        && workloads::has_two_hashes_for_one_template(ours)
    {
        return Some(OTHER_HASH);
    } else if batch::holds_a_pod_of_a_deleted_namespace(upstream) {
        return Some(DELETED_JOB);
    } else if only_in(&["EndpointSlice"]) && network::keeps_an_empty_orphan(upstream) {
        return Some(ORPHANED_PLACEHOLDER);
    } else if differences.iter().any(is_extra_deletion) {
        return None;
    }
    if workloads::has_a_ready_pod_on_a_lost_node(upstream, played) {
        Some(SILENT_AFTER_NOT_READY)
    } else if batch::has_lost_a_job_of_a_deleted_namespace(upstream) {
        Some(DELETED_JOB)
    } else if batch::has_caught_up_while_retrying(views, played) {
        Some(UNRECORDED_RUN)
    } else if only_in(&["EndpointSlice"]) && network::has_just_orphaned_slices(played) {
        Some(ORPHANED_SLICES)
    } else if only_in(&["EndpointSlice"]) {
        let mut endpoints = ours.objects.of_kind("Endpoints");
        endpoints
            .any(network::repeats_a_port_name)
            .then_some(UNMERGED_SUBSETS)
    } else if only_in(&["StatefulSet", "ControllerRevision"]) {
        workloads::ends_a_rollout_early(ours, upstream).then_some(CONDEMNED_PODS_ROLLOUT)
    } else if only_in(&["ClusterRole"]) {
        ownership::keeps_stale_rules(ours, upstream).then_some(STALE_AGGREGATED_RULES)
    } else if differences
        .iter()
        .all(|it| storage::has_lost_its_owner_early(it, ours))
    {
        Some(CLAIM_OWNERS)
    } else if only_in(&["PersistentVolumeClaim", "ResourceQuota"])
        && storage::has_claims_of_later_pods(ours, upstream)
    {
        Some(CLAIMS_OF_REFUSED_PODS)
    } else if only_in(&["PersistentVolume", "PersistentVolumeClaim"]) {
        let mut claims = pairs(ours, upstream, "PersistentVolumeClaim");
        claims.find_map(|(claim, theirs)| storage::of_claim(claim, theirs, views))
    } else {
        None
    }
}

/// The objects of a kind that both clusters have, ours first.
fn pairs<'a>(
    ours: &'a View,
    upstream: &'a View,
    kind: &'a str,
) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    ours.of_kind(kind).filter_map(move |entry| {
        let mut theirs = upstream.of_kind(kind);
        let twin = theirs.find(|it| it.normal.name() == entry.normal.name())?;
        Some((&*entry.normal, &*twin.normal))
    })
}

fn last_step(played: &[Step]) -> Option<&Step> {
    played.iter().rev().find_map(Step::action)
}
