//! Carries out the actions of a plan. Each action is safe to cut short at any point, and to repeat.
//!
//! | Actions | File |
//! |---|---|
//! | Start a sandbox or a container | [`start`], with the CRI configuration from [`config`] |
//! | Run a lifecycle hook | [`hooks`] |
//! | Stop a container or a sandbox | [`stop`] |
//! | Resize | [`resize`], with the pod's own cgroup in [`cgroups`] |
//! | Remove containers, volumes and files | [`cleanup`] |
//!
//! The [`tracker`] knows which actions are under way, and when one that failed may be tried again.

mod cgroups;
mod cleanup;
mod config;
mod hooks;
mod mapped_images;
mod resize;
mod start;
mod stop;
mod task;
pub(super) mod tracker;

use plimsoll_node_pod::PodExt;

pub(super) use self::task::ActionTask;
pub use self::{
    cgroups::PodCgroups, cleanup::Cleaner, config::ConfigBuilder, start::Launcher,
    task::FAILED_CLEAN_UP,
};
use super::action::{Action, ActionError, ActionOutcome};
use crate::runtime::InstrumentedRuntime;

/// Executes actions for any of the node's pods, by handing each to the part that does such work.
pub struct Executor {
    pub runtime: InstrumentedRuntime,
    pub launcher: Launcher,
    pub cgroups: PodCgroups,
    pub cleaner: Cleaner,
}

impl Executor {
    pub(super) async fn execute(&self, action: &Action, task: &ActionTask) -> ActionOutcome {
        let runtime = &self.runtime.for_pod(&task.events);
        let mut answered_start = None;
        let result = match action {
            Action::RunSandbox { attempt, size } => {
                let cgroup = self.cgroups.set_size(task, *size);
                self.launcher
                    .run_sandbox(task, runtime, *attempt, cgroup)
                    .await
            }
            Action::StartContainer(start) => {
                self.launcher
                    .start_container(task, runtime, start, &mut answered_start)
                    .await
            }
            Action::RunPostStartHook { name, id } => {
                hooks::post_start(task, runtime, name, id).await
            }
            Action::RunPreStopHook { name, id, kill_at } => {
                hooks::pre_stop(task, runtime, name, id, *kill_at).await
            }
            Action::StopContainer {
                id, grace_period, ..
            } => stop::container(task, runtime, id, *grace_period).await,
            Action::StopSandbox { id } => stop::sandbox(task, runtime, id).await,
            Action::Resize { pod, containers } => {
                resize::resize(task, &self.runtime, &self.cgroups, *pod, containers).await
            }
            Action::RemoveContainer { id, .. } => {
                self.cleaner.remove_container(task, runtime, id).await
            }
            Action::RemoveSandbox { id } => cleanup::remove_sandbox(task, runtime, id).await,
            Action::ReleaseResources => self.release_resources(task).await,
            Action::RemoveFiles => self.cleaner.remove_files(task).await,
        };
        ActionOutcome {
            result,
            answered_start,
        }
    }

    async fn release_resources(&self, task: &ActionTask) -> Result<(), ActionError> {
        self.cgroups.remove(task).await?;
        // Other pods must not wait while the ranges are being read from the runtime.
        if task.pod().has_user_namespace() {
            let freed = self
                .launcher
                .user_namespaces
                .release(&task.pod().uid())
                .await;
            freed.map_err(|error| {
                task.fail(FAILED_CLEAN_UP, "can't free a user namespace", error)
            })?;
        }
        self.cleaner.remove_volumes(task).await
    }
}
