//! Sums up the components' CPU and memory, for the report and the history.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, anyhow};

use super::part::MeasuredPart;
use super::sample::InstanceUsage;

/// What each component used during a run, or why that is unknown.
pub struct ClusterUsage {
    pub(super) parts: Vec<(MeasuredPart, Result<PartUsage>)>,
    /// The length of the run.
    pub(super) seconds: f64,
}

/// One figure for all the instances of a component.
pub(super) struct PartUsage {
    millicores: f64,
    memory_mib: f64,
    answered: usize,
    asked: usize,
}

impl PartUsage {
    /// Takes the mean over nodes. For other components it takes the greatest, since only their
    /// leader works.
    pub fn combine(
        part: MeasuredPart,
        results: Vec<Result<InstanceUsage>>,
        asked: usize,
    ) -> Result<Self> {
        let instances = successes(results)?;
        let combine = |figure: fn(&InstanceUsage) -> f64| {
            let figures = instances.iter().map(figure);
            match part {
                MeasuredPart::Node => figures.sum::<f64>() / instances.len() as f64,
                _ => figures.fold(0.0, f64::max),
            }
        };
        Ok(Self {
            millicores: combine(|instance| instance.millicores),
            memory_mib: combine(|instance| instance.memory_mib),
            answered: instances.len(),
            asked,
        })
    }

    /// Says how several instances were combined. It is empty for a single one.
    fn method(&self, part: MeasuredPart) -> String {
        let method = if part == MeasuredPart::Node {
            "mean"
        } else {
            "greatest"
        };
        let answered = self.answered;
        match self.asked - answered {
            0 if answered == 1 => String::new(),
            0 => format!("  {method} of {answered}"),
            silent => format!("  {method} of {answered}; {silent} more gave no figures"),
        }
    }
}

/// Returns the successes, or the first error if there are none.
pub(super) fn successes<T>(results: Vec<Result<T>>) -> Result<Vec<T>> {
    if results.iter().any(Result::is_ok) {
        return Ok(results.into_iter().flatten().collect());
    }
    let first_error = results.into_iter().find_map(Result::err);
    Err(first_error.unwrap_or_else(|| anyhow!("it has no instance")))
}

impl ClusterUsage {
    /// The figures, under their names in the history.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let mut metrics = BTreeMap::new();
        for (part, usage) in &self.parts {
            let Ok(usage) = usage else { continue };
            let figures = [
                ("cpu_seconds", self.cpu_seconds(usage)),
                ("cpu_millicores", usage.millicores),
                ("memory_mib", usage.memory_mib),
            ];
            for (name, value) in figures {
                let rounded = (value * 1000.0).round() / 1000.0;
                metrics.insert(format!("{}_{name}", part.name()), rounded);
            }
        }
        metrics
    }

    /// The components that have no figures, and why.
    pub fn unmeasured(&self) -> BTreeMap<String, String> {
        let mut reasons = BTreeMap::new();
        for (part, usage) in &self.parts {
            if let Err(error) = usage {
                reasons.insert(part.name().to_owned(), format!("{error:#}"));
            }
        }
        reasons
    }

    fn cpu_seconds(&self, usage: &PartUsage) -> f64 {
        usage.millicores / 1000.0 * self.seconds
    }
}

impl fmt::Display for ClusterUsage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "{:<16}{:>10}{:>12}{:>12}",
            "part", "CPU s", "millicores", "memory MiB"
        )?;
        for (part, usage) in &self.parts {
            write!(out, "{:<16}", part.name())?;
            match usage {
                Ok(usage) => writeln!(
                    out,
                    "{:>10.2}{:>12.1}{:>12.1}{}",
                    self.cpu_seconds(usage),
                    usage.millicores,
                    usage.memory_mib,
                    usage.method(*part)
                )?,
                Err(error) => writeln!(out, "not measured: {error:#}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_that_gave_no_figures_are_reported() {
        let used = |millicores, memory_mib| {
            Ok(InstanceUsage {
                millicores,
                memory_mib,
            })
        };
        let refused = || Err(anyhow!("refused"));
        let two_of_three = || vec![used(10.0, 40.0), refused(), used(30.0, 20.0)];
        let parts = [
            (MeasuredPart::Node, two_of_three()),
            (MeasuredPart::Scheduler, two_of_three()),
            (MeasuredPart::Etcd, vec![refused()]),
        ];
        let parts = parts.map(|(part, results)| (part, PartUsage::combine(part, results, 3)));
        let usage = ClusterUsage {
            parts: parts.into(),
            seconds: 2.0,
        };

        let metrics = usage.metrics();
        assert_eq!(metrics.len(), 6);
        assert_eq!(metrics["node_cpu_seconds"], 0.04);
        assert_eq!(metrics["node_memory_mib"], 30.0);
        assert_eq!(metrics["scheduler_cpu_millicores"], 30.0);
        assert_eq!(
            usage.unmeasured(),
            [("etcd".into(), "refused".into())].into()
        );
        let text = usage.to_string();
        assert!(text.contains("mean of 2; 1 more gave no figures"), "{text}");
    }
}
