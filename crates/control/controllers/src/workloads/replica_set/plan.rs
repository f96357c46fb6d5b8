//! Decides how many pods a ReplicaSet creates, which it deletes, and what its status says.
//!
//! Unlike upstream, it backs off when nodes reject its pods. Otherwise it would fill the cluster
//! with failed pods as fast as it could create them.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use plimsoll_model::{PodPhase, Uid, items};
use tokio::time::Instant;

use crate::cache::resource::REPLICA_SETS;
use crate::cache::{Object, Typed, Update};
use crate::error::Error;
use crate::pods::control::{self, BURST_REPLICAS};
use crate::pods::ranking;
use crate::pods::readiness::Readiness;
use crate::views::replica_set::{REPLICA_FAILURE, ReplicaSet};
use crate::views::{Condition, Time};
use crate::workloads::backoff::FailedPodBackoff;
use crate::workloads::count;

/// Of the pods that nodes rejected, this many are kept for the user to inspect.
const REJECTED_PODS_KEPT: usize = 3;
/// A rejected pod holds back new ones for at most this long after its creation.
const REJECTION_EXPIRY_SECONDS: i64 = 600;
/// A pod that hasn't been rejected this long after its creation counts as admitted.
const ADMISSION_SECONDS: i64 = 15;
/// How the status message of a rejected pod begins, from kubelet as from our agent.
const REJECTION_PREFIX: &str = "Pod was rejected";
/// All pods of a ReplicaSet share one back-off.
const BACKOFF_SLOT: &str = "";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

pub struct Inputs<'a> {
    pub set: &'a Typed<ReplicaSet>,
    /// The pods that it has claimed, oldest first.
    pub pods: &'a [Rc<Object>],
    /// It may be empty unless there is a [`surplus`].
    pub topology: &'a Topology,
}

/// Where pods run, which decides which of them a scale-down takes.
#[derive(Default)]
pub struct Topology {
    /// The pods of the other sets that have the same controller.
    pub related_pods: Vec<Rc<Object>>,
    /// The nodes of the set's pods, by name.
    pub nodes: HashMap<Rc<str>, Rc<Object>>,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub delete: Vec<Rc<Object>>,
    /// How many pods to create, once the deletions have succeeded.
    pub create: usize,
    /// Why pods are held back, if they are.
    pub failure: Option<Failure>,
    pub requeue_at: Option<Time>,
    pub requeue_after: Option<Duration>,
}

/// What the `ReplicaFailure` condition says.
#[derive(Debug)]
pub struct Failure {
    pub reason: &'static str,
    pub message: String,
}

impl Failure {
    pub fn of_request(reason: &'static str, error: &Error) -> Self {
        let message = control::message_without_pod_name(error);
        Self { reason, message }
    }

    fn of_rejected_pod(pod: &Object) -> Self {
        let name = pod.name();
        let status = pod.pod().terminal_status();
        let cause = format!("{}: {}", status.reason, status.message);
        Self {
            reason: "PodRejected",
            message: format!("Pod {name} was rejected: {cause}"),
        }
    }
}

/// Whether the set should own the pod. One that has terminated is neither adopted, which would have
/// it deleted along with the set, nor released.
pub fn belongs_to(set: &Object, pod: &Object) -> bool {
    if pod.is_active() {
        set.selects(pod)
    } else {
        pod.is_controlled_by(set)
    }
}

fn desired(set: &ReplicaSet) -> usize {
    set.spec.replicas.try_into().unwrap_or_default()
}

/// How many active pods the set has too many.
pub fn surplus(set: &ReplicaSet, pods: &[Rc<Object>]) -> usize {
    let active = pods.iter().filter(|pod| pod.is_active());
    active.count().saturating_sub(desired(set))
}

fn active(pods: &[Rc<Object>]) -> Vec<Rc<Object>> {
    pods.iter().filter(|pod| pod.is_active()).cloned().collect()
}

pub fn plan(inputs: &Inputs, backoff: &mut FailedPodBackoff, now: Time, instant: Instant) -> Plan {
    let Inputs { set, pods, .. } = *inputs;
    let mut plan = Plan::default();
    if set.object.is_being_deleted() {
        return plan;
    }
    let active = active(pods);
    let selected = pods.iter().filter(|pod| set.object.selects(pod));
    let never_ran: Vec<_> = selected.filter(|pod| failed_to_start(pod)).collect();
    plan.delete = scale_down(&active, surplus(set, pods), inputs.topology);
    plan.delete.extend(old_rejected_pods(&never_ran));
    let missing = desired(set).saturating_sub(active.len());
    plan.create = missing.min(BURST_REPLICAS);

    let last_rejected = never_ran.last();
    let Some(rejection) = last_rejected.and_then(|pod| Rejection::unresolved(pod, &active, now))
    else {
        backoff.reset(&set.object.uid, BACKOFF_SLOT);
        return plan;
    };
    if missing == 0 && active.iter().all(|pod| pod.pod().has_run) {
        return plan;
    }
    // Pods that were created in the same second, as a batch is, count as one failure.
    let batch = Uid::new(rejection.pod.creation_timestamp.unix_seconds().to_string());
    let delay = backoff.remaining_delay(&set.object.uid, BACKOFF_SLOT, &batch, instant);
    let may_retry = delay.is_none() && rejection.retry.is_none();
    plan.create = missing.min(usize::from(may_retry));
    plan.failure = Some(Failure::of_rejected_pod(rejection.pod));
    plan.requeue_at = Some(rejection.resolves_at());
    plan.requeue_after = delay;
    plan
}

