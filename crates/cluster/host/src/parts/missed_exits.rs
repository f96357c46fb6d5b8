//! Keeping the exit codes of containers that ended while containerd was away.
//!
//! From 1.7 on, a starting containerd takes such a container's task for a leak, discards it, and
//! reports the code 255. A Job that had succeeded would then run again. So just before containerd
//! starts, we ask each shim, and put its answer into the status file that containerd is about to
//! read.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use plimsoll_base::atomic_file::{self, Durability};
use serde_json::Value;
use tokio::time::timeout;

use super::shim;
use crate::config::HostConfig;

const SHIMS_AT_ONCE: usize = 32;
/// containerd's start waits no longer than this for shims that hang.
const TIMEOUT: Duration = Duration::from_secs(3);

/// The folders of a containerd that is stopped.
#[derive(Clone)]
pub struct MissedExits {
    bundles: PathBuf,
    statuses: PathBuf,
}

impl MissedExits {
    pub fn new(config: &HostConfig) -> Self {
        Self {
            bundles: Path::new(config.containerd_state())
                .join("io.containerd.runtime.v2.task/k8s.io"),
            statuses: Path::new(&config.containerd_root)
                .join("io.containerd.grpc.v1.cri/containers"),
        }
    }

    /// A container whose shim gives no answer is left to containerd.
    pub async fn record(&self) {
        let bundles = fs::read_dir(&self.bundles).into_iter().flatten().flatten();
        let ids: Vec<_> = bundles
            .flat_map(|it| it.file_name().into_string())
            .collect();
        let all = stream::iter(ids).for_each_concurrent(SHIMS_AT_ONCE, |id| async move {
            if let Err(error) = self.record_one(&id).await {
                tracing::warn!("cannot tell whether the container {id} has ended: {error:#}");
            }
        });
        let _ = timeout(TIMEOUT, all).await;
    }

    async fn record_one(&self, id: &str) -> Result<()> {
        let path = self.statuses.join(id).join("status");
        // A pod's sandbox has no such file.
        let Ok(json) = fs::read(&path) else {
            return Ok(());
        };
        let mut status: Value = serde_json::from_slice(&json)?;
        let is_running = status["StartedAt"] != 0 && status["FinishedAt"] == 0;
        if status["Version"] == "v1"
            && is_running
            && let Some(exit) = shim::exit(&self.bundles.join(id), id).await?
        {
            status["Pid"] = 0.into();
            status["ExitCode"] = exit.code.into();
            status["FinishedAt"] = exit.time.into();
            atomic_file::write(
                &path,
                status.to_string(),
                atomic_file::PRIVATE,
                Durability::PowerCut,
            )?;
        }
        Ok(())
    }
}
