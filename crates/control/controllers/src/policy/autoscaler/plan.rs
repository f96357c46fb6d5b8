//! Decides an autoscaler's number of replicas, and says why in its status.
//!
//! The metric that proposes the most replicas wins. That recommendation is stabilized, limited by
//! the scaling policies, and kept between `minReplicas` and `maxReplicas`, in this order.

use std::time::Duration;

use super::behavior::ScalingHistory;
use super::error::{ABLE_TO_SCALE, MetricError, SCALING_ACTIVE, ScalingError};
use super::proposal::Proposal;
use crate::engine::Event;
use crate::error::Error;
use crate::views::horizontal_pod_autoscaler::{
    AutoscalerSpec, AutoscalerStatus, HorizontalPodAutoscaler, MetricStatus,
};
use crate::views::{Condition, ConditionStatus, Time};

/// The condition that says whether a bound or a policy holds the replicas back.
const SCALING_LIMITED: &str = "ScalingLimited";
/// The condition that tells a target that the autoscaler scaled to zero from one that a user did.
/// Only an autoscaler whose `minReplicas` is or was zero has it.
const SCALED_TO_ZERO: &str = "ScaledToZero";

/// What each of `spec.metrics` proposes, in the same order.
pub type Proposals = Vec<Result<Proposal, MetricError>>;

pub struct Inputs<'a> {
    pub autoscaler: &'a HorizontalPodAutoscaler,
    /// The target's `spec.replicas`.
    pub current_replicas: i64,
    /// They are read only if [`needs_metrics`] says so.
    pub proposals: Result<Proposals, ScalingError>,
    /// The scale-down window of an autoscaler that sets none.
    pub downscale_stabilization: Duration,
}

pub struct Plan {
    /// The change of scale to write. Pass its result to [`Self::record_rescale`].
    pub rescale: Option<Rescale>,
    pub status: AutoscalerStatus,
    pub events: Vec<Event>,
}

pub struct Rescale {
    pub from: i64,
    pub to: i64,
    reason: String,
    /// As upstream, policies count only the changes that were made under a `behavior`.
    has_behavior: bool,
}

/// A number of replicas, and what led to it.
struct DesiredReplicas {
    count: i64,
    /// What the event says if the target is rescaled.
    reason: String,
    /// The `AbleToScale` condition if it isn't.
    able_to_scale: Condition,
}

/// The proposal that won.
struct Recommendation {
    replicas: i64,
    metric: String,
}

fn min_replicas(spec: &AutoscalerSpec) -> i64 {
    spec.min_replicas.unwrap_or(1)
}

fn within_bounds(spec: &AutoscalerSpec, replicas: i64) -> i64 {
    replicas.max(min_replicas(spec)).min(spec.max_replicas)
}

/// Whether the metrics decide. A target that is outside the autoscaler's bounds needs none, nor
/// does one that a user has scaled to zero.
pub fn needs_metrics(autoscaler: &HorizontalPodAutoscaler, current_replicas: i64) -> bool {
    let HorizontalPodAutoscaler { spec, status } = autoscaler;
    match status.conditions.status(SCALED_TO_ZERO) {
        Some(scaled_to_zero) if current_replicas == 0 => scaled_to_zero == ConditionStatus::True,
        // An older controller scales to zero without the condition, and its target must wake too.
        _ => (min_replicas(spec)..=spec.max_replicas).contains(&current_replicas),
    }
}

/// `history` gains the new recommendation.
pub fn plan(inputs: Inputs, history: &mut ScalingHistory, now: Time) -> Plan {
    let current = inputs.current_replicas;
    let has_behavior = inputs.autoscaler.spec.behavior.is_some();
    let mut plan = Plan::unchanged(inputs.autoscaler);
    plan.status.current_replicas = current;
    plan.status.current_metrics.clear();
    history.record_initial_recommendation(current, now);
    if current > 0 && (min_replicas(&inputs.autoscaler.spec) == 0 || plan.tracks_zero()) {
        plan.set_condition(scaled_to_zero(false), now);
    }
    let desired = if needs_metrics(inputs.autoscaler, current) {
        plan.follow_metrics(inputs, history, now)
    } else {
        Ok(plan.enforce_bounds(&inputs.autoscaler.spec, current, now))
    };
    match desired {
        Err(error) => {
            plan.set_condition(got_scale(), now);
            plan.fail(&error, now);
        }
        Ok(desired) if desired.count == current => {
            plan.status.desired_replicas = current;
            plan.set_condition(desired.able_to_scale, now);
        }
        Ok(desired) => {
            plan.rescale = Some(Rescale {
                from: current,
                to: desired.count,
                reason: desired.reason,
                has_behavior,
            });
        }
    }
    plan
}

