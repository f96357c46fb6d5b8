//! Starting sandboxes that end with the test process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, Once, PoisonError};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::command::{contents, end_within};
use super::{
    Agent, DEADLINE, Manifest, Run, Sandbox, Slot, eventually, plimsoll, turns, upstream_parts,
};

static SHARED: Mutex<Option<&Result<Sandbox, String>>> = Mutex::new(None);
/// etcd's flag for how often it tells each quiet watch where it stands.
static RARE_PROGRESS: LazyLock<String> = LazyLock::new(|| {
    let help = Command::new("etcd").arg("--help").run();
    let is_final = (help.stdout + &help.stderr).contains(" --watch-progress-notify-interval");
    format!(
        "--{}watch-progress-notify-interval=10s",
        if is_final { "" } else { "experimental-" }
    )
});

/// The process of a sandbox, which ends when its standard input closes: here, or when the test
/// process dies.
pub(super) struct Process {
    child: Mutex<Option<Child>>,
    _slot: Option<Slot>,
}

impl Process {
    fn end(&self) {
        if let Some(mut child) = self
            .child
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
        {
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

/// The options of a test's own sandbox.
pub struct Builder {
    agent: Agent,
    config: Value,
    args: Vec<String>,
    etcd_args: Vec<String>,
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

    /// Sandboxes share the CPUs equally. This one gets `weight` shares, from its start.
    pub fn weight(mut self, weight: u32) -> Self {
        self.weight = weight;
        self
    }

    #[track_caller]
    pub fn start(self) -> Sandbox {
        self.try_start(Some(Slot::take()))
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// For one that many tests take turns in, and which so has to start at once.
    #[track_caller]
    pub fn start_without_a_slot(self) -> Sandbox {
        self.try_start(None)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    fn try_start(mut self, slot: Option<Slot>) -> Result<Sandbox, String> {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let name = format!(
            "e2e-{}-{}",
            std::process::id(),
            STARTED.fetch_add(1, Ordering::Relaxed)
        );
        let mut config = NamedTempFile::new().unwrap();
        write!(config, "{}", node_config(self.config)).unwrap();
        let errors = tempfile::tempfile().unwrap();

        let mut command = plimsoll();
        command.args([
            "sandbox",
            "--offline",
            "--quiet",
            "--timeout",
            "300",
            "--name",
            &name,
        ]);
        // Collecting garbage is a good part of the CPU time of an API server's start.
        command.env("GOGC", "400");
        if slot.is_some() && upstream_parts().is_none() {
            // Idle control planes would otherwise take a third of two cores. The other sandboxes
            // have the defaults.
            command.env("GOMAXPROCS", "1");
            self.etcd_args.push(RARE_PROGRESS.clone());
        }
        if !self.etcd_args.is_empty() {
            command.env("PLIMSOLL_ETCD_ARGS", self.etcd_args.join(" "));
        }
        command
            .arg("--node-config")
            .arg(config.path())
            .args(&self.args);
        let wanted = upstream_parts().unwrap_or_default();
        let mut upstream: Vec<_> = wanted
            .split(',')
            .filter(|part| !["", "node"].contains(part))
            .collect();
        upstream.extend((self.agent == Agent::Kubelet).then_some("node"));
        if !upstream.is_empty() {
            command.args(["--upstream", &upstream.join(",")]);
        }
        command.args([
            "--",
            "sh",
            "-c",
            "readlink -f \"$(command -v kubectl)\"; exec cat",
        ]);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(errors.try_clone().unwrap());

        let mut child = command.spawn().unwrap();
        if self.weight > 1 {
            let has_ended = |child: &mut Child| child.try_wait().unwrap().is_some();
            eventually("its CPU cgroup", || {
                (weigh(&name, self.weight) || has_ended(&mut child)).then_some(())
            });
        }
        let mut kubectl = String::new();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut kubectl)
            .unwrap();
        let process = Process {
            child: Mutex::new(Some(child)),
            _slot: slot,
        };
        if kubectl.is_empty() {
            process.end();
            return Err(format!("the sandbox didn't start:\n{}", contents(&errors)));
        }
        Ok(Sandbox::new(name, kubectl.trim_end().into(), process))
    }
}

/// Whether the sandbox has a CPU cgroup yet, which then has this many times the usual weight.
fn weigh(name: &str, weight: u32) -> bool {
    let parent = std::env::var("PLIMSOLL_SANDBOXES")
        .ok()
        .filter(|path| !path.is_empty());
    let parent = parent.as_deref().unwrap_or("/var/lib/plimsoll/sandboxes");
    let groups =
        std::fs::read_to_string(format!("{parent}/{name}/sandbox-cgroups")).unwrap_or_default();
    let files = groups.lines().flat_map(|it| {
        [
            (format!("{it}/cpu.shares"), 1024),
            (format!("{it}/cpu.weight"), 100),
        ]
    });
    let mut files = files.filter(|(file, _)| std::fs::exists(file).unwrap());
    files
        .next()
        .map(|(file, usual)| std::fs::write(file, (usual * weight).to_string()).unwrap())
        .is_some()
}

/// A whole KubeletConfiguration with these fields.
pub(super) fn node_config(fields: Value) -> Value {
    json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"})
        .with(fields)
}

impl Sandbox {
    /// For a test that breaks or reconfigures the node.
    pub fn builder() -> Builder {
        Builder {
            agent: Agent::under_test(),
            config: json!({}),
            args: Vec::new(),
            etcd_args: Vec::new(),
            weight: 1,
        }
    }

    /// The sandbox for tests that keep to their namespace. Together they must fit two CPUs, so they
    /// request little.
    #[track_caller]
    pub fn shared() -> &'static Self {
        turns::share();
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is a plain function that lives as long as the process.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(end_shared) });
        let start = || {
            let builder = match Agent::under_test() {
                Agent::Ours => Self::builder(),
                // One test's stalled pull must not hold up another's.
                Agent::Kubelet => {
                    Self::builder().node_config(json!({"serializeImagePulls": false}))
                }
            };
            &*Box::leak(Box::new(builder.try_start(None)))
        };
        let started = *SHARED
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert_with(start);
        started.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }
}

/// An idle sandbox takes CPU from the tests that are left. One that comes late starts another.
pub(super) fn end_shared_if(is_unused: impl Fn() -> bool) {
    static FREED: Once = Once::new();
    if let Some(Ok(sandbox)) = SHARED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .take_if(|_| is_unused())
    {
        sandbox.process.end();
        FREED.call_once(Slot::add);
    }
}

/// The sandbox would end by itself, but only after `cargo test` had returned.
extern "C" fn end_shared() {
    end_shared_if(|| true);
}
