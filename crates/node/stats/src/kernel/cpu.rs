//! Reads a cgroup's CPU time, its limit, and how much that limit has throttled it.

use plimsoll_node_host::cgroups::Version;

use super::{
    Cgroup,
    text::{self, fields},
};

/// The CPU time that a cgroup has used since it was created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuUsage {
    pub nanos: u64,
    pub throttling: Option<Throttling>,
}

/// The CFS throttling counters. They all stay 0 without a CPU limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Throttling {
    pub periods: u64,
    pub throttled_periods: u64,
    pub throttled_nanos: u64,
}

/// A cgroup's CPU settings, in the units of cgroup v1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuLimits {
    pub shares: u64,
    pub quota: Option<CfsQuota>,
}

/// The cgroup may run for `quota_micros` in each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CfsQuota {
    pub quota_micros: u64,
    pub period_micros: u64,
}

impl Cgroup {
    pub(crate) fn cpu_limits(&self) -> Option<CpuLimits> {
        let number = |file| self.number("cpu", file);
        Some(match self.version() {
            Version::V1 => CpuLimits {
                shares: number("cpu.shares")?,
                quota: number("cpu.cfs_quota_us").and_then(|quota_micros| {
                    Some(CfsQuota {
                        quota_micros,
                        period_micros: number("cpu.cfs_period_us")?,
                    })
                }),
            },
            Version::V2 => CpuLimits {
                // Weights from 1 to 10,000 stand for shares from 2 to 262,144.
                shares: 2 + number("cpu.weight")?.saturating_sub(1) * 262_142 / 9_999,
                quota: self.read("cpu", "cpu.max", |text| {
                    let (quota, period) = text.split_once(' ')?;
                    Some(CfsQuota {
                        quota_micros: text::number(quota)?,
                        period_micros: text::number(period)?,
                    })
                }),
            },
        })
    }

    /// The CPU time in nanoseconds. On v1 this reads one file less than [`Self::cpu`].
    pub fn cpu_time(&self) -> Option<u64> {
        match self.version() {
            Version::V1 => self.number("cpuacct", "cpuacct.usage"),
            Version::V2 => self.cpu().map(|cpu| cpu.nanos),
        }
    }

    pub fn cpu(&self) -> Option<CpuUsage> {
        let stat = self.read("cpu", "cpu.stat", |text| {
            let keys = [
                "usage_usec",
                "nr_periods",
                "nr_throttled",
                "throttled_usec",
                "throttled_time",
            ];
            let [micros, periods, throttled_periods, v2_micros, v1_nanos] = fields(text, keys);
            let throttling = Throttling {
                periods,
                throttled_periods,
                throttled_nanos: v2_micros * 1000 + v1_nanos,
            };
            Some(CpuUsage {
                nanos: micros * 1000,
                throttling: text.contains("nr_periods").then_some(throttling),
            })
        });
        match self.version() {
            Version::V1 => Some(CpuUsage {
                nanos: self.cpu_time()?,
                throttling: stat.and_then(|stat| stat.throttling),
            }),
            Version::V2 => stat,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_give_nanoseconds() {
        let v1 = [
            ("cpuacct.usage", "5000\n"),
            (
                "cpu.stat",
                "nr_periods 9\nnr_throttled 3\nthrottled_time 2000\n",
            ),
        ];
        let v2 = [(
            "cpu.stat",
            "usage_usec 5\nuser_usec 4\nnr_periods 9\nnr_throttled 3\nthrottled_usec 2\n",
        )];
        for (version, files) in [(Version::V1, &v1[..]), (Version::V2, &v2[..])] {
            let top = tempfile::tempdir().unwrap();
            let throttling = Some(Throttling {
                periods: 9,
                throttled_periods: 3,
                throttled_nanos: 2000,
            });
            assert_eq!(
                Cgroup::fake(top.path(), version, files).cpu(),
                Some(CpuUsage {
                    nanos: 5000,
                    throttling
                })
            );
        }
    }
}
