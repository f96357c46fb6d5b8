//! The table's columns: which there are, and the text and style of each cell.

use super::row::{Row, RowKind};
use super::terminal::Style;
use crate::command::printable;

/// The space between two columns.
pub const GAP: &str = "  ";

pub struct Cell {
    text: String,
    pub style: Style,
}

impl Cell {
    /// A missing value is shown as a dash.
    fn new(text: Option<String>, style: Style) -> Self {
        let text = printable(text.as_deref().unwrap_or("-"));
        Self { text, style }
    }

    fn plain(text: Option<String>) -> Self {
        Self::new(text, Style::Plain)
    }
}

pub struct Column {
    /// The heading, and then a cell for each row.
    pub cells: Vec<Cell>,
    pub width: usize,
    /// Names are aligned left and may be shortened. Figures are aligned right.
    pub is_name: bool,
}

impl Column {
    fn of_figures(heading: &str, rows: &[Row], cell: impl Fn(&Row) -> Cell) -> Self {
        let mut cells = vec![Cell::new(Some(heading.into()), Style::Bold)];
        cells.extend(rows.iter().map(cell));
        let widths = cells.iter().map(|cell| cell.text.chars().count());
        Self {
            width: widths.max().unwrap_or(0),
            cells,
            is_name: false,
        }
    }

    fn of_names(heading: &str, rows: &[Row], name: fn(&Row) -> Option<String>) -> Self {
        Self {
            is_name: true,
            ..Self::of_figures(heading, rows, |row| Cell::plain(name(row)))
        }
    }

    /// The text on one line of the table, padded to the column's width. Line 0 is the heading.
    pub fn padded(&self, line: usize) -> String {
        let text = &self.cells[line].text;
        let width = self.width;
        if self.is_name {
            format!("{:width$}", shorten(text, width))
        } else {
            format!("{text:>width$}")
        }
    }
}

pub fn columns(rows: &[Row], kind: RowKind) -> Vec<Column> {
    let mut columns = Vec::new();
    let limit_heading = match kind {
        RowKind::Nodes => {
            columns.push(Column::of_names("NODE", rows, |row| Some(row.node.clone())));
            "CAPACITY"
        }
        RowKind::Pods {
            with_namespace,
            by_container,
        } => {
            if with_namespace {
                columns.push(Column::of_names("NAMESPACE", rows, |row| {
                    row.namespace.clone()
                }));
            }
            columns.push(Column::of_names("POD", rows, |row| row.pod.clone()));
            if by_container {
                columns.push(Column::of_names("CONTAINER", rows, |row| {
                    row.container.clone()
                }));
            }
            "LIMIT"
        }
    };
    columns.extend([
        Column::of_figures("CPU", rows, cpu_cell),
        Column::of_figures("THROTTLED", rows, throttled_cell),
        Column::of_figures("HELD", rows, held_cell),
        Column::of_figures("RECLAIMABLE", rows, reclaimable_cell),
        Column::of_figures(limit_heading, rows, |row| {
            Cell::plain(row.limit_bytes.map(format_size))
        }),
    ]);
    columns
}

fn cpu_cell(row: &Row) -> Cell {
    let millicores = row.cpu_nano_cores.map(|nano| nano.div_ceil(1_000_000));
    Cell::plain(millicores.map(|milli| format!("{milli}m")))
}

fn throttled_cell(row: &Row) -> Cell {
    let text = row
        .throttled_ratio
        .map(|ratio| format!("{:.0}%", ratio * 100.0));
    Cell::new(text, alert_style(row.throttled_ratio, 0.05, 0.25))
}

fn held_cell(row: &Row) -> Cell {
    let sign = if row.has_only_bounds() { "<=" } else { "" };
    let text = row
        .held()
        .map(|bytes| format!("{sign}{}", format_size(bytes)));
    let held_and_limit = row.held_bytes.zip(row.limit_bytes);
    let share = held_and_limit.map(|(held, limit)| held as f64 / limit as f64);
    Cell::new(text, alert_style(share, 0.8, 0.95))
}

fn reclaimable_cell(row: &Row) -> Cell {
    let sign = if row.has_only_bounds() { ">=" } else { "" };
    Cell::plain(
        row.reclaimable()
            .map(|bytes| format!("{sign}{}", format_size(bytes))),
    )
}

fn alert_style(share: Option<f64>, yellow_from: f64, red_from: f64) -> Style {
    match share {
        Some(share) if share >= red_from => Style::Red,
        Some(share) if share >= yellow_from => Style::Yellow,
        _ => Style::Plain,
    }
}

/// Sizes are always in MiB, so that a column can be compared by eye and by `sort -n`.
pub fn format_size(bytes: u64) -> String {
    let mib = bytes as f64 / f64::from(1 << 20);
    let decimals = if mib < 9.95 { 1 } else { 0 };
    format!("{mib:.decimals$}Mi")
}

/// Cuts text from the middle, since replicas differ only in how their names end.
pub fn shorten(text: &str, width: usize) -> String {
    let chars: Vec<_> = text.chars().collect();
    if chars.len() <= width {
        return text.into();
    }
    let start = &chars[..width.saturating_sub(1) / 2];
    let end = &chars[chars.len() - width / 2..];
    start.iter().chain(&['~']).chain(end).collect()
}
