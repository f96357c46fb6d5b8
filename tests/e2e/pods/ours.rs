//! Where we differ from kubelet on purpose.

use super::support::*;
use crate::harness::*;

#[test]
fn a_pod_that_needs_what_we_lack_stays_pending_and_names_the_field() {
    let ns = Namespace::shared();
    let nfs = json!({"nfs": {"server": "127.0.0.1", "path": "/"}});
    let cases = [
        (
            idle_pod("csi").volume("data", json!({"csi": {"driver": "disks.example.com"}})),
            "spec.volumes[0].csi",
        ),
        (
            idle_pod("nfs")
                .volume("work", json!({"emptyDir": {}}))
                .volume("data", nfs),
            "spec.volumes[1].nfs",
        ),
    ];
    ns.create(cases.iter().map(|(pod, _)| pod.clone()));
    for (pod, field) in &cases {
        let pod = ns.wait(pod.name(), "the refusal", |pod| {
            pod["status"]["reason"] == "Unsupported"
        });
        assert_eq!(pod.phase(), "Pending");
        assert_contains(pod["status"]["message"].text(), field);
        assert_eq!(
            ns.sandbox
                .runtime_containers("io.kubernetes.pod.uid", pod.uid()),
            [""; 0]
        );
    }
    assert_contains(&ns.kubectl(&["get", "pod", "csi"]), "Unsupported");
    ns.delete("csi");
}
