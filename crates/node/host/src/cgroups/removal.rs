//! Emptying and removing a pod's cgroup.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::hierarchy::write;
use crate::{Error, files};

/// Removes a group's folder in each hierarchy. Killed processes take a moment to go, so it tries
/// for about 4 seconds.
pub(super) async fn remove(folders: Vec<PathBuf>) -> Result<(), Error> {
    let mut pause = Duration::from_millis(2);
    loop {
        let folders = folders.clone();
        let round = move || {
            let outcomes: Vec<_> = folders
                .iter()
                .map(|folder| remove_tree(folder).inspect_err(|_| kill(folder)))
                .collect();
            outcomes.into_iter().collect::<Result<(), Error>>()
        };
        match files::blocking(round).await {
            Err(error)
                if error.has_kind(ErrorKind::ResourceBusy) && pause < Duration::from_secs(3) => {}
            outcome => return outcome,
        }
        tokio::time::sleep(pause).await;
        pause *= 2;
    }
}

fn remove_tree(folder: &Path) -> Result<(), Error> {
    files::folders(folder).try_for_each(|child| remove_tree(&folder.join(child)))?;
    match fs::remove_dir(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(Error::file("remove", folder)(error))
        }
        _ => Ok(()),
    }
}

/// Kills every process in a group and below it. A failure shows when the group can't be removed.
pub(super) fn kill(folder: &Path) {
    if write(&folder.join("cgroup.kill"), "1").is_ok() {
        return;
    }
    // A process in another PID namespace is listed as 0, which kill(2) would take for our own
    // process group.
    let listed = files::read(folder.join("cgroup.procs")).unwrap_or_default();
    for pid in listed
        .lines()
        .flat_map(str::parse)
        .filter(|&pid: &i32| pid > 0)
        .filter_map(Pid::from_raw)
    {
        let _ = kill_process(pid, Signal::KILL);
    }
    // On v1 a frozen process doesn't die until it is thawed.
    let _ = write(&folder.join("freezer.state"), "THAWED");
    files::folders(folder).for_each(|child| kill(&folder.join(child)));
}
