//! Finding the cgroup hierarchies, and removing a tree of cgroups, on cgroup v1 and v2.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use plimsoll_base::mountinfo::{self, Mount};

/// Where the hierarchies are mounted.
pub const ROOT: &str = "/sys/fs/cgroup";

/// A mounted cgroup hierarchy, and this process's place in it.
#[derive(Debug, PartialEq)]
pub struct MountedHierarchy {
    /// The folder of its root cgroup.
    pub mount_point: PathBuf,
    /// Such as `cpu,cpuacct` or `name=systemd`. Empty for cgroup v2.
    pub controllers: String,
    /// The folder of this process's cgroup.
    pub own: PathBuf,
}

/// The hierarchies under [`ROOT`] that this process is in. There is at least one.
pub fn hierarchies() -> Result<Vec<MountedHierarchy>> {
    let mounts = mountinfo::read()?;
    let found = parse(&fs::read_to_string("/proc/self/cgroup")?, &mounts);
    ensure!(
        !found.is_empty(),
        "no cgroup hierarchy is mounted under {ROOT}"
    );
    Ok(found)
}

/// Matches each line of `/proc/self/cgroup` with the latest mount that shows that cgroup.
fn parse(own_cgroups: &str, mounts: &[Mount]) -> Vec<MountedHierarchy> {
    let find = |line| {
        mounts
            .iter()
            .rev()
            .find_map(|mount| match_mount(line, mount))
    };
    own_cgroups.lines().filter_map(find).collect()
}

/// `line` has the form `ID:CONTROLLERS:PATH`.
fn match_mount(line: &str, mount: &Mount) -> Option<MountedHierarchy> {
    let (_id, rest) = line.split_once(':')?;
    let (controllers, path) = rest.split_once(':')?;
    let is_same_hierarchy = if controllers.is_empty() {
        mount.fs_type == "cgroup2"
    } else {
        mount.fs_type == "cgroup"
            && controllers
                .split(',')
                .all(|name| mount.has_super_option(name))
    };
    if !is_same_hierarchy || !mount.mount_point.starts_with(ROOT) {
        return None;
    }
    let relative = Path::new(path).strip_prefix(&mount.root).ok()?;
    Some(MountedHierarchy {
        mount_point: mount.mount_point.clone(),
        controllers: controllers.into(),
        own: mount.mount_point.join(relative).components().collect(),
    })
}

/// Thaws a cgroup and those below it. On cgroup v1, a frozen process doesn't die of SIGKILL.
pub fn thaw(group: &Path) {
    let state = group.join("freezer.state");
    if state.exists() {
        let _ = fs::write(state, "THAWED");
        for child in children(group) {
            thaw(&child);
        }
    }
}

/// Removes a cgroup and those below it, waiting for processes that are still dying.
pub fn remove(group: &Path) -> Result<()> {
    ensure!(group.starts_with(ROOT), "{} is no cgroup", group.display());
    let deadline = Instant::now() + Duration::from_secs(10);
    while let Err(error) = remove_tree(group) {
        ensure!(
            Instant::now() < deadline,
            "cannot remove the cgroup {}: {error}",
            group.display()
        );
        thaw(group);
        std::thread::sleep(Duration::from_millis(10));
    }

    Ok(())
}

fn remove_tree(group: &Path) -> io::Result<()> {
    for child in children(group) {
        remove_tree(&child)?;
    }
    match fs::remove_dir(group) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// The cgroups directly below `group`.
pub fn children(group: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own(own_cgroups: &str, mounts: &str) -> Vec<String> {
        parse(own_cgroups, &mountinfo::parse(mounts.as_bytes()))
            .iter()
            .map(|hierarchy| hierarchy.own.display().to_string())
            .collect()
    }

    #[test]
    fn v1_hierarchies_are_matched_by_whole_controller_names_and_mount_roots() {
        let mounts = "30 25 0:26 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n31 25 0:27 \
                      /docker/a /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup \
                      rw,cpu,cpuacct\n32 25 0:28 / /sys/fs/cgroup/systemd rw - cgroup cgroup \
                      rw,xattr,name=systemd\n";
        assert_eq!(
            own(
                "4:rdma:/\n3:cpu,cpuacct:/docker/a/job\n2:cpuset:/\n1:name=systemd:/a:b\n0::/\n",
                mounts
            ),
            [
                "/sys/fs/cgroup/cpu,cpuacct/job",
                "/sys/fs/cgroup/cpuset",
                "/sys/fs/cgroup/systemd/a:b"
            ]
        );
    }

    #[test]
    fn v2_is_found_only_at_its_usual_place() {
        let mounts = "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate\n40 25 0:26 \
                      / /run/other rw - cgroup2 none rw\n";
        assert_eq!(
            own("0::/user.slice/s.scope\n", mounts),
            ["/sys/fs/cgroup/user.slice/s.scope"]
        );
    }
}
