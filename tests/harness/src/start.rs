//! Starts a sandbox that ends, at the latest, with the test process.

use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::command::{contents, end_within};
use super::{Agent, DEADLINE, Manifest, Run, Sandbox, Slot, eventually, plimsoll, upstream_parts};

/// What the sandbox runs once its cluster is up: it prints kubectl's path, and then waits until its
/// standard input closes.
const KEEP_ALIVE: &str = "readlink -f \"$(command -v kubectl)\"; exec cat";

/// Makes etcd send progress notifications to idle watches less often. The flag's name depends on
/// etcd's version.
static RARE_PROGRESS_FLAG: LazyLock<String> = LazyLock::new(|| {
    let help = Command::new("etcd").arg("--help").run();
    let is_stable = (help.stdout + &help.stderr).contains(" --watch-progress-notify-interval");
    let prefix = if is_stable { "" } else { "experimental-" };
    format!("--{prefix}watch-progress-notify-interval=10s")
});

/// The process of a sandbox. It ends when its standard input closes, which also happens if the test
/// process dies.
pub(super) struct Process(Mutex<Option<(Child, Option<Slot>)>>);

impl Process {
    /// Ends the sandbox, and then gives its slot back.
    pub(super) fn end(&self) {
        let mut running = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((mut child, _slot)) = running.take() {
            drop(child.stdin.take());
            end_within(&mut child, DEADLINE);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

/// A sandbox ended before its cluster was up.
pub(super) struct StartError {
    stderr: String,
}

impl fmt::Display for StartError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the sandbox didn't start:\n{}", self.stderr)
    }
}

impl Sandbox {
    /// Configures a sandbox for a test that can't share one.
    pub fn builder() -> Builder {
        Builder {
            agent: Agent::under_test(),
            config: json!({}),
            args: Vec::new(),
            etcd_args: Vec::new(),
            env: Vec::new(),
            weight: 1,
        }
    }
}

/// The options of a test's own sandbox.
pub struct Builder {
    agent: Agent,
    config: Value,
    args: Vec<String>,
    etcd_args: Vec<String>,
    env: Vec<(String, String)>,
    weight: u32,
}

impl Builder {
    /// Starts with this agent, whatever `PLIMSOLL_TEST_UPSTREAM` says.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.agent = agent;
        self
    }

    /// Sets fields of the KubeletConfiguration.
    pub fn node_config(mut self, fields: Value) -> Self {
        self.config = self.config.with(fields);
        self
    }

    /// Gives the agent one more argument.
    pub fn node_arg(self, arg: &str) -> Self {
        self.arg(&format!("--node-arg={arg}"))
    }

    /// Gives `plimsoll sandbox` one more argument.
    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.to_owned());
        self
    }

    /// Gives each etcd one more argument.
    pub fn etcd_arg(mut self, arg: &str) -> Self {
        self.etcd_args.push(arg.to_owned());
        self
    }

    /// Sets a variable for the sandbox, such as `PLIMSOLL_APISERVER_ARGS`.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Gives this sandbox `weight` times the share of the CPUs that the others get.
    pub fn weight(mut self, weight: u32) -> Self {
        self.weight = weight;
        self
    }

    /// Waits for a slot, and then until the cluster is up.
    #[track_caller]
    pub fn start(self) -> Sandbox {
        self.try_start(Some(Slot::take()))
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// Starts at once, for a sandbox that many tests wait for.
    #[track_caller]
    pub(super) fn start_without_a_slot(self) -> Sandbox {
        self.try_start(None)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    pub(super) fn try_start(self, slot: Option<Slot>) -> Result<Sandbox, StartError> {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let number = STARTED.fetch_add(1, Ordering::Relaxed);
        let name = format!("e2e-{}-{number}", std::process::id());
        let mut config = NamedTempFile::new().unwrap();
        write!(config, "{}", node_config(self.config.clone())).unwrap();
        let stderr = tempfile::tempfile().unwrap();

        let mut command = self.command(&name, config.path(), slot.is_some());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone().unwrap());
        let mut child = command.spawn().unwrap();
        if self.weight > 1 {
            eventually("its CPU cgroup", || {
                let is_set = try_set_cpu_weight(&name, self.weight);
                (is_set || child.try_wait().unwrap().is_some()).then_some(())
            });
        }

        let mut kubectl = String::new();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut kubectl)
            .unwrap();
        let process = Process(Mutex::new(Some((child, slot))));
        if kubectl.is_empty() {
            process.end();
            let stderr = contents(&stderr);
            return Err(StartError { stderr });
        }
        Ok(Sandbox::new(name, kubectl.trim_end().into(), process))
    }

    fn command(&self, name: &str, node_config: &Path, has_slot: bool) -> Command {
        let mut command = plimsoll();
        command.args(["sandbox", "--offline", "--quiet", "--timeout", "300"]);
        command.args(["--name", name, "--node-config"]);
        command.arg(node_config).args(&self.args);
        command.envs(self.env.iter().cloned());

        // Collecting garbage is a good part of the CPU time of an API server's start.
        command.env("GOGC", "400");
        let mut etcd_args = self.etcd_args.clone();
        if has_slot && upstream_parts().is_none() {
            // Idle control planes would otherwise take a third of two cores. The shared and the
            // exclusive sandbox, which have no slot, keep the defaults.
            command.env("GOMAXPROCS", "1");
            etcd_args.push(RARE_PROGRESS_FLAG.clone());
        }
        if !etcd_args.is_empty() {
            command.env("PLIMSOLL_ETCD_ARGS", etcd_args.join(" "));
        }

        let requested = upstream_parts().unwrap_or_default();
        let mut upstream: Vec<_> = requested
            .split(',')
            .filter(|part| !["", "node"].contains(part))
            .collect();
        if self.agent == Agent::Kubelet {
            upstream.push("node");
        }
        if !upstream.is_empty() {
            command.args(["--upstream", &upstream.join(",")]);
        }
        command.args(["--", "sh", "-c", KEEP_ALIVE]);
        command
    }
}

/// Multiplies the weight of a sandbox's CPU cgroup. Returns false if it has no such cgroup yet.
fn try_set_cpu_weight(name: &str, weight: u32) -> bool {
    let parent = std::env::var("PLIMSOLL_SANDBOXES")
        .ok()
        .filter(|path| !path.is_empty());
    let parent = parent.as_deref().unwrap_or("/var/lib/plimsoll/sandboxes");
    let cgroups =
        std::fs::read_to_string(format!("{parent}/{name}/sandbox-cgroups")).unwrap_or_default();
    for cgroup in cgroups.lines() {
        for (file, default) in [("cpu.shares", 1024), ("cpu.weight", 100)] {
            let file = Path::new(cgroup).join(file);
            if file.exists() {
                std::fs::write(file, (default * weight).to_string()).unwrap();
                return true;
            }
        }
    }
    false
}

/// A whole KubeletConfiguration with these fields.
pub(super) fn node_config(fields: Value) -> Value {
    json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"})
        .with(fields)
}
