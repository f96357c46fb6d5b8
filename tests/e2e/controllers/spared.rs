//! What the workload controllers must leave alone, because kube-controller-manager does. No pod
//! here gets a node.

use std::cell::RefCell;
use std::collections::HashSet;

use super::support::*;
use crate::harness::*;

fn claim_templates() -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": spec}]})
}

/// This needs three simulated nodes.
pub fn a_daemon_set_whose_new_pods_fail_stops_at_one_node(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let history = ns.pods();
    ns.create([unplaced_workload("DaemonSet", "agent", json!({}))]);
    for pod in history
        .wait_all("three pods", |pods| pods.len() == 3)
        .iter()
    {
        make_ready(ns, pod.name());
    }
    let is_available = |set: &Value| set["status"]["numberAvailable"] == 3;
    sandbox.api.wait(
        &ns.collection("apps", "daemonsets"),
        "agent",
        "all to be available",
        is_available,
    );
    ns.patch(
        "daemonset/agent",
        json!({"spec": {"template": {"metadata": {"labels": {"broken": "yes"}}}}}),
    );
    let is_new = |pod: &Value| pod["metadata"]["labels"]["broken"] == "yes";
    let failed = RefCell::new(HashSet::new());
    for _ in 0..3 {
        let pod = history.wait("another new pod", |pod| {
            is_new(pod) && !failed.borrow().contains(pod.uid())
        });
        set_status(ns, pod.name(), json!({"phase": "Failed"}));
        failed.borrow_mut().insert(pod.uid().to_owned());
    }
    assert_eq!(
        sandbox
            .api
            .list(&ns.path("pods"))
            .iter()
            .filter(|pod| !is_new(pod))
            .count(),
        2
    );
    ns.kubectl(&["delete", "daemonset/agent"]);
}

#[test]
fn a_job_started_by_hand_is_not_replaced_and_holds_no_run_back() {
    let ns = Namespace::shared();
    let crons = ns.collection("batch", "cronjobs");
    let jobs = ns.collection("batch", "jobs");
    let job = json!({"template": template("job").spec(json!({"restartPolicy": "Never"}))})
        .with(unplaced());
    for (name, policy) in [("replace", "Replace"), ("forbid", "Forbid")] {
        let spec = json!({
            "schedule": "0 0 29 2 *",
            "concurrencyPolicy": policy,
            "jobTemplate": {"spec": job},
        });
        ns.create([object("CronJob", name).with(json!({"apiVersion": "batch/v1", "spec": spec}))]);
        let manual = format!("manual-{name}");
        ns.kubectl(&["create", "job", &manual, &format!("--from=cronjob/{name}")]);
        ns.sandbox.api.wait(&jobs, &manual, "its start", |job| {
            job["status"]["active"] == 1
        });
        // This makes the last leap day due.
        let long_ago = json!({"status": {"lastScheduleTime": "2001-01-01T00:00:00Z"}});
        ns.sandbox
            .api
            .patch(&format!("{crons}/{name}/status"), &long_ago);
        let has_run = |cron: &Value| cron["status"]["lastScheduleTime"].text() > "2002";
        let cron = ns.sandbox.api.wait(&crons, name, "a run", has_run);
        assert!(
            ns.sandbox.api.find(&format!("{jobs}/{manual}")).is_some(),
            "{manual} was deleted"
        );
        assert!(
            matches!(cron["status"]["active"].items(), [only] if only["name"] != manual),
            "{cron}"
        );
    }
    ns.kubectl(&["delete", "cronjobs", "--all"]);
}

