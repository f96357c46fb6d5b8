//! Orion's JSON: an array of runs, each with its metrics and their changes. One metric takes one
//! line.

use std::io::{Result, Write};

use serde_json::{json, to_writer};

use crate::Report;

/// A carried field of such a name gets a prefix.
const OURS: [&str; 5] = ["uuid", "timestamp", "metrics", "is_changepoint", "workload"];

pub fn write(reports: &[Report], out: &mut impl Write) -> Result<()> {
    let mut separator = "";
    write!(out, "[")?;
    for report in reports {
        let start = |name| format!("\n      {}: {{\"value\": ", json!(name));
        let starts: Vec<_> = report
            .findings
            .iter()
            .map(|finding| start(&finding.metric.name))
            .collect();
        for (index, run) in report.table.runs.iter().enumerate() {
            let (uuid, timestamp) = (
                json!(run.uuid),
                json!(run.timestamp.map(|time| time.as_second())),
            );
            write!(
                out,
                "{separator}\n  {{\n    \"uuid\": {uuid},\n    \"timestamp\": {timestamp},"
            )?;
            separator = ",";
            if reports.len() > 1 {
                write!(out, "\n    \"workload\": {},", json!(report.table.name))?;
            }
            for (name, value) in &run.fields {
                let is_taken = OURS.contains(&&**name) && (name != "workload" || reports.len() > 1);
                let prefix = if is_taken { "field." } else { "" };
                write!(
                    out,
                    "\n    {}: {},",
                    json!(format!("{prefix}{name}")),
                    json!(value)
                )?;
            }
            write!(out, "\n    \"metrics\": {{")?;
            let mut changed = false;
            for (column, (finding, start)) in report.findings.iter().zip(&starts).enumerate() {
                out.write_all(&b","[..column.min(1)])?;
                out.write_all(start.as_bytes())?;
                to_writer(&mut *out, &finding.metric.values[index])?;
                let Some(change) = finding.regression_at(index) else {
                    out.write_all(b", \"percentage_change\": 0, \"labels\": []}")?;
                    continue;
                };
                changed = true;
                write!(
                    out,
                    ", \"percentage_change\": {}, \"labels\": []",
                    json!(change.percent())
                )?;
                match change.notes() {
                    notes if notes.is_empty() => write!(out, "}}")?,
                    notes => write!(out, ", \"notes\": {}}}", json!(notes))?,
                }
            }
            write!(out, "\n    }},\n    \"is_changepoint\": {changed}\n  }}")?;
        }
    }
    writeln!(out, "\n]")
}
