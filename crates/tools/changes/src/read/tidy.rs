//! Leaves a sheet with only runs for rows, and a name for each column.

use std::collections::{HashMap, HashSet};

use super::{
    Collector, Error, Place, Role, dates,
    layout::{Layout, Row},
    numbers::is_missing,
    quote,
};

const SUMMARIES: &str = "total,totals,grand \
                         total,subtotal,sum,count,average,avg,mean,geomean,median,min,minimum,max,\
                         maximum,range,sd,std,stdev,stddev,std dev,standard \
                         deviation,variance,p50,p75,p90,p95,p99";
/// Greater whole numbers in a nameless first column are taken for values.
const LARGEST_INDEX: u32 = 10_000_000;

/// Drops totals and footnotes, and refuses cells that belong to no column.
pub fn tidy(place: &Place, layout: &mut Layout, collector: &mut Collector) -> Result<(), Error> {
    drop_non_runs(place, layout, collector);
    let (header, width) = (&layout.header, layout.header.width());
    for row in &layout.rows {
        let counts = || {
            format!(
                "{} cells, but the header on line {} has {width}",
                row.width(),
                header.line
            )
        };
        if row.width() > width {
            return Err(place.at(row.line).error(format!(
                "{}: is there a delimiter outside quotes?",
                counts()
            )));
        } else if row.len() < width {
            collector.warn(
                &place.at(row.line),
                format!("{}: the last are taken as empty", counts()),
            );
        }
    }
    name_columns(place, layout, collector);
    let (header, mut names) = (&layout.header, HashSet::new());
    match header
        .cells()
        .find(|name| !name.is_empty() && !names.insert(*name))
    {
        Some(name) => Err(place
            .at(header.line)
            .error(format!("two columns are named {}", quote(name)))),
        None => Ok(()),
    }
}

fn label(row: &Row) -> &str {
    row.cells()
        .find(|cell| !cell.is_empty())
        .unwrap_or_default()
        .trim_end_matches(':')
}

fn drop_non_runs(
    place: &Place,
    Layout { header, rows, .. }: &mut Layout,
    collector: &mut Collector,
) {
    let summary = |row: &Row| {
        let label = label(row);
        SUMMARIES
            .split(',')
            .find(|word| label.eq_ignore_ascii_case(word))
    };
    let mut uses = HashMap::<&str, usize>::new();
    rows.iter()
        .filter_map(summary)
        .for_each(|word| *uses.entry(word).or_default() += 1);
    let are_usual = uses.values().sum::<usize>() * 2 > rows.len();
    let timestamp = header
        .cells()
        .position(|name| Role::of(name) == Role::Timestamp);
    let is_dated = |row: &Row| {
        let time = timestamp.map_or("", |column| row.cell(column));
        !is_missing(time) && time.contains(|c: char| c.is_ascii_digit()) && time != label(row)
            || row.cells().any(dates::is_date)
    };
    let width = header.width();
    rows.retain(|row| {
        let is_note = width > 1 && row.width() == 1 && label(row).contains(' ') && !row.has_data();
        // A column may say which statistic each run holds. Any two of these signs show that.
        let signs = |word| {
            [uses[word] > 1, are_usual, is_dated(row)]
                .into_iter()
                .filter(|sign| *sign)
                .count()
        };
        let is_run = !is_note && summary(row).is_none_or(|word| signs(word) >= 2);
        if !is_run {
            collector.warn(
                &place.at(row.line),
                format!("left out the row {}, which is no run", quote(label(row))),
            );
        }
        is_run
    });
}

/// pandas and R write the rows' numbers first, without a name. That column stays without one.
fn name_columns(
    place: &Place,
    Layout { header, rows, .. }: &mut Layout,
    collector: &mut Collector,
) {
    let index = |row: &Row| {
        row.cell(0)
            .parse()
            .ok()
            .filter(|index: &u32| *index < LARGEST_INDEX)
    };
    let indexes = rows
        .iter()
        .map(index)
        .collect::<Option<Vec<_>>>()
        .filter(|_| header.cell(0).is_empty());
    if indexes
        .as_ref()
        .is_some_and(|indexes| indexes.iter().any(|index| *index as usize > rows.len()))
    {
        collector.warn(
            &place.at(header.line),
            "took column 1 for the rows' numbers: name it if it is a metric",
        );
    }
    header.fill(|column| {
        if column == 0 && indexes.is_some() {
            String::new()
        } else {
            format!("column {}", column + 1)
        }
    });
}
