//! Image credential providers.

use super::node::*;
use crate::harness::*;

pub fn a_provider_serves_every_pod_and_is_asked_once(node: &Node) {
    let image = node.push("node/app");
    node.ns.create([pulling("first", &image, "IfNotPresent")]);
    node.assert_runs("first");
    node.ns.create([
        pulling("again", &image, "Always"),
        pulling("present", &image, "Never"),
    ]);
    node.assert_runs("again");
    node.assert_runs("present");
    let request = json!({
        "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
        "kind": "CredentialProviderRequest",
        "image": node.registry.image("node/app"),
    });
    assert_eq!(node.requests("node"), [request]);
}

pub fn a_provider_with_tokens_serves_only_an_account_that_opts_in(node: &Node) {
    let image = node.push("account/app");
    node.ns
        .create([as_builder(pulling("builds", &image, "IfNotPresent"))]);
    node.assert_runs("builds");
    node.ns.create([
        as_builder(pulling("same-account", &image, "Never")),
        pulling("other-account", &image, "IfNotPresent"),
    ]);
    node.assert_runs("same-account");
    node.assert_refused("other-account");

    let requests = node.requests("account");
    assert_eq!(requests.len(), 1);
    assert_eq!(
        requests[0]["serviceAccountAnnotations"],
        json!({ROLE: "reader"})
    );
    let spec = json!({"token": requests[0]["serviceAccountToken"], "audiences": ["registry"]});
    let reviews = "/apis/authentication.k8s.io/v1/tokenreviews";
    let review = node.sandbox.api.post(reviews, &json!({"spec": spec}));
    let user = &review["status"]["user"];
    assert_eq!(
        user["username"],
        format!("system:serviceaccount:{}:builder", node.ns.name)
    );
    assert_eq!(
        user["extra"]["authentication.kubernetes.io/pod-name"][0],
        "builds"
    );
}
