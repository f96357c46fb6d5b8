//! Runs `plimsoll changes` from start to end. Its exit codes are those of Orion, the tool that it
//! can replace in a CI job.

use std::io::{ErrorKind, Write, stderr, stdout};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use plimsoll_config::document::read_document;

use crate::args::Args;
use crate::findings::{Ack, Criteria};
use crate::read::{Hints, Reader};
use crate::table::Table;

/// The exit code for a bad command line. Our other commands use 2, which here means a regression.
pub const BAD_USAGE: u8 = 1;
const REGRESSION: u8 = 2;
const NO_DATA: u8 = 3;

/// Runs the command, and returns its exit code.
pub fn run(args: Args) -> ExitCode {
    find_regressions(args).unwrap_or_else(|error| {
        say(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn find_regressions(args: Args) -> Result<ExitCode> {
    let mut acks = Vec::new();
    for path in &args.acks {
        acks.extend(read_acks(path)?);
    }
    let mut reader = Reader::new(Hints {
        decimal: args.decimal,
        dates: args.dates,
    });
    for path in &args.files {
        reader.path(path)?;
    }
    let (mut tables, warnings) = reader.finish()?;
    for warning in warnings {
        say(&format!("warning: {warning}"));
    }
    if tables.is_empty() {
        say("no data: the input has no run with a number");
        return Ok(NO_DATA.into());
    }
    if !args.metrics.is_empty() {
        select_metrics(&mut tables, &args.metrics)?;
    }

    let criteria = Criteria {
        direction: args.direction,
        threshold: args.threshold,
        acks,
    };
    let reports: Vec<_> = tables
        .iter()
        .map(|table| criteria.evaluate(table))
        .collect();
    // If the reader of a pipe has stopped reading, the exit code still gives the result.
    if let Err(error) = args.output.write(&reports, &mut stdout().lock())
        && error.kind() != ErrorKind::BrokenPipe
    {
        return Err(error).context("can't write the report");
    }
    if reports.iter().any(|report| report.regressions() > 0) {
        return Ok(REGRESSION.into());
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints a message. Unlike `eprintln!`, it doesn't panic if standard error is closed.
fn say(message: &str) {
    _ = writeln!(stderr(), "plimsoll changes: {message}");
}

fn read_acks(path: &Path) -> Result<Vec<Ack>> {
    #[derive(serde::Deserialize)]
    struct File {
        /// The key must be there, but its list may be left empty.
        #[serde(deserialize_with = "Option::deserialize")]
        ack: Option<Vec<Ack>>,
    }
    Ok(read_document::<File>(path)?.value.ack.unwrap_or_default())
}

/// Keeps only the metrics that match one of the `--metric` patterns. Each must match something.
fn select_metrics(tables: &mut Vec<Table>, patterns: &[String]) -> Result<()> {
    let matches = |pattern: &str, name: &str| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    };
    for pattern in patterns {
        let mut metrics = tables.iter().flat_map(|table| &table.metrics);
        let is_used = metrics.any(|metric| matches(pattern, &metric.name));
        ensure!(is_used, "--metric: the input has no metric {pattern:?}");
    }
    for table in tables.iter_mut() {
        table
            .metrics
            .retain(|metric| patterns.iter().any(|it| matches(it, &metric.name)));
    }
    tables.retain(|table| !table.metrics.is_empty());
    Ok(())
}
