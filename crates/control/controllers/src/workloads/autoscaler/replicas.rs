//! From a metric to a number of replicas. Amounts are in thousandths.
//!
//! The formulas round where upstream's do, since a difference in the last place can be a whole pod.

#![deny(clippy::indexing_slicing)]

/// By how much the ratio of usage to target may miss 1 without a change of scale.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub down: f64,
    pub up: f64,
}

impl Tolerance {
    fn covers(self, ratio: f64) -> bool {
        (1.0 - self.down..=1.0 + self.up).contains(&ratio)
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    /// A percentage of the pods' requests.
    Utilization(i64),
    AverageValue(i64),
}

/// One pod's part in one metric.
#[derive(Clone, Copy)]
pub struct Sample {
    /// Only a target of utilization reads it.
    pub request: i64,
    pub usage: Usage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Known(i64),
    /// It is starting, so what it uses says nothing of the load.
    Unready,
    Missing,
}

/// What some pods use together.
pub struct Load {
    pub average: i64,
    pub utilization: Option<i32>,
    /// Of usage to target.
    ratio: f64,
    pods: usize,
}

impl Load {
    /// Of the pods for which `usage` gives an amount. `None` if there are none, or they request
    /// nothing.
    fn of(
        samples: &[Sample],
        target: Target,
        usage: impl Fn(&Sample) -> Option<i64>,
    ) -> Option<Self> {
        let counted: Vec<_> = samples
            .iter()
            .filter_map(|sample| Some((usage(sample)?, sample.request)))
            .collect();
        let used: i128 = counted.iter().map(|(used, _)| i128::from(*used)).sum();
        let requested: i128 = counted
            .iter()
            .map(|(_, request)| i128::from(*request))
            .sum();
        let average = used.checked_div(counted.len() as i128)? as i64;
        let (utilization, ratio) = match target {
            Target::AverageValue(target) => (None, average as f64 / target as f64),
            Target::Utilization(target) => {
                let percent = i32::try_from(used.saturating_mul(100).checked_div(requested)?)
                    .unwrap_or(i32::MAX);
                (Some(percent), f64::from(percent) / target as f64)
            }
        };
        Some(Self {
            average,
            utilization,
            ratio,
            pods: counted.len(),
        })
    }
}

fn round_up(replicas: f64) -> i64 {
    (replicas.ceil() as i32).max(0).into()
}

/// For a metric that each pod has. Returns the load that is known too, or `None` if none is.
pub fn from_pods(
    current: i64,
    samples: &[Sample],
    target: Target,
    tolerance: Tolerance,
) -> Option<(i64, Load)> {
    let known = |sample: &Sample| {
        if let Usage::Known(used) = sample.usage {
            Some(used)
        } else {
            None
        }
    };
    let seen = Load::of(samples, target, known)?;
    let (is_rising, is_falling) = (seen.ratio > 1.0, seen.ratio < 1.0);
    let has = |usage| samples.iter().any(|sample| sample.usage == usage);
    if !(has(Usage::Missing) || (is_rising && has(Usage::Unready))) {
        let replicas = if tolerance.covers(seen.ratio) {
            current
        } else {
            round_up(seen.ratio * seen.pods as f64)
        };
        return Some((replicas, seen));
    }
    // What isn't known is taken to speak against the change.
    let careful = Load::of(samples, target, |sample| match (sample.usage, target) {
        (Usage::Known(used), _) => Some(used),
        _ if is_rising => Some(0),
        (Usage::Missing, Target::AverageValue(target)) if is_falling => Some(target),
        (Usage::Missing, Target::Utilization(target)) if is_falling => {
            Some(sample.request.saturating_mul(target.max(100)) / 100)
        }
        _ => None,
    })?;
    let replicas = round_up(careful.ratio * careful.pods as f64);
    let is_reversed = (careful.ratio > 1.0 && (is_falling || replicas < current))
        || (careful.ratio < 1.0 && (is_rising || replicas > current));
    Some((
        if is_reversed || tolerance.covers(careful.ratio) {
            current
        } else {
            replicas
        },
        seen,
    ))
}

/// For one value that should fall as more pods are ready, such as a latency.
pub fn from_value(
    current: i64,
    ready: usize,
    value: i64,
    target: i64,
    tolerance: Tolerance,
) -> i64 {
    match value as f64 / target as f64 {
        ratio if current == 0 => round_up(ratio),
        ratio if tolerance.covers(ratio) => current,
        ratio => round_up(ratio * ready as f64),
    }
}

/// For one value that the `running` pods share, such as the length of a queue.
pub fn from_shared_value(
    running: i64,
    value: i64,
    target_for_each: i64,
    tolerance: Tolerance,
) -> i64 {
    let (value, target) = (value as f64, target_for_each as f64);
    if tolerance.covers(value / (target * running as f64)) {
        running
    } else {
        round_up(value / target)
    }
}

#[cfg(test)]
mod tests {
    use super::Usage::{Known, Missing, Unready};
    use super::*;
    use crate::workloads::extremes::{LARGEST, count, for_seeds, pick};

