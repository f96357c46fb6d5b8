//! One cgroup: where its files are, and which containers and processes it has.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use plimsoll_node_host::cgroups::Version;

use super::{CgroupLayout, text};

/// The prefixes and suffixes that containerd, CRI-O and cri-dockerd put around a container's ID to
/// name its cgroup, under the cgroupfs and systemd drivers.
const NAMINGS: [(&str, &str); 5] = [
    ("", ""),
    ("cri-containerd-", ".scope"),
    ("crio-", ".scope"),
    ("crio-", ""),
    ("docker-", ".scope"),
];

/// A cgroup that may or may not exist. Its stats include the cgroups below it.
#[derive(Clone)]
pub struct Cgroup {
    pub(super) hierarchy: Arc<CgroupLayout>,
    path: String,
}

impl Cgroup {
    pub(super) fn new(hierarchy: Arc<CgroupLayout>, path: String) -> Self {
        Self { hierarchy, path }
    }

    /// The path from the root of the hierarchy, with a leading slash.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn version(&self) -> Version {
        self.hierarchy.version
    }

    /// The folder with the files of a controller: `memory`, `cpu`, `cpuacct`, `pids` or `blkio`.
    /// `unified` stands for the files that only cgroup v2 has.
    pub fn folder(&self, controller: &str) -> Option<PathBuf> {
        Some(
            self.mount(controller)?
                .join(self.path.trim_start_matches('/')),
        )
    }

    /// Finds the cgroup of a container or a sandbox in this pod's cgroup. `id` is the runtime's ID,
    /// without `containerd://`.
    pub fn container(&self, id: &str) -> Option<Self> {
        if id.is_empty() {
            return None;
        }
        let first = self.hierarchy.naming.load(Relaxed);
        for index in (first..NAMINGS.len()).chain(0..first) {
            let (prefix, suffix) = NAMINGS[index];
            let path = [&self.path, "/", prefix, id, suffix].concat();
            let cgroup = Self::new(self.hierarchy.clone(), path);
            if cgroup.folder("memory")?.exists() {
                self.hierarchy.naming.store(index, Relaxed);
                return Some(cgroup);
            }
        }
        None
    }

    /// The number of processes and threads, which is what a limit on PIDs counts.
    pub fn tasks(&self) -> Option<u64> {
        self.number("pids", "pids.current")
    }

    /// The limit on [`Self::tasks`]. Returns `None` if there is none.
    pub fn task_limit(&self) -> Option<u64> {
        self.number("pids", "pids.max")
    }

    /// The PID of any one process in a container's cgroup.
    pub fn any_process(&self) -> Option<u32> {
        // crun keeps a container's processes one level down.
        let first = |file| self.read("memory", file, |text| text.lines().next()?.parse().ok());
        first("cgroup.procs").or_else(|| first("container/cgroup.procs"))
    }

    /// The folder that holds what a container has written outside its volumes. `None` unless its
    /// root is an overlay.
    pub fn writable_layer(&self) -> Option<PathBuf> {
        crate::disk::overlay_upper_folder(self.any_process()?)
    }

    pub(super) fn number(&self, controller: &str, file: &str) -> Option<u64> {
        self.read(controller, file, text::number)
    }

    pub(super) fn read<T>(
        &self,
        controller: &str,
        file: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        text::read_once(self.file(controller, file)?, parse)
    }

    pub(super) fn file(&self, controller: &str, file: &str) -> Option<String> {
        let mount = self.mount(controller)?.to_str()?.trim_end_matches('/');
        Some([mount, &self.path, "/", file].concat())
    }

    fn mount(&self, controller: &str) -> Option<&Path> {
        self.hierarchy
            .mounts
            .iter()
            .find(|(name, _)| *name == controller)
            .map(|(_, path)| path.as_path())
    }
}

#[cfg(test)]
impl Cgroup {
    /// Creates the cgroup `/pod` out of plain files under `top`.
    pub(crate) fn fake(top: &Path, version: Version, files: &[(&str, &str)]) -> Self {
        for (name, text) in files {
            let path = top.join("pod").join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let mounts = ["memory", "cpu", "cpuacct", "pids", "blkio", "unified"]
            .map(|name| (name, top.into()))
            .into();
        let hierarchy = CgroupLayout {
            formula: super::WorkingSetFormula::Unreclaimable,
            version,
            mounts,
            naming: 0.into(),
        };
        Self::new(Arc::new(hierarchy), "/pod".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_container_under_each_runtimes_name_and_never_its_monitor() {
        let top = tempfile::tempdir().unwrap();
        let files = [
            ("a/cgroup.procs", "1\n9\n"),
            ("cri-containerd-b.scope/cgroup.procs", "2\n"),
            ("crio-conmon-c.scope/cgroup.procs", "9\n"),
            ("crio-c.scope/cgroup.procs", ""),
            ("crio-c.scope/container/cgroup.procs", "3\n"),
            ("crio-d/cgroup.procs", "4\n"),
        ];
        let pod = Cgroup::fake(top.path(), Version::V2, &files);
        let found = ["d", "c", "b", "a", "e", ""]
            .map(|id| pod.container(id).and_then(|cgroup| cgroup.any_process()));
        assert_eq!(found, [Some(4), Some(3), Some(2), Some(1), None, None]);
    }
}
