//! Decides whether pods are thrashing the page cache: reading the same pages from disk again and
//! again, because the cache has too little room.
//!
//! The cache counts as available memory, so no threshold would be met in this state.

use std::{collections::VecDeque, time::Duration};

use plimsoll_model::Uid;

use super::signal::{Observation, Observations, Signal};

/// The time between samples.
pub const PERIOD: Duration = Duration::from_secs(2);
/// The rate of refaults, in bytes a second, below which pods aren't examined.
const MIN_REFAULT_RATE: f64 = (1 << 20) as f64;
/// The share of its time that a pod must have spent waiting for memory.
const MIN_STALL: f64 = 0.1;
const MIN_DURATION: Duration = Duration::from_secs(10);
const MAX_SAMPLES: usize = 60;
/// How many times the cache's size must have been read again, with and without pressure stall
/// information. A file that is read once gives less than two.
const TURNOVERS_WITH_STALLS: u64 = 2;
const TURNOVERS_WITHOUT: u64 = 4;

/// One pod's counters, in bytes and microseconds.
#[derive(Clone, Debug, PartialEq)]
pub struct RefaultCounters {
    pub uid: Uid,
    /// Bytes read again after the kernel had dropped them. On some kernels this is an upper bound.
    pub refaults: u64,
    /// The part of `refaults` that had been dropped only just before. Only cgroup v2 reports it.
    pub recent: Option<u64>,
    /// The time spent waiting for memory. `None` without pressure stall information.
    pub stalled: Option<u64>,
    /// Whether the pod or one of its containers is at its own memory limit. Evicting other pods
    /// wouldn't help it.
    pub at_limit: bool,
}

/// The refaults and stalls, over some time, of the pods that aren't at their own limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RefaultSample {
    pub time: Duration,
    /// Bytes that were read again soon after they had been dropped.
    pub refaulted: u64,
    /// The worst pod's share of time spent waiting for memory.
    pub stall: Option<f64>,
}

/// The evidence that the cache is thrashing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thrashing {
    pub signal: Signal,
    pub observation: Observation,
    /// The totals over the whole episode.
    pub totals: RefaultSample,
}

impl Thrashing {
    /// Whether evicting a pod of this size would give the cache noticeably more room.
    pub fn is_eased_by(&self, usage: u64) -> bool {
        usage >= self.observation.cache / 10
    }
}

/// Returns the memory that has no room for more cache: the pods' cgroup, or else the node.
pub fn full_memory(observations: &Observations) -> Option<(Signal, Observation)> {
    let levels = [Signal::AllocatableMemoryAvailable, Signal::MemoryAvailable]
        .map(|signal| Some((signal, observations.get(signal)?)));
    levels.into_iter().flatten().find(|(_, observation)| {
        observation.available.saturating_sub(observation.cache) < observation.capacity / 10
    })
}

/// Whether so many refaulted bytes in this time are enough to look into.
pub fn is_significant(refaulted: u64, time: Duration) -> bool {
    refaulted as f64 >= MIN_REFAULT_RATE * time.as_secs_f64()
}

/// Compares two readings of the pods' counters. `machine` is the whole machine's recent refaults,
/// in bytes, over the `time` between them.
pub fn sample(
    before: &[RefaultCounters],
    now: &[RefaultCounters],
    machine: u64,
    time: Duration,
) -> RefaultSample {
    let mut below_limit = 0;
    let mut at_limit = 0;
    let mut stall: Option<f64> = None;
    for now in now {
        let Some(before) = before.iter().find(|before| before.uid == now.uid) else {
            continue;
        };
        let bytes = |pod: &RefaultCounters| pod.recent.unwrap_or(pod.refaults);
        let refaulted = bytes(now).saturating_sub(bytes(before));
        if now.at_limit || before.at_limit {
            at_limit += refaulted;
            continue;
        }
        below_limit += refaulted;
        if let Some((now, before)) = now.stalled.zip(before.stalled) {
            // A pod that only streams a file also waits while room is made, which isn't thrashing.
            let waited = if refaulted > 0 {
                now.saturating_sub(before)
            } else {
                0
            };
            let share = Duration::from_micros(waited)
                .div_duration_f64(time)
                .min(1.0);
            stall = Some(stall.map_or(share, |worst| worst.max(share)));
        }
    }
    // Where only the machine's counter tells recent refaults from others, all those of pods at
    // their limit are taken to be recent.
    RefaultSample {
        time,
        refaulted: below_limit.min(machine.saturating_sub(at_limit)),
        stall,
    }
}

/// The latest samples in an unbroken run of samples that show thrashing.
#[derive(Debug, Default)]
pub struct Episode(VecDeque<RefaultSample>);

