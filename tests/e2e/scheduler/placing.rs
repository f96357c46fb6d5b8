//! Where pods go, and what those are told that can't.

use std::collections::BTreeMap;

use super::cluster::*;
use crate::harness::*;

const ZONE: &str = "topology.kubernetes.io/zone";

/// Adds the pods, and counts them by the nodes that they get.
fn spread(cluster: &SchedulerCluster, pods: impl Iterator<Item = Value>) -> Vec<usize> {
    let names: Vec<_> = pods.map(|pod| cluster.add(pod).name().to_owned()).collect();
    let all = cluster.ns.pods().wait_all("every pod's node", |pods| {
        pods.iter().all(|pod| !node_of(pod).is_empty())
    });
    let mut counts = BTreeMap::new();
    for pod in all
        .iter()
        .filter(|pod| names.iter().any(|name| name == pod.name()))
    {
        *counts.entry(node_of(pod)).or_default() += 1;
    }
    counts.into_values().collect()
}

/// With the default sizes that scoring assumes for such pods, ten of them fill a node.
pub fn pods_without_requests_spread_evenly(cluster: &SchedulerCluster) {
    let each = if long() { 125 } else { 25 };
    cluster.add_nodes((0..10).map(|number| node(&format!("n{number}"), "1")));
    assert_eq!(
        spread(
            cluster,
            (0..10 * each).map(|number| idle_pod(&format!("p{number}")))
        ),
        [each; 10]
    );
    let message = format!(
        "Successfully assigned {}/p0 to {}",
        cluster.ns.name,
        cluster.bound("p0")
    );
    assert_eq!(
        cluster.ns.event("p0", "Scheduled", &message)["reportingComponent"],
        "default-scheduler"
    );
    assert!(
        cluster.sandbox.log("scheduler").lines().count() < 5,
        "{}",
        cluster.sandbox.log("scheduler")
    );
}

pub fn a_pod_that_does_not_fit_is_told_once_and_waits_for_what_could_help(
    cluster: &SchedulerCluster,
) {
    let ns = &cluster.ns;
    cluster.add_nodes([
        node("a", "2"),
        node("b", "2").spec(json!({"taints": [{"key": "k", "effect": "NoSchedule"}]})),
    ]);
    assert_eq!(cluster.place(sized("occupant", "1")), "a");
    let versions = ns.history("large");
    let events = ns.events("large");
    cluster.add(sized("large", "2"));
    let message = "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated \
                   taint(s). preemption: 0/2 nodes are available: 1 No preemption victims found \
                   for incoming pod, 1 Preemption is not helpful for scheduling.";
    assert_eq!(
        cluster
            .wait_for_message("large", message)
            .condition("PodScheduled")["reason"],
        "Unschedulable"
    );
    let event = events.wait("the event", |event| event["reason"] == "FailedScheduling");
    assert_eq!(
        (event["message"].text(), &event["type"], &event["count"]),
        (message, &json!("Warning"), &json!(1))
    );

    for number in 0..20 {
        cluster.api.patch(
            &format!("{NODES}/a"),
            &json!({"metadata": {"annotations": {"beat": number.to_string()}}}),
        );
        assert_eq!(cluster.place(idle_pod(&format!("bystander-{number}"))), "a");
    }
    assert_eq!((versions.versions().len(), events.versions().len()), (2, 1));

    cluster.add_node(node("c", "1"));
    let again = events.wait("the new count of nodes", |event| {
        event["message"]
            .text()
            .contains("0/3 nodes are available: 1 node")
    });
    assert!(
        again.uid() == event.uid() && again["count"].as_u64() > Some(1),
        "{again}"
    );
    cluster.remove(&ns.path("pods/occupant"));
    assert_eq!(cluster.bound("large"), "a");
    assert_eq!(ns.pod("large")["status"]["conditions"].items().len(), 1);
}

pub fn gates_other_schedulers_and_resource_claims_hold_a_pod_back(cluster: &SchedulerCluster) {
    cluster.add_nodes([node("a", "1")]);
    cluster.add(idle_pod("gated").spec(json!({"schedulingGates": [{"name": "wait"}]})));
    cluster.add(idle_pod("foreign").spec(json!({"schedulerName": "other"})));
    cluster.add(
        idle_pod("claimant")
            .spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]})),
    );
    cluster.wait_for_message("claimant", "spec.resourceClaims is not supported");
    assert_eq!(cluster.place(idle_pod("later")), "a");
    assert_eq!(
        cluster.ns.pod("gated").condition("PodScheduled")["reason"],
        "SchedulingGated"
    );
    assert_eq!(
        cluster.ns.pod("foreign").condition("PodScheduled"),
        &Value::Null
    );
    cluster
        .ns
        .patch("pod/gated", json!({"spec": {"schedulingGates": null}}));
    assert_eq!(cluster.bound("gated"), "a");
}

