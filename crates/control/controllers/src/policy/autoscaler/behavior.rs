//! Applies `spec.behavior`, which slows an autoscaler down: a recommendation must hold for a
//! stabilization window, and policies limit the change in each period.

use crate::views::Time;
use crate::views::horizontal_pod_autoscaler::{
    Behavior, ScalingPolicy, ScalingPolicyType, SelectPolicy,
};

/// The longest that an autoscaler's own window or policy looks back.
const MAX_WINDOW_SECONDS: i64 = 3600;
/// Without a `behavior`, one step may double the replicas, or reach this many.
const SCALE_UP_LIMIT_MINIMUM: i64 = 4;

/// An autoscaler's recent recommendations and changes of scale.
#[derive(Default)]
pub struct ScalingHistory {
    recommendations: Timeline,
    /// The replicas that each change added. They are negative for a scale-down.
    scale_events: Timeline,
}

/// Numbers of replicas, each with its time.
#[derive(Default)]
struct Timeline(Vec<(Time, i64)>);

impl Timeline {
    fn push(&mut self, now: Time, replicas: i64) {
        self.0.push((now, replicas));
    }

    fn keep_last(&mut self, seconds: i64, now: Time) {
        self.0
            .retain(|(time, _)| now.seconds_since(*time) < seconds);
    }

    fn in_last(&self, seconds: i64, now: Time) -> impl Iterator<Item = i64> {
        self.0
            .iter()
            .filter(move |(time, _)| now.seconds_since(*time) < seconds)
            .map(|(_, replicas)| *replicas)
    }
}

impl ScalingHistory {
    /// A new history takes the current scale for the last recommendation, so that a restart of the
    /// controller hastens no scale-down.
    pub fn record_initial_recommendation(&mut self, current: i64, now: Time) {
        if self.recommendations.0.is_empty() {
            self.recommendations.push(now, current);
        }
    }

    pub fn record_scale_event(&mut self, from: i64, to: i64, now: Time) {
        self.scale_events.keep_last(MAX_WINDOW_SECONDS, now);
        self.scale_events.push(now, to.saturating_sub(from));
    }

    /// Records a recommendation, and returns the one that has held throughout the window. Without a
    /// `behavior`, that is the highest in the last `default_window` seconds.
    pub fn stabilize(
        &mut self,
        behavior: Option<&Behavior>,
        default_window: i64,
        current: i64,
        recommended: i64,
        now: Time,
    ) -> i64 {
        let recommendations = &mut self.recommendations;
        recommendations.keep_last(MAX_WINDOW_SECONDS.max(default_window), now);
        let down_window = behavior.and_then(|it| it.scale_down.stabilization_window_seconds);
        let up_window = behavior.and_then(|it| it.scale_up.stabilization_window_seconds);
        let highest = recommendations
            .in_last(down_window.unwrap_or(default_window), now)
            .fold(recommended, i64::max);
        let lowest = recommendations
            .in_last(up_window.unwrap_or(0), now)
            .fold(recommended, i64::min);
        recommendations.push(now, recommended);
        match behavior {
            Some(_) => current.max(lowest).min(highest),
            None => highest,
        }
    }

    /// The replicas nearest to `wanted` that the policies allow now.
    pub fn limit_rate(
        &self,
        behavior: Option<&Behavior>,
        current: i64,
        wanted: i64,
        now: Time,
    ) -> i64 {
        let Some(behavior) = behavior else {
            return wanted.min(current.saturating_mul(2).max(SCALE_UP_LIMIT_MINIMUM));
        };
        let is_up = wanted > current;
        let rules = if is_up {
            &behavior.scale_up
        } else {
            &behavior.scale_down
        };
        let policies = rules.policies.iter();
        let limits = policies.map(|policy| self.limit_of(policy, is_up, current, now));
        let limit = match rules.select_policy {
            SelectPolicy::Disabled => Some(current),
            SelectPolicy::Max if is_up => limits.max(),
            SelectPolicy::Max => limits.min(),
            SelectPolicy::Min if is_up => limits.min(),
            SelectPolicy::Min => limits.max(),
        };
        let limit = limit.unwrap_or(wanted);
        limit.clamp(current.min(wanted), current.max(wanted))
    }

    /// The farthest that one policy lets the replicas go from where they were a period ago.
    fn limit_of(&self, policy: &ScalingPolicy, is_up: bool, current: i64, now: Time) -> i64 {
        let added = self.scale_events.in_last(policy.period_seconds, now).sum();
        let start = current.saturating_sub(added);
        let share = policy.value as f64 / 100.0;
        match policy.r#type {
            ScalingPolicyType::Pods if is_up => start.saturating_add(policy.value),
            ScalingPolicyType::Pods => start.saturating_sub(policy.value),
            ScalingPolicyType::Percent if is_up => (start as f64 * (1.0 + share)).ceil() as i64,
            ScalingPolicyType::Percent => (start as f64 * (1.0 - share)) as i64,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::extremes::{count, for_seeds, pick};
    use crate::testing::view;

    fn at(seconds: i64) -> Time {
        Time::from_unix_seconds(seconds)
    }

    #[test]
    fn scaling_down_waits_out_the_window() {
        let mut history = ScalingHistory::default();
        history.record_initial_recommendation(8, at(0));
        let stabilized = [0, 299, 300].map(|now| history.stabilize(None, 300, 8, 2, at(now)));
        assert_eq!(stabilized, [8, 8, 2]);
    }

    #[test]
    fn policies_count_recent_changes() {
        let mut history = ScalingHistory::default();
        assert_eq!(history.limit_rate(None, 3, 99, at(300)), 6);
        let policy = |r#type, value| json!({"type": r#type, "value": value, "periodSeconds": 60});
        let policies = [policy("Pods", 4), policy("Percent", 10)];
        let behavior = view(&json!({"scaleDown": {"policies": policies}}));
        history.record_scale_event(80, 77, at(300));
        let limited = [301, 360].map(|now| history.limit_rate(Some(&behavior), 77, 1, at(now)));
        assert_eq!(limited, [72, 69]);
    }

    #[test]
    fn without_a_behavior_a_recent_peak_is_still_climbed_to() {
        let after_a_peak = |behavior: Option<&Behavior>| {
            let mut history = ScalingHistory::default();
            history.stabilize(behavior, 300, 2, 20, at(0));
            history.stabilize(behavior, 300, 4, 5, at(15))
        };
        assert_eq!(after_a_peak(None), 20);
        assert_eq!(after_a_peak(Some(&Behavior::default())), 5);
    }

    #[test]
    fn extreme_policies_never_pass_what_is_wanted() {
        for_seeds(1000, |rng| {
            let r#type = pick(rng, &["Pods", "Percent"]);
            let rules = json!({
                "policies": [{"type": r#type, "value": count(rng), "periodSeconds": 1800}],
                "selectPolicy": pick(rng, &["Max", "Min", "Disabled"]),
            });
            let behavior = view(&json!({"scaleUp": rules, "scaleDown": rules}));
            let current = count(rng);
            let wanted = count(rng);
            let mut history = ScalingHistory::default();
            history.record_scale_event(count(rng), count(rng), at(0));
            let limited = history.limit_rate(Some(&behavior), current, wanted, at(1));
            assert!((current.min(wanted)..=current.max(wanted)).contains(&limited));
        });
    }
}
