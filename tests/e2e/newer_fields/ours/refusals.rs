//! Fields that the runtime would ignore.

use super::assert_refused;
use crate::{
    harness::*,
    newer_fields::{user_namespaces::isolated, with_gates},
};

fn with_image_volume(name: &str) -> Value {
    idle_pod(name).volume("data", json!({"image": {"reference": BUSYBOX}}))
}

pub fn ours_a_pod_that_the_runtime_would_get_wrong_is_refused(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
        "metadata": {"name": "featureless"}, "handler": "featureless",
    });
    let mount = json!({"name": "data", "mountPath": "/data", "subPath": "bin"});
    let part = with_image_volume("part").main(json!({"volumeMounts": [mount]}));
    let classed = isolated("classed").spec(json!({"runtimeClassName": "featureless"}));
    ns.create([class, part, classed]);
    assert_refused(&ns, "classed", "spec.hostUsers on the handler featureless");

    let node = sandbox.node();
    let runtime = node["status"]["nodeInfo"]["containerRuntimeVersion"].text();
    if runtime.replace('v', "").starts_with("containerd://2.1.") {
        assert_refused(&ns, "part", "spec.volumes[0].image with a subPath");
    } else {
        ns.ready("part");
        ns.exec("part", "test -x /data/busybox");
    }
}

#[test]
#[ignore = "runs with scripts/test --long"]
fn containerd_1_gets_no_pod_with_a_user_namespace_or_an_image_volume() {
    for release in ["1.6", "1.7"] {
        let tools = ToolsFolder::default().with(&format!("containerd-{release}"));
        let sandbox = with_gates().env("PLIMSOLL_TOOLS", tools.path()).start();
        let ns = sandbox.namespace();
        ns.create([isolated("users"), with_image_volume("image")]);
        let runtime = format!("on containerd {release}.");
        assert_refused(&ns, "users", &format!("spec.hostUsers {runtime}"));
        assert_refused(&ns, "image", &format!("spec.volumes[0].image {runtime}"));
    }
}
