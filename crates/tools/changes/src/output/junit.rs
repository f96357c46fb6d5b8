//! Writes Orion's JUnit XML: a test case for each metric, whose failure holds a table of the runs.

use std::borrow::Cow;
use std::io::{Result, Write};

use super::escape::Escaped;
use crate::findings::{Change, Finding, Report};
use crate::table::{Run, Table};

/// Cells are padded to at most this width, so that one long cell doesn't widen every row.
const MAX_PADDED_WIDTH: usize = 200;

pub fn write(reports: &[Report], out: &mut impl Write) -> Result<()> {
    writeln!(out, "<?xml version=\"1.0\" encoding=\"utf-8\"?>")?;
    writeln!(out, "<testsuites>")?;
    for report in reports {
        write_suite(report, out)?;
    }
    writeln!(out, "</testsuites>")
}

fn write_suite(Report { table, findings }: &Report, out: &mut impl Write) -> Result<()> {
    let name = Escaped(&table.name);
    let tests = findings.len();
    let failures = findings.iter().filter(|it| it.regressed()).count();
    writeln!(
        out,
        "\t<testsuite name=\"{name} nightly compare\" failures=\"{failures}\" tests=\"{tests}\">"
    )?;
    let timestamp = match table.runs.last().and_then(|run| run.timestamp) {
        Some(time) => format!(" timestamp=\"{}\"", time.as_second()),
        None => String::new(),
    };
    let mut runs_table = None;
    for finding in findings {
        // Orion puts a metric's labels before the space. CI systems know a test by its exact name.
        let metric = Escaped(&finding.metric.name);
        write!(
            out,
            "\t\t<testcase name=\" {metric} regression detection\"{timestamp}"
        )?;
        if !finding.regressed() {
            writeln!(out, "/>")?;
            continue;
        }
        writeln!(out, ">\n\t\t\t<failure>")?;
        runs_table
            .get_or_insert_with(|| RunsTable::new(table))
            .write(finding, out)?;
        for note in finding.regressions().flat_map(Change::notes) {
            writeln!(out, "{}", Escaped(&note))?;
        }
        writeln!(out, "</failure>\n\t\t</testcase>")?;
    }
    writeln!(out, "\t</testsuite>")
}

/// The columns that are the same for every metric, laid out once. A metric's own go in between.
struct RunsTable {
    left: Columns,
    right: Columns,
}

impl RunsTable {
    fn new(table: &Table) -> Self {
        let runs = &table.runs;
        let indexes: Vec<_> = (0..runs.len()).map(|index| index.to_string()).collect();
        let uuids: Vec<_> = runs.iter().map(|run| &run.uuid).collect();
        let times: Vec<_> = runs.iter().map(Run::time).collect();
        let mut left = Columns::new(runs.len());
        left.add("", &indexes, Align::Right);
        left.add("uuid", &uuids, Align::Left);
        left.add("timestamp", &times, Align::Left);

        let mut right = Columns::new(runs.len());
        for name in table.field_names() {
            let cells = runs.iter().map(|run| run.field(name).unwrap_or_default());
            right.add(name, &Vec::from_iter(cells), Align::Left);
        }
        Self { left, right }
    }

    fn write(&self, finding: &Finding, out: &mut impl Write) -> Result<()> {
        let Self { left, right } = self;
        let middle = metric_columns(finding);
        let rule = [&*left.rule, &middle.rule, &right.rule].concat();
        writeln!(out, "{rule}+")?;
        writeln!(out, "{}{}{}|", left.header, middle.header, right.header)?;
        writeln!(out, "|{}|", &rule[1..])?;
        for (run, own) in middle.rows.iter().enumerate() {
            let is_changepoint = finding.regression_at(run).is_some();
            let mark = if is_changepoint {
                " -- changepoint"
            } else {
                ""
            };
            writeln!(out, "{}{own}{}|{mark}", left.rows[run], right.rows[run])?;
        }
        writeln!(out, "{rule}+")
    }
}

fn metric_columns(finding: &Finding) -> Columns {
    let runs = finding.metric.values.len();
    let format = |value: &f64| {
        if value.is_nan() {
            String::new()
        } else {
            value.to_string()
        }
    };
    let values: Vec<_> = finding.metric.values.iter().map(format).collect();
    let mut flags = vec!["False"; runs];
    let mut percents = vec![Cow::from("0"); runs];
    for change in finding.regressions() {
        let rounded = (change.percent() * 1e4).round() / 1e4;
        flags[change.run] = "True";
        percents[change.run] = rounded.to_string().into();
    }
    let mut columns = Columns::new(runs);
    columns.add(&finding.metric.name, &values, Align::Right);
    columns.add("is_changepoint", &flags, Align::Left);
    columns.add("percentage_change", &percents, Align::Right);
    columns
}

#[derive(Clone, Copy)]
enum Align {
    Left,
    Right,
}

/// Some neighbouring columns of a text table in psql's style, without the right border.
struct Columns {
    rule: String,
    header: String,
    rows: Vec<String>,
}

impl Columns {
    fn new(rows: usize) -> Self {
        Self {
            rule: String::new(),
            header: String::new(),
            rows: (0..rows).map(|_| String::with_capacity(64)).collect(),
        }
    }

    fn add(&mut self, header: &str, cells: &[impl AsRef<str>], align: Align) {
        let cells = || [header].into_iter().chain(cells.iter().map(AsRef::as_ref));
        let widest = cells().map(|cell| cell.chars().count()).max();
        let width = widest.unwrap_or(0).min(MAX_PADDED_WIDTH);
        let spaces = " ".repeat(width);
        self.rule.extend(["+", &"-".repeat(width + 2)]);
        let lines = [&mut self.header].into_iter().chain(&mut self.rows);
        for (line, cell) in lines.zip(cells()) {
            let padding = &spaces[cell.chars().count().min(width)..];
            let text = Escaped(cell).text();
            match align {
                Align::Left => line.extend(["| ", &text, padding, " "]),
                Align::Right => line.extend(["| ", padding, &text, " "]),
            }
        }
    }
}
