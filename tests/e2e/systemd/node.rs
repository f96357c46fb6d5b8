//! A guest that has joined a cluster outside it, and its pods.

use std::ops::Deref;

use super::guest::{Guest, Hardware, PATIENCE};
use crate::clusters::machine::DATA;
use crate::harness::*;

pub const NAME: &str = "guest";
const SETTINGS: &str = "/var/lib/plimsoll-node/config/node.d/test.conf";

/// How the agent is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    /// By `plimsoll up`, from the unit that we ship. That takes the systemd driver.
    Host,
    /// As `kubelet.service`, beside a `containerd.service`, with this cgroup driver.
    DropIn(&'static str),
}

pub struct GuestNode {
    pub guest: Guest,
    pub ns: Namespace<'static>,
    pub setup: Setup,
    cluster: StaticSandbox,
    _slots: [Slot; 2],
}

impl Fixture for GuestNode {
    fn after_scenario(&self) {
        self.cluster.after_scenario();
        self.ns
            .kubectl(&["delete", "pods", "--all", "--wait=false"]);
        eventually_within(PATIENCE, "the pods to go", || {
            self.cluster
                .api
                .list(&self.ns.path("pods"))
                .is_empty()
                .then_some(())
        });
    }
}

impl Deref for GuestNode {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.guest
    }
}

impl GuestNode {
    pub fn start(setup: Setup, hardware: Hardware, kernel_args: &str) -> Self {
        let slots = Slot::take_for_a_guest();
        // Only a sandbox of several nodes can be joined.
        let cluster = StaticSandbox::new(Sandbox::builder().arg("--nodes=2").weight(6).start());
        let sandbox = cluster.get();
        let mut guest = Guest::new(sandbox, hardware, false);
        guest.boot(kernel_args);
        let join = sandbox
            .control("exec")
            .args(["--node=node0", "--", "plimsoll", "token"])
            .run()
            .success();
        guest.sh(&format!("{join} --prepare"));
        let node = Self {
            guest,
            ns: sandbox.namespace(),
            setup,
            cluster,
            _slots: slots,
        };
        node.write_settings(json!({}));
        node.sh("systemctl enable --now plimsoll");
        node.wait_node("to be Ready", |node| node.is("Ready"));
        if let Setup::DropIn(driver) = setup {
            node.replace_the_host(driver);
        }
        node
    }

    /// The host has made the certificates, the images and the network's settings, which stay.
    fn replace_the_host(&self, driver: &str) {
        self.until("plimsoll status | grep -q 'is ready'");
        self.sh(&format!(
            "systemctl disable --now plimsoll; systemctl stop kubepods.slice; cd {DATA}/config
            sed -i 's/127.0.0.1:6444/192.0.2.1:6443/' node.kubeconfig
            sed -i 's/SystemdCgroup = true/SystemdCgroup = {}/' containerd.toml
            sed -i 's/\"systemd\"/\"{driver}\"/' node.yaml",
            driver == "systemd"
        ));
        // containerd's usual unit delegates every controller. This one doesn't, so the agent must
        // get cpuset by itself.
        let containerd = format!(
            "Environment=PATH={DATA}/bin:/usr/sbin:/usr/bin\nKillMode=process
            ExecStart=/usr/local/lib/plimsoll/containerd --config {DATA}/config/containerd.toml"
        );
        let kubelet = format!(
            "Restart=always\nWatchdogSec=20\nWatchdogSignal=SIGKILL
            ExecStart=plimsoll node --config {DATA}/config/node.yaml --config-dir {DATA}/config/node.d \
            --kubeconfig {DATA}/config/node.kubeconfig"
        );
        for (name, service) in [("containerd", containerd), ("kubelet", kubelet)] {
            let unit = format!(
                "[Unit]\nAfter=test-shell.service\nStartLimitIntervalSec=0
                [Service]\nType=notify\nTimeoutStartSec=600\n{service}
                [Install]\nWantedBy=multi-user.target"
            );
            self.write(&format!("/etc/systemd/system/{name}.service"), &unit);
            self.sh(&format!("systemctl enable --now {name}"));
        }
    }

    /// The systemd unit that runs the agent.
    pub fn unit(&self) -> &'static str {
        if self.setup == Setup::Host {
            "plimsoll"
        } else {
            "kubelet"
        }
    }

    /// Restarts the agent with these settings, in place of those of an earlier call.
    pub fn configure(&self, fields: Value) {
        self.write_settings(fields);
        self.restart_agent();
    }

    fn write_settings(&self, fields: Value) {
        let base = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "podPidsLimit": 500,
            "evictionPressureTransitionPeriod": "2s",
        });
        self.write(SETTINGS, &base.with(fields).to_string());
    }

    pub fn restart_agent(&self) {
        self.sh(&format!("systemctl restart {}", self.unit()));
        self.wait_for_agent();
    }

    /// Waits until the agent that runs now has renewed the node's Lease.
    pub fn wait_for_agent(&self) {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        let now = self.sh("date -u +%FT%T.%6NZ");
        let history = self.cluster.api.history_of(leases, NAME);
        history.wait_within(PATIENCE, "a heartbeat", |lease| {
            *lease["spec"]["renewTime"].text() > *now
        });
    }

    #[track_caller]
    pub fn wait_node(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        let history = self.cluster.api.history_of("/api/v1/nodes", NAME);
        history.wait_within(PATIENCE, what, check)
    }

    pub fn node(&self) -> Value {
        self.cluster.api.get(&format!("/api/v1/nodes/{NAME}"))
    }

    pub fn create(&self, pod: Value) {
        self.ns.create([pod.spec(json!({"nodeName": NAME}))]);
    }

    /// Creates the pods, and waits until they are Ready.
    #[track_caller]
    pub fn run<const N: usize>(&self, pods: [Value; N]) -> [Value; N] {
        pods.iter().cloned().for_each(|pod| self.create(pod));
        pods.map(|pod| self.wait(pod.name(), "Ready", |pod| pod.is("Ready")))
    }

    #[track_caller]
    pub fn wait(&self, pod: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.ns.history(pod).wait_within(PATIENCE, what, check)
    }

    /// The cgroup of the pod's container `main`. Its parent is the pod's.
    pub fn cgroup(&self, pod: &Value) -> String {
        let id = pod.container_id("main");
        self.sh(&format!(
            "find /sys/fs/cgroup -type d -name '*{id}*' | grep ."
        ))
    }

    /// A path by which the guest sees the root of the pod's container `main`.
    pub fn root_of(&self, pod: &Value) -> String {
        self.sh(&format!(
            "echo /proc/$(head -n 1 {}/cgroup.procs)/root",
            self.cgroup(pod)
        ))
    }

    /// All that a restart must leave alone: the pods' statuses, processes and limits.
    pub fn state_of(&self, pods: &[Value]) -> Vec<(Value, String)> {
        let state = |pod: &Value| {
            let group = self.cgroup(pod);
            let files = "cgroup.procs {.,..}/{cpu.max,cpu.weight,memory.max,pids.max}";
            let status = self.ns.pod(pod.name())["status"].take();
            (status, self.sh(&format!("cd {group}; grep -H . {files}")))
        };
        pods.iter().map(state).collect()
    }
}
