//! A pod's status, as a pure function of what its worker knows. The words are upstream's, since
//! people and programs match on them.

mod conditions;
mod containers;

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{HostIP, PodIP, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use plimsoll_model::Qos;
use plimsoll_node_pod::{ContainerKind, PodExt, downward::Addresses};

use super::{
    Failure, Verdict,
    lifecycle::{Lifecycle, Outcome},
};

pub struct Inputs<'a> {
    pub life: Lifecycle<'a>,
    /// The last status, for the times that must not move.
    pub previous: &'a PodStatus,
    /// The status in the API, for what others own in it.
    pub remote: &'a PodStatus,
    /// Set once the pod has ended and its resources are free.
    pub outcome: Option<Outcome>,
    /// Whether the pod is on its way out, so that nothing of it runs again.
    pub ending: bool,
    pub verdict: Option<&'a Verdict>,
    /// The reason and message of what keeps the pod from starting.
    pub obstacle: Option<(&'static str, &'a str)>,
    /// Whether the node has yet to admit it. A start time would tell the next agent that it had.
    pub is_held: bool,
    /// Why containers, by name, aren't starting.
    pub waiting: &'a [(String, Failure)],
    pub resize_pending: Option<&'a (&'static str, String)>,
    pub resize_error: Option<&'a str>,
    pub addresses: Addresses,
    /// Such as `containerd`.
    pub runtime: &'a str,
    pub recursive_read_only: bool,
    pub now: Timestamp,
}

/// The API keeps whole seconds.
fn time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}

fn non_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

/// One address of each family, that of the node's first address first.
pub fn in_node_order(ips: &[String], host: &[String]) -> Vec<String> {
    let is_v6 = |ip: &String| ip.parse::<IpAddr>().is_ok_and(|ip| ip.is_ipv6());
    let first = host.first().is_some_and(is_v6);
    [first, !first]
        .into_iter()
        .filter_map(|v6| ips.iter().find(|ip| is_v6(ip) == v6).cloned())
        .collect()
}

pub fn build(inputs: &Inputs) -> PodStatus {
    let Inputs {
        life,
        previous,
        remote,
        addresses,
        ..
    } = inputs;
    let pod = life.pod;
    let phase = match inputs.outcome {
        Some(Outcome::Succeeded) => "Succeeded",
        Some(Outcome::Failed) => "Failed",
        None if life.has_run_every_main() => "Running",
        None => "Pending",
    };
    let (reason, message) = match (
        inputs.verdict.filter(|_| inputs.outcome.is_some()),
        inputs.obstacle,
    ) {
        (Some(verdict), _) => (Some(verdict.reason.clone()), Some(verdict.message.clone())),
        (None, Some((reason, message))) => (Some(reason.into()), Some(message.into())),
        // Whoever ended the pod said why.
        _ if inputs.outcome.is_some() => (remote.reason.clone(), remote.message.clone()),
        _ => (None, None),
    };
    let shared = containers::Shared::of(inputs);
    let of = |roles: &[ContainerKind]| {
        let mut statuses: Vec<_> = pod
            .all_containers()
            .filter(|member| roles.contains(&member.kind))
            .map(|member| containers::build(inputs, &shared, &member))
            .collect();
        if roles != [ContainerKind::Init, ContainerKind::Sidecar] {
            statuses.sort_by(|a, b| a.name.cmp(&b.name));
        }
        statuses.shrink_to_fit();
        non_empty(statuses)
    };
    // A pod keeps showing its last address after its sandbox has given that up.
    let pod_ips = non_empty(
        addresses
            .pod
            .iter()
            .map(|ip| PodIP { ip: ip.clone() })
            .collect(),
    )
    .or(previous.pod_ips.clone());
    // No one else may move the start time, from which the pod's deadline counts. A static pod's is
    // on its mirror.
    let start_times = if pod.is_static() {
        [remote, previous]
    } else {
        [previous, remote]
    };
    let start_time = start_times
        .into_iter()
        .find_map(|status| status.start_time.clone());
    let mut status = PodStatus {
        phase: Some(phase.into()),
        reason,
        message,
        observed_generation: pod.metadata.generation,
        host_ip: addresses.host.first().cloned(),
        host_ips: non_empty(
            addresses
                .host
                .iter()
                .map(|ip| HostIP { ip: ip.clone() })
                .collect(),
        ),
        pod_ip: pod_ips
            .iter()
            .flatten()
            .next()
            .map(|first| first.ip.clone()),
        pod_ips,
        qos_class: remote
            .qos_class
            .clone()
            .or(Some(Qos::of(pod.spec()).as_str().into())),
        start_time: start_time
            .or(Some(time(inputs.now)))
            .filter(|_| !inputs.is_held),
        init_container_statuses: of(&[ContainerKind::Init, ContainerKind::Sidecar]),
        container_statuses: of(&[ContainerKind::Regular]),
        ephemeral_container_statuses: of(&[ContainerKind::Ephemeral]),
        resource_claim_statuses: remote.resource_claim_statuses.clone(),
        extended_resource_claim_status: remote.extended_resource_claim_status.clone(),
        ..PodStatus::default()
    };
    status.conditions = Some(conditions::build(inputs, &status));
    status
}
