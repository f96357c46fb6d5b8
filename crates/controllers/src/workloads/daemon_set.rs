//! DaemonSets: one pod on each node that may have it.

use k8s_openapi::api::core::v1::{PodSpec, Taint};
use plimsoll_model::items;
use plimsoll_model::selectors::{selects_node, tolerates};
use tokio::time::Instant;

use super::brakes::Brakes;
use super::history::{self, REVISION_LABEL};
use super::{ownership, pod_set};
use crate::engine::*;
use crate::nodes::taints;

const GENERATION_LABEL: &str = "pod-template-generation";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn start(cx: &Rc<Context>) {
    cx.follow(DAEMON_SETS);
    cx.follow_owned(PODS, DAEMON_SETS);
    cx.follow_owned(REVISIONS, DAEMON_SETS);
    cx.on(NODES, |cx, change| {
        if change.alters(|node| (node.labels.clone(), taints(node))) {
            cx.wake_all(cx.store.all(DAEMON_SETS));
        }
    });
    let brakes = Brakes::default();
    cx.reconcile(DAEMON_SETS, async move |cx, set| reconcile(cx, set, &brakes).await);
}

/// A node that should have a pod, or may keep the one that it has.
#[derive(Clone, Copy, Debug, Default)]
struct Place {
    is_wanted: bool,
    /// A pod there is leaving or has failed.
    is_occupied: bool,
    /// Whether its pod of the latest revision, or of an earlier one, is available.
    new: Option<bool>,
    old: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Create,
    DeleteOld,
}

/// `limits` are the most nodes that may be unavailable, and that may have two pods. `None` doesn't update.
fn plan(places: &[Place], limits: Option<(i64, i64)>) -> Vec<Option<Step>> {
    let (unavailable, surge) = limits.unwrap_or_default();
    let in_flux = |place: &&Place| match (place.new, place.old) {
        (Some(_), Some(_)) => true,
        _ if surge > 0 => false,
        (None, None) => place.is_wanted,
        (new, old) => new.or(old) == Some(false),
    };
    let mut allowance = if surge > 0 { surge } else { unavailable } - places.iter().filter(in_flux).count() as i64;
    let mut step = |place: &Place| match (place.new, place.old) {
        (None, None) => (place.is_wanted && (surge > 0 || !place.is_occupied)).then_some(Step::Create),
        (Some(new), Some(old)) => (surge == 0 || new || !old).then_some(Step::DeleteOld),
        (None, Some(is_available)) if limits.is_some() && (surge == 0 || place.is_wanted) => {
            allowance -= i64::from(is_available);
            (!is_available || allowance >= 0).then_some(if surge > 0 { Step::Create } else { Step::DeleteOld })
        }
        _ => None,
    };
    places.iter().map(&mut step).collect()
}

async fn reconcile(cx: &Context, set: &Object, brakes: &Brakes) -> Outcome {
    let pods = ownership::claim(cx, set, PODS).await?;
    if set.deleted.is_some() {
        return Ok(());
    }
    let whole = set.json();
    let (spec, revisions) = (&whole["spec"], history::record(cx, set, &whole, REVISION_LABEL).await?);
    let hash = revisions.last().map_or("", |latest| latest.object.label(REVISION_LABEL));
    let generation = whole["metadata"]["annotations"]["deprecated.daemonset.template.generation"].text();
    let template = template(set, &spec["template"], hash, generation);
    let wishes: PodSpec = serde_json::from_slice(template["spec"].to_string().as_bytes())?;
    let is_updated = |pod: &Object| {
        pod.label(REVISION_LABEL) == hash || (!generation.is_empty() && pod.label(GENERATION_LABEL) == generation)
    };
    let (min_ready, now) = (spec["minReadySeconds"].int(), now());

    let mut by_node = pod_set::group_by(&pods, |pod| pod.pod().target.clone());
    let (mut places, mut details, mut doomed, mut serving, mut misplaced) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new(), 0);
    for node in cx.store.all(NODES) {
        let here = by_node.remove(node.name()).unwrap_or_default();
        let (is_wanted, may_stay) = admits(&wishes, &node);
        misplaced += usize::from(!is_wanted && !here.is_empty());
        let (mut new, mut old, mut is_waiting) = (None::<Rc<Object>>, None::<Rc<Object>>, false);
        for pod in here.iter().filter(|pod| pod.deleted.is_none()) {
            let keeper = if is_updated(pod) { &mut new } else { &mut old };
            if may_stay && pod.is_active() && keeper.is_none() {
                *keeper = Some(pod.clone());
            } else if let Some(pause) = (may_stay && !pod.is_active())
                .then(|| brakes.pause(&set.uid, node.name(), &pod.uid, Instant::now()))
                .flatten()
            {
                cx.wake_in(&set.key, pause);
                is_waiting = true;
            } else {
                doomed.push(pod.clone());
            }
        }
        let available = |pod: &Option<Rc<Object>>| pod.as_ref().map(|pod| pod.pod().is_available(min_ready, now));
        if is_wanted {
            serving.push(old.clone().or(new.clone()).or(here.first().cloned()));
        }
        if may_stay {
            let is_occupied = here.iter().any(|pod| !pod.is_active());
            places.push(Place {
                is_wanted: is_wanted && !is_waiting,
                is_occupied,
                new: available(&new),
                old: available(&old),
            });
            details.push((node, old));
        }
    }
    // A pod on a node that is gone is the pod collector's. One that only waits for such a node is ours.
    doomed.extend(by_node.into_values().flatten().filter(|pod| pod.pod().node.is_empty() && pod.deleted.is_none()));
    let (wanted, rolling) = (serving.len(), &spec["updateStrategy"]["rollingUpdate"]);
    let limits = (spec["updateStrategy"]["type"] == "RollingUpdate").then(|| {
        let [unavailable, surge] =
            ["maxUnavailable", "maxSurge"].map(|field| rolling[field].share_of(wanted as i64, true));
        (unavailable.max(i64::from(surge == 0)), surge)
    });
    let mut new = Vec::new();
    for (step, (node, old)) in plan(&places, limits).into_iter().zip(details) {
        match step {
            Some(Step::Create) if new.len() < pod_set::BURST => new.push(pinned(template.clone(), node.name())),
            Some(Step::DeleteOld) => doomed.extend(old),
            _ => {}
        }
    }
    let outcome = pod_set::delete(cx, set, &doomed).await.and(pod_set::create(cx, set, new).await);

    pod_set::readiness(cx, set, &pods, min_ready);
    let (ready, available) = pod_set::readiness(cx, set, serving.iter().flatten(), min_ready);
    let status = json!({
        "observedGeneration": set.generation, "desiredNumberScheduled": wanted, "numberMisscheduled": misplaced,
        "currentNumberScheduled": serving.iter().flatten().count(),
        "updatedNumberScheduled": serving.iter().flatten().filter(|pod| is_updated(pod)).count(),
        "numberReady": ready, "numberAvailable": available, "numberUnavailable": wanted - available,
        "collisionCount": whole["status"]["collisionCount"], "conditions": whole["status"]["conditions"],
    });
    history::trim(cx, spec, &revisions, |it| {
        pods.iter().any(|pod| pod.label(REVISION_LABEL) == it.label(REVISION_LABEL))
    })
    .await?;
    cx.put_status(set, whole, status).await.and(outcome)
}

