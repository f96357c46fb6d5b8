//! Pods' limits on cgroup v2, and what systemd and restarts do to them.

use super::guest::PATIENCE;
use super::node::{GuestNode, NAME, Setup};
use crate::eviction::memory::hold;
use crate::harness::*;
use crate::pods::resize::{is_resized, resize};
use crate::pods::support::{resources, then_idle};

const MIB: u64 = 1 << 20;

/// Checks the limits of the pod's container and of the pod, in thousandths of a CPU and in MiB.
#[track_caller]
fn assert_limits(node: &GuestNode, pod: &Value, cpu: Option<u64>, memory: Option<u64>) {
    let text = |limit: Option<u64>| limit.map_or("max".into(), |it| it.to_string());
    let cpu = text(cpu.map(|millis| millis * 100));
    let memory = text(memory.map(|mebibytes| mebibytes * MIB));
    let script = format!(
        "cd {}; cat {{.,..}}/{{cpu,memory}}.max ../pids.max",
        node.cgroup(pod)
    );
    let each = format!("{cpu} 100000\n{memory}");
    assert_eq!(
        node.sh(&script),
        format!("{each}\n{each}\n500"),
        "{}",
        pod.name()
    );
}

/// Runs `change`, and checks that it did nothing to the pods or to the Node's conditions.
#[track_caller]
fn assert_harmless(node: &GuestNode, pods: &[Value], change: impl FnOnce()) {
    let conditions = || {
        let essence = |it: &Value| json!([it["type"], it["status"], it["lastTransitionTime"]]);
        Vec::from_iter(
            node.node()["status"]["conditions"]
                .items()
                .iter()
                .map(essence),
        )
    };
    let before = (node.state_of(pods), conditions());
    change();
    assert_eq!((node.state_of(pods), conditions()), before);
}

fn burstable(name: &str) -> Value {
    idle_pod(name).main(resources(["100m", "32Mi"], ["700m", "64Mi"]))
}

fn resize_to(node: &GuestNode, name: &str, cpu: u64, memory: u64) -> Value {
    let limits = [format!("{cpu}m"), format!("{memory}Mi")];
    resize(
        &node.ns,
        name,
        resources(["100m", "32Mi"], [&limits[0], &limits[1]]),
    );
    let pod = node.wait(name, "the resize", |pod| {
        pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] == limits[0] && is_resized(pod)
    });
    assert_limits(node, &pod, Some(cpu), Some(memory));
    pod
}

/// The short form of the three that follow.
pub fn a_pod_keeps_its_limits_through_a_resize_a_reload_and_a_restart(node: &GuestNode) {
    let [pod] = node.run([burstable("app")]);
    assert_limits(node, &pod, Some(700), Some(64));
    assert!(
        node.cgroup(&pod)
            .starts_with("/sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/")
    );
    let resized = resize_to(node, "app", 900, 96);
    assert_eq!(resized.container_id("main"), pod.container_id("main"));
    assert_harmless(node, &[resized], || {
        node.sh("systemctl daemon-reload");
        node.restart_agent();
    });
}

pub fn each_class_of_pod_gets_its_limits(node: &GuestNode) {
    let guaranteed = idle_pod("guaranteed").main(resources(["", ""], ["500m", "48Mi"]));
    let pods = node.run([guaranteed, burstable("burstable"), idle_pod("besteffort")]);
    let limits = [(Some(500), Some(48)), (Some(700), Some(64)), (None, None)];
    // Each weight is kubelet's for the pod's request.
    for ((pod, (cpu, memory)), weight) in pods.iter().zip(limits).zip(["20", "4", "1"]) {
        assert_limits(node, pod, cpu, memory);
        let group = node.cgroup(pod);
        assert_eq!(node.sh(&format!("cat {group}/../cpu.weight")), weight);
        assert_eq!(
            group.contains(pod.name()),
            pod.name() != "guaranteed",
            "{group}"
        );
        assert_eq!(
            group.ends_with(".scope"),
            node.setup != Setup::DropIn("cgroupfs"),
            "{group}"
        );
    }
}

