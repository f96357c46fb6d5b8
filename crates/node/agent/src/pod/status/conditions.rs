//! Computes the conditions that the node owns, and passes those of others on unchanged.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{ContainerStatus, PodCondition, PodStatus};
use plimsoll_model::{PodPhase, items};
use plimsoll_node_pod::{ContainerKind, PodExt};

use super::builder::{StatusBuilder, non_empty_text, to_api_time};
use crate::{pod::api_status::container_statuses, spec::resources::ResourceAllocation};

const DISRUPTION_TARGET: &str = "DisruptionTarget";
/// A message that named thousands of readiness gates would make the pod too large to store.
const MAX_GATES_NAMED: usize = 100;

/// A condition without its type and its times.
#[derive(Clone)]
struct ConditionValue {
    is_true: bool,
    reason: &'static str,
    message: String,
}

impl ConditionValue {
    fn plain(is_true: bool) -> Self {
        Self {
            is_true,
            reason: "",
            message: String::new(),
        }
    }

    fn true_because(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            is_true: true,
            reason,
            message: message.into(),
        }
    }

    fn false_because(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            is_true: false,
            ..Self::true_because(reason, message)
        }
    }
}

/// `status` must hold the containers' statuses already.
pub fn build(builder: &StatusBuilder, status: &PodStatus) -> Vec<PodCondition> {
    let has_sandbox = builder.lifecycle.observed.ready_sandbox().is_some();
    let containers_ready = containers_ready(builder, status);
    let ready = if containers_ready.is_true {
        readiness_gates(builder)
    } else {
        containers_ready.clone()
    };
    let resize_pending = builder.inputs.state.desired.resize_pending.as_ref();
    let resize_pending = resize_pending.filter(|_| builder.terminal_phase.is_none());
    let resize_pending = resize_pending
        .map(|pending| ConditionValue::true_because(pending.reason, &pending.message));

    // Each type that the node owns. `None` removes the condition.
    let mut owned = vec![
        (
            "PodReadyToStartContainers",
            Some(ConditionValue::plain(has_sandbox)),
        ),
        ("Initialized", Some(initialized(builder, status))),
        ("Ready", Some(ready)),
        ("ContainersReady", Some(containers_ready)),
        ("PodScheduled", Some(ConditionValue::plain(true))),
        ("PodResizePending", resize_pending),
        ("PodResizeInProgress", resize_in_progress(builder)),
    ];
    // Others set this condition too. But a static pod that runs again is past the disruption that
    // its mirror still shows.
    let disruption = builder
        .kill
        .filter(|kill| kill.is_disruption)
        .map(|kill| ConditionValue::true_because("TerminationByKubelet", &kill.message));
    if disruption.is_some() || builder.lifecycle.pod.is_static() {
        owned.insert(0, (DISRUPTION_TARGET, disruption));
    }

    let mut all: Vec<_> = items(&builder.api.conditions)
        .iter()
        .filter(|other| owned.iter().all(|(kind, _)| *kind != other.type_))
        .cloned()
        .collect();
    for (kind, value) in owned {
        all.extend(value.map(|value| condition(builder, kind, value)));
    }
    all.shrink_to_fit();
    all
}

fn condition(builder: &StatusBuilder, kind: &str, value: ConditionValue) -> PodCondition {
    let status = if value.is_true { "True" } else { "False" };
    // The time of the last transition is the one that this worker found, or else the API's.
    let is_unchanged = |old: &&PodCondition| old.type_ == kind && old.status == status;
    let mut previous = items(&builder.inputs.previous.conditions).iter();
    let unchanged = match previous.find(|old| old.type_ == kind) {
        Some(last) => Some(last).filter(is_unchanged),
        None => items(&builder.api.conditions).iter().find(is_unchanged),
    };
    let since = unchanged.and_then(|old| old.last_transition_time.clone());
    let since = since.or(Some(to_api_time(builder.inputs.now)));
    PodCondition {
        type_: kind.into(),
        status: status.into(),
        reason: non_empty_text(value.reason),
        message: non_empty_text(&value.message),
        last_probe_time: since.clone().filter(|_| kind.starts_with("PodResize")),
        last_transition_time: since,
        observed_generation: builder.lifecycle.pod.metadata.generation,
    }
}

