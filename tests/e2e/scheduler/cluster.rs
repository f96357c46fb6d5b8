//! A cluster with nothing but the API server and the scheduler. Its nodes are only objects, so no
//! pod starts or stops.

use std::path::PathBuf;

use crate::harness::*;

pub const NODES: &str = "/api/v1/nodes";
pub const HOST: &str = "kubernetes.io/hostname";

/// The sandbox that a group of scheduler scenarios shares. Its pods and nodes are removed after
/// each one.
pub struct SchedulerCluster {
    pub sandbox: &'static Sandbox,
    pub api: &'static Api,
    pub ns: Namespace<'static>,
    /// A second namespace, with the label `team=red`.
    pub red: Namespace<'static>,
    /// The KubeSchedulerConfiguration that the sandbox started with.
    initial_config: Value,
    _owner: StaticSandbox,
}

pub fn node(name: &str, cpu: &str) -> Value {
    let size = json!({"cpu": cpu, "memory": "4Gi", "pods": "250"});
    object("Node", name)
        .metadata(json!({"labels": {HOST: name}}))
        .with(json!({"status": {"allocatable": size, "capacity": size}}))
}

/// A pod that requests this much CPU.
pub fn sized(name: &str, cpu: &str) -> Value {
    idle_pod(name).main(json!({"resources": {"requests": {"cpu": cpu}}}))
}

pub fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].text()
}

/// The message of a pod's PodScheduled condition, which says why it has no node.
pub fn scheduling_message(pod: &Value) -> &str {
    pod.condition("PodScheduled")["message"].text()
}

impl SchedulerCluster {
    pub fn start() -> Self {
        let owner = StaticSandbox::new(Sandbox::builder().start());
        let sandbox = owner.get();
        // A namespace gets its service account from the controllers, so these come first.
        let ns = sandbox.namespace();
        let red = sandbox.namespace();
        sandbox.api.patch(
            &format!("/api/v1/namespaces/{}", red.name),
            &json!({"metadata": {"labels": {"team": "red"}}}),
        );
        for part in [
            "controllers",
            "node",
            "proxy",
            "dns",
            "metrics",
            "containerd",
        ] {
            sandbox.kill(part);
        }
        let config = std::fs::read(sandbox.folder.join("config/scheduler.yaml")).unwrap();
        let cluster = Self {
            sandbox,
            api: &sandbox.api,
            ns,
            red,
            initial_config: serde_json::from_slice(&config).unwrap(),
            _owner: owner,
        };
        cluster.clear();
        cluster
    }

    /// Removes all pods and nodes.
    pub fn clear(&self) {
        self.remove(&self.ns.path("pods"));
        self.remove(&self.red.path("pods"));
        self.remove(NODES);
    }

    /// Deletes an object or a collection, with no grace period.
    #[track_caller]
    pub fn remove(&self, path: &str) {
        block_on(
            self.api
                .client
                .delete(path, &json!({"gracePeriodSeconds": 0})),
        )
        .unwrap();
    }

    /// Adds a node. The API server taints a new node as not ready, and there is no controller here
    /// to undo that.
    #[track_caller]
    pub fn add_node(&self, node: Value) {
        self.api.post(NODES, &node);
        self.api.patch(
            &format!("{NODES}/{}", node.name()),
            &json!({"spec": {"taints": node["spec"]["taints"]}}),
        );
    }

    /// Adds nodes, and waits until the scheduler has seen them all. It has separate watches for
    /// nodes and pods, so a later pod could otherwise overtake them.
    #[track_caller]
    pub fn add_nodes(&self, nodes: impl IntoIterator<Item = Value>) {
        for node in nodes {
            self.add_node(node);
        }
        self.add_node(node("last", "1"));
        assert_eq!(
            self.place(idle_pod("canary").spec(json!({"nodeSelector": {HOST: "last"}}))),
            "last"
        );
        self.remove(&format!("{NODES}/last"));
        self.add(idle_pod("second-canary").spec(json!({"nodeSelector": {HOST: "none"}})));
        self.wait_for_message(
            "second-canary",
            &format!("0/{} nodes", self.api.list(NODES).len()),
        );
        for name in ["canary", "second-canary"] {
            self.remove(&self.ns.path(&format!("pods/{name}")));
        }
    }

    #[track_caller]
    pub fn add(&self, pod: Value) -> Value {
        self.api.post(&self.ns.path("pods"), &pod)
    }

    /// Adds a pod, and returns the node that it gets.
    #[track_caller]
    pub fn place(&self, pod: Value) -> String {
        self.bound(self.add(pod).name())
    }

    /// Waits until a pod has a node, and returns the node's name.
    #[track_caller]
    pub fn bound(&self, pod: &str) -> String {
        node_of(&self.ns.wait(pod, "a node", |pod| !node_of(pod).is_empty())).into()
    }

    /// Waits until the pod's PodScheduled condition has these words.
    #[track_caller]
    pub fn wait_for_message(&self, pod: &str, words: &str) -> Value {
        self.ns
            .wait(pod, &format!("a message with {words:?}"), |pod| {
                scheduling_message(pod).contains(words)
            })
    }

    /// Restarts the scheduler, with these fields over the sandbox's own configuration.
    pub fn configure(&self, fields: Value) {
        self.sandbox.stop("scheduler");
        std::fs::write(
            self.config_file(),
            self.initial_config.clone().with(fields).to_string(),
        )
        .unwrap();
        self.sandbox.start("scheduler");
    }

    pub fn config_file(&self) -> PathBuf {
        self.sandbox.folder.join("config/scheduler.yaml")
    }

    /// Starts one more scheduler, which ends with the sandbox. Returns its process ID as the
    /// sandbox sees it.
    pub fn start_another(&self, flags: &str) -> String {
        let program = binary();
        let log = self.sandbox.folder.join("logs/other.log");
        self.sandbox.sh(&format!(
            "setsid '{program}' scheduler {flags} >>{} 2>&1 & echo $!",
            log.display()
        ))
    }
}

impl Fixture for SchedulerCluster {
    fn after_scenario(&self) {
        self.clear();
        self.sandbox.after_scenario();
    }
}

impl Drop for SchedulerCluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "The schedulers' logs:\n{}{}",
                self.sandbox.try_log("scheduler").unwrap_or_default(),
                self.sandbox.try_log("other").unwrap_or_default()
            );
        }
    }
}
