//! A pod's conditions: ours, and those of others as they stand.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use plimsoll_model::items;
use plimsoll_node_pod::{ContainerKind, PodExt};

use super::{Inputs, time};
use crate::{
    pod::{adopt::container_statuses, lifecycle::Outcome},
    spec::resources::ResourceAllocation,
};

const OURS: [&str; 7] = [
    "PodReadyToStartContainers",
    "Initialized",
    "Ready",
    "ContainersReady",
    "PodScheduled",
    "PodResizePending",
    "PodResizeInProgress",
];
const MOST_GATES_NAMED: usize = 100;
const DISRUPTION: &str = "DisruptionTarget";

/// Whether the condition holds, and its reason and message.
type Finding = (bool, &'static str, String);

const HOLDS: Finding = (true, "", String::new());

pub fn build(inputs: &Inputs, status: &PodStatus) -> Vec<PodCondition> {
    let (life, remote) = (&inputs.life, items(&inputs.remote.conditions));
    let disruption = inputs.verdict.filter(|verdict| verdict.disruption);
    let containers_ready = containers_ready(inputs, status);
    let resizing = life.pod.all_containers().any(|member| {
        life.observed.latest(member.name()).is_some_and(|run| {
            run.is_live() && run.notes.size != ResourceAllocation::of(&member.container)
        })
    });
    let findings = [
        (
            DISRUPTION,
            disruption.map(|verdict| (true, "TerminationByKubelet", verdict.message.clone())),
        ),
        (
            OURS[0],
            Some((life.observed.sandbox().is_some(), "", String::new())),
        ),
        (OURS[1], Some(initialized(inputs, status))),
        (
            OURS[2],
            Some(if containers_ready.0 {
                gates(inputs)
            } else {
                containers_ready.clone()
            }),
        ),
        (OURS[3], Some(containers_ready)),
        (OURS[4], Some(HOLDS)),
        (
            OURS[5],
            inputs
                .resize_pending
                .map(|(reason, message)| (true, *reason, message.clone())),
        ),
        (
            OURS[6],
            resizing.then(|| {
                inputs
                    .resize_error
                    .map_or(HOLDS, |error| (true, "Error", error.into()))
            }),
        ),
    ];
    let ours = findings.into_iter().filter_map(|(kind, finding)| {
        let (holds, reason, message) = finding?;
        let status = if holds { "True" } else { "False" };
        // Since when it has been so: as the API shows it, or else as we last found it.
        let same = |old: &&PodCondition| old.type_ == kind && old.status == status;
        let last = items(&inputs.previous.conditions)
            .iter()
            .find(|old| old.type_ == kind);
        let since = match last {
            Some(last) if same(&last) => last.last_transition_time.clone(),
            Some(_) => None,
            None => remote
                .iter()
                .find(same)
                .and_then(|old| old.last_transition_time.clone()),
        };
        Some(PodCondition {
            type_: kind.into(),
            status: status.into(),
            reason: Some(reason.to_owned()).filter(|reason| !reason.is_empty()),
            message: Some(message).filter(|message| !message.is_empty()),
            last_transition_time: since.or(Some(time(inputs.now))),
            observed_generation: life.pod.metadata.generation,
            last_probe_time: None,
        })
    });
    // A static pod that runs again is past the disruption that its mirror still shows.
    let stale = |kind: &str| kind == DISRUPTION && (disruption.is_some() || life.pod.is_static());
    let others = remote
        .iter()
        .filter(|other| !OURS.contains(&other.type_.as_str()) && !stale(&other.type_));
    let mut all: Vec<_> = others.cloned().chain(ours).collect();
    all.shrink_to_fit();
    all
}

/// The names of the containers in these roles that `lag`, as Go prints a list.
fn names(
    inputs: &Inputs,
    status: &PodStatus,
    roles: [ContainerKind; 2],
    lag: fn(ContainerKind, bool, bool) -> bool,
) -> Option<String> {
    let statuses: HashMap<_, _> = container_statuses(status)
        .map(|own| (&*own.name, own))
        .collect();
    let lagging = inputs
        .life
        .pod
        .all_containers()
        .filter(|member| roles.contains(&member.kind))
        .filter_map(|member| {
            let own = statuses.get(member.name())?;
            lag(member.kind, own.ready, own.started == Some(true)).then_some(own.name.as_str())
        });
    let lagging: Vec<_> = lagging.collect();
    (!lagging.is_empty()).then(|| format!("[{}]", lagging.join(" ")))
}

fn initialized(inputs: &Inputs, status: &PodStatus) -> Finding {
    let lag = |role, ready: bool, started: bool| {
        if role == ContainerKind::Init {
            !ready
        } else {
            !started
        }
    };
    match names(
        inputs,
        status,
        [ContainerKind::Init, ContainerKind::Sidecar],
        lag,
    ) {
        _ if inputs.outcome == Some(Outcome::Succeeded) => (true, "PodCompleted", String::new()),
        Some(names) if !inputs.life.has_ever_run_main() => (
            false,
            "ContainersNotInitialized",
            format!("containers with incomplete status: {names}"),
        ),
        _ => HOLDS,
    }
}

fn containers_ready(inputs: &Inputs, status: &PodStatus) -> Finding {
    match (
        inputs.outcome,
        names(
            inputs,
            status,
            [ContainerKind::Sidecar, ContainerKind::Regular],
            |_, ready, _| !ready,
        ),
    ) {
        (Some(Outcome::Succeeded), _) => (false, "PodCompleted", String::new()),
        (Some(Outcome::Failed), _) => (false, "PodFailed", String::new()),
        (None, Some(names)) => (
            false,
            "ContainersNotReady",
            format!("containers with unready status: {names}"),
        ),
        (None, None) => HOLDS,
    }
}

fn gates(inputs: &Inputs) -> Finding {
    let conditions: HashMap<_, _> = items(&inputs.remote.conditions)
        .iter()
        .rev()
        .map(|one| (&one.type_, one))
        .collect();
    let closed = items(&inputs.life.pod.spec().readiness_gates)
        .iter()
        .filter_map(|gate| {
            let kind = &gate.condition_type;
            match conditions.get(kind) {
                None => Some(format!(
                    "corresponding condition of pod readiness gate {kind:?} does not exist."
                )),
                Some(found) if found.status == "True" => None,
                Some(found) => Some(format!(
                    "the status of pod readiness gate {kind:?} is not \"True\", but {}",
                    found.status
                )),
            }
        });
    // Naming thousands would make the pod too large to store.
    let closed: Vec<_> = closed.take(MOST_GATES_NAMED).collect();
    if closed.is_empty() {
        HOLDS
    } else {
        (false, "ReadinessGatesNotReady", closed.join(", "))
    }
}
