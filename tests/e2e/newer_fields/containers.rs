//! Restart rules, `fileKeyRef` and `hostnameOverride`.

use crate::{harness::*, pods::support::*};

/// A container that exits with `first`, and with `later` from its second run on.
fn exits(name: &str, first: u8, later: u8) -> Value {
    let script = format!("[ -e /work/{name} ] && exit {later}; touch /work/{name}; exit {first}");
    container(name, &script)
}

fn rule(operator: &str, values: &[u8]) -> Value {
    let rule = json!({"action": "Restart", "exitCodes": {"operator": operator, "values": values}});
    json!({"restartPolicy": "Never", "restartPolicyRules": [rule]})
}

fn own_policy(policy: &str) -> Value {
    json!({"restartPolicy": policy})
}

pub fn rules_and_a_containers_own_policy_decide_on_restarts(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let never = json!({
        "restartPolicy": "Never",
        "initContainers": [exits("init", 42, 0).with(rule("In", &[42]))],
        "containers": [
            exits("zero", 0, 3).with(rule("NotIn", &[3])),
            exits("retried", 1, 0).with(own_policy("OnFailure")),
        ],
    });
    let always = json!({"containers": [exits("once", 0, 1).with(own_policy("Never"))]});
    let scratch = |pod: Value| pod.volume("work", json!({"emptyDir": {}}));
    ns.create([
        scratch(idle_pod("never").spec(never)),
        scratch(idle_pod("always").spec(always)),
    ]);

    let end = |pod: &Value, name| {
        let code = &pod.container(name)["state"]["terminated"]["exitCode"];
        (pod.restarts(name), code.as_i64())
    };
    let pod = ns.ended("never");
    assert_eq!(pod.phase(), "Failed");
    assert_eq!(
        ["init", "zero", "retried"].map(|name| end(&pod, name)),
        [(1, Some(0)), (1, Some(3)), (1, Some(0))]
    );
    let pod = ns.ended("always");
    assert_eq!(
        (pod.phase(), end(&pod, "once")),
        ("Succeeded", (0, Some(0)))
    );
}

pub fn variables_come_from_a_file_and_the_hostname_is_overridden(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let from_file = |name: &str, optional: bool| {
        let from = json!({"volumeName": "work", "path": "link", "key": name, "optional": optional});
        json!({"name": name, "valueFrom": {"fileKeyRef": from}})
    };
    let env = [
        from_file("PLACE", false),
        from_file("ABSENT", true),
        json!({"name": "GREETING", "value": "hi $(PLACE)"}),
    ];
    // kubelet 1.34 would keep quotes around a value, and later versions need them.
    let write = r"printf '# note\nPLACE=there\n' >/work/env; ln -s env /work/link";
    let script = "echo $GREETING ${ABSENT-unset}; hostname; tail -1 /etc/hosts | cut -f2-";
    let pod = one_shot("app", script)
        .spec(json!({
            "initContainers": [container("write", write)],
            "hostnameOverride": "web.example.com", "hostname": "other", "subdomain": "sub",
        }))
        .main(json!({"env": env}))
        .plus(container("needy", "true").with(json!({"env": [from_file("ABSENT", false)]})))
        .volume("work", json!({"emptyDir": {}}));
    ns.create([pod]);
    let pod = ns.wait("app", "one end and one error", |pod| {
        pod.container("main")["state"]["terminated"].is_object()
            && pod.waiting("needy") == "CreateContainerConfigError"
    });
    let message = &pod.container("needy")["state"]["waiting"]["message"];
    assert_contains(message.text(), "\"ABSENT\"");
    assert_lines(
        &ns.logs("app"),
        &["hi there unset", "web.example.com", "web.example.com"],
    );
}
