//! How many cores a cgroup is using, without polling: since the last request, or failing that, over
//! a short wait.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{Survey, key};
use crate::StatsReader;

/// A sample younger than this still gives the rate, and one older than that says too little about
/// now.
const YOUNGEST: Duration = Duration::from_secs(1);
const OLDEST: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Rates(HashMap<u64, Sample>);

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    nanos: u64,
    rate: Option<u64>,
}

impl Sample {
    fn after(self, old: Option<Self>, least: Duration) -> Self {
        let Some(old) = old.filter(|old| old.nanos <= self.nanos && self.at - old.at <= OLDEST)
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

impl Rates {
    /// The wait before [`Self::resample`]. Whole periods of the CPU quota keep a throttled
    /// container's rate true.
    pub const WAIT: Duration = Duration::from_millis(300);

    /// Fills in the rates that earlier samples give, and says whether that was all of them.
    pub fn apply(&mut self, survey: &mut Survey) -> bool {
        let mut kept = HashMap::with_capacity(self.0.len());
        for figures in survey.figures_mut() {
            let (key, now) = (
                key(figures.group.path()),
                Sample {
                    at: figures.at,
                    nanos: figures.cpu.nanos,
                    rate: None,
                },
            );
            let sample = now.after(self.0.get(&key).copied(), YOUNGEST);
            figures.nano_cores = sample.rate;
            kept.insert(key, sample);
        }
        self.0 = kept;
        self.0.values().all(|sample| sample.rate.is_some())
    }

    /// Reads the CPU time of the others again. Blocks.
    pub fn resample(&mut self, reader: &StatsReader, survey: &mut Survey) {
        for figures in survey
            .figures_mut()
            .filter(|figures| figures.nano_cores.is_none())
        {
            let path = figures.group.path();
            let nanos = if path == "/" {
                reader.node_cpu()
            } else {
                figures.group.cpu_time()
            };
            if let Some((nanos, sample)) = nanos.zip(self.0.get_mut(&key(path))) {
                *sample = Sample {
                    at: Instant::now(),
                    nanos,
                    rate: None,
                }
                .after(Some(*sample), Duration::ZERO);
                figures.nano_cores = sample.rate;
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
            .after(Some(old), YOUNGEST)
            .rate
        };
        assert_eq!(rate(2_000, 1_000_001_000), Some(500_000_000));
        assert_eq!(rate(10, 2_000), Some(7));
        assert_eq!(rate(100_000, 2_000), None);
        assert_eq!(rate(2_000, 999), None);
    }
}
