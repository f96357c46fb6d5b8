//! Pod fields that are newer than the rest, most of them behind a feature gate in 1.34. Outside
//! `ours`, each test passes on kubelet with its gates on too.

mod containers;
mod image_volumes;
mod ours;
mod user_namespaces;

use self::ours::{image_gc, refusals, restarts, stop_signals, unknown_fields};
use crate::harness::*;

const GATES: [&str; 5] = [
    "ContainerRestartRules",
    "ContainerStopSignals",
    "EnvFiles",
    "HostnameOverride",
    "ImageVolume",
];

/// A sandbox whose API server lets the fields through. Our agent needs no gate of its own.
fn with_gates() -> Builder {
    let flags = GATES.map(|gate| format!("{gate}=true")).join(",");
    let flags = format!("--feature-gates={flags}");
    let builder = Sandbox::builder().env("PLIMSOLL_APISERVER_ARGS", &flags);
    let gates = Value::from_iter(GATES.map(|gate| (gate, true)));
    match Agent::under_test() {
        Agent::Kubelet => builder.node_config(json!({"featureGates": gates})),
        _ => builder,
    }
}

scenarios! {
    /// The tests whose names start with `ours_` are of what only we do.
    mod with_gates_on: Sandbox = with_gates().start();
    test containers::rules_and_a_containers_own_policy_decide_on_restarts;
    test containers::variables_come_from_a_file_and_the_hostname_is_overridden;
    test image_volumes::an_image_is_pulled_and_mounted_read_only;
    test user_namespaces::each_pod_has_ids_of_its_own_and_its_files_keep_their_owners;
    test stop_signals::ours_a_container_gets_its_stop_signal_once_and_then_the_kill;
    test refusals::ours_a_pod_that_the_runtime_would_get_wrong_is_refused;
    test unknown_fields::ours_a_static_pods_unknown_fields_are_never_dropped_in_silence;
    test unknown_fields::ours_a_newer_api_servers_fields_are_never_dropped_in_silence;
    test restarts::ours_a_pods_ids_are_recovered_from_the_runtime_alone;
    long_test restarts::ours_kubelet_and_we_take_over_each_others_user_namespaces;
    long_test image_gc::ours_an_image_that_a_volume_uses_is_not_collected;
}
