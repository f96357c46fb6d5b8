//! CSV with a row for each run: which columns are metrics, and what their cells are worth.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{
    Collector, Decimal, Error, Hints, Place, Role,
    collector::Key,
    dates,
    layout::{self, Layout, Row},
    numbers::{Number, is_missing},
    quote,
};
use crate::Run;

const SUMMARIES: [&str; 7] = ["total", "totals", "grand total", "sum", "average", "mean", "median"];

/// What a column's cells turned out to be.
#[derive(Clone, Default)]
struct Survey {
    numbers: usize,
    texts: usize,
    ambiguous: usize,
    decimal: Option<Decimal>,
}

struct Sheet<'a> {
    place: &'a Place,
    layout: Layout,
    hints: Hints,
    surveys: Vec<Survey>,
}

pub fn read(place: &Place, text: &str, hints: Hints, collector: &mut Collector) -> Result<(), Error> {
    let Some(mut layout) = layout::read(place, text)? else { return Ok(()) };
    tidy(place, &mut layout, collector)?;
    let sheet = Sheet { place, surveys: survey(&layout), layout, hints };
    let Layout { header, rows, .. } = &sheet.layout;
    let columns = || 0..header.width();
    let uuid = columns().find(|&column| sheet.role(column) == Role::Uuid);
    let (time_columns, times) = sheet.times(collector)?;
    let rest = columns().filter(|column| Some(*column) != uuid && !time_columns.contains(column));
    let (metrics, fields): (Vec<_>, Vec<_>) = rest.partition(|&column| sheet.is_metric(column));
    let shared = sheet.shared_decimal(&metrics);
    let decimals = metrics.iter().map(|&column| sheet.decimal(column, shared, collector));
    let decimals = decimals.collect::<Result<Vec<_>, _>>()?;
    let mut units = vec![None; metrics.len()];

    for (index, row) in rows.iter().enumerate() {
        let fields = fields.iter().map(|&column| (header.cell(column), row.cell(column)));
        let fields = fields.filter(|(name, value)| !name.is_empty() && !value.is_empty());
        let run = Run {
            uuid: uuid.map_or("", |column| row.cell(column)).into(),
            timestamp: times.get(index).copied().flatten(),
            fields: fields.map(|(name, value)| (name.into(), value.into())).collect(),
        };
        let mut values = Vec::with_capacity(metrics.len());
        for ((&column, &decimal), unit) in metrics.iter().zip(&decimals).zip(&mut units) {
            let value = value(row.cell(column), decimal, unit).map_err(|problem| sheet.error(row, column, problem))?;
            values.push((header.cell(column), value));
        }
        collector.add(Key::default(), place.at(row.line), run, values)?;
    }
    Ok(())
}

/// Drops totals and footnotes, and refuses cells that belong to no column.
fn tidy(place: &Place, layout: &mut Layout, collector: &mut Collector) -> Result<(), Error> {
    let (header, mut names) = (&layout.header, HashSet::new());
    if let Some(name) = header.cells().find(|name| !name.is_empty() && !names.insert(*name)) {
        return Err(place.at(header.line).error(format!("two columns are named {}", quote(name))));
    }
    let width = header.width();
    layout.rows.retain(|row| {
        let first = row.cells().find(|cell| !cell.is_empty()).unwrap_or_default().trim_end_matches(':');
        let is_note = width > 1 && row.width() == 1 && first.contains(' ') && !row.has_data();
        let is_run = !is_note && !SUMMARIES.iter().any(|word| first.eq_ignore_ascii_case(word));
        if !is_run {
            collector.warn(&place.at(row.line), format!("left out the row {}, which is no run", quote(first)));
        }
        is_run
    });
    for row in &layout.rows {
        let counts = || format!("{} cells, but the header on line {} has {width}", row.width(), header.line);
        if row.width() > width {
            return Err(place.at(row.line).error(format!("{}: is there a delimiter outside quotes?", counts())));
        } else if row.len() < width {
            collector.warn(&place.at(row.line), format!("{}: the last are taken as empty", counts()));
        }
    }
    Ok(())
}

fn survey(layout: &Layout) -> Vec<Survey> {
    let mut surveys = vec![Survey::default(); layout.header.width()];
    for row in &layout.rows {
        for (survey, cell) in surveys.iter_mut().zip(row.cells()) {
            match Number::parse(cell) {
                Some(number) => {
                    survey.numbers += 1;
                    survey.ambiguous += usize::from(number.is_ambiguous());
                    survey.decimal = survey.decimal.or(number.proves());
                }
                None => survey.texts += usize::from(!is_missing(cell)),
            }
        }
    }
    surveys
}