#[test]
fn a_template_in_another_spelling_rolls_nothing() {
    let ns = Namespace::shared();
    let claim = claim_templates()["volumeClaimTemplates"][0]["spec"].take();
    let volumes = json!({
        "volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}],
    });
    let set = unplaced_workload(
        "StatefulSet",
        "db",
        json!({"replicas": 0, "template": {"spec": volumes}}),
    );
    let sets = ns.collection("apps", "statefulsets");
    let mut template =
        ns.sandbox.api.post(&format!("{sets}?dryRun=All"), &set)["spec"]["template"].take();
    // The template is made to look as Kubernetes 1.33 wrote it, and to lack one default.
    template["metadata"]["creationTimestamp"] = Value::Null;
    template["spec"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"]["metadata"] =
        json!({"creationTimestamp": null});
    let template = template
        .spec(json!({"dnsPolicy": null}))
        .with(json!({"$patch": "replace"}));
    let mut revision =
        object("ControllerRevision", "db-old").metadata(json!({"labels": {"app": "db"}}));
    revision = revision.with(json!({"apiVersion": "apps/v1", "revision": 1}));
    revision["data"] = json!({"spec": {"template": template}});
    // The controllers have one watch for each kind, so a later revision's adoption shows that they
    // have seen this one.
    let witness = revision
        .clone()
        .metadata(json!({"name": "witness", "labels": {"app": "witness"}}));
    ns.create([
        revision,
        witness,
        unplaced_workload("StatefulSet", "witness", json!({"replicas": 0})),
    ]);
    let is_adopted = |revision: &Value| revision["metadata"]["ownerReferences"].is_array();
    ns.sandbox.api.wait(
        &ns.collection("apps", "controllerrevisions"),
        "witness",
        "its adoption",
        is_adopted,
    );
    ns.create([set]);
    assert_eq!(
        observed(&ns, "statefulsets", "db")["status"]["updateRevision"],
        "db-old"
    );

    ns.create([unplaced_workload("Deployment", "web", json!({}))]);
    let revision_with = |limit: &str| {
        ns.kubectl(&[
            "set",
            "resources",
            "deployment/web",
            &format!("--limits=memory={limit}"),
        ]);
        observed(&ns, "deployments", "web")["metadata"]["annotations"]
            ["deployment.kubernetes.io/revision"]
            .clone()
    };
    assert_eq!(revision_with("1Gi"), revision_with("1073741824"));
}

#[test]
fn a_replica_set_adopts_no_pod_that_has_ended() {
    let ns = Namespace::shared();
    let orphan = |name| {
        idle_pod(name)
            .metadata(json!({"labels": {"app": "web"}}))
            .spec(json!({"schedulerName": "none"}))
    };
    ns.create([orphan("ended")]);
    set_status(&ns, "ended", json!({"phase": "Succeeded"}));
    // The controller hears of this pod after the one that has ended.
    ns.create([
        orphan("running"),
        unplaced_workload("ReplicaSet", "web", json!({"replicas": 0})),
    ]);
    ns.gone("running");
    assert_eq!(ns.pod("ended")["metadata"]["ownerReferences"], Value::Null);
}

#[test]
fn an_expired_replica_set_with_the_orphan_finalizer_leaves_its_dependents() {
    let ns = Namespace::shared();
    let sets = ns
        .sandbox
        .api
        .history(&ns.collection("apps", "replicasets"));
    ns.create([unplaced_workload(
        "Deployment",
        "web",
        json!({"replicas": 0, "revisionHistoryLimit": 0}),
    )]);
    let old = sets.wait("its set", |_| true);
    let owner = json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": old.name(),
        "uid": old.uid(),
    });
    ns.create([object("ConfigMap", "kept").metadata(json!({"ownerReferences": [owner]}))]);
    ns.patch(
        &format!("replicaset/{}", old.name()),
        json!({"metadata": {"finalizers": ["orphan"]}}),
    );
    ns.kubectl(&["rollout", "restart", "deployment/web"]);
    sets.wait_all("the old set to go", |sets| {
        sets.iter().all(|set| set.uid() != old.uid())
    });
    assert_eq!(
        ns.sandbox.api.get(&ns.path("configmaps/kept"))["metadata"]["ownerReferences"],
        Value::Null
    );
}

