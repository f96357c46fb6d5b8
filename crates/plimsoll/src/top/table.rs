//! Lays rows out as lines of text: plain for a pipe, or with bars and fitted to a terminal.

use super::bar::Bars;
use super::columns::{Column, GAP, columns, shorten};
use super::row::{Frame, Row, RowKind};
use super::terminal::{Style, Terminal};
use crate::command::printable;

const MIN_BAR_WIDTH: usize = 10;
const MAX_BAR_WIDTH: usize = 60;

/// One way to share the terminal's width between names and bars.
struct Layout {
    bar_width: usize,
    /// Names may be shortened to this width to leave room for the bars.
    min_name_width: usize,
}

/// The first that fits is used.
const LAYOUTS: [Layout; 3] = [
    Layout {
        bar_width: 20,
        min_name_width: 32,
    },
    Layout {
        bar_width: MIN_BAR_WIDTH,
        min_name_width: 14,
    },
    Layout {
        bar_width: 0,
        min_name_width: 9,
    },
];

/// The table without bars, colours or shortened names. Without rows, it has no heading either.
pub fn plain(rows: &[Row], kind: RowKind) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let columns = columns(rows, kind);
    let line = |line| Vec::from_iter(columns.iter().map(|it| it.padded(line))).join(GAP);
    (0..=rows.len()).map(line).collect()
}

/// The table for a terminal. No line is too wide, and one line stays free below for the cursor.
pub fn draw(frame: &Frame, kind: RowKind, terminal: Terminal) -> Vec<String> {
    let rows = &frame.rows;
    let max_lines = terminal
        .height
        .map_or(usize::MAX, |height| height.saturating_sub(1));
    let notes = frame
        .notes
        .iter()
        .flat_map(|note| wrap(&printable(note), terminal.width));
    let notes: Vec<_> = notes.take(max_lines / 2).collect();
    if rows.is_empty() {
        return notes;
    }

    let mut columns = columns(rows, kind);
    let bars = fit_columns(&mut columns, terminal.width).map(|width| Bars {
        width,
        largest_total: rows.iter().map(Row::total_memory).max().unwrap_or(0),
        scale_to_limit: kind == RowKind::Nodes,
        terminal,
    });
    let mut footer: Vec<_> = bars.iter().map(|bars| bars.legend(rows)).collect();
    footer.extend(notes.iter().map(|note| terminal.paint(Style::Dim, note)));

    let draw_line = |line: usize| {
        let paint =
            |column: &Column| terminal.paint(column.cells[line].style, &column.padded(line));
        let mut cells: Vec<_> = columns.iter().map(paint).collect();
        if let Some(bars) = &bars {
            cells.push(match line {
                0 => terminal.paint(Style::Bold, "MEMORY"),
                _ => bars.draw(&rows[line - 1]),
            });
        }
        cells.join(GAP).trim_end().to_owned()
    };
    let lines_for_rows = max_lines.saturating_sub(1 + footer.len());
    let shown_rows = if rows.len() <= lines_for_rows {
        rows.len()
    } else {
        lines_for_rows.saturating_sub(1)
    };
    let mut lines: Vec<_> = (0..=shown_rows).map(draw_line).collect();
    if shown_rows < rows.len() {
        lines.push(shorten(
            &format!("and {} more", rows.len() - shown_rows),
            terminal.width,
        ));
    }
    lines.extend(footer);
    lines.truncate(max_lines);
    lines
}

/// Shortens names, and as a last resort drops columns, until the columns fit. Returns the width of
/// the bars, if there is room for any.
fn fit_columns(columns: &mut Vec<Column>, width: usize) -> Option<usize> {
    // Without bars, the last column needs no gap after it.
    let width_without_bars = width + GAP.len();
    let natural_widths: Vec<_> = columns.iter().map(|column| column.width).collect();
    for layout in LAYOUTS {
        for (column, natural_width) in columns.iter_mut().zip(&natural_widths) {
            column.width = *natural_width;
        }
        let available = match layout.bar_width {
            0 => width_without_bars,
            bar_width => width.saturating_sub(bar_width),
        };
        if shrink_names(columns, available, layout.min_name_width) {
            break;
        }
    }
    let left_for_bars = width.saturating_sub(total_width(columns));
    while total_width(columns) > width_without_bars {
        columns.pop();
    }
    (left_for_bars >= MIN_BAR_WIDTH).then_some(left_for_bars.min(MAX_BAR_WIDTH))
}

