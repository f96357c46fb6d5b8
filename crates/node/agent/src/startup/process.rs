//! Prepares the agent's own process.

use std::{fs, io};

use plimsoll_base::files;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::{machine, systemd};
use plimsoll_node_pod::Paths;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::error::StartError;

/// Sets the process's limits, and makes its root folder.
pub fn prepare(settings: &NodeSettings) -> Result<Paths, StartError> {
    if !rustix::process::geteuid().is_root() {
        return Err(StartError::NotRoot);
    }
    if settings.fail_swap_on && machine::swap_is_on() {
        tracing::warn!("swap is on: the node runs all the same, and its containers get none");
    }
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));

    // Each running container takes a file descriptor.
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    setrlimit(Resource::Nofile, open_files).map_err(io::Error::from)?;

    let score = settings.oom_score_adj;
    if let Err(error) = fs::write("/proc/self/oom_score_adj", score.to_string()) {
        tracing::warn!("can't set oomScoreAdj to {score}: {error}");
    }
    files::make_dirs(&settings.root_dir.join("pods"), 0o750)?;
    Ok(Paths {
        root: settings.root_dir.canonicalize()?,
        pod_logs: settings.pod_logs_dir.clone(),
    })
}

/// Tells systemd's watchdog, if there is one, that the agent lives. All tasks share one thread, so
/// that stops when any of them hangs it.
pub fn start_watchdog() {
    if let Some(interval) = systemd::watchdog_interval() {
        tokio::spawn(async move {
            loop {
                systemd::notify_watchdog();
                tokio::time::sleep(interval).await;
            }
        });
    }
}
