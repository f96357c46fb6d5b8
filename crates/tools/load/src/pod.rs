//! Tells from a pod's status how far its start has come.

use plimsoll_model::PodPhase;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::object::Metadata;

/// The steps of a pod's start that are timed, in their order.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Scheduled,
    Started,
    Ready,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Scheduled, Self::Started, Self::Ready];

    /// Its name in the report and in the history's metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled",
            Self::Started => "started",
            Self::Ready => "ready",
        }
    }
}

/// The few fields of a pod that tell its stage. Decoding is part of every latency that we report,
/// so it must be quick.
#[derive(Deserialize)]
pub struct Pod {
    pub(crate) metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: PodPhase,
    reason: String,
    message: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

/// A condition of a pod or a node.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

/// Whether the `Ready` condition is true.
pub(crate) fn is_ready(conditions: &[Condition]) -> bool {
    let mut conditions = conditions.iter();
    conditions.any(|condition| condition.r#type == "Ready" && condition.status == "True")
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<IgnoredAny>,
    waiting: Option<Waiting>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
    message: String,
}

impl Pod {
    pub fn has_reached(&self, stage: Stage) -> bool {
        let status = &self.status;
        let containers = &status.container_statuses;
        match stage {
            Stage::Scheduled => self.spec.node_name.is_some(),
            Stage::Started => {
                !containers.is_empty() && containers.iter().all(|it| it.state.running.is_some())
            }
            // A Job's pod may finish before any status shows it Ready.
            Stage::Ready => status.phase == PodPhase::Succeeded || is_ready(&status.conditions),
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.status.phase == PodPhase::Failed
    }

    /// Why the pod isn't Ready, in the cluster's words: the first reason that the pod itself, a
    /// waiting container or a false condition gives.
    pub(crate) fn why_not_ready(&self) -> String {
        let status = &self.status;
        let waiting = status
            .container_statuses
            .iter()
            .flat_map(|it| &it.state.waiting);
        let unmet = status.conditions.iter().filter(|it| it.status != "True");
        let mut causes = std::iter::once((&status.reason, &status.message))
            .chain(waiting.map(|it| (&it.reason, &it.message)))
            .chain(unmet.map(|it| (&it.reason, &it.message)));
        match causes.find(|(reason, _)| !reason.is_empty()) {
            Some((reason, message)) if message.is_empty() => reason.clone(),
            Some((reason, message)) => format!("{reason}: {message}"),
            None => status.phase.to_string(),
        }
    }
}
