//! A container's command and environment.

use std::collections::HashMap;

use super::support::*;
use crate::harness::*;

fn variables(output: &str) -> HashMap<&str, &str> {
    output
        .lines()
        .filter_map(|line| line.split_once('='))
        .collect()
}

#[test]
fn variables_come_from_values_objects_and_the_pod() {
    let ns = Namespace::shared();
    let value = |name: &str, value: &str| json!({"name": name, "value": value});
    let from = |name: &str, source: Value| json!({"name": name, "valueFrom": source});
    let field = |name: &str, path: &str| from(name, json!({"fieldRef": {"fieldPath": path}}));
    let amount = |name: &str, resource: &str, divisor: &str| {
        from(
            name,
            json!({"resourceFieldRef": {"resource": resource, "divisor": divisor}}),
        )
    };
    let env = [
        value("A", "one"),
        value("EXPANDED", "$(A) $(LATER) $$(A) $(colour) $A $("),
        value("LATER", "two"),
        value("size", "overridden"),
        from(
            "KEY",
            json!({"configMapKeyRef": {"name": "settings", "key": "colour"}}),
        ),
        from(
            "SECRET",
            json!({"secretKeyRef": {"name": "login", "key": "word"}}),
        ),
        from(
            "OPTIONAL",
            json!({"secretKeyRef": {"name": "absent", "key": "word", "optional": true}}),
        ),
        field("NAME", "metadata.name"),
        field("NAMESPACE", "metadata.namespace"),
        field("POD_UID", "metadata.uid"),
        field("LABEL", "metadata.labels['app']"),
        field("NODE", "spec.nodeName"),
        field("ACCOUNT", "spec.serviceAccountName"),
        field("HOST_IP", "status.hostIP"),
        field("POD_IP", "status.podIP"),
        amount("MILLIS", "requests.cpu", "1m"),
        amount("CPUS", "requests.cpu", "1"),
        amount("MIB", "limits.memory", "1Mi"),
        amount("UNLIMITED", "limits.cpu", "1m"),
    ];
    let env_from = json!([
        {"configMapRef": {"name": "settings"}},
        {"secretRef": {"name": "login"}, "prefix": "LOGIN_"},
        {"configMapRef": {"name": "absent", "optional": true}},
    ]);
    let fields = json!({"command": ["env"], "env": env, "envFrom": env_from})
        .with(resources(["10m", ""], ["", "64Mi"]));
    ns.create([
        config_map("settings", json!({"colour": "red", "size": "large"})),
        secret("login", json!({"word": "$(A) ünï"})),
        one_shot("app", "").main(fields),
    ]);
    let output = ns.output("app");
    let pod = ns.pod("app");
    let found = variables(&output);
    let allocatable = quantity(&ns.sandbox.node()["status"]["allocatable"]["cpu"])
        .milli()
        .to_string();
    let expected = [
        ("EXPANDED", "one $(LATER) $(A) red $A $("),
        ("colour", "red"),
        ("size", "overridden"),
        ("KEY", "red"),
        ("SECRET", "$(A) ünï"),
        ("LOGIN_word", "$(A) ünï"),
        ("NAME", "app"),
        ("HOSTNAME", "app"),
        ("NAMESPACE", &ns.name),
        ("POD_UID", pod.uid()),
        ("LABEL", "app"),
        ("NODE", NODE),
        ("ACCOUNT", "default"),
        ("HOST_IP", NODE_IP),
        ("POD_IP", pod["status"]["podIP"].text()),
        ("MILLIS", "10"),
        ("CPUS", "1"),
        ("MIB", "64"),
        ("UNLIMITED", &allocatable),
    ];
    for (name, value) in expected {
        assert_eq!(found.get(name), Some(&value), "{name}");
    }
    assert_eq!(found.get("OPTIONAL"), None);
}

#[test]
fn services_of_the_namespace_are_in_the_environment() {
    let ns = Namespace::shared();
    let service =
        object("Service", "my-db").spec(json!({"ports": [{"name": "sql", "port": 5432}]}));
    // The agent may hear of the pod before the Service, and then the next try has it.
    let linked =
        pod("linked", "env; test -n \"$MY_DB_PORT\"").spec(json!({"restartPolicy": "OnFailure"}));
    ns.create([service, linked]);
    let output = ns.output("linked");
    let found = variables(&output);
    let service = ns.sandbox.api.get(&ns.path("services/my-db"));
    let address = service["spec"]["clusterIP"].text();
    assert_eq!(
        [
            found["MY_DB_SERVICE_HOST"],
            found["MY_DB_PORT_5432_TCP_ADDR"]
        ],
        [address; 2]
    );
    assert_eq!(
        [found["MY_DB_SERVICE_PORT"], found["MY_DB_SERVICE_PORT_SQL"]],
        ["5432"; 2]
    );
    assert_eq!(found["MY_DB_PORT"], format!("tcp://{address}:5432"));

    let output =
        ns.output_of(one_shot("unlinked", "env").spec(json!({"enableServiceLinks": false})));
    let found = variables(&output);
    assert_eq!(
        (
            found["KUBERNETES_SERVICE_HOST"],
            found["KUBERNETES_SERVICE_PORT"]
        ),
        ("10.96.0.1", "443")
    );
    assert!(!output.contains("MY_DB"), "{output}");
}

#[test]
fn command_and_args_replace_the_images_own() {
    let ns = Namespace::shared();
    let image = "plimsoll.local/entrypoint:1";
    ns.sandbox.load(
        &Image::new(image).config(json!({"Entrypoint": ["echo", "entry"], "Cmd": ["default"]})),
    );
    let cases = [
        ("neither", json!({}), "entry default"),
        (
            "args",
            json!({"args": ["$(A)", "$$(A)", "$(B)"]}),
            "entry one $(A) $(B)",
        ),
        ("command", json!({"command": ["echo", "$(A)"]}), "one"),
        (
            "folder",
            json!({"command": ["pwd"], "workingDir": "/tmp"}),
            "/tmp",
        ),
    ];
    let common = json!({"image": image, "env": [{"name": "A", "value": "one"}]});
    let containers = cases
        .clone()
        .map(|(name, fields, _)| json!({"name": name}).with(common.clone()).with(fields));
    ns.create([one_shot("app", "").spec(json!({"containers": containers}))]);
    assert_eq!(ns.ended("app").phase(), "Succeeded");
    for (name, _, expected) in cases {
        assert_eq!(ns.kubectl(&["logs", "app", "-c", name]), expected);
    }
}

#[test]
fn a_missing_key_is_named_and_waited_for() {
    let ns = Namespace::shared();
    let env = json!([{
        "name": "KEY",
        "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "colour"}},
    }]);
    ns.create([
        config_map("settings", json!({})),
        one_shot("app", "echo $KEY").main(json!({"env": env})),
    ]);
    let pod = ns.wait("app", "the error", |pod| {
        pod.waiting("main") == "CreateContainerConfigError"
    });
    assert_eq!(pod.phase(), "Pending");
    assert_contains(
        pod.container("main")["state"]["waiting"]["message"].text(),
        "colour",
    );
    ns.patch("configmap/settings", json!({"data": {"colour": "red"}}));
    assert_eq!(ns.output("app"), "red");
}
