//! The fields of pods, nodes and events that an explanation reads. Any field may be absent.

use plimsoll_model::PodPhase;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub uid: String,
    pub finalizers: Vec<String>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub init_containers: Vec<InitContainer>,
    pub readiness_gates: Vec<ReadinessGate>,
    pub scheduling_gates: Vec<SchedulingGate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InitContainer {
    pub restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SchedulingGate {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    phase: Option<String>,
    #[serde(flatten)]
    pub cause: Cause,
    pub conditions: Conditions,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
}

impl Pod {
    pub fn phase(&self) -> PodPhase {
        PodPhase::from_api(self.status.phase.as_deref())
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub ready: Option<bool>,
    pub started: Option<bool>,
    pub restart_count: i32,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

/// The container is running if neither field is set.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Cause>,
    pub terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    pub exit_code: i64,
    pub finished_at: Option<String>,
    #[serde(flatten)]
    pub cause: Cause,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub conditions: Conditions,
}

#[derive(Default, Deserialize)]
pub struct Conditions(Vec<Condition>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    #[serde(flatten)]
    cause: Cause,
}

impl Conditions {
    fn find(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == kind)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.find(kind).is_some_and(|it| it.status == "True")
    }

    /// The condition's [`Cause::text`], which is empty if there is no such condition.
    pub fn cause_of(&self, kind: &str) -> String {
        self.find(kind)
            .map(|it| it.cause.text())
            .unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EventList {
    pub items: Vec<Event>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub r#type: String,
    #[serde(flatten)]
    pub cause: Cause,
    series: Option<EventSeries>,
    last_timestamp: Option<String>,
    event_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EventSeries {
    last_observed_time: Option<String>,
}

impl Event {
    /// When the event last happened. Which field says so depends on the API that wrote it.
    pub fn last_seen(&self) -> Option<&str> {
        let in_series = self
            .series
            .as_ref()
            .and_then(|it| it.last_observed_time.as_deref());
        in_series
            .or(self.last_timestamp.as_deref())
            .or(self.event_time.as_deref())
    }
}

/// The `reason` and `message` that statuses, conditions and events have.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    message: String,
}

impl Cause {
    /// "Reason: message", or whichever of the two there is.
    pub fn text(&self) -> String {
        match (self.reason.as_str(), self.message.trim()) {
            ("", only) | (only, "") => only.into(),
            (reason, message) => format!("{reason}: {message}"),
        }
    }
}
