//! Writes the report for a terminal: a sparkline for each metric, with its changes below it.

use std::io::{Result, Write};

use super::describe::{count, extent, headline};
use super::escape::plain;
use crate::findings::{Change, Report};
use crate::table::Table;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_SPARKLINE_WIDTH: usize = 40;
/// Names are padded to the longest one, but to no more than this.
const MAX_NAME_WIDTH: usize = 48;

pub fn write(reports: &[Report], out: &mut impl Write) -> Result<()> {
    for Report { table, findings } in reports {
        write!(
            out,
            "{}: {}",
            plain(&table.name),
            count(table.runs.len(), "run")
        )?;
        if let Some((first, last)) = table.time_span() {
            write!(out, ", {} to {}", first.time(), last.time())?;
        }
        writeln!(out, "\n")?;
        let name_widths = findings.iter().map(|it| it.metric.name.chars().count());
        let width = name_widths.max().unwrap_or(0).min(MAX_NAME_WIDTH);
        for finding in findings {
            let name = plain(&finding.metric.name);
            let sparkline = sparkline(&finding.metric.values);
            let newest = finding.newest();
            let remarks = finding.remarks().join(", ");
            let line = format!("{name:width$}  {sparkline}  {newest:>9}  {remarks}");
            writeln!(out, "{}", line.trim_end())?;
            for change in &finding.changes {
                write_change(table, change, out)?;
            }
        }
        writeln!(out)?;
    }
    writeln!(out, "{}", headline(reports))
}

fn write_change(table: &Table, change: &Change, out: &mut impl Write) -> Result<()> {
    let run = &table.runs[change.run];
    let label = if change.is_regression() {
        "REGRESSION"
    } else {
        change.label()
    };
    let uuid = plain(&run.uuid);
    let line = format!(
        "{} ({}) at {uuid} {}",
        change.size(),
        change.means(),
        run.time()
    );
    writeln!(out, "  {label} {}", line.trim_end())?;
    for note in change.notes() {
        writeln!(out, "    {}", plain(&note))?;
    }
    if change.is_regression() {
        // The fields that differ from the run before may point to the cause.
        let previous = &table.runs[change.run - 1];
        for (name, value) in &run.fields {
            if previous.field(name) != Some(value) {
                writeln!(out, "    {}: {}", plain(name), plain(value))?;
            }
        }
    }
    Ok(())
}

/// Draws a bar for each run, or for the mean of several. A run without a value leaves a gap.
fn sparkline(values: &[f64]) -> String {
    let bars = values.len().min(MAX_SPARKLINE_WIDTH);
    let mean = |bar: usize| {
        let runs = bar * values.len() / bars..(bar + 1) * values.len() / bars;
        let known = values[runs].iter().filter(|value| !value.is_nan());
        known.clone().sum::<f64>() / known.count() as f64
    };
    let means: Vec<f64> = (0..bars).map(mean).collect();
    let (low, high) = extent(means.iter().copied());
    // The span has a minimum, so that rounding errors in a constant metric aren't magnified.
    let span = (high - low).max(high.abs() * 1e-9).max(f64::MIN_POSITIVE);
    let bar = |mean: &f64| {
        if mean.is_nan() {
            return ' ';
        }
        BARS[((mean - low) / span * 7.0).round() as usize]
    };
    means.iter().map(bar).collect()
}
