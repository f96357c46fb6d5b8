//! The shape of a CSV file: its delimiter, its header, and the rows below that.

use csv::{ReaderBuilder, StringRecord};

use super::{
    Error, MAX_CELLS, MAX_COLUMNS, MAX_RUNS, Place, Role, collector::too_many, dates,
    numbers::Number,
};

/// The comma is last, since a file that has one of the others may have it in numbers.
const DELIMITERS: [u8; 4] = *b"\t;|,";
/// No file has it, so it gives one column.
const NO_DELIMITER: u8 = 0;
const SAMPLE_ROWS: usize = 60;
const SAMPLE_BYTES: usize = 1 << 20;

pub struct Row {
    pub line: usize,
    cells: StringRecord,
}

impl Row {
    /// Empty beyond its end.
    pub fn cell(&self, column: usize) -> &str {
        bare(self.cells.get(column).unwrap_or_default())
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(bare)
    }

    /// Gives each empty cell within its width the text that `name` has for its column.
    pub fn fill(&mut self, name: impl Fn(usize) -> String) {
        let filled = |column| {
            Some(self.cell(column))
                .filter(|it| !it.is_empty())
                .map_or_else(|| name(column), Into::into)
        };
        self.cells = (0..self.width())
            .map(filled)
            .collect::<Vec<String>>()
            .into();
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Up to its last cell that isn't empty.
    pub fn width(&self) -> usize {
        (0..self.len())
            .rev()
            .find(|&column| !self.cell(column).is_empty())
            .map_or(0, |last| last + 1)
    }

    pub fn has_data(&self) -> bool {
        self.cells()
            .any(|cell| Number::parse(cell).is_some() || dates::is_date(cell))
    }
}

/// Quotes that follow a space are still in the cell.
fn bare(cell: &str) -> &str {
    let trimmed = cell.trim();
    let quoted = trimmed
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    quoted
        .filter(|_| !cell.starts_with('"'))
        .map_or(trimmed, str::trim)
}

pub struct Layout {
    pub delimiter: u8,
    pub header: Row,
    pub rows: Vec<Row>,
}

/// `None` for a file without any data.
pub fn read(place: &Place, text: &str) -> Result<Option<Layout>, Error> {
    let start = &text[..text.floor_char_boundary(SAMPLE_BYTES)];
    let sample = |delimiter| rows(start, delimiter).take(SAMPLE_ROWS).collect::<Vec<_>>();
    let mut tries = DELIMITERS.into_iter().chain([NO_DELIMITER]);
    let Some((delimiter, at)) =
        tries.find_map(|it| Some((it, header(&sample(it), it == NO_DELIMITER)?)))
    else {
        let mut samples = DELIMITERS.into_iter().flat_map(sample);
        return match samples.find(Row::has_data) {
            Some(row) => Err(place
                .at(row.line)
                .error("no header above this row names each of its columns")),
            None => Ok(None),
        };
    };
    let mut all = rows(text, delimiter).skip(at);
    let Some(header) = all.next() else {
        return Ok(None);
    };
    let mut layout = Layout {
        delimiter,
        header,
        rows: Vec::new(),
    };
    let mut cells = 0;
    for row in all {
        cells += row.len().max(layout.header.len());
        let place = || place.at(row.line);
        match () {
            () if layout.header.len() > MAX_COLUMNS => {
                return Err(too_many(&place(), MAX_COLUMNS, "columns"));
            }
            () if layout.rows.len() == MAX_RUNS => {
                return Err(too_many(&place(), MAX_RUNS, "runs"));
            }
            () if cells > MAX_CELLS => return Err(too_many(&place(), MAX_CELLS, "cells")),
            // It would swallow the runs below it.
            () if row
                .cells()
                .any(|cell| is_runaway(cell, delimiter, layout.header.width())) =>
            {
                return Err(place().error("a quote is opened here and not closed"));
            }
            // Files that were joined repeat it.
            () if row.cells().eq(layout.header.cells()) => {}
            () => layout.rows.push(row),
        }
    }
    Ok(Some(layout))
}

fn is_runaway(cell: &str, delimiter: u8, width: usize) -> bool {
    let is_row = |line: &str| line.bytes().filter(|byte| *byte == delimiter).count() + 1 >= width;
    cell.len() > width && cell.contains('\n') && cell.lines().skip(1).any(is_row)
}

/// Without blank rows and comments.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut builder = ReaderBuilder::new();
    let reader = builder
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    // The reader's own count is off with CRLF and blank lines, and doesn't know CR alone.
    let (newline, mut counted, mut line) = (if text.contains('\n') { b'\n' } else { b'\r' }, 0, 1);
    // Reading text from memory, with rows of any length, has no error.
    let numbered = reader.into_records().flatten().map(move |cells| {
        let start = cells
            .position()
            .map_or(counted, |position| position.byte() as usize);
        let start = start
            + text.as_bytes()[start..]
                .iter()
                .take_while(|byte| b"\r\n".contains(byte))
                .count();
        line += text.as_bytes()[counted..start]
            .iter()
            .filter(|byte| **byte == newline)
            .count();
        counted = start;
        Row { line, cells }
    });
    numbered.filter(|row| row.width() > 0 && !row.cell(0).starts_with("# "))
}

/// The index of the header, below any titles.
fn header(sample: &[Row], single_column: bool) -> Option<usize> {
    let names_runs = |row: &Row| {
        row.cells()
            .any(|cell| matches!(Role::of(cell), Role::Uuid | Role::Timestamp))
    };
    if single_column {
        return sample.iter().position(Row::has_data)?.checked_sub(1);
    }
    // A title may have one of those words too, but then the real header follows, or rows with
    // another delimiter.
    let heads_rows = |at: usize| {
        let below = &sample[at + 1..];
        below
            .first()
            .is_none_or(|next| !names_runs(next) && below.iter().any(|row| row.len() > 1))
    };
    if let Some(at) = (0..sample.len())
        .find(|&at| sample[at].width() > 1 && names_runs(&sample[at]) && heads_rows(at))
    {
        return Some(at);
    }
    let mut widths: Vec<_> = sample
        .iter()
        .filter(|row| row.has_data())
        .map(Row::width)
        .collect();
    widths.sort_unstable();
    let usual = *widths.get(widths.len() / 2)?;
    let is_title = |row: &Row| row.width() < usual || row.len() < 2;
    let first = sample
        .iter()
        .position(|row| !is_title(row) && !row.has_data())?;
    let data_above = sample[..first].iter().filter(|row| row.has_data()).count();
    // A title may hold the delimiter too, but the header is the last such row.
    let more = sample[first + 1..]
        .iter()
        .take_while(|row| !is_title(row) && !row.has_data())
        .count();
    (data_above * 2 < widths.len()).then_some(first + more)
}
