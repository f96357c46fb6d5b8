//! Looking at containerd, and doing it harm, behind the agent's back.

use plimsoll_cri::RuntimeClient;

use crate::harness::*;

/// Every container and pod sandbox that the runtime has under this pod's name, dead ones too.
#[track_caller]
pub fn ids_of(sandbox: &Sandbox, pod: &Value) -> Vec<String> {
    let labels = [
        ("name", pod.name()),
        ("namespace", pod["metadata"]["namespace"].text()),
    ];
    let labels = labels.map(|(key, value)| (format!("io.kubernetes.pod.{key}"), value.to_owned()));
    let client = connect(sandbox);
    let pods = block_on(client.list_pod_sandboxes_with(labels.clone().into())).unwrap();
    let containers = block_on(client.list_containers_with(labels.into())).unwrap();
    let containers = containers.into_iter().map(|container| container.id);
    let mut ids: Vec<_> = pods
        .into_iter()
        .map(|pod| pod.id)
        .chain(containers)
        .collect();
    ids.sort();
    ids
}

pub fn connect(sandbox: &Sandbox) -> RuntimeClient {
    RuntimeClient::new(
        sandbox
            .path("/run/containerd/containerd.sock")
            .to_str()
            .unwrap(),
    )
}

/// Each running container's ID, its first process and the shim above that, as the node numbers
/// them.
#[track_caller]
pub fn tasks(sandbox: &Sandbox) -> Vec<[String; 3]> {
    let list = r#"ctr -n k8s.io tasks list | while read -r id pid state; do
        [ "$state" != RUNNING ] || echo "$id $pid $(sed -n 's/^PPid:\s*//p' "/proc/$pid/status")"
    done"#;
    let fields = |line: &str| {
        line.split(' ')
            .map(str::to_owned)
            .collect::<Vec<_>>()
            .try_into()
            .unwrap()
    };
    sandbox.sh(list).lines().map(fields).collect()
}

/// Takes from the node what a power cut would: processes, mounts, cgroups, the runtime's state and
/// the boot's ID. It leaves containerd and the agent stopped.
#[track_caller]
pub fn cut_power(sandbox: &Sandbox) {
    let pids: Vec<_> = tasks(sandbox)
        .into_iter()
        .flat_map(|[_, pid, shim]| [shim, pid])
        .collect();
    sandbox.kill("node");
    sandbox.kill("containerd");
    sandbox.sh(&format!(
        r#"for pid in {}; do kill -KILL "$pid" || true; done
        cut -d ' ' -f 2 /proc/mounts | grep -E '^(/var/lib/kubelet/|/run/netns/|{state}/io\.containerd\.)' |
            sort -r | xargs -r -n 1 umount -l
        rm -rf {state}/io.containerd.* {state}/runc {state}/s /run/netns/*
        until find /sys/fs/cgroup -depth -type d -path '*/kubepods*' -delete; do sleep 0.1; done
        cat /proc/sys/kernel/random/uuid >/run/boot_id
        mount --bind /run/boot_id /proc/sys/kernel/random/boot_id"#,
        pids.join(" "),
        state = "/run/containerd",
    ));
}
