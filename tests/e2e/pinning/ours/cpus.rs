//! The static CPU policy, through kills, changes of policy and kubelet.

use std::time::Duration;

use super::support::*;
use crate::faults::baseline::Baseline;
use crate::faults::runtime;
use crate::harness::*;
use crate::pods::support::Cgroup;

/// Runs `test` under the static CPU policy, with a BestEffort pod, `shared`, that was started
/// before the policy.
fn with_policy(test: impl FnOnce(&Sandbox, &Namespace, &Cpus)) {
    with_exclusive_sandbox(|sandbox, ns| {
        let cpus = Cpus::of(sandbox);
        ns.run(idle_pod("shared"));
        sandbox.reconfigure_agent(cpus.policy());
        sandbox.wait_node("the static policy", |node| {
            pinning_state(node)["free"].is_object()
        });
        test(sandbox, ns, &cpus);
        sandbox.reconfigure_agent(json!({}));
        sandbox.wait_node("no policy", |node| pinning_state(node).is_null());
        wait_for_cpus(ns, "shared", &cpus.all);
    });
}

fn quotas(ns: &Namespace, name: &str) -> [Option<i64>; 2] {
    let pod = ns.pod(name);
    let group = Cgroup::of_pod(ns, &pod);
    [
        group.limits().0,
        group.child(pod.container_id("main")).limits().0,
    ]
}

/// How often the agent has reported a changed policy.
fn policy_changes(sandbox: &Sandbox) -> u64 {
    let events = sandbox
        .api
        .list("/api/v1/events?fieldSelector=reason%3DPinningChanged");
    events
        .iter()
        .map(|event| event["count"].as_u64().unwrap_or(1))
        .sum()
}

#[test]
fn a_pinned_pod_has_its_cpu_alone_from_its_first_instruction_and_through_changes_of_policy() {
    with_policy(|sandbox, ns, cpus| {
        // The init container shares the node's PID namespace, and starts by reading the shared
        // pod's CPUs and its own.
        let id = ns.pod("shared").container_id("main").to_owned();
        let pid = sandbox.container_pid(&id);
        let read_cpus =
            &format!("sed -n 's/^Cpus_allowed_list:.//p' /proc/{pid}/status /proc/self/status");
        let init = container("init", read_cpus).with(whole_cpu());
        ns.run(pinned("pinned").spec(json!({"hostPID": true, "initContainers": [init]})));
        let seen = ns.kubectl(&["logs", "pinned", "-c", "init"]);
        assert_eq!(Vec::from_iter(seen.lines()), [&*cpus.reserved, &cpus.last]);
        assert_eq!(
            (allowed_cpus(ns, "shared"), quotas(ns, "pinned")),
            (cpus.reserved.clone(), [None; 2])
        );
        let own = || {
            ns.exec(
                "pinned",
                "sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status",
            )
        };
        assert_eq!(own(), cpus.last);
        let lists = runtime::tasks(sandbox)
            .into_iter()
            .map(|task| format!("/proc/{}/status", task.pid));
        let lists = sandbox.sh(&format!(
            "sed -n 's/^Cpus_allowed_list:.//p' {}",
            Vec::from_iter(lists).join(" ")
        ));
        assert_eq!(
            lists.lines().filter(|list| *list != cpus.reserved).count(),
            1,
            "with pause processes: {lists}"
        );
        let map = plimsoll_as_admin(sandbox, &["top", "cpus"]).success();
        assert!(
            map.contains("0 free to pin") && map.contains(&format!("{}/pinned main", ns.name)),
            "{map}"
        );

        let baseline = Baseline::record(ns, &["shared", "pinned"]);
        let before = policy_changes(sandbox);
        sandbox.reconfigure_agent(json!({}));
        wait_for_cpus(ns, "shared", &cpus.all);
        eventually("the quotas", || {
            (quotas(ns, "pinned") == [Some(1000); 2] && own() == cpus.all).then_some(())
        });
        sandbox.reconfigure_agent(cpus.policy());
        wait_for_cpus(ns, "shared", &cpus.reserved);
        eventually("no quotas", || {
            (quotas(ns, "pinned") == [None; 2] && own() == cpus.last).then_some(())
        });
        sandbox.reconfigure_agent(cpus.policy());
        baseline.assert_unchanged();
        assert_eq!(
            (
                own(),
                allowed_cpus(ns, "shared"),
                policy_changes(sandbox) - before
            ),
            (cpus.last.clone(), cpus.reserved.clone(), 2)
        );

        let smaller = json!({
            "name": "main",
            "resources": {"requests": {"cpu": "500m"}, "limits": {"cpu": "500m"}},
        });
        let patch = json!({"spec": {"containers": [smaller]}}).to_string();
        ns.kubectl(&[
            "patch",
            "pod",
            "pinned",
            "--subresource",
            "resize",
            "--patch",
            &patch,
        ]);
        ns.wait("pinned", "the refusal", |pod| {
            pod.condition("PodResizePending")["reason"] == "Infeasible"
        });
        ns.delete("pinned");
        wait_for_cpus(ns, "shared", &cpus.all);
    });
}

