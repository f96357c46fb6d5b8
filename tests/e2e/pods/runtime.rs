//! What the runtime is told about a pod, which log shippers and other agents rely on.

use super::support::*;
use crate::harness::*;

#[test]
fn labels_annotations_and_paths_are_kubelets() {
    let ns = Namespace::shared();
    let pod =
        ns.run(idle_pod("app").metadata(json!({"annotations": {"example.com/tuning": "fast"}})));
    let container = &cri_record(&ns, pod.container_id("main"));
    let sandbox = &cri_record(&ns, container["SandboxID"].text())["Config"];
    for config in [&container["Config"], sandbox] {
        assert_eq!(config["labels"]["io.kubernetes.pod.name"], "app");
        assert_eq!(config["labels"]["io.kubernetes.pod.namespace"], ns.name);
        assert_eq!(config["labels"]["io.kubernetes.pod.uid"], pod.uid());
    }
    assert_eq!(
        sandbox["metadata"],
        json!({"name": "app", "namespace": ns.name, "uid": pod.uid()})
    );
    assert_eq!(sandbox["labels"]["app"], "app");
    assert_eq!(sandbox["annotations"]["example.com/tuning"], "fast");
    assert_eq!(sandbox["annotations"]["kubernetes.io/config.source"], "api");
    assert_eq!(
        sandbox["linux"]["cgroup_parent"],
        format!("/kubepods/besteffort/pod{}", pod.uid())
    );

    assert_eq!(
        container["Config"]["labels"]["io.kubernetes.container.name"],
        "main"
    );
    let annotations = &container["Config"]["annotations"];
    assert_eq!(annotations["io.kubernetes.container.restartCount"], "0");
    assert_eq!(
        annotations["io.kubernetes.container.terminationMessagePath"],
        "/dev/termination-log"
    );
    assert_eq!(
        annotations["io.kubernetes.container.terminationMessagePolicy"],
        "File"
    );
    assert_eq!(annotations["io.kubernetes.pod.terminationGracePeriod"], "1");
    assert!(
        u32::from_str_radix(annotations["io.kubernetes.container.hash"].text(), 16).is_ok(),
        "{annotations}"
    );

    let log = format!("/var/log/pods/{}_app_{}/main/0.log", ns.name, pod.uid());
    assert_eq!(container["LogPath"], log);
    let link = format!(
        "/var/log/containers/app_{}_main-{}.log",
        ns.name,
        pod.container_id("main")
    );
    assert_eq!(ns.sandbox.sh(&format!("readlink {link}")), log);
    let mounts = container["Config"]["mounts"].items();
    let hosts = mounts
        .iter()
        .find(|mount| mount["container_path"] == "/etc/hosts")
        .unwrap();
    assert_eq!(
        hosts["host_path"],
        format!("/var/lib/kubelet/pods/{}/etc-hosts", pod.uid())
    );
}

fn runtime_class(name: &str, handler: &str) -> Value {
    object("RuntimeClass", name).with(json!({"apiVersion": "node.k8s.io/v1", "handler": handler}))
}

#[test]
fn a_runtime_class_picks_the_handler_and_adds_its_overhead() {
    let ns = Namespace::shared();
    let overhead = json!({"overhead": {"podFixed": {"cpu": "20m", "memory": "16Mi"}}});
    ns.create([runtime_class(&ns.name, "alternate").with(overhead)]);
    let pod = idle_pod("app").main(resources(["30m", ""], ["200m", "64Mi"]));
    let pod = ns.run(pod.spec(json!({"runtimeClassName": ns.name})));
    assert_eq!(
        cri_record(&ns, &sandbox_id(&ns, &pod))["RuntimeHandler"],
        "alternate"
    );
    let cgroup = Cgroup::of_pod(&ns, &pod);
    cgroup.assert_cpu_request(50);
    assert_eq!(cgroup.limits(), (Some(220), Some(80 * MIB)));
    assert_eq!(
        cgroup.child(pod.container_id("main")).limits(),
        (Some(200), Some(64 * MIB))
    );
}

#[test]
fn an_unknown_handler_keeps_the_pod_pending() {
    let ns = Namespace::shared();
    ns.create([runtime_class(&ns.name, "no-such-handler")]);
    ns.create([idle_pod("app").spec(json!({"runtimeClassName": ns.name}))]);
    ns.event("app", "FailedCreatePodSandBox", "no-such-handler");
    let pod = ns.wait("app", "a status", |pod| {
        pod.waiting("main") == "ContainerCreating"
    });
    assert_eq!(
        (
            pod.phase(),
            pod.condition("PodReadyToStartContainers")["status"].text()
        ),
        ("Pending", "False")
    );
    ns.delete("app");
}
