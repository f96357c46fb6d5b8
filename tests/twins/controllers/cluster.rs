//! One of the two clusters: an API server and a controller manager, with no scheduler and no agent.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use plimsoll_api::{Client, Patch};
use plimsoll_harness::*;
use tokio::task::JoinHandle;

use crate::mirror::Mirror;
use crate::nodes;
use crate::step::Program;

/// Both programs get these. They only shorten waits, and lift the limit on the rate of evictions,
/// which all histories would share.
const FLAGS: [&str; 7] = [
    "--node-monitor-grace-period=20s",
    "--node-startup-grace-period=20s",
    "--node-eviction-rate=1000",
    "--node-monitor-period=500ms",
    "--pvclaimbinder-sync-period=3s",
    "--allocate-node-cidrs",
    "--cluster-cidr=10.128.0.0/10,fd00:128::/48",
];
const HEARTBEAT: Duration = Duration::from_secs(5);
const DEFAULT: &str = "namespaces/default";

pub struct Cluster {
    pub mirror: Mirror,
    /// The nodes whose Leases are renewed.
    pub live_nodes: Arc<Mutex<HashSet<String>>>,
    heartbeats: JoinHandle<()>,
    probe_set: History,
    probe_dependent: History,
    pub sandbox: Sandbox,
}

impl Cluster {
    pub fn start(program: Program) -> Self {
        let sandbox = Sandbox::builder().arg("--dual-stack").start();
        for part in [
            "controllers",
            "scheduler",
            "node",
            "proxy",
            "dns",
            "metrics",
            "containerd",
        ] {
            sandbox.kill(part);
        }
        let api = &sandbox.api;
        for path in [
            &format!("/api/v1/nodes/{NODE}"),
            "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io",
            "/apis/storage.k8s.io/v1/storageclasses/local",
        ] {
            block_on(api.client.delete(path, &json!({}))).unwrap();
        }
        add_what_histories_share(api);
        let live_nodes = Arc::new(Mutex::new(HashSet::from([nodes::SHARED.to_owned()])));
        let renew = renew_leases(api.client.clone(), live_nodes.clone());
        let cluster = Self {
            mirror: Mirror::start(&api.client),
            live_nodes,
            heartbeats: block_on(async { Some(tokio::spawn(renew)) }).unwrap(),
            probe_set: api.history_of(&format!("/apis/apps/v1/{DEFAULT}/replicasets"), "probe"),
            probe_dependent: api.history_of(&format!("/api/v1/{DEFAULT}/configmaps"), "probe"),
            sandbox,
        };
        cluster.start_manager(program);
        cluster
    }

    pub fn client(&self) -> &Client {
        &self.sandbox.api.client
    }

    pub fn kill_manager(&self) {
        self.sandbox.kill("controllers");
    }

    pub fn start_manager(&self, program: Program) {
        let program = format!("{program:?}").to_lowercase();
        let mut start = self.sandbox.control("start-part");
        start.args(["controllers", "--program", &program]);
        start.args(FLAGS.map(|flag| format!("--arg={flag}")));
        start.run().success();
    }

    /// Gives the two longest queues of the manager something to do, and waits until that is done.
    /// So a slow or starting manager isn't taken for one that has nothing left to do.
    pub fn wait_for_manager(&self) {
        let api = &self.sandbox.api;
        // The collector removes the reference to an absent owner, if there is another owner.
        let absent = json!({"apiVersion": "v1", "kind": "Secret", "name": "none", "uid": "none"});
        let dependent = api.patch(
            &format!("/api/v1/{DEFAULT}/configmaps/probe"),
            &json!({"metadata": {"ownerReferences": [absent]}}),
        );
        let version = |object: &Value| -> u32 {
            object["metadata"]["resourceVersion"]
                .text()
                .parse()
                .unwrap()
        };
        let set = api.patch(
            &format!("/apis/apps/v1/{DEFAULT}/replicasets/probe"),
            &json!({"spec": {"minReadySeconds": version(&dependent)}}),
        );
        self.probe_set.wait_all("the manager", |all| {
            all[0]["status"]["observedGeneration"] == set["metadata"]["generation"]
        });
        self.probe_dependent
            .wait_all("the garbage collector", |all| {
                version(&all[0]) > version(&dependent)
            });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.heartbeats.abort();
    }
}

fn add_what_histories_share(api: &Api) {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    api.post(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        &json!({"metadata": {"name": "widgets.example.com"}, "spec": {
            "group": "example.com", "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        }}),
    );
    api.post(
        "/apis/scheduling.k8s.io/v1/priorityclasses",
        &json!({"metadata": {"name": "high"}, "value": 1000}),
    );
    api.post("/api/v1/nodes", &nodes::manifest(nodes::SHARED, "shared"));
    let labels = json!({"app": "probe"});
    let set = api.post(
        &format!("/apis/apps/v1/{DEFAULT}/replicasets"),
        &json!({"metadata": {"name": "probe"}, "spec": {
            "replicas": 0, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": idle_pod("probe")["spec"]},
        }}),
    );
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "probe", "uid": set.uid()});
    let dependent = object("ConfigMap", "probe").metadata(json!({"ownerReferences": [owner]}));
    api.post(&format!("/api/v1/{DEFAULT}/configmaps"), &dependent);
}

async fn renew_leases(client: Client, live_nodes: Arc<Mutex<HashSet<String>>>) {
    let mut beats = tokio::time::interval(HEARTBEAT);
    loop {
        beats.tick().await;
        let names = live_nodes.lock().unwrap().clone();
        let renew = async |name: &String| {
            let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name},
                "spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())},
            });
            let path = format!("{leases}/{name}?fieldManager=twin");
            if let Err(error) = client.patch::<Value>(&path, Patch::Apply, &lease).await {
                eprintln!("A heartbeat of {name} was lost: {error}");
            }
        };
        futures::future::join_all(names.iter().map(renew)).await;
    }
}
