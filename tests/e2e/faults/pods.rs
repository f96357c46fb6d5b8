//! Trouble with running pods that either agent must get through.

use super::SOON;
use super::notes::probe;
use crate::harness::*;

#[test]
fn a_status_that_someone_else_changed_is_put_right() {
    let ns = Namespace::shared();
    ns.create([
        idle_pod("ready"),
        idle_pod("unready").main(json!({"readinessProbe": probe("false")})),
    ]);
    ns.ready("ready");
    ns.wait("unready", "its start", |pod| pod.is_running("main"));

    let shown = |pod: &Value| {
        (
            pod.is("Ready"),
            pod.phase().to_owned(),
            pod.container("main")["ready"].clone(),
        )
    };
    for (name, ready, phase) in [
        ("ready", "False", "Pending"),
        ("unready", "True", "Running"),
    ] {
        let truth = ns.pod(name);
        let container = truth
            .container("main")
            .clone()
            .with(json!({"ready": ready == "True"}));
        let lie = json!({
            "phase": phase,
            "conditions": [{"type": "Ready", "status": ready}],
            "containerStatuses": [container],
        });
        let lied = ns.sandbox.api.patch(
            &ns.path(&format!("pods/{name}/status")),
            &json!({"status": lie}),
        );
        assert_ne!(shown(&lied), shown(&truth));
        ns.history(name)
            .wait_within(SOON, "the truth", |pod| shown(pod) == shown(&truth));
    }
}

/// kubernetes/kubernetes#136839: pods waited while the volumes of short-lived pods came and went.
#[test]
fn no_pod_waits_for_the_volumes_of_others() {
    with_exclusive_sandbox(|_, ns| {
        let with_volumes = |pod: Value, settings: &str| {
            let pod = pod.volume("scratch", json!({"emptyDir": {"medium": "Memory"}}));
            pod.volume("settings", json!({"configMap": {"name": settings}}))
        };
        let job = |index| {
            let template =
                json!({"spec": with_volumes(one_shot("job", "true"), "settings")["spec"]});
            let job =
                object("Job", &format!("job-{index}")).with(json!({"apiVersion": "batch/v1"}));
            job.spec(json!({"completions": 1000, "template": template}))
        };
        // There are more of these pods than the agent starts at a time, and their volumes can never
        // be set up.
        let stuck =
            (0..10).map(|index| with_volumes(idle_pod(&format!("stuck-{index}")), "absent"));
        let settings = object("ConfigMap", "settings").with(json!({"data": {"key": "value"}}));
        let pods = ns.pods();
        ns.create([settings].into_iter().chain(stuck).chain((0..30).map(job)));
        pods.wait("the first Job's pod to end", |pod| {
            pod.phase() == "Succeeded"
        });

        ns.run(with_volumes(idle_pod("latecomer"), "settings"));
        assert_eq!(ns.exec("latecomer", "cat /settings/key"), "value");
        assert_eq!(ns.pod("stuck-0").phase(), "Pending");
    });
}
