//! The intended differences after which the clusters won't be alike again.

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
    if roles.any(|role| is_overdue(role, views)) {
        return Some(LATE_COLLECTION);
    } else if let Some(row) = of_schedule(differences, views) {
        return Some(row);
    } else if may_have_lost_a_revision(played) && has_two_hashes_for_one_template(ours) {
        return Some(OTHER_HASH);
    } else if holds_a_pod_of_a_deleted_namespace(upstream) {
        return Some(DELETED_JOB);
    } else if only_in(&["EndpointSlice"]) && keeps_an_empty_orphan(upstream) {
        return Some(ORPHANED_PLACEHOLDER);
    } else if differences.iter().any(is_extra_deletion) {
        return None;
    }
    if has_a_ready_pod_on_a_lost_node(upstream, played) {
        Some(SILENT_AFTER_NOT_READY)
    } else if has_lost_a_job_of_a_deleted_namespace(upstream) {
        Some(DELETED_JOB)
    } else if has_caught_up_while_retrying(views, played) {
        Some(UNRECORDED_RUN)
    } else if only_in(&["EndpointSlice"]) {
        let mut endpoints = ours.objects.of_kind("Endpoints");
        endpoints
            .any(repeats_a_port_name)
            .then_some(UNMERGED_SUBSETS)
    } else if only_in(&["StatefulSet", "ControllerRevision"]) {
        ends_a_rollout_early(ours, upstream).then_some(CONDEMNED_PODS_ROLLOUT)
    } else if only_in(&["ClusterRole"]) {
        keeps_stale_rules(ours, upstream).then_some(STALE_AGGREGATED_RULES)
    } else if differences
        .iter()
        .all(|it| has_lost_its_owner_early(it, ours))
    {
        Some(CLAIM_OWNERS)
    } else if only_in(&["PersistentVolume", "PersistentVolumeClaim"]) {
        let mut claims = pairs(ours, upstream, "PersistentVolumeClaim");
        claims.find_map(|(claim, theirs)| of_claim(claim, theirs, views))
    } else {
        None
    }
}

fn of_schedule(differences: &[Difference], [ours, upstream]: &[View; 2]) -> Option<Intended> {
    differences
        .iter()
        .find(|it| it.path.ends_with(".status.lastScheduleTime"))?;
    let (ours, theirs) = pairs(ours, upstream, "CronJob").next()?;
    let is = |label: &str| ours["metadata"]["labels"][label] == "true";
    if is("irregular") && last_time(ours) > last_time(theirs) {
        return Some(IRREGULAR_SCHEDULE);
    }
    let time: Option<jiff::Timestamp> = last_time(ours).parse().ok();
    let job = time.map(|time| format!("{}-{}", ours.name(), time.as_second() / 60));
    if last_time(ours) > last_time(theirs)
        && job.is_some_and(|it| upstream.objects.get("Job", &it).is_some())
    {
        return Some(UNRECORDED_RUN);
    }
    is("oddChange").then_some(ODD_CLOCK_CHANGE)
}

fn holds_a_pod_of_a_deleted_namespace(view: &View) -> bool {
    let is_held = |pod: &Value| {
        let finalizers = pod["metadata"]["finalizers"].items();
        finalizers.contains(&json!("batch.kubernetes.io/job-tracking"))
    };
    view.objects.of_kind("Namespace").any(is_deleted) && view.objects.of_kind("Pod").any(is_held)
}

/// A Job that counts its deleted pods as failed may then expire.
fn has_lost_a_job_of_a_deleted_namespace(view: &View) -> bool {
    let mut gone = view.deleted.iter();
    view.objects.of_kind("Namespace").any(is_deleted)
        && view.objects.of_kind("Pod").any(is_deleted)
        && gone.any(|key| key.starts_with("Job/"))
}

/// Whether upstream has started a Job for a schedule that was just edited, and has an older Job that
/// it may have been trying to create.
fn has_caught_up_while_retrying([ours, upstream]: &[View; 2], played: &[Step]) -> bool {
    let last_step = played.iter().rev().find_map(Step::action);
    let is_edited =
        matches!(last_step, Some(Step::Patch(_, _, it)) if it["spec"]["schedule"].is_string());
    pairs(ours, upstream, "CronJob").any(|(own, theirs)| {
        let is_unlisted = |job: &Value| {
            let mut active = theirs["status"]["active"].items().iter();
            job.name().starts_with(theirs.name()) && !active.any(|it| it["name"] == job.name())
        };
        is_edited
            && last_time(own) < last_time(theirs)
            && upstream.objects.of_kind("Job").any(is_unlisted)
    })
}

fn last_time(cron_job: &Value) -> &str {
    cron_job["status"]["lastScheduleTime"].text()
}

/// Whether a node is silent that had reported that it wasn't Ready, and upstream has a Ready pod on it.
fn has_a_ready_pod_on_a_lost_node(upstream: &View, played: &[Step]) -> bool {
    upstream.objects.of_kind("Pod").any(|pod| {
        let name = pod["spec"]["nodeName"].text();
        let node = upstream.objects.get("Node", name).unwrap_or_default();
        let own = name.replace(&upstream.namespace, NS);
        let reports_not_ready = |step: &Step| {
            matches!(step.action(), Some(Step::Patch(Target::Named("Node", name), "status", patch))
                if *name == own && !patch.is("Ready"))
        };
        pod.is("Ready")
            && node.condition("Ready")["status"] == "Unknown"
            && played.iter().any(reports_not_ready)
    })
}

