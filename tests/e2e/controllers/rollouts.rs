//! Deployments, StatefulSets and DaemonSets, driven by kubectl.

use std::collections::{BTreeSet, HashMap};

use super::support::*;
use crate::harness::*;

fn finish(ns: &Namespace, object: &str) {
    ns.kubectl(&["rollout", "status", object]);
}

fn images(pods: &[Value]) -> BTreeSet<&str> {
    pods.iter()
        .map(|pod| pod["spec"]["containers"][0]["image"].text())
        .collect()
}

fn revisions(ns: &Namespace, object: &str) -> Vec<u32> {
    ns.kubectl(&["rollout", "history", object])
        .lines()
        .filter_map(|line| line.split(' ').next()?.parse().ok())
        .collect()
}

/// The fewest and the most pods that passed `counts` at any one moment, starting when there first
/// were `from` of them.
fn extremes(history: &History, from: usize, counts: impl Fn(&Value) -> bool) -> (usize, usize) {
    let mut now = HashMap::new();
    let totals = history.versions().into_iter().map(|pod| {
        now.insert(pod.uid().to_owned(), is_alive(&pod) && counts(&pod));
        now.values().filter(|counted| **counted).count()
    });
    let totals: Vec<_> = totals.skip_while(|total| *total < from).collect();
    let fewest = totals
        .iter()
        .min()
        .expect("there never were that many pods");
    (*fewest, *totals.iter().max().unwrap())
}

pub fn kubectl_drives_a_deployment(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let web = "deployment/web";
    ns.create([workload(
        "Deployment",
        "web",
        json!({"replicas": 8, "revisionHistoryLimit": 2}),
    )]);
    finish(ns, web);
    let history = ns.pods();
    let sets = sandbox.api.history(&ns.collection("apps", "replicasets"));
    ns.kubectl(&["set", "image", web, "main=second"]);
    finish(ns, web);
    assert_eq!(images(&settled(ns, 8)), ["second"].into());
    assert!(extremes(&history, 8, |pod| pod.is("Ready")).0 >= 6);
    let mut sizes = HashMap::new();
    for set in sets.versions() {
        sizes.insert(
            set.name().to_owned(),
            set["spec"]["replicas"].as_u64().unwrap(),
        );
        assert!(sizes.values().sum::<u64>() <= 10, "{sizes:?}");
    }

    ns.kubectl(&["rollout", "undo", web]);
    finish(ns, web);
    assert_eq!(
        (images(&settled(ns, 8)), revisions(ns, web)),
        ([BUSYBOX].into(), vec![2, 3])
    );
    ns.kubectl(&["rollout", "pause", web]);
    ns.kubectl(&["set", "image", web, "main=third"]);
    ns.kubectl(&["scale", web, "--replicas=3"]);
    assert_eq!(images(&settled(ns, 3)), [BUSYBOX].into());
    ns.kubectl(&["rollout", "resume", web]);
    finish(ns, web);
    let before = settled(ns, 3);
    ns.kubectl(&["rollout", "restart", web]);
    finish(ns, web);
    assert!(
        settled(ns, 3)
            .iter()
            .all(|pod| before.iter().all(|old| old.uid() != pod.uid()))
    );
    sets.wait_all("the history to be trimmed", |sets| sets.len() == 3);
    assert_eq!(revisions(ns, web), [3, 4, 5]);
}

pub fn recreate_waits_for_the_old_pods_and_a_stuck_rollout_times_out(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let spec =
        json!({"replicas": 3, "strategy": {"type": "Recreate"}, "progressDeadlineSeconds": 2});
    ns.create([workload("Deployment", "db", spec)]);
    settled(ns, 3);
    let history = ns.pods();
    ns.patch("deployment/db", json!({"spec": unplaced()}));
    let is_late = |it: &Value| {
        it.condition("Progressing")["reason"] == "ProgressDeadlineExceeded"
            && it["status"]["updatedReplicas"] == 3
    };
    sandbox.api.wait(
        &ns.collection("apps", "deployments"),
        "db",
        "its deadline",
        is_late,
    );
    assert!(
        ns.kubectl_command()
            .args(["rollout", "status", "deployment/db"])
            .run()
            .failure()
            .contains("progress deadline")
    );
    let schedulers: Vec<_> = history
        .versions()
        .iter()
        .map(|pod| pod["spec"]["schedulerName"].text().to_owned())
        .collect();
    assert!(
        schedulers.is_sorted() && schedulers.last().unwrap() == "none",
        "{schedulers:?}"
    );
}

