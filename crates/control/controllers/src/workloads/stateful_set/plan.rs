//! Decides which pods a StatefulSet creates and deletes, and what its status says.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use plimsoll_model::PodPhase;
use tokio::time::Instant;

use super::claims::{self, Role};
use super::order::{PodState, RollingUpdate, Steps, next_steps, recreate};
use crate::cache::{Object, Typed, Update};
use crate::engine::{Event, Patch};
use crate::json::TemplateJson;
use crate::pods::control;
use crate::pods::readiness::Readiness;
use crate::views::pod_template::{Pod, PodTemplate};
use crate::views::stateful_set::{StatefulSet, StatefulSetStatus, StatefulSetUpdateStrategyType};
use crate::views::{StringMap, Time};
use crate::workloads::backoff::FailedPodBackoff;
use crate::workloads::count;
use crate::workloads::history::{History, REVISION_LABEL, Revision};

/// A Service for a single pod selects it by this label.
const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub set: &'a Typed<StatefulSet>,
    pub pods: &'a [Rc<Object>],
    pub revisions: Revisions<'a>,
}

/// The two revisions that the status names. They differ during a rollout.
#[derive(Clone, Copy)]
pub struct Revisions<'a> {
    /// The one that all pods had when a rollout last ended.
    current: &'a Revision,
    /// The one that has the set's template.
    update: &'a Revision,
}

impl<'a> Revisions<'a> {
    pub fn of(set: &StatefulSet, history: &'a History) -> Option<Self> {
        let update = history.latest()?;
        let current = history.named(&set.status.current_revision);
        Some(Self {
            current: current.unwrap_or(update),
            update,
        })
    }
}

/// What to do, in the order of the fields. Each step is taken only if those before it succeeded.
pub struct Plan<'a> {
    /// The pods whose ordinals are wanted. Their claims and labels are brought up to date.
    pub replicas: Vec<Replica<'a>>,
    /// When the back-off of a terminated replica ends.
    pub requeue_after: Option<Duration>,
    pub delete_terminated: Vec<Rc<Object>>,
    /// The ordinals to create pods for, with `pod_builder`.
    pub create: Vec<i64>,
    pub pod_builder: PodBuilder<'a>,
    /// The pods that a scale-down will take. Their claims get the owners that the policy calls for.
    pub condemned: Vec<&'a Rc<Object>>,
    /// Condemned pods, and the next pods to update.
    pub delete: Vec<Rc<Object>>,
}

pub struct Replica<'a> {
    pub pod: &'a Rc<Object>,
    pub role: Role,
    /// An adopted pod may lack the labels that give its name and ordinal.
    pub missing_labels: Option<Patch>,
}

/// Whether the set should own the pod.
pub fn belongs_to(set: &Object, pod: &Object) -> bool {
    set.selects(pod) && ordinal(set, pod).is_some()
}

fn ordinal(set: &Object, pod: &Object) -> Option<i64> {
    let digits = pod.name().strip_prefix(set.name())?.strip_prefix('-')?;
    let ordinal: u32 = digits.parse().ok()?;
    (ordinal.to_string() == digits).then_some(ordinal.into())
}

fn identity_labels(name: &str, ordinal: i64) -> StringMap {
    StringMap::from([
        (POD_NAME_LABEL.into(), name.into()),
        (POD_INDEX_LABEL.into(), ordinal.to_string()),
    ])
}

fn has_revision(pod: &Object, revision: &Revision) -> bool {
    pod.label(REVISION_LABEL) == revision.object.name()
}

fn is_rolling(set: &StatefulSet) -> bool {
    set.spec.update_strategy.r#type == StatefulSetUpdateStrategyType::RollingUpdate
}

fn is_recreate(set: &StatefulSet) -> bool {
    set.spec.update_strategy.r#type == StatefulSetUpdateStrategyType::Recreate
}

/// The ordinal at which the set's partition begins.
fn partition(set: &StatefulSet) -> i64 {
    let rolling_update = set.spec.update_strategy.rolling_update.as_ref();
    let offset = rolling_update.map_or(0, |it| it.partition);
    set.spec.ordinals.start.saturating_add(offset)
}

/// A percentage is rounded down, but to no less than one pod. The API's description says up, but
/// upstream's controller rounds down too.
fn max_unavailable(set: &StatefulSet) -> Option<i64> {
    let rolling_update = set.spec.update_strategy.rolling_update.as_ref()?;
    let limit = rolling_update.max_unavailable.as_ref()?;
    Some(limit.scaled_rounding_down(set.spec.replicas).max(1))
}

