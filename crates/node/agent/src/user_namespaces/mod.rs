//! Gives each pod that has `hostUsers: false` a range of the node's user and group IDs that no
//! other pod has, like kubelet's `UsernsManager`.
//!
//! The runtime holds the truth about the ranges in use. kubelet goes by a file in each pod's
//! folder instead ([`kubelet_file`]), so the agent keeps that file for it. Nothing is read until
//! the node has such a pod.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

mod kubelet_file;
mod pool;
mod range;
mod subordinate;

use std::{collections::HashSet, io, time::Duration};

use plimsoll_base::task::blocking;
use plimsoll_cri::{
    found,
    v1::{
        ContainerState::{ContainerRunning, ContainerUnknown},
        PodSandboxState,
    },
};
use plimsoll_model::Uid;
use tokio::{sync::Mutex, time::timeout};

pub use self::range::IdRange;
use self::{pool::Pool, subordinate::SubordinateIdsError};
use crate::runtime::{labels, relist::PodFinder};

const STATUS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum UserNamespaceError {
    #[error("can't ask the runtime which user namespaces are in use: {0}")]
    Runtime(#[from] plimsoll_cri::Error),
    #[error(transparent)]
    SubordinateIds(#[from] SubordinateIdsError),
    #[error("could not find an empty slot to allocate a user namespace")]
    Exhausted,
    #[error("can't record the pod's user namespace: {0}")]
    Io(#[from] io::Error),
}

/// The node's ranges of IDs, and which pod has each.
pub struct UserNamespaces {
    finder: PodFinder,
    ids_per_pod: u32,
    /// `None` until it is first needed.
    pool: Mutex<Option<Pool>>,
}

impl UserNamespaces {
    pub fn new(finder: PodFinder, ids_per_pod: u32) -> Self {
        Self {
            finder,
            ids_per_pod,
            pool: Mutex::default(),
        }
    }

    /// Returns the pod's range, and gives it one if it has none.
    pub async fn allocate(&self, uid: &Uid) -> Result<IdRange, UserNamespaceError> {
        let mut pool = self.pool.lock().await;
        let pool = self.loaded(&mut pool).await?;
        let range = pool.allocate(uid).ok_or(UserNamespaceError::Exhausted)?;
        let pod_dir = self.finder.paths.pod_dir(uid);
        blocking(move || kubelet_file::write(&pod_dir, range)).await?;
        Ok(range)
    }

    /// Frees the range of a pod whose containers have all stopped, if it has one.
    pub async fn release(&self, uid: &Uid) -> io::Result<()> {
        let mut pool = self.pool.lock().await;
        let pod_dir = self.finder.paths.pod_dir(uid);
        blocking(move || kubelet_file::remove(&pod_dir)).await?;
        if let Some(pool) = &mut *pool {
            pool.release(uid);
        }
        Ok(())
    }

    /// Reads the ranges in use, if that is still to do, and so repairs kubelet's files.
    pub async fn recover(&self) {
        if let Err(error) = self.loaded(&mut *self.pool.lock().await).await {
            tracing::warn!("{error}");
        }
    }

    async fn loaded<'a>(
        &self,
        pool: &'a mut Option<Pool>,
    ) -> Result<&'a mut Pool, UserNamespaceError> {
        match pool {
            Some(pool) => Ok(pool),
            None => Ok(pool.insert(Box::pin(self.load()).await?)),
        }
    }

    /// Running pods claim their ranges first. A pod that has only its file, as after a reboot,
    /// keeps its range if that is free.
    async fn load(&self) -> Result<Pool, UserNamespaceError> {
        let ids = subordinate::ids_for_pods(self.ids_per_pod).await?;
        let mut pool = Pool::new(ids, self.ids_per_pod);
        let in_runtime = self.ranges_in_runtime().await?;
        let finder = self.finder.clone();
        Ok(blocking(move || {
            let warn = |written: io::Result<()>| {
                if let Err(error) = written {
                    tracing::warn!("can't repair the record of a user namespace: {error}");
                }
            };
            for (uid, range) in in_runtime {
                warn(kubelet_file::write(&finder.paths.pod_dir(&uid), range));
                pool.claim(uid, range);
            }
            for uid in finder.pods_on_disk() {
                let pod_dir = finder.paths.pod_dir(&uid);
                match kubelet_file::read(&pod_dir) {
                    _ if pool.has(&uid) => {}
                    Some(range) if pool.can_give(range) => pool.claim(uid, range),
                    // kubelet wouldn't start with such a file.
                    _ => warn(kubelet_file::remove(&pod_dir)),
                }
            }
            pool
        })
        .await)
    }

    /// The ranges of the sandboxes that may have processes, the newest last.
    async fn ranges_in_runtime(&self) -> Result<Vec<(Uid, IdRange)>, plimsoll_cri::Error> {
        let runtime = &self.finder.runtime;
        let containers = runtime.list_containers().await?.into_iter();
        let occupied: HashSet<_> = containers
            .filter(|container| matches!(container.state(), ContainerRunning | ContainerUnknown))
            .map(|container| container.pod_sandbox_id)
            .collect();
        let mut sandboxes = self.finder.sandboxes().await?;
        sandboxes.sort_by_key(|sandbox| sandbox.created_at);
        let mut ranges = Vec::new();
        for sandbox in sandboxes {
            let is_live =
                sandbox.state() == PodSandboxState::SandboxReady || occupied.contains(&sandbox.id);
            let uid = labels::pod_uid(&sandbox.labels).filter(|uid| is_live && uid.is_plain());
            let Some(uid) = uid else { continue };
            let status = timeout(
                STATUS_TIMEOUT,
                runtime.pod_sandbox_status(&sandbox.id, false),
            );
            // One sandbox must not hold up all others. If it has a range, its file tells that too.
            let Ok(Ok(response)) = status.await.map(found) else {
                tracing::warn!(
                    "the runtime doesn't tell the user namespace of the sandbox {}",
                    sandbox.id
                );
                continue;
            };
            let range = response.and_then(|response| IdRange::of_sandbox(response.status?));
            ranges.extend(range.map(|range| (uid, range)));
        }
        Ok(ranges)
    }
}
