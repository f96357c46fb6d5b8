//! A Deployment's ReplicaSets, and the labels and annotations on them that kubectl and upstream's
//! controller read.

use std::rc::Rc;

use crate::cache::{Object, Typed};
use crate::engine::Event;
use crate::error::{Error, Result};
use crate::json::TemplateJson;
use crate::names::name_hash;
use crate::views::ObjectMeta;
use crate::views::deployment::{Deployment, DeploymentStrategyType};
use crate::views::pod_template::PodTemplate;
use crate::views::replica_set::ReplicaSet;
use crate::workloads::rollout::scaling::RolloutLimits;
use crate::workloads::rollout::status::ReplicaCounts;

const HASH_LABEL: &str = "pod-template-hash";
const HASH_LENGTH: usize = 10;
/// A ReplicaSet's name begins with at most this much of its Deployment's.
const MAX_PREFIX_LENGTH: usize = 242;

pub const REVISION: &str = "deployment.kubernetes.io/revision";
/// The numbers that a ReplicaSet had before it was rolled back to.
const REVISION_HISTORY: &str = "deployment.kubernetes.io/revision-history";
const MAX_REVISION_HISTORY_ENTRIES: usize = 200;
const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
/// The new ReplicaSet gets all annotations of its Deployment but these.
const NOT_COPIED: [&str; 6] = [
    REVISION,
    REVISION_HISTORY,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    "kubectl.kubernetes.io/last-applied-configuration",
    "deprecated.deployment.rollback.to",
];

/// The reason of the event and the condition for a ReplicaSet that the API server refused.
pub const CREATE_ERROR: &str = "ReplicaSetCreateError";

/// A Deployment and its ReplicaSets, and what one reconcile has done to them so far.
pub struct Rollout {
    pub deployment: Typed<Deployment>,
    pub limits: RolloutLimits,
    /// Oldest first.
    pub sets: Vec<Typed<ReplicaSet>>,
    /// The position in `sets` of the one that has the current template.
    new_set: Option<usize>,
    /// Whether the new set was created, or rolled back to, in this reconcile.
    pub has_begun: bool,
    pub has_created: bool,
    /// Whether the new set's name belongs to another ReplicaSet.
    pub has_hash_collision: bool,
    /// Why the API server refused to create the new set.
    pub refusal: Option<String>,
}

impl Rollout {
    /// `sets` come oldest first.
    pub fn new(deployment: Typed<Deployment>, sets: &[Rc<Object>]) -> Result<Self> {
        let sets: Vec<Typed<ReplicaSet>> = sets.iter().map(Typed::new).collect::<Result<_>>()?;
        let spec = &deployment.spec;
        let limits = match &spec.strategy.rolling_update {
            Some(it) => RolloutLimits::rolling(spec.replicas, &it.max_surge, &it.max_unavailable),
            None => RolloutLimits::exact(spec.replicas),
        };
        Ok(Self {
            new_set: position_of_template(&spec.template, &sets)?,
            deployment,
            limits,
            sets,
            has_begun: false,
            has_created: false,
            has_hash_collision: false,
            refusal: None,
        })
    }

    pub fn new_set(&self) -> Option<&Typed<ReplicaSet>> {
        self.sets.get(self.new_set?)
    }

    pub fn is_new_set(&self, set: &Typed<ReplicaSet>) -> bool {
        self.new_set()
            .is_some_and(|new| new.object.uid == set.object.uid)
    }

    /// Oldest first.
    pub fn old_sets(&self) -> impl Iterator<Item = &Typed<ReplicaSet>> {
        self.sets.iter().filter(|set| !self.is_new_set(set))
    }

    pub fn is_recreate(&self) -> bool {
        self.deployment.spec.strategy.r#type == DeploymentStrategyType::Recreate
    }

    pub fn counts(&self) -> ReplicaCounts {
        let sets = self.sets.iter().map(|set| &**set);
        ReplicaCounts::of(sets, self.new_set().map(|set| &**set))
    }

    /// Whether the desired pods, and no others, exist, are updated and are available.
    pub fn is_complete(&self) -> bool {
        let counts = self.counts();
        [counts.total, counts.updated, counts.available] == [self.limits.desired; 3]
    }
}

/// Edits of a ReplicaSet.
impl Rollout {
    /// The ReplicaSet to create for the current template.
    pub fn make_new_set(&self, replicas: i64) -> Result<ReplicaSet> {
        let deployment = &self.deployment;
        let template = without_hash(&deployment.spec.template)?;
        let collisions = deployment.status.collision_count;
        let hash = name_hash(&format!("{template} {collisions}"), HASH_LENGTH);
        let name = format!("{:.MAX_PREFIX_LENGTH$}-{hash}", deployment.object.name());

        let mut template: PodTemplate = template.view()?;
        let mut selector = deployment.spec.selector.clone();
        for labels in [&mut template.metadata.labels, &mut selector.match_labels] {
            labels.insert(HASH_LABEL.into(), hash.clone());
        }
        let mut set = ReplicaSet {
            metadata: ObjectMeta {
                labels: template.metadata.labels.clone(),
                owner_references: vec![deployment.object.controller_reference()],
                ..ObjectMeta::named(name)
            },
            ..ReplicaSet::default()
        };
        set.spec.selector = selector.view_as()?;
        set.spec.template = template;
        self.make_latest_revision(&mut set);
        self.set_replicas(&mut set, replicas);
        Ok(set)
    }

