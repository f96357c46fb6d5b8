//! Computes a pod's status, and keeps the API server's copy of it current.
//!
//! [`build_status`] is a pure function of what the pod's worker knows. Its reasons and messages are
//! kubelet's, since people and programs match on them. The [`manager`] decides when to write the
//! result, and [`write`] does so.

mod builder;
mod conditions;
mod containers;
pub mod manager;
mod patch;
#[cfg(test)]
mod tests;
pub mod waiting;
pub mod write;

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{ContainerStatus, HostIP, Pod, PodIP, PodStatus};
use plimsoll_model::{PodPhase, Qos};
use plimsoll_node_pod::{ContainerKind, PodExt, downward::Addresses};

pub use self::builder::StatusInputs;
use self::builder::{StatusBuilder, non_empty, to_api_time};
use super::{
    api_status::{container_statuses, reported_terminal_phase},
    observed::ObservedPod,
};

pub fn build_status(inputs: &StatusInputs) -> PodStatus {
    let pod = inputs.state.pod();
    // A complete terminal status stands, whatever has been cleared away since.
    if let Some(api) = inputs.api_status
        && reported_terminal_phase(pod, Some(api)).is_some()
        && is_complete(&api.status)
    {
        return api.status.clone();
    }

    let builder = StatusBuilder::new(inputs);
    if builder.is_rejected() {
        return rejected_status(&builder);
    }
    let StatusInputs {
        previous,
        addresses,
        ..
    } = inputs;
    let api = builder.api;
    let phase = match builder.terminal_phase {
        Some(phase) => phase,
        None if builder.lifecycle.all_regular_containers_have_run() => PodPhase::Running,
        None => PodPhase::Pending,
    };
    let (reason, message) = reason_and_message(&builder);

    // A pod keeps showing its last address after its sandbox has given that up.
    let pod_ips = addresses.pod.iter().map(|ip| PodIP { ip: ip.clone() });
    let pod_ips = non_empty(pod_ips.collect()).or(previous.pod_ips.clone());
    let host_ips = addresses.host.iter().map(|ip| HostIP { ip: ip.clone() });

    // No one else may move the start time, from which the pod's deadline counts. Only a static
    // pod's is taken from the API, where its mirror has kept it.
    let sources = if pod.is_static() {
        [api, previous]
    } else {
        [previous, api]
    };
    let start_time = sources
        .into_iter()
        .find_map(|status| status.start_time.clone());
    // A start time would tell the next agent that the pod has been admitted.
    let start_time = start_time
        .or(Some(to_api_time(inputs.now)))
        .filter(|_| builder.waiting_for_resources.is_none());

    let init_kinds = [ContainerKind::Init, ContainerKind::Sidecar];
    let mut status = PodStatus {
        phase: Some(phase.as_str().into()),
        reason,
        message,
        observed_generation: pod.metadata.generation,
        host_ip: addresses.host.first().cloned(),
        host_ips: non_empty(host_ips.collect()),
        pod_ip: pod_ips
            .iter()
            .flatten()
            .next()
            .map(|first| first.ip.clone()),
        pod_ips,
        qos_class: api
            .qos_class
            .clone()
            .or(Some(Qos::of(pod.spec()).as_str().into())),
        start_time,
        init_container_statuses: non_empty(statuses_of(&builder, &init_kinds)),
        container_statuses: by_name(statuses_of(&builder, &[ContainerKind::Regular])),
        ephemeral_container_statuses: by_name(statuses_of(&builder, &[ContainerKind::Ephemeral])),
        resource_claim_statuses: api.resource_claim_statuses.clone(),
        extended_resource_claim_status: api.extended_resource_claim_status.clone(),
        ..PodStatus::default()
    };
    status.conditions = Some(conditions::build(&builder, &status));
    status
}

/// A rejected pod gets no statuses for its containers. With them, `kubectl get` would hide the
/// reason behind theirs, and a Job's `podFailurePolicy` would match exit codes that never were.
fn rejected_status(builder: &StatusBuilder) -> PodStatus {
    let Some(phase) = builder.terminal_phase else {
        return builder.api.clone();
    };
    let (reason, message) = reason_and_message(builder);
    let StatusInputs { previous, now, .. } = builder.inputs;
    PodStatus {
        phase: Some(phase.as_str().into()),
        reason,
        message,
        observed_generation: builder.lifecycle.pod.metadata.generation,
        start_time: previous.start_time.clone().or(Some(to_api_time(*now))),
        conditions: builder.api.conditions.clone().map(|mut all| {
            all.retain(|own| own.type_ != "PodScheduled");
            all
        }),
        ..builder.api.clone()
    }
}

/// The addresses of the pod and of the node. The pod has at most one of each family, and its first
/// is of the same family as the node's first.
pub fn addresses(pod: &Pod, observed: &ObservedPod, node_ips: &[IpAddr]) -> Addresses {
    let host: Vec<_> = node_ips.iter().map(ToString::to_string).collect();
    if pod.on_host_network() {
        let pod = host.clone();
        return Addresses { pod, host };
    }
    let sandbox_ips = observed
        .sandboxes
        .first()
        .map_or(&[][..], |sandbox| &sandbox.ips);
    let is_v6 = |ip: &String| ip.parse::<IpAddr>().is_ok_and(|ip| ip.is_ipv6());
    let v6_first = node_ips.first().is_some_and(IpAddr::is_ipv6);
    let pod = [v6_first, !v6_first]
        .into_iter()
        .filter_map(|v6| sandbox_ips.iter().find(|ip| is_v6(ip) == v6).cloned())
        .collect();
    Addresses { pod, host }
}

/// Whether a node agent wrote all of a terminal status. Someone else may have set only the phase.
fn is_complete(status: &PodStatus) -> bool {
    let mut states = container_statuses(status).filter_map(|container| container.state.as_ref());
    status.start_time.is_some() && states.all(|state| state.running.is_none())
}

fn reason_and_message(builder: &StatusBuilder) -> (Option<String>, Option<String>) {
    let has_ended = builder.terminal_phase.is_some();
    match (builder.kill, builder.blocker()) {
        (Some(kill), _) if has_ended => (Some(kill.reason.clone()), Some(kill.message.clone())),
        (_, Some((reason, message))) => (Some(reason.into()), Some(message.into())),
        // Whoever ended the pod said why.
        _ if has_ended => (builder.api.reason.clone(), builder.api.message.clone()),
        _ => (None, None),
    }
}

/// The statuses of the containers of these kinds, in the order of the spec.
fn statuses_of(builder: &StatusBuilder, kinds: &[ContainerKind]) -> Vec<ContainerStatus> {
    let containers = builder.lifecycle.pod.all_containers();
    let mut statuses: Vec<_> = containers
        .filter(|container| kinds.contains(&container.kind))
        .map(|container| containers::build(builder, &container))
        .collect();
    statuses.shrink_to_fit();
    statuses
}

fn by_name(mut statuses: Vec<ContainerStatus>) -> Option<Vec<ContainerStatus>> {
    statuses.sort_by(|a, b| a.name.cmp(&b.name));
    non_empty(statuses)
}