#[test]
fn kills_at_any_moment_and_damaged_files_neither_leak_a_cpu_nor_give_it_twice() {
    with_policy(|sandbox, ns, cpus| {
        // The pauses choose the moment of the kill, across the time that a start takes.
        for pause in if long() {
            Vec::from_iter((0..1500).step_by(50))
        } else {
            vec![150, 600]
        } {
            let name = format!("pinned-{pause}");
            sandbox.api.post(
                &ns.path("pods"),
                &pinned(&name).spec(json!({"nodeName": NODE})),
            );
            std::thread::sleep(Duration::from_millis(pause));
            sandbox.kill("node");
            sandbox.sh(
                "cd /var/lib/kubelet; mkdir -p plimsoll; echo '{\"poli' | tee cpu_manager_state \
                 memory_manager_state plimsoll/profile.json plimsoll/devices.json \
                 plimsoll/tuning.json",
            );
            sandbox.start("node");
            assert_eq!(ns.ready(&name).restarts("main"), 0);
            assert_eq!(
                [allowed_cpus(ns, &name), allowed_cpus(ns, "shared")],
                [&*cpus.last, &cpus.reserved]
            );

            block_on(
                sandbox
                    .api
                    .client
                    .delete(&ns.path(&format!("pods/{name}")), &json!({})),
            )
            .unwrap();
            std::thread::sleep(Duration::from_millis(pause / 3));
            sandbox.kill("node");
            sandbox.start("node");
            ns.gone(&name);
            wait_for_cpus(ns, "shared", &cpus.all);
        }
        assert!(!sandbox.path("/var/lib/kubelet/cpu_manager_state").exists());
    });
}

#[test]
fn a_pod_that_would_take_the_last_shared_cpu_waits_with_the_reason() {
    with_policy(|sandbox, ns, cpus| {
        sandbox.reconfigure_agent(
            cpus.policy()
                .with(json!({"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}})),
        );
        wait_for_cpus(ns, "shared", &cpus.last);
        sandbox.wait_node("strict reservation", |node| {
            pinning_state(node)["policy"]["strict"] == true
        });

        ns.create([pinned("unbound")]);
        let is_refused = |pod: &Value| {
            pod.condition("PodScheduled")["message"]
                .text()
                .contains("no shared CPU left")
        };
        ns.wait("unbound", "the scheduler's refusal", is_refused);
        let why = plimsoll_as_admin(sandbox, &["why", "unbound", "-n", &ns.name]).stdout;
        assert!(why.contains("would take the last CPU"), "{why}");
        ns.delete("unbound");

        ns.create([pinned("bound").spec(json!({"nodeName": NODE}))]);
        let held = ns.wait("bound", "the agent's refusal", |pod| {
            pod["status"]["message"].text().contains("last CPU")
        });
        assert_eq!(
            (held.phase(), &held["status"]["startTime"]),
            ("Pending", &Value::Null)
        );
        assert_eq!(allowed_cpus(ns, "shared"), cpus.last);
        sandbox.reconfigure_agent(cpus.policy());
        ns.ready("bound");
        assert_eq!(
            [allowed_cpus(ns, "bound"), allowed_cpus(ns, "shared")],
            [&*cpus.last, &cpus.reserved]
        );
    });
}

#[test]
fn a_pod_that_kubelet_pinned_keeps_its_cpu_and_kubelet_can_come_back() {
    with_policy(|sandbox, ns, cpus| {
        sandbox.switch_agent(Agent::Kubelet);
        ns.run(pinned("pinned"));
        let baseline = Baseline::record(ns, &["pinned"]);
        sandbox.switch_agent(Agent::Ours);
        sandbox.wait_node("the pod's CPU", |node| {
            pinning_state(node)["pods"][ns.pod("pinned").uid()]["grants"][0]["cpus"] == *cpus.last
        });
        wait_for_cpus(ns, "shared", &cpus.reserved);
        assert_eq!(allowed_cpus(ns, "pinned"), cpus.last);

        // With its checkpoint of the static policy still there, kubelet would refuse to start
        // without that policy.
        sandbox.set_node_config(json!({}));
        sandbox.switch_agent(Agent::Kubelet);
        baseline.assert_same_containers();
        sandbox.switch_agent(Agent::Ours);
    });
}