pub fn stateful_and_daemon_sets_roll_and_roll_back(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    for (kind, spec) in [
        ("StatefulSet", json!({"replicas": 3})),
        ("DaemonSet", json!({})),
    ] {
        let object = &format!("{kind}/set");
        ns.create([workload(kind, "set", spec)]);
        finish(ns, object);
        let history = ns.pods();
        for (command, image) in [
            (&["set", "image", object, "main=second"][..], "second"),
            (&["rollout", "undo", object], BUSYBOX),
        ] {
            ns.kubectl(command);
            finish(ns, object);
            assert_eq!(images(&settled(ns, 3)), [image].into());
        }
        assert_eq!(
            (
                revisions(ns, object),
                extremes(&history, 3, |pod| pod.is("Ready")),
                count_ever_seen(&history)
            ),
            (vec![2, 3], (2, 3), 9)
        );
        ns.kubectl(&["delete", object, "--cascade=foreground"]);
        settled(ns, 0);
    }
}

/// The oldest pods are the ones that crowd a zone. See kubernetes/kubernetes#98215.
pub fn scaling_down_takes_from_the_fullest_zone(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let zoned = |zone: &str| json!({"template": {"spec": {"nodeSelector": {ZONE: zone}}}});
    ns.create([workload(
        "ReplicaSet",
        "web",
        zoned("a").with(json!({"replicas": 4})),
    )]);
    settled(ns, 4);
    for (zone, replicas) in [("b", 5), ("c", 6)] {
        ns.patch(
            "replicaset/web",
            json!({"spec": zoned(zone).with(json!({"replicas": replicas}))}),
        );
        settled(ns, replicas);
    }
    ns.kubectl(&["scale", "replicaset/web", "--replicas=3"]);
    assert_eq!(
        settled(ns, 3)
            .iter()
            .map(|pod| pod["spec"]["nodeSelector"][ZONE].text())
            .collect::<BTreeSet<_>>(),
        ["a", "b", "c"].into()
    );
}

/// See kubernetes/kubernetes#66811.
pub fn a_drain_waits_for_a_budget_that_names_the_blocker(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let budget = object("PodDisruptionBudget", "web").with(json!({"apiVersion": "policy/v1"}));
    let stray = idle_pod("stray")
        .metadata(json!({"labels": {"app": "web"}}))
        .spec(json!({"schedulerName": "none"}));
    ns.create([
        workload("Deployment", "web", json!({"replicas": 3})),
        budget.spec(json!({"minAvailable": 3, "selector": {"matchLabels": {"app": "web"}}})),
    ]);
    let node = settled(ns, 3)[0]["spec"]["nodeName"].text().to_owned();
    ns.create([stray]);
    let history = ns.pods();
    std::thread::scope(|scope| {
        scope.spawn(|| ns.kubectl(&["drain", &node, "--pod-selector=app=web", "--force"]));
        ns.event(
            "web",
            "BlockingDrain",
            &format!("the cordoned node {node}: 3 are healthy and 3 must be. It waits for stray."),
        );
        ns.kubectl(&["scale", "deployment/web", "--replicas=4"]);
    });
    ns.delete("stray");
    assert!(
        settled(ns, 4)
            .iter()
            .all(|pod| pod["spec"]["nodeName"] != node)
    );
    assert_eq!(extremes(&history, 3, |pod| pod.is("Ready")).0, 3);
    ns.kubectl(&["uncordon", &node]);
}

pub fn either_program_takes_over_without_rolling_a_pod(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let kinds = ["Deployment", "StatefulSet", "DaemonSet"];
    let history = ns.pods();
    let mut names = Vec::new();
    for (round, program) in ["upstream", "ours", "upstream", "ours"]
        .into_iter()
        .enumerate()
    {
        restart_controllers(sandbox, program, &[]);
        for kind in kinds.into_iter().filter(|_| round < 2) {
            let name = format!("{program}-{}", kind.to_lowercase());
            ns.create([workload(kind, &name, json!({}))]);
            names.push(format!("{kind}/{name}"));
        }
        // This makes a new generation, so kubectl returns only once the controller has seen the
        // object.
        for name in &names {
            ns.patch(name, json!({"spec": {"revisionHistoryLimit": 20 + round}}));
            finish(ns, name);
        }
    }
    assert_eq!((settled(ns, 10).len(), count_ever_seen(&history)), (10, 10));
    assert!(names.iter().all(|name| revisions(ns, name) == [1]));
}
