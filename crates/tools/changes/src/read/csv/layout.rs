//! Finds a CSV file's delimiter and its header, below any titles.

use super::row::{Row, rows};
use crate::read::error::{Error, Position, Problem};
use crate::read::limits::{MAX_CELLS, MAX_COLUMNS, MAX_RUNS};
use crate::read::role::Role;

/// The delimiters in the order in which they are tried. The comma is last, since a file with one of
/// the others may have commas in its numbers.
const DELIMITERS: [u8; 4] = *b"\t;|,";
/// No text holds a zero byte, so this delimiter gives a single column.
const NO_DELIMITER: u8 = 0;
/// The header is looked for in this much of the file.
const SAMPLE_ROWS: usize = 60;
const SAMPLE_BYTES: usize = 1 << 20;

pub struct Layout {
    pub delimiter: u8,
    pub header: Row,
    /// The rows below the header.
    pub rows: Vec<Row>,
}

/// Returns `None` for a file without any data.
pub fn read(file: &Position, text: &str) -> Result<Option<Layout>, Error> {
    let start = &text[..text.floor_char_boundary(SAMPLE_BYTES)];
    let sample = |delimiter| Vec::from_iter(rows(start, delimiter).take(SAMPLE_ROWS));
    let with_delimiter = |delimiter| Some((delimiter, find_header(&sample(delimiter))?));
    let single_column = || {
        let first_data = sample(NO_DELIMITER).iter().position(Row::has_data)?;
        Some((NO_DELIMITER, first_data.checked_sub(1)?))
    };
    let found = DELIMITERS
        .into_iter()
        .find_map(with_delimiter)
        .or_else(single_column);
    let Some((delimiter, header_index)) = found else {
        return match DELIMITERS.into_iter().flat_map(sample).find(Row::has_data) {
            Some(row) => Err(file.at(row.line).error(Problem::NoHeader)),
            None => Ok(None),
        };
    };

    let mut rest = rows(text, delimiter).skip(header_index);
    let Some(header) = rest.next() else {
        return Ok(None);
    };
    let mut layout = Layout {
        delimiter,
        header,
        rows: Vec::new(),
    };
    let mut cells = 0;
    for row in rest {
        cells += row.len().max(layout.header.len());
        layout
            .check(&row, cells)
            .map_err(|problem| file.at(row.line).error(problem))?;
        // Files that were joined together repeat the header.
        if !row.cells().eq(layout.header.cells()) {
            layout.rows.push(row);
        }
    }
    Ok(Some(layout))
}

impl Layout {
    /// Checks a further row, with which the file has `cells` cells so far.
    fn check(&self, row: &Row, cells: usize) -> Result<(), Problem> {
        let too_many = |what, limit| Err(Problem::TooMany { what, limit });
        let width = self.header.width();
        if self.header.len() > MAX_COLUMNS {
            too_many("columns", MAX_COLUMNS)
        } else if self.rows.len() == MAX_RUNS {
            too_many("runs", MAX_RUNS)
        } else if cells > MAX_CELLS {
            too_many("cells", MAX_CELLS)
        } else if row
            .cells()
            .any(|cell| holds_rows(cell, self.delimiter, width))
        {
            Err(Problem::UnclosedQuote)
        } else {
            Ok(())
        }
    }
}

/// Whether a cell has swallowed the rows below it, as one with an unclosed quote does.
fn holds_rows(cell: &str, delimiter: u8, width: usize) -> bool {
    let is_row = |line: &str| line.bytes().filter(|byte| *byte == delimiter).count() + 1 >= width;
    cell.len() > width && cell.contains('\n') && cell.lines().skip(1).any(is_row)
}

/// The index of the header among the first rows, if these have several columns.
fn find_header(sample: &[Row]) -> Option<usize> {
    header_by_names(sample).or_else(|| header_by_shape(sample))
}

/// Finds a row that names a `uuid` or `timestamp` column.
fn header_by_names(sample: &[Row]) -> Option<usize> {
    let is_known_name = |cell: &str| matches!(Role::of(cell), Role::Uuid | Role::Timestamp);
    let has_known_name = |row: &Row| row.cells().any(is_known_name);
    (0..sample.len()).find(|&index| {
        // A title may have one of those words too. But then the real header comes next, or the rows
        // below have another delimiter.
        let below = &sample[index + 1..];
        let heads_rows = below
            .first()
            .is_none_or(|next| !has_known_name(next) && below.iter().any(|row| row.len() > 1));
        sample[index].width() > 1 && has_known_name(&sample[index]) && heads_rows
    })
}

/// Finds a row without data that is as wide as the rows with data, and above most of them.
fn header_by_shape(sample: &[Row]) -> Option<usize> {
    let mut widths: Vec<_> = sample
        .iter()
        .filter(|row| row.has_data())
        .map(Row::width)
        .collect();
    widths.sort_unstable();
    let usual_width = *widths.get(widths.len() / 2)?;
    let may_be_header = |row: &Row| row.width() >= usual_width && row.len() >= 2 && !row.has_data();
    let first = sample.iter().position(may_be_header)?;
    let data_above = sample[..first].iter().filter(|row| row.has_data()).count();
    // A title may hold the delimiter too, so of several such rows the last is the header.
    let more = sample[first + 1..]
        .iter()
        .take_while(|row| may_be_header(row))
        .count();
    (data_above * 2 < widths.len()).then_some(first + more)
}
