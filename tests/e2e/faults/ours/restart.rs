//! Killing the agent and starting it again.

use std::time::Duration;

use crate::faults::baseline::Baseline;
use crate::faults::notes::{Notes, probe};
use crate::faults::{runtime, sized};
use crate::harness::*;

/// kubernetes/kubernetes#100277: a restart made every pod unready until its probes had run again.
#[test]
fn a_restart_changes_no_condition_and_repeats_no_startup_probe() {
    with_exclusive_sandbox(|sandbox, ns| {
        let notes = Notes::new(ns);
        let slow = idle_pod("slow")
            .spec(json!({"initContainers": [container("init", "echo >>/notes/init")]}))
            .main(json!({
                "startupProbe": probe("echo >>/notes/startup"),
                "readinessProbe": probe("sleep 2; echo >>/notes/readiness"),
            }));
        let unready = idle_pod("unready").main(json!({"readinessProbe": probe("sleep 2; false")}));
        ns.create([
            notes.attach(slow),
            unready,
            notes.attach(one_shot("done", "echo >>/notes/done")),
        ]);
        ns.ready("slow");
        ns.wait("unready", "its start", |pod| pod.is_running("main"));
        ns.wait("done", "its end", |pod| {
            pod.phase() == "Succeeded" && !pod.is("PodReadyToStartContainers")
        });
        let baseline = Baseline::record(ns, &["slow", "unready", "done"]);

        sandbox.kill("node");
        sandbox.start("node");

        // The first of these probes may have begun before the kill.
        notes.wait_more("readiness", 2);
        baseline.assert_unchanged();
        assert_eq!(
            ["init", "startup", "done"].map(|note| notes.lines(note).len()),
            [1; 3]
        );
    });
}

/// kubernetes/kubernetes#123980: a restart ran admission again, and failed pods whose node had lost
/// a label.
#[test]
fn a_running_pod_is_adopted_though_it_would_no_longer_be_admitted() {
    with_exclusive_sandbox(|sandbox, ns| {
        sandbox.kubectl(&["label", "node", NODE, "disk=fast"]);
        ns.run(idle_pod("choosy").spec(json!({"nodeSelector": {"disk": "fast"}})));
        let baseline = Baseline::record(ns, &["choosy"]);
        sandbox.kubectl(&["label", "node", NODE, "disk-"]);

        sandbox.stop("node");
        sandbox.start("node");

        baseline.assert_unchanged();
    });
}

/// kubernetes/kubernetes#59197: the node went NotReady for a moment at each start.
#[test]
fn the_node_stays_ready_through_twenty_restarts() {
    with_exclusive_sandbox(|sandbox, ns| {
        ns.run(idle_pod("resident"));
        let baseline = Baseline::record(ns, &["resident"]);
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        for round in 0..20 {
            if round % 2 == 0 {
                sandbox.kill("node")
            } else {
                sandbox.stop("node")
            }
            let renewed = sandbox.api.get(&format!("{leases}/{NODE}"))["spec"]["renewTime"].clone();
            sandbox.start("node");
            sandbox.api.wait(leases, NODE, "a renewal", |lease| {
                lease["spec"]["renewTime"] != renewed
            });
        }
        assert!(sandbox.node().is("Ready"));
        baseline.assert_unchanged();
    });
}

