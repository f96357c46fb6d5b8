//! Decides each version's next size and phase, which old versions to delete, and the status.

use std::rc::Rc;

use super::version::{POD_CONFIG_LABEL, RolloutPhase, Version};
use crate::cache::{Object, Typed, Update};
use crate::views::deployment_config::{
    DeploymentConfig, DeploymentConfigStatus, DeploymentConfigStrategyType,
};
use crate::views::replica_set::ReplicaSet;
use crate::views::{Condition, Conditions, IntOrString, Time};
use crate::workloads::revisions_to_keep;
use crate::workloads::rollout::scaling::{RolloutLimits, SetSize};
use crate::workloads::rollout::status::{
    DEADLINE_EXCEEDED, PROGRESSING, ReplicaCounts, available_condition, last_progress,
    renew_condition, set_condition,
};

const DEFAULT_TIMEOUT_SECONDS: i64 = 600;
/// The default of both `maxSurge` and `maxUnavailable`.
const DEFAULT_LIMIT: &str = "25%";

pub struct Inputs<'a> {
    pub config: &'a Typed<DeploymentConfig>,
    /// The status as the trigger's plan has left it.
    pub status: DeploymentConfigStatus,
    /// The latest is last.
    pub versions: &'a [Version],
    /// Only the `Recreate` strategy needs this.
    pub are_old_pods_running: bool,
}

pub struct Plan {
    /// Each is taken only if those before it have succeeded, and then the status is written.
    pub steps: Vec<Step>,
    pub status: Option<Update<DeploymentConfig>>,
    /// When the deadline for progress will have passed.
    pub requeue_at: Option<Time>,
}

pub enum Step {
    Update(Box<Update<ReplicaSet>>),
    Delete(Rc<Object>),
}

pub fn plan(inputs: &Inputs, now: Time) -> Plan {
    let config = inputs.config;
    let mut status = inputs.status.clone();
    let mut versions = inputs.versions.to_vec();
    let requeue_at = roll_out(inputs, &mut versions, &mut status.conditions, now);

    let counts = counts(inputs.versions);
    set_counts(&mut status, counts);
    let is_available = counts.available > 0 && counts.available >= limits(config).min_available();
    let available = available_condition("Deployment config", is_available);
    set_condition(&mut status.conditions, available, now);
    *status.observed_generation = Some(config.object.generation);
    *status.selector = format!("{POD_CONFIG_LABEL}={}", config.object.name());
    Plan {
        steps: steps(config, &versions),
        status: config.edit(|config| config.status = status),
        requeue_at,
    }
}

/// Sets each version's next size and phase, and the `Progressing` condition. While the rollout is
/// under way, it returns when to check the deadline again.
fn roll_out(
    inputs: &Inputs,
    versions: &mut [Version],
    conditions: &mut Conditions,
    now: Time,
) -> Option<Time> {
    let config = inputs.config;
    let (latest, old) = versions.split_last_mut()?;
    // A newer version cancels any rollout that is under way.
    for version in old.iter_mut() {
        if version.phase == RolloutPhase::Running {
            version.phase = RolloutPhase::Failed;
        }
    }
    if latest.phase == RolloutPhase::Running {
        if has_progressed(inputs) {
            renew_condition(conditions, progressing(latest), now);
        }
        let created = latest.controller.object.creation_timestamp;
        let progressed_at = last_progress(conditions).unwrap_or(created);
        let deadline = progressed_at.plus_seconds(timeout_seconds(config));
        if is_complete(config, latest, old) {
            latest.phase = RolloutPhase::Complete;
        } else if now > deadline {
            latest.phase = RolloutPhase::Failed;
        } else {
            advance(config, latest, old, inputs.are_old_pods_running);
            return Some(deadline.plus_seconds(1));
        }
    }
    set_condition(conditions, progressing(latest), now);
    scale_active_version(versions, config.spec.replicas);
    None
}

pub fn is_recreate(config: &DeploymentConfig) -> bool {
    config.spec.strategy.r#type == DeploymentConfigStrategyType::Recreate
}

fn limits(config: &DeploymentConfig) -> RolloutLimits {
    if is_recreate(config) {
        return RolloutLimits::exact(config.spec.replicas);
    }
    let params = &config.spec.strategy.rolling_params;
    let default = IntOrString::String(DEFAULT_LIMIT.into());
    RolloutLimits::rolling(
        config.spec.replicas,
        params.max_surge.as_ref().unwrap_or(&default),
        params.max_unavailable.as_ref().unwrap_or(&default),
    )
}

fn timeout_seconds(config: &DeploymentConfig) -> i64 {
    let strategy = &config.spec.strategy;
    let params = if is_recreate(config) {
        &strategy.recreate_params
    } else {
        &strategy.rolling_params
    };
    match &*params.timeout_seconds {
        Some(IntOrString::Int(seconds)) => *seconds,
        Some(IntOrString::String(text)) => text.parse().unwrap_or(DEFAULT_TIMEOUT_SECONDS),
        None => DEFAULT_TIMEOUT_SECONDS,
    }
}

