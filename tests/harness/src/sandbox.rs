//! A running sandbox: its API, its files, and commands inside it.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::start::Process;
use super::validation::WriteChecker;
use super::{Api, Image, Manifest, ObjectExt, Run, plimsoll, report};

/// The name of a sandbox's first node.
pub const NODE: &str = "node0";
pub const NODE_IP: &str = "192.0.2.1";

/// A running cluster in namespaces of its own. It ends when this is dropped.
pub struct Sandbox {
    pub name: String,
    /// The sandbox's folder, which has the same path inside and outside.
    pub folder: PathBuf,
    pub api: Api,
    kubeconfig: PathBuf,
    kubectl: PathBuf,
    write_checker: WriteChecker,
    pub(super) process: Process,
}

impl Sandbox {
    pub(super) fn new(name: String, kubectl: PathBuf, process: Process) -> Self {
        let status = status(&name);
        let kubeconfig = PathBuf::from(status["kubeconfig"].text());
        let folder = PathBuf::from(status["folder"].text());
        Self {
            name,
            write_checker: WriteChecker::new(folder.join("logs")),
            folder,
            api: Api::connect(&kubeconfig),
            kubeconfig,
            kubectl,
            process,
        }
    }

    /// What `plimsoll sandbox status` says.
    pub fn status(&self) -> Value {
        status(&self.name)
    }

    /// The command `plimsoll sandbox VERB NAME`, for this sandbox.
    pub fn control(&self, verb: &str) -> Command {
        let mut command = plimsoll();
        command.args(["sandbox", verb, &self.name]);
        command
    }

    /// An administrator's kubectl, which runs outside the sandbox.
    pub fn kubectl_command(&self) -> Command {
        let mut command = Command::new(&self.kubectl);
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.folder.join("kubectl-cache"));
        // Collecting garbage is a good part of a short kubectl run's CPU time.
        command.env("GOGC", "off").env("GOMEMLIMIT", "512MiB");
        command
    }

    /// Another client with the administrator's kubeconfig, such as `helm` or `oc`.
    pub fn client_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let kubectl = self.kubectl_command();
        command.envs(
            kubectl
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command
    }

    /// The output of a kubectl call that must succeed.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        self.kubectl_command().args(args).run().success()
    }

    /// A program that runs as root on the node.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.control("exec");
        command.args(["--", program]);
        command
    }

    /// The output of a script that runs on the node and must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.command("sh").args(["-ec", script]).run().success()
    }

    /// The path by which the test can open what the node sees at `path`. An absolute symbolic link
    /// on the way would lead to the host's files instead.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.status()["pid"]).into()
    }

    /// All that a part has logged. A missing log fails the test, which would otherwise take it for
    /// proof that something wasn't logged.
    #[track_caller]
    pub fn log(&self, part: &str) -> String {
        self.try_log(part)
            .unwrap_or_else(|error| panic!("the log of {part}: {error}"))
    }

    pub fn try_log(&self, part: &str) -> std::io::Result<String> {
        let bytes = std::fs::read(self.folder.join(format!("logs/{part}.log")))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Fails if the API server has refused a field that one of our parts wrote, since the last
    /// call.
    #[track_caller]
    pub fn assert_no_write_was_refused(&self) {
        self.write_checker.assert_none_refused();
    }

    /// Adds an image to the runtime of each node.
    #[track_caller]
    pub fn load(&self, image: &Image) {
        self.control("load")
            .arg("-")
            .run_with(&image.archive())
            .success();
    }

    #[track_caller]
    pub fn node(&self) -> Value {
        self.api.get(&format!("/api/v1/nodes/{NODE}"))
    }

    #[track_caller]
    pub fn wait_node(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.api.wait("/api/v1/nodes", NODE, what, check)
    }

    /// The IDs of the containers and pod sandboxes, dead ones too, that have this label in the
    /// runtime.
    #[track_caller]
    pub fn runtime_containers(&self, label: &str, value: &str) -> Vec<String> {
        let filter = format!("labels.{label:?}=={value:?}");
        let ids = self
            .command("ctr")
            .args(["-n", "k8s.io", "containers", "list", "-q", &filter])
            .run()
            .success();
        ids.lines().map(str::to_owned).collect()
    }

    /// The ID of a container's first process, as the node sees it.
    #[track_caller]
    pub fn container_pid(&self, id: &str) -> String {
        let tasks = self.sh("ctr -n k8s.io tasks list");
        let task = tasks.lines().find(|line| line.starts_with(id)).unwrap();
        task.split_whitespace().nth(1).unwrap().to_owned()
    }

    /// What containerd knows of a container, with its `Labels` and its OCI `Spec`.
    #[track_caller]
    pub fn runtime_info(&self, id: &str) -> Value {
        let info = self
            .command("ctr")
            .args(["-n", "k8s.io", "containers", "info", id])
            .run()
            .success();
        serde_json::from_str(&info).unwrap()
    }

    /// Puts a file among the static pods' manifests, in one step.
    pub fn write_manifest(&self, file: &str, contents: &str) {
        let draft = self.folder.join(format!("draft-{file}"));
        std::fs::write(&draft, contents).unwrap();
        std::fs::rename(draft, self.folder.join("manifests").join(file)).unwrap();
    }

    pub fn remove_manifest(&self, file: &str) {
        std::fs::remove_file(self.folder.join("manifests").join(file)).unwrap();
    }

    /// Writes a static pod to `NAMESPACE-NAME.yaml`, and returns that file name and the mirror
    /// pod's name.
    pub fn static_pod(&self, namespace: &str, pod: Value) -> (String, String) {
        let file = format!("{namespace}-{}.yaml", pod.name());
        let mirror = format!("{}-{NODE}", pod.name());
        let pod = pod.metadata(json!({"namespace": namespace}));
        self.write_manifest(&file, &pod.to_string());
        (file, mirror)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            report::agent_log(self);
        } else {
            self.assert_no_write_was_refused();
        }
    }
}

fn status(name: &str) -> Value {
    serde_json::from_str(
        &plimsoll()
            .args(["sandbox", "status", name, "-o", "json"])
            .run()
            .success(),
    )
    .unwrap()
}
