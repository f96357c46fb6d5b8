//! `plimsoll load` on a real cluster. This file has what its tests share.

mod density;
mod parts;
mod regression;
mod simulated;
mod workloads;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

const SIMULATED: &str = "plimsoll.io/simulated";
const SIMULATED_NODES: &str = "/api/v1/nodes?labelSelector=plimsoll.io/simulated";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// A history file in a folder of its own, where the runs' results go too.
struct Scratch {
    history: PathBuf,
    folder: tempfile::TempDir,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            history: folder.path().join("history.jsonl"),
            folder,
        }
    }

    fn path(&self) -> &Path {
        &self.history
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn load(sandbox: &Sandbox, workload: &str, history: &Path) -> Command {
    let mut command = plimsoll();
    command.args(["load", workload, "--history"]).arg(history);
    command.env("KUBECONFIG", sandbox.folder.join("kubeconfig"));
    command
}

fn node_density(sandbox: &Sandbox, history: &Path) -> Command {
    load(sandbox, "node-density", history)
}

/// A run in the background, which doesn't outlive a test that fails.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Sends Ctrl-C, and returns the exit status.
    fn interrupt(self) -> Option<i32> {
        kill_process(Pid::from_child(&self.0), Signal::INT).unwrap();
        self.end()
    }

    fn end(mut self) -> Option<i32> {
        eventually("the run to end", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn records(history: &Path) -> Vec<Value> {
    std::fs::read_to_string(history)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[track_caller]
fn assert_cleaned_up(sandbox: &Sandbox, namespace: &str) {
    let path = format!("/api/v1/namespaces/{namespace}");
    assert!(
        sandbox
            .api
            .find(&path)
            .is_none_or(|namespace| namespace.phase() == "Terminating")
    );
    assert_eq!(sandbox.api.list(&format!("{path}/pods")), [] as [Value; 0]);
}

fn namespace_of(record: &Value) -> String {
    format!("plimsoll-load-{}", &record["uuid"].text()[..8])
}

/// A sandbox for runs that add nodes or slow the real one down, which other tests don't expect.
struct LoadCluster(Sandbox);

impl Deref for LoadCluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl Fixture for LoadCluster {
    /// No simulated node or Lease may be left.
    fn after_scenario(&self) {
        for collection in ["/api/v1/nodes", LEASES] {
            let objects = self.api.list(collection);
            assert_eq!(Vec::from_iter(objects.iter().map(Value::name)), [NODE]);
        }
        self.0.after_scenario();
    }
}

scenarios! {
    mod slow_starts_are_caught_and_simulated_nodes_come_and_go: LoadCluster =
        LoadCluster(Sandbox::builder().start());
    test regression::slow_pod_starts_are_caught;
    test parts::each_part_is_measured_or_said_not_to_be;
    test simulated::scheduling_is_measured;
    test simulated::ctrl_c_removes_the_simulated_nodes;
    test simulated::simulated_nodes_stay_ready_and_run_only_the_pods_meant_for_them;
    test workloads::master_vertical_fills_a_few_namespaces_at_a_time;
}
