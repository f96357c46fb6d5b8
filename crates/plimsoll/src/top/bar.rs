//! Draws memory as a bar. The segments differ in shape as well as in colour, so that they can be
//! told apart without colour.

use super::columns::{GAP, format_size};
use super::row::Row;
use super::terminal::{Style, Terminal};

#[derive(Clone, Copy, PartialEq)]
enum Segment {
    Held,
    /// kubelet's working set, which is an upper bound for what is held.
    WorkingSet,
    Reclaimable,
    Free,
}

impl Segment {
    /// The segment with which a row's bar begins.
    fn first_of(row: &Row) -> Self {
        if row.has_only_bounds() {
            Self::WorkingSet
        } else {
            Self::Held
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::WorkingSet => "working set",
            Self::Reclaimable => "reclaimable",
            Self::Free => "free",
        }
    }

    fn draw(self, cells: usize, terminal: Terminal) -> String {
        let (unicode, ascii, style) = match self {
            Self::Held => ("█", "#", Style::Blue),
            Self::WorkingSet => ("▓", "?", Style::Yellow),
            Self::Reclaimable => ("░", "-", Style::Green),
            Self::Free => ("·", ".", Style::Dim),
        };
        let symbol = if terminal.unicode { unicode } else { ascii };
        terminal.paint(style, &symbol.repeat(cells))
    }
}

/// How the bars of one table are drawn.
pub struct Bars {
    pub width: usize,
    /// The most memory that any row uses.
    pub largest_total: u64,
    /// Whether a full bar stands for the row's own limit, with the free part drawn too. Otherwise
    /// it stands for `largest_total` in every row.
    pub scale_to_limit: bool,
    pub terminal: Terminal,
}

impl Bars {
    pub fn draw(&self, row: &Row) -> String {
        let limit = row.limit_bytes.filter(|_| self.scale_to_limit);
        let full_bar = limit.unwrap_or(self.largest_total).max(1);
        let cells = |bytes: u64| {
            let cells = bytes as f64 / full_bar as f64 * self.width as f64;
            (cells.round() as usize).min(self.width)
        };
        let Some(held) = row.held().map(cells) else {
            return String::new();
        };
        let used = cells(row.total_memory());
        let mut bar = Segment::first_of(row).draw(held, self.terminal);
        bar += &Segment::Reclaimable.draw(used - held, self.terminal);
        if self.scale_to_limit {
            bar += &Segment::Free.draw(self.width - used, self.terminal);
        }
        bar
    }

    pub fn legend(&self, rows: &[Row]) -> String {
        let key =
            |segment: Segment| format!("{} {}", segment.draw(1, self.terminal), segment.name());
        let mut keys = Vec::new();
        for segment in [Segment::Held, Segment::WorkingSet] {
            if rows
                .iter()
                .any(|row| row.held().is_some() && Segment::first_of(row) == segment)
            {
                keys.push(key(segment));
            }
        }
        keys.push(key(Segment::Reclaimable));
        keys.push(if self.scale_to_limit {
            key(Segment::Free)
        } else {
            format!("full bar: {}", format_size(self.largest_total))
        });
        keys.join(GAP)
    }
}