/// Narrows the widest name column until all columns fit, and returns whether they do.
fn shrink_names(columns: &mut [Column], available: usize, min_name_width: usize) -> bool {
    while total_width(columns) > available {
        let names = columns
            .iter_mut()
            .filter(|it| it.is_name && it.width > min_name_width);
        let Some(widest) = names.max_by_key(|column| column.width) else {
            return false;
        };
        widest.width -= 1;
    }
    true
}

fn total_width(columns: &[Column]) -> usize {
    columns.iter().map(|column| column.width + GAP.len()).sum()
}

/// Breaks text into lines at spaces. A word that is longer than a line is cut into pieces.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        let chars: Vec<_> = word.chars().collect();
        match lines.last_mut() {
            Some(line) if line.chars().count() + chars.len() < width => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.extend(chars.chunks(width).map(String::from_iter)),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    const PODS: RowKind = RowKind::Pods {
        with_namespace: false,
        by_container: false,
    };

    fn terminal(width: usize, height: Option<usize>) -> Terminal {
        Terminal {
            width,
            height,
            colour: false,
            unicode: true,
        }
    }

    fn row(name: &str, held_mib: u64, reclaimable_mib: u64) -> Row {
        Row {
            pod: Some(name.into()),
            cpu_nano_cores: Some(1),
            held_bytes: Some(held_mib << 20),
            reclaimable_bytes: Some(reclaimable_mib << 20),
            ..Row::default()
        }
    }

    #[test]
    fn bars_share_a_scale_and_bounds_are_marked() {
        let kubelet = Row {
            held_bytes: None,
            working_set_bytes: Some(100 << 20),
            ..row("c", 0, 50)
        };
        let frame = Frame {
            rows: vec![row("a", 50, 150), row("b", 2, 0), kubelet],
            notes: Vec::new(),
        };
        let expected = [
            "POD  CPU  THROTTLED     HELD  RECLAIMABLE  LIMIT  MEMORY",
            "a     1m          -     50Mi        150Mi      -  █████░░░░░░░░░░░░░░░",
            "b     1m          -    2.0Mi        0.0Mi      -",
            "c     1m          -  <=100Mi       >=50Mi      -  ▓▓▓▓▓▓▓▓▓▓░░░░░",
            "█ held  ▓ working set  ░ reclaimable  full bar: 200Mi",
        ];
        assert_eq!(draw(&frame, PODS, terminal(70, None)), expected);
        assert_eq!(
            plain(&frame.rows, PODS)[1],
            "a     1m          -     50Mi        150Mi      -"
        );
    }

    #[test]
    fn nothing_overflows_or_steers_a_terminal_of_any_size() {
        let long_row = |n| row(&format!("{}\x1b[2J-{n}", "long".repeat(15)), n, 1000);
        let frame = Frame {
            rows: (0..30).map(long_row).collect(),
            notes: vec![format!("a note\n with a {}", "word".repeat(30))],
        };
        for width in 1..200 {
            for height in [1, 2, 5, 24, 50] {
                let lines = draw(&frame, PODS, terminal(width, Some(height)));
                assert!(lines.len() < height, "{lines:#?}");
                for line in &lines {
                    assert!(line.chars().count() <= width, "{lines:#?}");
                    assert!(!line.contains(char::is_control), "{lines:#?}");
                }
            }
        }
        let lines = draw(&frame, PODS, terminal(80, Some(24)));
        let first = &lines[1];
        assert!(
            first.contains('~') && first.contains("-0 ") && first.ends_with('░'),
            "{lines:#?}"
        );
        assert!(lines.contains(&"and 13 more".into()), "{lines:#?}");
    }
}
