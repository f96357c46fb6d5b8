//! Memory as a bar. Its parts differ in shape as well as in colour.

use super::row::Row;
use super::table::Terminal;

pub const BOLD: &str = "1";
pub const DIM: &str = "2";
pub const RED: &str = "31";
pub const YELLOW: &str = "33";
const BLUE: &str = "34";
const GREEN: &str = "32";

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Held,
    /// kubelet's working set.
    Unsplit,
    Reclaimable,
    Free,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Unsplit => "working set",
            Self::Reclaimable => "reclaimable",
            Self::Free => "free",
        }
    }

    pub fn draw(self, cells: usize, terminal: Terminal) -> String {
        let (unicode, ascii, style) = match self {
            Self::Held => ("█", "#", BLUE),
            Self::Unsplit => ("▓", "?", YELLOW),
            Self::Reclaimable => ("░", "-", GREEN),
            Self::Free => ("·", ".", DIM),
        };
        terminal.paint(
            style,
            &if terminal.unicode { unicode } else { ascii }.repeat(cells),
        )
    }

    pub fn first_of(row: &Row) -> Self {
        if row.is_unsplit() {
            Self::Unsplit
        } else {
            Self::Held
        }
    }
}

/// Held and reclaimable together.
pub fn total(row: &Row) -> u64 {
    row.held()
        .unwrap_or(0)
        .saturating_add(row.reclaimable().unwrap_or(0))
}

/// `width` cells stand for `scale` bytes. With `free`, those that the row doesn't use are drawn
/// too.
pub fn draw(row: &Row, scale: u64, width: usize, free: bool, terminal: Terminal) -> String {
    let cells = |bytes: u64| {
        ((bytes as f64 / scale.max(1) as f64 * width as f64).round() as usize).min(width)
    };
    let Some(held) = row.held().map(cells) else {
        return String::new();
    };
    let used = cells(total(row));
    let parts = [
        (Part::first_of(row), held),
        (Part::Reclaimable, used - held),
        (Part::Free, if free { width - used } else { 0 }),
    ];
    parts
        .map(|(part, cells)| part.draw(cells, terminal))
        .concat()
}
