//! Shutting a guest down, and booting it again.

use super::guest::{Guest, Hardware};
use super::node::GuestNode;
use crate::clusters::machine::DATA;
use crate::harness::*;

/// logind waits 5 seconds by default, and each of these pods takes longer to stop.
pub fn a_shutdown_waits_for_ordinary_pods_and_then_critical_ones(node: &mut GuestNode) {
    node.configure(
        json!({"shutdownGracePeriod": "120s", "shutdownGracePeriodCriticalPods": "60s"}),
    );
    let slow = |name: &str| {
        let stop = format!("echo {name} told; sleep 8; echo {name} done; sync; exit 0");
        let script = format!("exec >>/notes/order; trap '{stop}' TERM; sleep 99999 & wait");
        let notes = json!({"hostPath": {"path": "/var/notes", "type": "DirectoryOrCreate"}});
        pod(name, &script)
            .volume("notes", notes)
            .spec(json!({"terminationGracePeriodSeconds": 60}))
    };
    let critical = slow("critical").spec(json!({"priorityClassName": "system-node-critical"}));
    for pod in node.run([slow("ordinary"), critical]) {
        node.until(&format!(
            "test $(wc -l <{}/cgroup.procs) = 2",
            node.cgroup(&pod)
        ));
    }
    node.until("systemd-inhibit --list | grep -w delay");
    node.guest.power_off();
    node.guest.boot("");
    assert_eq!(
        node.sh("cat /var/notes/order"),
        "ordinary told\nordinary done\ncritical told\ncritical done"
    );
    node.wait_for_agent();
    node.wait_node("to be Ready", |node| node.is("Ready"));
    node.run([idle_pod("after")]);
}

/// A guest with the programs of a whole cluster. The sandbox only gives it a network.
pub struct Alone {
    guest: Guest,
    _sandbox: StaticSandbox,
    _slots: [Slot; 2],
}

impl Fixture for Alone {
    fn after_scenario(&self) {}
}

impl Alone {
    pub fn start() -> Self {
        let slots = Slot::take_for_a_guest();
        let sandbox = StaticSandbox::new(Sandbox::builder().weight(6).start());
        let mut guest = Guest::new(sandbox.get(), Hardware::Small, true);
        guest.boot("");
        Self {
            guest,
            _sandbox: sandbox,
            _slots: slots,
        }
    }
}

const RUN_POD: &str = "kubectl run app --image plimsoll.local/busybox:1 --override-type strategic \
    --overrides '{\"spec\": {\"containers\": [{\"name\": \"app\", \"resources\": {\"limits\": {\"memory\": \"64Mi\"}}}]}}' \
    -- sh -c 'trap exit TERM; sleep 99999 & wait' >/dev/null; kubectl wait --for condition=Ready --timeout 600s pod/app >/dev/null";

pub fn a_sandbox_runs_a_pod_and_leaves_no_cgroup_or_unit(Alone { guest, .. }: &mut Alone) {
    let traces = "find /sys/fs/cgroup -type d | grep -e plimsoll -e kube; \
                  systemctl list-units --all --no-legend | grep -e plimsoll -e kube";
    let script = format!(
        "{RUN_POD}; kubectl exec app -- cat /sys/fs/cgroup/memory.max
        until kubectl top pod app --no-headers 2>/dev/null; do sleep 1; done"
    );
    guest.write("/tmp/script", &script);
    let output =
        guest.sh("plimsoll sandbox --offline --quiet --timeout 800 -- bash -e /tmp/script");
    assert!(
        output.starts_with(&format!("{}\napp ", 64 << 20)),
        "{output}"
    );
    guest.until(&format!("test -z \"$({traces})\""));
}

pub fn a_cluster_under_the_shipped_unit_comes_back_after_a_reboot(Alone { guest, .. }: &mut Alone) {
    let in_cluster = |script: &str| {
        format!("export KUBECONFIG={DATA}/config/admin.kubeconfig PATH=$PATH:{DATA}/bin; {script}")
    };
    guest.sh("plimsoll up --prepare; systemctl enable --now plimsoll");
    guest.until("plimsoll status | grep 'is ready'");
    guest.sh(&in_cluster(RUN_POD));
    guest.sh(&in_cluster(
        "kubectl create secret generic kept --from-literal word=before",
    ));

    guest.power_off();
    guest.boot("");
    guest.until("plimsoll status | grep 'is ready'");
    let state = "kubectl get pod app -o jsonpath='{.status.containerStatuses[0].restartCount} \
                 {.status.containerStatuses[0].ready}'";
    guest.until(&in_cluster(&format!("{state} | grep -x '1 true'")));
    let word = "kubectl get secret kept -o jsonpath={.data.word} | base64 -d";
    assert_eq!(guest.sh(&in_cluster(word)), "before");
    guest.sh("plimsoll status | grep 'SIGTERM stopped it, and the machine was restarted'");
}
