//! All that a worker knows about its pod, and how each piece of news changes that. It does no I/O.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_node_pod::PodExt;
use plimsoll_node_volumes::PodVolumeStatus;
use tokio::time::Instant;

use super::{
    action::{Action, ActionOutcome, POST_START_HOOK_ERROR},
    adopt,
    api_status::ApiStatus,
    desired::{DesiredPod, KillRequest},
    lifecycle::{CrashBackOff, Lifecycle},
    observed::{ObservedPod, Unhealthy},
    probes::ProbeKind,
};
use crate::spec::{resources::ResourceAllocation, support};

/// The state from which a pod's plan and status are computed.
#[derive(Default)]
pub struct PodState {
    pub desired: DesiredPod,
    pub observed: ObservedPod,
    /// Whether `observed` has been read from the runtime yet.
    pub has_observed: bool,
    /// A message that names what the pod uses and this node lacks. Nothing of such a pod starts,
    /// and what runs already is left alone.
    pub unsupported: Option<String>,
    /// Whether that is a claim's kind of volume, which the pod's spec doesn't show.
    pub has_unsupported_claim: bool,
    /// Empty for the default handler, and until the pod's RuntimeClass has been read.
    pub runtime_handler: String,
    pub volumes: VolumeState,
    /// The size that the pod's cgroup was last given.
    pub cgroup_size: Option<ResourceAllocation>,
    /// Set once the pod is ending.
    pub termination: Option<Termination>,
    /// The containers that are in `CrashLoopBackOff`, by name, as of the last plan.
    pub back_offs: Vec<(String, CrashBackOff)>,
    /// Whether the status that an earlier agent reported has been read into `observed`.
    has_restored: bool,
    /// The IDs of the containers whose start the runtime has answered since the last observation.
    answered_starts: Vec<String>,
}

/// The end of a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Termination {
    /// When the containers that still run are killed.
    pub kill_at: Instant,
    /// Set if the node ended the pod.
    pub cause: Option<KillRequest>,
    pub stage: TerminationStage,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum TerminationStage {
    Stopping,
    /// Its containers have stopped, and its volumes and its cgroup are gone.
    Released,
    /// Nothing of it is left on the node.
    Removed,
}

/// How far the pod's volumes have come.
#[derive(Default)]
pub struct VolumeState {
    pub task: VolumeTaskState,
    /// The task's last report.
    pub status: Option<PodVolumeStatus>,
}

/// The state of the task that sets up a pod's volumes and keeps their content current.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum VolumeTaskState {
    #[default]
    Stopped,
    Running,
    /// It has been told to stop, but may still be writing to a volume.
    Stopping,
}

impl VolumeState {
    /// The sandbox needs no service account token, so it may start before the containers.
    pub fn is_ready_for_sandbox(&self) -> bool {
        self.status.is_some()
    }

    /// Whether the volumes are ready for all of `pod`'s containers. A new ephemeral container may
    /// be the first to mount a volume, so a report on an earlier version of the pod isn't enough.
    pub fn is_ready_for_containers(&self, pod: &Pod) -> bool {
        match &self.status {
            Some(PodVolumeStatus::Ready(version)) => {
                version.container_names().count() == pod.container_names().count()
            }
            _ => false,
        }
    }
}

impl PodState {
    pub fn new(desired: DesiredPod) -> Self {
        Self {
            unsupported: support::message(&support::unsupported_fields(&desired.pod)),
            desired,
            ..Self::default()
        }
    }

    pub fn set_desired(&mut self, desired: DesiredPod) {
        if !Arc::ptr_eq(&desired.pod, self.pod()) && !self.has_unsupported_claim {
            self.unsupported = support::message(&support::unsupported_fields(&desired.pod));
        }
        self.desired = desired;
    }

    pub fn pod(&self) -> &Arc<Pod> {
        &self.desired.pod
    }

