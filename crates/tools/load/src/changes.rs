//! The command line of `plimsoll changes`.

use std::{
    io::{ErrorKind, stdout},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use plimsoll_changes::{
    Ack, Direction, Gate, Report, Table,
    output::Format,
    read::{DateOrder, Decimal, Hints, Reader},
};
use plimsoll_config::document::read_document;

use crate::say;

/// Orion's. A bad command line is 1, where our other commands have 2.
pub const BAD_USAGE: u8 = 1;
const REGRESSION: u8 = 2;
const NO_DATA: u8 = 3;

const AFTER_HELP: &str = "\
Examples:
  plimsoll changes plimsoll-history.jsonl
  plimsoll changes nightly.csv --threshold 10 --ack ack.yaml --output junit >junit.xml
  plimsoll changes collected-metrics-*/ --output html >report.html

Exit status: 0 clean, 1 error, 2 regression, 3 no data. The input may be up to 128 MiB in all.";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The history of `plimsoll load`, CSV or JSON Lines with a row for each run, or kube-burner's
    /// result folders
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Which changes are regressions
    #[arg(long, default_value = "up")]
    #[arg(value_parser = one_of(&[("up", Direction::Up), ("down", Direction::Down), ("both", Direction::Both)]))]
    direction: Direction,
    /// The least change that is a regression
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0, value_parser = percent)]
    threshold: f64,
    /// Known changes, in Orion's format: `ack: [{uuid, metric, reason}]`. Repeatable
    #[arg(long = "ack", value_name = "FILE")]
    acks: Vec<PathBuf>,
    /// Only this metric, or with a final * those that begin so. Repeatable
    #[arg(long = "metric", value_name = "NAME")]
    metrics: Vec<String>,
    /// What to write to standard output
    #[arg(long, short, value_name = "FORMAT", default_value = "text", value_parser = one_of(&[
        ("text", Format::Text), ("json", Format::Json), ("junit", Format::Junit), ("html", Format::Html),
    ]))]
    output: Format,
    /// The decimal mark, for a file that doesn't show which 1,234 has
    #[arg(long, value_name = "MARK", value_parser = one_of(&[("point", Decimal::Point), ("comma", Decimal::Comma)]))]
    decimal: Option<Decimal>,
    /// How to read 01/02/2025 or 25-06-22, for a file that doesn't show it
    #[arg(long, value_name = "ORDER")]
    #[arg(value_parser = one_of(&[
        ("day-first", DateOrder::DayFirst), ("month-first", DateOrder::MonthFirst), ("year-first", DateOrder::YearFirst),
    ]))]
    dates: Option<DateOrder>,
}

fn one_of<T: Copy + Send + Sync + 'static>(
    choices: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    let value = move |word: String| {
        choices
            .iter()
            .find(|(name, _)| *name == word)
            .map(|it| it.1)
            .ok_or("not a choice")
    };
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name)).try_map(value)
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|number| (0.0..f64::INFINITY).contains(number))
        .ok_or("expected a percentage of 0 or more")
}

pub fn run(args: Args) -> ExitCode {
    crate::exit_code("changes", changes(args))
}

fn changes(args: Args) -> Result<ExitCode> {
    let acks = args
        .acks
        .iter()
        .map(|path| read_acks(path))
        .collect::<Result<Vec<_>>>()?
        .concat();
    let mut reader = Reader::new(Hints {
        decimal: args.decimal,
        dates: args.dates,
    });
    args.files.iter().try_for_each(|path| reader.path(path))?;
    let (mut tables, warnings) = reader.finish()?;
    warnings
        .iter()
        .for_each(|warning| say(&format!("plimsoll changes: warning: {warning}")));
    if tables.is_empty() {
        say("plimsoll changes: no data: the input has no run with a number");
        return Ok(NO_DATA.into());
    }
    select(&mut tables, &args.metrics)?;

    let gate = Gate {
        direction: args.direction,
        threshold: args.threshold,
        acks,
    };
    let reports: Vec<_> = tables.iter().map(|table| gate.judge(table)).collect();
    match args.output.write(&reports, &mut stdout().lock()) {
        // Whoever stopped reading still gets the verdict.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            return Err(error).context("can't write the report");
        }
        _ => {}
    }
    Ok(if reports
        .iter()
        .map(Report::regressions)
        .any(|count| count > 0)
    {
        REGRESSION
    } else {
        0
    }
    .into())
}

fn read_acks(path: &Path) -> Result<Vec<Ack>> {
    #[derive(serde::Deserialize)]
    struct File {
        /// It must be there, but may have nothing below it.
        #[serde(deserialize_with = "Option::deserialize")]
        ack: Option<Vec<Ack>>,
    }
    Ok(read_document::<File>(path)?.value.ack.unwrap_or_default())
}

fn select(tables: &mut Vec<Table>, patterns: &[String]) -> Result<()> {
    let fits = |pattern: &str, name: &str| {
        pattern
            .strip_suffix('*')
            .map_or(pattern == name, |it| name.starts_with(it))
    };
    for pattern in patterns {
        let mut metrics = tables.iter().flat_map(|table| &table.metrics);
        anyhow::ensure!(
            metrics.any(|it| fits(pattern, &it.name)),
            "--metric: the input has no metric {pattern:?}"
        );
    }
    for table in tables.iter_mut().filter(|_| !patterns.is_empty()) {
        table
            .metrics
            .retain(|metric| patterns.iter().any(|pattern| fits(pattern, &metric.name)));
    }
    tables.retain(|table| !table.metrics.is_empty());
    Ok(())
}