impl Plan {
    fn unchanged(autoscaler: &HorizontalPodAutoscaler) -> Self {
        Self {
            rescale: None,
            status: autoscaler.status.clone(),
            events: Vec::new(),
        }
    }

    /// The plan of an autoscaler whose target's scale can't be read.
    pub fn without_scale(autoscaler: &HorizontalPodAutoscaler, error: Error, now: Time) -> Self {
        let mut plan = Self::unchanged(autoscaler);
        plan.fail(&ScalingError::GetScale(error), now);
        plan
    }

    /// Adds the result of writing the scale to the status, the events and `history`.
    pub fn record_rescale(
        &mut self,
        rescale: &Rescale,
        written: Result<(), Error>,
        history: &mut ScalingHistory,
        now: Time,
    ) {
        if let Err(error) = written {
            self.fail(&ScalingError::UpdateScale(error), now);
            return;
        }
        let Rescale {
            from, to, reason, ..
        } = rescale;
        self.status.desired_replicas = *to;
        if rescale.has_behavior {
            history.record_scale_event(*from, *to, now);
        }
        if self.tracks_zero() {
            self.set_condition(scaled_to_zero(*to == 0), now);
        }
        self.status.last_scale_time = Some(now);
        let message = format!("the target's scale was set to {to}");
        let condition = Condition::new(ABLE_TO_SCALE, true, "SucceededRescale", message);
        self.set_condition(condition, now);
        let message = format!("New size: {to}; reason: {reason}");
        self.events
            .push(Event::normal("SuccessfulRescale", message));
    }

    /// The status to store before `rescale` takes the last replica. If it were written afterwards
    /// and got lost, the zero would pass for a user's, and the target would never wake.
    pub fn status_before(&self, rescale: &Rescale, now: Time) -> Option<AutoscalerStatus> {
        (rescale.to == 0 && self.tracks_zero()).then(|| {
            let mut status = self.status.clone();
            status.conditions.set(scaled_to_zero(true), now);
            status
        })
    }

    fn tracks_zero(&self) -> bool {
        self.status.conditions.get(SCALED_TO_ZERO).is_some()
    }

    fn set_condition(&mut self, condition: Condition, now: Time) {
        self.status.conditions.set(condition, now);
    }

    fn warn(&mut self, reason: &'static str, error: &ScalingError) {
        self.events.push(Event::warning(reason, error.to_string()));
    }

