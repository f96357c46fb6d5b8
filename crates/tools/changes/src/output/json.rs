//! Writes Orion's JSON: an array of runs, each with its metrics and their changes.
//!
//! It is written by hand, so that each metric takes one line and a million values are quick.

use std::io::{Result, Write};

use serde_json::{json, to_writer};

use crate::findings::{Change, Report};
use crate::table::Run;

/// A run's own field gets the prefix `field.` if it has one of these names.
const RESERVED_KEYS: [&str; 4] = ["uuid", "timestamp", "metrics", "is_changepoint"];

pub fn write(reports: &[Report], out: &mut impl Write) -> Result<()> {
    write!(out, "[")?;
    let mut separator = "";
    for report in reports {
        // The workload is named only if there are several.
        let workload = (reports.len() > 1).then_some(report.table.name.as_str());
        // Each metric's name is escaped once, and not for every run.
        let names = report
            .findings
            .iter()
            .map(|finding| json!(finding.metric.name));
        let openings: Vec<_> = names
            .map(|name| format!("\n      {name}: {{\"value\": "))
            .collect();
        for (index, run) in report.table.runs.iter().enumerate() {
            write!(out, "{separator}\n  {{")?;
            separator = ",";
            write_fields(run, workload, out)?;
            let is_changepoint = write_metrics(report, index, &openings, out)?;
            write!(out, "\n    \"is_changepoint\": {is_changepoint}\n  }}")?;
        }
    }
    writeln!(out, "\n]")
}

fn write_fields(run: &Run, workload: Option<&str>, out: &mut impl Write) -> Result<()> {
    let mut field = |key: &str, value| write!(out, "\n    {}: {value},", json!(key));
    field("uuid", json!(run.uuid))?;
    field(
        "timestamp",
        json!(run.timestamp.map(|time| time.as_second())),
    )?;
    if let Some(workload) = workload {
        field("workload", json!(workload))?;
    }
    for (name, value) in &run.fields {
        let is_reserved =
            RESERVED_KEYS.contains(&name.as_str()) || (name == "workload" && workload.is_some());
        let prefix = if is_reserved { "field." } else { "" };
        field(&format!("{prefix}{name}"), json!(value))?;
    }
    Ok(())
}

/// Writes one run's metrics, and returns whether a regression begins with that run.
fn write_metrics(
    report: &Report,
    run: usize,
    openings: &[String],
    out: &mut impl Write,
) -> Result<bool> {
    write!(out, "\n    \"metrics\": {{")?;
    let mut has_regression = false;
    for (column, (finding, opening)) in report.findings.iter().zip(openings).enumerate() {
        if column > 0 {
            out.write_all(b",")?;
        }
        out.write_all(opening.as_bytes())?;
        to_writer(&mut *out, &finding.metric.values[run])?;
        match finding.regression_at(run) {
            Some(change) => {
                has_regression = true;
                write_change(change, out)?;
            }
            None => out.write_all(b", \"percentage_change\": 0, \"labels\": []")?,
        }
        out.write_all(b"}")?;
    }
    write!(out, "\n    }},")?;
    Ok(has_regression)
}

fn write_change(change: &Change, out: &mut impl Write) -> Result<()> {
    let percent = json!(change.percent());
    write!(out, ", \"percentage_change\": {percent}, \"labels\": []")?;
    let notes = change.notes();
    if !notes.is_empty() {
        write!(out, ", \"notes\": {}", json!(notes))?;
    }
    Ok(())
}
