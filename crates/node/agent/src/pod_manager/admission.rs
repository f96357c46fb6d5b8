//! Decides whether the node has room for a new pod, or for a pod's new size. It does no I/O.

use k8s_openapi::api::core::v1::Pod;
use plimsoll_model::{
    Resources, Uid,
    fit::{FitError, NodeUsage, PodDemand},
};
use plimsoll_node_pod::PodExt;

use super::preemption::{self, OtherPod};
use crate::{node::LocalNode, pod::PendingReason};

/// The reason of a resize that the node could never grant.
pub const RESIZE_INFEASIBLE: &str = "Infeasible";
/// The reason of a resize that other pods are in the way of.
const RESIZE_DEFERRED: &str = "Deferred";

#[derive(Debug, PartialEq)]
pub enum AdmissionDecision {
    Admit,
    /// Decide again later, as when pods that are terminating have made room.
    Wait,
    /// The pod fits once these pods, and those that are terminating, have gone.
    Preempt(Vec<Uid>),
    Reject(Rejection),
}

/// Why the node refuses a pod, as the pod's status will say.
#[derive(Debug, PartialEq)]
pub struct Rejection {
    pub reason: String,
    pub message: String,
}

impl Rejection {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
        }
    }
}

/// Decides by the pod's requests and host ports.
pub fn fit(pod: &Pod, node: &LocalNode, others: &[OtherPod]) -> AdmissionDecision {
    let demand = counted_demand(pod, node);
    // A static pod's new version waits for the old one, whose files and ports it may share.
    let replaces_another = pod.is_static()
        && others
            .iter()
            .any(|other| other.pod.full_name() == pod.full_name());
    if usage(others.iter())
        .fit_errors(&demand, &node.allocatable)
        .is_empty()
        && !replaces_another
    {
        return AdmissionDecision::Admit;
    }
    let staying = others.iter().filter(|other| !other.is_terminating);
    let errors = usage(staying).fit_errors(&demand, &node.allocatable);
    let Some(error) = errors.first() else {
        return AdmissionDecision::Wait;
    };
    match preemption::choose_victims(pod, &errors, others) {
        Some(victims) if victims.is_empty() => AdmissionDecision::Wait,
        Some(victims) => AdmissionDecision::Preempt(victims),
        None => AdmissionDecision::Reject(rejection_for(error)),
    }
}

/// Fails if the pod can't have the CPU and memory that its spec now asks for. A size can never
/// be had if it is above `unreserved`, which is the node's capacity without its reservations.
pub fn check_resize(
    pod: &Pod,
    unreserved: &Resources,
    allocatable: &Resources,
    others: &[OtherPod],
) -> Result<(), PendingReason> {
    let demand = PodDemand {
        ports: Vec::new(),
        ..PodDemand::of(pod.spec())
    };
    let is_of_resizable = |error: &FitError| match error {
        FitError::Insufficient { resource, .. } => resource == "cpu" || resource == "memory",
        FitError::PortConflict => false,
    };
    let first_error = |usage: NodeUsage, room| {
        usage
            .fit_errors(&demand, room)
            .into_iter()
            .find(is_of_resizable)
    };
    if let Some(FitError::Insufficient {
        resource,
        requested,
        capacity,
        ..
    }) = first_error(NodeUsage::default(), unreserved)
    {
        return Err(PendingReason {
            reason: RESIZE_INFEASIBLE,
            message: format!(
                "Node didn't have enough capacity: {resource}, requested: {requested}, capacity: \
                 {capacity}"
            ),
        });
    }
    match first_error(usage(others.iter()), allocatable) {
        None => Ok(()),
        Some(error) => Err(PendingReason {
            reason: RESIZE_DEFERRED,
            message: rejection_for(&error).message,
        }),
    }
}

fn usage<'a>(pods: impl Iterator<Item = &'a OtherPod<'a>>) -> NodeUsage {
    pods.map(|other| other.demand).collect()
}

/// The pod's demand, without the resources that admission doesn't count.
fn counted_demand(pod: &Pod, node: &LocalNode) -> PodDemand {
    let mut demand = PodDemand::of(pod.spec());
    demand.requests.other.retain(|name, _| {
        // An extended resource that the node doesn't have is someone else's to count, and ephemeral
        // storage is absent without `localStorageCapacityIsolation`.
        let is_optional = name.contains('/') || name == "ephemeral-storage";
        let is_counted = !is_optional || node.allocatable.other.contains_key(name);
        // The resource manager counts devices.
        is_counted && !node.device_resources.contains(name)
    });
    demand
}

