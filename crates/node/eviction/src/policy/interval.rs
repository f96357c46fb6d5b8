//! How long the eviction manager may wait before it reads the signals again.
//!
//! kubelet polls at a fixed interval. Here the interval shrinks as a threshold comes near, so that
//! an idle node does little work and a pod that grows fast is still caught in time.

use std::time::Duration;

use super::{
    signal::{Observations, Signal},
    thresholds::ThresholdState,
};

/// The shortest interval while a threshold is near and getting nearer.
const APPROACHING: Duration = Duration::from_millis(50);
/// The shortest interval while a threshold is near or met, and the signal is steady.
const STEADY: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(2);

/// How much of the signal's resource a busy node can use up in a second.
fn max_consumption_rate(signal: Signal) -> f64 {
    match signal {
        Signal::MemoryAvailable | Signal::AllocatableMemoryAvailable => (2u64 << 30) as f64,
        Signal::NodeFsAvailable | Signal::ImageFsAvailable | Signal::ContainerFsAvailable => {
            (1u64 << 30) as f64
        }
        Signal::NodeFsInodesFree | Signal::ImageFsInodesFree | Signal::ContainerFsInodesFree => {
            100_000.0
        }
        Signal::PidAvailable | Signal::AllocatablePidAvailable => 10_000.0,
    }
}

/// Returns the time in which the nearest threshold could be reached.
pub fn next_interval(
    states: &[ThresholdState],
    before: &Observations,
    now: &Observations,
) -> Duration {
    let time_to_threshold = |state: &ThresholdState| {
        let observation = now.get(state.signal)?;
        let headroom = observation
            .available
            .saturating_sub(state.threshold(observation));
        let lost = before.get(state.signal).map_or(0, |before| {
            before.available.saturating_sub(observation.available)
        });
        let least = if headroom > 0 && lost > headroom / 50 {
            APPROACHING
        } else {
            STEADY
        };
        let seconds = headroom as f64 / max_consumption_rate(state.signal);
        Some(Duration::from_secs_f64(seconds).max(least))
    };
    states
        .iter()
        .filter_map(time_to_threshold)
        .fold(LONGEST, Duration::min)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{MIB, thresholds::states};

    #[test]
    fn quickens_as_headroom_shrinks_and_calms_when_it_stops() {
        let states = states(&[("memory.available", "100Mi")], &[], &[]);
        let at =
            |mebibytes| Observations::of(&[(Signal::MemoryAvailable, mebibytes * MIB, 1 << 40)]);
        let steps = [
            (9000, 9000),
            (9000, 2148),
            (2148, 612),
            (612, 110),
            (110, 110),
            (110, 90),
        ];
        let intervals =
            steps.map(|(before, now)| next_interval(&states, &at(before), &at(now)).as_millis());
        assert_eq!(intervals, [2000, 1000, 250, 50, 500, 500]);
        assert_eq!(next_interval(&[], &at(0), &at(0)), LONGEST);
    }
}
