//! Tests of the DaemonSet's plan. The set is rolling from the image `old` to the image `new`.

use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::placement::Eligibility::{MayKeepRunning, MustNotRun, ShouldRun};
use super::placement::{add_tolerations, eligibility, pin_to_node};
use super::plan::{Inputs, Plan, plan};
use crate::cache::resource::{DAEMON_SETS, NODES};
use crate::cache::{Object, Typed};
use crate::pods::control::pod_from_template;
use crate::testing::{self, NOW, with, written};
use crate::views::daemon_set::DaemonSet;
use crate::workloads::backoff::FailedPodBackoff;
use crate::workloads::fixtures::{names, pod, revision, template};
use crate::workloads::history::History;

fn node(name: &str, taints: Value) -> Rc<Object> {
    let metadata = json!({"name": name, "labels": {"disk": "fast"}});
    let whole = json!({"metadata": metadata, "spec": {"taints": taints}});
    testing::object(NODES, &whole)
}

/// The pod `NODE-IMAGE`.
fn daemon(node: &str, image: &str, changes: Value) -> Rc<Object> {
    let mut whole = changes;
    whole["metadata"]["labels"]["controller-revision-hash"] = json!(image);
    if whole["spec"].is_null() {
        whole["spec"]["nodeName"] = json!(node);
    }
    pod(&format!("{node}-{image}"), whole)
}

fn affinity(terms: Value) -> Value {
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    json!({"nodeAffinity": {required: {"nodeSelectorTerms": terms}}})
}

fn pinned_to(node: &str) -> Value {
    let rule = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    affinity(json!([{"matchFields": [rule]}]))
}

/// A set on the nodes `a` and `b`, and a third, `tainted`, that takes no new pod.
struct Fixture {
    set: Typed<DaemonSet>,
    history: History,
    pods: Vec<Rc<Object>>,
    nodes: Vec<Rc<Object>>,
}

impl Fixture {
    fn new(spec: Value, pods: Vec<Rc<Object>>) -> Self {
        let annotations = json!({"deprecated.daemonset.template.generation": "3"});
        let whole = json!({
            "metadata": {"name": "web", "uid": "set", "generation": 5, "annotations": annotations},
            "spec": {
                "template": template("new"),
                "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
            },
        });
        let set: Typed<DaemonSet> =
            testing::typed(DAEMON_SETS, &with(whole, json!({"spec": spec})));
        let revisions = [revision("older", 1), revision("old", 2), revision("new", 3)];
        let tainted = node("tainted", json!([{"key": "k", "effect": "NoSchedule"}]));
        Self {
            history: History::new(&set.spec.template, &revisions).unwrap(),
            set,
            pods,
            nodes: vec![node("a", json!([])), node("b", json!([])), tainted],
        }
    }

    /// The plan, `waited` seconds after one for the same objects.
    fn plan_after(&self, waited: u64) -> Plan<'_> {
        let inputs = Inputs {
            set: &self.set,
            history: &self.history,
            pods: &self.pods,
            nodes: &self.nodes,
        };
        let backoff = &mut FailedPodBackoff::default();
        let start = Instant::now();
        plan(&inputs, backoff, NOW, start);
        plan(&inputs, backoff, NOW, start + Duration::from_secs(waited))
    }
}

#[test]
fn each_eligible_node_gets_one_updated_pod() {
    let usual = || json!({});
    let limits = |limits| json!({"updateStrategy": {"rollingUpdate": limits}});
    let surge = limits(json!({"maxSurge": "10%", "maxUnavailable": 0}));
    let at_once = limits(json!({"maxUnavailable": "100%"}));
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    let only_b = json!({"template": {"spec": {"nodeName": "b"}}});
    // Each case: the pods as `NODE-IMAGE`, the nodes that get a pod, and the pods to delete.
    for (case, spec, pods, create_on, delete) in [
        ("a new set", usual(), "", "a b", ""),
        ("settled", usual(), "a-new b-new tainted-new", "", ""),
        ("on a lost node", usual(), "a-new b-new gone-new", "", ""),
        ("an update", usual(), "a-old b-old", "", "a-old"),
        ("all at once", at_once, "a-old b-old", "", "a-old b-old"),
        ("a surge", surge, "a-old b-old", "a", ""),
        ("OnDelete", on_delete, "a-old b-old", "", ""),
        ("no longer selected", only_b, "a-new", "b", "a-new"),
    ] {
        let words = pods.split_whitespace().filter_map(|it| it.split_once('-'));
        let pods = words.map(|(node, image)| daemon(node, image, json!({})));
        let fixture = Fixture::new(spec, pods.collect());
        let plan = fixture.plan_after(0);
        assert_eq!(plan.create_on.join(" "), create_on, "{case}");
        assert_eq!(names(&plan.delete), delete, "{case}");
    }
}

