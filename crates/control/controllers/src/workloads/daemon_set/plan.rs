//! Decides which pods a DaemonSet creates and deletes, and what its status says.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::placement::{self, Eligibility};
use super::update::{DaemonPod, Lifecycle, NodePods, UpdateStrategy, next_steps};
use crate::cache::{Object, Typed, Update};
use crate::pods::control::BURST_REPLICAS;
use crate::pods::readiness::Readiness;
use crate::views::daemon_set::{DaemonSet, DaemonSetStatus, DaemonSetUpdateStrategyType};
use crate::views::pod_template::{PodSpec, PodTemplate};
use crate::views::{IntOrString, Time};
use crate::workloads::backoff::FailedPodBackoff;
use crate::workloads::history::{History, REVISION_LABEL};

/// The API server raises this annotation with each change of the template. Pods carry it in
/// [`GENERATION_LABEL`].
const GENERATION_ANNOTATION: &str = "deprecated.daemonset.template.generation";
const GENERATION_LABEL: &str = "pod-template-generation";

pub struct Inputs<'a> {
    pub set: &'a Typed<DaemonSet>,
    pub history: &'a History,
    /// The pods that it has claimed, oldest first.
    pub pods: &'a [Rc<Object>],
    pub nodes: &'a [Rc<Object>],
}

pub struct Plan<'a> {
    pub delete: Vec<Rc<Object>>,
    /// The names of the nodes that get a new pod.
    pub create_on: Vec<&'a str>,
    /// The set's template, with the labels and tolerations that each new pod gets.
    pub template: PodTemplate,
    pub expired_revisions: Vec<Rc<Object>>,
    pub status: Option<Update<DaemonSet>>,
    /// When the next pod becomes available, which may let the rollout go on.
    pub requeue_at: Option<Time>,
    /// When the back-off of a terminated pod ends.
    pub requeue_after: Option<Duration>,
}

type Pod<'a> = DaemonPod<&'a Rc<Object>>;
type Node<'a> = NodePods<&'a Rc<Object>>;

pub fn plan<'a>(
    inputs: &Inputs<'a>,
    backoff: &mut FailedPodBackoff,
    now: Time,
    instant: Instant,
) -> Plan<'a> {
    let Inputs { set, history, .. } = *inputs;
    let template = pod_template(set, history);
    let (pods, requeue_after) = classify_pods(inputs, backoff, now, instant);
    let (mut nodes, for_missing_nodes) = group_by_node(&template.spec, inputs.nodes, pods);
    let status = status(set, &nodes);
    nodes.extend(for_missing_nodes);
    let steps = next_steps(&nodes, strategy(set, status.desired_number_scheduled));
    let lacking = steps.create.iter().filter_map(|at| inputs.nodes.get(*at));

    let hashes = inputs.pods.iter().map(|pod| pod.label(REVISION_LABEL));
    let in_use: HashSet<_> = hashes.collect();
    let is_in_use = |revision: &Object| in_use.contains(hash_of(revision));
    // Unlike a StatefulSet's, the old revisions that are in use count towards the limit.
    let kept = history.older().filter(|it| is_in_use(it)).count() as i64;
    let limit = set.spec.revision_history_limit;
    let limit = limit.map(|limit| limit.saturating_sub(kept).max(limit.min(0)));
    Plan {
        create_on: lacking.take(BURST_REPLICAS).map(|it| it.name()).collect(),
        delete: steps.delete.into_iter().cloned().collect(),
        template,
        expired_revisions: history.expired(limit, is_in_use),
        status: set.edit(|set| set.status = status),
        requeue_at: Readiness::of(inputs.pods, set.spec.min_ready_seconds, now).next_available_at,
        requeue_after,
    }
}

/// The value of [`REVISION_LABEL`] on a revision's pods.
fn hash_of(revision: &Object) -> &str {
    let label = revision.labels.get(REVISION_LABEL);
    label.map_or(revision.name(), String::as_str)
}

fn template_generation(set: &DaemonSet) -> &str {
    let annotation = set.metadata.annotation(GENERATION_ANNOTATION);
    annotation.unwrap_or_default()
}

fn pod_template(set: &DaemonSet, history: &History) -> PodTemplate {
    let hash = history.latest().map_or("", |it| hash_of(&it.object));
    let mut template = set.spec.template.clone();
    let labels = &mut template.metadata.labels;
    labels.insert(REVISION_LABEL.into(), hash.into());
    labels.insert(GENERATION_LABEL.into(), template_generation(set).into());
    placement::add_tolerations(&mut template.spec);
    template
}

