//! What a node still has of a pod that is gone. The user's files must stay, and the agent's must go.

use std::fs;

use plimsoll_harness::{ObjectExt, Value, json};

use crate::inside::add_files;
use crate::node::{HOST_PATHS, Node};
use crate::record::Record;

pub fn look(node: &Node, record: &Record) -> Value {
    let (play, uid) = (record.pod["metadata"]["namespace"].text(), record.pod.uid());
    let mut files = json!({});
    add_files(&mut files, &node.path("/"), &format!("{HOST_PATHS}/{play}"));
    let mounts = fs::read_to_string(node.path("/proc/1/mountinfo")).unwrap();
    json!({
        "hostPaths": files,
        "podFolder": node.path(&format!("/var/lib/kubelet/pods/{uid}")).exists(),
        "mounts": mounts.lines().filter(|line| line.contains(uid)).count(),
    })
}
