//! Decides whether two settled clusters agree.

use std::sync::Arc;

use plimsoll_harness::*;
use plimsoll_twins::compare::Difference;
use plimsoll_twins::intended::Intended;

use crate::excuses;
use crate::step::{PodEvent, Pods, Program, Step};
use crate::view::{Comparable, View, compare};

pub enum Verdict {
    Alike {
        overlooked: Vec<Intended>,
        /// They differ only in a choice that upstream makes at random. See [`anonymous`].
        has_chosen_apart: bool,
    },
    Parted(Intended),
    /// They made a random choice differently, and it had further effects.
    ChoseApart,
    Different(Vec<Difference>),
}

pub fn judge(views: &[View; 2], played: &[Step], has_chosen_apart: bool) -> Verdict {
    let unexcused = |[ours, upstream]: [Comparable; 2]| {
        let mut found = compare(&ours, &upstream);
        let mut overlooked = Vec::new();
        found.retain(|difference| {
            let row = excuses::overlook(difference, views);
            overlooked.extend(row);
            row.is_none()
        });
        (found, overlooked)
    };
    let (found, overlooked) = unexcused(views.each_ref().map(|it| it.comparable(|_, _| true)));
    if found.is_empty() {
        let has_chosen_apart = false;
        return Verdict::Alike {
            overlooked,
            has_chosen_apart,
        };
    }
    let is_in_place = |it: &Difference| {
        let fields = [
            "(how many)",
            ".spec.nodeName",
            ".values.0",
            ".deletionTimestamp",
        ];
        it.path.contains("Pod/") && fields.iter().any(|field| it.path.ends_with(field))
    };
    if has_chosen_apart || (found.iter().any(is_in_place) && has_a_free_choice(&views[1])) {
        let (found, overlooked) = unexcused(
            views
                .each_ref()
                .map(|view| view.comparable(|key, object| anonymous(view, key, object))),
        );
        if found.is_empty() {
            let has_chosen_apart = true;
            return Verdict::Alike {
                overlooked,
                has_chosen_apart,
            };
        }
    }
    if has_updated_a_misscheduled_pod(&found, views) || has_marked_pods_at_start(views, played) {
        return Verdict::ChoseApart;
    }
    match excuses::parting(&found, views, played) {
        Some(row) => Verdict::Parted(row),
        None => Verdict::Different(found),
    }
}

/// Whether one rollout has picked a pod that gets no replacement, and the other hasn't. Both must
/// have kept as many pods available.
fn has_updated_a_misscheduled_pod(found: &[Difference], views: &[View; 2]) -> bool {
    let of_set = found.iter().filter(|it| it.path.starts_with("DaemonSet/"));
    let fields: Vec<_> = of_set.filter_map(|it| it.path.rsplit('.').next()).collect();
    fields == ["numberMisscheduled"] && has_a_free_choice(&views[1])
}

/// Whether upstream's program has just started, and has marked the pods of a node that isn't Ready
/// in only one cluster. It does so if it gets to the node before it gets to the pods.
fn has_marked_pods_at_start(views: &[View; 2], played: &[Step]) -> bool {
    let [ours, upstream] = views.each_ref().map(|view| {
        let is_on_failed_node = |pod: &&Value| {
            let node = view.objects.get("Node", pod["spec"]["nodeName"].text());
            node.is_some_and(|node| node.condition("Ready")["status"] == "False")
        };
        let pods = view.objects.of_kind("Pod").filter(is_on_failed_node);
        pods.fold((0, 0), |(all, ready), pod| {
            (all + 1, ready + usize::from(pod.is("Ready")))
        })
    });
    let could_have_marked = match played.last() {
        Some(Step::Restart(Program::Upstream, _)) => ours.1 != upstream.1,
        Some(Step::Restart(Program::Ours, _)) => ours.1 > upstream.1,
        _ => false,
    };
    ours.0 == upstream.0 && could_have_marked
}

/// Whether a DaemonSet is rolling, or an indexed Job has deleted pods.
fn has_a_free_choice(view: &View) -> bool {
    let is_rolling = |set: &Value| {
        set["spec"]["updateStrategy"]["type"] == "RollingUpdate"
            && set["metadata"]["annotations"]["deprecated.daemonset.template.generation"] != "1"
    };
    let has_deleted = view.deleted.iter().any(|key| key.starts_with("Pod/"))
        || view
            .objects
            .of_kind("Pod")
            .any(|it| !it["metadata"]["deletionTimestamp"].is_null());
    let is_indexed = |job: &Value| job["spec"]["completionMode"] == "Indexed";
    view.objects.of_kind("DaemonSet").any(is_rolling)
        || (has_deleted && view.objects.of_kind("Job").any(is_indexed))
}

/// Hides which node a DaemonSet's pod is for, and which index a Job's pod has. Upstream picks at
/// random the node to update next, and the pod to give up among equals. How many it picks,
/// whose they are, and in what state, is still compared.
fn anonymous(view: &View, key: &mut String, object: &mut Arc<Value>) -> bool {
    if key.starts_with("Pod/") && key.ends_with('*') {
        let is_index = |word: &&str| word.parse::<u32>().is_ok_and(|index| index < 100);
        *key = key
            .split('-')
            .filter(|it| !is_index(it))
            .collect::<Vec<_>>()
            .join("-");
        let is_deleted = !object["metadata"]["deletionTimestamp"].is_null();
        let is_ready = object["status"]["conditions"]
            .items()
            .contains(&json!("Ready=True "));
        let hash =
            |object: &Value| object["metadata"]["labels"]["controller-revision-hash"].clone();
        let revisions = view.of_kind("ControllerRevision");
        let latest = revisions.max_by_key(|it| it.normal["revision"].as_u64());
        let summary = json!({
            "phase": object.phase(), "ready": is_ready, "deleted": is_deleted,
            "updated": latest.is_some_and(|it| hash(&it.normal) == hash(object)),
            "owners": object["metadata"]["ownerReferences"],
        });
        // The list of deletions has no objects.
        if !object.is_null() {
            *object = summary.into();
        }
        return true;
    }
    // These follow from which pods there are.
    let repeats_pods = [
        "Endpoints/",
        "EndpointSlice/",
        "PersistentVolumeClaim/",
        "ControllerRevision/",
        "ResourceQuota/",
    ];
    !repeats_pods.iter().any(|kind| key.starts_with(kind))
}

/// Whether the step does the same to two clusters that have chosen apart.
pub fn treats_all_alike(step: &Step) -> bool {
    matches!(
        step,
        Step::Pods(
            Pods::OfNthOwners(_),
            PodEvent::Run(_) | PodEvent::Terminate(_)
        )
    )
}

/// Whether it will matter which node was chosen, so that no later step can be compared.
pub fn has_unlike_nodes(view: &View) -> bool {
    let mut nodes = view.objects.of_kind("Node");
    nodes.any(|node| !node["spec"]["taints"].is_null())
}