    fn fail(&mut self, error: &ScalingError, now: Time) {
        let r#type = error.condition_type();
        let condition = Condition::new(r#type, false, error.reason(), error.to_string());
        self.set_condition(condition, now);
        self.warn(error.event_reason(), error);
    }

    /// Brings a target back within the bounds, unless a user has scaled it to zero.
    fn enforce_bounds(
        &mut self,
        spec: &AutoscalerSpec,
        current: i64,
        now: Time,
    ) -> DesiredReplicas {
        let count = if current == 0 {
            let message = "scaling is disabled since the replica count of the target is zero";
            let condition = Condition::new(SCALING_ACTIVE, false, "ScalingDisabled", message);
            self.set_condition(condition, now);
            0
        } else {
            within_bounds(spec, current)
        };
        let reason = if current > spec.max_replicas {
            "Current number of replicas above Spec.MaxReplicas"
        } else {
            "Current number of replicas below Spec.MinReplicas"
        };
        DesiredReplicas {
            count,
            reason: reason.into(),
            able_to_scale: got_scale(),
        }
    }

    fn follow_metrics(
        &mut self,
        inputs: Inputs,
        history: &mut ScalingHistory,
        now: Time,
    ) -> Result<DesiredReplicas, ScalingError> {
        let spec = &inputs.autoscaler.spec;
        let current = inputs.current_replicas;
        let Recommendation { replicas, metric } =
            self.recommend(spec, inputs.proposals?, current)?;
        let message = format!("a replica count was calculated from {metric}");
        let condition = Condition::new(SCALING_ACTIVE, true, "ValidMetricFound", message);
        self.set_condition(condition, now);

        let behavior = spec.behavior.as_ref();
        let window = inputs.downscale_stabilization.as_secs() as i64;
        let stabilized = history.stabilize(behavior, window, current, replicas, now);
        let count = within_bounds(spec, history.limit_rate(behavior, current, stabilized, now));
        self.set_condition(scaling_limited(spec, current, stabilized, count), now);
        let reason = if replicas > current {
            format!("{metric} above target")
        } else {
            "All metrics below target".into()
        };
        Ok(DesiredReplicas {
            count,
            reason,
            able_to_scale: able_to_scale(replicas, stabilized),
        })
    }

    /// Picks the first of the highest proposals, and reports each metric in the status. While a
    /// metric can't be read, the others may not scale down.
    fn recommend(
        &mut self,
        spec: &AutoscalerSpec,
        proposals: Proposals,
        current: i64,
    ) -> Result<Recommendation, ScalingError> {
        let mut highest = None::<Recommendation>;
        let mut first_error = None;
        for (metric, proposal) in spec.metrics.iter().zip(proposals) {
            let status = match proposal {
                Ok(proposal) => {
                    if highest
                        .as_ref()
                        .is_none_or(|it| proposal.replicas > it.replicas)
                    {
                        highest = Some(Recommendation {
                            replicas: proposal.replicas,
                            metric: proposal.description,
                        });
                    }
                    proposal.status
                }
                Err(error) => {
                    let error = ScalingError::Metric(metric.r#type.clone(), error);
                    self.warn(error.reason(), &error);
                    first_error.get_or_insert(error);
                    MetricStatus::default()
                }
            };
            self.status.current_metrics.push(status);
        }
        match (highest, first_error) {
            (Some(highest), None) => Ok(highest),
            (Some(highest), Some(_)) if highest.replicas >= current => Ok(highest),
            (_, Some(error)) => Err(error),
            (None, None) => Err(ScalingError::NoMetrics),
        }
    }
}

fn scaled_to_zero(holds: bool) -> Condition {
    let (reason, message) = if holds {
        (
            "ScaledToZero",
            "the autoscaler took the target's last replica",
        )
    } else {
        (
            "NotScaledToZero",
            "the autoscaler left the target with replicas",
        )
    };
    Condition::new(SCALED_TO_ZERO, holds, reason, message)
}

/// The `AbleToScale` condition while the metrics recommend nothing.
fn got_scale() -> Condition {
    let message = "the target's scale can be read";
    Condition::new(ABLE_TO_SCALE, true, "SucceededGetScale", message)
}

/// The condition that says whether a stabilization window overrode the recommendation.
fn able_to_scale(recommended: i64, stabilized: i64) -> Condition {
    if stabilized == recommended {
        let message = "recommended size matches current size";
        return Condition::new(ABLE_TO_SCALE, true, "ReadyForNewScale", message);
    }
    let reason = if stabilized > recommended {
        "ScaleDownStabilized"
    } else {
        "ScaleUpStabilized"
    };
    let message = "recent recommendations differ from the present one, and still hold";
    Condition::new(ABLE_TO_SCALE, true, reason, message)
}

/// The condition that says why `desired` differs from the `stabilized` recommendation, if it does.
fn scaling_limited(
    spec: &AutoscalerSpec,
    current: i64,
    stabilized: i64,
    desired: i64,
) -> Condition {
    let too_fast = "the count may not change this fast";
    let (reason, message) = if desired == stabilized {
        let message = "the desired count is within the acceptable range";
        ("DesiredWithinRange", message)
    } else if desired == spec.max_replicas && stabilized > desired {
        let message = "the desired count is more than the maximum";
        ("TooManyReplicas", message)
    } else if desired == min_replicas(spec) && stabilized < desired {
        let message = "the desired count is less than the minimum";
        ("TooFewReplicas", message)
    } else if stabilized > current {
        ("ScaleUpLimit", too_fast)
    } else {
        ("ScaleDownLimit", too_fast)
    };
    Condition::new(SCALING_LIMITED, desired != stabilized, reason, message)
}

#[cfg(test)]
mod tests;
