//! Reads CSV with a row for each run, as people and spreadsheets save it.
//!
//! `layout.rs` finds the delimiter and the header, `tidy.rs` drops the rows that aren't runs, and
//! `sheet.rs` works out what each column holds.

mod layout;
mod row;
mod sheet;
mod tidy;

use self::sheet::Sheet;
use super::collector::{Collector, TableKey};
use super::error::{Error, Position};
use super::hints::Hints;
use super::role::Role;
use crate::table::Run;

/// Adds the file's runs to `collector`.
pub fn read(
    file: &Position,
    text: &str,
    hints: Hints,
    collector: &mut Collector,
) -> Result<(), Error> {
    let Some(mut layout) = layout::read(file, text)? else {
        return Ok(());
    };
    tidy::tidy(file, &mut layout, collector)?;
    let sheet = Sheet::new(file, &layout, hints);

    let uuid_column = sheet.columns().find(|&it| sheet.role(it) == Role::Uuid);
    let time_columns = sheet.time_columns();
    let times = time_columns
        .map(|columns| sheet.times(columns))
        .transpose()?;
    let is_time = |column| time_columns.is_some_and(|columns| columns.contains(column));
    let (metric_columns, field_columns): (Vec<_>, Vec<_>) = sheet
        .columns()
        .filter(|&column| Some(column) != uuid_column && !is_time(column))
        .partition(|&column| sheet.is_metric(column));
    for &column in &field_columns {
        sheet.warn_if_partly_numbers(column, collector);
    }
    let mut metrics = sheet.metric_columns(&metric_columns, collector)?;

    for (index, row) in layout.rows.iter().enumerate() {
        let fields = field_columns
            .iter()
            .map(|&column| (layout.header.cell(column), row.cell(column)))
            .filter(|(name, value)| !name.is_empty() && !value.is_empty())
            .map(|(name, value)| (name.into(), value.into()));
        let run = Run {
            uuid: uuid_column.map_or("", |column| row.cell(column)).into(),
            timestamp: times.as_ref().and_then(|times| times[index]),
            fields: fields.collect(),
        };
        let mut values = Vec::with_capacity(metrics.len());
        for metric in &mut metrics {
            let value = metric
                .read(row)
                .map_err(|it| sheet.error(row, metric.column, it))?;
            values.push((layout.header.cell(metric.column), value));
        }
        collector.add(TableKey::default(), file.at(row.line), run, values)?;
    }
    Ok(())
}