/// Returns the state of each pod, and the shortest back-off that is still running.
fn classify_pods<'a>(
    inputs: &Inputs<'a>,
    backoff: &mut FailedPodBackoff,
    now: Time,
    instant: Instant,
) -> (Vec<Pod<'a>>, Option<Duration>) {
    let Inputs { set, history, .. } = *inputs;
    let generation = template_generation(set);
    let current = history.with_current_template();
    let hashes: Vec<_> = current.map(|revision| hash_of(&revision.object)).collect();
    let mut pods = Vec::with_capacity(inputs.pods.len());
    let mut delays = Vec::new();
    for pod in inputs.pods {
        let lifecycle = if pod.is_being_deleted() {
            Lifecycle::Terminating
        } else if pod.is_active() {
            Lifecycle::Active
        } else {
            // With the generation in the slot, a change to the set starts the back-off anew.
            let slot = format!("{} {}", set.object.generation, pod.pod().target_node);
            let delay = backoff.remaining_delay(&set.object.uid, &slot, &pod.uid, instant);
            delays.extend(delay);
            delay.map_or(Lifecycle::Terminated, |_| Lifecycle::BackingOff)
        };
        let has_generation = !generation.is_empty() && pod.label(GENERATION_LABEL) == generation;
        pods.push(DaemonPod {
            pod,
            lifecycle,
            is_updated: has_generation || hashes.contains(&pod.label(REVISION_LABEL)),
            is_ready: pod.pod().is_ready,
            is_available: pod.pod().is_available(set.spec.min_ready_seconds, now),
        });
    }
    (pods, delays.into_iter().min())
}

/// Returns the pods of each of `nodes`, in their order, and then those that wait for a node that is
/// gone. A pod that is bound to such a node is left to the pod garbage collector.
fn group_by_node<'a>(
    spec: &PodSpec,
    nodes: &[Rc<Object>],
    pods: Vec<Pod<'a>>,
) -> (Vec<Node<'a>>, Vec<Node<'a>>) {
    let mut by_node = BTreeMap::<&str, Vec<Pod>>::new();
    for daemon in pods {
        let pod = daemon.pod.pod();
        let is_gone = pod.phase.is_terminal() && daemon.lifecycle == Lifecycle::Terminating;
        // A pod that was adopted before it was scheduled has no node yet.
        if !is_gone && !pod.target_node.is_empty() {
            by_node.entry(&pod.target_node).or_default().push(daemon);
        }
    }
    let is_unbound = |daemon: &Pod| daemon.pod.pod().node_name.is_empty();
    let mut existing = Vec::with_capacity(nodes.len());
    for node in nodes {
        let mut pods = by_node.remove(node.name()).unwrap_or_default();
        pods.sort_by_key(is_unbound);
        let eligibility = placement::eligibility(spec, node);
        existing.push(NodePods { eligibility, pods });
    }
    let missing = by_node.into_values().map(|pods| NodePods {
        eligibility: Eligibility::MustNotRun,
        pods: pods.into_iter().filter(is_unbound).collect(),
    });
    (existing, missing.collect())
}

/// `desired` is the number of nodes that should run a pod.
fn strategy(set: &DaemonSet, desired: usize) -> UpdateStrategy {
    let scaled = |limit: &IntOrString, nodes: usize| {
        let scaled = limit.scaled_rounding_up(nodes.try_into().unwrap_or(i64::MAX));
        usize::try_from(scaled).unwrap_or_default()
    };
    let strategy = &set.spec.update_strategy;
    let limits = &strategy.rolling_update;
    if strategy.r#type == DaemonSetUpdateStrategyType::OnDelete {
        UpdateStrategy::OnDelete
    } else if scaled(&limits.max_surge, 1) > 0 {
        UpdateStrategy::Surge(scaled(&limits.max_surge, desired))
    } else {
        UpdateStrategy::Replace(scaled(&limits.max_unavailable, desired).max(desired.min(1)))
    }
}

/// The status counts nodes, each by its first pod.
fn status(set: &Typed<DaemonSet>, nodes: &[Node]) -> DaemonSetStatus {
    let desired = nodes.iter().filter(|node| node.should_run());
    let scheduled = desired.clone().filter_map(|node| node.pods.first());
    let count = |passes: fn(&Pod) -> bool| scheduled.clone().filter(|pod| passes(pod)).count();
    let is_misscheduled = |node: &&Node| !node.should_run() && !node.pods.is_empty();
    let desired_number_scheduled = desired.count();
    let number_available = count(|pod| pod.is_available);
    DaemonSetStatus {
        observed_generation: set.object.generation,
        desired_number_scheduled,
        current_number_scheduled: count(|_| true),
        updated_number_scheduled: count(|pod| pod.is_updated),
        number_misscheduled: nodes.iter().filter(is_misscheduled).count(),
        number_ready: count(|pod| pod.is_ready),
        number_available,
        number_unavailable: desired_number_scheduled.saturating_sub(number_available),
    }
}
