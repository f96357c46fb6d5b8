//! The formulas from a metric to a number of replicas. All amounts are in thousandths.
//!
//! They round where upstream's do, because a difference in the last place can be a whole pod.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;
use plimsoll_model::Quantity;

use crate::views::horizontal_pod_autoscaler::Behavior;

/// By how much the ratio of usage to target may miss 1 without a change of scale.
#[derive(Clone, Copy)]
pub struct Tolerance {
    down: f64,
    up: f64,
}

impl Tolerance {
    /// `default` holds for each direction in which the autoscaler sets no tolerance of its own.
    pub fn new(behavior: Option<&Behavior>, default: f64) -> Self {
        let or_default = |own: Option<&ApiQuantity>| own.map_or(default, fraction);
        Self {
            down: or_default(behavior.and_then(|it| it.scale_down.tolerance.as_ref())),
            up: or_default(behavior.and_then(|it| it.scale_up.tolerance.as_ref())),
        }
    }

    pub fn covers(self, ratio: f64) -> bool {
        (1.0 - self.down..=1.0 + self.up).contains(&ratio)
    }
}

/// A tolerance as a number. It may be finer than the thousandths that a [`Quantity`] rounds up to.
fn fraction(tolerance: &ApiQuantity) -> f64 {
    let scaled = |(suffix, scale): (&str, f64)| {
        let number: f64 = tolerance.0.strip_suffix(suffix)?.parse().ok()?;
        Some(number * scale)
    };
    let scales = [("n", 1e-9), ("u", 1e-6), ("m", 1e-3), ("", 1.0)];
    let small = scales.into_iter().find_map(scaled);
    small.unwrap_or_else(|| Quantity::of(tolerance).value() as f64)
}

/// The target of a metric that each pod has.
#[derive(Clone, Copy)]
pub enum PodTarget {
    /// A percentage of the pods' requests.
    Utilization(i64),
    AverageValue(i64),
}

/// One pod's part in one metric.
#[derive(Clone, Copy)]
pub struct PodSample {
    /// Only a target of utilization reads it.
    pub request: i64,
    pub usage: PodUsage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PodUsage {
    Known(i64),
    /// The pod is starting, so what it uses says nothing of the load.
    Unready,
    /// The metrics API has no figure for the pod.
    Missing,
}

/// What some pods use on average.
pub struct AverageUsage {
    pub average: i64,
    /// As a percentage of their requests, if the target is one.
    pub utilization: Option<i32>,
    ratio_to_target: f64,
    pods: usize,
}

impl AverageUsage {
    /// The average of the pods for which `usage` gives an amount. `None` if there are none, or if
    /// they request nothing and the target is a utilization.
    fn of(
        samples: &[PodSample],
        target: PodTarget,
        usage: impl Fn(&PodSample) -> Option<i64>,
    ) -> Option<Self> {
        let counted = samples.iter().filter(|sample| usage(sample).is_some());
        let pods = counted.clone().count();
        let requested: i128 = counted.map(|sample| i128::from(sample.request)).sum();
        let used: i128 = samples.iter().filter_map(&usage).map(i128::from).sum();
        let average = used.checked_div(pods as i128)? as i64;
        let (utilization, ratio_to_target) = match target {
            PodTarget::AverageValue(target) => (None, average as f64 / target as f64),
            PodTarget::Utilization(target) => {
                let percent = used.saturating_mul(100).checked_div(requested)?;
                let percent = i32::try_from(percent).unwrap_or(i32::MAX);
                (Some(percent), f64::from(percent) / target as f64)
            }
        };
        Some(Self {
            average,
            utilization,
            ratio_to_target,
            pods,
        })
    }

    /// The replicas that would bring the average to the target.
    fn replicas(&self) -> i64 {
        round_up(self.ratio_to_target * self.pods as f64)
    }
}

fn round_up(replicas: f64) -> i64 {
    (replicas.ceil() as i32).max(0).into()
}

/// The replicas for a metric that each pod has, and the average of the pods whose usage is known.
/// `None` if there is no such average.
pub fn from_pods(
    current: i64,
    samples: &[PodSample],
    target: PodTarget,
    tolerance: Tolerance,
) -> Option<(i64, AverageUsage)> {
    let known = AverageUsage::of(samples, target, |sample| match sample.usage {
        PodUsage::Known(used) => Some(used),
        PodUsage::Unready | PodUsage::Missing => None,
    })?;
    let is_rising = known.ratio_to_target > 1.0;
    let is_falling = known.ratio_to_target < 1.0;
    let any_is = |usage| samples.iter().any(|sample| sample.usage == usage);
    let has_unknowns = any_is(PodUsage::Missing) || (is_rising && any_is(PodUsage::Unready));
    if !has_unknowns {
        let is_tolerated = tolerance.covers(known.ratio_to_target);
        let replicas = if is_tolerated {
            current
        } else {
            known.replicas()
        };
        return Some((replicas, known));
    }
    // Each pod whose usage isn't known is given the usage that speaks against the change.
    let cautious = AverageUsage::of(samples, target, |sample| match (sample.usage, target) {
        (PodUsage::Known(used), _) => Some(used),
        _ if is_rising => Some(0),
        (PodUsage::Missing, PodTarget::AverageValue(target)) if is_falling => Some(target),
        (PodUsage::Missing, PodTarget::Utilization(target)) if is_falling => {
            Some(sample.request.saturating_mul(target.max(100)) / 100)
        }
        _ => None,
    })?;
    let ratio = cautious.ratio_to_target;
    let replicas = cautious.replicas();
    let is_reversed = (ratio > 1.0 && (is_falling || replicas < current))
        || (ratio < 1.0 && (is_rising || replicas > current));
    if is_reversed || tolerance.covers(ratio) {
        return Some((current, known));
    }
    Some((replicas, known))
}

/// The replicas for one value that should fall as more pods are ready, such as a latency.
pub fn from_value(
    current: i64,
    ready_pods: usize,
    value: i64,
    target: i64,
    tolerance: Tolerance,
) -> i64 {
    match value as f64 / target as f64 {
        ratio if current == 0 => round_up(ratio),
        ratio if tolerance.covers(ratio) => current,
        ratio => round_up(ratio * ready_pods as f64),
    }
}

/// The replicas for one value that is divided among `pods`, such as the length of a queue.
pub fn from_value_per_pod(pods: i64, value: i64, target_per_pod: i64, tolerance: Tolerance) -> i64 {
    let value = value as f64;
    let target = target_per_pod as f64;
    if tolerance.covers(value / (target * pods as f64)) {
        pods
    } else {
        round_up(value / target)
    }
}

#[cfg(test)]
mod tests {
    use super::PodUsage::{Known, Missing, Unready};
    use super::*;
    use crate::testing::extremes::{LARGEST, count, for_seeds, pick};

