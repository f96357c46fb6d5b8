//! A sandbox's cgroups, one below the caller's in each hierarchy.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::delegation;

pub const ROOT: &str = "/sys/fs/cgroup";
/// On cgroup v2, the leaf that holds the parts: a cgroup that hands controllers down can't hold
/// processes itself.
pub const PARTS: &str = "/sys/fs/cgroup/parts";

#[derive(Debug, PartialEq)]
pub struct Hierarchy {
    pub mount_point: PathBuf,
    /// Such as `cpu,cpuacct` or `name=systemd`. Empty for cgroup v2.
    pub controllers: String,
    /// The folder of this process's cgroup.
    pub own: PathBuf,
}

/// Whether the machine has cgroup v2 alone.
pub fn is_unified() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

pub fn hierarchies() -> Result<Vec<Hierarchy>> {
    let mounts = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).into_owned();
    let found = parse(&fs::read_to_string("/proc/self/cgroup")?, &mounts);
    ensure!(
        !found.is_empty(),
        "no cgroup hierarchy is mounted under {ROOT}"
    );
    Ok(found)
}

fn parse(memberships: &str, mountinfo: &str) -> Vec<Hierarchy> {
    let hierarchy = |membership: &str, mount: &str| {
        let (controllers, path) = membership.split_once(':')?.1.split_once(':')?;
        let (head, tail) = mount.split_once(" - ")?;
        let (mut head, mut tail) = (head.split(' ').skip(3), tail.split(' '));
        let (root, mount_point, kind, options) = (
            head.next()?,
            Path::new(head.next()?),
            tail.next()?,
            tail.nth(1)?,
        );
        let matches = match controllers {
            "" => kind == "cgroup2",
            _ => {
                kind == "cgroup"
                    && controllers
                        .split(',')
                        .all(|name| options.split(',').any(|option| option == name))
            }
        };
        let own = mount_point
            .join(Path::new(path).strip_prefix(root).ok()?)
            .components()
            .collect();
        (matches && mount_point.starts_with(ROOT)).then(|| Hierarchy {
            mount_point: mount_point.into(),
            controllers: controllers.into(),
            own,
        })
    };
    memberships
        .lines()
        .filter_map(|line| {
            mountinfo
                .lines()
                .rev()
                .find_map(|mount| hierarchy(line, mount))
        })
        .collect()
}

/// Where the cgroups called `name` belong.
pub fn paths(name: &str) -> Result<Vec<PathBuf>> {
    Ok(hierarchies()?
        .iter()
        .map(|hierarchy| delegation::caller(&hierarchy.own).join(name))
        .collect())
}

/// Makes the cgroup, and returns the file that a process joins it through.
pub fn create(group: &Path) -> Result<File> {
    let parent = group.parent().context("a cgroup needs a parent")?;
    fs::create_dir(group)
        .with_context(|| format!("cannot create the cgroup {}", group.display()))?;
    if is_unified() {
        delegation::hand_down(parent)?;
    } else if group.join("cpuset.cpus").exists() {
        // A new v1 cpuset is empty, and takes no process.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            fs::write(group.join(file), fs::read(parent.join(file))?)?;
        }
    }
    Ok(door(group)?)
}

fn door(group: &Path) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .open(group.join("cgroup.procs"))
}

/// The files through which to join the parts' cgroups, for a process in the sandbox's mount
/// namespace.
pub fn doors_from_inside() -> io::Result<Vec<File>> {
    if is_unified() {
        return Ok(vec![door(Path::new(PARTS))?]);
    }
    fs::read_dir(ROOT)?
        .map(|hierarchy| door(&hierarchy?.path()))
        .collect()
}

/// Joins the cgroups. Safe between fork and exec.
pub fn join(doors: &[File]) -> io::Result<()> {
    Ok(doors
        .iter()
        .try_for_each(|door| rustix::io::write(door, b"0").map(drop))?)
}

/// A frozen v1 process doesn't die of SIGKILL, and would hold the sandbox up for ever.
pub fn thaw(group: &Path) {
    let state = group.join("freezer.state");
    if state.exists() {
        let _ = fs::write(state, "THAWED");
        children(group).iter().for_each(|child| thaw(child));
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
    group.parent().into_iter().for_each(delegation::take_back);
    Ok(())
}

fn remove_tree(group: &Path) -> io::Result<()> {
    children(group)
        .iter()
        .try_for_each(|child| remove_tree(child))?;
    fs::remove_dir(group).or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}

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

    fn own(memberships: &str, mountinfo: &str) -> Vec<String> {
        parse(memberships, mountinfo)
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
