//! The command line of `plimsoll changes`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::findings::Direction;
use crate::output::Format;
use crate::read::{DateOrder, Decimal};

const DIRECTIONS: &[(&str, Direction)] = &[
    ("up", Direction::Up),
    ("down", Direction::Down),
    ("both", Direction::Both),
];
const FORMATS: &[(&str, Format)] = &[
    ("text", Format::Text),
    ("json", Format::Json),
    ("junit", Format::Junit),
    ("html", Format::Html),
];
const DECIMAL_MARKS: &[(&str, Decimal)] = &[("point", Decimal::Point), ("comma", Decimal::Comma)];
const DATE_ORDERS: &[(&str, DateOrder)] = &[
    ("day-first", DateOrder::DayFirst),
    ("month-first", DateOrder::MonthFirst),
    ("year-first", DateOrder::YearFirst),
];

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
    pub(crate) files: Vec<PathBuf>,
    /// Which changes are regressions
    #[arg(long, default_value = "up")]
    #[arg(value_parser = one_of(DIRECTIONS))]
    pub(crate) direction: Direction,
    /// The least change that is a regression
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0, value_parser = percent)]
    pub(crate) threshold: f64,
    /// Known changes, in Orion's format: `ack: [{uuid, metric, reason}]`. Repeatable
    #[arg(long = "ack", value_name = "FILE")]
    pub(crate) acks: Vec<PathBuf>,
    /// Only this metric, or with a final * those that begin so. Repeatable
    #[arg(long = "metric", value_name = "NAME")]
    pub(crate) metrics: Vec<String>,
    /// What to write to standard output
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    #[arg(value_parser = one_of(FORMATS))]
    pub(crate) output: Format,
    /// The decimal mark, for a file that doesn't show which 1,234 has
    #[arg(long, value_name = "MARK", value_parser = one_of(DECIMAL_MARKS))]
    pub(crate) decimal: Option<Decimal>,
    /// How to read 01/02/2025 or 25-06-22, for a file that doesn't show it
    #[arg(long, value_name = "ORDER")]
    #[arg(value_parser = one_of(DATE_ORDERS))]
    pub(crate) dates: Option<DateOrder>,
}

/// A parser that takes one of the names, and gives its value.
fn one_of<T: Copy + Send + Sync + 'static>(
    choices: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    let value = move |word: String| {
        let choice = choices.iter().find(|(name, _)| *name == word);
        choice.map(|(_, value)| *value).ok_or("not a choice")
    };
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name)).try_map(value)
}

fn percent(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').parse() {
        Ok(percent @ 0.0..f64::INFINITY) => Ok(percent),
        _ => Err("expected a percentage of 0 or more"),
    }
}