fn failed_to_start(pod: &Object) -> bool {
    pod.pod().phase == PodPhase::Failed && !pod.pod().has_run && !pod.is_being_deleted()
}

/// The latest rejection of a pod. Until a later pod is admitted, only one at a time is tried.
struct Rejection<'a> {
    pod: &'a Object,
    /// The first pod that was created since, and that may yet be rejected too.
    retry: Option<&'a Object>,
}

impl<'a> Rejection<'a> {
    /// `None` if the rejection has expired, or a later pod has been admitted.
    fn unresolved(pod: &'a Object, active: &'a [Rc<Object>], now: Time) -> Option<Self> {
        let is_later = |other: &&Rc<Object>| other.creation_timestamp > pod.creation_timestamp;
        let mut later = active.iter().filter(is_later);
        let retry = later.clone().next().map(Rc::as_ref);
        let has_admitted = later.any(|pod| pod.pod().has_run || now >= admitted_at(pod));
        (now < expires_at(pod) && !has_admitted).then_some(Self { pod, retry })
    }

    /// When it stops holding pods back, unless something else happens first.
    fn resolves_at(&self) -> Time {
        self.retry.map_or(expires_at(self.pod), admitted_at)
    }
}

fn admitted_at(pod: &Object) -> Time {
    pod.creation_timestamp.plus_seconds(ADMISSION_SECONDS)
}

fn expires_at(rejected: &Object) -> Time {
    let created = rejected.creation_timestamp;
    created.plus_seconds(REJECTION_EXPIRY_SECONDS)
}

/// The pods to give up. A pod's zone is the domain of its first spread constraint, if it has one.
fn scale_down(active_pods: &[Rc<Object>], surplus: usize, topology: &Topology) -> Vec<Rc<Object>> {
    if surplus == 0 {
        return Vec::new();
    }
    let zone_of = |object: &Object| {
        let pod = object.pod();
        let constraint = items(&pod.spec.topology_spread_constraints).first();
        let label = constraint.map_or(ZONE_LABEL, |constraint| &constraint.topology_key);
        let node = topology.nodes.get(&*pod.node_name);
        node.map_or("", |node| node.label(label)).to_owned()
    };
    let related = active(&topology.related_pods);
    ranking::pods_to_delete(active_pods, &related, zone_of, surplus.min(BURST_REPLICAS))
}

/// Of the pods that failed without having run, which come oldest first, those to delete.
///
/// Only a pod whose node says that it rejected it is deleted. One that was evicted, or lost with
/// its node, may also show no container. The status has no field that tells them apart.
fn old_rejected_pods(never_ran: &[&Rc<Object>]) -> Vec<Rc<Object>> {
    let was_rejected = |pod: &&Rc<Object>| {
        let status = pod.pod().terminal_status();
        status.message.starts_with(REJECTION_PREFIX)
    };
    let rejected = never_ran.iter().copied().rev().filter(was_rejected);
    rejected.skip(REJECTED_PODS_KEPT).cloned().collect()
}

pub struct StatusPlan {
    pub update: Option<Update<ReplicaSet>>,
    pub requeue_at: Option<Time>,
}

/// The set's status. `pods` are those that it controls once the [`Plan`] has been applied.
///
/// `server_keeps_terminating` is whether the API server is known to store `terminatingReplicas`.
/// Otherwise a status that lacks the field gets it only in a write that is due anyway.
pub fn status(
    set: &Typed<ReplicaSet>,
    pods: &[Rc<Object>],
    failure: Option<Failure>,
    server_keeps_terminating: bool,
    now: Time,
) -> StatusPlan {
    let is_counted = |pod: &&Rc<Object>| pod.is_active() && set.object.selects(pod);
    let active: Vec<_> = pods.iter().filter(is_counted).collect();
    let readiness = Readiness::of(active.iter().copied(), set.spec.min_ready_seconds, now);
    let labels = &set.spec.template.metadata.labels;
    let has_labels = |pod: &Object| labels.iter().all(|(key, value)| pod.label(key) == value);
    let is_terminating = |pod: &&Rc<Object>| {
        pod.is_being_deleted() && !pod.pod().phase.is_terminal() && set.object.selects(pod)
    };
    let update = set.edit(|ReplicaSet { status, .. }| {
        status.observed_generation = set.object.generation;
        status.replicas = count(&active);
        status.fully_labeled_replicas = count(active.iter().filter(|pod| has_labels(pod)));
        status.ready_replicas = readiness.ready;
        status.available_replicas = readiness.available;
        match failure {
            Some(Failure { reason, message }) => {
                let condition = Condition::new(REPLICA_FAILURE, true, reason, message);
                status.conditions.set(condition, now);
            }
            None => status.conditions.remove(REPLICA_FAILURE),
        }
        let is_kept = server_keeps_terminating || status.terminating_replicas.is_some();
        if set.object.resource.is(REPLICA_SETS) && (is_kept || *status != set.status) {
            status.terminating_replicas = Some(count(pods.iter().filter(is_terminating)));
        }
    });
    StatusPlan {
        update,
        requeue_at: readiness.next_available_at,
    }
}
