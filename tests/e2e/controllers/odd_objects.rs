//! Objects at the edge of what the API server accepts harm nothing else.

use super::support::*;
use crate::harness::*;

const NEVER: &str = "9999-12-31T23:59:59Z";

/// A value that is nested deeper than the tests' own client can read. An object that holds it must
/// go through kubectl.
fn deep(key: &str) -> Value {
    (0..150).fold(json!({}), |inner, _| json!({key: inner}))
}

#[test]
fn a_deep_custom_resource_is_counted_collected_orphaned_and_goes_with_its_namespace() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    // Only the built-in events are exempt from collection.
    let spec = json!({
        "group": "deep.example.com",
        "scope": "Namespaced",
        "names": {"kind": "Happening", "plural": "events"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let definition = json!({"metadata": {"name": "events.deep.example.com"}, "spec": spec});
    api.post(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        &definition,
    );
    eventually("the kind to be served", || {
        api.find(&ns.collection("deep.example.com", "events"))
    });
    let get = |name: &str, field: &str| {
        ns.kubectl(&[
            "get",
            "happening",
            name,
            &format!("-o=jsonpath={{{field}}}"),
        ])
    };
    let add = |name: &str, owners: Value| {
        let whole = json!({"apiVersion": "deep.example.com/v1", "spec": deep("a")});
        ns.create([object("Happening", name)
            .with(whole)
            .metadata(json!({"ownerReferences": owners}))]);
        let uid = get(name, ".metadata.uid");
        json!([{
            "apiVersion": "deep.example.com/v1",
            "kind": "Happening",
            "name": name,
            "uid": uid,
            "blockOwnerDeletion": true,
        }])
    };
    add("child", add("parent", Value::Null));
    add("orphan", add("leaver", Value::Null));
    ns.create([object("ResourceQuota", "all")
        .spec(json!({"hard": {"count/events.deep.example.com": "9"}}))]);
    let quota = api.history_of(&ns.path("resourcequotas"), "all");
    let counts = |count: &str| {
        quota.wait_all(&format!("a count of {count}"), |all| {
            all[0]["status"]["used"]["count/events.deep.example.com"] == count
        })
    };
    counts("4");
    ns.kubectl(&[
        "delete",
        "happening/parent",
        "--cascade=foreground",
        "--wait=false",
    ]);
    ns.kubectl(&[
        "delete",
        "happening/leaver",
        "--cascade=orphan",
        "--wait=false",
    ]);
    counts("1");
    assert_eq!(get("orphan", ".metadata.ownerReferences"), "");
    ns.kubectl(&["delete", "namespace", &ns.name, "--wait=false"]);
    api.history_of("/api/v1/namespaces", &ns.name)
        .wait_all("the namespace to go", <[Value]>::is_empty);
    ns.kubectl(&["delete", "crd/events.deep.example.com"]);
}

#[test]
fn a_set_with_a_deep_template_runs_and_its_pod_of_the_year_9999_is_not_taken_for_absent() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let pods = ns.pods();
    let managed = json!([{
        "manager": "m",
        "operation": "Update",
        "fieldsType": "FieldsV1",
        "fieldsV1": deep("f:a"),
    }]);
    let template = json!({"template": {"metadata": {"managedFields": managed}}});
    ns.create([workload("ReplicaSet", "odd", template).spec(unplaced())]);
    let pod = pods.wait("its pod", |_| true);
    let status = json!({
        "startTime": NEVER,
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": NEVER}],
    });
    api.patch(
        &ns.path(&format!("pods/{}/status", pod.name())),
        &json!({"status": status}),
    );
    ns.kubectl(&[
        "wait",
        "replicaset/odd",
        "--for=jsonpath={.status.readyReplicas}=1",
        "--timeout=100s",
    ]);
    let kept = ns.kubectl(&[
        "get",
        "replicaset/odd",
        "-o=jsonpath={.spec.template.metadata.managedFields[0].fieldsV1}",
    ]);
    assert_eq!((kept, count_ever_seen(&pods)), (deep("f:a").to_string(), 1));
    ns.kubectl(&["delete", "replicaset/odd", "--cascade=foreground"]);
}

#[test]
fn a_revision_that_is_not_text_hides_no_other() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let revisions = ns.collection("apps", "controllerrevisions");
    let seen = api.history(&revisions);
    let odd =
        b"{\"metadata\": {\"name\": \"odd\"}, \"revision\": 1, \"data\": {\"by\": \"Ren\xe9\"}}";
    let stored = block_on(api.client.call(
        "POST".parse().unwrap(),
        &revisions,
        "application/json",
        odd.to_vec(),
    ))
    .unwrap();
    assert!(stored.contains(&0xe9));
    for history in [seen, api.history(&revisions)] {
        history.wait("the revision", |revision| {
            revision["data"]["by"] == "Ren\u{fffd}"
        });
    }
    let gone = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "0"}]);
    api.post(
        &revisions,
        &json!({"metadata": {"name": "next", "ownerReferences": gone}, "revision": 2, "data": {}}),
    );
    api.history_of(&revisions, "next")
        .wait_all("it to be collected", <[Value]>::is_empty);
    ns.kubectl(&["delete", "controllerrevision/odd"]);
}

#[test]
fn a_signing_request_may_have_bytes_that_are_not_text_before_its_block() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let sandbox = Sandbox::shared();
    let requests = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    let key = rcgen::KeyPair::generate().unwrap();
    let pem = rcgen::CertificateParams::default()
        .serialize_request(&key)
        .unwrap()
        .pem()
        .unwrap();
    let request = BASE64_STANDARD.encode([b"Requested by Ren\xe9\n", pem.as_bytes()].concat());
    let spec = json!({
        "request": request,
        "signerName": "kubernetes.io/kube-apiserver-client",
        "usages": ["client auth"],
    });
    sandbox.api.post(
        requests,
        &json!({"metadata": {"name": "latin-1"}, "spec": spec}),
    );
    sandbox.kubectl(&["certificate", "approve", "latin-1"]);
    let is_answered = |it: &Value| it.is("Failed") || it["status"]["certificate"].is_string();
    let answered = sandbox
        .api
        .wait(requests, "latin-1", "the signer", is_answered);
    assert!(!answered.is("Failed"), "{}", answered["status"]);
}
