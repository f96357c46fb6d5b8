//! Whether the node's pods are thrashing its cache: reading the same pages from disk again and
//! again for lack of room.

use std::{collections::VecDeque, time::Duration};

use plimsoll_model::Uid;

use super::signal::{Level, Readings, Signal};

/// The time between samples.
pub const PERIOD: Duration = Duration::from_secs(2);
/// Bytes a second. Below this nothing is looked into.
const LEAST_RATE: f64 = (1 << 20) as f64;
/// The share of its time for which a pod must have waited for memory.
const LEAST_STALL: f64 = 0.1;
const LEAST_TIME: Duration = Duration::from_secs(10);
const MOST_SAMPLES: usize = 60;
/// How many times over the cache must have been read again. A file that is read once gives less
/// than two.
const TURNOVERS_WITH_STALLS: u64 = 2;
const TURNOVERS_WITHOUT: u64 = 4;

/// One pod's counters, in bytes and microseconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Counters {
    pub uid: Uid,
    /// Read again after the kernel had dropped it. On some kernels this is only an upper bound.
    pub refaults: u64,
    /// Of that, what had been dropped only just before. Only cgroup v2 tells.
    pub recent: Option<u64>,
    /// `None` without pressure stall information.
    pub stalled: Option<u64>,
    /// Whether the pod or a container of it is at its own limit, where evicting others wouldn't
    /// help.
    pub confined: bool,
}

/// What pods that are not at their own limit went through between two looks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub time: Duration,
    /// Bytes that were read again soon after they had been dropped.
    pub reread: u64,
    /// The worst pod's share of time spent waiting for memory.
    pub stall: Option<f64>,
}

/// The figures behind a finding of thrashing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thrashing {
    pub signal: Signal,
    pub level: Level,
    pub over: Sample,
}

impl Thrashing {
    /// Whether evicting a pod of this size would give the cache noticeably more room.
    pub fn is_eased_by(&self, usage: u64) -> bool {
        usage >= self.level.cache / 10
    }
}

/// The memory that has no room left for more cache: the pods' cgroup, or else the node.
pub fn full(readings: &Readings) -> Option<(Signal, Level)> {
    let levels =
        [Signal::PodsMemory, Signal::Memory].map(|signal| Some((signal, readings.get(signal)?)));
    levels
        .into_iter()
        .flatten()
        .find(|(_, level)| level.available.saturating_sub(level.cache) < level.capacity / 10)
}

pub fn is_notable(reread: u64, time: Duration) -> bool {
    reread as f64 >= LEAST_RATE * time.as_secs_f64()
}

/// `machine` is what the whole machine read again soon after dropping it, in that time.
pub fn sample(before: &[Counters], now: &[Counters], machine: u64, time: Duration) -> Sample {
    let (mut free, mut confined, mut stall) = (0, 0, None::<f64>);
    for now in now {
        let Some(before) = before.iter().find(|before| before.uid == now.uid) else {
            continue;
        };
        let bytes = |pod: &Counters| pod.recent.unwrap_or(pod.refaults);
        let reread = bytes(now).saturating_sub(bytes(before));
        if now.confined || before.confined {
            confined += reread;
            continue;
        }
        free += reread;
        if let Some((now, before)) = now.stalled.zip(before.stalled) {
            // A pod that only streams waits too, while it makes room.
            let waited = if reread > 0 {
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
    // Where only the machine's figure tells recent refaults from others, the confined pods' are all
    // taken to be recent.
    Sample {
        time,
        reread: free.min(machine.saturating_sub(confined)),
        stall,
    }
}

/// The latest samples of an unbroken run of bad ones.
#[derive(Debug, Default)]
pub struct Episode(VecDeque<Sample>);

impl Episode {
    /// Once it has lasted long enough, returns the whole episode, and begins anew.
    pub fn add(&mut self, sample: Sample, cache: u64) -> Option<Sample> {
        if !is_notable(sample.reread, sample.time)
            || sample.stall.is_some_and(|stall| stall < LEAST_STALL)
        {
            *self = Self::default();
            return None;
        }
        if self.0.len() == MOST_SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(sample);
        let time: Duration = self.0.iter().map(|sample| sample.time).sum();
        let reread: u64 = self.0.iter().map(|sample| sample.reread).sum();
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
        (time >= LEAST_TIME && reread / turnovers >= cache).then(|| {
            *self = Self::default();
            Sample {
                time,
                reread,
                stall: waited.map(|waited| waited / time.as_secs_f64()),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::MIB;

    /// A sample of pods that began at zero, each with its refaults, its stall in milliseconds and
    /// whether it is confined.
    fn of(pods: &[(u64, Option<u64>, bool)], machine: u64) -> (u64, Option<f64>) {
        let counters = |scale: u64| {
            Vec::from_iter(pods.iter().enumerate().map(
                |(index, &(refaults, stalled, confined))| Counters {
                    uid: Uid::new(index.to_string()),
                    refaults: refaults * scale,
                    recent: None,
                    stalled: stalled.map(|stalled| stalled * 1000 * scale),
                    confined,
                },
            ))
        };
        let sample = sample(&counters(0), &counters(1), machine, PERIOD);
        (sample.reread, sample.stall)
    }

    /// After how many samples, each of so many MiB and this stall, a cache of 100 MiB is found to
    /// thrash.
    fn found(samples: impl IntoIterator<Item = (u64, Option<f64>)>) -> Option<usize> {
        let mut episode = Episode::default();
        let mut add = |(reread, stall)| {
            episode.add(
                Sample {
                    time: PERIOD,
                    reread: reread * MIB,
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
        let level = Level {
            available: 100,
            capacity: 1000,
            cache: 100,
        };
        let found = Thrashing {
            signal: Signal::Memory,
            level,
            over: Sample {
                time: PERIOD,
                reread: 0,
                stall: None,
            },
        };
        assert_eq!([9, 10].map(|usage| found.is_eased_by(usage)), [false, true]);
    }

    #[test]
    fn memory_is_full_when_nearly_all_that_is_available_is_cache() {
        let at = |cache| {
            let mut readings = Readings::of(&[(Signal::PodsMemory, 900, 1000)]);
            readings.set(
                Signal::Memory,
                Some(Level {
                    available: 500,
                    capacity: 1000,
                    cache,
                }),
            );
            full(&readings).map(|(signal, _)| signal)
        };
        assert_eq!((at(400), at(401)), (None, Some(Signal::Memory)));
    }
}
