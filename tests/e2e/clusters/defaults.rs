//! The API server's defaults: Pod Security, anonymous callers, profiling and the audit log.

use super::machine::{Cluster, DATA, Machine};
use crate::harness::*;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

/// Runs kubectl as an administrator against this machine's own API server. `args` are split at
/// spaces.
fn kubectl(machine: &Machine, args: &str) -> Outcome {
    let kubeconfig = format!("--kubeconfig={DATA}/config/admin.kubeconfig");
    machine
        .command(&["kubectl", &kubeconfig, "--server=https://127.0.0.1:6443"])
        .args(args.split(' '))
        .run()
}

fn try_privileged_pod(machine: &Machine, namespace: &str) -> Outcome {
    kubectl(
        machine,
        &format!("-n {namespace} run root --image=none --privileged --dry-run=server"),
    )
}

#[track_caller]
fn assert_enforces(machine: &Machine) {
    let refusal = try_privileged_pod(machine, "default").failure();
    assert!(
        refusal.contains("is forbidden: violates PodSecurity \"baseline"),
        "{refusal}"
    );
}

#[track_caller]
fn assert_admits_only_health_checks(kubectl: impl Fn() -> std::process::Command) {
    let anonymous = |path| {
        let server = [
            "--server=https://127.0.0.1:6443",
            "--insecure-skip-tls-verify",
            "--kubeconfig=/dev/null",
        ];
        // The API server ignores a password, and kubectl would ask for one.
        kubectl()
            .args(server)
            .args(["--username=none", "--password=none", "get", "--raw", path])
            .run()
    };
    for path in ["/healthz", "/livez", "/readyz"] {
        assert_eq!(anonymous(path).success(), "ok");
    }
    for path in ["/version", "/api"] {
        let refusal = anonymous(path).failure();
        assert!(refusal.contains("must be logged in"), "{path}: {refusal}");
    }
}

#[test]
fn the_api_server_hides_from_strangers_and_logs_writes_without_bodies() {
    let ns = Namespace::shared();
    assert_admits_only_health_checks(|| ns.sandbox.command("kubectl"));
    assert_eq!(ns.sandbox.api.find("/debug/pprof/symbol"), None);

    ns.kubectl(&[
        "create",
        "configmap",
        "audited",
        "--from-literal=key=not-for-the-log",
    ]);
    ns.sandbox.api.get(&ns.path("configmaps/audited"));
    ns.kubectl(&["delete", "configmap", "audited", "--wait=false"]);
    let entries = eventually("the deletion's entry", || {
        let log = ns.sandbox.log("audit");
        let own = log
            .lines()
            .filter(|line| line.contains(&ns.name) && line.contains("\"audited\""));
        let entries: Vec<Value> = own
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        entries
            .iter()
            .any(|entry| entry["verb"] == "delete")
            .then_some(entries)
    });
    assert_eq!(
        entries
            .iter()
            .map(|entry| entry["verb"].text())
            .collect::<Vec<_>>(),
        ["create", "delete"]
    );
    assert!(!ns.sandbox.log("audit").contains("not-for-the-log"));
}

/// The machine's disk may be nearly full, and a threshold would then taint every node.
pub fn a_sandbox_keeps_none_of_the_disk_back(cluster: &Cluster) {
    for node in cluster.api.list("/api/v1/nodes") {
        let storage = |field: &str| {
            crate::pods::support::quantity(&node["status"][field]["ephemeral-storage"]).value()
        };
        assert_eq!(storage("allocatable"), storage("capacity"));
    }
}

pub fn a_sandbox_admits_privileged_pods(cluster: &Cluster) {
    let outcome = try_privileged_pod(&cluster.machine(0), "default");
    assert_eq!(outcome.stderr, "");
    outcome.success();
}

