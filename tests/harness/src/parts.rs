//! Stops, starts and reconfigures the parts of a sandbox that a test has to itself.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::start::node_config;
use super::{Run, Sandbox, upstream_parts};

/// A program that can be the `node` part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Ours,
    Kubelet,
}

impl Agent {
    /// The agent that sandboxes start with, which `PLIMSOLL_TEST_UPSTREAM` chooses.
    pub fn under_test() -> Self {
        match upstream_parts() {
            Some(parts) if parts.split(',').any(|part| part == "node") => Self::Kubelet,
            _ => Self::Ours,
        }
    }
}

/// A part that has been stopped with SIGSTOP. Dropping this lets it go on.
pub struct Frozen(Pid);

impl Drop for Frozen {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::CONT);
    }
}

/// The parts are `etcd`, `apiserver`, `controllers`, `scheduler`, `containerd`, `node`, `proxy`,
/// `dns` and `metrics`.
impl Sandbox {
    /// Stops a part with SIGTERM, and keeps it stopped.
    #[track_caller]
    pub fn stop(&self, part: &str) {
        self.control("stop-part").arg(part).run().success();
    }

    /// Stops a part with SIGKILL, and keeps it stopped.
    #[track_caller]
    pub fn kill(&self, part: &str) {
        self.control("stop-part")
            .args([part, "--kill"])
            .run()
            .success();
    }

    /// Starts a stopped part, and waits until it answers.
    #[track_caller]
    pub fn start(&self, part: &str) {
        self.control("start-part").arg(part).run().success();
    }

    /// Starts the stopped `node` part as this program. Later starts use the same one.
    #[track_caller]
    pub fn start_agent(&self, agent: Agent) {
        let program = if agent == Agent::Ours {
            "ours"
        } else {
            "upstream"
        };
        self.control("start-part")
            .args(["node", "--program", program])
            .run()
            .success();
    }

    /// Stops the agent, and starts this one in its place.
    #[track_caller]
    pub fn switch_agent(&self, agent: Agent) {
        self.stop("node");
        self.start_agent(agent);
    }

    /// Restarts the agent with these fields in its KubeletConfiguration, in place of those of an
    /// earlier call. With no fields, it is configured as it was when the sandbox started.
    #[track_caller]
    pub fn reconfigure_agent(&self, fields: Value) {
        self.set_node_config(fields);
        self.stop("node");
        self.start("node");
    }

    /// Stops a part with SIGSTOP, until the result is dropped.
    #[track_caller]
    pub fn freeze(&self, part: &str) -> Frozen {
        let pid = Pid::from_raw(self.pid(part).try_into().unwrap()).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        Frozen(pid)
    }

    /// The process ID of a running part, as the test sees it.
    #[track_caller]
    pub fn pid(&self, part: &str) -> u32 {
        let status = self.status();
        let pid = status["parts"][part]["pid"]
            .as_u64()
            .unwrap_or_else(|| panic!("{part} isn't running: {status}"));
        pid.try_into().unwrap()
    }

    /// Sets fields of the KubeletConfiguration for the agent's next start, in place of those of an
    /// earlier call.
    pub fn set_node_config(&self, fields: Value) {
        std::fs::write(
            self.folder.join("config/node.d/zz-test.conf"),
            node_config(fields).to_string(),
        )
        .unwrap();
    }
}
