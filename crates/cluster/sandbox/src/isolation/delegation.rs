//! Getting controllers on cgroup v2, where a cgroup that holds processes can't give any to its
//! children.
//!
//! With systemd, the sandbox asks for a delegated scope in the caller's slice. In that scope, or
//! where there is no systemd, as in a container, the cgroup's processes move into a leaf for as
//! long as a sandbox runs beside them.

use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use plimsoll_host::util::{cgroups, has_systemd};

/// The leaf that the caller's processes move into.
const CALLERS: &str = "plimsoll-callers";

/// If systemd owns a cgroup v2 hierarchy, replaces this process with the same command in a scope of
/// its own.
pub fn move_to_systemd_scope() -> Result<()> {
    if !is_unified() || !has_systemd() {
        return Ok(());
    }
    let unit = format!("plimsoll-sandbox-{}.scope", std::process::id());
    let own = cgroups::hierarchies()?.swap_remove(0).own;
    if own.ends_with(&unit) {
        return Ok(());
    }
    // Newer versions of systemd-run would expand `${NAME}` in the user's command. Those that lack
    // the option never do.
    let help = Command::new("systemd-run")
        .arg("--help")
        .output()
        .context("cannot run systemd-run")?;
    let expands = String::from_utf8_lossy(&help.stdout).contains("--expand-environment");
    let error = Command::new("systemd-run")
        .args(expands.then_some("--expand-environment=no"))
        .args([
            "--quiet",
            "--scope",
            "--collect",
            "--property=Delegate=yes",
            "--unit",
            &unit,
            "--slice",
            slice(&own),
            "--",
        ])
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .exec();
    Err(error).context("cannot run systemd-run, to get a cgroup from systemd")
}

/// Whether the machine has only cgroup v2.
pub fn is_unified() -> bool {
    Path::new(cgroups::ROOT).join("cgroup.controllers").exists()
}

/// The innermost slice that belongs to the system's manager. Slices below a service belong to a
/// user's own manager.
fn slice(own: &Path) -> &str {
    let names = own
        .strip_prefix(cgroups::ROOT)
        .into_iter()
        .flatten()
        .filter_map(|name| name.to_str());
    names
        .take_while(|name| name.ends_with(".slice"))
        .last()
        .unwrap_or("-.slice")
}

/// The cgroup that a process in `own` was in before any sandbox moved it.
pub fn caller(own: &Path) -> &Path {
    own.parent()
        .filter(|_| own.ends_with(CALLERS))
        .unwrap_or(own)
}

/// Enables all of a cgroup's controllers for its children.
pub fn delegate_controllers(group: &Path) -> Result<()> {
    // It may take several tries, because a process may fork while we move it.
    for _ in 0..100 {
        match switch_controllers(group, '+') {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ResourceBusy | ErrorKind::Unsupported
                ) =>
            {
                fs::create_dir_all(group.join(CALLERS))?;
                move_processes(group, &group.join(CALLERS))?;
            }
            result => {
                return result
                    .with_context(|| format!("cannot enable controllers in {}", group.display()));
            }
        }
    }
    bail!(
        "cannot enable controllers in {}: it holds processes that can't be moved",
        group.display()
    )
}

/// Undoes [`delegate_controllers`] if no sandbox is left in the cgroup.
pub fn restore(group: &Path) {
    let callers = group.join(CALLERS);
    if cgroups::children(group) == [callers.as_path()] && switch_controllers(group, '-').is_ok() {
        let _ = move_processes(&callers, group).and_then(|()| fs::remove_dir(&callers));
    }
}

/// Enables (`+`) or disables (`-`) all controllers for a cgroup's children.
pub fn switch_controllers(group: &Path, sign: char) -> io::Result<()> {
    let available = fs::read_to_string(group.join("cgroup.controllers"))?;
    let change: Vec<_> = available
        .split_whitespace()
        .map(|name| format!("{sign}{name}"))
        .collect();
    fs::write(group.join("cgroup.subtree_control"), change.join(" "))
}

fn move_processes(from: &Path, to: &Path) -> io::Result<()> {
    for pid in fs::read_to_string(from.join("cgroup.procs"))?.lines() {
        // It may have ended meanwhile.
        let _ = fs::write(to.join("cgroup.procs"), pid);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slice_is_the_system_managers() {
        let desktop =
            "/sys/fs/cgroup/user.slice/user-1000.slice/user@1000.service/app.slice/terminal.scope";
        assert_eq!(slice(Path::new(desktop)), "user-1000.slice");
        assert_eq!(
            slice(Path::new("/sys/fs/cgroup/system.slice/runner.service")),
            "system.slice"
        );
        assert_eq!(slice(Path::new("/sys/fs/cgroup/init.scope")), "-.slice");
    }
}
