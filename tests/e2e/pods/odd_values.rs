//! Values that the API server accepts, and that few pods have.

use super::support::*;
use crate::harness::*;

#[test]
fn binary_data_never_becomes_a_variable() {
    let ns = Namespace::shared();
    // The keys hold "hi", and two bytes that are not UTF-8 between an a and a b.
    let map = config_map("mixed", json!({"colour": "red"}))
        .with(json!({"binaryData": {"store": "aGk="}}));
    let one = |kind: &str, name, key| {
        json!({
            "env": [{"name": "ONE", "valueFrom": {kind: {"name": name, "key": key}}}],
        })
    };
    ns.create([
        map,
        object("Secret", "bytes").with(json!({"data": {"key": "Yf/+Yg=="}})),
        one_shot("all", "echo $colour ${store-unset}")
            .main(json!({"envFrom": [{"configMapRef": {"name": "mixed"}}]})),
        one_shot("key", "true").main(one("configMapKeyRef", "mixed", "store")),
        one_shot("secret", "true").main(one("secretKeyRef", "bytes", "key")),
    ]);
    assert_eq!(ns.output("all").trim(), "red unset");
    for (name, words) in [("key", "couldn't find key store"), ("secret", "UTF-8")] {
        let message = |pod: &Value| {
            pod.container("main")["state"]["waiting"]["message"]
                .text()
                .to_owned()
        };
        let pod = ns.wait(name, "a refusal", |pod| {
            pod.phase() != "Pending" || !message(pod).is_empty()
        });
        assert_contains(&message(&pod), words);
    }
}

#[test]
fn times_in_the_years_1_and_9999_stop_neither_their_pod_nor_others() {
    const NEVER: &str = "9999-12-31T23:59:59Z";
    let ns = Namespace::shared();
    let fields = json!({"f:spec": {"f:hostname": {}}});
    let entry = json!({
        "manager": "backup",
        "operation": "Apply",
        "apiVersion": "v1",
        "time": NEVER,
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    });
    let gates = [
        json!({"conditionType": "example.com/never"}),
        json!({"conditionType": "example.com/ever"}),
    ];
    let spec = json!({"readinessGates": gates, "activeDeadlineSeconds": i32::MAX});
    ns.create([idle_pod("odd")
        .metadata(json!({"managedFields": [entry]}))
        .spec(spec)]);
    ns.wait("odd", "its container", |pod| pod.is_running("main"));

    let open = |kind, time| json!({"type": kind, "status": "True", "lastTransitionTime": time});
    let conditions = [
        open("example.com/never", NEVER),
        open("example.com/ever", "0001-01-01T00:00:01Z"),
    ];
    ns.sandbox.api.patch(
        &ns.path("pods/odd/status"),
        &json!({"status": {"conditions": conditions}}),
    );
    let pod = ns.ready("odd");
    assert_eq!(
        (
            pod.restarts("main"),
            pod.condition("example.com/never")["lastTransitionTime"].text()
        ),
        (0, NEVER)
    );
    assert_eq!(
        (
            &pod.condition("Ready")["reason"],
            pod["status"]["podIPs"].items().len()
        ),
        (&Value::Null, 1)
    );
    ns.run(idle_pod("other"));
    ns.delete("odd");
}

#[test]
fn a_start_time_that_someone_else_writes_is_put_back_and_ends_no_pod() {
    let ns = Namespace::shared();
    let start = ns.run(idle_pod("timed").spec(json!({"activeDeadlineSeconds": 3600})))["status"]
        ["startTime"]
        .clone();
    ns.sandbox.api.patch(
        &ns.path("pods/timed/status"),
        &json!({"status": {"startTime": "2001-01-01T00:00:00Z"}}),
    );
    let pod = ns.wait("timed", "the agent's answer", |pod| {
        pod["status"]["startTime"] == start || !pod.is("Ready")
    });
    assert_eq!(
        (&pod["status"]["startTime"], pod.phase()),
        (&start, "Running")
    );
}
