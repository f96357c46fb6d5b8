//! The intended differences that have no further effect, so that the history can go on.

use plimsoll_harness::*;
use plimsoll_twins::compare::Difference;
use plimsoll_twins::intended::Intended;
use plimsoll_twins::intended::controllers::*;

use super::{is_deleted, kind_of};
use crate::view::{DELETED, View};

const REVISION: &str = "deployment.kubernetes.io/revision";
/// What follows from counting a Job's pods as they end.
const JOB_OUTCOME: [&str; 5] = [
    "status.failed",
    "status.succeeded",
    "status.complet",
    "status.conditions",
    "status.uncountedTerminatedPods",
];

pub fn overlook(difference: &Difference, [ours, _]: &[View; 2]) -> Option<Intended> {
    let found = Found {
        difference,
        field: difference.path.split_once(" .").unwrap_or_default().1,
        ours,
    };
    match kind_of(difference) {
        "Namespace" => found.in_namespace(),
        "Deployment" => found.in_deployment(),
        "StatefulSet" => found.in_stateful_set(),
        "ControllerRevision" => found.in_revision(),
        "Job" => found.in_job(),
        "Node" => found.in_node(),
        "ResourceQuota" => found.in_quota(),
        _ => None,
    }
}

/// A difference, and our cluster as it was then.
struct Found<'a> {
    difference: &'a Difference,
    /// Its path within the object.
    field: &'a str,
    ours: &'a View,
}

impl Found<'_> {
    fn is_about(&self, fields: &[&str]) -> bool {
        fields.iter().any(|it| self.field.starts_with(it))
    }

    fn has(&self, kind: &str, test: impl Fn(&Value) -> bool) -> bool {
        self.ours.objects.of_kind(kind).any(test)
    }

    fn in_namespace(&self) -> Option<Intended> {
        let types = [
            "NamespaceContent",
            "NamespaceFinalizers",
            "NamespaceDeletionContent",
        ];
        let condition = self.difference.ours.text();
        let is_about_content = types.iter().any(|it| condition.starts_with(it));
        (is_about_content && self.has("Pod", |_| true)).then_some(NAMESPACE_WITH_PODS)
    }

    fn in_deployment(&self) -> Option<Intended> {
        let Difference { ours, upstream, .. } = self.difference;
        let deployment = self.ours.objects.of_kind("Deployment").next()?;
        let tells_of_the_last = upstream == "Progressing=True NewReplicaSetAvailable"
            || (upstream.text().starts_with("Progressing")
                && ours == "Progressing=True ReplicaSetUpdated");
        if tells_of_the_last {
            let is_recreating = deployment["spec"]["strategy"]["type"] == "Recreate"
                && deployment["status"]["updatedReplicas"].is_null();
            let has_gone_back = self.has("ReplicaSet", |set| {
                let annotations = &set["metadata"]["annotations"];
                annotations[REVISION] == deployment["metadata"]["annotations"][REVISION]
                    && !annotations[format!("{REVISION}-history")].is_null()
            });
            let count = |part: &str, field: &str| deployment[part][field].as_u64().unwrap_or(0);
            let counts = ["replicas", "updatedReplicas", "availableReplicas"];
            let is_under_way =
                counts.map(|it| count("status", it)) != [count("spec", "replicas"); 3];
            return (is_under_way && (is_recreating || has_gone_back))
                .then_some(ROLLOUT_WITHOUT_PROGRESS);
        }
        let others = |conditions: &Value| {
            let all = conditions.items().iter().cloned();
            all.filter(|it| !it.text().starts_with("ReplicaFailure"))
                .collect::<Vec<_>>()
        };
        let is_only_failure = self.field == "status.conditions" && others(ours) == others(upstream);
        (is_only_failure && deployment["spec"]["paused"] == true).then_some(PAUSED_FAILURE)
    }

    fn in_stateful_set(&self) -> Option<Intended> {
        let is_orphan = |revision: &Value| revision["metadata"]["ownerReferences"].is_null();
        let follows = self.is_about(&["status.current", "status.update"])
            || (self.is_about(&["status"])
                && (self.has("ControllerRevision", is_orphan)
                    || self.has("Namespace", is_deleted)));
        (follows && self.has("StatefulSet", is_deleted)).then_some(DELETED_STATEFUL_SET)
    }

    /// Upstream makes a revision again, which is then collected or orphaned.
    fn in_revision(&self) -> Option<Intended> {
        let mut gone = self.ours.deleted.iter();
        let is_going = self.has("StatefulSet", is_deleted)
            || (gone.any(|key| key.starts_with("StatefulSet/"))
                && self.difference.path.starts_with(DELETED));
        let is_theirs_alone = self.difference.ours == 0 && self.difference.upstream == 1;
        (is_going && is_theirs_alone).then_some(DELETED_STATEFUL_SET)
    }

    fn in_job(&self) -> Option<Intended> {
        let is_going = self.has("Job", is_deleted) || self.has("Namespace", is_deleted);
        if is_going && self.is_about(&JOB_OUTCOME) {
            return Some(DELETED_JOB);
        }
        // One without completions may have finished while it was suspended.
        let is_suspended = self.has("Job", |job| {
            job["spec"]["suspend"] == true || job["spec"]["completions"] == 0
        });
        (is_suspended && self.field == "status.startTime").then_some(SUSPENDED_START_TIME)
    }

    fn in_node(&self) -> Option<Intended> {
        let ours = &self.difference.ours;
        (self.field.ends_with("/ttl") && !ours.is_null() && ours != "0").then_some(TTL_BOUNDARY)
    }

    fn in_quota(&self) -> Option<Intended> {
        let amount = |value: &Value| value.text().parse::<u64>().ok();
        let is_stray = |pod: &Value| {
            pod["metadata"]["ownerReferences"].is_null()
                && !pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"].is_null()
        };
        let is_overcharged = self.is_about(&["status.used"])
            && amount(&self.difference.ours)? < amount(&self.difference.upstream)?;
        (is_overcharged && self.has("Pod", is_stray)).then_some(TAKEN_POD_NAME)
    }
}
