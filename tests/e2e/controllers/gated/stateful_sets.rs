//! A StatefulSet's `maxUnavailable`.

use crate::controllers::support::*;
use crate::harness::*;

/// One letter for each ordinal: `o` is an old pod and `n` a new one, in capitals if it is Ready,
/// and `-` is no pod.
fn letters(pods: &[Value], replicas: usize) -> String {
    let letter = |ordinal| {
        let Some(pod) = pods.iter().find(|it| it.name() == format!("web-{ordinal}")) else {
            return '-';
        };
        let is_new = pod["metadata"]["labels"]["new"].is_string();
        let letter = if is_new { 'n' } else { 'o' };
        if pod.is("Ready") {
            letter.to_ascii_uppercase()
        } else {
            letter
        }
    };
    (0..replicas).map(letter).collect()
}

/// Starts a set and changes its template. Each of `steps` makes some pods Ready, and gives the pods
/// at which the update must then rest.
fn roll(sandbox: &Sandbox, spec: Value, steps: &[(&[usize], &str)]) {
    let ns = &sandbox.namespace();
    let api = &sandbox.api;
    let replicas = steps[0].1.len();
    let sets = ns.collection("apps", "statefulsets");
    let edit = |spec: Value| api.patch(&format!("{sets}/web"), &json!({"spec": spec}));
    let pods = ns.pods();
    let spec = spec.with(json!({"replicas": replicas}));
    api.post(&sets, &unplaced_workload("StatefulSet", "web", spec));
    for name in (0..replicas).map(|ordinal| format!("web-{ordinal}")) {
        pods.wait(&name, |pod| pod.name() == name);
        make_ready(ns, &name);
    }
    api.wait(&sets, "web", "all to be available", |set| {
        set["status"]["availableReplicas"] == replicas
    });

    edit(json!({"template": {"metadata": {"labels": {"new": "yes"}}}}));
    for (step, (ready, expected)) in steps.iter().enumerate() {
        for ordinal in *ready {
            make_ready(ns, &format!("web-{ordinal}"));
        }
        pods.wait_all(expected, |all| letters(all, replicas) == *expected);
        // One more reconcile must take it no further.
        edit(json!({"revisionHistoryLimit": 20 + step}));
        observed(ns, "statefulsets", "web");
        assert_eq!(letters(&api.list(&ns.path("pods")), replicas), *expected);
    }
}

pub fn a_parallel_set_keeps_max_unavailable_pods_in_update(sandbox: &Sandbox) {
    let strategy = json!({"rollingUpdate": {"maxUnavailable": 2, "partition": 1}});
    let spec = json!({"podManagementPolicy": "Parallel", "updateStrategy": strategy});
    let steps: [(&[usize], _); 4] = [
        (&[], "OOOnn"),
        (&[4], "OOnnN"),
        (&[2, 3], "OnNNN"),
        (&[1], "ONNNN"),
    ];
    roll(sandbox, spec, &steps);
}

pub fn an_ordered_set_is_updated_in_batches(sandbox: &Sandbox) {
    // That is 2.8 of four pods.
    let spec = json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": "70%"}}});
    let steps: [(&[usize], _); 4] = [
        (&[], "OOn-"),
        (&[2], "OONn"),
        (&[3], "n-NN"),
        (&[0], "NnNN"),
    ];
    roll(sandbox, spec, &steps);
}
