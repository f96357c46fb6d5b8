//! Recognises the partings that are about revisions, rollouts and pods.

use super::*;

/// Whether both programs have run the first cluster, and a user has deleted a revision or its owner.
pub fn may_have_lost_a_revision(played: &[Step]) -> bool {
    let deletes =
        |step: &Step| matches!(step.action(), Some(Step::Delete(it, _)) if it.kind() != "Pod");
    let swaps = |step: &Step| matches!(step, Step::Restart(Program::Upstream, _));
    played.iter().any(swaps) && played.iter().any(deletes)
}

/// Whether a revision that is gone had the template of another, under another hash.
pub fn has_two_hashes_for_one_template(view: &View) -> bool {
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

pub fn ends_a_rollout_early(ours: &View, upstream: &View) -> bool {
    let has_ended =
        |set: &Value| set["status"]["currentRevision"] == set["status"]["updateRevision"];
    pairs(ours, upstream, "StatefulSet").any(|(set, theirs)| {
        let has_condemned_pods =
            set["status"]["replicas"].as_u64() > set["spec"]["replicas"].as_u64();
        has_condemned_pods && has_ended(theirs) && !has_ended(set)
    })
}

/// Whether a node is silent that had reported that it wasn't Ready, and upstream has a Ready pod on it.
pub fn has_a_ready_pod_on_a_lost_node(upstream: &View, played: &[Step]) -> bool {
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
