//! The sandbox's mounts. It sees the machine's files, but has its own copy of whatever a node
//! writes to.

use std::ffi::{CStr, CString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use plimsoll_host::config::{DEFAULT_DATA_DIR, FolderLayout, HostSettings};
use plimsoll_host::util::cgroups::{MountedHierarchy, ROOT};
use plimsoll_host::util::exists;
use rustix::mount::{self, MountFlags, MountPropagationFlags as Propagation, UnmountFlags};

use super::cgroups::PARTS;
use super::delegation;

/// A folder in memory, for state whose every write would otherwise wait for the disk.
pub const IN_MEMORY: &str = "/run/plimsoll";
/// Kernel settings for the whole machine that kubelet writes at start. It gets copies to write to.
const MASKED_SETTINGS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];
/// The machine's folders that the sandbox doesn't see.
const HIDDEN: [&str; 8] = [
    "/run",
    "/var/run",
    "/var/log",
    "/var/lib/kubelet",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/plimsoll-volumes",
    DEFAULT_DATA_DIR,
];
/// The subfolders that [`MountSpec::folder`] must have.
pub const FOLDERS: [&str; 3] = ["kubelet", "volumes", "var-log"];

/// The mounts of a sandbox, or of one of its nodes.
pub struct MountSpec<'a> {
    /// It holds the [`FOLDERS`]. For one of several nodes, it also holds `data`.
    pub folder: &'a FolderLayout,
    pub node: &'a HostSettings,
    /// The folder that logs really go to.
    pub logs_source: PathBuf,
    /// Where that folder is mounted.
    pub logs_target: PathBuf,
    /// The name server for `/etc/resolv.conf`.
    pub resolver: Option<String>,
}

pub fn is_hidden(path: &Path) -> bool {
    HIDDEN.iter().any(|hidden| path.starts_with(hidden))
}

/// Call it in the new mount namespace. It creates no file on the machine outside the sandbox's
/// folder.
pub fn set_up(spec: &MountSpec, hierarchies: &[MountedHierarchy]) -> Result<()> {
    // Nothing that we mount reaches the machine, and what the machine unmounts isn't kept busy
    // here.
    mount::mount_change("/", Propagation::DOWNSTREAM | Propagation::REC)
        .context("cannot isolate the mounts")?;
    bind(&spec.logs_source, &spec.logs_target)?;
    // This may be a link into /run, so it is resolved before that is replaced.
    let resolv_conf = fs::canonicalize("/etc/resolv.conf");

    new_file_system("proc", "/proc", c"")?;
    mount::unmount("/sys", UnmountFlags::DETACH).context("cannot unmount /sys")?;
    new_file_system("sysfs", "/sys", c"")?;
    mount_cgroups(hierarchies)?;
    // A pod in a user namespace may mount /proc only if we have one in which nothing is covered.
    // Nothing needs to reach that one, so the real /run hides it.
    new_file_system("tmpfs", "/run", c"mode=755")?;
    fs::create_dir("/run/proc")?;
    new_file_system("proc", "/run/proc", c"")?;
    new_file_system("tmpfs", "/run", c"mode=755")?;
    fs::create_dir(IN_MEMORY)?;
    bind(spec.folder.file("var-log"), "/var/log")?;
    let mut own = vec![
        ("kubelet", spec.folder.file("kubelet")),
        ("plimsoll-volumes", spec.folder.file("volumes")),
    ];
    let data = spec.folder.file("data");
    if exists(&data) {
        own.push(("plimsoll-node", data));
    }
    replace_var_lib(&own)?;

    for setting in MASKED_SETTINGS.map(|name| Path::new("/proc/sys").join(name)) {
        if let Ok(value) = fs::read_to_string(&setting) {
            cover(&setting, &value)?;
        }
    }
    if let Ok(path) = resolv_conf {
        let line = spec
            .resolver
            .as_ref()
            .map(|address| format!("nameserver {address}\n"));
        cover(&path, line.unwrap_or_default())?;
    }
    if let Ok(hosts) = fs::read("/etc/hosts") {
        let own = format!("{} {}\n", spec.node.ipv4.node, spec.node.name);
        cover(Path::new("/etc/hosts"), [own.as_bytes(), &hosts].concat())?;
    }
    // Volumes with mount propagation need shared mounts. These form new peer groups, apart from the
    // machine's.
    mount::mount_change("/", Propagation::SHARED | Propagation::REC)
        .context("cannot share the mounts")
}

/// Mounts the hierarchies again. A new mount shows only what is below our cgroup namespace's root.
fn mount_cgroups(hierarchies: &[MountedHierarchy]) -> Result<()> {
    if hierarchies
        .iter()
        .any(|hierarchy| hierarchy.mount_point == Path::new(ROOT))
    {
        new_file_system("cgroup2", ROOT, c"")?;
        fs::create_dir(PARTS)?;
        fs::write(Path::new(PARTS).join("cgroup.procs"), "0")?;
        return delegation::switch_controllers(Path::new(ROOT), '+')
            .context("cannot enable cgroup controllers");
    }
    new_file_system("tmpfs", ROOT, c"mode=755")?;
    for MountedHierarchy {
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
            let alias = Path::new(ROOT).join(alias);
            if !alias.exists() {
                symlink(mount_point, alias)?;
            }
        }
    }
    Ok(())
}

/// Rebuilds /var/lib in memory, from the machine's entries and our `own`. The machine may lack the
/// folders that we need to mount on.
fn replace_var_lib(own: &[(&str, impl AsRef<Path>)]) -> Result<()> {
    let draft = Path::new(IN_MEMORY).join("var-lib");
    fs::create_dir(&draft)?;
    new_file_system("tmpfs", &draft, c"mode=755")?;
    for entry in fs::read_dir("/var/lib")? {
        let entry = entry?;
        let source = entry.path();
        let target = draft.join(entry.file_name());
        let kind = entry.file_type()?;
        if is_hidden(&source) {
            continue;
        } else if kind.is_symlink() {
            symlink(fs::read_link(source)?, target)?;
            continue;
        }
        if kind.is_dir() {
            fs::create_dir(&target)?;
        } else {
            fs::write(&target, "")?;
        }
        bind(source, target)?;
    }
    for (name, folder) in own {
        fs::create_dir(draft.join(name))?;
        bind(folder, draft.join(name))?;
    }
    mount::mount_move(&draft, "/var/lib").context("cannot mount /var/lib")
}

/// Makes `path` read as `text`, by mounting a copy over it.
fn cover(path: &Path, text: impl AsRef<[u8]>) -> Result<()> {
    // systemd-resolved keeps the resolver's file in /run, which is ours and empty by now.
    let copy: PathBuf = if path.starts_with("/run") {
        path.into()
    } else {
        format!("{IN_MEMORY}/covers{}", path.display()).into()
    };
    if let Some(parent) = copy.parent() {
        fs::create_dir_all(parent)?;
    }
    fs::write(&copy, text)?;
    if copy == path {
        Ok(())
    } else {
        bind(copy, path)
    }
}

fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let source = source.as_ref();
    let target = target.as_ref();
    mount::mount_bind_recursive(source, target)
        .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

pub fn new_file_system(kind: &str, target: impl AsRef<Path>, options: &CStr) -> Result<()> {
    let target = target.as_ref();
    mount::mount(kind, target, kind, MountFlags::empty(), options)
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}
