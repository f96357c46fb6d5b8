//! How fast an autoscaler follows its recommendations.

use crate::engine::{Json, Value};

/// The longest that a stabilisation window or a policy looks back, in seconds.
const MEMORY: i64 = 3600;

/// Recent recommendations and changes of scale, each with its time.
#[derive(Default)]
pub struct History {
    recommended: Vec<(i64, i64)>,
    changes: Vec<(i64, i64)>,
}

fn recent(entries: &[(i64, i64)], seconds: i64, now: i64) -> impl Iterator<Item = i64> {
    entries
        .iter()
        .filter(move |(time, _)| *time > now.saturating_sub(seconds))
        .map(|(_, replicas)| *replicas)
}

impl History {
    /// A new history takes the present scale for the last recommendation, so that a restart hastens
    /// no scale-down.
    pub fn begin(&mut self, current: i64, now: i64) {
        if self.recommended.is_empty() {
            self.recommended.push((now, current));
        }
    }

    pub fn record_change(&mut self, from: i64, to: i64, now: i64) {
        self.changes
            .retain(|(time, _)| *time > now.saturating_sub(MEMORY));
        self.changes.push((now, to.saturating_sub(from)));
    }

    /// The recommendation that has held throughout the window. Without a `behavior` it is the
    /// window's highest.
    pub fn stabilise(
        &mut self,
        behavior: &Value,
        default_window: i64,
        current: i64,
        wanted: i64,
        now: i64,
    ) -> i64 {
        self.recommended
            .retain(|(time, _)| *time > now.saturating_sub(MEMORY.max(default_window)));
        let window =
            |way: &str, default: i64| behavior[way]["stabilizationWindowSeconds"].int_or(default);
        let highest = recent(&self.recommended, window("scaleDown", default_window), now)
            .fold(wanted, i64::max);
        let lowest = recent(&self.recommended, window("scaleUp", 0), now).fold(wanted, i64::min);
        self.recommended.push((now, wanted));
        if behavior.is_null() {
            highest
        } else {
            current.max(lowest).min(highest)
        }
    }

    /// As near to `wanted` as the policies allow.
    pub fn pace(&self, behavior: &Value, current: i64, wanted: i64, now: i64) -> i64 {
        if behavior.is_null() {
            return wanted.min(current.saturating_mul(2).max(4));
        }
        let is_up = wanted > current;
        let rules = &behavior[if is_up { "scaleUp" } else { "scaleDown" }];
        let limit = |policy: &Value| {
            let start = current
                .saturating_sub(recent(&self.changes, policy["periodSeconds"].int(), now).sum());
            let value = policy["value"].int();
            match (policy["type"] == "Pods", is_up) {
                (true, true) => start.saturating_add(value),
                (true, false) => start.saturating_sub(value),
                (false, true) => (start as f64 * (1.0 + value as f64 / 100.0)).ceil() as i64,
                (false, false) => (start as f64 * (1.0 - value as f64 / 100.0)) as i64,
            }
        };
        let limits = rules["policies"].items().iter().map(limit);
        let limit = match (rules["selectPolicy"].text(), is_up) {
            ("Disabled", _) => Some(current),
            ("Min", false) => limits.max(),
            ("Min", true) | (_, false) => limits.min(),
            (_, true) => limits.max(),
        };
        limit
            .unwrap_or(wanted)
            .clamp(current.min(wanted), current.max(wanted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::json;
    use crate::workloads::extremes::{count, for_seeds, pick};

    #[test]
    fn scaling_down_waits_out_the_window_and_policies_count_recent_changes() {
        let mut history = History::default();
        history.begin(8, 0);
        assert_eq!(
            [0, 299, 300].map(|now| history.stabilise(&Value::Null, 300, 8, 2, now)),
            [8, 8, 2]
        );
        assert_eq!(history.pace(&Value::Null, 3, 99, 300), 6);
        let policy = |kind, value| json!({"type": kind, "value": value, "periodSeconds": 60});
        let behavior =
            json!({"scaleDown": {"policies": [policy("Pods", 4), policy("Percent", 10)]}});
        history.record_change(80, 77, 300);
        assert_eq!(
            [301, 360].map(|now| history.pace(&behavior, 77, 1, now)),
            [72, 69]
        );
    }

    #[test]
    fn without_a_behavior_a_recent_peak_is_still_climbed_to() {
        let after_a_peak = |behavior: Value| {
            let mut history = History::default();
            history.stabilise(&behavior, 300, 2, 20, 0);
            history.stabilise(&behavior, 300, 4, 5, 15)
        };
        assert_eq!(
            [after_a_peak(Value::Null), after_a_peak(json!({}))],
            [20, 5]
        );
    }

    #[test]
    fn extreme_policies_never_pass_what_is_wanted() {
        for_seeds(1000, |rng| {
            let policy = json!({"type": pick(rng, &["Pods", "Percent"]), "value": count(rng), "periodSeconds": 1800});
            let rules = json!({"policies": [policy], "selectPolicy": pick(rng, &["Max", "Min", "Disabled"])});
            let (mut history, current, wanted) = (History::default(), count(rng), count(rng));
            history.record_change(count(rng), count(rng), 0);
            let paced = history.pace(
                &json!({"scaleUp": rules, "scaleDown": rules}),
                current,
                wanted,
                1,
            );
            assert!((current.min(wanted)..=current.max(wanted)).contains(&paced));
        });
    }
}
