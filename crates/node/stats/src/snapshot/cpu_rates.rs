//! Computes `usageNanoCores` without polling. The rate is taken since the previous request or, if
//! there was none, over a short wait.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{NodeSnapshot, key};
use crate::kernel::StatsReader;

/// While the previous sample is younger than this, its rate is reused.
const MIN_AGE: Duration = Duration::from_secs(1);
/// An older sample says too little about the present.
const MAX_AGE: Duration = Duration::from_secs(90);

/// The latest sample of each cgroup.
#[derive(Default)]
pub struct CpuRates(HashMap<u64, Sample>);

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    nanos: u64,
    rate: Option<u64>,
}

impl Sample {
    /// Computes this sample's rate since `old`, or returns `old` if it is no older than `least`.
    fn after(self, old: Option<Self>, least: Duration) -> Self {
        let Some(old) = old.filter(|old| old.nanos <= self.nanos && self.at - old.at <= MAX_AGE)
        else {
            return self;
        };
        let passed = self.at - old.at;
        if passed <= least {
            return old;
        }
        Self {
            rate: Some(((self.nanos - old.nanos) as f64 / passed.as_secs_f64()) as u64),
            ..self
        }
    }
}

impl CpuRates {
    /// The wait before [`Self::resample`]. It spans whole periods of the CPU quota, so that a
    /// throttled container's rate comes out right.
    pub const RESAMPLE_DELAY: Duration = Duration::from_millis(300);

    /// Fills in the rates that earlier samples give. Returns whether every cgroup got one.
    pub fn apply(&mut self, snapshot: &mut NodeSnapshot) -> bool {
        let mut kept = HashMap::with_capacity(self.0.len());
        for stats in snapshot.cgroups_mut() {
            let key = key(stats.cgroup.path());
            let now = Sample {
                at: stats.at,
                nanos: stats.cpu.nanos,
                rate: None,
            };
            let sample = now.after(self.0.get(&key).copied(), MIN_AGE);
            stats.nano_cores = sample.rate;
            kept.insert(key, sample);
        }
        self.0 = kept;
        self.0.values().all(|sample| sample.rate.is_some())
    }

    /// Reads the CPU time again of the cgroups that have no rate yet. It blocks.
    pub fn resample(&mut self, reader: &StatsReader, snapshot: &mut NodeSnapshot) {
        for stats in snapshot
            .cgroups_mut()
            .filter(|stats| stats.nano_cores.is_none())
        {
            let path = stats.cgroup.path();
            let nanos = if path == "/" {
                reader.node_cpu()
            } else {
                stats.cgroup.cpu_time()
            };
            if let Some((nanos, sample)) = nanos.zip(self.0.get_mut(&key(path))) {
                *sample = Sample {
                    at: Instant::now(),
                    nanos,
                    rate: None,
                }
                .after(Some(*sample), Duration::ZERO);
                stats.nano_cores = sample.rate;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_takes_a_sample_of_the_right_age_from_the_same_group() {
        let old = Sample {
            at: Instant::now(),
            nanos: 1_000,
            rate: Some(7),
        };
        let rate = |millis, nanos| {
            Sample {
                at: old.at + Duration::from_millis(millis),
                nanos,
                rate: None,
            }
            .after(Some(old), MIN_AGE)
            .rate
        };
        assert_eq!(rate(2_000, 1_000_001_000), Some(500_000_000));
        assert_eq!(rate(10, 2_000), Some(7));
        assert_eq!(rate(100_000, 2_000), None);
        assert_eq!(rate(2_000, 999), None);
    }
}