    pub fn lifecycle(&self) -> Lifecycle<'_> {
        Lifecycle {
            pod: self.pod(),
            observed: &self.observed,
        }
    }

    pub fn has_reached(&self, stage: TerminationStage) -> bool {
        self.termination
            .as_ref()
            .is_some_and(|termination| termination.stage >= stage)
    }

    /// Takes in what the runtime has. The first observation adopts whatever runs already.
    pub fn record_observation(&mut self, observed: ObservedPod, api_status: Option<&ApiStatus>) {
        self.observed = observed;
        for id in std::mem::take(&mut self.answered_starts) {
            if let Some(tracked) = self.observed.tracked_mut(&id) {
                tracked.start_answered = true;
            }
        }
        if self.has_observed {
            return;
        }
        self.has_observed = true;
        adopt::mark_adopted(&mut self.observed);
        if let Some(api_status) = api_status {
            adopt::restore(&mut self.observed, &self.desired.pod, &api_status.status);
            self.has_restored = true;
        }
    }

    /// Takes in an earlier agent's status that comes only after the first observation, as that of
    /// a static pod's mirror may. Only the first call counts.
    pub fn record_late_api_status(&mut self, api_status: &ApiStatus) {
        if !std::mem::replace(&mut self.has_restored, true) {
            adopt::restore_late(&mut self.observed, &api_status.status);
        }
    }

    pub fn record_probe_result(&mut self, id: &str, kind: ProbeKind, passed: bool) {
        let Some(tracked) = self.observed.tracked_mut(id) else {
            return;
        };
        match (kind, passed) {
            (ProbeKind::Readiness, _) => tracked.ready = Some(passed),
            (ProbeKind::Startup, true) => tracked.started = Some(true),
            (ProbeKind::Liveness, true) => {}
            (_, false) => tracked.unhealthy = Some(Unhealthy::Probe(kind)),
        }
    }

    pub fn record_volume_status(&mut self, status: PodVolumeStatus) {
        match status {
            PodVolumeStatus::Unsupported(field) => {
                self.unsupported = support::message(&[field]);
                self.has_unsupported_claim = true;
            }
            ready => self.volumes.status = Some(ready),
        }
    }

    pub fn record_action(&mut self, action: &Action, outcome: &ActionOutcome) {
        self.answered_starts.extend(outcome.answered_start.clone());
        // A stop sends its signal first of all, however it ends.
        if let Action::StopContainer { id, .. } = action
            && let Some(tracked) = self.observed.tracked_mut(id)
        {
            tracked.was_signalled = true;
        }
        if outcome.result.is_ok() {
            self.record_success(action);
        } else if let Action::RunPostStartHook { id, .. } = action
            && outcome
                .failure()
                .is_some_and(|failure| failure.reason == POST_START_HOOK_ERROR)
            && let Some(tracked) = self.observed.tracked_mut(id)
        {
            tracked.post_start_failed();
        }
    }

    /// Records those effects of an action that no observation of the runtime would show.
    fn record_success(&mut self, action: &Action) {
        match action {
            Action::RunPostStartHook { id, .. } => {
                if let Some(tracked) = self.observed.tracked_mut(id) {
                    tracked.post_start_done = true;
                }
            }
            Action::RunPreStopHook { id, .. } => {
                if let Some(tracked) = self.observed.tracked_mut(id) {
                    tracked.pre_stop_done = true;
                }
            }
            Action::RunSandbox { size, .. } => self.cgroup_size = Some(*size),
            Action::StopSandbox { id } => {
                for sandbox in &mut self.observed.sandboxes {
                    sandbox.stopped |= sandbox.id == *id;
                }
            }
            Action::Resize { pod, containers } => {
                self.cgroup_size = Some(*pod);
                for (id, size) in containers {
                    if let Some(tracked) = self.observed.tracked_mut(id) {
                        tracked.size = *size;
                    }
                }
            }
            Action::ReleaseResources => self.set_stage(TerminationStage::Released),
            Action::RemoveFiles => self.set_stage(TerminationStage::Removed),
            Action::StartContainer(_)
            | Action::StopContainer { .. }
            | Action::RemoveContainer { .. }
            | Action::RemoveSandbox { .. } => {}
        }
    }

    fn set_stage(&mut self, stage: TerminationStage) {
        if let Some(termination) = &mut self.termination {
            termination.stage = stage;
        }
    }
}
