//! Recognises the differences that we intend, each by its row in the table.
//!
//! Each test here is as narrow as it can be, since it would hide a fault of the same look.

use plimsoll_harness::*;
use plimsoll_twins::compare::Difference;
use plimsoll_twins::intended::Intended;
use plimsoll_twins::intended::controllers::*;

use crate::step::NS;
use crate::view::{DELETED, View};

/// A difference that has no further effect, so that the history can go on.
pub fn overlook(difference: &Difference, [ours, _]: &[View; 2]) -> Option<Intended> {
    let field = difference.path.split_once(" .").unwrap_or_default().1;
    let is_going = |kind| ours.objects.of_kind(kind).any(is_deleted);
    let is_about = |fields: &[&str]| fields.iter().any(|it| field.starts_with(it));
    match kind_of(difference) {
        "Namespace"
            if [
                "NamespaceContent",
                "NamespaceFinalizers",
                "NamespaceDeletionContent",
            ]
            .iter()
            .any(|it| difference.ours.text().starts_with(it)) =>
        {
            ours.of_kind("Pod").next().map(|_| NAMESPACE_WITH_PODS)
        }
        "Deployment" if difference.upstream == "Progressing=True NewReplicaSetAvailable" => {
            let deployment = ours.objects.of_kind("Deployment").next()?;
            let is_recreating = deployment["spec"]["strategy"]["type"] == "Recreate"
                && deployment["status"]["updatedReplicas"].is_null();
            let has_gone_back = ours.objects.of_kind("ReplicaSet").any(|set| {
                let annotations = &set["metadata"]["annotations"];
                annotations[REVISION] == deployment["metadata"]["annotations"][REVISION]
                    && !annotations[format!("{REVISION}-history")].is_null()
            });
            (is_recreating || has_gone_back).then_some(ROLLOUT_WITHOUT_PROGRESS)
        }
        "Deployment" if field == "status.conditions" => {
            let others = |conditions: &Value| {
                let all = conditions.items().iter().cloned();
                all.filter(|it| !it.text().starts_with("ReplicaFailure"))
                    .collect::<Vec<_>>()
            };
            let is_paused = ours
                .objects
                .of_kind("Deployment")
                .any(|it| it["spec"]["paused"] == true);
            (is_paused && others(&difference.ours) == others(&difference.upstream))
                .then_some(PAUSED_FAILURE)
        }
        "StatefulSet"
            if is_going("StatefulSet")
                && is_about(&["status"])
                && ours
                    .objects
                    .of_kind("ControllerRevision")
                    .any(|it| it["metadata"]["ownerReferences"].is_null()) =>
        {
            Some(DELETED_STATEFUL_SET)
        }
        "Node"
            if field.ends_with("/ttl") && !difference.ours.is_null() && difference.ours != "0" =>
        {
            Some(TTL_BOUNDARY)
        }
        "ResourceQuota" if is_about(&["status.used"]) => {
            let amount = |value: &Value| value.text().parse::<u64>().ok();
            let is_stray = |pod: &Value| {
                pod["metadata"]["ownerReferences"].is_null()
                    && !pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"].is_null()
            };
            let is_overcharged = amount(&difference.ours)? < amount(&difference.upstream)?;
            (is_overcharged && ours.objects.of_kind("Pod").any(is_stray)).then_some(TAKEN_POD_NAME)
        }
        "ControllerRevision"
            if is_going("StatefulSet")
                || ours
                    .deleted
                    .iter()
                    .any(|key| key.starts_with("StatefulSet/"))
                    && difference.path.starts_with(DELETED)
                    && difference.ours == 0 =>
        {
            Some(DELETED_STATEFUL_SET)
        }
        "StatefulSet"
            if is_going("StatefulSet") && is_about(&["status.current", "status.update"]) =>
        {
            Some(DELETED_STATEFUL_SET)
        }
        "Job" if (is_going("Job") || is_going("Namespace")) && is_about(&JOB_OUTCOME) => {
            Some(DELETED_JOB)
        }
        "Job" if field == "status.startTime" => {
            let mut jobs = ours.objects.of_kind("Job");
            jobs.any(|job| job["spec"]["suspend"] == true)
                .then_some(SUSPENDED_START_TIME)
        }
        _ => None,
    }
}

