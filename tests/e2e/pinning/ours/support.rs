//! Pinned pods, and where processes really run.

use plimsoll_model::CpuSet;

use crate::harness::*;

/// The node's CPUs, as the kernel spells them.
pub struct Cpus {
    pub all: String,
    pub reserved: String,
    pub last: String,
}

impl Cpus {
    pub fn of(sandbox: &Sandbox) -> Self {
        Self::in_status(&sandbox.sh("cat /proc/self/status"))
    }

    /// The CPUs that a sandbox will have, before it has started.
    pub fn here() -> Self {
        Self::in_status(&std::fs::read_to_string("/proc/self/status").unwrap())
    }

    fn in_status(status: &str) -> Self {
        let all: CpuSet = status
            .lines()
            .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))
            .unwrap()
            .parse()
            .unwrap();
        assert!(
            all.len() >= 2,
            "pinning takes two CPUs, and there is only {all}"
        );
        let last = CpuSet::from_iter(all.iter().last());
        Self {
            reserved: (&all - &last).to_string(),
            all: all.to_string(),
            last: last.to_string(),
        }
    }

    pub fn policy(&self) -> Value {
        json!({"cpuManagerPolicy": "static", "reservedSystemCPUs": self.reserved})
    }
}

pub fn whole_cpu() -> Value {
    json!({
        "resources": {
            "limits": {"cpu": "1", "memory": "32Mi"},
            "requests": {"cpu": "1", "memory": "32Mi"},
        },
    })
}

pub fn pinned(name: &str) -> Value {
    idle_pod(name).main(whole_cpu())
}

/// The CPUs that the first process of a pod's container `main` may run on.
#[track_caller]
pub fn allowed_cpus(ns: &Namespace, pod: &str) -> String {
    ns.exec(pod, "sed -n 's/^Cpus_allowed_list:\\s*//p' /proc/1/status")
}

/// Waits until that process may run on exactly these CPUs.
#[track_caller]
pub fn wait_for_cpus(ns: &Namespace, pod: &str, cpus: &str) {
    ns.until(
        pod,
        &format!("grep -qx 'Cpus_allowed_list:.{cpus}' /proc/1/status"),
    );
}

/// What the Node's annotation says of pinned CPUs, or null if it has none.
pub fn pinning_state(node: &Value) -> Value {
    serde_json::from_str(
        node["metadata"]["annotations"]["plimsoll.io/pinning"]
            .as_str()
            .unwrap_or("null"),
    )
    .unwrap()
}

/// Runs a `plimsoll` command as the administrator.
#[track_caller]
pub fn plimsoll_as_admin(sandbox: &Sandbox, args: &[&str]) -> Outcome {
    plimsoll()
        .args(args)
        .arg("--kubeconfig")
        .arg(sandbox.status()["kubeconfig"].text())
        .run()
}
