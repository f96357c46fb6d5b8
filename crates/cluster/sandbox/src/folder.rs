//! Each sandbox's folder. A lock on the folder marks its sandbox as running, and the kernel
//! releases that lock however the launcher ends.

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use plimsoll_host::config::FolderLayout;
use plimsoll_host::util::{exists, print_message, removal};

use crate::args;
use crate::isolation::{cgroups, mounts};

/// A file that lists the sandbox's cgroups, one on each line. Only a folder that has it is ever
/// cleaned up.
const CGROUPS: &str = "sandbox-cgroups";
/// The control socket's path must fit into 107 bytes, with a name of up to 32.
const LONGEST_PARENT: usize = 60;
/// The subfolder that holds each node's files. A sandbox of one node doesn't have it.
pub const NODES: &str = "nodes";

/// A locked sandbox folder.
pub struct SandboxFolder {
    pub layout: FolderLayout,
    _lock: File,
}

/// The folder that holds all sandboxes' folders.
fn parent() -> Result<PathBuf> {
    let chosen = env::var_os("PLIMSOLL_SANDBOXES").filter(|path| !path.is_empty());
    let parent =
        std::path::absolute(chosen.unwrap_or_else(|| "/var/lib/plimsoll/sandboxes".into()))?;
    ensure!(
        parent.as_os_str().len() <= LONGEST_PARENT,
        "PLIMSOLL_SANDBOXES is longer than {LONGEST_PARENT} bytes"
    );
    ensure!(
        !mounts::is_hidden(&parent),
        "PLIMSOLL_SANDBOXES is in a folder that a sandbox hides: {}",
        parent.display()
    );
    Ok(parent)
}

/// The folder of the sandbox with this name.
pub fn layout(name: &str) -> Result<FolderLayout> {
    let path = parent()?.join(name).into_os_string().into_string();
    Ok(FolderLayout::throwaway(
        path.map_err(|_| anyhow!("PLIMSOLL_SANDBOXES isn't UTF-8"))?,
    ))
}

pub fn has_several_nodes(sandbox: &FolderLayout) -> bool {
    exists(&sandbox.file(NODES))
}

/// The folder of one of several nodes.
pub fn node_layout(sandbox: &FolderLayout, node: &str) -> FolderLayout {
    FolderLayout::throwaway(sandbox.file(&format!("{NODES}/{node}")))
}

/// The names of all sandboxes that have a folder, whether or not they are running.
pub fn names() -> Result<Vec<String>> {
    let entries = match fs::read_dir(parent()?) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(vec![]),
        entries => entries?,
    };
    let sandboxes = entries
        .flatten()
        .filter(|entry| entry.path().join(CGROUPS).exists());
    let mut names: Vec<_> = sandboxes
        .filter_map(|entry| args::parse_name(entry.file_name().to_str()?).ok())
        .collect();
    names.sort();
    Ok(names)
}

/// Anyone may enter the new folders whatever the umask is, since the user who called sudo must
/// reach the kubeconfig.
fn create_parent(parent: &Path) -> io::Result<()> {
    let new: Vec<_> = parent
        .ancestors()
        .take_while(|folder| !folder.exists())
        .collect();
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(parent)?;
    for folder in new {
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

impl SandboxFolder {
    /// Cleans up after sandboxes that were killed, and then creates and locks the folder for
    /// `name`.
    pub fn create(name: &str) -> Result<Self> {
        let parent = parent()?;
        create_parent(&parent).with_context(|| format!("cannot create {}", parent.display()))?;
        // This lock keeps another launcher from removing our folder after we have created it and
        // before we have locked it.
        let parent_lock = File::open(&parent)?;
        parent_lock.lock()?;
        for leftover in names()? {
            if let Err(error) = Self::remove_if_abandoned(&leftover) {
                print_message(format_args!(
                    "plimsoll sandbox: cannot sweep up after {leftover}: {error:#}"
                ));
            }
        }
        let layout = layout(name)?;
        match fs::create_dir(layout.root()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("a sandbox named {name} already exists")
            }
            result => {
                result.with_context(|| format!("cannot create {}", layout.root().display()))?
            }
        }
        fs::set_permissions(layout.root(), Permissions::from_mode(0o755))?;
        fs::write(layout.file(CGROUPS), "")?;
        let lock = File::open(layout.root())?;
        lock.lock()?;
        Ok(Self {
            layout,
            _lock: lock,
        })
    }

    fn remove_if_abandoned(name: &str) -> Result<()> {
        let layout = layout(name)?;
        match File::open(layout.root()) {
            Ok(lock) if lock.try_lock().is_ok() && layout.root().exists() => Self {
                layout,
                _lock: lock,
            }
            .remove(),
            _ => Ok(()),
        }
    }

    /// Call it before the cgroups are created, so that a kill never leaves one that a later
    /// clean-up can't find.
    pub fn record_cgroups(&self, groups: &[PathBuf]) -> io::Result<()> {
        let lines: String = groups
            .iter()
            .map(|group| format!("{}\n", group.display()))
            .collect();
        fs::write(self.layout.file(CGROUPS), lines)
    }

    /// Removes the cgroups, and then the folder. The sandbox's own mounts were never in our
    /// namespace, but the user may have mounted something here.
    pub fn remove(self) -> Result<()> {
        for group in fs::read_to_string(self.layout.file(CGROUPS))?.lines() {
            cgroups::remove(Path::new(group))?;
        }
        // The list of cgroups goes last, so that an interrupted removal is tried again.
        if let Some(point) = removal::empty(self.layout.root(), &[CGROUPS], &[])?.first() {
            bail!(
                "{} stays, since something is mounted there",
                point.display()
            );
        }
        Ok(fs::remove_dir_all(self.layout.root())?)
    }
}