/// `unit` is that of the column's cells so far.
fn value<'a>(cell: &'a str, decimal: Decimal, unit: &mut Option<&'a str>) -> Result<f64, String> {
    let Some(number) = Number::parse(cell) else {
        return if is_missing(cell) {
            Ok(f64::NAN)
        } else {
            Err("isn't a number: correct it, or empty the cell".into())
        };
    };
    if *unit.get_or_insert(number.unit) != number.unit {
        return Err("has another unit than the cells above it".into());
    }
    let mark = if decimal == Decimal::Point { "point" } else { "comma" };
    number.value(decimal).ok_or_else(|| format!("doesn't fit a column whose numbers have a decimal {mark}"))
}

impl Sheet<'_> {
    fn role(&self, column: usize) -> Role {
        Role::of(self.layout.header.cell(column))
    }

    fn error(&self, row: &Row, column: usize, problem: impl std::fmt::Display) -> Error {
        let (name, cell) = (quote(self.layout.header.cell(column)), quote(row.cell(column)));
        self.place.at(row.line).error(format!("{cell} in the column {name} {problem}"))
    }

    fn is_metric(&self, column: usize) -> bool {
        let Survey { numbers, texts, .. } = self.surveys[column];
        matches!(self.role(column), Role::Other | Role::Date) && numbers > 0 && numbers >= texts
    }

    /// The columns that hold the runs' times, and those times.
    fn times(&self, collector: &mut Collector) -> Result<(Vec<usize>, Vec<Option<Timestamp>>), Error> {
        let Layout { header, rows, .. } = &self.layout;
        let columns = || 0..header.width();
        let has_dates = |column: &usize| rows.first().is_some_and(|row| dates::is_date(row.cell(*column)));
        let is_named = |column: usize, name: &str| header.cell(column).eq_ignore_ascii_case(name);
        let named = columns().find(|&column| self.role(column) == Role::Timestamp).or_else(|| {
            columns().find(|column| is_named(*column, "date") || self.role(*column) == Role::Date && has_dates(column))
        });
        let all_dates = |column: &usize| has_dates(column) && rows.iter().all(|row| dates::is_date(row.cell(*column)));
        let Some(date) = named.or_else(|| columns().filter(|it| self.role(*it) == Role::Other).find(all_dates)) else {
            return Ok(Default::default());
        };
        if named.is_none() {
            collector.warn(&self.place.at(header.line), format!("ordered the runs by {}", quote(header.cell(date))));
        }
        let clock = columns().find(|&it| it != date && is_named(it, "time") && !self.is_metric(it) && !has_dates(&it));
        let spell = |row: &Row| {
            let date = Some(row.cell(date)).filter(|cell| !is_missing(cell)).unwrap_or_default();
            format!("{date} {}", clock.map_or("", |column| row.cell(column)))
        };
        let cells: Vec<String> = rows.iter().map(spell).collect();
        let times = dates::column(&cells.iter().map(|cell| cell.trim()).collect::<Vec<_>>(), self.hints.dates);
        let times = times.map_err(|(at, problem)| self.place.at(rows[at].line).error(problem))?;
        Ok(([date].into_iter().chain(clock).collect(), times))
    }

    /// The convention of the other metrics, if they agree.
    fn shared_decimal(&self, metrics: &[usize]) -> Option<Decimal> {
        let mut known = metrics.iter().filter_map(|&column| self.surveys[column].decimal);
        known.next().filter(|first| known.all(|other| other == *first))
    }

    fn decimal(&self, column: usize, shared: Option<Decimal>, collector: &mut Collector) -> Result<Decimal, Error> {
        let survey = &self.surveys[column];
        if let Some(decimal) = self.hints.decimal.or(survey.decimal).or(shared) {
            return Ok(decimal);
        }
        let is_doubtful = |row: &&Row| Number::parse(row.cell(column)).is_some_and(Number::is_ambiguous);
        let Some(row) = self.layout.rows.iter().find(is_doubtful) else { return Ok(Decimal::Point) };
        let doubt = "may have a decimal mark or set thousands apart: give --decimal point or --decimal comma";
        match (row.cell(column).contains('.'), self.layout.delimiter) {
            (true, delimiter) if delimiter != b';' => Ok(Decimal::Point),
            // Either reading gives the same changes, as it only scales the whole column.
            (point, delimiter) if survey.ambiguous == survey.numbers => {
                let decimal = if !point && delimiter == b';' { Decimal::Comma } else { Decimal::Point };
                let value = value(row.cell(column), decimal, &mut None).unwrap_or_default();
                let said = format!("read {} as {value}, but it {doubt}", quote(row.cell(column)));
                collector.warn(&self.place.at(row.line), said);
                Ok(decimal)
            }
            _ => Err(self.error(row, column, doubt)),
        }
    }
}
