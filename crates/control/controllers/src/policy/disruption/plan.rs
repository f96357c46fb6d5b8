//! Decides how many of a budget's pods may be evicted.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::cache::{Object, Typed, Update};
use crate::engine::Event;
use crate::error::Error;
use crate::views::pod_disruption_budget::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use crate::views::{Condition, IntOrString, Time};

/// An eviction that hasn't led to a deletion within this many seconds never will.
pub const DELETION_TIMEOUT_SECONDS: i64 = 120;
const DISRUPTION_ALLOWED: &str = "DisruptionAllowed";
/// A `BlockingDrain` event names at most this many unhealthy pods.
const MAX_NAMED_PODS: usize = 3;

/// How many pods a budget expects there to be.
#[derive(Debug, PartialEq)]
pub enum ExpectedPods {
    Known(i64),
    /// As many as the pods' controllers want, which the shell must look up.
    ScaleOfControllers,
}

pub fn expected_pods(spec: &PodDisruptionBudgetSpec, pods: &[Rc<Object>]) -> ExpectedPods {
    match (&spec.max_unavailable, &spec.min_available) {
        // A budget that sets no limit allows no eviction.
        (None, None) => ExpectedPods::Known(0),
        (None, Some(IntOrString::Int(_))) => ExpectedPods::Known(pods.len() as i64),
        _ => ExpectedPods::ScaleOfControllers,
    }
}

#[derive(Default)]
pub struct Plan {
    /// Each with the object that it is about: the budget, or a pod.
    pub events: Vec<(Rc<Object>, Event)>,
    /// When the first of the pending evictions times out.
    pub requeue_at: Option<Time>,
    /// Set if no eviction is allowed, which blocks the drain of any node that has one of the pods.
    pub exhausted: Option<ExhaustedBudget>,
    pub status: Option<Update<PodDisruptionBudget>>,
}

/// `pods` are those that the budget selects, and `expected` answers [`expected_pods`].
pub fn plan(
    budget: &Typed<PodDisruptionBudget>,
    pods: &[Rc<Object>],
    expected: Result<i64, &Error>,
    now: Time,
) -> Plan {
    let mut plan = Plan::default();
    if let Some(event) = selection_event(&budget.spec, pods) {
        plan.events.push((budget.object.clone(), event));
    }
    match expected {
        Ok(expected) => plan.update_counts(budget, pods, expected, now),
        Err(error) => plan.fail_safe(budget, error, now),
    }
    plan
}

/// The event that tells of pods which the budget can't count, or of there being none.
fn selection_event(spec: &PodDisruptionBudgetSpec, pods: &[Rc<Object>]) -> Option<Event> {
    if pods.is_empty() {
        return Some(Event::normal("NoPods", "No matching pods found"));
    }
    let has_unmanaged = expected_pods(spec, pods) == ExpectedPods::ScaleOfControllers
        && pods.iter().any(|pod| pod.controller().is_none());
    let message = "Some of its pods have no controller, so only a minAvailable that is a number \
                   can count them.";
    has_unmanaged.then(|| Event::warning("UnmanagedPods", message))
}

impl Plan {
    /// Allows no eviction while the expected number of pods is unknown.
    fn fail_safe(&mut self, budget: &Typed<PodDisruptionBudget>, error: &Error, now: Time) {
        let message = format!("Failed to calculate the number of expected pods: {error}");
        let event = Event::warning("CalculateExpectedPodCountFailed", message);
        self.events.push((budget.object.clone(), event));
        let condition = Condition::new(DISRUPTION_ALLOWED, false, "SyncFailed", error.to_string());
        self.status = budget.edit(|budget| {
            budget.status.conditions.set(condition, now);
            budget.status.disruptions_allowed = 0;
        });
    }

