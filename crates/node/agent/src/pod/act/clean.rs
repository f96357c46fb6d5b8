//! Removing what a pod leaves behind.

use std::fs;

use plimsoll_base::files;
use plimsoll_cri::{Error, found};
use plimsoll_model::Qos;
use plimsoll_node_pod::PodExt;

use super::{Halt, Job};
use crate::runtime;

const FAILED: &str = "FailedCleanUp";

impl Job {
    pub(super) async fn remove(&self, id: &str) -> Result<(), Halt> {
        let (scope, context) = (&self.scope, &self.scope.context);
        // The files go first, since only the container tells where they are.
        if let Some(run) = self.observed.instances.iter().find(|run| run.id == id) {
            let own = [
                context.paths.pod_dir(&scope.pod.uid()),
                context.paths.pod_log_dir(&scope.pod),
            ];
            let is_own =
                |path: &std::path::PathBuf| own.iter().any(|folder| path.starts_with(folder));
            let (log, message) = (
                Some(run.log.clone()).filter(is_own),
                run.message_file.clone().filter(is_own),
            );
            let link = context.paths.log_link(&scope.pod, &run.name, id);
            let removed = files::blocking(move || {
                message
                    .into_iter()
                    .chain([link])
                    .try_for_each(|file| files::absent_ok(fs::remove_file(file)))?;
                log.map_or(Ok(()), |log| {
                    files::absent_ok(plimsoll_node_logs::remove(&log))
                })
            });
            removed
                .await
                .map_err(self.complain(FAILED, "can't remove a container's files"))?;
        }
        let removed = scope.runtime().remove_container(id).await;
        self.removed(id, removed)
            .await
            .map_err(self.complain(FAILED, "can't remove a container"))
    }

    pub(super) async fn remove_sandbox(&self, id: &str) -> Result<(), Halt> {
        let removed = self.scope.runtime().remove_pod_sandbox(id).await;
        self.removed(id, removed)
            .await
            .map_err(self.complain(FAILED, "can't remove a sandbox"))
    }

    /// After a refusal, clears the way for the next try.
    async fn removed<T>(&self, id: &str, answer: Result<T, Error>) -> Result<(), Error> {
        let (result, id) = (found(answer).map(drop), id.to_owned());
        if result.as_ref().is_err_and(|error| !error.is_interruption()) {
            let _ = tokio::task::spawn_blocking(move || runtime::exits::kill_strays(&id)).await;
        }
        result
    }

    pub(super) async fn release(&self) -> Result<(), Halt> {
        let (context, uid) = (&self.scope.context, self.scope.pod.uid());
        if let Some(cgroups) = &context.cgroups {
            // Without its spec, a pod's class is unknown.
            let known = self
                .scope
                .pod
                .all_containers()
                .next()
                .map(|_| Qos::of(self.scope.pod.spec()));
            let classes = [Qos::Guaranteed, Qos::Burstable, Qos::BestEffort].into_iter();
            for class in classes.filter(|class| known.is_none_or(|known| known == *class)) {
                cgroups
                    .remove_pod(class, &uid)
                    .await
                    .map_err(self.complain(FAILED, "can't remove the pod's cgroup"))?;
            }
        }
        context
            .volumes
            .tear_down(&uid)
            .await
            .map_err(self.complain(FAILED, "can't remove a volume"))
    }

    pub(super) async fn purge(&self) -> Result<(), Halt> {
        let (paths, uid) = (self.scope.context.paths.clone(), self.scope.pod.uid());
        let purged = files::blocking(move || {
            for name in files::names(&paths.pod_logs)
                .iter()
                .filter(|name| name.ends_with(&format!("_{uid}")))
            {
                files::absent_ok(fs::remove_dir_all(paths.pod_logs.join(name)))?;
            }
            Ok(())
        });
        let purged = async {
            purged.await?;
            self.scope
                .context
                .volumes
                .remove_pod_dir(&self.scope.pod.uid())
                .await
        };
        purged
            .await
            .map_err(self.complain(FAILED, "can't remove the pod's files"))
    }
}
