//! The node's cgroups, under either version.

use std::path::PathBuf;

use crate::harness::*;

pub const MIB: i64 = 1 << 20;

pub struct Cgroup {
    root: PathBuf,
    pub path: String,
}

impl Cgroup {
    /// Where kubelet's cgroupfs driver puts a pod of this class.
    pub fn of_pod(ns: &Namespace, pod: &Value) -> Self {
        let parent = match pod["status"]["qosClass"].text() {
            "Guaranteed" => String::new(),
            class => format!("/{}", class.to_lowercase()),
        };
        Self {
            root: ns.sandbox.path("/sys/fs/cgroup"),
            path: format!("/kubepods{parent}/pod{}", pod.uid()),
        }
    }

    pub fn child(&self, name: &str) -> Self {
        Self {
            root: self.root.clone(),
            path: format!("{}/{name}", self.path),
        }
    }

    pub fn exists(&self) -> bool {
        ["cpu", "memory"]
            .iter()
            .any(|controller| self.folder(controller).exists())
    }

    /// The CPU limit in thousandths of a CPU, and the memory limit in bytes.
    #[track_caller]
    pub fn limits(&self) -> (Option<i64>, Option<i64>) {
        let (cpu, memory) = if self.is_v2() {
            (self.read("cpu.max"), self.read("memory.max"))
        } else {
            let cpu = format!(
                "{} {}",
                self.read("cpu.cfs_quota_us"),
                self.read("cpu.cfs_period_us")
            );
            (cpu, self.read("memory.limit_in_bytes"))
        };
        // No limit is written as "max", -1 or a huge number.
        let limit = |text: &str| {
            text.parse::<i64>()
                .ok()
                .filter(|number| (0..1 << 60).contains(number))
        };
        let (quota, period) = cpu.split_once(' ').unwrap();
        (
            limit(quota).map(|quota| quota * 1000 / limit(period).unwrap()),
            limit(&memory),
        )
    }

    /// Checks the weight that a CPU request of so many thousandths gives a pod.
    #[track_caller]
    pub fn assert_cpu_request(&self, millis: i64) {
        let shares = (millis * 1024 / 1000).max(2);
        if self.is_v2() {
            assert_eq!(
                self.read("cpu.weight"),
                (1 + (shares - 2) * 9999 / 262_142).to_string()
            );
        } else {
            assert_eq!(self.read("cpu.shares"), shares.to_string());
        }
    }

    fn is_v2(&self) -> bool {
        self.root.join("cgroup.controllers").exists()
    }

    fn folder(&self, controller: &str) -> PathBuf {
        self.root
            .join(if self.is_v2() { "" } else { controller })
            .join(&self.path[1..])
    }

    #[track_caller]
    fn read(&self, file: &str) -> String {
        let path = self.folder(file.split('.').next().unwrap()).join(file);
        std::fs::read_to_string(&path)
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
            .trim()
            .to_owned()
    }
}