/// The warning for a new spec whose update strategy we lack.
pub fn check_strategy(set: &Typed<StatefulSet>) -> Option<Event> {
    let StatefulSetUpdateStrategyType::Unsupported(name) = &set.spec.update_strategy.r#type else {
        return None;
    };
    let is_new = set.status.observed_generation != set.object.generation;
    let message =
        format!("spec.updateStrategy.type {name} is not supported, so it works like OnDelete");
    is_new.then(|| Event::warning("Unsupported", message))
}

pub fn plan<'a>(
    inputs: &Inputs<'a>,
    backoff: &mut FailedPodBackoff,
    now: Time,
    instant: Instant,
) -> Plan<'a> {
    let Inputs { set, revisions, .. } = *inputs;
    let start = set.spec.ordinals.start;
    let wanted = start..start.saturating_add(set.spec.replicas);
    // A number that is too large for `replicas` doesn't mark a pod as condemned.
    let is_valid = |ordinal: &i64| wanted.contains(ordinal) || i32::try_from(*ordinal).is_ok();
    let with_ordinal =
        |pod: &'a Rc<Object>| Some((ordinal(&set.object, pod).filter(is_valid)?, pod));
    let pods: BTreeMap<_, _> = inputs.pods.iter().filter_map(with_ordinal).collect();

    let state = |pod: &Object| PodState {
        is_being_deleted: pod.is_being_deleted(),
        has_terminated: pod.pod().phase.is_terminal(),
        is_available: pod.pod().phase == PodPhase::Running
            && pod.pod().is_available(set.spec.min_ready_seconds, now),
        is_updated: has_revision(pod, revisions.update),
    };
    let states = pods.iter().map(|(at, pod)| (*at, state(pod))).collect();
    let update = RollingUpdate {
        partition: if is_rolling(set) {
            partition(set)
        } else {
            i64::MAX
        },
        max_unavailable: max_unavailable(set),
    };
    let policy = set.spec.pod_management_policy;
    let recreating = is_recreate(set).then(|| recreate(start, &states)).flatten();
    let steps = recreating.unwrap_or_else(|| next_steps(wanted.clone(), &states, policy, update));
    let pods_at = |ordinals: &[i64]| -> Vec<Rc<Object>> {
        let found = ordinals.iter().filter_map(|ordinal| pods.get(ordinal));
        found.map(|pod| Rc::clone(pod)).collect()
    };

    let mut delete_terminated = Vec::new();
    let mut delays = Vec::new();
    for pod in pods_at(&steps.delete_terminated) {
        match backoff.remaining_delay(&set.object.uid, pod.name(), &pod.uid, instant) {
            Some(delay) => delays.push(delay),
            None => delete_terminated.push(pod),
        }
    }
    let mut replicas = Vec::new();
    let mut condemned = Vec::new();
    for (&ordinal, &pod) in &pods {
        if wanted.contains(&ordinal) {
            replicas.push(Replica::new(pod, ordinal, &steps));
        } else if steps.waits_for.is_none() {
            condemned.push(pod);
        }
    }
    Plan {
        replicas,
        requeue_after: delays.into_iter().min(),
        delete_terminated,
        pod_builder: PodBuilder::new(set, revisions, &steps.create),
        create: steps.create,
        condemned,
        delete: pods_at(&steps.delete),
    }
}

impl<'a> Replica<'a> {
    fn new(pod: &'a Rc<Object>, ordinal: i64, steps: &Steps) -> Self {
        let phase = pod.pod().phase;
        let is_held_up = phase.is_terminal()
            || steps
                .create
                .first()
                .is_some_and(|missing| *missing < ordinal)
            || steps
                .waits_for
                .is_some_and(|at| at < ordinal || (at == ordinal && phase != PodPhase::Pending));
        let lacks_labels = pod.is_active() && pod.label(POD_NAME_LABEL) != pod.name();
        let labels = || Patch::Labels(identity_labels(pod.name(), ordinal));
        Self {
            pod,
            role: if is_held_up {
                Role::HeldUp
            } else {
                Role::Replica
            },
            missing_labels: lacks_labels.then(labels),
        }
    }
}

/// Builds the pod for an ordinal, from the revision that the ordinal is due.
pub struct PodBuilder<'a> {
    set: &'a Typed<StatefulSet>,
    revisions: Revisions<'a>,
    /// Pods from this ordinal up get the update revision, and the others the current one.
    updated_from: i64,
    /// The template of the current revision, if a pod needs it and it isn't the set's own.
    current_template: Option<PodTemplate>,
}

