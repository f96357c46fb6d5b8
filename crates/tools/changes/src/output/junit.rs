//! Orion's JUnit: a test case for each metric, whose failure holds the table of runs.

use std::{
    borrow::Cow,
    io::{Result, Write},
};

use super::words::Escaped;
use crate::{Change, Finding, Report, Run, Table};

/// One long cell mustn't pad every row.
const WIDEST_PADDING: usize = 200;
const RULE: usize = 0;
const HEADER: usize = 1;

pub fn write(reports: &[Report], out: &mut impl Write) -> Result<()> {
    writeln!(
        out,
        "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<testsuites>"
    )?;
    for Report { table, findings } in reports {
        let (name, tests) = (Escaped(&table.name), findings.len());
        let failures = findings
            .iter()
            .filter(|finding| finding.regressed())
            .count();
        writeln!(
            out,
            "\t<testsuite name=\"{name} nightly compare\" failures=\"{failures}\" \
             tests=\"{tests}\">"
        )?;
        let newest = table.runs.last().and_then(|run| run.timestamp);
        let timestamp = newest
            .map(|time| format!(" timestamp=\"{}\"", time.as_second()))
            .unwrap_or_default();
        let mut frame = None;
        for finding in findings {
            // The space is where Orion puts a metric's labels, and CI systems know a test by its
            // name.
            write!(
                out,
                "\t\t<testcase name=\" {} regression detection\"{timestamp}",
                Escaped(&finding.metric.name)
            )?;
            if !finding.regressed() {
                writeln!(out, "/>")?;
                continue;
            }
            writeln!(out, ">\n\t\t\t<failure>")?;
            frame
                .get_or_insert_with(|| Frame::new(table))
                .write(finding, out)?;
            for note in finding.regressions().flat_map(Change::notes) {
                writeln!(out, "{}", Escaped(&note))?;
            }
            writeln!(out, "</failure>\n\t\t</testcase>")?;
        }
        writeln!(out, "\t</testsuite>")?;
    }
    writeln!(out, "</testsuites>")
}

/// The columns of the table, in psql's style, that all metrics share. Each line has a part before
/// and after the metric.
struct Frame {
    before: Vec<String>,
    after: Vec<String>,
}

impl Frame {
    fn new(table: &Table) -> Self {
        let cells = |cell: &dyn Fn(usize, &Run) -> String| -> Vec<_> {
            table
                .runs
                .iter()
                .enumerate()
                .map(|(index, run)| cell(index, run))
                .collect()
        };
        let (mut before, mut after) = (blank(table.runs.len()), blank(table.runs.len()));
        add(
            &mut before,
            "",
            &cells(&|index, _| index.to_string()),
            Align::Right,
        );
        add(
            &mut before,
            "uuid",
            &cells(&|_, run| run.uuid.clone()),
            Align::Left,
        );
        add(
            &mut before,
            "timestamp",
            &cells(&|_, run| run.time()),
            Align::Left,
        );
        for name in table.field_names() {
            add(
                &mut after,
                name,
                &cells(&|_, run| run.field(name).unwrap_or_default().into()),
                Align::Left,
            );
        }
        Self { before, after }
    }

    fn write(&self, finding: &Finding, out: &mut impl Write) -> Result<()> {
        let values = &finding.metric.values;
        let (mut flags, mut percents) = (
            vec!["False"; values.len()],
            vec![Cow::from("0"); values.len()],
        );
        for change in finding.regressions() {
            (flags[change.run], percents[change.run]) = (
                "True",
                ((change.percent() * 1e4).round() / 1e4).to_string().into(),
            );
        }
        let values: Vec<_> = values
            .iter()
            .map(|it| {
                if it.is_nan() {
                    String::new()
                } else {
                    it.to_string()
                }
            })
            .collect();
        let mut own = blank(values.len());
        add(&mut own, &finding.metric.name, &values, Align::Right);
        add(&mut own, "is_changepoint", &flags, Align::Left);
        add(&mut own, "percentage_change", &percents, Align::Right);
        let line = |at: usize| [&*self.before[at], &own[at], &self.after[at]].concat();
        let rule = line(RULE);
        writeln!(out, "{rule}+\n{}|\n|{}|", line(HEADER), &rule[1..])?;
        for (run, flag) in flags.iter().enumerate() {
            writeln!(
                out,
                "{}|{}",
                line(HEADER + 1 + run),
                if *flag == "True" {
                    " -- changepoint"
                } else {
                    ""
                }
            )?;
        }
        writeln!(out, "{rule}+")
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Align {
    Left,
    Right,
}

/// The lines of a table without columns: its rule, its header, and its rows.
fn blank(rows: usize) -> Vec<String> {
    (0..rows + 2).map(|_| String::with_capacity(64)).collect()
}

fn add(lines: &mut [String], header: &str, cells: &[impl AsRef<str>], align: Align) {
    let cells = || [header].into_iter().chain(cells.iter().map(AsRef::as_ref));
    let width = cells()
        .map(|cell| cell.chars().count())
        .max()
        .unwrap_or(0)
        .min(WIDEST_PADDING);
    let spaces = " ".repeat(width);
    lines[RULE].extend(["+", &"-".repeat(width + 2)]);
    for (line, cell) in lines[HEADER..].iter_mut().zip(cells()) {
        let padding = &spaces[cell.chars().count().min(width)..];
        let (left, right) = if align == Align::Right {
            (padding, "")
        } else {
            ("", padding)
        };
        line.extend(["| ", left, &Escaped(cell).text(), right, " "]);
    }
}
