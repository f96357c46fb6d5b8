//! A cgroup's limits, and how they are written for cgroup v1, for v2 and for systemd.

use super::Version;

const DEFAULT_PERIOD: u64 = 100_000;
const MIN_SHARES: u64 = 2;
const MAX_SHARES: u64 = 1 << 18;
/// The kernel refuses a higher `pids.max`.
const MAX_PIDS: u64 = 1 << 22;

/// The limits of a pod's cgroup or a QoS cgroup. `None` or a negative number means no limit.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct CgroupLimits {
    /// 1024 for each CPU requested.
    pub cpu_shares: u64,
    pub cpu_quota_us: Option<i64>,
    pub cpu_period_us: u64,
    pub memory_bytes: Option<i64>,
    pub pids: Option<i64>,
}

/// The limits of a BestEffort pod: the lowest CPU weight, and no limit.
impl Default for CgroupLimits {
    fn default() -> Self {
        Self {
            cpu_shares: MIN_SHARES,
            cpu_quota_us: None,
            cpu_period_us: DEFAULT_PERIOD,
            memory_bytes: None,
            pids: None,
        }
    }
}

/// The limits as the kernel can take them. `None` means no limit.
struct Bounds {
    quota: Option<u64>,
    memory: Option<u64>,
    pids: Option<u64>,
}

/// One write to a cgroup's file.
pub(super) struct FileWrite {
    pub controller: &'static str,
    pub file: &'static str,
    pub text: String,
    /// Whether a new cgroup has this value already. A kernel that lacks the file behaves as if so.
    pub is_default: bool,
}

impl CgroupLimits {
    fn shares(&self) -> u64 {
        self.cpu_shares.clamp(MIN_SHARES, MAX_SHARES)
    }

    /// Maps the range of shares onto the range of weights, 1 to 10,000, as kubelet does.
    fn weight(&self) -> u64 {
        1 + (self.shares() - MIN_SHARES) * 9999 / (MAX_SHARES - MIN_SHARES)
    }

    fn bounds(&self) -> Bounds {
        let bound = |limit: Option<i64>| limit.and_then(|limit| u64::try_from(limit).ok());
        Bounds {
            quota: bound(self.cpu_quota_us),
            memory: bound(self.memory_bytes),
            pids: bound(self.pids).map(|pids| pids.min(MAX_PIDS)),
        }
    }

    /// Lists the writes that apply these limits.
    pub(super) fn file_writes(&self, version: Version) -> Vec<FileWrite> {
        let Bounds {
            quota,
            memory,
            pids,
        } = self.bounds();
        let period = self.cpu_period_us;
        let limit = |controller, file, bound: Option<u64>, unbounded: &str| {
            let text = bound.map_or_else(|| unbounded.to_owned(), |bound| bound.to_string());
            FileWrite {
                controller,
                file,
                text,
                is_default: bound.is_none(),
            }
        };
        match version {
            Version::V1 => vec![
                limit("cpu", "cpu.shares", Some(self.shares()), ""),
                FileWrite {
                    is_default: period == DEFAULT_PERIOD,
                    ..limit("cpu", "cpu.cfs_period_us", Some(period), "")
                },
                limit("cpu", "cpu.cfs_quota_us", quota, "-1"),
                limit("memory", "memory.limit_in_bytes", memory, "-1"),
                limit("pids", "pids.max", pids, "max"),
            ],
            Version::V2 => {
                let mut cpu_max = limit("cpu", "cpu.max", quota, "max");
                cpu_max.text += &format!(" {period}");
                vec![
                    limit("cpu", "cpu.weight", Some(self.weight()), ""),
                    cpu_max,
                    limit("memory", "memory.max", memory, "max"),
                    limit("pids", "pids.max", pids, "max"),
                ]
            }
        }
    }

    /// Lists the same limits as properties of a systemd slice. systemd takes `u64::MAX` for no
    /// limit.
    pub(super) fn properties(&self, version: Version) -> Vec<(&'static str, u64)> {
        let Bounds {
            quota,
            memory,
            pids,
        } = self.bounds();
        // systemd stores whole percents of a CPU, and rounding down would put a pod's limit below
        // its containers'.
        let per_second = quota.map(|quota| {
            quota
                .saturating_mul(100)
                .div_ceil(self.cpu_period_us.max(1))
                .saturating_mul(10_000)
        });
        let (weight, memory_name) = match version {
            Version::V1 => (("CPUShares", self.shares()), "MemoryLimit"),
            Version::V2 => (("CPUWeight", self.weight()), "MemoryMax"),
        };
        let limits = [
            ("CPUQuotaPerSecUSec", per_second),
            (memory_name, memory),
            ("TasksMax", pids),
        ];
        let mut properties = vec![weight];
        // The default period is left out, since systemd before version 242 refuses the property.
        if self.cpu_period_us != DEFAULT_PERIOD {
            properties.push(("CPUQuotaPeriodUSec", self.cpu_period_us));
        }
        properties.extend(limits.map(|(name, limit)| (name, limit.unwrap_or(u64::MAX))));
        properties
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(limits: CgroupLimits, version: Version) -> Vec<String> {
        limits
            .file_writes(version)
            .iter()
            .map(|file_write| format!("{}={}", file_write.file, file_write.text))
            .collect()
    }

    #[test]
    fn spells_limits_for_both_versions_and_for_systemd() {
        let limits = CgroupLimits {
            cpu_shares: 1024,
            cpu_quota_us: Some(123_400),
            memory_bytes: Some(4096),
            ..CgroupLimits::default()
        };
        assert_eq!(
            written(limits, Version::V1).join(" "),
            "cpu.shares=1024 cpu.cfs_period_us=100000 cpu.cfs_quota_us=123400 \
             memory.limit_in_bytes=4096 pids.max=max"
        );
        assert_eq!(
            written(limits, Version::V2),
            [
                "cpu.weight=39",
                "cpu.max=123400 100000",
                "memory.max=4096",
                "pids.max=max"
            ]
        );
        let properties = limits.properties(Version::V2);
        for property in [
            ("CPUWeight", 39),
            ("CPUQuotaPerSecUSec", 1_240_000),
            ("TasksMax", u64::MAX),
        ] {
            assert!(
                properties.contains(&property),
                "{property:?} in {properties:?}"
            );
        }
    }

    #[test]
    fn keeps_within_what_the_kernel_takes() {
        let most = CgroupLimits {
            cpu_shares: u64::MAX,
            pids: Some(i64::MAX),
            memory_bytes: Some(-1),
            ..CgroupLimits::default()
        };
        assert_eq!(
            written(most, Version::V2),
            [
                "cpu.weight=10000",
                "cpu.max=max 100000",
                "memory.max=max",
                "pids.max=4194304"
            ]
        );
        assert_eq!(
            written(
                CgroupLimits {
                    cpu_shares: 0,
                    ..most
                },
                Version::V2
            )[0],
            "cpu.weight=1"
        );
    }
}
