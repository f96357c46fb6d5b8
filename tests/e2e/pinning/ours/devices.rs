//! Device plugins and the pod resources API. kubelet takes part, which shows that our messages are
//! the real ones.

use plimsoll_cri::Channel;
use plimsoll_node_plugins::proto::pod_resources::{
    Empty, pod_resources_lister_client::PodResourcesListerClient,
};

use super::plugin::{CARD, Plugin};
use crate::faults::baseline::Baseline;
use crate::faults::runtime;
use crate::harness::*;

fn with_card(name: &str) -> Value {
    idle_pod(name).main(json!({"resources": {"limits": {CARD: "1"}}, "args": ["$(CARDS)"]}))
}

#[track_caller]
fn card(ns: &Namespace, pod: &str) -> String {
    ns.ready(pod);
    ns.exec(
        pod,
        "test -d /driver && head -c 1 /dev/card-$CARDS >/dev/null && tr '\\0' '\\n' \
         </proc/1/cmdline | tail -n 1",
    )
}

#[track_caller]
fn offered(sandbox: &Sandbox, healthy: &str) {
    let shown = |node: &Value| {
        node["status"]["capacity"][CARD] == "3" && node["status"]["allocatable"][CARD] == healthy
    };
    sandbox.wait_node("the cards", shown);
}

/// What the pod resources API lists: `POD=CARD@NUMA_NODE` for each card that a pod has.
fn listed(sandbox: &Sandbox) -> Vec<String> {
    let channel = Channel::unix(
        sandbox
            .path("/var/lib/kubelet/pod-resources/kubelet.sock")
            .to_str()
            .unwrap(),
    );
    let mut all = Vec::new();
    for pod in block_on(PodResourcesListerClient::new(channel).list(Empty {}))
        .unwrap()
        .into_inner()
        .pods
    {
        for devices in pod
            .containers
            .iter()
            .flat_map(|container| &container.devices)
            .filter(|it| it.resource_name == CARD)
        {
            all.push(format!(
                "{}={}@{}",
                pod.name,
                devices.device_ids.join(","),
                devices.topology.as_ref().unwrap().nodes[0].id
            ));
        }
    }
    all.sort();
    all
}

#[test]
fn devices_stay_with_their_pods_through_a_takeover_a_restart_and_a_reboot() {
    let sandbox = &Sandbox::builder().agent(Agent::Kubelet).start();
    let ns = &sandbox.namespace();
    let plugin = Plugin::start(sandbox).register();
    offered(sandbox, "3");
    ns.create([with_card("first")]);
    assert_eq!(
        (card(ns, "first"), listed(sandbox)),
        ("c".into(), vec!["first=c@0".into()])
    );

    let baseline = Baseline::record(ns, &["first"]);
    sandbox.switch_agent(Agent::Ours);
    eventually("the plugin to be dismissed", || {
        plugin.was_dismissed().then_some(())
    });
    ns.create([with_card("second").spec(json!({"nodeName": NODE}))]);
    ns.wait("second", "the wait", |pod| {
        pod["status"]["message"]
            .text()
            .contains("has not registered")
    });
    drop(plugin);
    let plugin = Plugin::start(sandbox).register();
    assert_eq!(
        (card(ns, "second"), &*plugin.cards.reset.lock().unwrap()),
        ("b".into(), &vec!["b".to_owned()])
    );
    assert_eq!(listed(sandbox), ["first=c@0", "second=b@0"]);
    assert_eq!(*plugin.cards.allocated.lock().unwrap(), ["b"]);

    sandbox.kill("node");
    drop(plugin);
    sandbox.start("node");
    let plugin = Plugin::start(sandbox).advertise(sandbox);
    plugin.cards.broken.send_replace("a");
    offered(sandbox, "2");
    assert_eq!(listed(sandbox), ["first=c@0", "second=b@0"]);
    ns.create([with_card("third").spec(json!({"nodeName": NODE}))]);
    ns.wait("third", "the wait", |pod| {
        pod["status"]["message"]
            .text()
            .contains("asks for 1 of example.com/card")
    });
    plugin.cards.broken.send_replace("");
    assert_eq!(card(ns, "third"), "a");
    ns.try_exec("second", "kill 1");
    ns.wait("second", "its restart", |pod| {
        pod.restarts("main") == 1 && pod.is("Ready")
    });
    assert_eq!(card(ns, "second"), "b");
    assert_eq!(
        *plugin.cards.allocated.lock().unwrap(),
        ["a"],
        "a restart is no reason to allocate"
    );
    baseline.assert_same_containers();

    runtime::cut_power(sandbox);
    drop(plugin);
    sandbox.sh("rm /var/lib/kubelet/plimsoll/devices.json /var/lib/kubelet/plugins_registry/*");
    for part in ["containerd", "node"] {
        sandbox.start(part);
    }
    let waits = |pod: &Value| {
        pod.container("main")["state"]["waiting"]["message"]
            .text()
            .contains("has not registered")
    };
    // Until then, a pod's status may still say Ready from before the power cut.
    for pod in ["first", "second", "third"] {
        ns.wait(pod, "the wait for the plugin", waits);
    }
    let plugin = Plugin::start(sandbox).register();
    assert_eq!(
        ["first", "second", "third"].map(|pod| card(ns, pod)),
        ["c", "b", "a"]
    );
    assert_eq!(
        *plugin.cards.allocated.lock().unwrap(),
        [""; 0],
        "nor is a reboot, also for what kubelet allocated"
    );
}