/// Whether both programs have run the first cluster, and a user has deleted a revision or its owner.
fn may_have_lost_a_revision(played: &[Step]) -> bool {
    let deletes =
        |step: &Step| matches!(step.action(), Some(Step::Delete(it, _)) if it.kind() != "Pod");
    let swaps = |step: &Step| matches!(step, Step::Restart(Program::Upstream, _));
    played.iter().any(swaps) && played.iter().any(deletes)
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

fn keeps_an_empty_orphan(view: &View) -> bool {
    view.objects.of_kind("EndpointSlice").any(|slice| {
        slice["metadata"]["ownerReferences"].is_null() && slice["endpoints"].items().is_empty()
    })
}

fn ends_a_rollout_early(ours: &View, upstream: &View) -> bool {
    let has_ended =
        |set: &Value| set["status"]["currentRevision"] == set["status"]["updateRevision"];
    pairs(ours, upstream, "StatefulSet").any(|(set, theirs)| {
        let has_condemned_pods =
            set["status"]["replicas"].as_u64() > set["spec"]["replicas"].as_u64();
        has_condemned_pods && has_ended(theirs) && !has_ended(set)
    })
}

fn keeps_stale_rules(ours: &View, upstream: &View) -> bool {
    pairs(ours, upstream, "ClusterRole").any(|(role, theirs)| {
        let selectors = role["aggregationRule"]["clusterRoleSelectors"].items();
        let is_selected = |other: &Value| {
            let label = &other["metadata"]["labels"]["into"];
            selectors
                .iter()
                .any(|it| it["matchLabels"]["into"] == *label)
        };
        let mut others = ours.objects.of_kind("ClusterRole");
        let selects_rules = others.any(|it| is_selected(it) && !it["rules"].is_null());
        !selectors.is_empty() && !selects_rules && !theirs["rules"].is_null()
    })
}

fn of_claim(claim: &Value, theirs: &Value, [ours, upstream]: &[View; 2]) -> Option<Intended> {
    let volume = |view: &View, claim: &Value| {
        let name = claim["spec"]["volumeName"]
            .text()
            .replace(NS, &view.namespace);
        view.objects
            .get("PersistentVolume", &name)
            .cloned()
            .unwrap_or_default()
    };
    let (own, their_own) = (volume(ours, claim), volume(upstream, theirs));
    let modes = |volume: &Value| volume["spec"]["accessModes"].items().len();
    let was_reserved =
        own["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"].is_null();
    let reference = &their_own["spec"]["claimRef"];
    match (claim.phase(), theirs.phase()) {
        ("Pending", "Bound") if is_deleted(claim) => Some(DELETED_CLAIM),
        ("Bound", "Lost") if reference["name"] == claim.name() && reference["uid"].is_null() => {
            Some(CLAIM_WITHOUT_UID)
        }
        ("Bound", "Bound") if was_reserved && modes(&their_own) < modes(&own) => {
            Some(RESERVED_VOLUME)
        }
        _ => None,
    }
}

/// Whether a revision that is gone had the template of another, under another hash.
fn has_two_hashes_for_one_template(view: &View) -> bool {
    let revisions = view
        .of_kind("ReplicaSet")
        .chain(view.of_kind("ControllerRevision"));
    let alive: Vec<_> = revisions
        .filter_map(|it| Some(it.object.json.name().rsplit_once('-')?.1))
        .collect();
    let aliases = &view.objects.aliases;
    let mut gone = aliases
        .iter()
        .filter(|(hash, _)| !alive.contains(&hash.as_str()));
    gone.any(|(_, template)| {
        template != "*" && aliases.values().filter(|it| *it == template).count() > 1
    })
}

/// Whether we have collected a role that upstream still has, though all its owners are roles that
/// are gone.
fn is_overdue(role: &Value, [ours, upstream]: &[View; 2]) -> bool {
    let owners = role["metadata"]["ownerReferences"].items();
    let is_gone = |owner: &Value| {
        owner["kind"] == "ClusterRole"
            && owner["apiVersion"] == "rbac.authorization.k8s.io/v1"
            && !upstream.objects.by_uid.contains_key(owner["uid"].text())
    };
    let is_collected = ours
        .objects
        .get("ClusterRole", role.name())
        .is_none_or(is_deleted);
    !owners.is_empty() && owners.iter().all(is_gone) && !is_deleted(role) && is_collected
}

/// Whether the difference is about a claim that has an owner only under upstream. Either the policy
/// retains all claims, or this is a wanted pod's, and the StatefulSet has a pod to wait for.
fn has_lost_its_owner_early(difference: &Difference, view: &View) -> bool {
    let Some(set) = view.objects.of_kind("StatefulSet").next() else {
        return false;
    };
    let spec = &set["spec"];
    let number = |value: &Value| value.as_u64().unwrap_or_default();
    let start = number(&spec["ordinals"]["start"]);
    let is_of = |ordinal| {
        let end = format!("-{}-{ordinal} .metadata.ownerReferences", set.name());
        difference.path.ends_with(&end)
    };
    let is_retained = spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Retain"
        && difference.upstream[0]["kind"] == "StatefulSet";
    let is_waiting = set["status"]["availableReplicas"] != spec["replicas"]
        || view.objects.of_kind("Pod").any(is_deleted);
    kind_of(difference) == "PersistentVolumeClaim"
        && difference.ours.is_null()
        && difference.path.ends_with(".metadata.ownerReferences")
        && (is_retained || (is_waiting && (start..start + number(&spec["replicas"])).any(is_of)))
}

fn repeats_a_port_name(endpoints: &Value) -> bool {
    let [one, other] = endpoints["subsets"].items() else {
        return false;
    };
    let (port, other_port) = (&one["ports"][0], &other["ports"][0]);
    port["name"] == other_port["name"] && port["port"] != other_port["port"]
}
