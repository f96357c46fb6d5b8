//! Pressure stall information: how long tasks have waited for a resource.

use super::Cgroup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
    Io,
}

impl Resource {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Io => "io",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pressure {
    /// At least one task waited.
    pub some: Stall,
    /// All tasks that had work waited.
    pub full: Stall,
}

/// The averages are percentages over that many seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Stall {
    #[serde(rename = "total")]
    pub total_micros: u64,
    pub avg10: f64,
    pub avg60: f64,
    pub avg300: f64,
}

impl Cgroup {
    /// `None` where the kernel keeps no such figures, and on v1 without a `unified` hierarchy
    /// beside it.
    pub fn pressure(&self, resource: Resource) -> Option<Pressure> {
        self.read("unified", &[resource.name(), ".pressure"].concat(), parse)
    }
}

pub(super) fn parse(text: &str) -> Option<Pressure> {
    let stall = |line: &str| {
        let mut values = line
            .split(' ')
            .filter_map(|word| Some(word.split_once('=')?.1));
        let mut average = || values.next()?.parse().ok();
        let (avg10, avg60, avg300) = (average()?, average()?, average()?);
        Some(Stall {
            avg10,
            avg60,
            avg300,
            total_micros: values.next()?.parse().ok()?,
        })
    };
    let mut lines = text.lines();
    // Older kernels have no second line for the CPU.
    Some(Pressure {
        some: stall(lines.next()?)?,
        full: lines.next().and_then(stall).unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_both_lines() {
        let text = "some avg10=0.25 avg60=1.50 avg300=0.10 total=29\nfull avg10=0.00 avg60=0.00 \
                    avg300=2.00 total=12\n";
        let pressure = super::parse(text).unwrap();
        assert_eq!((pressure.some.avg60, pressure.some.total_micros), (1.5, 29));
        assert_eq!(
            (pressure.full.avg300, pressure.full.total_micros),
            (2.0, 12)
        );
        assert_eq!(super::parse(""), None);
    }
}
