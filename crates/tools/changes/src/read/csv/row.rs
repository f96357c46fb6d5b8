//! Splits CSV text into rows that know their lines.

use csv::{ReaderBuilder, StringRecord};

use crate::read::dates;
use crate::read::numbers::Number;

pub struct Row {
    pub line: usize,
    cells: StringRecord,
}

impl Row {
    /// The cell's text, trimmed. Beyond the row's end it is empty.
    pub fn cell(&self, column: usize) -> &str {
        trim(self.cells.get(column).unwrap_or_default())
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(trim)
    }

    /// The number of cells, including empty ones at the end.
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// The number of cells up to the last one that isn't empty.
    pub fn width(&self) -> usize {
        let last_filled = (0..self.len()).rfind(|&column| !self.cell(column).is_empty());
        last_filled.map_or(0, |last| last + 1)
    }

    /// Whether any cell is a number or a date, as none is in a title or a header.
    pub fn has_data(&self) -> bool {
        self.cells()
            .any(|cell| Number::parse(cell).is_some() || dates::is_date(cell))
    }

    /// Fills each empty cell within the row's width with `text` for its column.
    pub fn fill_empty(&mut self, text: impl Fn(usize) -> String) {
        let filled = |column| match self.cell(column) {
            "" => text(column),
            cell => cell.to_owned(),
        };
        self.cells = Vec::from_iter((0..self.width()).map(filled)).into();
    }
}

/// Trims a cell. The CSV reader leaves in the quotes of a cell that starts with a space, so those
/// are removed too.
fn trim(cell: &str) -> &str {
    let trimmed = cell.trim();
    let unquoted = trimmed
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    match unquoted {
        Some(inner) if !cell.starts_with('"') => inner.trim(),
        _ => trimmed,
    }
}

/// The rows of `text`, without blank ones and comments.
pub fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    // Lines are counted here. The reader's own count is wrong with CRLF and blank lines, and
    // ignores a lone CR.
    let line_end = if text.contains('\n') { b'\n' } else { b'\r' };
    let bytes = text.as_bytes();
    let mut counted = 0;
    let mut line = 1;
    // Reading text from memory, with rows of any length, can't fail.
    let rows = reader.into_records().flatten().map(move |cells| {
        let offset = cells.position().map_or(counted, |it| it.byte() as usize);
        let blanks = bytes[offset..].iter().take_while(|it| b"\r\n".contains(it));
        let start = offset + blanks.count();
        line += bytes[counted..start]
            .iter()
            .filter(|it| **it == line_end)
            .count();
        counted = start;
        Row { line, cells }
    });
    rows.filter(|row| row.width() > 0 && !row.cell(0).starts_with("# "))
}