fn is_complete(config: &DeploymentConfig, latest: &Version, old: &[Version]) -> bool {
    SetSize::of(&latest.controller).available == config.spec.replicas
        && old.iter().all(|version| version.replicas == 0)
}

/// Takes one step of the rollout from the `old` versions to the `latest`.
fn advance(
    config: &DeploymentConfig,
    latest: &mut Version,
    old: &mut [Version],
    are_old_pods_running: bool,
) {
    let limits = limits(config);
    if is_recreate(config) {
        let must_wait = are_old_pods_running || old.iter().any(|version| version.replicas != 0);
        latest.replicas = if must_wait { 0 } else { limits.desired };
        for version in old {
            version.replicas = 0;
        }
        return;
    }
    let new_size = SetSize::of(&latest.controller);
    let old_sizes: Vec<_> = old.iter().map(|it| SetSize::of(&it.controller)).collect();
    latest.replicas = limits.new_set_replicas(new_size, &old_sizes);
    let old_replicas = limits.old_set_replicas(new_size, &old_sizes);
    for (version, replicas) in old.iter_mut().zip(old_replicas) {
        version.replicas = replicas;
    }
}

/// The position of the last version that was completed. It serves when no rollout is under way, so
/// it is also what a failed rollout falls back on.
fn active_version(versions: &[Version]) -> Option<usize> {
    let mut versions = versions.iter();
    versions.rposition(|version| version.phase == RolloutPhase::Complete)
}

/// Gives the active version all pods, and the others none.
fn scale_active_version(versions: &mut [Version], desired: i64) {
    let active = active_version(versions);
    for (position, version) in versions.iter_mut().enumerate() {
        version.replicas = if Some(position) == active { desired } else { 0 };
    }
}

/// Updates the versions that have changed, latest first. Once the rollout has ended, it deletes the
/// empty ones beyond `revisionHistoryLimit`, but never the active one.
fn steps(config: &DeploymentConfig, versions: &[Version]) -> Vec<Step> {
    let old_versions = versions.len().saturating_sub(1);
    let kept = revisions_to_keep(config.spec.revision_history_limit);
    let first_kept = old_versions.saturating_sub(kept);
    let active = active_version(versions);
    let is_running = |version: &Version| version.phase == RolloutPhase::Running;
    let has_ended = !versions.last().is_some_and(is_running);
    let mut steps = Vec::new();
    for (position, version) in versions.iter().enumerate().rev() {
        let object = &version.controller.object;
        let is_expired = has_ended && position < first_kept && Some(position) != active;
        if let Some(update) = version.update() {
            steps.push(Step::Update(Box::new(update)));
        } else if is_expired && version.replicas == 0 && !object.is_being_deleted() {
            steps.push(Step::Delete(object.clone()));
        }
    }
    steps
}

/// The `Progressing` condition for the phase of the latest version.
fn progressing(latest: &Version) -> Condition {
    let (reason, predicate) = match latest.phase {
        RolloutPhase::Running => ("ReplicationControllerUpdated", "is progressing"),
        RolloutPhase::Complete => (
            "NewReplicationControllerAvailable",
            "successfully rolled out",
        ),
        RolloutPhase::Failed => (DEADLINE_EXCEEDED, "has failed progressing"),
    };
    let name = latest.controller.object.name();
    let message = format!("replication controller {name:?} {predicate}");
    let holds = latest.phase != RolloutPhase::Failed;
    Condition::new(PROGRESSING, holds, reason, message)
}

fn counts(versions: &[Version]) -> ReplicaCounts {
    let controllers = versions.iter().map(|version| &*version.controller);
    ReplicaCounts::of(controllers.clone(), controllers.clone().next_back())
}

/// Whether a version has begun, or the counts have improved, since the status was stored.
fn has_progressed(inputs: &Inputs) -> bool {
    let stored = &inputs.config.status;
    let stored_counts = ReplicaCounts {
        total: stored.replicas.unwrap_or_default(),
        updated: stored.updated_replicas.unwrap_or_default(),
        ready: stored.ready_replicas.unwrap_or_default(),
        available: stored.available_replicas.unwrap_or_default(),
        unavailable: stored.unavailable_replicas.unwrap_or_default(),
    };
    inputs.status.latest_version.unwrap_or_default() > stored.latest_version.unwrap_or_default()
        || counts(inputs.versions).have_progressed_from(stored_counts)
}

fn set_counts(status: &mut DeploymentConfigStatus, counts: ReplicaCounts) {
    *status.replicas = Some(counts.total);
    *status.updated_replicas = Some(counts.updated);
    *status.ready_replicas = Some(counts.ready);
    *status.available_replicas = Some(counts.available);
    *status.unavailable_replicas = Some(counts.unavailable);
}