#[test]
fn kills_while_pods_start_and_stop_leave_none_restarted_doubled_or_orphaned() {
    with_exclusive_sandbox(|sandbox, ns| {
        let notes = Notes::new(ns);
        ns.run(notes.crasher("resident"));
        let baseline = Baseline::record(ns, &["resident"]);
        let history = ns.pods();
        let create = |name: String| {
            // The runtime kills a process whose start was cut short. The sleeps keep that from
            // counting as a run.
            let init = container("init", &format!("sleep 0.2; echo init >>/notes/{name}"));
            let pod = pod(
                &name,
                &format!("sleep 0.5; echo main >>/notes/{name}; {IDLE}"),
            );
            sandbox.api.post(
                &ns.path("pods"),
                &notes.attach(pod.spec(json!({"initContainers": [init]}))),
            )
        };

        let mut kept = Vec::<Value>::new();
        let mut deleted = Vec::<Value>::new();
        let delete = |pod: &Value| {
            block_on(
                sandbox
                    .api
                    .client
                    .delete(&ns.path(&format!("pods/{}", pod.name())), &json!({})),
            )
            .unwrap();
        };
        for round in 0..sized(12, 100) {
            if round % 12 == 0 {
                // If many pods were still waiting to start, the kills wouldn't hit the new ones in
                // mid-start.
                for pod in &kept {
                    ns.ready(pod.name());
                }
            }
            if let Some(pod) = deleted.last() {
                delete(pod);
            }
            kept.push(create(format!("kept-{round}")));
            deleted.push(create(format!("deleted-{round}")));
            // This pause moves the kill through the steps of a pod's start.
            std::thread::sleep(Duration::from_millis(round * 137 % 700));
            sandbox.kill("node");
            sandbox.start("node");
        }
        if let Some(pod) = deleted.last() {
            delete(pod);
        }

        for pod in &kept {
            assert_eq!(
                notes.wait(pod.name(), 2),
                ["init", "main"],
                "what ran in {}",
                pod.name()
            );
            let pod = ns.ready(pod.name());
            assert_eq!(
                [pod.restarts("init"), pod.restarts("main")],
                [0, 0],
                "restarts of {}",
                pod.name()
            );
            let one_of_each = || (runtime::ids_of(sandbox, &pod).len() == 3).then_some(());
            eventually(
                &format!("{} to have one sandbox and two containers", pod.name()),
                one_of_each,
            );
            let versions = history
                .versions()
                .into_iter()
                .filter(|version| version.uid() == pod.uid());
            assert!(
                versions.map(|version| version.is("Ready")).is_sorted(),
                "{} lost its readiness",
                pod.name()
            );
        }
        for pod in &deleted {
            ns.gone(pod.name());
            let folder = sandbox.folder.join("kubelet/pods").join(pod.uid());
            let cleared =
                || (runtime::ids_of(sandbox, pod).is_empty() && !folder.exists()).then_some(());
            eventually(
                &format!("the containers and folder of {} to go", pod.name()),
                cleared,
            );
        }
        assert_eq!(
            runtime::tasks(sandbox).len(),
            2 * (kept.len() + 1),
            "a sandbox and a container for each pod"
        );
        baseline.assert_unchanged();
    });
}

/// kubernetes/kubernetes#42433: the scheduler filled the room of static pods that it couldn't see
/// yet, and the node failed what it sent.
#[test]
fn mirror_pods_appear_before_a_new_node_is_schedulable() {
    with_exclusive_sandbox(|sandbox, ns| {
        let cpu: plimsoll_model::Quantity = sandbox.node()["status"]["allocatable"]["cpu"]
            .text()
            .parse()
            .unwrap();
        let asking = |name, percent| {
            let cpu = format!("{}m", cpu.milli() * percent / 100);
            idle_pod(name).main(json!({"resources": {"requests": {"cpu": cpu}}}))
        };
        sandbox.stop("node");
        sandbox.kubectl(&["delete", "node", NODE]);
        let pods = ns.pods();
        let node = sandbox.api.history_of("/api/v1/nodes", NODE);
        let (_, mirror) = sandbox.static_pod(&ns.name, asking("large", 75));
        let template = json!({
            "metadata": {"labels": {"app": "waiting"}},
            "spec": asking("waiting", 50)["spec"],
        });
        let deployment = object("Deployment", "waiting").with(json!({"apiVersion": "apps/v1"}));
        ns.create([deployment
            .spec(json!({"selector": {"matchLabels": {"app": "waiting"}}, "template": template}))]);
        pods.wait("a waiting pod", |pod| {
            pod.condition("PodScheduled")["reason"] == "Unschedulable"
        });

        sandbox.start("node");

        // With one etcd, resource versions order all writes.
        let written = |object: Value| {
            object["metadata"]["resourceVersion"]
                .text()
                .parse::<u64>()
                .unwrap()
        };
        let mirrored = written(pods.wait("the mirror pod", |pod| pod.name() == mirror));
        assert!(mirrored < written(node.wait("a Ready node", |node| node.is("Ready"))));
        pods.wait("no room", |pod| {
            pod.condition("PodScheduled")["message"]
                .text()
                .contains("Insufficient cpu")
        });
        ns.ready(&mirror);
        assert!(pods.versions().iter().all(|pod| pod.phase() != "Failed"));
    });
}
