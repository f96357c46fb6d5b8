//! From usage to a number of replicas, and how fast to get there.

use crate::engine::{Json, Value};

/// The longest that a stabilisation window or a policy looks back, in seconds.
const MEMORY: i64 = 3600;

/// One pod's part in one metric.
#[derive(Clone, Copy)]
pub struct Sample {
    /// What the pod would use at the target.
    pub target: f64,
    pub usage: Usage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Known(f64),
    /// It is starting, so what it uses says nothing of the load.
    Unready,
    /// With what to assume if that keeps the autoscaler from scaling down.
    Missing(f64),
}

/// `None` if no pod's usage is known. `tolerances` are for scaling down and up.
pub fn recommend(current: i64, samples: &[Sample], tolerances: [f64; 2]) -> Option<i64> {
    let ratio = |usage: &dyn Fn(Usage) -> Option<f64>| {
        let counted: Vec<_> = samples.iter().filter_map(|sample| Some((usage(sample.usage)?, sample.target))).collect();
        let (used, target) = counted.iter().fold((0.0, 0.0), |(used, target), it| (used + it.0, target + it.1));
        (target > 0.0).then(|| (used / target, counted.len() as f64))
    };
    let (seen, _) = ratio(&|usage| if let Usage::Known(used) = usage { Some(used) } else { None })?;
    // What isn't known is taken to speak against the change.
    let (careful, pods) = ratio(&|usage| match usage {
        Usage::Known(used) => Some(used),
        _ if seen > 1.0 => Some(0.0),
        Usage::Missing(assumed) => Some(assumed),
        Usage::Unready => None,
    })?;
    let replicas = (careful * pods - 1e-9).ceil().min(i32::MAX.into()) as i64;
    let is_near = (1.0 - tolerances[0]..=1.0 + tolerances[1]).contains(&careful);
    Some(if is_near || (seen > 1.0) != (careful > 1.0) || (careful > 1.0) != (replicas > current) {
        current
    } else {
        replicas
    })
}

/// Recent recommendations and changes of scale, each with its time.
#[derive(Default)]
pub struct History {
    recommended: Vec<(i64, i64)>,
    pub changes: Vec<(i64, i64)>,
}

impl History {
    /// The recommendation that has held throughout the window. A new history takes `current` for the last one.
    pub fn stabilise(&mut self, behavior: &Value, default_window: i64, current: i64, wanted: i64, now: i64) -> i64 {
        if self.recommended.is_empty() {
            self.recommended.push((now, current));
        }
        [&mut self.recommended, &mut self.changes]
            .into_iter()
            .for_each(|list| list.retain(|(at, _)| *at > now - MEMORY.max(default_window)));
        let within = |way: &str, default: i64| {
            let since = now - behavior[way]["stabilizationWindowSeconds"].int_or(default);
            self.recommended.iter().filter(move |(at, _)| *at > since).map(|(_, replicas)| *replicas)
        };
        let stable = current
            .max(within("scaleUp", 0).fold(wanted, i64::min))
            .min(within("scaleDown", default_window).fold(wanted, i64::max));
        self.recommended.push((now, wanted));
        stable
    }

    /// As near to `wanted` as the policies allow.
    pub fn pace(&self, behavior: &Value, current: i64, wanted: i64, now: i64) -> i64 {
        if behavior.is_null() {
            return wanted.min((2 * current).max(4));
        }
        let (rules, sign) = if wanted > current { (&behavior["scaleUp"], 1) } else { (&behavior["scaleDown"], -1) };
        let reach = |policy: &Value| {
            let recent = self.changes.iter().filter(|(at, _)| *at > now - policy["periodSeconds"].int());
            let start = current - recent.map(|(_, change)| change).sum::<i64>();
            let step = if policy["type"] == "Pods" {
                policy["value"].int()
            } else {
                (start * policy["value"].int() + 99) / 100
            };
            (sign * (start - current) + step).max(0)
        };
        let reaches = rules["policies"].items().iter().map(reach);
        let most = match rules["selectPolicy"].text() {
            "Disabled" => Some(0),
            "Min" => reaches.min(),
            _ => reaches.max(),
        };
        current + sign * (wanted - current).abs().min(most.unwrap_or(i64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::Usage::{Known, Missing, Unready};
    use super::*;
    use crate::engine::json;

    #[test]
    fn what_is_unknown_speaks_against_a_change() {
        let replicas = |usages: &[Usage]| {
            let samples: Vec<_> = usages.iter().map(|usage| Sample { target: 50.0, usage: *usage }).collect();
            recommend(usages.len() as i64, &samples, [0.1; 2])
        };
        assert_eq!(
            [replicas(&[Known(100.0); 2]), replicas(&[Known(54.0); 2]), replicas(&[Known(10.0); 5])],
            [4, 2, 1].map(Some)
        );
        assert_eq!([replicas(&[Known(100.0), Unready]), replicas(&[Known(5.0), Missing(100.0)])], [Some(2); 2]);
        assert_eq!(replicas(&[Unready]), None);
    }

    #[test]
    fn scaling_down_waits_out_the_window_and_policies_count_recent_changes() {
        let mut history = History::default();
        assert_eq!([0, 299, 300].map(|now| history.stabilise(&Value::Null, 300, 8, 2, now)), [8, 8, 2]);
        assert_eq!(history.pace(&Value::Null, 3, 99, 300), 6);
        let policies = json!([{"type": "Pods", "value": 4, "periodSeconds": 60}, {"type": "Percent", "value": 10, "periodSeconds": 60}]);
        history.changes.push((300, -3));
        assert_eq!(
            [301, 360].map(|now| history.pace(&json!({"scaleDown": {"policies": policies}}), 77, 1, now)),
            [72, 69]
        );
    }
}
