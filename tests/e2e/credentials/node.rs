//! A node with a registry and credential providers, whose API server has trust bundles and pod
//! certificates.

use std::{
    cell::Cell,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::{harness::*, pods::support::*};

const PORT: u16 = 15030;
const GATES: [&str; 3] = [
    "ClusterTrustBundle",
    "ClusterTrustBundleProjection",
    "PodCertificateRequest",
];
/// The annotation by which a service account opts in to the provider `account`.
pub const ROLE: &str = "example.com/role";

/// Every provider's program. It keeps its requests, and gives the password in its environment or
/// else the pod's token. As `broken`, it then fails.
const PROVIDER: &str = r#"#!/bin/sh
name=${0##*/}
request=$(cat)
echo "$request" >>"/run/requests-$name"
token=$(echo "$request" | sed 's/.*"serviceAccountToken":"\([^"]*\)".*/\1/')
tee /dev/stderr <<END
{"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse",
 "cacheKeyType": "Registry",
 "auth": {"localhost:15030": {"username": "$1", "password": "${PASSWORD:-$token}"}}}
END
test "$name" != broken
"#;

pub struct Node {
    pub registry: Registry<'static>,
    pub ns: &'static Namespace<'static>,
    agent: Cell<Agent>,
    _providers: TempDir,
    pub sandbox: StaticSandbox,
}

impl Fixture for Node {
    fn after_scenario(&self) {
        self.sandbox.after_scenario();
    }
}

impl Node {
    pub fn start() -> Self {
        let providers = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        write_providers(providers.path());
        let folder = providers.path().display();
        let server_args = format!(
            "--feature-gates={}=true \
             --runtime-config=certificates.k8s.io/v1beta1=true,certificates.k8s.io/v1alpha1=true",
            GATES.join("=true,")
        );
        let gates = GATES.iter().chain(&["KubeletEnsureSecretPulledImages"]);
        let gates = Value::from_iter(gates.map(|gate| (*gate, true)));
        let sandbox = Sandbox::builder()
            .env("PLIMSOLL_APISERVER_ARGS", &server_args)
            .node_config(json!({"featureGates": gates}))
            .node_arg(&format!(
                "--image-credential-provider-config={folder}/config"
            ))
            .node_arg(&format!("--image-credential-provider-bin-dir={folder}"))
            .start();
        let sandbox = StaticSandbox::new(sandbox);
        let ns = Box::leak(Box::new(sandbox.get().namespace()));
        let registry = Registry::start(ns, PORT);
        let opted_in = json!({"metadata": {"annotations": {ROLE: "reader", "other": "private"}}});
        let mut objects = vec![
            registry.secret("login", PASSWORD),
            object("ServiceAccount", "builder").with(opted_in),
        ];
        objects.extend(token_permission());
        ns.create(objects);
        Self {
            registry,
            ns,
            agent: Cell::new(Agent::under_test()),
            _providers: providers,
            sandbox,
        }
    }

    pub fn use_agent(&self, agent: Agent) {
        if self.agent.replace(agent) != agent {
            self.sandbox.switch_agent(agent);
        }
    }

    /// Pushes an image whose `$VERSION` is `pulled`, and returns its name. The providers are for the
    /// repositories that start with their names.
    pub fn push(&self, repository: &str) -> String {
        let name = format!("{repository}:1");
        self.registry.push(&name, "pulled");
        self.registry.image(&name)
    }

    /// The requests that a provider has got.
    pub fn requests(&self, provider: &str) -> Vec<Value> {
        let path = self.sandbox.path(&format!("/run/requests-{provider}"));
        let text = fs::read_to_string(path).unwrap_or_default();
        let parse = |line| serde_json::from_str(line).unwrap();
        text.lines().map(parse).collect()
    }

    /// Waits for the record of a pull from `image`'s repository, and returns its path on the node.
    #[track_caller]
    pub fn record(&self, image: &str) -> String {
        let (repository, _tag) = image.rsplit_once(':').unwrap();
        self.sandbox.sh(&format!(
            "cd /var/lib/kubelet/image_manager
             until test -z \"$(ls pulling)\" && grep -ls '\"{repository}\"' $PWD/pulled/*; do
                 sleep 0.05
             done"
        ))
    }

    /// kubelet updates a pod's volumes only every minute or so, or when the pod changes. Our agent
    /// needs no such help, and gets none.
    pub fn touch(&self, pod: &str) {
        if self.agent.get() == Agent::Kubelet {
            let annotations = json!({"touched": jiff::Timestamp::now()});
            let patch = json!({"metadata": {"annotations": annotations}});
            self.ns.patch(&format!("pod/{pod}"), patch);
        }
    }

    /// The path by which the test can read a pod's projected volume.
    pub fn projected_volume(&self, pod: &Value, volume: &str) -> PathBuf {
        let pod_dir = self.sandbox.path("/var/lib/kubelet/pods").join(pod.uid());
        pod_dir.join("volumes/kubernetes.io~projected").join(volume)
    }

    #[track_caller]
    pub fn assert_runs(&self, pod: &str) {
        assert_eq!(self.ns.output(pod), "pulled");
    }

    /// Waits until a pod is refused its image, and then deletes it so that it tries no more.
    #[track_caller]
    pub fn assert_refused(&self, pod: &str) {
        let refusals = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"];
        let is_refused = |pod: &Value| refusals.contains(&pod.waiting("main"));
        let last = self.ns.wait(pod, "an outcome", |pod| {
            is_refused(pod) || pod.phase() == "Succeeded"
        });
        assert!(is_refused(&last), "{pod} got its image");
        let path = self.ns.path(&format!("pods/{pod}"));
        block_on(self.sandbox.api.client.delete(&path, &json!({}))).unwrap();
    }
}

/// A pod that prints its image's version.
pub fn pulling(name: &str, image: &str, policy: &str) -> Value {
    one_shot(name, "echo $VERSION").main(json!({"image": image, "imagePullPolicy": policy}))
}

pub fn with_secret(pod: Value, secret: &str) -> Value {
    pod.spec(json!({"imagePullSecrets": [{"name": secret}]}))
}

/// Makes the pod run as the account that has opted in.
pub fn as_builder(pod: Value) -> Value {
    pod.spec(json!({"serviceAccountName": "builder"}))
}

fn write_providers(folder: &Path) {
    fs::create_dir(folder.join("config")).unwrap();
    let with_password = json!({"env": [{"name": "PASSWORD", "value": PASSWORD}]});
    let with_tokens = json!({"tokenAttributes": {
        "serviceAccountTokenAudience": "registry",
        "cacheType": "ServiceAccount",
        "requireServiceAccount": true,
        "requiredServiceAccountAnnotationKeys": [ROLE],
    }});
    for (name, fields) in [
        ("node", with_password.clone()),
        ("broken", with_password.clone()),
        ("account", with_password.with(with_tokens.clone())),
        ("echo", with_tokens),
    ] {
        let provider = json!({
            "name": name,
            "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
            "matchImages": [format!("local*:{PORT}/{name}")],
            "defaultCacheDuration": "1h",
            "args": [USER],
        });
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1",
            "kind": "CredentialProviderConfig",
            "providers": [provider.with(fields)],
        });
        fs::write(
            folder.join(format!("config/{name}.json")),
            config.to_string(),
        )
        .unwrap();
        fs::write(folder.join(name), PROVIDER).unwrap();
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
}

/// Lets nodes request tokens for the providers' audience.
fn token_permission() -> [Value; 2] {
    let rbac =
        |kind| object(kind, "tokens").with(json!({"apiVersion": "rbac.authorization.k8s.io/v1"}));
    let verb = "request-serviceaccounts-token-audience";
    let rule = json!({"verbs": [verb], "apiGroups": [""], "resources": ["registry"]});
    [
        rbac("ClusterRole").with(json!({"rules": [rule]})),
        rbac("ClusterRoleBinding").with(json!({
            "roleRef": {"kind": "ClusterRole", "name": "tokens"},
            "subjects": [{"kind": "Group", "name": "system:nodes"}],
        })),
    ]
}