impl<'a> PodBuilder<'a> {
    fn new(set: &'a Typed<StatefulSet>, revisions: Revisions<'a>, ordinals: &[i64]) -> Self {
        let updated_from = if is_rolling(set) && set.spec.update_strategy.rolling_update.is_none() {
            let start = set.spec.ordinals.start;
            start.saturating_add(set.status.current_replicas)
        } else {
            partition(set)
        };
        let Revisions { current, update } = revisions;
        let is_needed = current.object.uid != update.object.uid
            && ordinals.iter().any(|ordinal| *ordinal < updated_from);
        // A malformed template reads as an empty one. The API server refuses its pod, and the user
        // gets an event.
        let read = || TemplateJson::from_revision_data(&current.data).view();
        Self {
            set,
            revisions,
            updated_from,
            current_template: is_needed.then(|| read().unwrap_or_default()),
        }
    }

    pub fn build(&self, ordinal: i64) -> Pod {
        let set = self.set;
        let (revision, template) = match &self.current_template {
            Some(template) if ordinal < self.updated_from => (self.revisions.current, template),
            _ => (self.revisions.update, &set.spec.template),
        };
        let name = format!("{}-{ordinal}", set.object.name());
        let mut pod = control::pod_from_template(&set.object, template, &name);
        let metadata = &mut pod.metadata;
        metadata.labels.extend(identity_labels(&name, ordinal));
        metadata.set_label(REVISION_LABEL, revision.object.name());
        claims::add_volumes(&mut pod, &set.spec.volume_claim_templates);
        pod.spec.hostname = name;
        pod.spec.subdomain = set.spec.service_name.clone();
        pod
    }
}

pub struct StatusPlan {
    pub expired_revisions: Vec<Rc<Object>>,
    pub update: Option<Update<StatefulSet>>,
    pub requeue_at: Option<Time>,
}

/// The set's status. The pods are those that it controls once the [`Plan`] has been applied.
pub fn status(inputs: &Inputs, history: &History, now: Time) -> StatusPlan {
    let Inputs { set, pods, .. } = *inputs;
    let Revisions { current, update } = inputs.revisions;
    let readiness = Readiness::of(pods, set.spec.min_ready_seconds, now);
    let pods_of = |revision| {
        let staying = pods.iter().filter(|pod| !pod.is_being_deleted());
        count(staying.filter(|pod| has_revision(pod, revision)))
    };

    // The revision that the stored status names is kept too, in case the new status can't be
    // written.
    let mut in_use: HashSet<_> = pods.iter().map(|pod| pod.label(REVISION_LABEL)).collect();
    in_use.insert(current.object.name());
    let limit = set.spec.revision_history_limit;
    let expired_revisions = history.expired(limit, |revision| in_use.contains(revision.name()));

    let counts = [pods_of(update), readiness.ready, count(pods)];
    let is_rolled_out = (is_rolling(set) || is_recreate(set)) && counts == [set.spec.replicas; 3];
    let current = if is_rolled_out { update } else { current };
    let status = StatefulSetStatus {
        observed_generation: set.object.generation,
        replicas: count(pods),
        ready_replicas: readiness.ready,
        available_replicas: readiness.available,
        current_replicas: pods_of(current),
        current_revision: current.object.name().into(),
        updated_replicas: pods_of(update),
        update_revision: update.object.name().into(),
        collision_count: set.status.collision_count.or(Some(0)),
    };
    StatusPlan {
        expired_revisions,
        update: set.edit(|set| set.status = status),
        requeue_at: readiness.next_available_at,
    }
}

/// The status of a set that is being deleted. Its revisions are going too, so their names stay.
pub fn status_while_deleted(
    set: &Typed<StatefulSet>,
    pods: &[Rc<Object>],
    now: Time,
) -> Option<Update<StatefulSet>> {
    let readiness = Readiness::of(pods, set.spec.min_ready_seconds, now);
    let pods_of = |revision: &str| {
        let staying = pods.iter().filter(|pod| !pod.is_being_deleted());
        count(staying.filter(|pod| pod.label(REVISION_LABEL) == revision))
    };
    set.edit(|StatefulSet { status, .. }| {
        status.observed_generation = set.object.generation;
        status.replicas = count(pods);
        status.ready_replicas = readiness.ready;
        status.available_replicas = readiness.available;
        status.current_replicas = pods_of(&status.current_revision);
        status.updated_replicas = pods_of(&status.update_revision);
    })
}
