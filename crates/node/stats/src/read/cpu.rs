//! A cgroup's CPU time, and how its limit has held it back.

use plimsoll_node_host::cgroups::Version;

use super::{
    Cgroup,
    text::{self, fields},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    pub nanos: u64,
    pub throttling: Option<Throttling>,
}

/// All stay 0 without a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Throttling {
    pub periods: u64,
    pub throttled_periods: u64,
    pub throttled_nanos: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuLimits {
    pub shares: u64,
    /// So many microseconds in each period of so many.
    pub quota: Option<(u64, u64)>,
}

impl Cgroup {
    pub(crate) fn cpu_limits(&self) -> Option<CpuLimits> {
        let number = |file| self.number("cpu", file);
        Some(match self.version() {
            Version::V1 => CpuLimits {
                shares: number("cpu.shares")?,
                quota: number("cpu.cfs_quota_us")
                    .and_then(|quota| Some((quota, number("cpu.cfs_period_us")?))),
            },
            Version::V2 => CpuLimits {
                // Weights from 1 to 10,000 stand for shares from 2 to 262,144.
                shares: 2 + number("cpu.weight")?.saturating_sub(1) * 262_142 / 9_999,
                quota: self.read("cpu", "cpu.max", |text| {
                    let (quota, period) = text.split_once(' ')?;
                    text::number(quota).zip(text::number(period))
                }),
            },
        })
    }

    /// In nanoseconds.
    pub fn cpu_time(&self) -> Option<u64> {
        match self.version() {
            Version::V1 => self.number("cpuacct", "cpuacct.usage"),
            Version::V2 => self.cpu().map(|cpu| cpu.nanos),
        }
    }

    pub fn cpu(&self) -> Option<Cpu> {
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
            Some(Cpu {
                nanos: micros * 1000,
                throttling: text.contains("nr_periods").then_some(throttling),
            })
        });
        match self.version() {
            Version::V1 => Some(Cpu {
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
                Some(Cpu {
                    nanos: 5000,
                    throttling
                })
            );
        }
    }
}
