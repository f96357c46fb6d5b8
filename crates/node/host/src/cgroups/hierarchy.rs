//! Finds the mounted cgroup file systems, and creates cgroups and writes their limits there.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use plimsoll_base::mountinfo;

use super::names::CgroupPath;
use super::{CgroupLimits, Version};
use crate::{Error, files};

const CGROUP_MOUNT: &str = "/sys/fs/cgroup";
/// The controllers that hold a pod's limits. On v1, the runtime creates the pod's folder in the
/// other hierarchies.
const LIMITING_CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

/// The one hierarchy of cgroup v2, or all those of v1.
pub(super) struct Hierarchy {
    pub version: Version,
    mounts: Vec<Mount>,
}

#[derive(Debug, PartialEq)]
struct Mount {
    path: PathBuf,
    /// On v1, the line of the mount table, whose options name the controllers. It is `None` on v2,
    /// where one mount has them all.
    v1_entry: Option<mountinfo::Mount>,
}

impl Hierarchy {
    pub fn find() -> Result<Self, Error> {
        if Path::new(CGROUP_MOUNT).join("cgroup.controllers").exists() {
            return Ok(Self {
                version: Version::V2,
                mounts: vec![Mount {
                    path: CGROUP_MOUNT.into(),
                    v1_entry: None,
                }],
            });
        }
        let table = mountinfo::read().map_err(Error::file("read", "/proc/self/mountinfo"))?;
        let mounts = v1_mounts(table);
        if mounts.is_empty() {
            Err(Error::NoCgroups)
        } else {
            Ok(Self {
                version: Version::V1,
                mounts,
            })
        }
    }

    /// The folder that holds a controller's files for a cgroup.
    pub fn folder(&self, controller: &'static str, group: &CgroupPath) -> Result<PathBuf, Error> {
        let holds = |mount: &&Mount| {
            let entry = mount.v1_entry.as_ref();
            entry.is_none_or(|entry| entry.has_super_option(controller))
        };
        let folder = self
            .mounts
            .iter()
            .find(holds)
            .map(|mount| mount.path.join(group.relative()));
        folder.ok_or_else(|| Error::NoController {
            controller,
            group: group.to_string(),
        })
    }

    /// The folders that a cgroup has, or would have, in all hierarchies.
    pub fn folders(&self, group: &CgroupPath) -> Vec<PathBuf> {
        self.mounts
            .iter()
            .map(|mount| mount.path.join(group.relative()))
            .collect()
    }

    pub fn exists(&self, group: &CgroupPath) -> bool {
        self.folder("cpu", group)
            .is_ok_and(|folder| folder.is_dir())
    }

    /// Whether the cgroup may use the cpuset controller. This is only ever true on v2, where a
    /// cgroup has the controllers that its parent enables.
    pub fn offers_cpuset(&self, group: &CgroupPath) -> bool {
        let offered = self
            .folder("cpuset", group)
            .and_then(|folder| files::read(folder.join("cgroup.controllers")));
        offered.is_ok_and(|offered| offered.split(' ').any(|controller| controller == "cpuset"))
    }

    /// Creates a cgroup and its missing ancestors. Returns whether it is new in every hierarchy.
    pub fn create(&self, group: &CgroupPath) -> Result<bool, Error> {
        let folders: BTreeSet<_> = LIMITING_CONTROLLERS
            .into_iter()
            .flat_map(|controller| self.folder(controller, group))
            .collect();
        let mut new = true;
        for folder in folders {
            new &= !folder.is_dir();
            fs::create_dir_all(&folder).map_err(Error::file("make", &folder))?;
            let complete = || {
                ["cpu.weight", "memory.max", "pids.max"]
                    .iter()
                    .all(|file| folder.join(file).exists())
            };
            if let Some(parent) = group
                .parent()
                .filter(|_| self.version == Version::V2 && !complete())
            {
                self.delegate(&parent)?;
            }
        }
        Ok(new)
    }

