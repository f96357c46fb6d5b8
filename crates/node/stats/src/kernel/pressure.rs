//! Reads pressure stall information (PSI): how long tasks have waited for a resource.

use super::Cgroup;

/// A resource that the kernel keeps pressure stall information for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PsiResource {
    Cpu,
    Memory,
    Io,
}

impl PsiResource {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Io => "io",
        }
    }
}

/// The pressure stall information of one resource. It serialises as the Summary API's `PSIStats`.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Psi {
    /// The time in which all tasks that had work to do waited.
    pub full: PsiData,
    /// The time in which at least one task waited.
    pub some: PsiData,
}

/// Time spent waiting: in total, and as percentages of the last 10, 60 and 300 seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct PsiData {
    #[serde(rename = "total")]
    pub total_micros: u64,
    pub avg10: f64,
    pub avg60: f64,
    pub avg300: f64,
}

impl Cgroup {
    /// Returns `None` if the kernel keeps no pressure stall information, and on v1 without a
    /// `unified` hierarchy beside it.
    pub fn pressure(&self, resource: PsiResource) -> Option<Psi> {
        self.read("unified", &[resource.name(), ".pressure"].concat(), parse)
    }
}

pub(super) fn parse(text: &str) -> Option<Psi> {
    let stall = |line: &str| {
        let mut values = line
            .split(' ')
            .filter_map(|word| Some(word.split_once('=')?.1));
        let mut average = || values.next()?.parse().ok();
        Some(PsiData {
            avg10: average()?,
            avg60: average()?,
            avg300: average()?,
            total_micros: values.next()?.parse().ok()?,
        })
    };
    let mut lines = text.lines();
    // Older kernels have no second line for the CPU.
    Some(Psi {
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