impl Episode {
    /// Adds a sample. Once the episode has lasted long enough and has turned over a cache of this
    /// size, returns its totals and starts a new episode.
    pub fn add(&mut self, sample: RefaultSample, cache: u64) -> Option<RefaultSample> {
        if !is_significant(sample.refaulted, sample.time)
            || sample.stall.is_some_and(|stall| stall < MIN_STALL)
        {
            *self = Self::default();
            return None;
        }
        if self.0.len() == MAX_SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(sample);
        let time: Duration = self.0.iter().map(|sample| sample.time).sum();
        let refaulted: u64 = self.0.iter().map(|sample| sample.refaulted).sum();
        let waited: Option<f64> = self
            .0
            .iter()
            .map(|sample| Some(sample.stall? * sample.time.as_secs_f64()))
            .sum();
        let turnovers = if waited.is_some() {
            TURNOVERS_WITH_STALLS
        } else {
            TURNOVERS_WITHOUT
        };
        if time < MIN_DURATION || refaulted / turnovers < cache {
            return None;
        }
        *self = Self::default();
        Some(RefaultSample {
            time,
            refaulted,
            stall: waited.map(|waited| waited / time.as_secs_f64()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::MIB;

    /// Samples pods whose counters began at zero. Each is given as its refaults, its stall in
    /// milliseconds and whether it is at its limit.
    fn of(pods: &[(u64, Option<u64>, bool)], machine: u64) -> (u64, Option<f64>) {
        let counters = |scale: u64| {
            Vec::from_iter(pods.iter().enumerate().map(
                |(index, &(refaults, stalled, at_limit))| RefaultCounters {
                    uid: Uid::new(index.to_string()),
                    refaults: refaults * scale,
                    recent: None,
                    stalled: stalled.map(|stalled| stalled * 1000 * scale),
                    at_limit,
                },
            ))
        };
        let sample = sample(&counters(0), &counters(1), machine, PERIOD);
        (sample.refaulted, sample.stall)
    }

    /// Returns after how many samples, each given as MiB and a stall, a cache of 100 MiB counts as
    /// thrashing.
    fn found(samples: impl IntoIterator<Item = (u64, Option<f64>)>) -> Option<usize> {
        let mut episode = Episode::default();
        let mut add = |(refaulted, stall)| {
            episode.add(
                RefaultSample {
                    time: PERIOD,
                    refaulted: refaulted * MIB,
                    stall,
                },
                100 * MIB,
            )
        };
        samples
            .into_iter()
            .position(|sample| add(sample).is_some())
            .map(|index| index + 1)
    }

    #[test]
    fn a_pod_at_its_own_limit_and_one_that_reads_a_file_once_count_for_nothing() {
        assert_eq!(
            of(&[(900, Some(1500), true), (0, Some(0), false)], 900),
            (0, Some(0.0))
        );
        assert_eq!(of(&[(5000, None, false)], 0), (0, None));
        assert_eq!(
            of(&[(900, None, true), (5000, None, false)], 900),
            (0, None)
        );
        assert_eq!(
            of(&[(0, Some(1000), false), (7, Some(20), false)], 7),
            (7, Some(0.01))
        );
    }

    #[test]
    fn the_others_are_added_up_and_the_worst_stall_counts() {
        let pods = [
            (900, Some(1500), true),
            (300, Some(500), false),
            (100, Some(1000), false),
        ];
        assert_eq!(of(&pods, 1300), (400, Some(0.5)));
    }

    #[test]
    fn it_takes_ten_unbroken_seconds() {
        let bad = (500, Some(0.5));
        assert_eq!(found([bad; 9]), Some(5));
        assert_eq!(
            found([bad, bad, bad, bad, (1, Some(0.5)), bad, bad, bad, bad]),
            None
        );
    }

    #[test]
    fn without_stall_figures_it_takes_more_and_without_stalls_it_never_does() {
        let after = [Some(0.5), None, Some(0.05)].map(|stall| found([(10, stall); 200]));
        assert_eq!(after, [Some(20), Some(40), None]);
    }

    #[test]
    fn a_trickle_never_adds_up() {
        assert_eq!(found([(3, Some(0.5)); 1000]), None);
    }

    #[test]
    fn a_tiny_pod_is_not_worth_evicting() {
        let observation = Observation {
            available: 100,
            capacity: 1000,
            cache: 100,
        };
        let found = Thrashing {
            signal: Signal::MemoryAvailable,
            observation,
            totals: RefaultSample {
                time: PERIOD,
                refaulted: 0,
                stall: None,
            },
        };
        assert_eq!([9, 10].map(|usage| found.is_eased_by(usage)), [false, true]);
    }

    #[test]
    fn memory_is_full_when_nearly_all_that_is_available_is_cache() {
        let at = |cache| {
            let mut observations =
                Observations::of(&[(Signal::AllocatableMemoryAvailable, 900, 1000)]);
            observations.set(
                Signal::MemoryAvailable,
                Some(Observation {
                    available: 500,
                    capacity: 1000,
                    cache,
                }),
            );
            full_memory(&observations).map(|(signal, _)| signal)
        };
        assert_eq!((at(400), at(401)), (None, Some(Signal::MemoryAvailable)));
    }
}
