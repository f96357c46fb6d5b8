//! A sandbox with several machines, and commands that run on one of them.

use std::ops::Deref;
use std::process::Command;
use std::time::Duration;

use crate::harness::*;

/// Each machine's data folder.
pub const DATA: &str = "/var/lib/plimsoll-node";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

/// How long a change of keys or of the authority may take. It restarts each API server several
/// times, one at a time.
pub const KEY_CHANGE_LIMIT: Duration = Duration::from_secs(600);

/// A sandbox with several machines. The first ones are the control-plane nodes.
pub struct Cluster {
    sandbox: Sandbox,
    size: usize,
    /// The machines' tools folder, if it isn't the one that is installed.
    tools: Option<ToolsFolder>,
    _slots: Vec<Slot>,
}

/// One machine of a [`Cluster`].
pub struct Machine<'a> {
    sandbox: &'a Sandbox,
    pub name: String,
    pub address: String,
}

impl Cluster {
    /// Starts `size` machines, with more arguments for `plimsoll sandbox`.
    pub fn start(size: usize, control_planes: usize, args: &[&str]) -> Self {
        Self::start_with(
            size,
            control_planes,
            args.iter()
                .fold(Sandbox::builder(), |builder, arg| builder.arg(arg)),
        )
    }

    /// As [`Self::start`], with the programs in `tools`.
    pub fn start_on(size: usize, control_planes: usize, args: &[&str], tools: ToolsFolder) -> Self {
        let builder = Sandbox::builder().env("PLIMSOLL_TOOLS", tools.path());
        let builder = args.iter().fold(builder, |builder, arg| builder.arg(arg));
        let mut cluster = Self::start_with(size, control_planes, builder);
        cluster.tools = Some(tools);
        cluster
    }

    pub fn tools(&self) -> &ToolsFolder {
        self.tools.as_ref().unwrap()
    }

    pub fn start_with(size: usize, control_planes: usize, builder: Builder) -> Self {
        let builder = builder
            .arg(&format!("--nodes={size}"))
            .arg(&format!("--control-planes={control_planes}"));
        let slots = Slot::take_for_control_planes(control_planes);
        // Several API servers and etcd members can't start on one sandbox's share of two cores.
        let weight = match control_planes {
            ..=1 => 1,
            2 => 2,
            _ => 6,
        };
        Self {
            sandbox: builder.weight(weight).start(),
            size,
            tools: None,
            _slots: slots,
        }
    }

    pub fn machine(&self, number: usize) -> Machine<'_> {
        Machine {
            sandbox: &self.sandbox,
            name: format!("node{number}"),
            address: format!("192.0.2.{}", number + 1),
        }
    }

    pub fn machines(&self) -> Vec<Machine<'_>> {
        (0..self.size).map(|number| self.machine(number)).collect()
    }

    /// Waits until the node's agent has renewed its Lease, which takes a valid certificate.
    pub fn wait_for_heartbeat(&self, machine: &Machine) {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        let now = jiff::Timestamp::now();
        let is_later = |lease: &Value| lease["spec"]["renewTime"].time() > now;
        self.api
            .wait(leases, &machine.name, "a heartbeat", is_later);
    }
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Fixture for Cluster {
    fn after_scenario(&self) {
        self.sandbox.after_scenario();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for machine in self.machines() {
            for part in ["host", "node", "controllers", "dns"] {
                let log = self
                    .try_log(&format!("{}/{part}", machine.name))
                    .unwrap_or_default();
                eprintln!("--- the end of {part}'s log on {}", machine.name);
                for line in log.lines().skip(log.lines().count().saturating_sub(12)) {
                    eprintln!("{line:.300}");
                }
            }
        }
    }
}

impl Machine<'_> {
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = self.sandbox.control("exec");
        command.args(["--node", &self.name, "--"]).args(words);
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.command(&["sh", "-ec", script]).run().success()
    }

    /// Runs plimsoll on this machine. `args` are split at spaces.
    #[track_caller]
    pub fn plimsoll(&self, args: &str) -> Outcome {
        self.command(&["plimsoll"]).args(args.split(' ')).run()
    }

    /// As [`Self::plimsoll`], for a command that waits for a change of keys or of the authority.
    #[track_caller]
    pub fn change_keys(&self, args: &str) -> Outcome {
        self.command(&["plimsoll"])
            .args(args.split(' '))
            .run_within(KEY_CHANGE_LIMIT, b"")
    }

    /// Starts plimsoll in the background, as a service manager would.
    pub fn spawn(&self, args: &str) {
        self.sh(&format!(
            "setsid -f plimsoll {args} >>/var/log/plimsoll/host.log 2>&1 </dev/null"
        ));
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.plimsoll("status -o json").success()).unwrap()
    }

    /// Waits until `plimsoll status` says that the node is ready, and returns that status.
    #[track_caller]
    pub fn ready(&self) -> Value {
        let status = || serde_json::from_str::<Value>(&self.plimsoll("status -o json").stdout).ok();
        eventually(&format!("{} to be ready", self.name), || {
            status().filter(|status| status["state"] == "ready")
        })
    }

    /// The process ID of the host, which is `plimsoll up` or `plimsoll join`.
    pub fn host_pid(&self) -> String {
        let agent = eventually("the agent to run", || {
            self.status()["parts"]["node"]["pid"].as_u64()
        });
        self.sh(&format!("cut -d' ' -f4 /proc/{agent}/stat"))
            .trim()
            .into()
    }

    /// Sends a signal to the host, and waits for its end.
    pub fn signal_host(&self, signal: &str) {
        let host = self.host_pid();
        self.sh(&format!(
            "kill -{signal} {host}; while [ -e /proc/{host} ]; do sleep 0.1; done"
        ));
    }

    pub fn cut_power(&self) {
        self.sandbox
            .control("stop-node")
            .arg(&self.name)
            .run()
            .success();
    }

    pub fn boot(&self) {
        self.sandbox
            .control("start-node")
            .arg(&self.name)
            .run()
            .success();
    }

    /// Connects the machine to the sandbox's network, or cuts it off.
    pub fn set_connected(&self, is_connected: bool) {
        self.sandbox.sh(&format!(
            "ip link set {} {}",
            self.name,
            if is_connected {
                "master eth0"
            } else {
                "nomaster"
            }
        ));
    }

    #[track_caller]
    pub fn log(&self, part: &str) -> String {
        self.sandbox.log(&format!("{}/{part}", self.name))
    }

    /// The fields of a pod's `spec` that schedule it to this machine.
    pub fn node_selector(&self) -> Value {
        json!({"nodeSelector": {"kubernetes.io/hostname": self.name}})
    }
}

/// Lists the restarts in a node's status, each as "PART: REASON".
pub fn restarts(status: &Value) -> Vec<String> {
    status["restarts"]
        .items()
        .iter()
        .map(|it| format!("{}: {}", it["part"].text(), it["reason"].text()))
        .collect()
}

/// The Deployment and Service `NAME`, whose one pod answers HTTP with its own name.
pub fn web(name: &str, place: &Machine) -> [Value; 2] {
    let template = pod(
        name,
        &crate::pods::support::then_idle(crate::pods::support::SERVE),
    )
    .spec(place.node_selector());
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": template["spec"]});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    let service = json!({
        "selector": {"app": name},
        "ports": [{"port": 8080}],
        "ipFamilyPolicy": "PreferDualStack",
    });
    [
        object("Deployment", name)
            .with(json!({"apiVersion": "apps/v1"}))
            .spec(spec),
        object("Service", name).spec(service),
    ]
}
