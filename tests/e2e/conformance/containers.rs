//! What a container finds around it: its variables, its identity and its kernel settings.

use super::support::*;
use crate::harness::*;
use crate::pods::support::{config_map, secret};

/// Loads `source`, which has one key, under prefixes that no shell would take for part of a name.
#[track_caller]
fn assert_any_prefix_works(source: Value, reference: &str) {
    let ns = Namespace::shared();
    let prefixes = ["", "plain_", "UPPER", "9", "-_.", "!@#%^&*+~", "two words "];
    let sources = prefixes.map(|prefix| json!({"prefix": prefix, reference: {"name": "source"}}));
    let pod = one_shot("app", "").main(json!({"command": ["env"], "envFrom": sources}));
    ns.create([source, pod]);
    let output = ns.output("app");
    for prefix in prefixes {
        let wanted = format!("{prefix}key-1=value");
        assert!(output.lines().any(|line| line == wanted), "{output}");
    }
}

/// Upstream: ConfigMap, from environment field with various prefixes
#[test]
fn a_config_maps_keys_become_variables_under_any_prefix() {
    let source = config_map("source", json!({"key-1": "value"}));
    assert_any_prefix_works(source, "configMapRef");
}

/// Upstream: Secrets, pod environment from source
#[test]
fn a_secrets_keys_become_variables_under_any_prefix() {
    assert_any_prefix_works(secret("source", json!({"key-1": "value"})), "secretRef");
}

/// Upstream: DownwardAPI, environment for hostIPs
#[test]
fn the_nodes_addresses_become_a_variable() {
    let from = json!({"fieldRef": {"fieldPath": "status.hostIPs"}});
    let env = json!({"env": [{"name": "ADDRESSES", "valueFrom": from}]});
    let pod = one_shot("app", "echo $ADDRESSES").main(env);
    assert_eq!(Namespace::shared().output_of(pod), NODE_IP);
}

fn running_as(user: u32, group: u32) -> Value {
    json!({"securityContext": {"runAsUser": user, "runAsGroup": group}})
}

/// Upstream: Security Context, test RunAsGroup at pod level
#[test]
fn a_container_runs_as_the_pods_user_and_group() {
    let pod = one_shot("app", "id -u; id -g").spec(running_as(1001, 2002));
    assert_eq!(Namespace::shared().output_of(pod), "1001\n2002");
}

/// Upstream: Security Context, test RunAsGroup at container level
#[test]
fn a_containers_own_user_and_group_win_over_the_pods() {
    let pod = one_shot("app", "id -u; id -g")
        .spec(running_as(3003, 4004))
        .main(running_as(1001, 2002));
    assert_eq!(Namespace::shared().output_of(pod), "1001\n2002");
}

/// Upstream: Sysctl, test sysctls
#[test]
fn a_safe_sysctl_is_set_in_the_pod() {
    let sysctls = json!([{"name": "kernel.shm_rmid_forced", "value": "1"}]);
    let pod = one_shot("app", "cat /proc/sys/kernel/shm_rmid_forced")
        .spec(json!({"securityContext": {"sysctls": sysctls}}));
    assert_eq!(Namespace::shared().output_of(pod), "1");
}

/// An ephemeral container that says its name.
fn debugger(name: &str) -> Value {
    container(name, &format!("echo this is {name}; {IDLE}"))
}

/// Starts the pod `app`, and patches the ephemeral container `first` into it.
#[track_caller]
fn pod_with_a_debugger(ns: &Namespace) -> Value {
    run_all(ns, [idle_pod("app")]);
    let patch = json!({"spec": {"ephemeralContainers": [debugger("first")]}});
    let path = ns.path("pods/app/ephemeralcontainers");
    ns.sandbox.api.patch(&path, &patch);
    ns.wait("app", "the debugger", |pod| pod.is_running("first"))
}

/// Upstream: Ephemeral Container Creation
#[test]
fn an_ephemeral_container_starts_in_a_running_pod() {
    let ns = Namespace::shared();
    let pod = pod_with_a_debugger(&ns);
    assert_eq!(pod.restarts("main"), 0);
    assert_eq!(ns.exec("app/first", "hostname"), "app");
    let log = ns.path("pods/app/log?container=first");
    eventually("its output", || {
        let text = block_on(ns.sandbox.api.client.get_text(&log)).unwrap();
        (text == "this is first\n").then_some(())
    });
}

/// Upstream: Ephemeral Container, update ephemeral containers
#[test]
fn an_update_adds_a_second_ephemeral_container() {
    let ns = Namespace::shared();
    let counts = |pod: &Value| {
        let statuses = &pod["status"]["ephemeralContainerStatuses"];
        [&pod["spec"]["ephemeralContainers"], statuses].map(|list| list.items().len())
    };
    let before = pod_with_a_debugger(&ns);
    assert_eq!(counts(&before), [1, 1]);

    let path = ns.path("pods/app/ephemeralcontainers");
    ns.sandbox.api.update(&path, |pod| {
        let both = json!([pod["spec"]["ephemeralContainers"][0], debugger("second")]);
        pod.spec(json!({"ephemeralContainers": both}))
    });
    let after = ns.wait("app", "the second one", |pod| pod.is_running("second"));
    assert_eq!(counts(&after), [2, 2]);
    assert_eq!(after.container("first"), before.container("first"));
}