#[test]
fn the_state_of_one_pod_decides_whether_it_goes() {
    let unbound = |node| json!({"spec": {"nodeName": null, "affinity": pinned_to(node)}});
    let failed = || json!({"status": {"phase": "Failed"}});
    let failed_and_deleted = with(failed(), json!({"metadata": {"deletionTimestamp": NOW}}));
    let generation = json!({"metadata": {"labels": {"pod-template-generation": "3"}}});
    // Each case: the pod beside `b-new`, and the seconds waited.
    for (case, image, changes, waited, create_on, delete) in [
        ("waits for its node", "new", unbound("a"), 0, "", ""),
        ("waits in vain", "new", unbound("gone"), 0, "a", "a-new"),
        ("in back-off", "new", failed(), 0, "", ""),
        ("after back-off", "new", failed(), 1, "", "a-new"),
        ("all but gone", "new", failed_and_deleted, 0, "a", ""),
        ("updated by generation", "other", generation, 0, "", ""),
    ] {
        let pods = vec![daemon("a", image, changes), daemon("b", "new", json!({}))];
        let fixture = Fixture::new(json!({}), pods);
        let plan = fixture.plan_after(waited);
        assert_eq!(plan.create_on.join(" "), create_on, "{case}");
        assert_eq!(names(&plan.delete), delete, "{case}");
        assert_eq!(plan.requeue_after.is_some(), case == "in back-off");
    }
}

#[test]
fn selectors_and_taints_decide_where_a_pod_may_run() {
    let taint = |key: &str, effect: &str| json!([{"key": key, "effect": effect}]);
    let no_network = || taint("node.kubernetes.io/network-unavailable", "NoSchedule");
    let not_ready = taint("node.kubernetes.io/not-ready", "NoExecute");
    let tolerant = json!({"tolerations": [{"key": "k", "operator": "Exists"}]});
    let on_disk = |disk| json!({"nodeSelector": {"disk": disk}});
    for (spec, taints, expected) in [
        (on_disk("fast"), json!([]), ShouldRun),
        (on_disk("slow"), json!([]), MustNotRun),
        (json!({"affinity": pinned_to("b")}), json!([]), MustNotRun),
        (json!({}), taint("k", "PreferNoSchedule"), ShouldRun),
        (json!({}), taint("k", "NoExecute"), MustNotRun),
        (tolerant, taint("k", "NoExecute"), ShouldRun),
        (json!({}), not_ready, ShouldRun),
        (json!({}), no_network(), MayKeepRunning),
        (json!({"hostNetwork": true}), no_network(), ShouldRun),
    ] {
        let case = format!("{spec} {taints}");
        let mut spec = testing::view(&spec);
        add_tolerations(&mut spec);
        assert_eq!(eligibility(&spec, &node("a", taints)), expected, "{case}");
    }
}

#[test]
fn a_new_pod_is_pinned_to_its_node_and_keeps_the_rest_of_its_template() {
    let key = "node.kubernetes.io/not-ready";
    let not_ready = json!({"key": key, "operator": "Exists", "effect": "NoExecute"});
    let own = json!({"key": "own", "future": 1});
    let by_label = json!([{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}]);
    let others = json!({"podAffinity": {"future": 2}, "nodeAffinity": {"future": 3}});
    let spec = json!({
        "tolerations": [with(not_ready.clone(), json!({"tolerationSeconds": 5})), own],
        "affinity": with(affinity(by_label), others.clone()),
    });
    let fixture = Fixture::new(json!({"template": {"spec": spec}}), Vec::new());
    let template = fixture.plan_after(0).template;
    let mut pod = pod_from_template(&fixture.set.object, &template, "web-x");
    pin_to_node(&mut pod.spec, "a");
    let pod = json!(pod);
    let labels = &pod["metadata"]["labels"];
    assert_eq!(labels["controller-revision-hash"], "new");
    assert_eq!(labels["pod-template-generation"], "3");
    assert_eq!(pod["spec"]["affinity"], with(pinned_to("a"), others));
    let tolerations = pod["spec"]["tolerations"].as_array().unwrap();
    assert_eq!(tolerations[..2], [not_ready, own]);
    assert_eq!(tolerations.len(), 7);
}

#[test]
fn the_status_counts_nodes_and_then_settles() {
    let just_ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": NOW});
    let pods = vec![
        daemon("a", "old", json!({})),
        daemon("b", "new", json!({"status": {"conditions": [just_ready]}})),
        daemon("tainted", "old", json!({})),
        daemon("gone", "old", json!({})),
    ];
    let spec = json!({"minReadySeconds": 10, "revisionHistoryLimit": 0});
    let mut fixture = Fixture::new(spec, pods);
    let plan = fixture.plan_after(0);
    assert_eq!(names(&plan.expired_revisions), "web-older");
    assert_eq!(plan.requeue_at, Some(NOW.plus_seconds(11)));
    let stored = written(&plan.status.unwrap());
    let expected = json!({
        "observedGeneration": 5,
        "desiredNumberScheduled": 2,
        "currentNumberScheduled": 2,
        "updatedNumberScheduled": 1,
        "numberMisscheduled": 1,
        "numberReady": 2,
        "numberAvailable": 1,
        "numberUnavailable": 1,
    });
    assert_eq!(stored["status"], expected);
    fixture.set = testing::typed(DAEMON_SETS, &stored);
    assert_eq!(fixture.plan_after(0).status, None);
}
