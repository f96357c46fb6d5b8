//! Moving a running cluster to newer programs.

pub mod kubernetes;
pub mod platform;

use std::collections::BTreeMap;

use super::machine::{Cluster, DATA, Machine};
use crate::harness::*;

/// The ID of each running container in the cluster, by its pod's name.
fn containers(cluster: &Cluster) -> BTreeMap<String, Value> {
    let pods = cluster.api.list("/api/v1/pods");
    let running = pods.iter().filter(|pod| pod.is("Ready"));
    let id = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].clone();
    running.map(|pod| (pod.name().into(), id(pod))).collect()
}

#[track_caller]
fn assert_still_running(cluster: &Cluster, before: &BTreeMap<String, Value>) {
    let mut now = eventually("every pod to be Ready", || {
        Some(containers(cluster)).filter(|now| before.keys().all(|pod| now.contains_key(pod)))
    });
    now.retain(|pod, _| before.contains_key(pod));
    assert_eq!(now, *before);
}

/// The versions of a node's programs, as `plimsoll status` shows them.
fn programs_of(status: &Value, node: &str) -> Value {
    let mut nodes = status["versions"].items().iter();
    let found = nodes.find(|listed| listed["name"] == node);
    found.map_or(Value::Null, |listed| listed["programs"].clone())
}

/// Tries to start a copy of a running node with these programs, and returns the refusal. The copy
/// has a network of its own, since the node's ports are in use.
#[track_caller]
fn refused_start(machine: &Machine, tools: &ToolsFolder, options: &str) -> String {
    refused_start_after(machine, "true", tools, options)
}

/// As [`refused_start`], after `change` has run in the copy's folder.
#[track_caller]
fn refused_start_after(
    machine: &Machine,
    change: &str,
    tools: &ToolsFolder,
    options: &str,
) -> String {
    let script = format!(
        r#"ip link set lo up; ip address add {address}/32 dev lo
        copy=$(mktemp -d /run/copy.XXXX); trap 'rm -r $copy' EXIT
        cd {DATA}; mkdir -p $copy/etcd/member/snap; cp -r *.json pki $copy; cp etcd/member/snap/db $copy/etcd/member/snap
        (cd $copy; {change})
        touch $copy/plimsoll.lock; sums() {{ find $copy -type f | sort | xargs cat | cksum; }}; before=$(sums)
        ! PLIMSOLL_TOOLS={tools} PATH=/none $(command -v plimsoll) up --prepare --data-dir $copy {options} 2>&1 || exit 1
        test "$(sums)" = "$before""#,
        address = machine.address,
        tools = tools.path(),
    );
    let mut command = machine.command(&["unshare", "--net", "sh", "-ec", &script]);
    command.run().success()
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in: {text}");
}