    fn update_counts(
        &mut self,
        budget: &Typed<PodDisruptionBudget>,
        pods: &[Rc<Object>],
        expected: i64,
        now: Time,
    ) {
        let disrupted = self.pending_evictions(budget, pods, now);
        let (healthy, unhealthy): (Vec<_>, Vec<_>) = pods
            .iter()
            .partition(|pod| is_healthy(pod) && !disrupted.contains_key(pod.name()));
        let current_healthy = healthy.len() as i64;
        let desired_healthy = desired_healthy(&budget.spec, expected);
        let allowed = disruptions_allowed(expected, current_healthy, desired_healthy);
        let condition = if allowed > 0 {
            Condition::new(DISRUPTION_ALLOWED, true, "SufficientPods", "")
        } else {
            self.exhausted = Some(ExhaustedBudget {
                current_healthy,
                desired_healthy,
                explanation: explain_exhaustion(&budget.spec, &unhealthy),
            });
            Condition::new(DISRUPTION_ALLOWED, false, "InsufficientPods", "")
        };
        let generation = budget.object.generation;
        self.status = budget.edit(|budget| {
            let status = &mut budget.status;
            status.conditions.set(condition, now).observed_generation = Some(generation);
            status.observed_generation = generation;
            status.expected_pods = expected;
            status.desired_healthy = desired_healthy;
            status.current_healthy = current_healthy;
            status.disruptions_allowed = allowed;
            status.disrupted_pods = disrupted;
        });
    }

    /// The API server notes each eviction that it allows in `status.disruptedPods`, before the pod
    /// shows it. This returns the entries whose pods are still to be deleted.
    fn pending_evictions(
        &mut self,
        budget: &Typed<PodDisruptionBudget>,
        pods: &[Rc<Object>],
        now: Time,
    ) -> BTreeMap<String, Option<Time>> {
        let mut pending = BTreeMap::new();
        for pod in pods.iter().filter(|pod| !pod.is_being_deleted()) {
            let Some(&Some(evicted)) = budget.status.disrupted_pods.get(pod.name()) else {
                continue;
            };
            let timeout = evicted.plus_seconds(DELETION_TIMEOUT_SECONDS);
            if now < timeout {
                pending.insert(pod.name().to_owned(), Some(evicted));
                self.requeue_at = Some(self.requeue_at.unwrap_or(timeout).min(timeout));
            } else {
                let key = &budget.object.key;
                let message =
                    format!("The budget {key} allowed its eviction, but it wasn't deleted");
                let event = Event::warning("NotDeleted", message);
                self.events.push((pod.clone(), event));
            }
        }
        pending
    }
}

pub fn is_healthy(pod: &Object) -> bool {
    !pod.is_being_deleted() && pod.pod().is_ready
}

/// How many pods must stay healthy. Percentages round up.
fn desired_healthy(spec: &PodDisruptionBudgetSpec, expected: i64) -> i64 {
    match (&spec.max_unavailable, &spec.min_available) {
        (Some(max_unavailable), _) => {
            let unavailable = max_unavailable.scaled_rounding_up(expected);
            expected.saturating_sub(unavailable).max(0)
        }
        (None, Some(min_available)) => min_available.scaled_rounding_up(expected),
        (None, None) => 0,
    }
}

fn disruptions_allowed(expected: i64, current_healthy: i64, desired_healthy: i64) -> i64 {
    if expected > 0 {
        current_healthy.saturating_sub(desired_healthy).max(0)
    } else {
        0
    }
}

/// Why a budget allows no eviction.
pub struct ExhaustedBudget {
    current_healthy: i64,
    desired_healthy: i64,
    explanation: String,
}

impl ExhaustedBudget {
    /// The event for a budget that holds this pod on a cordoned node.
    pub fn blocking_drain_event(&self, pod: &Object) -> Event {
        let message = format!(
            "Pod {} can't leave the cordoned node {}: {} are healthy and {} must be. {}.",
            pod.name(),
            pod.pod().node_name,
            self.current_healthy,
            self.desired_healthy,
            self.explanation,
        );
        Event::warning("BlockingDrain", message)
    }
}

fn explain_exhaustion(spec: &PodDisruptionBudgetSpec, unhealthy: &[&Rc<Object>]) -> String {
    if spec.max_unavailable.is_none() && spec.min_available.is_none() {
        return "It has neither minAvailable nor maxUnavailable".into();
    }
    if unhealthy.is_empty() {
        return "It needs every pod that there is".into();
    }
    let named = unhealthy.iter().take(MAX_NAMED_PODS);
    let names: Vec<_> = named.map(|pod| pod.name()).collect();
    format!("It waits for {}", names.join(", "))
}

#[cfg(test)]
mod tests;
