//! Sandboxes' folders. A lock on one marks it as alive, and the kernel drops that however its owner
//! ends.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{args, cgroups, mounts, progress};
use plimsoll_host::layout::Layout;
use plimsoll_host::removal;

/// Lists the sandbox's cgroups, one a line. Only a folder that has this file is ever swept.
const CGROUPS: &str = "sandbox-cgroups";
/// The control socket's path must fit into 107 bytes, with a name of 32.
const LONGEST_PARENT: usize = 60;

pub struct Folder {
    pub layout: Layout,
    _lock: File,
}

pub fn parent() -> Result<PathBuf> {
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

pub fn layout(name: &str) -> Result<Layout> {
    let path = parent()?.join(name).into_os_string().into_string();
    Ok(Layout::throwaway(
        path.map_err(|_| anyhow!("PLIMSOLL_SANDBOXES isn't UTF-8"))?,
    ))
}

/// The names of all sandboxes that have a folder, alive or not.
pub fn names() -> Result<Vec<String>> {
    let entries = match fs::read_dir(parent()?) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(vec![]),
        entries => entries?,
    };
    let sandboxes = entries
        .flatten()
        .filter(|entry| entry.path().join(CGROUPS).exists());
    let mut names: Vec<_> = sandboxes
        .filter_map(|entry| args::name(entry.file_name().to_str()?).ok())
        .collect();
    names.sort();
    Ok(names)
}

impl Folder {
    /// Sweeps up after sandboxes that were killed, then claims `name`.
    pub fn create(name: &str) -> Result<Self> {
        let parent = parent()?;
        let new: Vec<_> = parent
            .ancestors()
            .take_while(|folder| !folder.exists())
            .collect();
        // Whatever the umask, since the user behind sudo must reach the kubeconfig.
        let open_up = |folder| fs::set_permissions(folder, Permissions::from_mode(0o755));
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&parent)
            .and_then(|()| new.into_iter().try_for_each(open_up));
        made.with_context(|| format!("cannot create {}", parent.display()))?;
        // Keeps another run's sweep away between making our folder and locking it.
        let turn = File::open(&parent)?;
        turn.lock()?;
        for leftover in names()? {
            if let Err(error) = Self::sweep(&leftover) {
                progress::print(format_args!(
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

    fn sweep(name: &str) -> Result<()> {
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

    /// Call it before the cgroups are made, so that no kill can leave one that a sweep won't find.
    pub fn record_cgroups(&self, groups: &[PathBuf]) -> io::Result<()> {
        fs::write(
            self.layout.file(CGROUPS),
            groups
                .iter()
                .map(|group| format!("{}\n", group.display()))
                .collect::<String>(),
        )
    }

    /// Removes the cgroups, then the folder. The sandbox's own mounts were never in our namespace,
    /// but a user's may be.
    pub fn remove(self) -> Result<()> {
        let record = PathBuf::from(self.layout.file(CGROUPS));
        fs::read_to_string(&record)?
            .lines()
            .try_for_each(|group| cgroups::remove(Path::new(group)))?;
        // The record goes last, so that a removal that is cut short is taken up again.
        if let Some(point) = removal::empty(self.layout.root(), &[CGROUPS], &[])?.first() {
            bail!(
                "{} stays, since something is mounted there",
                point.display()
            );
        }
        Ok(fs::remove_dir_all(self.layout.root())?)
    }
}