/// Whether the node should get a pod, and whether one may stay there.
fn admits(wishes: &PodSpec, node: &Object) -> (bool, bool) {
    let taints = taints(node);
    let bars = |effect: &str| {
        taints.iter().any(|it: &Taint| it.effect == effect && !tolerates(items(&wishes.tolerations), it))
    };
    let is_named = wishes.node_name.as_deref().is_none_or(|name| name.is_empty() || name == node.name());
    let may_stay = is_named && selects_node(wishes, node.name(), &node.labels) && !bars("NoExecute");
    (may_stay && !bars("NoSchedule"), may_stay)
}

/// A daemon puts up with a node's troubles, since it may be what ends them.
fn template(set: &Object, template: &Value, hash: &str, generation: &str) -> Value {
    let mut pod = pod_set::from_template(set, template);
    (pod["metadata"]["labels"][REVISION_LABEL], pod["metadata"]["labels"][GENERATION_LABEL]) =
        (json!(hash), json!(generation));
    let network = (pod["spec"]["hostNetwork"] == true).then_some("network-unavailable");
    let troubles = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"].into_iter().chain(network);
    for (name, effect) in [("not-ready", "NoExecute"), ("unreachable", "NoExecute")]
        .into_iter()
        .chain(troubles.map(|it| (it, "NoSchedule")))
    {
        let key = format!("node.kubernetes.io/{name}");
        pod["spec"]["tolerations"]
            .retain(|it| it["key"] != key || it["effect"] != effect || it["operator"] != "Exists");
        pod["spec"]["tolerations"].push(json!({"key": key, "operator": "Exists", "effect": effect}));
    }
    pod
}

fn pinned(mut pod: Value, node: &str) -> Value {
    let rule = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    pod["spec"]["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": [{"matchFields": [rule]}]});
    pod
}

#[cfg(test)]
mod tests {
    use super::Step::{Create, DeleteOld};
    use super::*;

    fn place(new: Option<bool>, old: Option<bool>) -> Place {
        Place { is_wanted: true, is_occupied: false, new, old }
    }

    #[test]
    fn an_update_takes_down_only_as_many_as_allowed_and_a_surge_none() {
        let (old, broken, starting) = (place(None, Some(true)), place(None, Some(false)), place(Some(false), None));
        assert_eq!(plan(&[old, old, old], Some((2, 0))), [Some(DeleteOld), Some(DeleteOld), None]);
        assert_eq!(plan(&[old, starting, broken], Some((2, 0))), [None, None, Some(DeleteOld)]);
        assert_eq!(plan(&[old, place(None, None)], None), [None, Some(Create)]);
        assert_eq!(plan(&[old, old, broken], Some((0, 1))), [Some(Create), None, Some(Create)]);
        let surging = [place(Some(false), Some(true)), place(Some(true), Some(true)), old];
        assert_eq!(plan(&surging, Some((0, 2))), [None, Some(DeleteOld), None]);
    }
}
