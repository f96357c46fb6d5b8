//! Removes what a pod leaves behind: containers, sandboxes, volumes, logs and its folder.

use std::{fs, io, path::PathBuf, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_base::files;
use plimsoll_base::task::blocking;
use plimsoll_cri::{Error, RuntimeClient, found};
use plimsoll_node_pod::{Paths, PodExt};
use plimsoll_node_volumes::VolumeManager;

use super::task::{ActionTask, FAILED_CLEAN_UP};
use crate::{
    pod::{action::ActionError, observed::ContainerRun},
    runtime::processes,
};

/// Removes pods' files from the node.
pub struct Cleaner {
    pub paths: Paths,
    pub volumes: Arc<VolumeManager>,
}

impl Cleaner {
    pub(super) async fn remove_container(
        &self,
        task: &ActionTask,
        runtime: &RuntimeClient,
        id: &str,
    ) -> Result<(), ActionError> {
        // The files go first, since only the container tells where they are.
        if let Some(run) = task.observed.run(id) {
            let removed = self.remove_files_of(task.pod(), run).await;
            removed.map_err(|error| {
                task.fail(FAILED_CLEAN_UP, "can't remove a container's files", error)
            })?;
        }
        let removed = kill_strays_if_refused(id, runtime.remove_container(id).await).await;
        removed.map_err(|error| task.fail(FAILED_CLEAN_UP, "can't remove a container", error))
    }

    /// Removes a run's termination message, its log and the link to its log.
    async fn remove_files_of(&self, pod: &Pod, run: &ContainerRun) -> io::Result<()> {
        // The paths come from the runtime, so any that lie outside the pod's folders are left
        // alone.
        let folders = [self.paths.pod_dir(&pod.uid()), self.paths.pod_log_dir(pod)];
        let is_own = |path: &PathBuf| folders.iter().any(|folder| path.starts_with(folder));
        let log = Some(run.log_path.clone()).filter(is_own);
        let message = run.termination_message_path.clone().filter(is_own);
        let link = self.paths.log_link(pod, &run.name, &run.id);
        blocking(move || {
            for file in message.into_iter().chain([link]) {
                files::absent_ok(fs::remove_file(file))?;
            }
            log.map_or(Ok(()), |log| {
                files::absent_ok(plimsoll_node_logs::remove(&log))
            })
        })
        .await
    }

    pub(super) async fn remove_volumes(&self, task: &ActionTask) -> Result<(), ActionError> {
        let removed = self.volumes.tear_down(&task.pod().uid()).await;
        removed.map_err(|error| task.fail(FAILED_CLEAN_UP, "can't remove a volume", error))
    }

    /// Removes the pod's logs, and then its folder.
    pub(super) async fn remove_files(&self, task: &ActionTask) -> Result<(), ActionError> {
        const SUMMARY: &str = "can't remove the pod's files";
        let uid = task.pod().uid();
        let all_logs = self.paths.pod_logs.clone();
        // An orphan's name may be unknown, so its logs are found by its UID.
        let suffix = format!("_{uid}");
        let removed = blocking(move || {
            for name in files::names(&all_logs) {
                if name.ends_with(&suffix) {
                    files::absent_ok(fs::remove_dir_all(all_logs.join(name)))?;
                }
            }
            io::Result::Ok(())
        });
        removed
            .await
            .map_err(|error| task.fail(FAILED_CLEAN_UP, SUMMARY, error))?;
        let removed = self.volumes.remove_pod_dir(&uid).await;
        removed.map_err(|error| task.fail(FAILED_CLEAN_UP, SUMMARY, error))
    }
}

pub async fn remove_sandbox(
    task: &ActionTask,
    runtime: &RuntimeClient,
    id: &str,
) -> Result<(), ActionError> {
    let removed = kill_strays_if_refused(id, runtime.remove_pod_sandbox(id).await).await;
    removed.map_err(|error| task.fail(FAILED_CLEAN_UP, "can't remove a sandbox", error))
}

/// If the runtime refused a removal, kills what may be in its way, so that the next try can
/// succeed.
async fn kill_strays_if_refused(id: &str, removal: Result<(), Error>) -> Result<(), Error> {
    let result = found(removal).map(drop);
    if result.as_ref().is_err_and(|error| !error.is_interruption()) {
        let id = id.to_owned();
        blocking(move || processes::kill_strays(&id)).await;
    }
    result
}
