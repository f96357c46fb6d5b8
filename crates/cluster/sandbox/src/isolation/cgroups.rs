//! A sandbox's cgroups: one below the caller's in each hierarchy.
//!
//! A child joins them between fork and exec, through `cgroup.procs` files that its parent opened.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use plimsoll_host::util::cgroups::{self, ROOT};

use super::delegation::{self, is_unified};

/// On cgroup v2, the leaf that holds the parts. A cgroup that gives controllers to its children
/// can't hold processes itself.
pub const PARTS: &str = "/sys/fs/cgroup/parts";

/// Where the cgroups called `name` belong, in each hierarchy.
pub fn paths(name: &str) -> Result<Vec<PathBuf>> {
    Ok(cgroups::hierarchies()?
        .iter()
        .map(|hierarchy| delegation::caller(&hierarchy.own).join(name))
        .collect())
}

/// Creates the cgroups, and returns their `cgroup.procs` files for [`join`].
pub fn create_all(groups: &[PathBuf]) -> Result<Vec<File>> {
    groups.iter().map(|group| create(group)).collect()
}

fn create(group: &Path) -> Result<File> {
    let parent = group.parent().context("a cgroup needs a parent")?;
    fs::create_dir(group)
        .with_context(|| format!("cannot create the cgroup {}", group.display()))?;
    if is_unified() {
        delegation::delegate_controllers(parent)?;
    } else if group.join("cpuset.cpus").exists() {
        // On cgroup v1, a new cpuset is empty and accepts no process.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            fs::write(group.join(file), fs::read(parent.join(file))?)?;
        }
    }
    Ok(open_procs_file(group)?)
}

fn open_procs_file(group: &Path) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .open(group.join("cgroup.procs"))
}

/// The `cgroup.procs` files of the parts' cgroups, for a process in the sandbox's mount namespace.
pub fn procs_files_from_inside() -> io::Result<Vec<File>> {
    if is_unified() {
        return Ok(vec![open_procs_file(Path::new(PARTS))?]);
    }
    fs::read_dir(ROOT)?
        .map(|hierarchy| open_procs_file(&hierarchy?.path()))
        .collect()
}

/// Moves this process into the cgroups. It is safe to call between fork and exec.
pub fn join(procs_files: &[File]) -> io::Result<()> {
    for file in procs_files {
        rustix::io::write(file, b"0")?;
    }
    Ok(())
}

/// Thaws the cgroups, so that killed processes in them can die.
pub fn thaw_all(groups: &[PathBuf]) {
    for group in groups {
        cgroups::thaw(group);
    }
}

/// Removes a cgroup and those below it. If it was the last sandbox's, the caller's cgroup is
/// restored.
pub fn remove(group: &Path) -> Result<()> {
    cgroups::remove(group)?;
    if let Some(parent) = group.parent() {
        delegation::restore(parent);
    }
    Ok(())
}
