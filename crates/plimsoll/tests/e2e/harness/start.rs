//! Starting sandboxes that end with the test process, and not too many at once.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::command::{contents, end_within};
use super::{Agent, DEADLINE, Manifest, Sandbox, plimsoll, upstream_parts};

/// How many sandboxes may run beside the shared one. A start costs about ten seconds of CPU.
const SLOTS: usize = 3;

static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();
static SHARED: OnceLock<Result<Sandbox, String>> = OnceLock::new();

/// The right to run one more sandbox. A test that starts one by hand takes this first. A test holds one at most.
pub struct Slot(());

impl Slot {
    pub fn take() -> Self {
        *FREED.wait_while(TAKEN.lock().unwrap(), |taken| *taken == SLOTS).unwrap() += 1;
        Self(())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap() -= 1;
        FREED.notify_one();
    }
}

/// The process of a sandbox, which ends when its standard input closes: here, or when the test process dies.
pub(super) struct Process {
    child: Mutex<Option<Child>>,
    _slot: Option<Slot>,
}

impl Process {
    fn end(&self) {
        if let Some(mut child) = self.child.lock().unwrap_or_else(PoisonError::into_inner).take() {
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

    #[track_caller]
    pub fn start(self) -> Sandbox {
        self.try_start(Some(Slot::take())).unwrap_or_else(|error| panic!("{error}"))
    }

    fn try_start(self, slot: Option<Slot>) -> Result<Sandbox, String> {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let name = format!("e2e-{}-{}", std::process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        let mut config = NamedTempFile::new().unwrap();
        write!(config, "{}", node_config(self.config)).unwrap();
        let errors = tempfile::tempfile().unwrap();

        let mut command = plimsoll();
        command.args(["sandbox", "--offline", "--quiet", "--timeout", "300", "--name", &name]);
        // Collecting garbage is a good part of the CPU time of an API server's start.
        command.env("GOGC", "400");
        command.arg("--node-config").arg(config.path()).args(&self.args);
        let wanted = upstream_parts().unwrap_or_default();
        let mut upstream: Vec<_> = wanted.split(',').filter(|part| !["", "node"].contains(part)).collect();
        upstream.extend((self.agent == Agent::Kubelet).then_some("node"));
        if !upstream.is_empty() {
            command.args(["--upstream", &upstream.join(",")]);
        }
        command.args(["--", "sh", "-c", "readlink -f \"$(command -v kubectl)\"; exec cat"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.try_clone().unwrap());

        let mut child = command.spawn().unwrap();
        let mut kubectl = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut kubectl).unwrap();
        let process = Process { child: Mutex::new(Some(child)), _slot: slot };
        if kubectl.is_empty() {
            process.end();
            return Err(format!("the sandbox didn't start:\n{}", contents(&errors)));
        }
        Ok(Sandbox::new(name, kubectl.trim_end().into(), process))
    }
}

/// A whole KubeletConfiguration with these fields.
pub(super) fn node_config(fields: Value) -> Value {
    json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}).with(fields)
}

impl Sandbox {
    /// For a test that breaks or reconfigures the node.
    pub fn builder() -> Builder {
        Builder { agent: Agent::under_test(), config: json!({}), args: Vec::new() }
    }

    /// The sandbox for tests that keep to their namespace. Together they must fit two CPUs, so they request little.
    #[track_caller]
    pub fn shared() -> &'static Self {
        let started = SHARED.get_or_init(|| {
            // SAFETY: the handler is a plain function that lives as long as the process.
            unsafe { libc::atexit(end_shared) };
            // One test's stalled pull must not hold up another's.
            Self::builder().node_config(json!({"serializeImagePulls": false})).try_start(None)
        });
        started.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }
}

/// The sandbox would end by itself, but only after `cargo test` had returned.
extern "C" fn end_shared() {
    if let Some(Ok(sandbox)) = SHARED.get() {
        sandbox.process.end();
    }
}