fn rejection_for(error: &FitError) -> Rejection {
    match error {
        FitError::Insufficient {
            resource,
            requested,
            used,
            capacity,
        } => Rejection::new(
            format!("OutOf{resource}"),
            format!(
                "Node didn't have enough resource: {resource}, requested: {requested}, used: \
                 {used}, capacity: {capacity}"
            ),
        ),
        FitError::PortConflict => Rejection::new(
            "NodePorts",
            "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod \
             ports",
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{from_value, json};

    use super::*;
    use crate::pod_manager::tests::{node_with_two_cpus, pod};

    fn with_priority(mut pod: Pod, priority: i32) -> Pod {
        pod.spec.as_mut().unwrap().priority = Some(priority);
        pod
    }

    fn critical(cpu: &str) -> Pod {
        with_priority(pod("new", cpu), i32::MAX)
    }

    fn beside<T>(pods: &[Pod], is_terminating: bool, decide: impl FnOnce(&[OtherPod]) -> T) -> T {
        let demands = Vec::from_iter(pods.iter().map(|pod| PodDemand::of(pod.spec())));
        let others = pods.iter().zip(&demands).map(|(pod, demand)| OtherPod {
            pod: Arc::new(pod.clone()),
            demand,
            is_terminating,
        });
        decide(&Vec::from_iter(others))
    }

    fn resize_reason(pods: &[Pod], pod: &Pod) -> Option<&'static str> {
        let allocatable = node_with_two_cpus().allocatable;
        let result = beside(pods, false, |others| {
            check_resize(pod, &allocatable, &allocatable, others)
        });
        result.err().map(|pending| pending.reason)
    }

    fn victims(pods: &[Pod], new: &Pod) -> Option<Vec<Uid>> {
        match beside(pods, false, |others| {
            fit(new, &node_with_two_cpus(), others)
        }) {
            AdmissionDecision::Preempt(victims) => Some(victims),
            AdmissionDecision::Wait => Some(Vec::new()),
            _ => None,
        }
    }

    #[test]
    fn a_pod_waits_for_room_that_is_being_freed() {
        let decide = |is_terminating| {
            let new = pod("new", "1");
            beside(&[pod("old", "1500m")], is_terminating, |others| {
                fit(&new, &node_with_two_cpus(), others)
            })
        };
        assert_eq!(decide(true), AdmissionDecision::Wait);
        let AdmissionDecision::Reject(rejection) = decide(false) else {
            panic!("the pod is not rejected");
        };
        assert_eq!(rejection.reason, "OutOfcpu");
    }

    #[test]
    fn a_resize_is_deferred_by_others_and_infeasible_by_the_node() {
        let reasons =
            ["1", "2", "3"].map(|cpu| resize_reason(&[pod("other", "1")], &pod("own", cpu)));
        assert_eq!(reasons, [None, Some("Deferred"), Some("Infeasible")]);
    }

    #[test]
    fn a_critical_pod_evicts_no_more_than_it_must() {
        let pods = [
            pod("small", "100m"),
            pod("large", "1500m"),
            pod("idle", "0"),
        ];
        assert_eq!(victims(&pods, &critical("1")), Some(vec!["large".into()]));
    }

    #[test]
    fn a_critical_pod_evicts_the_smallest_pod_that_suffices() {
        let pods = [
            pod("tiny", "100m"),
            pod("enough", "400m"),
            pod("large", "1500m"),
        ];
        assert_eq!(
            victims(&pods, &critical("300m")),
            Some(vec!["enough".into()])
        );
    }

    #[test]
    fn a_critical_pod_evicts_another_only_if_that_ranks_lower() {
        let pods = [with_priority(pod("critical", "2"), 2_000_000_000)];
        let new = |priority| with_priority(pod("new", "1"), priority);
        assert_eq!(victims(&pods, &new(2_000_000_000)), None);
        assert_eq!(
            victims(&pods, &new(2_000_001_000)),
            Some(vec!["critical".into()])
        );
    }

    #[test]
    fn a_critical_pod_whose_host_port_is_taken_evicts_no_one() {
        let with_port = |mut pod: Pod| {
            let container = &mut pod.spec.as_mut().unwrap().containers[0];
            container.ports = from_value(json!([{"hostPort": 80}])).unwrap();
            pod
        };
        assert_eq!(
            victims(&[with_port(pod("old", "2"))], &with_port(critical("1"))),
            None
        );
    }

    #[test]
    fn among_extreme_pods_only_a_critical_one_evicts_and_only_those_below_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pods = Vec::from_iter((0..40).map(|_| crate::pod::extremes::pod(&mut rng)));
        for pods in pods.windows(4) {
            let (new, others) = pods.split_first().unwrap();
            for victim in victims(others, new).unwrap_or_default() {
                let victim = others.iter().find(|other| other.uid() == victim).unwrap();
                assert!(new.is_critical() && victim.priority() < new.priority());
            }
            assert!(resize_reason(&[], new).is_none_or(|reason| reason == "Infeasible"));
        }
    }

    #[test]
    fn a_resize_is_infeasible_only_above_what_is_not_reserved() {
        let allocatable = node_with_two_cpus().allocatable;
        let unreserved = Resources {
            cpu: 3000,
            ..allocatable.clone()
        };
        let reason = |cpu| {
            check_resize(&pod("a", cpu), &unreserved, &allocatable, &[])
                .unwrap_err()
                .reason
        };
        assert_eq!(
            [reason("3"), reason("4")],
            [RESIZE_DEFERRED, RESIZE_INFEASIBLE]
        );
    }
}
