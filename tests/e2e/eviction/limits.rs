//! Pods' own limits on local storage, on a node that has room.

use super::node::{TestNode, bound};
use crate::harness::*;

fn write(file: &str, mebibytes: u32) -> String {
    format!("dd if=/dev/zero of={file} bs=1M count={mebibytes} 2>/dev/null;")
}

fn limit(amount: &str) -> Value {
    json!({"resources": {"limits": {"ephemeral-storage": amount}}})
}

pub fn a_pods_storage_limits_are_enforced(node: &TestNode) {
    let ns = &node.ns;
    let history = node.history();
    let plain = json!({"emptyDir": {}});
    let sized = json!({"emptyDir": {"sizeLimit": "4Mi"}});
    let within = bound("within", &(write("/data/file", 3) + &write("/tmp/file", 3)));
    let pods = [
        within.main(limit("8Mi")).volume("data", sized.clone()),
        bound("volume", "").volume("data", sized),
        bound("logs", "")
            .main(limit("4Mi"))
            .plus(container("other", IDLE).with(limit("20Mi"))),
        bound("sum", "").main(limit("8Mi")).volume("data", plain),
    ];
    ns.create(pods.clone());
    let [within, ..] = pods.map(|pod| ns.ready(pod.name()));
    ns.try_exec("volume", &write("/data/file", 6));
    let log = |mebibytes: u32| {
        format!(
            "yes $(seq -s , 300) | head -c {} >/proc/1/fd/1",
            mebibytes << 20
        )
    };
    ns.try_exec("logs", &log(6));
    ns.try_exec(
        "sum",
        &[write("/data/file", 3), write("/tmp/file", 3), log(3)].concat(),
    );

    for (name, words) in [
        (
            "volume",
            "Usage of EmptyDir volume \"data\" exceeds the limit \"4Mi\". It was using ",
        ),
        (
            "logs",
            "Container main exceeded its local ephemeral storage limit \"4Mi\". It was using ",
        ),
        (
            "sum",
            "Pod ephemeral local storage usage exceeds the total limit of containers 8Mi. It was \
             using ",
        ),
    ] {
        let pod = node.wait_for_eviction(name, &[words]);
        assert!(
            pod.condition("DisruptionTarget").is_null(),
            "it is the pod's own fault: {pod}"
        );
        let files = format!(
            "find /var/log/pods /var/lib/kubelet/pods -path '*{}*' -type f -size +64k",
            pod.uid()
        );
        let left = || {
            ns.sandbox
                .runtime_containers("io.kubernetes.pod.uid", pod.uid())
        };
        eventually("only the pod's sandbox to be left", || {
            (left().len() == 1).then_some(())
        });
        assert_eq!(ns.sandbox.sh(&files), "");
    }
    node.assert_spared(&[&within]);
    assert!(
        history
            .versions()
            .iter()
            .all(|node| !node.is("DiskPressure"))
    );
    ns.delete("within");
}
