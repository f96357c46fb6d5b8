//! Summaries of latencies.

use std::time::Duration;

/// Quantiles in milliseconds. Each is the sample of the nearest rank, with no interpolation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

impl Quantiles {
    /// Returns `None` if there are no samples.
    pub fn of(samples: impl IntoIterator<Item = Duration>) -> Option<Self> {
        let mut sorted: Vec<_> = samples.into_iter().collect();
        sorted.sort_unstable();
        let at = |percent: usize| {
            let rank = (sorted.len() * percent).div_ceil(100);
            Some(millis(sorted[rank.checked_sub(1)?]))
        };
        Some(Self {
            p50: at(50)?,
            p95: at(95)?,
            p99: at(99)?,
            max: at(100)?,
        })
    }

    pub fn named(self) -> [(&'static str, f64); 4] {
        [
            ("p50", self.p50),
            ("p95", self.p95),
            ("p99", self.p99),
            ("max", self.max),
        ]
    }
}

/// A duration in milliseconds, cut to whole microseconds.
pub fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_the_nearest_ranks() {
        let quantiles = Quantiles::of((1..=200).rev().map(Duration::from_millis));
        assert_eq!(
            quantiles,
            Some(Quantiles {
                p50: 100.0,
                p95: 190.0,
                p99: 198.0,
                max: 200.0
            })
        );
    }

    #[test]
    fn one_sample_is_every_quantile_and_none_gives_none() {
        let quantiles = Quantiles::of([Duration::from_micros(1500)]);
        assert_eq!(
            quantiles,
            Some(Quantiles {
                p50: 1.5,
                p95: 1.5,
                p99: 1.5,
                max: 1.5
            })
        );
        assert_eq!(Quantiles::of([]), None);
    }
}