pub fn a_resize_restarts_nothing_and_outlasts_systemds_reloads(node: &GuestNode) {
    let [first, other] = node.run([burstable("app"), burstable("other")]);
    for (cpu, memory) in [(900, 128), (400, 48)] {
        let pod = resize_to(node, "app", cpu, memory);
        assert_eq!(pod.container_id("main"), first.container_id("main"));
        assert_harmless(node, &[pod, other.clone()], || {
            node.sh("systemctl daemon-reload; systemctl daemon-reexec");
            node.until("systemctl is-active multi-user.target");
        });
    }
}

pub fn a_frozen_or_killed_agent_is_restarted_and_changes_nothing(node: &GuestNode) {
    let pods = node.run([burstable("app"), idle_pod("other")]);
    let signal = |name: &str| {
        let pid = "$(systemctl show -P MainPID kubelet)";
        let old = node.sh(&format!("echo {pid}; kill -{name} {pid}"));
        node.until(&format!("systemctl is-active kubelet; test {pid} != {old}"));
        node.wait_for_agent();
    };
    assert_harmless(node, &pods, || signal("KILL"));
    assert_harmless(node, &pods, || signal("STOP"));
    node.sh("journalctl -u kubelet | grep 'Watchdog timeout'");
}

pub fn a_container_that_the_kernel_kills_shows_oom_killed(node: &GuestNode) {
    let script = format!("{} {IDLE}", hold(200));
    node.create(one_shot("greedy", &script).main(resources(["", ""], ["", "32Mi"])));
    let reason = |pod: &Value| pod.container("main")["state"]["terminated"]["reason"].clone();
    let ended = node.wait("greedy", "its end", |pod| pod.phase() == "Failed");
    assert_eq!(reason(&ended), "OOMKilled");
    node.restart_agent();
    node.run([idle_pod("later")]);
    assert_eq!(reason(&node.ns.pod("greedy")), "OOMKilled");
}

pub fn huge_pages_are_mounted_and_limited(node: &GuestNode) {
    node.sh("echo 16 >/proc/sys/vm/nr_hugepages");
    node.restart_agent();
    node.wait_node("huge pages", |it| {
        it["status"]["allocatable"]["hugepages-2Mi"] == "32Mi"
    });
    let limits = json!({"resources": {"limits": {"memory": "32Mi", "hugepages-2Mi": "8Mi"}}});
    let volume = json!({"emptyDir": {"medium": "HugePages"}});
    let [pod] = node.run([idle_pod("huge").main(limits).volume("pages", volume)]);
    let script = format!(
        "stat -f -c %T {}/pages; cd {}; cat {{.,..}}/hugetlb.2MB.max",
        node.root_of(&pod),
        node.cgroup(&pod)
    );
    assert_eq!(node.sh(&script), format!("hugetlbfs\n{0}\n{0}", 8 * MIB));
}

pub fn only_what_the_kernel_cannot_take_back_counts_as_memory(node: &GuestNode) {
    let write = "dd if=/dev/zero of=file bs=1M count=300 conv=fsync; cat file file file >/dev/null";
    let buffer = format!("{} until [ -e /tmp/held ]; do sleep 1; done", hold(200));
    for (name, script, least_usage, working_set) in [
        ("lookups", "seq 1000000 | xargs rm -f", 100, 0..10),
        ("reader", write, 250, 0..30),
        ("buffer", &buffer, 200, 200..215),
    ] {
        let script = then_idle(&format!("cd /data; {script}; touch /tmp/done"));
        let manifest = pod(name, &script).main(resources(["", "1Mi"], ["", "400Mi"]));
        let [pod] = node.run([manifest.volume("data", json!({"emptyDir": {}}))]);
        node.until(&format!("test -e {}/tmp/done", node.root_of(&pod)));
        let path = format!("/api/v1/nodes/{NAME}/proxy/stats/summary?only_cpu_and_memory=true");
        let memory = eventually_within(PATIENCE, "its usage", || {
            let summary = node.ns.sandbox.api.get(&path);
            let own = summary["pods"]
                .items()
                .iter()
                .find(|it| it["podRef"]["name"] == name)?;
            (own["memory"]["usageBytes"].as_u64()? > least_usage * MIB)
                .then(|| own["memory"].clone())
        });
        println!("{name}: {memory}");
        let mebibytes = memory["workingSetBytes"].as_u64().unwrap() / MIB;
        assert!(working_set.contains(&mebibytes), "{name}: {memory}");
    }
}