/// Old pods crowd one zone, and a fourth zone is tainted. See kubernetes/kubernetes#98215.
pub fn a_rollout_spreads_each_revision_over_the_zones_that_it_may_use(cluster: &SchedulerCluster) {
    let zoned = |name| node(name, "4").metadata(json!({"labels": {ZONE: name}}));
    cluster.add_nodes([
        zoned("a"),
        zoned("b"),
        zoned("c"),
        zoned("d").spec(json!({"taints": [{"key": "k", "effect": "NoSchedule"}]})),
    ]);
    let replica = |revision: &str, number: usize, taints: &str| {
        let rule = json!({
            "topologyKey": ZONE,
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": taints,
            "labelSelector": {"matchLabels": {"app": "web"}},
            "matchLabelKeys": ["pod-template-hash"],
        });
        idle_pod(&format!("{revision}-{number}"))
            .metadata(json!({"labels": {"app": "web", "pod-template-hash": revision}}))
            .spec(json!({"topologySpreadConstraints": [rule]}))
    };
    assert_eq!(
        spread(
            cluster,
            (0..4).map(|number| replica("old", number, "Honor").spec(json!({"nodeName": "a"})))
        ),
        [4]
    );
    assert_eq!(
        spread(
            cluster,
            (0..9).map(|number| replica("new", number, "Honor"))
        ),
        [3, 3, 3]
    );
    cluster.add(replica("new", 9, "Ignore"));
    cluster.wait_for_message(
        "new-9",
        "3 node(s) didn't match pod topology spread constraints",
    );
}

pub fn a_refused_binding_frees_its_room(cluster: &SchedulerCluster) {
    let group = "/apis/admissionregistration.k8s.io/v1";
    let name = json!({"name": "veto"});
    let rule = json!({
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/binding"],
    });
    let validation = json!({"expression": "request.name != 'vetoed'", "message": "not this one"});
    let policy = json!({
        "metadata": name,
        "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]},
    });
    cluster
        .api
        .post(&format!("{group}/validatingadmissionpolicies"), &policy);
    let binding =
        json!({"metadata": name, "spec": {"policyName": "veto", "validationActions": ["Deny"]}});
    cluster.api.post(
        &format!("{group}/validatingadmissionpolicybindings"),
        &binding,
    );
    let trial = json!({"metadata": {"name": "vetoed"}, "target": {"name": "a"}});
    eventually("the policy to hold", || {
        let answer = block_on(
            cluster
                .api
                .client
                .post::<Value>(&cluster.ns.path("pods/vetoed/binding"), &trial),
        );
        answer
            .unwrap_err()
            .to_string()
            .contains("not this one")
            .then_some(())
    });
    cluster.add_nodes([node("a", "1")]);
    cluster.add(sized("vetoed", "1"));
    assert_eq!(
        cluster
            .wait_for_message("vetoed", "not this one")
            .condition("PodScheduled")["reason"],
        "SchedulerError"
    );
    assert_eq!(cluster.place(sized("next", "1")), "a");
    cluster.remove(&format!("{group}/validatingadmissionpolicybindings/veto"));
    cluster.remove(&cluster.ns.path("pods/next"));
    assert_eq!(cluster.bound("vetoed"), "a");
}

pub fn profiles_have_their_own_strategies(cluster: &SchedulerCluster) {
    let fit =
        json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}});
    cluster.configure(json!({
        "profiles": [
            {"schedulerName": "default-scheduler"},
            {"schedulerName": "packer", "pluginConfig": [fit]},
        ],
    }));
    cluster.add_nodes(["a", "b", "c"].map(|name| node(name, "4")));
    let pods = |scheduler: &'static str| {
        (0..6).map(move |number| {
            idle_pod(&format!("{scheduler}-{number}")).spec(json!({"schedulerName": scheduler}))
        })
    };
    assert_eq!(spread(cluster, pods("default-scheduler")), [2, 2, 2]);
    assert_eq!(spread(cluster, pods("packer")), [6]);
}