    const TOLERANCE: Tolerance = Tolerance { down: 0.1, up: 0.1 };

    /// Each pod requests 1000, and should use half.
    fn replicas(current: i64, usages: &[PodUsage]) -> Option<i64> {
        let sample = |&usage| PodSample {
            request: 1000,
            usage,
        };
        let samples: Vec<_> = usages.iter().map(sample).collect();
        let (replicas, _) = from_pods(current, &samples, PodTarget::Utilization(50), TOLERANCE)?;
        Some(replicas)
    }

    #[test]
    fn what_is_unknown_speaks_against_a_change() {
        assert_eq!(replicas(2, &[Known(1000); 2]), Some(4));
        assert_eq!(replicas(5, &[Known(100); 5]), Some(1));
        assert_eq!(replicas(2, &[Known(1000), Unready]), Some(2));
        assert_eq!(replicas(2, &[Known(50), Missing]), Some(2));
        assert_eq!(replicas(1, &[Unready]), None);
    }

    #[test]
    fn each_direction_has_its_own_tolerance_however_fine() {
        for (up, down, covered, not_covered) in [
            (Some("10m"), None, [0.9, 1.01], [0.89, 1.011]),
            (None, Some("500m"), [0.5, 1.1], [0.49, 1.11]),
            (Some("0"), Some("0"), [1.0, 1.0], [0.9999, 1.0001]),
            (
                Some("500u"),
                Some("5e-4"),
                [0.9996, 1.0004],
                [0.9994, 1.0006],
            ),
            (Some("1k"), Some("1n"), [1.0, 1001.0], [0.9999, 1002.0]),
        ] {
            let rules =
                serde_json::json!({"scaleUp": {"tolerance": up}, "scaleDown": {"tolerance": down}});
            let tolerance = Tolerance::new(Some(&crate::testing::view(&rules)), 0.1);
            let covers = |ratio| tolerance.covers(ratio);
            assert_eq!(covered.map(covers), [true; 2], "{rules}");
            assert_eq!(not_covered.map(covers), [false; 2], "{rules}");
        }
    }

    #[test]
    fn utilization_counts_in_whole_percent() {
        assert_eq!(replicas(2, &[Known(559); 2]), Some(2));
        assert_eq!(replicas(2, &[Known(1009); 2]), Some(4));
    }

    #[test]
    fn with_all_metrics_known_the_pods_that_exist_set_the_count() {
        assert_eq!(replicas(10, &[Known(1000); 2]), Some(4));
    }

    #[test]
    fn a_single_value_scales_by_its_ratio_to_the_target() {
        let by_value = |current| from_value(current, 3, 250, 100, TOLERANCE);
        assert_eq!([0, 4].map(by_value), [3, 8]);
        let per_pod = |pods| from_value_per_pod(pods, 520, 100, TOLERANCE);
        assert_eq!([0, 5, 6].map(per_pod), [6, 5, 6]);
    }

    #[test]
    fn extreme_metrics_give_a_valid_count() {
        let amounts = [i64::MIN, -1, 0, 1, 1000, i64::MAX];
        for_seeds(2000, |rng| {
            let value = pick(rng, &amounts);
            let request = pick(rng, &amounts).max(0);
            let target = pick(rng, &amounts);
            let sample = |_| PodSample {
                request,
                usage: pick(rng, &[Known(value), Known(1), Unready, Missing]),
            };
            let samples: Vec<_> = (0..3).map(sample).collect();
            let current = count(rng);
            let mut counts = vec![
                from_value(current, 3, value, target, TOLERANCE),
                from_value_per_pod(current, value, target, TOLERANCE),
            ];
            for target in [
                PodTarget::Utilization(count(rng).max(1)),
                PodTarget::AverageValue(target.max(1)),
            ] {
                let found = from_pods(current, &samples, target, TOLERANCE);
                counts.extend(found.map(|(replicas, _)| replicas));
            }
            assert!(counts.iter().all(|count| (0..=LARGEST).contains(count)));
        });
    }
}