    const TOLERANCE: Tolerance = Tolerance { down: 0.1, up: 0.1 };

    /// Each pod requests 1000, and should use half.
    fn replicas(current: i64, usages: &[Usage]) -> Option<i64> {
        let samples: Vec<_> = usages
            .iter()
            .map(|usage| Sample {
                request: 1000,
                usage: *usage,
            })
            .collect();
        from_pods(current, &samples, Target::Utilization(50), TOLERANCE)
            .map(|(replicas, _)| replicas)
    }

    #[test]
    fn what_is_unknown_speaks_against_a_change() {
        assert_eq!(
            [
                replicas(2, &[Known(1000); 2]),
                replicas(5, &[Known(100); 5])
            ],
            [Some(4), Some(1)]
        );
        assert_eq!(
            [
                replicas(2, &[Known(1000), Unready]),
                replicas(2, &[Known(50), Missing])
            ],
            [Some(2); 2]
        );
        assert_eq!(replicas(1, &[Unready]), None);
    }

    #[test]
    fn utilization_counts_in_whole_percent() {
        assert_eq!(
            [
                replicas(2, &[Known(559); 2]),
                replicas(2, &[Known(1009); 2])
            ],
            [Some(2), Some(4)]
        );
    }

    #[test]
    fn with_all_metrics_known_the_pods_that_exist_set_the_count() {
        assert_eq!(replicas(10, &[Known(1000); 2]), Some(4));
    }

    #[test]
    fn single_values() {
        assert_eq!(
            [0, 4].map(|current| from_value(current, 3, 250, 100, TOLERANCE)),
            [3, 8]
        );
        assert_eq!(
            [0, 5, 6].map(|running| from_shared_value(running, 520, 100, TOLERANCE)),
            [6, 5, 6]
        );
    }

    #[test]
    fn extreme_metrics_give_a_valid_count() {
        for_seeds(2000, |rng| {
            let [one, other, target] =
                [(); 3].map(|()| pick(rng, &[i64::MIN, -1, 0, 1, 1000, i64::MAX]));
            let sample = |_| Sample {
                request: other.max(0),
                usage: pick(rng, &[Known(one), Known(1), Unready, Missing]),
            };
            let samples: Vec<_> = (0..3).map(sample).collect();
            let (current, percent) = (count(rng), count(rng).max(1));
            let targets = [
                Target::Utilization(percent),
                Target::AverageValue(target.max(1)),
            ];
            let of_pods = targets
                .iter()
                .filter_map(|target| from_pods(current, &samples, *target, TOLERANCE));
            let of_values = [
                from_value(current, 3, one, target, TOLERANCE),
                from_shared_value(current, one, target, TOLERANCE),
            ];
            assert!(
                of_pods
                    .map(|(replicas, _)| replicas)
                    .chain(of_values)
                    .all(|it| (0..=LARGEST).contains(&it))
            );
        });
    }
}
