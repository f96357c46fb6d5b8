//! CSV with a row for each run: which columns are metrics, and what their cells are worth.

use jiff::Timestamp;

use super::{
    Collector, Decimal, Error, Hints, Place, Role,
    collector::Key,
    dates,
    layout::{self, Layout, Row},
    numbers::{Number, is_missing},
    quote,
    tidy::tidy,
};
use crate::Run;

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

pub fn read(
    place: &Place,
    text: &str,
    hints: Hints,
    collector: &mut Collector,
) -> Result<(), Error> {
    let Some(mut layout) = layout::read(place, text)? else {
        return Ok(());
    };
    tidy(place, &mut layout, collector)?;
    let sheet = Sheet {
        place,
        surveys: survey(&layout),
        layout,
        hints,
    };
    let Layout { header, rows, .. } = &sheet.layout;
    let columns = || 0..header.width();
    let uuid = columns().find(|&column| sheet.role(column) == Role::Uuid);
    let (time_columns, times) = sheet.times()?;
    let rest = columns().filter(|column| Some(*column) != uuid && !time_columns.contains(column));
    let (metrics, fields): (Vec<_>, Vec<_>) = rest.partition(|&column| sheet.is_metric(column));
    for &column in &fields {
        let Survey { numbers, texts, .. } = sheet.surveys[column];
        if numbers > 0 && sheet.role(column) == Role::Other {
            let (name, filled) = (quote(header.cell(column)), numbers + texts);
            let said = format!(
                "{name} isn't judged: only {numbers} of its {filled} filled cells are numbers"
            );
            collector.warn(&place.at(header.line), said);
        }
    }
    let shared = sheet.shared_decimal(&metrics);
    let decimals = metrics
        .iter()
        .map(|&column| sheet.decimal(column, shared, collector));
    let decimals = decimals.collect::<Result<Vec<_>, _>>()?;
    let mut units = vec![None; metrics.len()];

    for (index, row) in rows.iter().enumerate() {
        let fields = fields
            .iter()
            .map(|&column| (header.cell(column), row.cell(column)));
        let fields = fields.filter(|(name, value)| !name.is_empty() && !value.is_empty());
        let run = Run {
            uuid: uuid.map_or("", |column| row.cell(column)).into(),
            timestamp: times.get(index).copied().flatten(),
            fields: fields
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        };
        let mut values = Vec::with_capacity(metrics.len());
        for ((&column, &decimal), unit) in metrics.iter().zip(&decimals).zip(&mut units) {
            let value = value(row.cell(column), decimal, unit)
                .map_err(|problem| sheet.error(row, column, problem))?;
            values.push((header.cell(column), value));
        }
        collector.add(Key::default(), place.at(row.line), run, values)?;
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
    let mark = if decimal == Decimal::Point {
        "point"
    } else {
        "comma"
    };
    number
        .value(decimal)
        .ok_or_else(|| format!("doesn't fit a column whose numbers have a decimal {mark}"))
}

impl Sheet<'_> {
    fn role(&self, column: usize) -> Role {
        Role::of(self.layout.header.cell(column))
    }

    fn error(&self, row: &Row, column: usize, problem: impl std::fmt::Display) -> Error {
        let (name, cell) = (
            quote(self.layout.header.cell(column)),
            quote(row.cell(column)),
        );
        self.place
            .at(row.line)
            .error(format!("{cell} in the column {name} {problem}"))
    }

    fn is_metric(&self, column: usize) -> bool {
        let Survey { numbers, texts, .. } = self.surveys[column];
        matches!(self.role(column), Role::Other | Role::Date) && numbers > 0 && numbers >= texts
    }

    /// The columns that are named for the runs' times, and those times.
    fn times(&self) -> Result<(Vec<usize>, Vec<Option<Timestamp>>), Error> {
        let Layout { header, rows, .. } = &self.layout;
        let columns = || 0..header.width();
        let has_dates = |column: &usize| {
            rows.first()
                .is_some_and(|row| dates::is_date(row.cell(*column)))
        };
        let is_named = |column: usize, name: &str| header.cell(column).eq_ignore_ascii_case(name);
        let named = columns()
            .find(|&column| self.role(column) == Role::Timestamp)
            .or_else(|| {
                columns().find(|column| {
                    is_named(*column, "date")
                        || self.role(*column) == Role::Date && has_dates(column)
                })
            });
        let Some(date) = named else {
            return Ok(Default::default());
        };
        let clock = columns().find(|&it| {
            it != date && is_named(it, "time") && !self.is_metric(it) && !has_dates(&it)
        });
        let spell = |row: &Row| {
            let date = Some(row.cell(date))
                .filter(|cell| !is_missing(cell))
                .unwrap_or_default();
            format!("{date} {}", clock.map_or("", |column| row.cell(column)))
        };
        let cells: Vec<String> = rows.iter().map(spell).collect();
        let times = dates::column(
            &cells.iter().map(|cell| cell.trim()).collect::<Vec<_>>(),
            self.hints.dates,
        );
        let times = times.map_err(|(at, problem)| self.place.at(rows[at].line).error(problem))?;
        Ok(([date].into_iter().chain(clock).collect(), times))
    }

    /// The convention of the other metrics, if they agree.
    fn shared_decimal(&self, metrics: &[usize]) -> Option<Decimal> {
        let mut known = metrics
            .iter()
            .filter_map(|&column| self.surveys[column].decimal);
        known
            .next()
            .filter(|first| known.all(|other| other == *first))
    }

    /// Whether cells such as `1.351`, which `decimal` makes fractions, would be nearer the column's
    /// whole numbers as thousands.
    fn suggests_thousands(&self, column: usize, decimal: Decimal) -> bool {
        let (mut whole, mut fractions) = (Vec::new(), Vec::new());
        for number in self
            .layout
            .rows
            .iter()
            .filter_map(|row| Number::parse(row.cell(column)))
        {
            let size = |decimal| number.value(decimal).unwrap_or_default().abs();
            if !number.is_ambiguous() {
                whole.extend(Some(size(decimal)).filter(|size| *size > 0.0));
            } else if size(decimal) < size(Decimal::Point).max(size(Decimal::Comma)) {
                fractions.push(size(decimal));
            }
        }
        let median = |mut sizes: Vec<f64>| {
            sizes.sort_unstable_by(f64::total_cmp);
            sizes.get(sizes.len() / 2).copied()
        };
        // Nearer by ratio, and the two readings are a factor of 1,000 apart.
        median(whole)
            .zip(median(fractions))
            .is_some_and(|(whole, fraction)| whole / fraction > 1000_f64.sqrt())
    }

    fn decimal(
        &self,
        column: usize,
        shared: Option<Decimal>,
        collector: &mut Collector,
    ) -> Result<Decimal, Error> {
        let survey = &self.surveys[column];
        if let Some(decimal) = self.hints.decimal.or(survey.decimal) {
            return Ok(decimal);
        }
        let is_doubtful =
            |row: &&Row| Number::parse(row.cell(column)).is_some_and(Number::is_ambiguous);
        let Some(row) = self.layout.rows.iter().find(is_doubtful) else {
            return Ok(Decimal::Point);
        };
        let doubt = "may have a decimal mark or set thousands apart: give --decimal point or \
                     --decimal comma";
        let is_dotted = row.cell(column).contains('.');
        let likely =
            shared.or((is_dotted && self.layout.delimiter != b';').then_some(Decimal::Point));
        match (likely, is_dotted, self.layout.delimiter) {
            (Some(decimal), ..) if !self.suggests_thousands(column, decimal) => Ok(decimal),
            // Either reading gives the same changes, as it only scales the whole column.
            (None, point, delimiter) if survey.ambiguous == survey.numbers => {
                let decimal = if !point && delimiter == b';' {
                    Decimal::Comma
                } else {
                    Decimal::Point
                };
                let value = value(row.cell(column), decimal, &mut None).unwrap_or_default();
                let said = format!(
                    "read {} as {value}, but it {doubt}",
                    quote(row.cell(column))
                );
                collector.warn(&self.place.at(row.line), said);
                Ok(decimal)
            }
            _ => Err(self.error(row, column, doubt)),
        }
    }
}
