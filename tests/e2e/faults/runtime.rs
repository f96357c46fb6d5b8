//! Inspects containerd, and harms it, without the agent's knowledge.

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

/// A running container or pod sandbox.
#[derive(Debug, PartialEq)]
pub struct Task {
    pub id: String,
    /// The ID of its first process.
    pub pid: String,
    /// The ID of the shim above that process.
    pub shim: String,
}

/// Lists the running containers. The process IDs are those that the node sees.
#[track_caller]
pub fn tasks(sandbox: &Sandbox) -> Vec<Task> {
    let list = r#"ctr -n k8s.io tasks list | while read -r id pid state; do
        [ "$state" != RUNNING ] || echo "$id $pid $(sed -n 's/^PPid:\s*//p' "/proc/$pid/status")"
    done"#;
    let parse = |line: &str| {
        let fields: Vec<_> = line.split(' ').map(str::to_owned).collect();
        let [id, pid, shim] = fields.try_into().unwrap();
        Task { id, pid, shim }
    };
    sandbox.sh(list).lines().map(parse).collect()
}

/// Removes from the node what a power cut would: processes, mounts, cgroups, the runtime's state
/// and the boot ID. It leaves containerd and the agent stopped.
#[track_caller]
pub fn cut_power(sandbox: &Sandbox) {
    let pids: Vec<_> = tasks(sandbox)
        .into_iter()
        .flat_map(|task| [task.shim, task.pid])
        .collect();
    sandbox.kill("node");
    sandbox.kill("containerd");
    sandbox.sh(&format!(
        r#"for pid in {}; do kill -KILL "$pid" || true; done
        cut -d ' ' -f 2 /proc/mounts |
            grep -E '^(/var/lib/kubelet/|/run/netns/|{state}/io\.containerd\.)' |
            sort -r | xargs -r -n 1 umount -l
        rm -rf {state}/io.containerd.* {state}/runc {state}/s /run/netns/*
        until find /sys/fs/cgroup -depth -type d -path '*/kubepods*' -delete; do sleep 0.1; done
        cat /proc/sys/kernel/random/uuid >/run/boot_id
        mount --bind /run/boot_id /proc/sys/kernel/random/boot_id"#,
        pids.join(" "),
        state = "/run/containerd",
    ));
}
