//! How soon to look at the node again.

use std::time::Duration;

use super::{
    signal::{Readings, Signal},
    thresholds::Rule,
};

/// While a threshold is near, and getting nearer.
const HURRIED: Duration = Duration::from_millis(50);
/// While one is near or met, and nothing moves.
const WATCHFUL: Duration = Duration::from_millis(500);
const RELAXED: Duration = Duration::from_secs(2);

/// How much of it a busy node can use up in a second.
fn speed(signal: Signal) -> f64 {
    match signal {
        Signal::Memory | Signal::PodsMemory => (2u64 << 30) as f64,
        Signal::NodeBytes | Signal::ImageBytes | Signal::ContainerBytes => (1u64 << 30) as f64,
        Signal::NodeInodes | Signal::ImageInodes | Signal::ContainerInodes => 100_000.0,
        Signal::Pids | Signal::PodsPids => 10_000.0,
    }
}

/// The time in which the nearest threshold could be reached.
pub fn pause(rules: &[Rule], before: &Readings, now: &Readings) -> Duration {
    let pause = |rule: &Rule| {
        let level = now.get(rule.signal)?;
        let headroom = level.available.saturating_sub(rule.threshold(level));
        let lost = before
            .get(rule.signal)
            .map_or(0, |before| before.available.saturating_sub(level.available));
        let least = if headroom > 0 && lost > headroom / 50 {
            HURRIED
        } else {
            WATCHFUL
        };
        Some(Duration::from_secs_f64(headroom as f64 / speed(rule.signal)).max(least))
    };
    rules.iter().filter_map(pause).fold(RELAXED, Duration::min)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::{MIB, thresholds::rules};

    #[test]
    fn quickens_as_headroom_shrinks_and_calms_when_it_stops() {
        let rules = rules(&[("memory.available", "100Mi")], &[], &[]);
        let at = |mebibytes| Readings::of(&[(Signal::Memory, mebibytes * MIB, 1 << 40)]);
        let steps = [
            (9000, 9000),
            (9000, 2148),
            (2148, 612),
            (612, 110),
            (110, 110),
            (110, 90),
        ];
        let pauses = steps.map(|(before, now)| pause(&rules, &at(before), &at(now)).as_millis());
        assert_eq!(pauses, [2000, 1000, 250, 50, 500, 500]);
        assert_eq!(pause(&[], &at(0), &at(0)), RELAXED);
    }
}
