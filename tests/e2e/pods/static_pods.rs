//! Pods from files, and their mirrors in the API.

use super::support::*;
use crate::harness::*;

#[test]
fn a_static_pod_follows_its_file_and_not_its_mirror() {
    let ns = Namespace::shared();
    let version =
        |text: &str| pod("fixed", IDLE).main(json!({"env": [{"name": "VERSION", "value": text}]}));
    let (file, name) = ns.sandbox.static_pod(&ns.name, version("one"));
    let first = ns.ready(&name);
    let annotations = &first["metadata"]["annotations"];
    let owner = &first["metadata"]["ownerReferences"][0];
    assert_eq!(annotations["kubernetes.io/config.source"], "file");
    assert_eq!(
        annotations["kubernetes.io/config.mirror"],
        annotations["kubernetes.io/config.hash"]
    );
    assert_eq!(
        (owner["kind"].text(), owner["uid"].text()),
        ("Node", ns.sandbox.node().uid())
    );
    assert_eq!(
        (
            first["spec"]["nodeName"].text(),
            first["metadata"]["labels"]["app"].text()
        ),
        (NODE, "fixed")
    );
    let labels = &ns.sandbox.runtime_info(first.container_id("main"))["Labels"];
    assert_eq!(
        labels["io.kubernetes.pod.uid"],
        annotations["kubernetes.io/config.hash"]
    );
    assert_eq!(
        ns.exec(&name, "echo $VERSION $(hostname)"),
        format!("one {name}")
    );

    ns.kubectl(&["delete", "pod", &name, "--wait=false"]);
    let second = ns.wait(&name, "a new mirror", |pod| {
        pod.uid() != first.uid() && pod.is("Ready")
    });
    assert_eq!(second.container_id("main"), first.container_id("main"));

    ns.sandbox.static_pod(&ns.name, version("two"));
    let third = ns.wait(&name, "the new version", |pod| {
        pod.uid() != second.uid()
            && pod.is("Ready")
            && pod.container_id("main") != first.container_id("main")
    });
    assert_eq!(third["spec"]["containers"][0]["env"][0]["value"], "two");
    assert_eq!(ns.exec(&name, "echo $VERSION"), "two");
    let running = || ns.sandbox.sh("ctr -n k8s.io tasks list -q");
    assert!(
        !running().contains(first.container_id("main")),
        "the old version stops before the new one starts"
    );
    assert_contains(&running(), third.container_id("main"));

    ns.sandbox.remove_manifest(&file);
    ns.gone(&name);
    eventually("the container's end", || {
        (!running().contains(third.container_id("main"))).then_some(())
    });
}
