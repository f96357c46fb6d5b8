//! Fields and kinds that the API server has only with a feature gate on. No pod here gets a node.

mod autoscalers;
mod certificates;
mod stateful_sets;
mod terminating_replicas;

use crate::harness::{Sandbox, scenarios};

const GATES: &str = "--feature-gates=DeploymentReplicaSetTerminatingReplicas=true,\
                     MaxUnavailableStatefulSet=true,HPAConfigurableTolerance=true,\
                     HPAScaleToZero=true,ClusterTrustBundle=true,PodCertificateRequest=true";
const APIS: &str = "--runtime-config=certificates.k8s.io/v1beta1=true,\
                    certificates.k8s.io/v1alpha1=true";
/// The collector of pods would end those that are deleted without a node.
const CONTROLLERS: &str = "--controllers=-podgc --horizontal-pod-autoscaler-sync-period=500ms";

/// Only kube-controller-manager needs the gates. Our controllers ignore the flag.
fn start() -> Sandbox {
    Sandbox::builder()
        .env("PLIMSOLL_APISERVER_ARGS", &format!("{GATES} {APIS}"))
        .env(
            "PLIMSOLL_CONTROLLERS_ARGS",
            &format!("{GATES} {CONTROLLERS}"),
        )
        .start()
}

fn runs_upstream(sandbox: &Sandbox) -> bool {
    sandbox.status()["parts"]["controllers"]["program"] == "upstream"
}

scenarios! {
    mod with_gates_on: Sandbox = start();
    test terminating_replicas::a_deployment_counts_its_pods_until_they_have_stopped;
    test stateful_sets::a_parallel_set_keeps_max_unavailable_pods_in_update;
    test stateful_sets::an_ordered_set_is_updated_in_batches;
    test autoscalers::each_direction_has_its_own_tolerance;
    test autoscalers::a_target_is_scaled_to_zero_and_back;
    test certificates::the_root_ca_is_its_signers_only_bundle;
    test certificates::old_pod_certificate_requests_are_deleted;
    long_test certificates::a_new_root_ca_replaces_the_bundle;
    long_test terminating_replicas::a_server_that_drops_the_count_gets_no_write_for_it;
}
