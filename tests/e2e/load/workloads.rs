//! `master-vertical`, and users' own manifests.

use std::collections::BTreeMap;

use super::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/workload.yaml");
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"]
        .text()
        .parse()
        .unwrap()
}

/// Counts the distinct objects of each namespace, among the versions that are `wanted`.
fn counts(history: &History, wanted: impl Fn(&Value) -> bool) -> Vec<usize> {
    let mut found = BTreeMap::<_, std::collections::BTreeSet<_>>::new();
    for object in history.versions().iter().filter(|object| wanted(object)) {
        found
            .entry(object["metadata"]["namespace"].to_string())
            .or_default()
            .insert(object.uid().to_owned());
    }
    found.values().map(|uids| uids.len()).collect()
}

pub fn master_vertical_fills_a_few_namespaces_at_a_time(sandbox: &Sandbox) {
    // The long form has the default of ten at a time.
    let history = Scratch::new();
    let (count, at_once) = if long() { (30, 10) } else { (3, 2) };
    let watch = |path: &str| {
        sandbox
            .api
            .history(&format!("{path}?labelSelector=plimsoll.io/load"))
    };
    let [pods, namespaces, services, secrets] =
        ["pods", "namespaces", "services", "secrets"].map(|kind| watch(&format!("/api/v1/{kind}")));
    // Upstream's controllers have no DeploymentConfigs.
    let (configs, kind) = match sandbox.status()["parts"]["controllers"]["program"].text() {
        "upstream" => (watch("/apis/apps/v1/deployments"), Some("--deployments")),
        _ => (watch("/apis/apps.openshift.io/v1/deploymentconfigs"), None),
    };
    let args = ["--namespaces", &count.to_string(), "--simulated-nodes", "5"];
    let limit = (!long()).then(|| format!("--concurrency={at_once}"));
    let said = load(sandbox, "master-vertical", history.path())
        .args(args)
        .args(limit)
        .args(kind)
        .run()
        .success();
    assert!(
        said.contains(&format!("{0} of {0} pods were Ready", 6 * count)),
        "{said}"
    );

    let prefix = namespace_of(&records(history.path())[0]);
    for (kind, each) in [(&pods, 6), (&configs, 4), (&services, 4), (&secrets, 20)] {
        let ours = |object: &Value| object["metadata"]["namespace"].text().starts_with(&prefix);
        eventually("each namespace's objects", || {
            (counts(kind, ours) == vec![each; count]).then_some(())
        });
    }
    let held_back =
        version(&namespaces.wait("one more", |it| it.name() == format!("{prefix}-{at_once}")));
    assert!(counts(&pods, |pod| pod.is("Ready") && version(pod) < held_back).contains(&6));
    assert!(
        !sandbox
            .api
            .list("/api/v1/namespaces")
            .iter()
            .any(|it| it.name().starts_with(&prefix))
    );
}

#[test]
fn manifests_are_made_for_each_iteration_at_a_rate_and_churned() {
    let sandbox = Sandbox::shared();
    let history = Scratch::new();
    let maps = sandbox
        .api
        .history("/api/v1/configmaps?labelSelector=plimsoll.io/load");
    let args = [
        EXAMPLE,
        "--iterations",
        "2",
        "--set",
        "replicas=1",
        "--rate",
        "10",
        "--churn",
        "50",
    ];
    let said = load(sandbox, "custom", history.path())
        .args(args)
        .run()
        .success();
    assert!(said.contains("3 of 3 pods were Ready"), "{said}");

    let record = &records(history.path())[0];
    assert_eq!(
        [&record["workload"], &record["parameters"]["churn"]],
        [&json!("workload"), &json!(50)]
    );
    assert!(
        record["metrics"]["all_ready_ms"].as_f64().unwrap() > 500.0,
        "the rate wasn't kept: {record}"
    );
    let ours = |map: &Value| map["metadata"]["labels"]["plimsoll.io/load"] == record["uuid"];
    eventually("the first iteration twice", || {
        (counts(&maps, ours) == [4, 2]).then_some(())
    });
    let map = maps.wait("a copy", |map| ours(map) && map.name() == "settings-1-2");
    assert_eq!(map["data"], json!({"iteration": "1"}));
    for index in 0..2 {
        assert_cleaned_up(sandbox, &format!("{}-{index}", namespace_of(record)));
    }

    let file = format!(
        "collected-metrics-{}/podLatencyQuantilesMeasurement-workload.json",
        record["uuid"].text()
    );
    let text = std::fs::read(history.beside("plimsoll-results").join(file)).unwrap();
    let documents: Vec<Value> = serde_json::from_slice(&text).unwrap();
    let names: Vec<_> = documents
        .iter()
        .map(|document| document["quantileName"].text())
        .collect();
    assert_eq!(names, ["PodScheduled", "ContainersStarted", "Ready"]);
    assert_eq!(
        documents[2]["P99"],
        record["metrics"]["ready_p99_ms"].as_f64().unwrap().round() as u64
    );
}

#[test]
fn objects_outside_namespaces_are_deleted_only_if_the_run_made_them() {
    let ns = Namespace::shared();
    let history = Scratch::new();
    let api = &ns.sandbox.api;
    let file = history.beside("roles.yaml");
    let role = |name: &str| {
        object("ClusterRole", name).with(json!({"apiVersion": "rbac.authorization.k8s.io/v1"}))
    };
    let start = |objects: [Value; 3]| {
        std::fs::write(
            &file,
            objects.map(|object| object.to_string()).join("\n---\n"),
        )
        .unwrap();
        let mut command = load(ns.sandbox, "custom", history.path());
        command.arg(&file);
        command
    };
    let waiting = idle_pod("waits-beside-roles").spec(json!({"schedulerName": "absent"}));
    let theirs = api.post(ROLES, &role("load-theirs"));

    let error = start([role("load-ours"), role("load-theirs"), waiting.clone()])
        .run()
        .failure();
    assert!(
        error.contains("roles.yaml:3: can't create the ClusterRole")
            && error.contains("already exists"),
        "{error}"
    );
    assert_eq!(
        [
            api.find(&format!("{ROLES}/load-ours")),
            api.find(&format!("{ROLES}/load-theirs"))
        ],
        [None, Some(theirs)]
    );

    let pods = api.history("/api/v1/pods?fieldSelector=metadata.name%3Dwaits-beside-roles");
    let run = Running::start(&mut start([
        role("load-ours"),
        object("Secret", "s"),
        waiting,
    ]));
    let pod = pods.wait("the run's pod", |_| true);
    assert_eq!(run.interrupt(), Some(130));
    assert_eq!(api.find(&format!("{ROLES}/load-ours")), None);
    assert_cleaned_up(ns.sandbox, pod["metadata"]["namespace"].text());
    assert!(records(history.path()).is_empty());
}