const REVISION: &str = "deployment.kubernetes.io/revision";
/// What follows from counting a Job's pods as they end.
const JOB_OUTCOME: [&str; 5] = [
    "status.failed",
    "status.succeeded",
    "status.complet",
    "status.conditions",
    "status.uncountedTerminatedPods",
];

fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The row that explains all these differences. The clusters won't be alike again.
pub fn parting(differences: &[Difference], views: &[View; 2]) -> Option<Intended> {
    let [ours, upstream] = views;
    let only_in = |kinds: &[&str]| differences.iter().all(|it| kinds.contains(&kind_of(it)));
    let has_path = |end: &str| differences.iter().any(|it| it.path.ends_with(end));
    if only_in(&["EndpointSlice"]) && ours.objects.of_kind("Endpoints").any(repeats_a_port_name) {
        return Some(UNMERGED_SUBSETS);
    }
    if only_in(&["ClusterRole"]) && keeps_stale_rules(ours, upstream) {
        return Some(STALE_AGGREGATED_RULES);
    }
    if upstream
        .objects
        .of_kind("ClusterRole")
        .any(|role| is_overdue(role, views))
    {
        return Some(LATE_COLLECTION);
    }
    if has_path(".status.lastScheduleTime") {
        let (ours, theirs) = pairs(ours, upstream, "CronJob").next()?;
        let last = |cron_job: &Value| cron_job["status"]["lastScheduleTime"].text().to_owned();
        let is = |label: &str| ours["metadata"]["labels"][label] == "true";
        if is("irregular") && last(ours) > last(theirs) {
            return Some(IRREGULAR_SCHEDULE);
        } else if is("oddChange") {
            return Some(ODD_CLOCK_CHANGE);
        }
    }
    let is_owner_of_claim = |it: &Difference| {
        kind_of(it) == "PersistentVolumeClaim" && it.path.contains(".ownerReferences")
    };
    if differences.iter().all(is_owner_of_claim) && waits_with_the_right_claim_owners(ours) {
        return Some(CLAIM_OWNERS);
    }
    if only_in(&["PersistentVolume", "PersistentVolumeClaim"]) {
        let mut claims = pairs(ours, upstream, "PersistentVolumeClaim");
        return claims.find_map(|(claim, theirs)| of_claim(claim, theirs, views));
    }
    if has_two_hashes_for_one_template(ours) {
        return Some(OTHER_HASH);
    }
    None
}

fn kind_of(difference: &Difference) -> &str {
    let kind = difference.path.split('/').next().unwrap_or_default();
    kind.trim_start_matches("deleted ")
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

/// Whether a StatefulSet has a pod to wait for, and the claims of its wanted pods have the owner that
/// its policy calls for.
fn waits_with_the_right_claim_owners(view: &View) -> bool {
    let Some(set) = view.objects.of_kind("StatefulSet").next() else {
        return false;
    };
    let spec = &set["spec"];
    let number = |value: &Value| value.as_u64().unwrap_or_default();
    let start = number(&spec["ordinals"]["start"]);
    let goes_with_set = spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
    let is_right = |ordinal| {
        let pod = format!("{}-{ordinal}", set.name());
        let claim = view.objects.get("Pod", &pod).and(
            view.objects
                .get("PersistentVolumeClaim", &format!("data-{pod}")),
        );
        claim.is_none_or(|it| {
            it["metadata"]["ownerReferences"][0]["kind"]
                == json!(goes_with_set.then_some("StatefulSet"))
        })
    };
    let is_waiting = set["status"]["availableReplicas"] != spec["replicas"]
        || view.objects.of_kind("Pod").any(is_deleted);
    is_waiting && (start..start + number(&spec["replicas"])).all(is_right)
}

fn repeats_a_port_name(endpoints: &Value) -> bool {
    let [one, other] = endpoints["subsets"].items() else {
        return false;
    };
    let (port, other_port) = (&one["ports"][0], &other["ports"][0]);
    port["name"] == other_port["name"] && port["port"] != other_port["port"]
}