/// The names of the containers that `is_listed`, as Go prints a list. `None` if there are none.
fn list_containers(
    builder: &StatusBuilder,
    status: &PodStatus,
    is_listed: fn(ContainerKind, &ContainerStatus) -> bool,
) -> Option<String> {
    let statuses: HashMap<_, _> = container_statuses(status)
        .map(|own| (&*own.name, own))
        .collect();
    let mut names = Vec::new();
    for container in builder.lifecycle.pod.all_containers() {
        if let Some(own) = statuses.get(container.name())
            && is_listed(container.kind, own)
        {
            names.push(own.name.as_str());
        }
    }
    (!names.is_empty()).then(|| format!("[{}]", names.join(" ")))
}

fn initialized(builder: &StatusBuilder, status: &PodStatus) -> ConditionValue {
    if builder.terminal_phase == Some(PodPhase::Succeeded) {
        return ConditionValue::true_because("PodCompleted", "");
    }
    let incomplete = list_containers(builder, status, |kind, own| match kind {
        ContainerKind::Init => !own.ready,
        ContainerKind::Sidecar => own.started != Some(true),
        _ => false,
    });
    match incomplete {
        Some(names) if !builder.lifecycle.any_regular_container_has_run() => {
            ConditionValue::false_because(
                "ContainersNotInitialized",
                format!("containers with incomplete status: {names}"),
            )
        }
        _ => ConditionValue::plain(true),
    }
}

fn containers_ready(builder: &StatusBuilder, status: &PodStatus) -> ConditionValue {
    let unready = list_containers(builder, status, |kind, own| {
        matches!(kind, ContainerKind::Sidecar | ContainerKind::Regular) && !own.ready
    });
    match (builder.phase_in_conditions(), unready) {
        (Some(PodPhase::Succeeded), _) => ConditionValue::false_because("PodCompleted", ""),
        (Some(_), _) => ConditionValue::false_because("PodFailed", ""),
        (None, Some(names)) => ConditionValue::false_because(
            "ContainersNotReady",
            format!("containers with unready status: {names}"),
        ),
        (None, None) => ConditionValue::plain(true),
    }
}

fn readiness_gates(builder: &StatusBuilder) -> ConditionValue {
    // In reverse, so that the first condition of each type counts.
    let conditions = items(&builder.api.conditions).iter().rev();
    let statuses: HashMap<_, _> = conditions
        .map(|one| (&one.type_, one.status.as_str()))
        .collect();
    let describe_if_closed = |kind: &String| match statuses.get(kind) {
        Some(&"True") => None,
        Some(status) => Some(format!(
            "the status of pod readiness gate {kind:?} is not \"True\", but {status}"
        )),
        None => Some(format!(
            "corresponding condition of pod readiness gate {kind:?} does not exist."
        )),
    };
    let closed: Vec<_> = items(&builder.lifecycle.pod.spec().readiness_gates)
        .iter()
        .filter_map(|gate| describe_if_closed(&gate.condition_type))
        .take(MAX_GATES_NAMED)
        .collect();
    if closed.is_empty() {
        ConditionValue::plain(true)
    } else {
        ConditionValue::false_because("ReadinessGatesNotReady", closed.join(", "))
    }
}

fn resize_in_progress(builder: &StatusBuilder) -> Option<ConditionValue> {
    let is_resizing = builder.lifecycle.pod.all_containers().any(|container| {
        let run = builder.lifecycle.observed.latest_run(container.name());
        run.is_some_and(|run| {
            run.is_live() && run.tracked.size != ResourceAllocation::of(&container.container)
        })
    });
    is_resizing.then(|| match builder.inputs.resize_error {
        Some(error) => ConditionValue::true_because("Error", error),
        None => ConditionValue::plain(true),
    })
}
