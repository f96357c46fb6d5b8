//! One side of the twin: a sandbox whose agent talks to its runtime through the proxy.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_api::{Error, Patch, WatchEvent};
use plimsoll_cri::{Channel, RuntimeClient};
use plimsoll_harness::{Agent, ObjectExt, Run, Sandbox, Value, block_on, eventually, json, object};

use crate::backlog::Backlog;
use crate::calls::SANDBOX;
use crate::case::{Case, name_of};
use crate::record::{Record, Records};
use crate::{generate, images, proxy, web};

/// On the node, this holds a folder for each play, with all that its pod may mount from the host.
pub const HOST_PATHS: &str = "/run/twin";

pub struct Node {
    pub sandbox: Sandbox,
    pub records: Arc<Records>,
    pub backlog: Arc<Backlog>,
    /// Reaches the runtime without the proxy.
    pub runtime: RuntimeClient,
    /// Where the test sees the node's root folder.
    root: PathBuf,
    _registry: Child,
}

impl Node {
    pub fn start(agent: Agent) -> Self {
        let sandbox = Sandbox::builder().agent(Agent::Ours).start();
        // No case needs these, and they would take CPU time.
        for part in ["node", "proxy", "dns", "metrics"] {
            sandbox.stop(part);
        }
        let metrics = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io";
        block_on(sandbox.api.client.delete(metrics, &json!({}))).unwrap();
        images::load(&sandbox);
        let root = sandbox.path("/");
        let endpoint = root
            .join("run/containerd/containerd.sock")
            .display()
            .to_string();
        let node = Self {
            records: Arc::default(),
            backlog: Arc::default(),
            runtime: RuntimeClient::new(&endpoint),
            root,
            _registry: images::start_registry(&sandbox),
            sandbox,
        };
        let profiles = node.path("/var/lib/kubelet/seccomp/twin");
        fs::create_dir_all(&profiles).unwrap();
        let allow_all = json!({"defaultAction": "SCMP_ACT_ALLOW"});
        fs::write(profiles.join("allow.json"), allow_all.to_string()).unwrap();
        for object in generate::cluster_objects() {
            node.sandbox
                .api
                .post("/apis/node.k8s.io/v1/runtimeclasses", &object);
        }
        web::start(&node.sandbox, node.records.clone());
        node.watch(agent);
        node.start_agent(agent, Channel::unix(&endpoint));
        node
    }

    fn start_agent(&self, agent: Agent, runtime: Channel) {
        proxy::start(&self.path("/run/twin.sock"), runtime, self.records.clone());
        self.sandbox.set_node_config(json!({
            "containerRuntimeEndpoint": "unix:///run/twin.sock",
            // kubelet takes up some changes only at this period, and holds back what is above
            // these rates.
            "syncFrequency": "5s", "registryPullQPS": 0, "eventRecordQPS": 5000,
            "eventBurst": 5000,
        }));
        self.sandbox.start_agent(agent);
        self.sandbox.wait_node("the new agent to be ready", |node| {
            let is_ours = node["status"]["nodeInfo"]["kubeletVersion"]
                .text()
                .contains("plimsoll");
            is_ours == (agent == Agent::Ours) && node.is("Ready")
        });
    }

    fn watch(&self, agent: Agent) {
        self.follow("/api/v1/pods", Record::set_pod);
        // Our warnings never wait behind other events.
        let only_warnings = if agent == Agent::Ours {
            ",type%3DWarning"
        } else {
            ""
        };
        let events = format!("/api/v1/events?fieldSelector=source%3Dkubelet{only_warnings}");
        let backlog = self.backlog.clone();
        self.follow(&events, move |record, event, _| {
            backlog.add(&event);
            if event["type"] == "Warning" {
                record.add_warning(&event);
            }
        });
    }

    /// Enters each version of each object in the record of its namespace, with whether it is gone.
    fn follow(&self, collection: &str, enter: impl Fn(&mut Record, Value, bool) + Send + 'static) {
        let mut watch = self.sandbox.api.client.watch::<Value>(collection);
        let records = self.records.clone();
        let follow = async move {
            loop {
                let (objects, is_gone) = match watch.next().await {
                    WatchEvent::Listed(objects) => (objects, false),
                    WatchEvent::Changed(object) => (vec![object], false),
                    WatchEvent::Deleted(object) => (vec![object], true),
                };
                for object in objects {
                    let play = object["metadata"]["namespace"].text().to_owned();
                    records.with(&play, |record| enter(record, object, is_gone));
                }
            }
        };
        block_on(async { drop(tokio::spawn(follow)) });
    }