/// This starts a new cluster on the two purged machines. From then on the sandbox's kubeconfig
/// doesn't work, and only the machines' own do.
pub fn a_new_cluster_enforces_the_baseline_on_each_server(cluster: &Cluster) {
    let [first, second] = [0, 1].map(|number| cluster.machine(number));
    first.spawn("up --node-ip 192.0.2.1");
    first.ready();
    assert_enforces(&first);
    assert_eq!(try_privileged_pod(&first, "kube-system").stderr, "");
    kubectl(
        &first,
        &format!("label namespace kube-public {ENFORCE}=privileged"),
    )
    .success();
    eventually("the label to count", || {
        try_privileged_pod(&first, "kube-public")
            .status
            .success()
            .then_some(())
    });

    // Our own add-on, the examples and the manifests for other clusters are all admitted.
    kubectl(
        &first,
        "-n kube-system wait --for=create deployment/quorum-guard --timeout=100s",
    )
    .success();
    kubectl(
        &first,
        "-n kube-system rollout status deployment/quorum-guard",
    )
    .success();
    for file in [
        "examples/hello.yaml",
        "deploy/scheduler.yaml",
        "deploy/controllers.yaml",
    ] {
        let path = format!("{}/../../{file}", env!("CARGO_MANIFEST_DIR"));
        let outcome = kubectl(
            &first,
            &format!("apply --dry-run=server --validate=false -f {path}"),
        );
        assert!(
            !outcome.stderr.contains("PodSecurity"),
            "{}",
            outcome.stderr
        );
        outcome.success();
    }

    first.plimsoll("snapshot save /run/enforcing.tar").success();
    let join = first
        .plimsoll("token --control-plane")
        .success()
        .replace("plimsoll ", "");
    // With this flag, the node's balancer needs a certificate to ask whether its API server is
    // ready.
    second.sh(&format!(
        "PLIMSOLL_APISERVER_ARGS=--anonymous-auth=false setsid -f plimsoll {join} --node-ip \
         192.0.2.2 \\
        >>/var/log/plimsoll/host.log 2>&1 </dev/null"
    ));
    second.ready();
    assert_enforces(&second);
    eventually("its own API server to be in use", || {
        (second.status()["apiServer"] == second.address).then_some(())
    });
    second.plimsoll("down --purge").success();
}

pub fn a_restore_keeps_pod_security_beside_the_users_own_files(cluster: &Cluster) {
    let first = cluster.machine(0);
    first.plimsoll("down --purge --force").success();
    first
        .plimsoll("snapshot restore /run/enforcing.tar")
        .success();
    assert!(
        first
            .plimsoll("up --pod-security open")
            .failure()
            .contains("this cluster's is enforce")
    );
    let selector = "podNodeSelectorPluginConfig: {clusterDefaultNodeSelector: rack=one}";
    let admission = "{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration,
        plugins: [{name: PodNodeSelector, path: selector.yaml}]}";
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "rules": [{"level": "Metadata", "nonResourceURLs": ["/version"]}],
    });
    first.sh(&format!(
        "cd /run
        echo '{selector}' >selector.yaml
        echo '{admission}' >admission.yaml
        echo '{policy}' >policy.yaml
        export PLIMSOLL_APISERVER_ARGS='--enable-admission-plugins=PodNodeSelector
            --audit-policy-file /run/policy.yaml
            --admission-control-config-file=/run/admission.yaml
            --oidc-issuer-url=https://127.0.0.1:1 --oidc-client-id=k --oidc-groups-claim=g
            --oidc-required-claim=a=b'
        setsid -f plimsoll up >>/var/log/plimsoll/host.log 2>&1 </dev/null"
    ));
    first.ready();
    assert_enforces(&first);
    let selector = kubectl(
        &first,
        "run plain --image=none --dry-run=server -o jsonpath={.spec.nodeSelector.rack}",
    );
    assert_eq!(selector.success(), "one");
    assert_admits_only_health_checks(|| first.command(&["kubectl"]));
    kubectl(&first, "get --raw /version").success();
    eventually("the user's policy to count", || {
        first
            .log("audit")
            .contains("\"requestURI\":\"/version")
            .then_some(())
    });
}

pub fn a_cluster_without_a_pod_security_setting_only_warns(cluster: &Cluster) {
    let first = cluster.machine(0);
    // A cluster from before the setting has no labels on kube-system, and may have a webhook that
    // refuses to add them.
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "away"},
        "webhooks": [{
            "name": "away.example.test",
            "clientConfig": {"url": "https://127.0.0.1:1"},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "rules": [{
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["UPDATE"],
                "resources": ["namespaces"],
            }],
        }],
    });
    kubectl(&first, &format!("label namespace kube-system {ENFORCE}-")).success();
    first
        .command(&["tee", "/run/webhook.json"])
        .run_with(webhook.to_string().as_bytes())
        .success();
    kubectl(&first, "create --validate=false -f /run/webhook.json").success();
    first.signal_host("TERM");
    let mut settings: Value =
        serde_json::from_str(&first.sh(&format!("cat {DATA}/node.json"))).unwrap();
    settings
        .as_object_mut()
        .unwrap()
        .remove("podSecurity")
        .unwrap();
    first
        .command(&["tee", &format!("{DATA}/node.json")])
        .run_with(settings.to_string().as_bytes())
        .success();
    first.spawn("up");
    first.ready();
    let outcome = try_privileged_pod(&first, "default");
    assert!(
        outcome
            .stderr
            .contains("would violate PodSecurity \"baseline"),
        "{}",
        outcome.stderr
    );
    outcome.success();

    let is_labelled = || {
        kubectl(&first, "get namespace kube-system --show-labels")
            .success()
            .contains(ENFORCE)
    };
    assert!(!is_labelled());
    kubectl(&first, "delete -f /run/webhook.json").success();
    eventually("the label", || is_labelled().then_some(()));
}
