//! The mounted cgroup file systems.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::names::Group;
use super::{CgroupLimits, Version};
use crate::{Error, files};

const TOP: &str = "/sys/fs/cgroup";
/// The controllers that hold a pod's limits. On v1 the runtime makes the pod's folder in the other
/// hierarchies.
const LIMITING: [&str; 3] = ["cpu", "memory", "pids"];

pub(super) struct Hierarchy {
    pub version: Version,
    mounts: Vec<Mount>,
}

#[derive(Debug, PartialEq)]
struct Mount {
    path: PathBuf,
    /// On v1 these name the controllers.
    options: Vec<String>,
}

impl Hierarchy {
    pub fn find() -> Result<Self, Error> {
        if Path::new(TOP).join("cgroup.controllers").exists() {
            return Ok(Self {
                version: Version::V2,
                mounts: vec![Mount {
                    path: TOP.into(),
                    options: Vec::new(),
                }],
            });
        }
        let mounts = v1_mounts(&files::read("/proc/self/mounts")?);
        if mounts.is_empty() {
            Err(Error::NoCgroups)
        } else {
            Ok(Self {
                version: Version::V1,
                mounts,
            })
        }
    }

    /// Where a controller's files for a group are.
    pub fn folder(&self, controller: &'static str, group: &Group) -> Result<PathBuf, Error> {
        let holds = |mount: &&Mount| {
            self.version == Version::V2 || mount.options.iter().any(|name| name == controller)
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

    /// Where a group would be in each hierarchy.
    pub fn folders(&self, group: &Group) -> Vec<PathBuf> {
        self.mounts
            .iter()
            .map(|mount| mount.path.join(group.relative()))
            .collect()
    }

    pub fn exists(&self, group: &Group) -> bool {
        self.folder("cpu", group)
            .is_ok_and(|folder| folder.is_dir())
    }

    /// Only ever true on v2, where a group has the controllers that its parent hands down.
    pub fn offers_cpuset(&self, group: &Group) -> bool {
        let offered = self
            .folder("cpuset", group)
            .and_then(|folder| files::read(folder.join("cgroup.controllers")));
        offered.is_ok_and(|offered| offered.split(' ').any(|controller| controller == "cpuset"))
    }

    /// Makes a group and what is missing above it. Says whether all of it is new.
    pub fn create(&self, group: &Group) -> Result<bool, Error> {
        let folders: BTreeSet<_> = LIMITING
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

    /// On v2, makes a group and hands every controller down to its children, from the top.
    pub fn delegate(&self, group: &Group) -> Result<(), Error> {
        if self.version == Version::V1 {
            return Ok(());
        }
        if let Some(parent) = group.parent() {
            self.delegate(&parent)?;
        }
        let folder = self.folder("cpu", group)?;
        fs::create_dir_all(&folder).map_err(Error::file("make", &folder))?;
        let control = folder.join("cgroup.subtree_control");
        let (offered, enabled) = (
            files::read(folder.join("cgroup.controllers"))?,
            files::read(&control)?,
        );
        for controller in offered
            .split_whitespace()
            .filter(|name| !enabled.split(' ').any(|other| other == *name))
        {
            match write(&control, &format!("+{controller}")) {
                Err(error) if LIMITING.contains(&controller) => return Err(error),
                Err(error) => tracing::debug!("pods get no {controller} controller: {error}"),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// CgroupLimits a group's huge pages of one size, such as `2MB`. A kernel without the controller is
    /// passed over.
    pub fn limit_pages(&self, group: &Group, size: &str, bytes: u64) -> Result<(), Error> {
        let Ok(folder) = self.folder("hugetlb", group) else {
            return Ok(());
        };
        fs::create_dir_all(&folder).map_err(Error::file("make", &folder))?;
        let limit = if self.version == Version::V2 {
            "max"
        } else {
            "limit_in_bytes"
        };
        // With the second, a program hears of the limit when it maps the pages, not by SIGBUS when
        // it touches them.
        let files = ["", "rsvd."].map(|kind| folder.join(format!("hugetlb.{size}.{kind}{limit}")));
        if let Some(parent) = group.parent().filter(|_| !files[0].exists()) {
            self.delegate(&parent)?;
        }
        files
            .iter()
            .filter(|file| file.exists())
            .try_for_each(|file| write(file, &bytes.to_string()))
    }

    /// Tries every limit, so that one that the kernel refuses doesn't leave the others unset.
    pub fn write(&self, group: &Group, limits: &CgroupLimits, new: bool) -> Result<(), Error> {
        let mut result = Ok(());
        for setting in limits
            .settings(self.version)
            .into_iter()
            .filter(|setting| !(new && setting.is_default))
        {
            let controller = setting.controller;
            let written = self.folder(controller, group).and_then(|folder| {
                match write(&folder.join(setting.file), &setting.text) {
                    Err(error) if error.has_kind(ErrorKind::NotFound) && folder.is_dir() => {
                        Err(Error::NoController {
                            controller,
                            group: group.to_string(),
                        })
                    }
                    other => other,
                }
            });
            if !(setting.is_default && matches!(written, Err(Error::NoController { .. }))) {
                result = result.and(written);
            }
        }
        result
    }
}

/// Unlike `fs::write`, this doesn't try to create a missing file, which the kernel reports as a
/// lack of permission.
pub(super) fn write(path: &Path, text: &str) -> Result<(), Error> {
    let written = File::options()
        .write(true)
        .open(path)
        .and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(Error::file("write", path))
}

/// With the `unified` mount of a hybrid host, since runc makes folders there too. A later mount
/// hides an earlier one.
fn v1_mounts(table: &str) -> Vec<Mount> {
    let mut mounts: Vec<Mount> = Vec::new();
    for line in table.lines() {
        if let [_, path, "cgroup" | "cgroup2", options, ..] =
            line.split(' ').collect::<Vec<_>>()[..]
            && Path::new(path).parent() == Some(Path::new(TOP))
        {
            mounts.retain(|mount| mount.path != Path::new(path));
            mounts.push(Mount {
                path: path.into(),
                options: options.split(',').map(str::to_owned).collect(),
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
        let table = "tmpfs /sys/fs/cgroup tmpfs ro 0 0
cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0
cgroup /sys/fs/cgroup/cpuset cgroup rw,cpuset 0 0
cgroup /run/other/memory cgroup rw,memory 0 0
cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0
cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0";
        let hierarchy = Hierarchy {
            version: Version::V1,
            mounts: v1_mounts(table),
        };
        assert_eq!(hierarchy.folders(&Group::root()).len(), 3);
        assert_eq!(
            hierarchy.folder("cpu", &Group::root()).unwrap(),
            Path::new("/sys/fs/cgroup/cpu,cpuacct")
        );
        assert!(matches!(
            hierarchy.folder("memory", &Group::root()),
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
            options: Vec::new(),
        }];
        let hierarchy = Hierarchy {
            version: Version::V2,
            mounts,
        };
        hierarchy
            .write(&Group::root(), &CgroupLimits::default(), false)
            .unwrap();

        let limits = CgroupLimits {
            memory_bytes: Some(4096),
            pids: Some(1000),
            ..CgroupLimits::default()
        };
        let error = hierarchy.write(&Group::root(), &limits, false).unwrap_err();
        assert_eq!(
            error.to_string(),
            "the memory cgroup controller is not available in /"
        );
        assert_eq!(files::number(folder.path().join("pids.max")).unwrap(), 1000);
    }
}