    /// The path by which the test opens what the node sees at `path`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub fn record(&self, play: &str) -> Record {
        self.records.with(play, |record| record.clone()).unwrap()
    }

    /// Makes all that the case's pod needs.
    pub fn prepare(&self, play: &str, case: &Case) -> Result<(), Error> {
        self.records.open(play);
        self.make_host_paths(play, case);
        let api = &self.sandbox.api;
        api.post("/api/v1/namespaces", &object("Namespace", play));
        for object in &case.objects {
            self.apply(play, object)?;
        }
        let namespace = format!("/api/v1/namespaces/{play}");
        for made in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
            eventually(made, || api.find(&format!("{namespace}/{made}")));
        }
        let of_kind = |kind| case.objects.iter().filter(move |own| own["kind"] == kind);
        for claim in of_kind("PersistentVolumeClaim") {
            // A smaller case may lack the volume.
            if of_kind("PersistentVolume").any(|own| own.name() == claim["spec"]["volumeName"]) {
                let claims = format!("{namespace}/persistentvolumeclaims");
                api.wait(&claims, claim.name(), "Bound", |claim| {
                    claim.phase() == "Bound"
                });
            }
        }
        Ok(())
    }

    fn make_host_paths(&self, play: &str, case: &Case) {
        let folder = self.path(&format!("{HOST_PATHS}/{play}"));
        let volumes = case.pod["spec"]["volumes"].items().iter().map(name_of);
        for name in volumes.chain(["folder"]) {
            fs::create_dir_all(folder.join(name).join("in")).unwrap();
            fs::write(folder.join(name).join("text"), "on the host").unwrap();
        }
        fs::write(folder.join("file"), "a file").unwrap();
        symlink("folder", folder.join("link")).unwrap();
        UnixListener::bind(folder.join("socket")).unwrap();
    }

    /// Creates an object of the core group, or replaces it.
    pub fn apply(&self, play: &str, object: &Value) -> Result<(), Error> {
        let collection = match object["kind"].text() {
            "PersistentVolume" => "/api/v1/persistentvolumes".into(),
            kind => format!("/api/v1/namespaces/{play}/{}s", kind.to_lowercase()),
        };
        let client = &self.sandbox.api.client;
        let path = format!("{collection}/{}", object.name());
        let create = format!("{collection}?fieldValidation=Strict");
        match block_on(client.post::<Value>(&create, object)) {
            Err(error) if error.is_already_exists() => block_on(client.put::<Value>(&path, object)),
            created => created,
        }
        .map(drop)
    }

    /// Takes one of a case's steps. The API server may refuse it.
    pub fn take_step(&self, play: &str, pod: &str, step: &Value) -> Result<(), Error> {
        let client = &self.sandbox.api.client;
        let path = format!("/api/v1/namespaces/{play}/pods/{pod}");
        if let Some(patch) = step.get("patch") {
            let path = format!("{path}/{}", step["subresource"].text());
            let path = path.trim_end_matches('/');
            block_on(client.patch::<Value>(path, Patch::Strategic, patch))?;
        } else if let Some(object) = step.get("apply") {
            self.apply(play, object)?;
        } else if let Some(options) = step.get("delete") {
            block_on(client.delete(&path, options))?;
        } else if let Some(name) = step["kill"].as_str() {
            let pod = self.record(play).pod;
            if pod.is_running(name) {
                let id = pod.container_id(name);
                block_on(self.runtime.stop_container(id, Duration::ZERO)).unwrap();
            }
        } else {
            let names = self.record(play).names;
            for (id, _) in names.iter().filter(|(_, name)| name.starts_with(SANDBOX)) {
                // This fails if the pod has ended, and its sandbox with it.
                let kill = ["-n", "k8s.io", "tasks", "kill", "--signal", "KILL", id];
                self.sandbox.command("ctr").args(kill).run();
            }
        }
        Ok(())
    }

    /// Removes what would cost time in later plays. Deleting the namespace would cost more.
    pub fn clean_up(&self, play: &str) {
        self.records.close(play);
        for kind in ["pods", "services"] {
            let path = format!("/api/v1/namespaces/{play}/{kind}");
            let options = json!({"gracePeriodSeconds": 0});
            block_on(self.sandbox.api.client.delete(&path, &options)).unwrap();
        }
    }
}