    /// Gives the new set the highest revision, and the Deployment's annotations and
    /// `minReadySeconds`.
    pub fn make_latest_revision(&self, set: &mut ReplicaSet) {
        set.spec.min_ready_seconds = self.deployment.spec.min_ready_seconds;
        for (key, value) in &self.deployment.metadata.annotations {
            if !NOT_COPIED.contains(&key.as_str()) {
                set.metadata.set_annotation(key, value);
            }
        }
        let highest_old = self.old_sets().map(|old| revision(old)).max();
        let next = highest_old.unwrap_or_default().saturating_add(1);
        if revision(set) >= next {
            return;
        }
        let metadata = &mut set.metadata;
        if let Some(previous) = metadata.annotation(REVISION) {
            let history = metadata.annotation(REVISION_HISTORY).unwrap_or_default();
            let mut entries: Vec<_> = history.split_terminator(',').chain([previous]).collect();
            entries.drain(..entries.len().saturating_sub(MAX_REVISION_HISTORY_ENTRIES));
            metadata.set_annotation(REVISION_HISTORY, entries.join(","));
        }
        metadata.set_annotation(REVISION, next.to_string());
    }

    /// Scales a set, and notes on it the Deployment's own scale.
    pub fn set_replicas(&self, set: &mut ReplicaSet, replicas: i64) {
        set.spec.replicas = replicas;
        let metadata = &mut set.metadata;
        metadata.set_annotation(DESIRED_REPLICAS, self.limits.desired.to_string());
        metadata.set_annotation(MAX_REPLICAS, self.limits.max_replicas().to_string());
    }
}

/// The answers to writes. Each method returns the event to record for the Deployment.
impl Rollout {
    pub fn record_update(&mut self, written: &Rc<Object>) -> Result<Option<Event>> {
        let written = Typed::<ReplicaSet>::new(written)?;
        let mut sets = self.sets.iter_mut();
        let Some(set) = sets.find(|set| set.object.key == written.object.key) else {
            return Ok(None);
        };
        self.has_begun |= revision(&written) != revision(set);
        let event = scaling_event(&written, set.spec.replicas);
        *set = written;
        Ok(event)
    }

    pub fn record_creation(&mut self, created: &Rc<Object>) -> Result<Option<Event>> {
        let created = Typed::new(created)?;
        let event = scaling_event(&created, 0);
        self.new_set = Some(self.sets.len());
        self.sets.push(created);
        self.has_begun = true;
        self.has_created = true;
        Ok(event)
    }

    pub fn record_refusal(&mut self, set: &ReplicaSet, error: &Error) -> Event {
        let name = &set.metadata.name;
        let message = format!("Failed to create new replica set {name:?}: {error}");
        self.refusal = Some(message.clone());
        Event::warning(CREATE_ERROR, message)
    }
}

fn scaling_event(set: &Typed<ReplicaSet>, from: i64) -> Option<Event> {
    let name = set.object.name();
    let to = set.spec.replicas;
    let direction = if to > from { "up" } else { "down" };
    let message = format!("Scaled {direction} replica set {name} from {from} to {to}");
    (to != from).then(|| Event::normal("ScalingReplicaSet", message))
}

/// The position of the oldest set that has this template.
fn position_of_template(
    template: &PodTemplate,
    sets: &[Typed<ReplicaSet>],
) -> Result<Option<usize>> {
    let template = without_hash(template)?;
    for (position, set) in sets.iter().enumerate() {
        if without_hash(&set.spec.template)?.is_equivalent(&template) {
            return Ok(Some(position));
        }
    }
    Ok(None)
}

/// The part of a template that is hashed and compared.
fn without_hash(template: &PodTemplate) -> Result<TemplateJson> {
    let template = TemplateJson::new(template)?;
    Ok(template
        .without_label(HASH_LABEL)
        .without_creation_timestamp())
}

pub fn revision(set: &ReplicaSet) -> i64 {
    let text = set.metadata.annotation(REVISION).unwrap_or_default();
    text.parse().unwrap_or_default()
}

/// The Deployment's `replicas` when this set was last scaled.
pub fn desired_replicas(set: &ReplicaSet) -> Option<i64> {
    annotated_count(set, DESIRED_REPLICAS)
}

/// The Deployment's `replicas` plus its `maxSurge` when this set was last scaled.
pub fn max_replicas(set: &ReplicaSet) -> Option<i64> {
    annotated_count(set, MAX_REPLICAS)
}

fn annotated_count(set: &ReplicaSet, key: &str) -> Option<i64> {
    let count: i32 = set.metadata.annotation(key)?.parse().ok()?;
    (count >= 0).then_some(count.into())
}

/// Whether the set is scaled to zero, and its controller has seen to that.
pub fn is_scaled_to_zero(set: &Typed<ReplicaSet>) -> bool {
    set.spec.replicas == 0
        && set.status.replicas == 0
        && set.status.observed_generation >= set.object.generation
}