#[test]
fn a_budget_without_a_limit_allows_no_eviction() {
    let ns = Namespace::shared();
    let budget = object("PodDisruptionBudget", "web").with(json!({"apiVersion": "policy/v1"}));
    ns.create([
        idle_pod("web").spec(json!({"schedulerName": "none"})),
        budget.spec(json!({"selector": {}})),
    ]);
    make_ready(&ns, "web");
    let budgets = ns.collection("policy", "poddisruptionbudgets");
    let budget = ns.sandbox.api.wait(&budgets, "web", "a healthy pod", |it| {
        it["status"]["currentHealthy"] == 1
    });
    assert_eq!(budget["status"]["disruptionsAllowed"], 0);
}

#[test]
fn a_budget_follows_a_change_of_scale_that_changes_no_pod() {
    let ns = Namespace::shared();
    let budget = object("PodDisruptionBudget", "db").with(json!({"apiVersion": "policy/v1"}));
    let spec = json!({"selector": {"matchLabels": {"app": "db"}}, "maxUnavailable": 1});
    ns.create([
        unplaced_workload("StatefulSet", "db", json!({})),
        budget.spec(spec),
    ]);
    let budgets = ns.collection("policy", "poddisruptionbudgets");
    // The first pod is never Ready, so no other comes.
    for replicas in [1, 3, 5] {
        ns.patch("statefulset/db", json!({"spec": {"replicas": replicas}}));
        ns.sandbox.api.wait(&budgets, "db", "the new scale", |it| {
            it["status"]["expectedPods"] == replicas
        });
    }
}

#[test]
fn a_stateful_set_whose_new_pods_are_refused_keeps_its_old_ones_and_makes_one_claim() {
    let ns = Namespace::shared();
    ns.create([unplaced_workload(
        "StatefulSet",
        "db",
        claim_templates().with(json!({"podManagementPolicy": "Parallel"})),
    )]);
    let first = ns.wait("db-0", "its creation", |_| true);
    let refused = json!({"spec": {"serviceAccountName": "absent"}});
    for replicas in [2, i32::MAX] {
        let spec = json!({"ordinals": {"start": 1}, "replicas": replicas, "template": refused});
        ns.patch("statefulset/db", json!({"spec": spec}));
        observed(&ns, "statefulsets", "db");
        assert_eq!(
            ns.sandbox
                .api
                .list(&ns.path("pods"))
                .iter()
                .map(ObjectExt::uid)
                .collect::<Vec<_>>(),
            [first.uid()]
        );
        assert_eq!(
            ns.sandbox
                .api
                .list(&ns.path("persistentvolumeclaims"))
                .len(),
            2
        );
    }
}

#[test]
fn a_claim_is_marked_to_go_with_its_pod_only_when_the_scale_down_goes_ahead() {
    let ns = Namespace::shared();
    let spec =
        json!({"replicas": 2, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}});
    ns.create([unplaced_workload(
        "StatefulSet",
        "db",
        claim_templates().with(spec),
    )]);
    ns.wait("db-0", "its creation", |_| true);
    make_ready(&ns, "db-0");
    ns.wait("db-1", "its creation", |_| true);
    let await_ready = |count: u64| {
        let has = |set: &Value| {
            set["status"]["readyReplicas"].as_u64().unwrap_or(0) == count
                && set["status"]["replicas"] == 2
        };
        ns.sandbox.api.wait(
            &ns.collection("apps", "statefulsets"),
            "db",
            "its count of Ready pods",
            has,
        );
    };
    await_ready(1);
    set_status(
        &ns,
        "db-0",
        json!({"conditions": [{"type": "Ready", "status": "False"}]}),
    );
    await_ready(0);
    ns.kubectl(&["scale", "statefulset/db", "--replicas=1"]);
    observed(&ns, "statefulsets", "db");
    let claim = ns.path("persistentvolumeclaims/data-db-1");
    assert_eq!(
        ns.sandbox.api.get(&claim)["metadata"]["ownerReferences"],
        Value::Null
    );
    make_ready(&ns, "db-0");
    let claims = ns
        .sandbox
        .api
        .history_of(&ns.path("persistentvolumeclaims"), "data-db-1");
    claims.wait_all("the claim to go", <[Value]>::is_empty);
}
