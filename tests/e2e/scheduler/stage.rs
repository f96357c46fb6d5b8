//! A cluster with nothing but the API server and the scheduler. Its nodes are only objects, so no
//! pod starts or stops.

use std::path::PathBuf;

use crate::harness::*;

pub const NODES: &str = "/api/v1/nodes";
pub const HOST: &str = "kubernetes.io/hostname";

pub struct Stage<'a> {
    pub sandbox: &'a Sandbox,
    pub api: &'a Api,
    pub ns: Namespace<'a>,
    /// It has the label `team=red`.
    pub red: Namespace<'a>,
    first_config: Value,
}

pub fn node(name: &str, cpu: &str) -> Value {
    let size = json!({"cpu": cpu, "memory": "4Gi", "pods": "250"});
    object("Node", name)
        .metadata(json!({"labels": {HOST: name}}))
        .with(json!({"status": {"allocatable": size, "capacity": size}}))
}

pub fn sized(name: &str, cpu: &str) -> Value {
    idle_pod(name).main(json!({"resources": {"requests": {"cpu": cpu}}}))
}

pub fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].text()
}

pub fn complaint(pod: &Value) -> &str {
    pod.condition("PodScheduled")["message"].text()
}

impl<'a> Stage<'a> {
    pub fn sandbox() -> Sandbox {
        Sandbox::builder().start()
    }

    pub fn new(sandbox: &'a Sandbox) -> Self {
        let (ns, red) = (sandbox.namespace(), sandbox.namespace());
        sandbox.api.patch(
            &format!("/api/v1/namespaces/{}", red.name),
            &json!({"metadata": {"labels": {"team": "red"}}}),
        );
        [
            "controllers",
            "node",
            "proxy",
            "dns",
            "metrics",
            "containerd",
        ]
        .into_iter()
        .for_each(|part| sandbox.kill(part));
        let first_config = serde_json::from_slice(
            &std::fs::read(sandbox.folder.join("config/scheduler.yaml")).unwrap(),
        );
        let stage = Self {
            sandbox,
            api: &sandbox.api,
            ns,
            red,
            first_config: first_config.unwrap(),
        };
        stage.clear();
        stage
    }

    /// Removes all pods and nodes.
    pub fn clear(&self) {
        [self.ns.path("pods"), self.red.path("pods"), NODES.into()]
            .iter()
            .for_each(|path| self.remove(path));
    }

    /// Deletes at once.
    #[track_caller]
    pub fn remove(&self, path: &str) {
        block_on(
            self.api
                .client
                .delete(path, &json!({"gracePeriodSeconds": 0})),
        )
        .unwrap();
    }

    /// The API server taints a new node as not ready, and there is no controller to undo that.
    #[track_caller]
    pub fn add_node(&self, node: Value) {
        self.api.post(NODES, &node);
        self.api.patch(
            &format!("{NODES}/{}", node.name()),
            &json!({"spec": {"taints": node["spec"]["taints"]}}),
        );
    }

    /// Adds nodes, and waits until the scheduler knows them all: it watches them apart from pods.
    #[track_caller]
    pub fn add_nodes(&self, nodes: impl IntoIterator<Item = Value>) {
        nodes.into_iter().for_each(|node| self.add_node(node));
        self.add_node(node("last", "1"));
        assert_eq!(
            self.place(idle_pod("scout").spec(json!({"nodeSelector": {HOST: "last"}}))),
            "last"
        );
        self.remove(&format!("{NODES}/last"));
        self.add(idle_pod("second-scout").spec(json!({"nodeSelector": {HOST: "none"}})));
        self.waits(
            "second-scout",
            &format!("0/{} nodes", self.api.list(NODES).len()),
        );
        ["scout", "second-scout"]
            .iter()
            .for_each(|name| self.remove(&self.ns.path(&format!("pods/{name}"))));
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

    #[track_caller]
    pub fn bound(&self, pod: &str) -> String {
        node_of(&self.ns.wait(pod, "a node", |pod| !node_of(pod).is_empty())).into()
    }

    /// Waits until the pod's condition has these words.
    #[track_caller]
    pub fn waits(&self, pod: &str, words: &str) -> Value {
        self.ns
            .wait(pod, &format!("a complaint with {words:?}"), |pod| {
                complaint(pod).contains(words)
            })
    }

    /// Restarts the scheduler, with these fields over the sandbox's own configuration.
    pub fn configure(&self, fields: Value) {
        self.sandbox.stop("scheduler");
        std::fs::write(
            self.config_file(),
            self.first_config.clone().with(fields).to_string(),
        )
        .unwrap();
        self.sandbox.start("scheduler");
    }

    pub fn config_file(&self) -> PathBuf {
        self.sandbox.folder.join("config/scheduler.yaml")
    }

    /// Starts one more scheduler, which ends with the sandbox, and returns its process ID in there.
    pub fn start_another(&self, flags: &str) -> String {
        let (program, log) = (
            crate::harness::binary(),
            self.sandbox.folder.join("logs/other.log"),
        );
        self.sandbox.sh(&format!(
            "setsid '{program}' scheduler {flags} >>{} 2>&1 & echo $!",
            log.display()
        ))
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "The schedulers' logs:\n{}{}",
                self.sandbox.log("scheduler"),
                self.sandbox.log("other")
            );
        }
    }
}
