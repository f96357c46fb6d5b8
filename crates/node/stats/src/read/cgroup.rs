//! One cgroup: where its files are, and which processes it has.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use plimsoll_node_host::cgroups::Version;

use super::{Host, text};

/// What containerd, CRI-O and cri-dockerd put around a container's ID, with cgroupfs and with
/// systemd.
const NAMINGS: [(&str, &str); 5] = [
    ("", ""),
    ("cri-containerd-", ".scope"),
    ("crio-", ".scope"),
    ("crio-", ""),
    ("docker-", ".scope"),
];

/// A cgroup that may or may not exist. Its figures cover the groups below it.
#[derive(Clone)]
pub struct Cgroup {
    pub(super) host: Arc<Host>,
    path: String,
}

impl Cgroup {
    pub(super) fn new(host: Arc<Host>, path: String) -> Self {
        Self { host, path }
    }

    /// From the top of the hierarchy, with a leading slash.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn version(&self) -> Version {
        self.host.version
    }

    /// Where the files of `memory`, `cpu`, `cpuacct`, `pids` or `blkio` are. `unified` is for those
    /// that only v2 has.
    pub fn folder(&self, controller: &str) -> Option<PathBuf> {
        Some(
            self.mount(controller)?
                .join(self.path.trim_start_matches('/')),
        )
    }

    /// In a pod's cgroup, that of a container or a sandbox, by the runtime's ID without
    /// `containerd://`.
    pub fn container(&self, id: &str) -> Option<Self> {
        let first = self.host.naming.load(Relaxed);
        (first..first + NAMINGS.len())
            .map(|index| index % NAMINGS.len())
            .find_map(|index| {
                let (before, after) = NAMINGS[index];
                let group = Self::new(
                    self.host.clone(),
                    [&self.path, "/", before, id, after].concat(),
                );
                (!id.is_empty() && group.folder("memory")?.exists()).then(|| {
                    self.host.naming.store(index, Relaxed);
                    group
                })
            })
    }

    /// Processes and threads, which is what a limit on PIDs counts.
    pub fn tasks(&self) -> Option<u64> {
        self.number("pids", "pids.current")
    }

    /// Any one process of a container.
    pub fn any_process(&self) -> Option<u32> {
        // crun keeps a container's processes one level down.
        let first = |file| self.read("memory", file, |text| text.lines().next()?.parse().ok());
        first("cgroup.procs").or_else(|| first("container/cgroup.procs"))
    }

    /// The folder that holds what a container has written outside its volumes. `None` unless its
    /// root is an overlay.
    pub fn writable_layer(&self) -> Option<PathBuf> {
        crate::disk::upper_folder(self.any_process()?)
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
        text::record(self.file(controller, file)?, parse)
    }

    pub(super) fn file(&self, controller: &str, file: &str) -> Option<String> {
        Some(
            [
                self.mount(controller)?.to_str()?.trim_end_matches('/'),
                &self.path,
                "/",
                file,
            ]
            .concat(),
        )
    }

    fn mount(&self, controller: &str) -> Option<&Path> {
        self.host
            .mounts
            .iter()
            .find(|(name, _)| *name == controller)
            .map(|(_, path)| path.as_path())
    }
}

#[cfg(test)]
impl Cgroup {
    /// `/pod` in a hierarchy of plain files.
    pub(crate) fn fake(top: &Path, version: Version, files: &[(&str, &str)]) -> Self {
        for (name, text) in files {
            let path = top.join("pod").join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let mounts = ["memory", "cpu", "cpuacct", "pids", "blkio", "unified"]
            .map(|name| (name, top.into()))
            .into();
        let host = Host {
            formula: super::WorkingSetFormula::Unreclaimable,
            version,
            mounts,
            naming: 0.into(),
        };
        Self::new(Arc::new(host), "/pod".into())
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
            .map(|id| pod.container(id).and_then(|group| group.any_process()));
        assert_eq!(found, [Some(4), Some(3), Some(2), Some(1), None, None]);
    }
}