    /// On v2, creates a cgroup and enables every controller for its children, from the root down.
    pub fn delegate(&self, group: &CgroupPath) -> Result<(), Error> {
        if self.version == Version::V1 {
            return Ok(());
        }
        if let Some(parent) = group.parent() {
            self.delegate(&parent)?;
        }
        let folder = self.folder("cpu", group)?;
        fs::create_dir_all(&folder).map_err(Error::file("make", &folder))?;
        let control = folder.join("cgroup.subtree_control");
        let offered = files::read(folder.join("cgroup.controllers"))?;
        let enabled = files::read(&control)?;
        for controller in offered
            .split_whitespace()
            .filter(|name| !enabled.split(' ').any(|other| other == *name))
        {
            match write(&control, &format!("+{controller}")) {
                Err(error) if LIMITING_CONTROLLERS.contains(&controller) => return Err(error),
                Err(error) => tracing::debug!("pods get no {controller} controller: {error}"),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Limits a cgroup's huge pages of one size, such as `2MB`. It does nothing if the kernel lacks
    /// the controller.
    pub fn limit_huge_pages(
        &self,
        group: &CgroupPath,
        size: &str,
        bytes: u64,
    ) -> Result<(), Error> {
        let Ok(folder) = self.folder("hugetlb", group) else {
            return Ok(());
        };
        fs::create_dir_all(&folder).map_err(Error::file("make", &folder))?;
        let limit = if self.version == Version::V2 {
            "max"
        } else {
            "limit_in_bytes"
        };
        // With the `rsvd` limit, a program gets an error when it maps too many pages, and not
        // SIGBUS when it touches them.
        let files = ["", "rsvd."].map(|kind| folder.join(format!("hugetlb.{size}.{kind}{limit}")));
        if let Some(parent) = group.parent().filter(|_| !files[0].exists()) {
            self.delegate(&parent)?;
        }
        files
            .iter()
            .filter(|file| file.exists())
            .try_for_each(|file| write(file, &bytes.to_string()))
    }

    /// Writes a cgroup's limits, and returns the first error. It tries them all, so that one that
    /// the kernel refuses doesn't leave the others unset. A `new` cgroup is spared the default
    /// values.
    pub fn write(&self, group: &CgroupPath, limits: &CgroupLimits, new: bool) -> Result<(), Error> {
        let mut result = Ok(());
        for file_write in limits
            .file_writes(self.version)
            .into_iter()
            .filter(|file_write| !(new && file_write.is_default))
        {
            let controller = file_write.controller;
            let written = self.folder(controller, group).and_then(|folder| {
                match write(&folder.join(file_write.file), &file_write.text) {
                    Err(error) if error.has_kind(ErrorKind::NotFound) && folder.is_dir() => {
                        Err(Error::NoController {
                            controller,
                            group: group.to_string(),
                        })
                    }
                    other => other,
                }
            });
            if !(file_write.is_default && matches!(written, Err(Error::NoController { .. }))) {
                result = result.and(written);
            }
        }
        result
    }
}

/// Writes a cgroup's file. Unlike `fs::write`, it doesn't try to create a missing file, which the
/// kernel would report as a lack of permission.
pub(super) fn write(path: &Path, text: &str) -> Result<(), Error> {
    let written = File::options()
        .write(true)
        .open(path)
        .and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(Error::file("write", path))
}

/// Picks the cgroup mounts directly under [`CGROUP_MOUNT`]. That includes the `unified` mount of a
/// hybrid host, since runc creates folders there too.
fn v1_mounts(table: Vec<mountinfo::Mount>) -> Vec<Mount> {
    let mut mounts: Vec<Mount> = Vec::new();
    for entry in table {
        let is_cgroup = matches!(&*entry.fs_type, "cgroup" | "cgroup2");
        if is_cgroup && entry.mount_point.parent() == Some(Path::new(CGROUP_MOUNT)) {
            // A later mount hides an earlier one.
            mounts.retain(|mount| mount.path != entry.mount_point);
            mounts.push(Mount {
                path: entry.mount_point.clone(),
                v1_entry: Some(entry),
            });
        }
    }
    mounts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_controller_of_a_hybrid_host() {
        let table = b"1 0 0:1 / /sys/fs/cgroup ro - tmpfs tmpfs ro
2 1 0:2 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw
3 1 0:3 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
4 0 0:4 / /run/other/memory rw - cgroup cgroup rw,memory
5 1 0:5 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
6 5 0:5 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct";
        let hierarchy = Hierarchy {
            version: Version::V1,
            mounts: v1_mounts(mountinfo::parse(table)),
        };
        assert_eq!(hierarchy.folders(&CgroupPath::root()).len(), 3);
        assert_eq!(
            hierarchy.folder("cpu", &CgroupPath::root()).unwrap(),
            Path::new("/sys/fs/cgroup/cpu,cpuacct")
        );
        assert!(matches!(
            hierarchy.folder("memory", &CgroupPath::root()),
            Err(Error::NoController { .. })
        ));
    }

    #[test]
    fn a_missing_controller_matters_only_to_its_own_limit() {
        let folder = tempfile::tempdir().unwrap();
        for file in ["cpu.weight", "cpu.max", "pids.max"] {
            fs::write(folder.path().join(file), "").unwrap();
        }
        let mounts = vec![Mount {
            path: folder.path().to_owned(),
            v1_entry: None,
        }];
        let hierarchy = Hierarchy {
            version: Version::V2,
            mounts,
        };
        hierarchy
            .write(&CgroupPath::root(), &CgroupLimits::default(), false)
            .unwrap();

        let limits = CgroupLimits {
            memory_bytes: Some(4096),
            pids: Some(1000),
            ..CgroupLimits::default()
        };
        let error = hierarchy
            .write(&CgroupPath::root(), &limits, false)
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "the memory cgroup controller is not available in /"
        );
        assert_eq!(files::number(folder.path().join("pids.max")).unwrap(), 1000);
    }
}
