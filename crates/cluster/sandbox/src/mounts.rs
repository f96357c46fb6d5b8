//! The sandbox's view of the files: the host's, with its own copy of whatever a node writes to.

use std::ffi::{CStr, CString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{self, MountFlags, MountPropagationFlags as Propagation, UnmountFlags};

use super::cgroups::{self, Hierarchy};
use super::delegation;
use plimsoll_host::cluster::Settings;
use plimsoll_host::layout::Layout;

/// A folder in memory, for state whose every write would otherwise wait for the disk.
pub const IN_MEMORY: &str = "/run/plimsoll";
/// Settings of the whole machine that kubelet writes at start. It gets copies.
const MASKED_SETTINGS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];
const HIDDEN: [&str; 8] = [
    "/run",
    "/var/run",
    "/var/log",
    "/var/lib/kubelet",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/plimsoll-volumes",
    plimsoll_host::folder::DEFAULT,
];

pub fn is_hidden(path: &Path) -> bool {
    HIDDEN.iter().any(|hidden| path.starts_with(hidden))
}

/// The folders that a [`View`] needs.
pub const FOLDERS: [&str; 3] = ["kubelet", "volumes", "var-log"];

pub struct View<'a> {
    /// It holds the [`FOLDERS`], and for one of several nodes `data`.
    pub folder: &'a Layout,
    pub node: &'a Settings,
    /// A folder for logs, and where to show it.
    pub logs: [PathBuf; 2],
    pub resolver: Option<String>,
}

/// Call it in the new mount namespace. It creates no file on the host outside the sandbox's folder.
pub fn set_up(view: &View, hierarchies: &[Hierarchy]) -> Result<()> {
    let layout = view.folder;
    // Nothing that we mount reaches the host, and what the host unmounts isn't held here.
    mount::mount_change("/", Propagation::DOWNSTREAM | Propagation::REC)
        .context("cannot isolate the mounts")?;
    bind(&view.logs[0], &view.logs[1])?;
    let resolver = fs::canonicalize("/etc/resolv.conf");

    new_file_system("proc", "/proc", c"")?;
    mount::unmount("/sys", UnmountFlags::DETACH).context("cannot unmount /sys")?;
    new_file_system("sysfs", "/sys", c"")?;
    mount_cgroups(hierarchies)?;
    new_file_system("tmpfs", "/run", c"mode=755")?;
    fs::create_dir(IN_MEMORY)?;
    bind(layout.file("var-log"), "/var/log")?;
    let mut own = vec![
        ("kubelet", layout.file("kubelet")),
        ("plimsoll-volumes", layout.file("volumes")),
    ];
    own.extend(
        Some(("plimsoll-node", layout.file("data")))
            .filter(|(_, folder)| Path::new(folder).exists()),
    );
    replace_var_lib(&own)?;

    for setting in MASKED_SETTINGS.map(|name| Path::new("/proc/sys").join(name)) {
        if let Ok(value) = fs::read_to_string(&setting) {
            cover(&setting, &value)?;
        }
    }
    if let Ok(resolver) = resolver {
        cover(
            &resolver,
            &view
                .resolver
                .iter()
                .map(|address| format!("nameserver {address}\n"))
                .collect::<String>(),
        )?;
    }
    if let Ok(hosts) = fs::read_to_string("/etc/hosts") {
        cover(
            Path::new("/etc/hosts"),
            &format!("{} {}\n{hosts}", view.node.ipv4.node, view.node.name),
        )?;
    }
    // Volumes with mount propagation need shared mounts. These form new peer groups, apart from the
    // host's.
    mount::mount_change("/", Propagation::SHARED | Propagation::REC)
        .context("cannot share the mounts")
}

/// A new mount shows only what is below our cgroup namespace's root.
fn mount_cgroups(hierarchies: &[Hierarchy]) -> Result<()> {
    if hierarchies
        .iter()
        .any(|hierarchy| hierarchy.mount_point == Path::new(cgroups::ROOT))
    {
        new_file_system("cgroup2", cgroups::ROOT, c"")?;
        fs::create_dir(cgroups::PARTS)?;
        fs::write(Path::new(cgroups::PARTS).join("cgroup.procs"), "0")?;
        return delegation::switch_controllers(Path::new(cgroups::ROOT), '+')
            .context("cannot enable cgroup controllers");
    }
    new_file_system("tmpfs", cgroups::ROOT, c"mode=755")?;
    for Hierarchy {
        mount_point,
        controllers,
        ..
    } in hierarchies
    {
        fs::create_dir_all(mount_point)?;
        let kind = if controllers.is_empty() {
            "cgroup2"
        } else {
            "cgroup"
        };
        new_file_system(kind, mount_point, &CString::new(controllers.as_str())?)?;
        for alias in controllers.split(',').filter(|name| !name.contains('=')) {
            let alias = Path::new(cgroups::ROOT).join(alias);
            if !alias.exists() {
                symlink(mount_point, alias)?;
            }
        }
    }
    Ok(())
}

/// The host may lack the folders that we need to mount on, so /var/lib is rebuilt in memory from
/// the host's entries.
fn replace_var_lib(own: &[(&str, impl AsRef<Path>)]) -> Result<()> {
    let draft = Path::new(IN_MEMORY).join("var-lib");
    fs::create_dir(&draft)?;
    new_file_system("tmpfs", &draft, c"mode=755")?;
    for entry in fs::read_dir("/var/lib")? {
        let entry = entry?;
        let (source, target, kind) = (
            entry.path(),
            draft.join(entry.file_name()),
            entry.file_type()?,
        );
        if is_hidden(&source) {
            continue;
        } else if kind.is_symlink() {
            symlink(fs::read_link(source)?, target)?;
            continue;
        }
        if kind.is_dir() {
            fs::create_dir(&target)
        } else {
            fs::write(&target, "")
        }?;
        bind(source, target)?;
    }
    for (name, folder) in own {
        fs::create_dir(draft.join(name))?;
        bind(folder, draft.join(name))?;
    }
    mount::mount_move(&draft, "/var/lib").context("cannot mount /var/lib")
}

/// Makes `path` read as `text`.
fn cover(path: &Path, text: &str) -> Result<()> {
    // systemd-resolved keeps the resolver's file in /run, which is ours and empty by now.
    let copy: PathBuf = if path.starts_with("/run") {
        path.into()
    } else {
        format!("{IN_MEMORY}/covers{}", path.display()).into()
    };
    copy.parent().map(fs::create_dir_all).transpose()?;
    fs::write(&copy, text)?;
    if copy == path {
        Ok(())
    } else {
        bind(copy, path)
    }
}

fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    mount::mount_bind_recursive(source, target)
        .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

pub fn new_file_system(kind: &str, target: impl AsRef<Path>, options: &CStr) -> Result<()> {
    let target = target.as_ref();
    mount::mount(kind, target, kind, MountFlags::empty(), options)
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}
