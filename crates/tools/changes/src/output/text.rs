//! The report for a terminal: a sparkline for each metric, and its changes below it.

use std::io::{Result, Write};

use super::words::{count, extent, headline, plain};
use crate::{Finding, Report};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const WIDEST_SPARKLINE: usize = 40;
const WIDEST_NAME: usize = 48;

pub fn write(reports: &[Report], out: &mut impl Write) -> Result<()> {
    for Report { table, findings } in reports {
        write!(
            out,
            "{}: {}",
            plain(&table.name),
            count(table.runs.len(), "run")
        )?;
        match (table.runs.first(), table.runs.last()) {
            (Some(first), Some(last)) if first.timestamp.is_some() => {
                writeln!(out, ", {} to {}\n", first.time(), last.time())?;
            }
            _ => writeln!(out, "\n")?,
        }
        let width = findings
            .iter()
            .map(|it| it.metric.name.chars().count())
            .max()
            .unwrap_or(0)
            .min(WIDEST_NAME);
        for finding in findings {
            let (name, line, newest) = (
                plain(&finding.metric.name),
                sparkline(finding),
                finding.newest(),
            );
            let line = format!(
                "{name:width$}  {line}  {newest:>9}  {}",
                finding.remarks().join(", ")
            );
            writeln!(out, "{}", line.trim_end())?;
            for change in &finding.changes {
                let run = &table.runs[change.run];
                let label = if change.is_regression() {
                    "REGRESSION"
                } else {
                    change.label()
                };
                let line = format!(
                    "{} ({}) at {} {}",
                    change.size(),
                    change.means(),
                    plain(&run.uuid),
                    run.time()
                );
                writeln!(out, "  {label} {}", line.trim_end())?;
                let fields = run.fields.iter().filter(|(name, value)| {
                    change.is_regression() && table.runs[change.run - 1].field(name) != Some(value)
                });
                for line in change
                    .notes()
                    .into_iter()
                    .chain(fields.map(|(name, value)| format!("{name}: {value}")))
                {
                    writeln!(out, "    {}", plain(&line))?;
                }
            }
        }
        writeln!(out)?;
    }
    writeln!(out, "{}", headline(reports))
}

/// A bar for each run, or for the mean of several. A run without a value is a gap.
fn sparkline(finding: &Finding) -> String {
    let values = &finding.metric.values;
    let bars = values.len().min(WIDEST_SPARKLINE);
    let mean = |bar: usize| {
        let known = values[bar * values.len() / bars..(bar + 1) * values.len() / bars]
            .iter()
            .filter(|it| !it.is_nan());
        known.clone().sum::<f64>() / known.count() as f64
    };
    let means: Vec<f64> = (0..bars).map(mean).collect();
    let (low, high) = extent(means.iter().copied());
    // So that rounding in a constant metric isn't drawn as a mountain range.
    let span = (high - low).max(high.abs() * 1e-9).max(f64::MIN_POSITIVE);
    means
        .iter()
        .map(|mean| {
            if mean.is_nan() {
                ' '
            } else {
                BARS[((mean - low) / span * 7.0).round() as usize]
            }
        })
        .collect()
}
